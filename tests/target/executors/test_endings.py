"""Telling apart what a server is doing when a case ends."""

import sys

import pytest

from backtalk._model.outcome import Ending, Verdict
from backtalk._model.settings.target import Transport
from backtalk._target.executors.restart import RestartExecutor
from backtalk._target.sandbox.libc import IS_ARM
from backtalk._target.server.addr2line import symbolize
from backtalk._target.server.proc.idleness import EXACT_IS_FAST
from tests.support import PROGRAMS, case, compile_program, in_worker, run_cases, target_for

pytestmark = pytest.mark.live

FAULTS = {Ending.SPINNING, Ending.BLOCKED, Ending.OUT_OF_MEMORY, Ending.TOO_MANY_TASKS}
ENDINGS = {
    "COUNT": Ending.ANSWERED,
    "SILENT": Ending.SILENT,
    "QUIT": Ending.CLOSED,
    "EXIT": Ending.EXITED,
    "SLEEP": Ending.ASLEEP,
    "SPIN": Ending.SPINNING,
    "DEADLOCK": Ending.BLOCKED,
    "EAT 10": Ending.ANSWERED,
    "RESERVE": Ending.ANSWERED,
    "EAT 40": Ending.OUT_OF_MEMORY,
    "BREED 10": Ending.ANSWERED,
    "BREED 40": Ending.TOO_MANY_TASKS,
    "DOUBLE 6": Ending.TOO_MANY_TASKS,
}


def endings(program, folder, executor, traits, requests, **settings):
    transport = Transport.UDP if "udp" in traits else None
    target = target_for(program, folder, "ill", *traits.split(), transport=transport, **settings)
    outcomes = run_cases(target, executor, [case("COUNT", each) for each in requests], prefix=1)
    for outcome in outcomes:
        assert outcome.verdict is (Verdict.HANG if outcome.ending in FAULTS else Verdict.OK)
    return {request: each.ending for request, each in zip(requests, outcomes, strict=True)}


@pytest.mark.both_users
@pytest.mark.parametrize("executor", ["restart", "reconnect", "fork", "snapshot"])
def test_each_ending_is_told_from_the_others(shapes, tmp_path, executor):
    settings = {"timeout_s": 0.7, "shorten_sleeps": False, "max_memory_mb": 20, "max_tasks": 20}
    assert endings(shapes, tmp_path, executor, "epoll", ENDINGS, **settings) == ENDINGS


@pytest.mark.parametrize("traits", ["forks", "threads", "pool", "queue", "prefork", "udp"])
def test_only_a_wait_that_nothing_can_end_is_a_deadlock(shapes, tmp_path, traits):
    expected = dict.fromkeys(["SILENT", "DATA", "CHILD 60000", "PATIENT"], Ending.SILENT)
    expected["DEADLOCK"] = Ending.BLOCKED
    assert endings(shapes, tmp_path, "restart", traits, expected) == expected


@pytest.mark.parametrize("traits", ["blocking", "threads"])
def test_every_kind_of_lock_can_be_a_deadlock(shapes, tmp_path, traits):
    requests = ["SEMAPHORE", "MESSAGE", "FLOCK", "PIPE", *["STALL"] * EXACT_IS_FAST]
    expected = dict.fromkeys(requests, Ending.BLOCKED)
    assert endings(shapes, tmp_path, "restart", traits, expected) == expected


@pytest.mark.parametrize(
    "traits", ["polls", "polls never-blocks", "udp never-blocks", "unix polls never-blocks"]
)
def test_a_server_that_polls_hangs_only_in_another_loop(shapes, tmp_path, traits):
    expected = {"COUNT": Ending.ANSWERED, "SILENT": Ending.SILENT, "SPIN": Ending.SPINNING}
    assert endings(shapes, tmp_path, "restart", traits, expected, timeout_s=0.3) == expected


def _log_in_as_mutant_then_as_seed(server):
    restart = RestartExecutor(server)
    mutant = restart.run(case("LOGIN"))
    with server.reply_timeout.learning(server.timeout_s):
        seed = restart.run(case("LOGIN", "COUNT"))
    return mutant, seed, restart.run(case("LOGIN", "SPIN"))


def test_spinning_after_a_reply_is_a_hang_unless_a_seed_shows_it(shapes, tmp_path):
    target = target_for(shapes, tmp_path, "ill", "polls-later", timeout_s=0.3)
    mutant, polled, hung = in_worker(target, _log_in_as_mutant_then_as_seed)
    assert mutant.ending is Ending.SPINNING
    assert (polled.verdict, polled.path) == ("ok", ["220", "230", "201"])
    assert hung.ending is Ending.SPINNING


@pytest.mark.parametrize("executor", ["restart", "snapshot"])
@pytest.mark.parametrize("traits", ["forks", "prefork"])
def test_the_end_of_a_session_is_not_that_of_the_server(shapes, tmp_path, executor, traits):
    assert endings(shapes, tmp_path, executor, traits, ["EXIT"]) == {"EXIT": Ending.CLOSED}


def test_the_end_of_a_sessions_thread_is_not_that_of_the_server(shapes, tmp_path):
    expected = {"QUIT": Ending.CLOSED, "EXIT": Ending.EXITED}
    assert endings(shapes, tmp_path, "snapshot", "threads", expected) == expected


def test_a_sanitizers_address_space_is_not_taken_for_growth(tmp_path):
    source = PROGRAMS / "shapes.c"
    program = compile_program(tmp_path / "asan", "-fsanitize=address", source, compiler="cc")
    expected = {"EAT 10": Ending.ANSWERED, "EAT 80": Ending.OUT_OF_MEMORY}
    assert endings(program, tmp_path, "restart", "forks", expected, max_memory_mb=40) == expected


def functions_in_samples(server):
    outcome = RestartExecutor(server).run(case("CHURN"))
    assert (outcome.ending, outcome.crash) == (Ending.SPINNING, None)
    return [{each.function for each in symbolize(stack)} for stack in outcome.hang_stacks]


@pytest.mark.parametrize("traits", ["blocking", "threads", "forks"])
def test_the_samples_of_a_hang_share_the_function_that_holds_the_loop(shapes, tmp_path, traits):
    target = target_for(shapes, tmp_path, "ill", traits, timeout_s=0.5)
    samples = in_worker(target, functions_in_samples)
    assert all("churn" in each for each in samples)
    assert "count_up" in set.union(*samples)
    assert IS_ARM or "count_up" not in samples[-1]


def test_a_plugin_is_recorded_by_its_absolute_path(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "plugin.c").write_text("void fall(void) { __builtin_trap(); }")
    plugin = tmp_path / "lib/plugin.so"
    compile_program(plugin, "-shared", "-fPIC", tmp_path / "plugin.c", compiler="cc")
    script = (
        "import ctypes, os, socket; plugin = ctypes.CDLL('lib/plugin.so'); os.chdir('/');"
        " socket.create_server(('127.0.0.1', 4242)).accept(); plugin.fall()"
    )
    (outcome,) = run_cases(target_for(sys.executable, tmp_path, "-ISc", script), "restart", [()])
    assert outcome.crash.frames[0].module == str(plugin)
