"""The ways to tell that a reply is complete when the usual one is not to be had."""

import time

import pytest

from backtalk._campaign.calibrate import calibrate
from backtalk._model.events import Entry
from backtalk._model.outcome import Verdict
from backtalk._target.client import reply_timeouts
from backtalk._target.executors.auto import AutoExecutor
from backtalk._target.executors.local_player import LocalPlayer
from backtalk._target.local import LocalServer
from backtalk._target.sandbox.libc import IS_ARM
from backtalk._target.server.proc import idleness, sockets
from backtalk._target.server.process import Start
from tests.support import case, in_worker, run_cases, target_for

pytestmark = [pytest.mark.live, pytest.mark.both_users]


def calibrate_and_run(server, seed, hidden=()):
    read = idleness.Task.read

    def read_unless_hidden(task, name):
        if name in hidden:
            raise FileNotFoundError(name)
        return read(task, name)

    def no_sock_diag(*_):
        raise OSError

    idleness.Task.read = read_unless_hidden
    if "sock_diag" in hidden:
        sockets._ask_kernel = no_sock_diag
    notices = []
    calibrate(LocalServer(server), [Entry(1, seed)], notices.append)
    executor = AutoExecutor(server, [Entry(1, seed)], lambda notice: None)
    states = [[each.states for each in executor.run(seed, 1).exchanges] for _ in range(3)]
    return states, " ".join(notice.text for notice in notices), executor.name


def test_a_server_that_answers_from_a_timer_gets_a_deadline(program, tmp_path):
    seed = case("TIMER", "SILENT", "COUNT")
    states, notices, _ = in_worker(target_for(program, tmp_path), calibrate_and_run, seed)
    assert states == [[("220",), ("200",), (), ("201",)]] * 3
    assert "timer" in notices


@pytest.mark.skipif(IS_ARM, reason="arm64 has no poll system call")
@pytest.mark.parametrize("shorten_sleeps", [True, False])
def test_a_pause_in_poll_is_a_sleep_and_costs_no_deadline(program, tmp_path, shorten_sleeps):
    target = target_for(program, tmp_path, shorten_sleeps=shorten_sleeps, timeout_s=0.3)
    states, notices, _ = in_worker(target, calibrate_and_run, case("PAUSE", "SILENT", "COUNT"))
    assert states == [[("220",), ("200",), (), ("201",)]] * 3
    assert notices == ""


def test_mere_silence_costs_no_deadline(program, tmp_path):
    target = target_for(program, tmp_path, timeout_s=0.2)
    _, notices, _ = in_worker(target, calibrate_and_run, case("SILENT", "COUNT"))
    assert notices == ""


@pytest.mark.parametrize(
    ("hidden", "executor"),
    [
        (["sock_diag"], "snapshot"),
        (["syscall"], "reconnect"),
        (["syscall", "wchan", "schedstat"], "reconnect"),
    ],
)
def test_a_kernel_that_hides_things_still_gives_each_reply(program, tmp_path, hidden, executor):
    seed = case("COUNT", "SLEEP 2", "TWICE", "QUIT")
    target = target_for(program, tmp_path, "forks")
    states, _, name = in_worker(target, calibrate_and_run, seed, hidden)
    assert states == [[("220",), ("201",), ("200",), ("150", "226"), ("221",)]] * 3
    assert name == executor


def test_a_fault_after_a_timer_that_no_seed_has_started_is_waited_for(shapes, tmp_path):
    cases = [case("SILENT"), case("LATER 300"), case("LATER 300")]
    outcomes = run_cases(target_for(shapes, tmp_path, "ill"), "fork", cases)
    assert [each.verdict for each in outcomes] == [Verdict.OK, Verdict.CRASH, Verdict.CRASH]


def test_a_silence_that_is_waited_out_in_vain_adds_no_coverage(shapes, tmp_path):
    """Only the first is waited out, and only in that wait does the timer fire."""
    cases = [case("TICK 400")] * 3
    waited, *others = run_cases(target_for(shapes, tmp_path, "ill"), "fork", cases)
    assert waited.features in [each.features for each in others]


def pending_timer_after(server, request):
    server.start(Start())
    player = LocalPlayer(server)
    player.greet()
    player.play(case(request))
    return server.pending_timer_s()


@pytest.mark.parametrize(("request_", "timer_s"), [("SILENT", None), ("PATIENT", 0)])
def test_silence_is_certain_without_a_timer(shapes, tmp_path, request_, timer_s):
    assert in_worker(target_for(shapes, tmp_path, "ill"), pending_timer_after, request_) == timer_s


def test_countless_labels_leave_time_for_one_that_recurs(monkeypatch):
    monkeypatch.setattr(reply_timeouts, "monotonic", lambda: 0)
    silences, checked = reply_timeouts.Silences(), 0
    for label in range(10_000):
        if silences.is_to_check(label):
            silences.note_wait(label, reply_timeouts.LONG_WAIT_S, was_answered=False)
            checked += 1
    assert 1 < checked < 10
    assert [n for n in range(1, 200) if silences.is_to_check("WAIT")] == [2, 16, 128]


@pytest.mark.parametrize(("was_answered", "waits"), [(False, 110), (True, 500)])
def test_waits_that_are_all_in_vain_get_less_time(monkeypatch, was_answered, waits):
    times = iter([0])
    monkeypatch.setattr(reply_timeouts, "monotonic", lambda: next(times, 2460))
    silences, checked = reply_timeouts.Silences(), 0
    while silences.is_to_check(checked):
        silences.note_wait(checked, 0.095, was_answered)
        checked += 1
    assert checked == pytest.approx(waits, rel=0.05)


def run_starved(server):
    """As /proc shows a task that is runnable, but gets no CPU for fifty timeouts."""
    read, until = idleness.Task.read, time.monotonic() + 50 * server.timeout_s
    starved = {"syscall": b"running\n", "wchan": b"0", "stat": b"1 (server) R"}

    def read_starved(task, name):
        return (time.monotonic() < until and starved.get(name)) or read(task, name)

    server.start(Start())
    player = LocalPlayer(server)
    idleness.Task.read = read_starved
    player.greet()
    player.play(case("COUNT"))
    outcome = player.outcome(player.hang_up())
    return outcome.verdict, outcome.path


def test_a_starved_server_does_not_hang(shapes, tmp_path):
    target = target_for(shapes, tmp_path, timeout_s=0.02)
    assert in_worker(target, run_starved) == (Verdict.OK, ["220", "201"])
