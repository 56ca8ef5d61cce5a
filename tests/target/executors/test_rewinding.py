"""A snapshot's child runs one case after another, and none sees what an earlier one did."""

import pytest

from backtalk._model.events import Entry
from backtalk._model.outcome import Ending, Verdict
from backtalk._target.executors.auto import AutoExecutor
from backtalk._target.server.upcoming import TEARDOWN_EVERY
from tests.support import (
    PROGRAMS,
    case,
    compile_program,
    in_worker,
    replies,
    run_as_mutants,
    run_cases,
    target_for,
)
from tests.support.kernel import needs_tracking

pytestmark = [pytest.mark.live, pytest.mark.both_users]

UNDONE = ["SCATTER", "REPLACE", "DISCARD", "TRIM", "WRITE", "READ_INTO", "GROW"]
UNDONE += ["PUNCH", "HOLLOW", "COVER", "MAP", "COMMIT", "THREAD"]
UNDONE += ["OPEN", "CLOSE", "CLOEXEC", "CHDIR", "CHROOT", "UMASK"]
UNDONE += ["IGNORE", "RAW_ACT", "BLOCK", "PEND", "ALARM", "EXIT", "VANISH", "END_THREAD"]
LASTING = ["UNMAP", "PROTECT", "LASTING_THREAD", "FORK", "TIMER"]
LASTING += ["LIMIT", "NICE", "SETSID", "PRCTL", "SWEEP"]
LOOK = case("PID", "STATE")


@pytest.fixture(scope="module")
def meddling(tmp_path_factory):
    return compile_program(tmp_path_factory.mktemp("bin") / "meddling", PROGRAMS / "meddling.c")


@pytest.mark.parametrize(
    ("kind", "traits"),
    [("snapshot", ()), ("mutants", ()), pytest.param("snapshot", ["sparse"], marks=needs_tracking)],
)
def test_no_change_outlasts_its_case_and_only_lasting_ones_cost_a_fork(
    meddling, tmp_path, kind, traits
):
    requests = UNDONE + LASTING
    # A look before each too, as a rewind after a case with no page fault takes a short cut.
    cases = [each for request in requests for each in (LOOK, LOOK, case(request), LOOK)]
    outcomes = run_cases(target_for(meddling, tmp_path, *traits), kind, cases)
    assert {each.verdict for each in outcomes} == {Verdict.OK}
    assert "200 failed" not in [reply for each in outcomes for reply in replies(each)]
    forked = []
    for request, before, after in zip(requests, outcomes[1::4], outcomes[3::4], strict=True):
        assert replies(after)[1] == replies(outcomes[0])[1], request
        if after.has_teardown == outcomes[0].has_teardown:
            assert after.features == outcomes[0].features, request
        forked += [request] * (replies(before)[0] != replies(after)[0])
    assert forked == LASTING


def test_most_mutants_keep_their_connection_and_find_it_as_it_was(meddling, tmp_path):
    cases = [case("PEER", "TUNE")] * (2 * TEARDOWN_EVERY)
    outcomes = run_cases(target_for(meddling, tmp_path), "mutants", cases)
    ports, options = zip(
        *(replies(each)[0].split(maxsplit=2)[1:] for each in outcomes), strict=True
    )
    assert [each.has_teardown for each in outcomes] == ([False] * (TEARDOWN_EVERY - 1) + [True]) * 2
    assert len(set(ports[: TEARDOWN_EVERY - 1])) == len(set(ports[TEARDOWN_EVERY:])) == 1
    assert ports[0] != ports[-1]
    assert len(set(options)) == 1


@pytest.mark.parametrize(
    "spoiler", ["DEAFEN", "HANG_UP", pytest.param("UNREAD " * 999, id="UNREAD")]
)
def test_a_spoilt_connection_is_not_kept(meddling, tmp_path, spoiler):
    cases = [case("PEER"), case(spoiler), case("PEER")]
    before, _, after = run_cases(target_for(meddling, tmp_path), "mutants", cases)
    assert (after.verdict, after.path) == (Verdict.OK, ["220", "200"])
    assert replies(before)[0].split()[1] != replies(after)[0].split()[1]


def test_an_exit_looks_as_it_does_on_a_fork(meddling, tmp_path):
    cases = [case("EXIT", "PID"), case("VANISH")] * 2
    rewound, forked = (
        run_cases(target_for(meddling, tmp_path, rewind=rewind), "snapshot", cases)
        for rewind in (True, False)
    )
    assert rewound == forked
    assert [(each.ending, each.output) for each in rewound[2:]] == [
        *((Ending.EXITED, b"goodbye"), (Ending.EXITED, b""))
    ]


def test_it_can_be_switched_off(meddling, tmp_path):
    first, second = run_cases(target_for(meddling, tmp_path, rewind=False), "snapshot", [LOOK] * 2)
    assert replies(first)[0] != replies(second)[0]


def test_a_crash_that_only_a_rewound_child_has_is_no_crash(meddling, tmp_path):
    cases = [case("UNKNOWN abort")] * 4 + [case("UNKNOWN", "UNKNOWN abort")]
    outcomes = run_cases(target_for(meddling, tmp_path), "snapshot", cases)
    assert [each.verdict for each in outcomes] == [Verdict.OK] * 4 + [Verdict.CRASH]


def _choose(server, seed):
    notices = []
    executor = AutoExecutor(server, [Entry(1, seed)], notices.append)
    paths = [each.path for each in run_as_mutants(server, executor, [seed] * 4, 0)]
    return executor.name, [notice.text for notice in notices], paths


def test_auto_forks_where_rewinding_disagrees_with_restart(meddling, tmp_path):
    name, notices, paths = in_worker(target_for(meddling, tmp_path), _choose, case("UNKNOWN"))
    assert (name, paths) == ("snapshot", [["220", "200"]] * 4)
    assert [text.partition(",")[0] for text in notices] == ["Forking for each case"]


def test_auto_takes_the_plain_path_where_the_fast_one_disagrees(meddling, tmp_path):
    name, notices, paths = in_worker(target_for(meddling, tmp_path), _choose, case("MARK"))
    assert (name, paths) == ("snapshot", [["220", "200"]] * 4)
    assert [text.partition(",")[0] for text in notices] == ["Making a new connection for each case"]
