"""Files have the ages under the fixed clock that they would have under the real one."""

import os
import time

import pytest

from backtalk._target.executors.fork import ForkExecutor
from tests.support import PROGRAMS, case, compile_program, in_worker, replies, run_cases, target_for
from tests.support.determinism import LONG_TIMEOUTS, twice_on_each_executor

pytestmark = pytest.mark.live

READERS = ("stat", "lstat", "fstat", "fstatat", "stat64", "statx", "newfstatat", "raw-statx")
SETTERS = (
    *("utime", "utimes", "lutimes", "futimes", "futimesat", "futimens", "utimensat"),
    "raw-utimensat",
)


@pytest.fixture(scope="module")
def ages(tmp_path_factory):
    return compile_program(tmp_path_factory.mktemp("bin") / "ages", PROGRAMS / "ages.c")


def numbers(answers):
    return [int(answer[4:]) for answer in answers if answer != "200"]


@pytest.mark.parametrize("fake_ids", [False, True])
def test_a_new_file_is_new_and_then_ages_with_the_clock(ages, tmp_path, fake_ids):
    requests = ["write early", "stat early", "sleep 100", "write late"]
    requests += [f"{reader} {file}" for reader in READERS for file in ("early", "late")]
    requests += ["sleep 20", "touch early", "stat early", "stat late", "stat started"]
    target = target_for(ages, tmp_path, fake_ids=fake_ids, **LONG_TIMEOUTS)
    for answers in in_worker(target, twice_on_each_executor, case(*requests)):
        assert numbers(answers) == [0, *[100, 0] * len(READERS), 0, 20, 120]


def test_times_are_the_same_in_every_run_and_show_a_change_since_the_start(ages, tmp_path):
    requests = case("exact started", "write started", "exact started", "exact started")
    first, *others = in_worker(
        target_for(ages, tmp_path, **LONG_TIMEOUTS), twice_on_each_executor, requests
    )
    assert others == [first] * 5
    before, after, again = numbers(first)
    assert before < after == again


def test_an_older_file_keeps_its_time_and_its_age(ages, tmp_path):
    began = time.time()
    written_ns = int(began - 300) * 10**9 + 123
    (tmp_path / "old").touch()
    os.utime(tmp_path / "old", ns=(written_ns, written_ns))
    (outcome,) = run_cases(target_for(ages, tmp_path), "fork", [case("exact old", "stat old")])
    exact, age = numbers(replies(outcome))
    assert exact == written_ns
    assert 300 <= age <= 302 + time.time() - began


def _once_real_time_is_ahead(server, requests):
    executor = ForkExecutor(server)
    time.sleep(2.1)
    return replies(executor.run(requests))


def test_a_time_that_the_server_sets_reads_back(ages, tmp_path):
    requests = case("write new", "stat new", *(f"{setter} new" for setter in SETTERS))
    answers = in_worker(
        target_for(ages, tmp_path, **LONG_TIMEOUTS), _once_real_time_is_ahead, requests
    )
    assert numbers(answers) == [0] * (1 + len(SETTERS))
