"""A campaign from start to end, through the command line."""

import os
import pty
import re
import shutil
import signal
import subprocess
import sys

import pytest

from backtalk._store.reader import CampaignReader
from backtalk._target.server.proc.idleness import descendants
from tests.support import BACKTALK, PROGRAMS, compile_program, wait_until, write_seeds
from tests.support.in_process import backtalk, backtalk_json
from tests.support.processes import OFFLINE, is_alive, only_child, running, segments_and_mounts

pytestmark = pytest.mark.live

MUTE_SERVER = (
    *(sys.executable, "-c"),
    "import socket; s = socket.create_server(('127.0.0.1', 4242))\nwhile True: s.accept()",
)


def corpus_size(folder):
    with CampaignReader(folder) as store:
        return store.status().corpus


def test_a_crashing_seed_is_a_finding_that_replays(program, tmp_path):
    seeds = write_seeds(tmp_path, ["COUNT", "CRASH", "QUIT"])
    result = backtalk("fuzz", *seeds, "--execs", 300, "--", program, cwd=tmp_path, expect=1)
    assert "SIGSEGV in read_null" in result.stdout
    assert "\x1b" not in result.stdout + result.stderr

    folder = tmp_path / "backtalk-out"
    status, finding = backtalk_json("status", folder), backtalk_json("findings", folder)[0]
    assert (status["fuzzing_execs"], status["executor"], status["running"]) == (
        300,
        "snapshot",
        False,
    )
    assert min(status[name] for name in ("edges", "states", "transitions", "execs_per_sec")) > 0
    assert status["corpus"] > 1, "the campaign did not go on"
    (greeting,) = (each for each in status["state_machine"] if each["source"] == "start")
    assert (greeting["target"], greeting["labels"]) == ("220", ["(connect)"])
    assert (finding["kind"], finding["reproduced"], finding["attempts"]) == ("crash", 5, 5)
    assert finding["messages"] == [b"CRASH\r\n".hex()]

    replayed = backtalk("replay", folder, finding["id"], cwd="/", expect=1).stdout
    assert re.search(r"> CRASH.*read_null \(.*server\.c:\d+\).*Reproduced", replayed, re.S)
    source = (PROGRAMS / "server.c").read_text().replace('"CRASH")) read_null();', '"CRASH"));')
    (tmp_path / "fixed.c").write_text(source)
    compile_program(tmp_path / "fixed", tmp_path / "fixed.c")
    fixed = backtalk("replay", folder, finding["id"], "--", "./fixed", cwd=tmp_path)
    assert "Not reproduced" in fixed.stdout
    mute = backtalk("replay", folder, 1, "--", *MUTE_SERVER, cwd=tmp_path, expect=2)
    assert "could not be played" in mute.stderr
    assert "no finding 99" in backtalk("replay", folder, 99, cwd=tmp_path, expect=2).stderr


def test_a_resumed_run_says_which_findings_it_did_not_hit(program, tmp_path):
    shutil.copy(program, tmp_path / "server")
    seeds, again = write_seeds(tmp_path, ["COUNT", "CRASH"]), ("--resume", "out", "--execs", 1)
    backtalk("fuzz", *seeds, "-o", "out", "--execs", 1, "--", "./server", cwd=tmp_path, expect=1)
    assert "earlier run" not in backtalk("fuzz", *again, cwd=tmp_path, expect=1).stdout
    source = (PROGRAMS / "server.c").read_text().replace('"CRASH")) read_null();', '"CRASH"));')
    (tmp_path / "fixed.c").write_text(source)
    compile_program(tmp_path / "server", tmp_path / "fixed.c")
    resumed = backtalk("fuzz", *again, cwd=tmp_path, expect=1).stdout
    assert "Found in an earlier run, and not hit in this one: 1." in resumed


