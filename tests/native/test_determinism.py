"""The fixed randomness and clock."""

import time

import pytest

from backtalk._target.executors.restart import RestartExecutor
from backtalk._target.server.process import Start
from tests.support import PROGRAMS, case, compile_program, in_worker, replies, run_cases, target_for
from tests.support.compilers import COMPILERS, build
from tests.support.determinism import LONG_TIMEOUTS, twice_on_each_executor

pytestmark = pytest.mark.live

SOURCE = PROGRAMS / "chance.c"
SOURCES = (
    *("getrandom", "getentropy", "syscall", "arc4random", "rand", "mkstemp", "fork", "exec"),
    *("open", "openat", "dup", "fopen", "fdopen", "fileno", "port"),
)
DRAWS = case(*(f"DRAW {source}" for source in ("start", "address", *SOURCES, *SOURCES)))


@pytest.fixture(scope="module")
def chance(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chance")
    return compile_program(folder / "chance", SOURCE, "-D_FORTIFY_SOURCE=2", compiler="cc")


def _twice(server, requests, start):
    return [replies(RestartExecutor(server, start).run(requests)) for _ in range(2)]


def assert_same_everywhere_and_never_repeated(target, requests):
    first, *others = in_worker(target, twice_on_each_executor, requests)
    assert others == [first] * 5
    assert len(set(first)) == len(requests)


def test_every_executor_sees_the_same_randomness_and_time(chance, tmp_path):
    requests = case("TIME", "DRAW getrandom", "DRAW stack") + DRAWS + case("TIME")
    assert_same_everywhere_and_never_repeated(
        target_for(chance, tmp_path, **LONG_TIMEOUTS), requests
    )


@pytest.mark.parametrize("compiler", COMPILERS)
def test_also_under_a_sanitizer(tmp_path, compiler):
    program = build(tmp_path, compiler, SOURCE, "-fsanitize=address")
    target = target_for(program, tmp_path, "condition", fake_ids=True, **LONG_TIMEOUTS)
    assert_same_everywhere_and_never_repeated(target, DRAWS + case("TIME"))


@pytest.mark.servers
def test_also_in_openssl_and_gnutls(tmp_path):
    libraries = ("-Wl,--no-as-needed", "-l:libcrypto.so.3", "-l:libgnutls.so.30")
    program = compile_program(tmp_path / "chance", SOURCE, *libraries, compiler="cc")
    sources = (
        "start",
        "openssl",
        "gnutls",
        "forked-openssl",
        "forked-openssl",
        "openssl",
        "gnutls",
    )
    requests = case(*(f"DRAW {source}" for source in sources))
    assert_same_everywhere_and_never_repeated(
        target_for(program, tmp_path, **LONG_TIMEOUTS), requests
    )


@pytest.mark.parametrize(
    ("settings", "start", "fixed"),
    [
        ({"fix_randomness": False}, Start(), {"clock"}),
        ({"fix_clock": False}, Start(), {"randomness"}),
        ({}, Start(untouched=True), set()),
        ({}, Start(untouched=True, keeping=frozenset({"fix_clock"})), {"clock"}),
    ],
)
def test_each_can_be_turned_off(chance, tmp_path, settings, start, fixed):
    target = target_for(chance, tmp_path, **settings, **LONG_TIMEOUTS)
    first, second = in_worker(target, _twice, case("TIME") + DRAWS, start)
    same_time, same_start, _, *same_draws = (a == b for a, b in zip(first, second, strict=True))
    assert same_time == ("clock" in fixed)
    assert {same_start, *same_draws} == {"randomness" in fixed}


def test_a_seed_given_twice_repeats_its_sequence(chance, tmp_path):
    (outcome,) = run_cases(target_for(chance, tmp_path), "fork", [case("RESEED")])
    assert replies(outcome) == ["200 repeats"]


def test_a_certificate_made_for_a_day_just_now_is_valid(chance, tmp_path):
    made = time.time()
    (outcome,) = run_cases(target_for(chance, tmp_path), "fork", [case("TIME")])
    seconds, coarse, _, nanoseconds, _ = map(int, replies(outcome)[0].split()[1:])
    assert made <= seconds == coarse == nanoseconds // 10**9 <= time.time() + 1


def test_packets_are_stamped_by_the_same_clock(chance, tmp_path):
    (outcome,) = run_cases(target_for(chance, tmp_path, **LONG_TIMEOUTS), "fork", [case("PACKETS")])
    assert replies(outcome) == ["200 1 1"]


@pytest.mark.parametrize("executor", ["restart", "fork", "snapshot"])
def test_a_sleep_that_is_cut_short_moves_the_clock(chance, tmp_path, executor):
    target = target_for(chance, tmp_path, **LONG_TIMEOUTS)
    for outcome in run_cases(target, executor, [case("TIME", "SLEEP")] * 2, prefix=1):
        assert replies(outcome)[1] == "200 100"


def waits(target):
    (outcome,) = run_cases(target, "restart", [case("WAITED")])
    rows = (row.split() for row in replies(outcome)[0][4:].split(",")[:-1])
    return [(means, int(tries), int(real_ms)) for means, tries, real_ms in rows]


def test_a_timeout_takes_its_real_time_and_is_then_seen_to_be_over(chance, tmp_path):
    means = ("poll", "until", "futex", "semaphore", "condition")
    rows = waits(target_for(chance, tmp_path, *means, **LONG_TIMEOUTS))
    assert [row[:2] for row in rows] == [(each, 1) for each in means for _clock in range(2)]
    assert min(real_ms for _, _, real_ms in rows) >= 19


def test_a_kernel_timer_neither_fires_at_once_nor_holds_the_clock_still(chance, tmp_path):
    rows = waits(target_for(chance, tmp_path, "timerfd", "alarm", **LONG_TIMEOUTS))
    assert len(rows) == 4
    assert all(tries == 1 and real_ms >= 19 for _, tries, real_ms in rows), rows


@pytest.mark.servers
def test_a_deadline_is_also_kept_under_the_thread_sanitizer(tmp_path):
    program = build(tmp_path, "clang", SOURCE, "-fsanitize=thread")
    rows = waits(target_for(program, tmp_path, "condition", **LONG_TIMEOUTS))
    assert [row[:2] for row in rows] == [("condition", 1)] * 2


@pytest.mark.parametrize("means", ["spin", "work"])
def test_a_busy_wait_on_the_clock_is_no_hang(chance, tmp_path, means):
    (outcome,) = run_cases(target_for(chance, tmp_path), "fork", [case(f"WAIT {means}")])
    assert outcome.verdict == "ok"
    assert replies(outcome)[0].startswith(f"200 {means} ")
