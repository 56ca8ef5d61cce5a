"""`auto` takes the fastest executor that is sound, and says why not a faster one."""

import re

import pytest

from backtalk._model.errors import SetupError
from backtalk._model.events import Entry
from backtalk._model.outcome import Verdict
from backtalk._model.settings.target import ExecutorKind
from backtalk._target.executors import auto, validate
from backtalk._target.executors.auto import AutoExecutor
from tests.support import PROGRAMS, case, compile_program, in_worker, replies, run_cases, target_for

pytestmark = pytest.mark.live


def choose(server, seed, later=(), recheck_every=10**9):
    notices = []
    executor = AutoExecutor(server, [Entry(1, seed, name="first")], notices.append, recheck_every)
    first = executor.name
    paths = [executor.run(each, 1).path for each in later]
    return first, executor.name, " ".join(notice.text for notice in notices), paths


@pytest.mark.parametrize(
    "shape", ["blocking", "epoll", "threads", "pool", "forks", "daemon", "prefork", "shared"]
)
def test_sound_servers_get_snapshots(program, tmp_path, shape):
    name, _, reasons, _ = in_worker(target_for(program, tmp_path, shape), choose, case("COUNT") * 3)
    assert (name, reasons) == ("snapshot", "")


@pytest.mark.parametrize(
    ("trait", "request_", "reason"),
    [
        ("helper", "COUNT", "helper processes"),
        ("hoards", "COUNT", "shared memory"),
        ("blocking", "LEAK 0", "request 2 (LEAK) of seed first got 500, but got 200 on restart"),
    ],
)
def test_unsound_executors_are_rejected_with_the_reason(program, tmp_path, trait, request_, reason):
    seed = case("COUNT", request_)
    name, _, reasons, _ = in_worker(target_for(program, tmp_path, trait), choose, seed)
    assert name == "restart"
    assert all(reason in each for each in reasons.split("Not using")[1:3])
    assert re.search(
        r"reconnect .* request 1 \(COUNT\) of seed first got \d+, but got 201", reasons
    )


def test_a_seed_that_hangs_vouches_with_its_earlier_steps(program, tmp_path):
    target = target_for(program, tmp_path, timeout_s=0.2)
    assert in_worker(target, choose, case("COUNT", "SPIN"))[0] == "snapshot"
    assert in_worker(target, choose, case("LEAK 0", "SPIN"))[0] == "restart"


def test_the_environment_has_one_size_on_every_executor(program, tmp_path):
    target = target_for(program, tmp_path, shorten_sleeps=False)
    restarted, forked = (
        run_cases(target, kind, [case("ENVIRONMENT")]) for kind in ("restart", "fork")
    )
    assert restarted[0].path == ["220", "211"]
    assert replies(restarted[0]) == replies(forked[0])


def test_a_slow_leak_is_found_by_a_later_check(program, tmp_path):
    seed = case("COUNT", "LEAK 12")
    first, last, reasons, _ = in_worker(
        target_for(program, tmp_path), choose, seed, [seed] * 200, 20
    )
    assert (first, last) == ("snapshot", "restart")
    assert "state leaks from case to case" in reasons


def test_a_prefix_that_allows_no_snapshot_runs_whole(program, tmp_path):
    later = [case("QUIT", "COUNT"), case("CRASH", "COUNT"), case("COUNT", "COUNT")] * 2
    later += [case("FILL full", "COUNT"), case("NEST", "COUNT"), case("COUNT", "SHOW deep")]
    target = target_for(program, tmp_path, timeout_s=30)  # filling the disk may take seconds
    *_, paths = in_worker(target, choose, case("COUNT"), later)
    assert paths[6:] == [["220", "250", "201"]] * 2 + [["220", "201", "550"]]
    assert paths[:6] == [["220", "221"], ["220"], ["220", "201", "202"]] * 2


def test_a_chosen_executor_is_kept_with_a_warning_or_refused(program, tmp_path):
    target = target_for(program, tmp_path, executor=ExecutorKind.FORK)
    name, _, warning, _ = in_worker(target, choose, case("LEAK 0"))
    assert name == "fork"
    assert "disagrees with restart" in warning
    with pytest.raises(SetupError, match="helper processes"):
        in_worker(target_for(program, tmp_path, "helper", executor=ExecutorKind.FORK), choose, ())


@pytest.mark.parametrize("traits", ["wary", "wary mute"])
def test_a_chosen_executor_that_breaks_the_server_is_refused(program, tmp_path, traits):
    target = target_for(program, tmp_path, *traits.split(), executor=ExecutorKind.FORK)
    with pytest.raises(SetupError, match=r"cannot be used, because request 1 \(COUNT\)"):
        in_worker(target, choose, case("COUNT"))


@pytest.mark.both_users
def test_a_static_server_is_restarted_and_its_crashes_are_seen(tmp_path):
    program = compile_program(tmp_path / "static", "-static", PROGRAMS / "server.c")
    target = target_for(program, tmp_path)
    name, _, reasons, _ = in_worker(target, choose, case("COUNT"))
    assert name == "restart"
    assert "static" in reasons
    fine, crashed = run_cases(target, "restart", [case("COUNT"), case("CRASH")])
    assert fine.features
    assert (fine.verdict, crashed.verdict) == (Verdict.OK, Verdict.CRASH)


def choose_without_reconnect(server, loss):
    validate._FIRST_USE_SHARE, auto._LOSS_BEFORE_RESTART = 0, loss
    return choose(server, case("ASK", "ASK"))[0]


@pytest.mark.parametrize(("loss", "name"), [(0.001, "restart"), (0.1, "snapshot")])
def test_a_few_edges_do_not_cost_a_server_its_forks(tmp_path, loss, name):
    """A thousandth of this small server's edges is less than one."""
    program = compile_program(tmp_path / "uneven", PROGRAMS / "uneven.c")
    assert in_worker(target_for(program, tmp_path), choose_without_reconnect, loss) == name


def test_reconnect_is_not_preferred_to_a_snapshot_that_differs_less(tmp_path):
    program = compile_program(tmp_path / "uneven", PROGRAMS / "uneven.c")
    name, _, reasons, _ = in_worker(target_for(program, tmp_path), choose, case("ASK", "ASK"))
    assert (name, reasons) == ("snapshot", "")
    target = target_for(program, tmp_path, executor=ExecutorKind.SNAPSHOT)
    warning = in_worker(target, choose, case("ASK", "ASK"))[2]
    assert re.search(r"coverage differs by \d+ edges?: request 1 \(ASK\) of seed first", warning)