def test_resuming_keeps_to_the_limits_in_the_config(program, tmp_path):
    (tmp_path / "backtalk.toml").write_text("execs = 40\n")
    backtalk("fuzz", *write_seeds(tmp_path, ["COUNT"]), "--", program, cwd=tmp_path)
    backtalk("fuzz", "--resume", "backtalk-out", cwd=tmp_path)
    assert backtalk_json("status", tmp_path / "backtalk-out")["fuzzing_execs"] == 40


def test_variables_reach_the_server_alone_and_are_kept_for_replay(program, tmp_path):
    (tmp_path / "backtalk.toml").write_text("[env]\nMODE = 'old'\nLEVEL = 3\n")
    seeds = write_seeds(tmp_path, ["CRASH"])
    # No Python could start with this PYTHONHOME, so the worker cannot have got it.
    variables = "--env", "MODE=new", "--env", "PYTHONHOME=/none", "--env", "DB_PASSWORD=Zq8vKx3wJ"
    script = 'echo "$MODE $LEVEL $PYTHONHOME $DB_PASSWORD"; exec "$0"'
    server = "--", "sh", "-c", script, program
    backtalk("fuzz", *seeds, *variables, "--execs", 1, *server, cwd=tmp_path, expect=1)
    failing = "--", "sh", "-c", script, "false"
    said = backtalk("replay", "backtalk-out", 1, *failing, cwd=tmp_path, expect=2).stderr
    assert "new 3 /none *********" in said


def test_a_hang_is_confirmed_too(program, tmp_path):
    options = (*write_seeds(tmp_path, ["SPIN"]), "--timeout", "40ms", "--execs", 1, "--seed", 1)
    backtalk("fuzz", *options, "--", program, cwd=tmp_path, expect=1)
    (finding,) = backtalk_json("findings", tmp_path / "backtalk-out")
    assert (finding["kind"], finding["title"], finding["reproduced"]) == (
        "hang",
        "hang in handle_fault_request",
        3,
    )


def test_a_crash_that_a_fresh_server_does_not_repeat_is_unconfirmed(program, tmp_path):
    options = (
        *write_seeds(tmp_path, ["COUNT", "LEAK 0 CRASH"]),
        "--executor",
        "fork",
        "--execs",
        1,
    )
    result = backtalk("fuzz", *options, "--", program, cwd=tmp_path)
    assert "unconfirmed (reproduced 0 of 5)" in result.stdout


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_resuming_loses_nothing(program, tmp_path, ending):
    seeds, folder = write_seeds(tmp_path, ["COUNT", "ID"], ["ABORT"]), tmp_path / "out"
    with running(tmp_path, *seeds, "--", program) as process:
        wait_until(lambda: corpus_size(folder) > 10)
        second = backtalk("fuzz", "--resume", folder, cwd=tmp_path, expect=2)
        assert "Another backtalk" in second.stderr
        before, found = backtalk_json("status", folder), backtalk_json("findings", folder)
        assert before["running"]
        process.send_signal(ending)
        assert b"Traceback" not in process.communicate()[1]
        assert process.returncode == (-ending if ending == signal.SIGKILL else 1)
    shutil.rmtree(tmp_path / "seeds")
    stopped = backtalk_json("status", folder)
    backtalk("fuzz", "--resume", folder, "--execs", 100, cwd="/", expect=1)
    after = backtalk_json("status", folder)
    assert after["execs"] - stopped["execs"] > after["fuzzing_execs"] == 100
    assert after["corpus"] >= stopped["corpus"] >= before["corpus"]
    assert after["states"] >= before["states"]
    assert backtalk_json("findings", folder)[0]["messages"] == found[0]["messages"]


