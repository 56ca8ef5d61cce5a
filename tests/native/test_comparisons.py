"""What a server's comparisons show, and the fault that only they lead to."""

import json
from math import inf

import pytest

from backtalk._campaign.jobs.fuzz import FuzzJob
from backtalk._model.events import Entry, Finding
from backtalk._model.outcome import Operands
from backtalk._model.settings.search import Search
from backtalk._model.settings.target import Limits
from backtalk._target.executors.fork import ForkExecutor
from backtalk._target.executors.snapshot import SnapshotExecutor
from backtalk._target.server.shared_memory import logged_comparisons
from backtalk._workers.process import run_job
from tests.support import PROGRAMS, case, compile_program, in_worker, target_for
from tests.support.compilers import COMPILERS, build

pytestmark = pytest.mark.live

SECRET = PROGRAMS / "secret.c"
TEXT = b"some input"
OF_BYTES = {
    (Operands.BYTES, TEXT, b"ab"),
    (Operands.BYTES, TEXT[:7], b"strncmp"),
    (Operands.BYTES, TEXT, b"strcasecmp"),
    (Operands.BYTES, TEXT, b"strncasecmp"),
    (Operands.BYTES, TEXT[:4], b"memc"),
    (Operands.SEARCH, TEXT, b"strstr"),
    (Operands.SEARCH, TEXT, b"memmem"),
}


def _log_of_one_run(server):
    executor = SnapshotExecutor(ForkExecutor(server))
    probe = case("PREFIX", f"INSPECT {TEXT.decode()}")
    unlogged = executor.run(probe, 1)
    assert server.memory.control.comparisons.count == 0
    with logged_comparisons(server.memory) as comparisons:
        logged = executor.run(probe, 1)
    assert logged == unlogged
    return comparisons


@pytest.mark.parametrize("flag", ["-O2", "-fsanitize=address"])
@pytest.mark.parametrize("compiler", COMPILERS)
def test_each_kind_of_comparison_is_logged_once_and_only_when_asked(tmp_path, compiler, flag):
    log = in_worker(target_for(build(tmp_path, compiler, SECRET, flag), tmp_path), _log_of_one_run)
    assert set(log) >= OF_BYTES
    assert (Operands.CONSTANT, b"some", b"\x88\x77\x66\x55") in {
        (kind, first[:4], second[:4]) for kind, first, second in log
    }
    assert len(set(log)) == len(log)
    assert not any(b"PREFIX" in each for each in log)


def test_a_stock_binary_shows_the_calls_that_it_makes(tmp_path):
    program = compile_program(tmp_path / "plain", SECRET, "-fno-builtin", compiler="cc")
    assert set(in_worker(target_for(program, tmp_path), _log_of_one_run)) >= OF_BYTES


@pytest.mark.parametrize("comparisons", [True, False])
def test_a_secret_word_and_constant_are_found_by_comparisons_alone(tmp_path, comparisons):
    job = FuzzJob(
        entries=[Entry(1, case("ECHO hello"))],
        limits=Limits(execs=50_000 if comparisons else 600, findings=1),
        random_seed=1,
        search=Search(comparisons=comparisons),
        round_s=inf,
    )
    events = []
    run_job(target_for(build(tmp_path, "cc", SECRET, "-O2"), tmp_path), job, events.append)
    findings = {event.id: event for event in events if isinstance(event, Finding)}
    assert [each.title for each in findings.values()] == ["SIGABRT in unlock"] * comparisons
    if comparisons:
        assert b"XYZZYPLUGH".hex() in json.loads(events[-1].saved["comparisons"])
