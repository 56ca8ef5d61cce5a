"""Servers that never answer."""

import json

import pytest

from testbed.servers import CACHE
from tests.support import PROGRAMS, backtalk, backtalk_json, compile_program
from tests.support.traffic import record_traffic

pytestmark = pytest.mark.live

# A deaf server looks like one that is still loading, so it is given the whole time to start.
BRIEFLY = "--execs 9 --startup-timeout 3s"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "a.transcript").write_text("> PANEL a\\r\\n\n")

    def run(command, flags, options, expect, compiler="backtalk-cc"):
        source = PROGRAMS / "receiver.c"
        receiver = compile_program(tmp_path / "receiver", source, "-O0", compiler=compiler)
        arguments = command, "-i", "a.transcript", "--timeout", "100ms", *flags.split()
        result = backtalk(*arguments, "--", receiver, *options.split(), cwd=tmp_path, expect=expect)
        return result.stdout + result.stderr

    return run


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("-p raw --udp", "udp"),
        ("-p lines", "tcp"),
        ("-p raw --udp", "udp answer join=239.1.2.3"),
    ],
)
def test_a_receivers_fault_is_found(run, tmp_path, flags, options):
    limits = "--execs 200000 --seed 1 --stop-on-finding -o out"
    said = run("fuzz", f"{flags} {limits}", options, 1)
    assert ("one-way receiver" in said) == ("answer" not in options)
    assert "stays silent" not in said
    (finding,) = backtalk_json("findings", tmp_path / "out")
    assert finding["title"] == "SIGABRT in take"


def test_replay_tells_a_fixed_receiver_from_a_deaf_one(run, tmp_path):
    (tmp_path / "b.transcript").write_text("> PANIC\\r\\n\n")
    limits = "--executor restart --execs 1 --startup-timeout 3s"
    run("fuzz", f"-p lines -i b.transcript {limits} -o out", "tcp", 1)
    source = tmp_path / "fixed.c"
    source.write_text((PROGRAMS / "receiver.c").read_text().replace("abort()", ""))
    fixed = "--", compile_program(tmp_path / "fixed", source, compiler="backtalk-cc"), "tcp"
    assert "Fixed: 1 of 1" in backtalk("replay", "out", "--all", *fixed, cwd=tmp_path).stdout
    refusal = backtalk("replay", "out", "--corpus", *fixed, "deaf", cwd=tmp_path, expect=2)
    assert "nothing would be tested" in refusal.stderr


def test_a_stock_receiver_is_traced(run):
    assert "one-way receiver" in run("check", "-p raw --udp", "udp", 0, compiler="cc")


@pytest.mark.parametrize(
    ("command", "flags", "options", "compiler", "problem"),
    [
        ("fuzz", f"-p raw --udp {BRIEFLY}", "udp deaf", "backtalk-cc", "nothing would be tested"),
        ("check", "-p raw --udp --no-tracing", "udp", "cc", "nothing would be tested"),
        ("check", "-p ftp", "tcp", "backtalk-cc", "gave no ftp reply"),
    ],
)
def test_silence_that_may_mean_no_test_is_refused(run, command, flags, options, compiler, problem):
    assert problem in run(command, flags, options, 2, compiler)


@pytest.mark.servers
@pytest.mark.parametrize("flags", ["--udp --rfc3164", "--tcp --octet-count"])
def test_a_capture_of_logger_is_a_seed_for_rsyslog(tmp_path, flags):
    transport, usr = flags[2:5], CACHE.resolve() / "stock/usr"
    (tmp_path / "conf").write_text(
        f'module(load="im{transport}")\ninput(type="im{transport}" port="5140")\n*.* /dev/null\n'
    )
    (modules,) = usr.glob("lib/*/rsyslog")
    server = f"{usr}/sbin/rsyslogd", "-n", "-f", "conf", "-i", "NONE", "-M", str(modules)
    client = f"printf 'one\\ntwo\\n' | logger -n 127.0.0.1 -P 5140 {flags}"
    capture = record_traffic(tmp_path, server, client, 5140, udp=transport == "udp").capture
    (shown,) = json.loads(backtalk("show", capture, "--json", cwd=tmp_path).stdout)
    messages = [bytes.fromhex(each)[-3:] for each in shown["messages"]]
    assert (shown["protocol"], messages) == ("syslog", [b"one", b"two"])
    checked = backtalk("check", "-i", capture, "--executor", "restart", "--", *server, cwd=tmp_path)
    assert "note: The server answers no seed" in checked.stdout