@pytest.mark.both_users
@pytest.mark.parametrize("victim", ["command", "outer worker", "worker", "unsandboxed command"])
def test_sigkill_leaves_nothing_behind(program, tmp_path, victim):
    # The files are real without the sandbox, so only the seed is run, and no mutant of it.
    flags = ["--no-sandbox", "--execs", 1] if victim.startswith("unsandboxed") else []
    seeds = write_seeds(tmp_path, ["DAEMON", "SPIN"])
    before = segments_and_mounts()
    arguments = (*seeds, *flags, "--timeout", "5m", "--", program, "forks", "any-port")
    with running(tmp_path, *arguments) as process:
        tasks = wait_until(lambda: len(found := descendants(process.pid)) >= 5 and found)
        outer = only_child(process.pid)
        victims = {"outer worker": outer, "worker": only_child(outer)}
        os.kill(victims.get(victim, process.pid), signal.SIGKILL)
        errors = process.communicate(timeout=60)[1]
        assert "command" in victim or (process.returncode, b"--resume" in errors) == (2, True)
    wait_until(lambda: not any(map(is_alive, tasks)))
    # Not equal: what another test held at the start may be gone by now.
    wait_until(lambda: segments_and_mounts() <= before)


def test_without_the_sandbox_the_fast_path_still_works(program, tmp_path):
    arguments = (*write_seeds(tmp_path, ["COUNT", "DAEMON", "TWICE"]), "--no-sandbox")
    shown = backtalk("check", *arguments, "--", program, "forks", cwd=tmp_path, wrapper=OFFLINE)
    assert re.search(r"states: 220 201 200 150 226.*executor +snapshot", shown.stdout, re.S)


def test_a_terminal_gets_a_live_screen_and_a_log_gets_lines(program, tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    arguments = (*write_seeds(tmp_path, ["COUNT"]), "--", program)
    fields = [
        b"rate",
        b"edges",
        b"states",
        b"stability",
        b"findings",
        b"last new edge",
        b"snapshot",
    ]
    ours, theirs = pty.openpty()
    with running(tmp_path, *arguments, stdout=theirs, stderr=theirs):
        screen = b""
        while b"trend" not in screen:
            screen += os.read(ours, 4096)
    assert all(field in screen for field in [*fields, b"calibrating", b"fuzzing", b"\x1b["])

    shutil.rmtree(tmp_path / "out")
    with running(tmp_path, *arguments) as process:
        line = next(line for line in process.stderr if line.startswith(b"time"))
    assert all(field in line for field in fields)


def test_check_shows_each_exchange_as_inert_text(program, tmp_path):
    (tmp_path / "note").write_text("\x1b[2J[bold]loud")
    seeds = write_seeds(tmp_path, ["SHOW note", "SILENT", "QUIT", "ID"])
    shown = backtalk("check", *seeds, "--", program, "two-ports", cwd=tmp_path).stdout
    assert "> SHOW note\n  < 211 644 \\x1b[2J[bold]loud\n  > SILENT\n  < (no reply)" in shown
    assert "1 step to go" in shown
    assert re.search(
        r"port +4242 \(TCP.*\nexecutor +snapshot\nedges +\d+\nstability +100.0%", shown
    )
    assert "--port chooses another (4141)" in shown


def test_a_closed_pipe_does_not_change_the_exit_status(program, tmp_path):
    arguments = (*write_seeds(tmp_path, ["ID"]), "--execs", 1, "--", program)
    reader, writer = os.pipe()
    os.close(reader)
    for command in (("fuzz", *arguments), ("status", "backtalk-out", "--json")):
        command = [BACKTALK, *map(str, command)]
        assert subprocess.run(command, cwd=tmp_path, stdout=writer, stderr=writer).returncode == 0
    os.close(writer)


def test_a_server_that_wants_bare_line_feeds_gets_them(program, tmp_path):
    seeds = write_seeds(tmp_path, ["COUNT"])
    assert "states: 220 201" in backtalk("check", *seeds, "--", program, "lf", cwd=tmp_path).stdout


def test_the_demo_finds_its_faults(tmp_path):
    (tmp_path / "backtalk-demo").mkdir()
    result = backtalk("demo", "--seed", 1, cwd=tmp_path)
    assert "Found 3 of the 3" in result.stdout
    assert "backtalk replay backtalk-demo-2 1" in result.stdout
