"""Sanitizers, static builds and gdb, on living servers."""

import re
import subprocess
from dataclasses import replace

import pytest

from backtalk._campaign.findings.faults import Fault
from backtalk._campaign.findings.queue import FindingQueue
from backtalk._model.errors import SetupError
from backtalk._model.events import Entry
from backtalk._model.outcome import Verdict
from backtalk._store.codec import Settings
from backtalk._store.writer import CampaignWriter
from backtalk._target.local import LocalServer
from tests.support import (
    BACKTALK,
    PROGRAMS,
    case,
    compile_program,
    in_worker,
    run_cases,
    target_for,
)

pytestmark = pytest.mark.servers


def built(folder, compiler, *flags, **settings):
    arguments = "-g", "-O0", "-w", *flags, PROGRAMS / "reported.c"
    program = compile_program(folder / "server", *arguments, compiler=compiler)
    return target_for(program, folder, **settings)


def _findings(server, requests, triage=False):
    local, events = LocalServer(server), []
    labels = {request.upper() for request in requests}
    findings = FindingQueue(local, local.reference(), [], labels, events.append)
    for steps in (case("hello", request) for request in requests):
        outcome = local.play(steps)
        findings.add(Fault(steps, outcome, [(steps, outcome)], (), 0), 0)
    findings.finish(None, lambda: not triage)
    return list({each.id: each for each in events if hasattr(each, "id")}.values())


def in_gdb(target, finding, commands):
    folder = target.directory / f"out-{finding.id}"
    with CampaignWriter.create(folder, Settings(target, (), 1), [Entry(1, ())]) as store:
        store.record(replace(finding, attempts=5, reproduced=5))
    command = [BACKTALK, "replay", folder, str(finding.id), "--gdb"]
    result = subprocess.run(command, input=commands, capture_output=True, text=True, timeout=100)
    assert (result.returncode, result.stderr) == (1, ""), result
    return result.stdout


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_asan_findings_are_grouped_by_their_memory_and_leaks_are_found(tmp_path, compiler):
    target = built(tmp_path, compiler, "-fsanitize=address")
    requests = ["get-dropped", "peek-dropped", "get-expired", "size", "width", "nest", "nest-value"]
    found = in_worker(target, _findings, requests)
    assert [(each.title, each.origin.partition(" (")[0]) for each in found] == [
        ("heap-use-after-free in read_item", "freed in drop_item"),
        ("heap-use-after-free in read_item", "freed in expire_item"),
        ("SIGSEGV in measure", ""),
        ("SIGSEGV in measure", ""),
        ("stack-overflow in parse_list", ""),
    ]
    assert re.search(rb"#0 0x\w+ in read_item \S+reported\.c:\d+\n", found[0].output)

    cases = [case("hello"), case("lose", "hello"), case("hello")]
    assert {each.verdict for each in run_cases(target, "fork", cases)} == {Verdict.OK}
    leaky = replace(target, detect_leaks=True)
    assert [each.verdict for each in run_cases(leaky, "fork", cases)] == ["ok", "crash", "ok"]
    (leak,) = in_worker(leaky, _findings, ["lose"])
    assert (leak.kind, leak.title) == ("leak", "memory-leak in lose_block")


def _findings_without_gdb(server, requests):
    LocalServer.trace = lambda *_: ()
    return _findings(server, requests)


@pytest.mark.parametrize("flag", ["-O0", "-O2", "-fsanitize=address"])
def test_a_call_through_a_bad_pointer_is_one_finding_wherever_it_lands(tmp_path, flag):
    requests = ["call-data", "call-null", "call-heap"]
    (finding,) = in_worker(built(tmp_path, "gcc", flag), _findings_without_gdb, requests)
    assert finding.title == "SIGSEGV in notify"
    assert [each.function for each in finding.stack[:3]] == ["notify", "on_event", "answer"]


def test_hangs_in_a_stripped_server_are_grouped_by_the_call_of_their_loop(tmp_path):
    target = built(tmp_path, "gcc", "-s", timeout_s=0.2)
    found = in_worker(target, _findings, ["skip", "skip-all", "search"])
    assert [each.title for each in found] == ["hang after SKIP", "hang after SEARCH"]
    assert all(re.fullmatch(r"in a loop .* from server\+0x\w+", each.origin) for each in found)


def _instrumentation(server):
    return LocalServer(server).instrumentation()


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_build_with_asan_alone_does_not_pass_for_one_with_ubsan(tmp_path, compiler):
    for flags, sanitizers in (("address", {"ASan"}), ("address,undefined", {"ASan", "UBSan"})):
        found = in_worker(built(tmp_path, compiler, f"-fsanitize={flags}"), _instrumentation)
        assert found & {"ASan", "UBSan"} == sanitizers


def test_a_static_server_gets_its_stacks_from_gdb(tmp_path):
    target = built(tmp_path, "gcc", "-static")
    found = in_worker(target, _findings, ["size", "width", "check"])
    assert [[frame.function for frame in each.stack[:2]] for each in found] == [
        ["measure", "on_size"],
        ["measure", "on_width"],
        ["check_state", "answer"],
    ]
    (finding,) = in_worker(target, _findings, ["divide"], True)
    assert (finding.title, finding.requests) == ("SIGFPE in divide", [b"divide\r\n"])
    assert finding.reproducer.source
    with pytest.raises(SetupError, match="LeakSanitizer"):
        run_cases(replace(target, detect_leaks=True), "restart", [case("lose")])


def test_gdb_stops_at_the_fault_in_a_child_at_an_abort_and_in_a_loop(tmp_path):
    target = built(tmp_path, "gcc", timeout_s=0.3)
    child, abort, loop = in_worker(target, _findings, ["child", "check", "spin"])
    shown = in_gdb(target, child, "print text\nshell cat /proc/net/dev\n")
    assert "$1 = 0x0" in shown
    assert re.findall(r"(\w+): +\d+ +\d+", shown)[:1] == ["lo"]
    assert "$1 = 0\n" in in_gdb(target, abort, "print state\n")
    assert re.search(
        r'\$1 = \w+ "spin"', in_gdb(target, loop, "frame function answer\np request\n")
    )
