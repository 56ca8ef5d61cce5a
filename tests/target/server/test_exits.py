"""A service that is gone, and other failures that end in no fatal signal."""

import signal

import pytest

from backtalk._model.outcome import Verdict
from backtalk._target.executors.fork import ForkExecutor
from backtalk._target.executors.snapshot import SnapshotExecutor
from backtalk._target.server.addr2line import symbolize
from backtalk._target.server.proc.idleness import KERNEL
from tests.support import PROGRAMS, case, compile_program, in_worker, run_cases, target_for

pytestmark = pytest.mark.live

STATUSES = {"EXIT 3": 3, "COUNT": 0, "EXIT 0": 0, "RAISE 13": -signal.SIGPIPE, "QUIT": 0}


def statuses(target, executor, requests):
    # Each twice, since a snapshot's child is rewound only for a fault that it has had before.
    cases = [case("COUNT", each) for each in requests for _ in range(2)]
    outcomes = run_cases(target, executor, cases, prefix=1)
    for outcome in outcomes:
        assert outcome.verdict is (Verdict.FAILURE if outcome.exit_status else Verdict.OK)
    found = [each.exit_status for each in outcomes]
    assert found[::2] == found[1::2]
    return dict(zip(requests, found[::2], strict=True))


@pytest.mark.parametrize("executor", ["restart", "reconnect", "fork", "snapshot"])
@pytest.mark.parametrize("traits", ["blocking", "threads daemon"])
def test_the_service_is_gone_with_a_status(shapes, tmp_path, executor, traits):
    target = target_for(shapes, tmp_path, "ill", *traits.split())
    assert statuses(target, executor, STATUSES) == STATUSES


@pytest.mark.parametrize("executor", ["restart", "snapshot"])
@pytest.mark.parametrize("script", ['"$0" ill; exit $?', '"$0" ill; sleep 600', '"$0" ill; exit 7'])
def test_the_status_is_the_servers_and_not_its_wrappers(shapes, tmp_path, executor, script):
    if "$?" not in script and KERNEL < (6, 15):
        pytest.skip("this kernel tells only its parent how a process ended")
    target = target_for("/bin/sh", tmp_path, "-c", script, str(shapes), shorten_sleeps=False)
    expected = {"EXIT 3": 3, "EXIT 0": 0}
    assert statuses(target, executor, expected) == expected


def test_a_static_server_is_gone_likewise(tmp_path):
    static = compile_program(tmp_path / "static", "-static", PROGRAMS / "shapes.c", compiler="cc")
    assert statuses(target_for(static, tmp_path, "ill"), "reconnect", STATUSES) == STATUSES


@pytest.mark.parametrize("executor", ["restart", "auto"])
@pytest.mark.parametrize(
    ("traits", "status"), [("forks", 0), ("prefork", 0), ("once", 0), ("prefork gives-up", 9)]
)
def test_the_end_of_one_session_is_no_failure(shapes, tmp_path, executor, traits, status):
    target = target_for(shapes, tmp_path, "ill", *traits.split())
    expected = {"EXIT 3": status, "COUNT": 0}
    assert statuses(target, executor, expected) == expected


def exit_places(server):
    executor = SnapshotExecutor(ForkExecutor(server))
    outcomes = [executor.run(case("EXIT 3")) for _ in range(2)]
    return [{place.function for place in symbolize(each.exit_stack)} for each in outcomes]


def test_an_exit_has_the_stack_of_its_call(shapes, tmp_path):
    first, rewound = in_worker(target_for(shapes, tmp_path, "ill"), exit_places)
    assert "handle" in first & rewound


def run_after_failing_prefix(server):
    executor = SnapshotExecutor(ForkExecutor(server))
    return executor.run(case("NONSENSE", "COUNT"), prefix=1).verdict, executor.cases_resumed


def test_a_server_that_has_failed_is_not_snapshotted(shapes, tmp_path):
    target = target_for(shapes, tmp_path, fail_on_state=("500",))
    assert in_worker(target, run_after_failing_prefix) == (Verdict.FAILURE, 0)
