"""AFLNet's command line, and its output folder."""

import os
import re
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from backtalk._cli.main import app
from backtalk._commands.fuzz import fuzz
from backtalk._commands.observer import Observer
from backtalk._commands.prepare import prepare
from backtalk._model.errors import SetupError
from backtalk._model.events import Entry, Finding, Progress, Status
from backtalk._model.outcome import Exchange
from backtalk._model.settings.search import Method
from backtalk._model.settings.target import Inputs, Limits, Target, Transport
from backtalk._report.aflnet import export_aflnet
from backtalk._store import writer
from backtalk._store.codec import Settings
from backtalk._store.reader import CampaignReader
from tests.support import (
    BACKTALK,
    PROGRAMS,
    case,
    compile_program,
    target_for,
    text_servers,
    wait_until,
    write_seeds,
)
from tests.support.in_process import backtalk


def stats(folder):
    lines = (folder / "fuzzer_stats").read_text().splitlines()
    return dict(map(str.strip, line.split(":")) for line in lines)


def requests_in(file):
    data, requests = file.read_bytes(), []
    while data:
        end = 4 + int.from_bytes(data[:4], sys.byteorder)
        requests, data = [*requests, data[4:end]], data[end:]
    return requests


@pytest.mark.live
def test_the_tutorials_command_line_is_ended_by_sigterm_and_resumed(program, tmp_path):
    work, share, out = tmp_path / "work", tmp_path / "share", tmp_path / "work/out"
    work.mkdir()
    share.mkdir()
    write_seeds(work, ["USER a", f"WRITE {share}/file text", "COUNT"], ["USER a", "CRASH"])
    (work / "ftp.dict").write_text('"TWICE"\n')
    (work / "clean.sh").write_text(f"#!/bin/sh\ntouch {tmp_path}/cleaned\n")
    (work / "clean.sh").chmod(0o755)
    line = "-d -o out -N tcp://127.0.0.1/4242 -x ftp.dict -P FTP -D 10000 -q 3 -s 3 -E -R"
    line = ["--data", share, *line.split(), "-c", "./clean.sh", program, "-i", "2200"]
    command = [BACKTALK, "aflnet", "--time", "3m", "-i", "seeds", *line]
    with subprocess.Popen(command, cwd=work, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: process.poll() or list(out.glob("queue/*src*")))
            assert stats(out)["fuzzer_pid"] == str(process.pid)
            process.send_signal(signal.SIGTERM)
            said = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 1, said
    assert re.findall(r"note: -(\w) is not needed", said) == list("DcdER")
    assert not (tmp_path / "cleaned").exists()
    assert not os.listdir(share)
    with CampaignReader(out) as store:
        status = store.status()
        assert store.seeds()[0].replies[2] == ("250",), "the server could not write to --data"
    assert int(stats(out)["execs_done"]) == status.execs
    assert len(os.listdir(out / "replayable-queue")) == status.corpus
    assert requests_in(out / "replayable-crashes/id:000001")[-1].startswith(b"CRASH")
    assert stats(out)["fuzzer_pid"] != str(process.pid)
    assert (out / "ipsm.dot").read_text().startswith("digraph")

    backtalk("aflnet", "-i-", "--execs", 5, *line, cwd=work, expect=1)
    assert int(stats(out)["execs_done"]) >= status.execs + status.corpus + 5


@pytest.mark.live
def test_a_server_that_replies_to_a_fixed_port_is_heard_with_l(tmp_path):
    receiver = compile_program(tmp_path / "receiver", PROGRAMS / "receiver.c")
    write_seeds(tmp_path, ["SET a"])
    line = "--execs 20 -i seeds -o out -N udp://127.0.0.1/2121 -P lines -l 5061"
    backtalk("aflnet", *line.split(), receiver, "answer", "reply-port=5061", cwd=tmp_path)
    with CampaignReader(tmp_path / "out") as store:
        assert store.seeds()[0].replies[1] == ("200",)


