"""A large heap or a sanitizer's shadow is rewound where the kernel allows, and avoided if not."""

import ctypes
import errno
import struct
from itertools import count
from unittest.mock import patch

import pytest

from backtalk._model.events import Entry
from backtalk._model.outcome import Verdict
from backtalk._target.executors import costs
from backtalk._target.executors.auto import AutoExecutor
from backtalk._target.executors.fork import ForkExecutor
from backtalk._target.executors.snapshot import SnapshotExecutor
from tests.support import PROGRAMS, case, compile_program, in_worker, replies, run_cases, target_for
from tests.support.kernel import USERFAULTFD, needs_tracking

pytestmark = [pytest.mark.live, pytest.mark.both_users]

SEED = case("GET a", "SET b")


@pytest.fixture(scope="module")
def heavy(tmp_path_factory):
    return compile_program(tmp_path_factory.mktemp("bin") / "heavy", PROGRAMS / "heavy.c")


def choose(server, seed=SEED, by_clock=False):
    notices = []
    executor = AutoExecutor(server, [Entry(1, seed, name="first")], notices.append, 10**9, by_clock)
    runs = [replies(executor.run(case("GET a", "SET a", "PID"))) for _ in range(3)]
    return executor.name, " ".join(each.text for each in notices), runs


def without_userfaultfd(server, function):
    """As on an older kernel. The server inherits the worker's filter."""
    load_number, jump_if_equal, give = 0x20, 0x15, 0x06
    steps = [(load_number, 0, 0, 0), (jump_if_equal, 0, 1, USERFAULTFD)]
    steps += [(give, 0, 0, 0x50000 | errno.ENOSYS), (give, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in steps))
    no_new_privileges, set_seccomp, libc = 38, 22, ctypes.CDLL(None)
    assert not libc.prctl(no_new_privileges, 1, 0, 0, 0)
    assert not libc.prctl(set_seccomp, 2, struct.pack("HP", len(steps), ctypes.addressof(code)))
    return function(server)


@needs_tracking
def test_a_large_heap_is_rewound(heavy, tmp_path):
    name, notices, runs = in_worker(target_for(heavy, tmp_path, "140"), choose)
    assert (name, notices) == ("snapshot", "")
    assert runs[0][:2] == ["200 1", "200 2"]
    assert runs[1] == runs[2]


def test_a_large_heap_that_cannot_be_rewound_is_not_forked_for_each_case(heavy, tmp_path):
    name, notices, _ = in_worker(target_for(heavy, tmp_path, "140"), without_userfaultfd, choose)
    assert name == "reconnect"
    assert notices.startswith("Not using the snapshot executor, because reconnect plays")


def restart_for_each_case(server):
    notices = []
    executor = AutoExecutor(server, [Entry(1, SEED)], notices.append)
    names = []
    for _ in range(16):
        executor.run(SEED)
        names.append(executor.name)
        if executor.keeps_server:
            executor.stop()
    return names[0], names[-1], notices[-1].text


def test_reconnect_is_given_up_if_its_restarts_outweigh_the_forks(heavy, tmp_path):
    target = target_for(heavy, tmp_path, "140", rewind=False)
    first, last, notice = in_worker(target, restart_for_each_case)
    assert (first, last) == ("reconnect", "snapshot")
    assert "slower than forking" in notice


def look_twice(server):
    executor = SnapshotExecutor(ForkExecutor(server))
    return [replies(executor.run(case("GET a", "SET a", "PID"))) for _ in range(2)]


def test_a_smaller_heap_is_rewound_on_any_kernel(heavy, tmp_path):
    first, second = in_worker(target_for(heavy, tmp_path, "40"), without_userfaultfd, look_twice)
    assert first == second


def choose_by_false_clock(server, seed, fork_s):
    """A case takes 2 ms, and so much more if it needs a new snapshot."""
    ticks, run = count(), ForkExecutor.begin

    def begin(executor):
        for _ in range(round(fork_s / 0.002)):
            next(ticks)
        return run(executor)

    with (
        patch.object(costs, "perf_counter", lambda: next(ticks) * 0.002),
        patch.object(ForkExecutor, "begin", begin),
    ):
        return choose(server, seed, by_clock=True)[:2]


@pytest.mark.parametrize(("fork_s", "chosen"), [(1, "snapshot"), (3, "reconnect")])
def test_a_timed_run_weighs_what_each_new_snapshot_costs(heavy, tmp_path, fork_s, chosen):
    target = target_for(heavy, tmp_path, "1")
    assert in_worker(target, choose_by_false_clock, SEED, fork_s)[0] == chosen


def test_a_faster_executor_that_is_unsound_is_not_taken(shapes, tmp_path):
    target = target_for(shapes, tmp_path)
    name, notices = in_worker(target, choose_by_false_clock, case("COUNT", "TOTAL"), 3)
    assert name == "snapshot"
    assert "faster, because request 2 (TOTAL) of seed first got 202, but got 201" in notices


@needs_tracking
def test_a_sanitizer_build_is_rewound_and_still_sees_faults(tmp_path):
    program = compile_program(tmp_path / "heavy", "-fsanitize=address", PROGRAMS / "heavy.c")
    look = case("GET a", "PID")
    cases = [look, case("SET a", "DROP"), look, case("DROP", "GET a"), look]
    target = target_for(program, tmp_path, "1", env=(("MAY_DROP", "1"),))
    first, dropped, second, freed, last = run_cases(target, "snapshot", cases)
    assert replies(first) == replies(second)
    assert (dropped.verdict, freed.verdict, last.verdict) == (Verdict.OK, Verdict.CRASH, Verdict.OK)
    assert b"heap-use-after-free" in freed.output
