"""What every executor must do, whatever the shape of the server."""

import resource
import signal

import pytest

from backtalk._model.outcome import Verdict
from tests.support import case, replies, run_cases, target_for

pytestmark = pytest.mark.live

# `auto` runs cases on restart, fork and snapshot, so it stands for all in the run as nobody.
AUTO = pytest.param("auto", marks=pytest.mark.both_users)
SHAPES = ["blocking", "select", "poll", "epoll", "threads", "forks"]
TRAITS = ["pool", "daemon", "hostile", "housekeeper", "ipv6", "any-port", "two-ports"]
TRAITS += ["prefork", "shared"]


@pytest.fixture(params=["restart", "fork", "plain", "mutants", AUTO])
def executor(request):
    return request.param


@pytest.fixture
def play(executor, program, tmp_path):
    def play(*cases, traits=(), prefix=0, **settings):
        target = target_for(program, tmp_path, *traits, **settings)
        return run_cases(target, executor, cases, prefix)

    return play


@pytest.mark.parametrize("executor", ["restart", "fork", "mutants"])  # test_auto.py has `auto`
@pytest.mark.parametrize("shape", SHAPES + TRAITS)
def test_every_case_starts_from_the_same_memory(play, shape):
    outcomes = play(*[case("COUNT", "COUNT", "TWICE", "QUIT")] * 3, traits=[shape], prefix=1)
    assert [each.path for each in outcomes] == [["220", "201", "202", "150", "226", "221"]] * 3
    assert {each.verdict for each in outcomes} == {Verdict.OK}


@pytest.mark.both_users
@pytest.mark.parametrize("shape", ["blocking", "select", "poll", "epoll", "forks"])
def test_the_map_covers_connect_to_teardown_as_on_restart(program, tmp_path, shape):
    cases = [case("LOOP 2", "LOOP 3"), case("LOOP 2", "LOOP 40"), case("LOOP 2", "QUIT")] * 2
    restarted, forked, plain, resumed, mutants = (
        [each.features for each in run_cases(target_for(program, tmp_path, shape), kind, cases, 1)]
        for kind in ("restart", "fork", "plain", "snapshot", "mutants")
    )
    assert restarted == forked == plain == resumed == restarted[:3] * 2
    assert len(set(restarted)) == 3
    # Without its teardown, a case has fewer edges, and the same counts for those.
    for whole, part in zip(restarted, mutants, strict=True):
        assert set(memoryview(part).cast("I")) <= set(memoryview(whole).cast("I"))
    assert len(set(mutants)) == 3


@pytest.mark.parametrize("shape", ["blocking", "epoll", "forks"])
def test_kernel_state_is_put_back(play, shape):
    dirty = case("ALARM", "ARMED", "FLAGS", "PIPE", "KNOCK", "DAEMON")
    for outcome in play(dirty, dirty, dirty, traits=[shape], prefix=1):
        assert outcome.path == ["220", "200", "200", "200", "200", "250", "200"]


def test_each_reply_goes_with_its_request(play):
    (outcome,) = play(case("TWICE", "SILENT", "BIG", "NOISE", "SLEEP 20", "HIDE", "TWICE", "COUNT"))
    assert [each.states for each in outcome.exchanges[1:]] == [
        *(("150", "226"), (), ("211",), ("200",), ("200",), ("250",), ("150", "226"), ("201",))
    ]


def test_a_request_larger_than_any_buffer_is_sent_whole(play):
    (outcome,) = play(case("SILENT " * 290 + "\n" + ("SILENT".ljust(1999) + "\n") * 5000 + "COUNT"))
    assert outcome.path == ["220", "201"]
    assert len(outcome.exchanges[1].sent) > 10_000_000


def test_the_fork_point_is_not_a_pause_during_start_up(play):
    assert replies(play(case("COUNT"), traits=["dawdles"])[0]) == ["251 counted"]


def test_steps_after_the_server_hangs_up_are_not_run(play):
    (outcome,) = play(case("QUIT", "COUNT"))
    assert (outcome.path, outcome.steps_run, outcome.is_final) == (["220", "221"], 1, True)


@pytest.mark.parametrize("shape", ["blocking", "threads", "forks"])
def test_crashes_are_seen_wherever_they_strike(play, executor, shape):
    in_teardown = ("GRUDGE", "QUIT") if executor == "mutants" else ("GRUDGE",)
    faults = [("CRASH",), ("ABORT",), ("CHILD",), ("CATCH", "CRASH"), in_teardown]
    cases = [case("COUNT", *requests) for requests in faults]
    *crashed, after = play(*cases, case("COUNT", "COUNT"), traits=[shape], prefix=1)
    signals = [each.crash and each.crash.signal for each in crashed]
    assert signals == [signal.SIGSEGV, signal.SIGABRT, *[signal.SIGSEGV] * 3]
    assert all(each.verdict is Verdict.CRASH and each.crash.frames for each in crashed)
    assert (after.verdict, after.path) == (Verdict.OK, ["220", "201", "202"])


def test_blocked_faults_and_stack_overflows_are_seen_in_a_child(play):
    outcomes = play(case("CRASH"), case("RECURSE"), case("THREAD"), traits=["forks", "hostile"])
    assert all(each.crash and each.crash.frames for each in outcomes)


def test_a_swarm_of_processes_is_cleared_away(play):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (512, limits[1]))
    try:
        outcomes = play(case("SWARM", "COUNT"), case("COUNT"), timeout_s=30, max_tasks=500)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert [each.path for each in outcomes] == [["220", "200", "201"], ["220", "201"]]


def test_a_clean_exit_is_no_fault(play):
    outcomes = play(case("EXIT 0"), case("COUNT"))
    assert [each.verdict for each in outcomes] == [Verdict.OK] * 2
    assert replies(outcomes[1]) == ["201 counted"]


def test_a_spin_is_a_hang(play):
    hung, after = play(case("SPIN", "COUNT"), case("COUNT"), timeout_s=0.2)
    assert (hung.verdict, hung.steps_run, after.verdict) == (Verdict.HANG, 1, Verdict.OK)


def test_a_long_sleep_is_cut_short_unseen_by_the_server(play):
    assert replies(play(case("SLEEP 600000", "COUNT"))[0]) == ["200 slept", "201 counted"]


def test_a_sleep_that_is_kept_ends_the_case_without_a_finding(play):
    (outcome,) = play(case("SLEEP 600000", "COUNT"), shorten_sleeps=False, timeout_s=0.2)
    assert (outcome.verdict, replies(outcome)) == (Verdict.OK, [""])


def test_a_wrapper_script_is_no_bar(executor, program, tmp_path):
    target = target_for("/bin/sh", tmp_path, "-c", f"{program} forks; true")
    outcomes = run_cases(target, executor, [case("COUNT", "COUNT")] * 2, prefix=1)
    assert [each.path for each in outcomes] == [["220", "201", "202"]] * 2
    assert outcomes[0].features