@pytest.mark.servers
def test_profuzzbenchs_line_for_kamailio(tmp_path):
    (tmp_path / "in-sip").mkdir()
    (tmp_path / "in-sip/register.raw").write_text(
        "REGISTER sip:127.0.0.1 SIP/2.0\nVia: SIP/2.0/UDP 127.0.0.1:5061;branch=z9hG4bK-1\n"
        "Max-Forwards: 70\nFrom: <sip:ann@127.0.0.1>;tag=1\nTo: <sip:ann@127.0.0.1>\nCall-ID: 1\n"
        "CSeq: 1 REGISTER\nContact: <sip:ann@127.0.0.1:5061>\nContent-Length: 0\n\n"
    )
    line = "-d -i in-sip -o out -N udp://127.0.0.1/5060 -m none -t 3000+ -P SIP -l 5061 -D 50000"
    line += " -q 3 -s 3 -E -K -c run_pjsip"
    usr = f"{text_servers.CACHE.resolve()}/stock/usr"
    (modules,) = Path(usr).glob("lib/*/kamailio/modules")
    server = (
        *text_servers.kamailio(tmp_path).command.replace("/usr", usr, 1).split(),
        "-L",
        modules,
    )
    line += f" --env LD_LIBRARY_PATH={modules.parent}"
    backtalk("aflnet", "--execs", 20, "--no-tracing", *line.split(), *server, cwd=tmp_path)
    with CampaignReader(tmp_path / "out") as store:
        assert store.seeds()[0].replies[1] == ("200",)


def parsed(monkeypatch, tmp_path, line):
    """What the command would run, or its error."""

    def refuse(inputs, folder, limits, random_seed, observer, search, **rest):
        raise LookupError(inputs.target, search)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("backtalk._commands.fuzz.fuzz", refuse)
    return CliRunner().invoke(app, ["aflnet", *line.split()]).exception


def test_values_may_be_attached_and_switches_joined(monkeypatch, tmp_path):
    line = "-Nudp://[::1]/53 -PDTLS12 -EKRFq1 -s2 -t2000+ -m1G -w9 -W30 --uid 7 -- server -t 1"
    target, search = parsed(monkeypatch, tmp_path, line).args
    assert target == Target(
        command=("server", "-t", "1"),
        directory=tmp_path,
        protocol="dtls",
        transport=Transport.UDP,
        port=53,
        uid=7,
        timeout_s=2,
        max_memory_mb=1024,
    )
    assert (search.state_selector, search.seed_selector) == ("random", "round-robin")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-m none", (Method.AFLNET, "round-robin", "random")),
        ("-q 3 -s 3", (Method.AFLNET, "favor", "favor")),
        ("--method auto", (Method.AUTO, "favor", "favor")),
        ("--mutator blob", (Method.AFLNET, "favor", "favor")),
        ("--variant uu", (Method.AFLNET, "tree-uct", "uct")),
    ],
)
def test_the_search_is_aflnets_unless_another_is_named(monkeypatch, tmp_path, line, expected):
    _, search = parsed(monkeypatch, tmp_path, f"{line} server").args
    assert (search.method, search.state_selector, search.seed_selector) == expected


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("-N tcp://not-loopback.invalid/21", "only loopback"),
        ("-N tcp://0.0.0.0/21", "only loopback"),
        ("-N tcp://127.0.0.1:21", "Write it as tcp://127.0.0.1/2200"),
        ("-N tcp://127.0.0.1/21 --port 22", "-N and --port disagree"),
        ("-q 4", "-q cannot be 4"),
        ("-l 65536", "-l cannot be 65536"),
        ("-t 0", "-t cannot be 0"),
        ("-m lots", "-m cannot be lots"),
        ("-b 3", "-b is not taken. Use --keep"),
        ("-h 2", "-h is not taken"),
        ("-Q", "-Q is not taken"),
        ("-S second", "-S is not taken. Give -j N"),
        ("-i seeds -o old", "Go on with it (-i-)"),
        ("-i - -o old", "has another command"),
        ("-i- -o peer", "-i peer -o NEW-FOLDER"),
    ],
)
def test_what_cannot_be_honoured_is_refused(monkeypatch, tmp_path, line, said):
    with new_campaign(tmp_path / "old", "other"):
        (tmp_path / "peer").mkdir()
        (tmp_path / "peer/fuzzer_stats").touch()
    error = parsed(monkeypatch, tmp_path, f"{line} server")
    assert isinstance(error, SetupError)
    assert said in str(error)


def new_campaign(folder, *command, seed_name="seed"):
    settings = Settings(Target(command=command, directory=folder, protocol="lines"), (), 1)
    return writer.CampaignWriter.create(folder, settings, [Entry(1, case("A"), name=seed_name)])


def test_times_of_discovery_hold_across_a_pause(monkeypatch, tmp_path):
    exchanges = tuple(Exchange("", sent, b"", ()) for sent in (b"", b"SPIN"))
    with new_campaign(tmp_path / "campaign", "server") as store:
        store.record(Entry(2, case("B"), 1, found_s=5))
        store.record(Entry(3, case("C"), 2, found_s=25))
        store.record(Finding(id=1, kind="hang", title="", case=(), exchanges=exchanges, found_s=15))
        for elapsed_s, now in ((10, 1010.9), (20, 1020), (30, 5030)):
            monkeypatch.setattr(writer, "time", lambda now=now: now)
            status = Status(execs=9 * elapsed_s, elapsed_s=elapsed_s, edges=4096, phase="fuzzing")
            store.record(Progress(replace(status, corpus=2, states=4, transitions=5)))
            store.commit()
        export_aflnet(store, out := tmp_path / "out")
    files = [*out.glob("queue/*"), *out.glob("replayable-hangs/*")]
    assert {file.name: file.stat().st_mtime for file in files} == {
        "id:000001,orig:seed.raw": 1000,
        "id:000002,src:000001": 1005,
        "id:000003,src:000002": 5025,
        "id:000001": 1015,
    }
    assert (out / "plot_data").read_text().splitlines()[1:] == [
        "1010, 0, 0, 2, 0, 0, 6.25%, 0, 0, 2, 9.00, 4, 5",
        "1020, 0, 0, 2, 0, 0, 6.25%, 0, 1, 2, 9.00, 4, 5",
        "5030, 0, 0, 2, 0, 0, 6.25%, 0, 1, 3, 9.00, 4, 5",
    ]


def test_no_name_is_active_in_a_shell(tmp_path):
    text = 'a$(b)`c`";d\ne\\ \x1b'
    with new_campaign(tmp_path / "campaign", text, text, seed_name=f"../{text}") as store:
        export_aflnet(store, tmp_path)
    assert os.listdir(tmp_path / "queue") == ["id:000001,orig:a__b__c___d_e___.raw"]
    assert stats(tmp_path)["afl_banner"] == "a__b__c___d_e___"
    assert re.fullmatch(r"(\w+ +: [\w.% ]+\n)+", (tmp_path / "fuzzer_stats").read_text())


@pytest.mark.live
def test_an_export_has_the_tokens_really_sent_and_reads_back(tmp_path):
    server = compile_program(tmp_path / "tickets", PROGRAMS / "tickets.c")
    (tmp_path / "seed").write_text(
        "# backtalk transcript\n> hail me\\n\n< fine n=1 me\\n\n> open box\\n\n"
        "< fine n=2 ticket=qwhzkcbv\\n\n> stow qwhzkcbv pebbles\\n\n< fine n=3\\n\n"
    )
    target, out = target_for(server, tmp_path, "text"), tmp_path / "out"
    inputs = Inputs(replace(target, protocol="raw"), (tmp_path / "seed",))
    fuzz(inputs, tmp_path / "campaign", Limits(execs=100), 1, Observer())
    backtalk("export", "campaign", "--format", "aflnet", "-o", "out", cwd=tmp_path)
    files = sorted((out / "replayable-queue").iterdir())
    exported = list(map(requests_in, files))
    assert len(exported) > 1
    assert re.fullmatch(rb"stow (?!qwhzkcbv)[a-z]{8} pebbles\n", exported[0][2])
    assert [(out / "queue" / file.name).read_bytes() for file in files] == [
        b"".join(requests) for requests in exported
    ]
    seeds = prepare(Inputs(target, (out,), learn=False), lambda notice: None).seeds
    read = {tuple(step.message.with_defaults() for step in seed.case) for seed in seeds}
    assert read == {tuple(filter(None, requests)) for requests in exported} - {()}
