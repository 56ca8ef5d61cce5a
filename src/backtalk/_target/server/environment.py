"""What a server is started with: environment variables, fixed randomness and clock, faked ids."""

import os
import time
from collections.abc import Mapping

from backtalk._model.settings.target import Target
from backtalk._native import installed_file
from backtalk._target.sandbox import libc
from backtalk._target.server.shared_memory import SharedMemory

PRELOAD = "libbacktalk-preload.so"
_FAKE_IDS = "libbacktalk-ids.so"
PRELOAD_SIGNAL = 32
"""Caught by the preload in a server that is to be forked, or woken from its sleeps."""

_SET_BY_EXECUTORS = ("BACKTALK_PARK_SOCKET", "LD_BIND_NOW")
_PADDING_BYTES = 64
_DEFAULTS = {
    "GOTRACEBACK": "crash",  # so that a panic ends in a signal, where gdb can stop
    "GORACE": "exitcode=0",
    "PYTHONUNBUFFERED": "1",
    "RUST_BACKTRACE": "1",
    "RUST_LIB_BACKTRACE": "0",  # or every error value might capture a stack, and not only a panic
    # Once AFL++'s runtime has tried to start its fork server, it aborts at an instrumented plug-in.
    "__AFL_DEFER_FORKSRV": "1",
}
# A report must end in a signal, or it would pass for a clean exit. backtalk looks up the names in
# it, once for each address, as a sanitizer would take longer over that than over many cases.
_SANITIZER_DEFAULTS = {
    "ASAN_OPTIONS": "allocator_may_return_null=1:detect_odr_violation=0",
    "UBSAN_OPTIONS": "halt_on_error=1:print_stacktrace=1",
    "MSAN_OPTIONS": "halt_on_error=1:allocator_may_return_null=1",
    "LSAN_OPTIONS": "",
}
# A server goes on after a race, so that one does not hide the next, and exits as it would have.
_TSAN_DEFAULTS = "exitcode=0:report_thread_leaks=0:report_signal_unsafe=0"
# gcc's libasan wants to be loaded first, for its malloc. The preload has none.
_ALWAYS = {"ASAN_OPTIONS": "verify_asan_link_order=0"}

_SECOND_NS = 10**9
_CLOCK_REALTIME_COARSE = 5  # by which the kernel stamps files
# Enough for `check` and `replay`, and to learn whether the server looks at its new files' times.
_TRIAL_WAITS = 16
# Start-ups that differ in how often they read the clock still end at the same instant.
_READY_STEP_NS = _SECOND_NS // 100
_FIRST_RANDOM_POSITION_OF_CASES = 1 << 40
# Odd and large, so that the streams of different keys lie far apart.
_RANDOM_KEY_STRIDE = 0x2545F4914F6CDD1D


def server_environment(
    user: Mapping[str, str], detect_leaks: bool = False, line_buffered: bool = False
) -> dict[str, str]:
    """The user's own settings win, but for those without which no fault would be seen."""
    environment = _DEFAULTS | dict(user)
    for name, defaults in _SANITIZER_DEFAULTS.items():
        parts = (defaults, "symbolize=0", user.get(name), _ALWAYS.get(name))
        environment[name] = _joined(*parts, "abort_on_error=1", f"detect_leaks={detect_leaks:d}")
    environment["TSAN_OPTIONS"] = _tsan_options(user.get("TSAN_OPTIONS", ""))
    if line_buffered:
        environment["BACKTALK_LINE_BUFFERED"] = "1"
    if detect_leaks:
        environment["BACKTALK_LEAKS"] = "1"
    preload = installed_file(PRELOAD)
    if " " in str(preload):
        environment["LD_LIBRARY_PATH"] = _joined(user.get("LD_LIBRARY_PATH"), str(preload.parent))
    own = _as_preloaded(PRELOAD)
    environment["LD_PRELOAD"] = _joined(user.get("LD_PRELOAD"), user.get("AFL_PRELOAD"), own)
    return environment


def _tsan_options(user: str) -> str:
    symbolize = f"symbolize={'suppressions' in user:d}"  # suppressions go by names
    # Its own format leaves out the folder of a module.
    return _joined(_TSAN_DEFAULTS, symbolize, user, "stack_trace_format=DEFAULT")


def pad_to_fixed_size(environment: dict[str, str]) -> None:
    """The same on every executor, since a server that sets its process title walks all of it."""
    padding = _PADDING_BYTES
    for name in _SET_BY_EXECUTORS:
        padding -= len(environment.get(name, ""))
        if name not in environment:
            environment[name.lower()] = ""
    environment["BACKTALK_PADDING"] = "-" * padding


def preload_fake_ids(environment: dict[str, str]) -> None:
    """Ahead of the preload, which would take the calls that are to be faked for failures."""
    others, _, own = environment["LD_PRELOAD"].rpartition(":")
    environment["LD_PRELOAD"] = _joined(others, _as_preloaded(_FAKE_IDS), own)


def _as_preloaded(library: str) -> str:
    """LD_PRELOAD is split at spaces, but the search path is not."""
    path = str(installed_file(library))
    return library if " " in path else path


def _joined(*parts: str | None) -> str:
    return ":".join(filter(None, parts))


class Adjustments:
    def __init__(self, target: Target, memory: SharedMemory) -> None:
        self._target = target
        self._memory = memory
        self.random_key = 0
        """Chooses the stream of random bytes that the server gets from its next start on."""
        self._state = memory.control.determinism
        # Just ahead of the real time: files keep their ages, and a new certificate is valid.
        self._state.wall_origin_ns = _next_multiple(time.time_ns(), _SECOND_NS)
        self._file_times = memory.control.file_times
        self._file_times.first_stamp_ns = time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)
        self._file_times.trial_waits = _TRIAL_WAITS
        self._stamped = os.memfd_create("stamped")
        self._own_variables = server_environment({}) | memory.environment()
        if target.fake_ids:
            preload_fake_ids(self._own_variables)

    def before_start(
        self, environment: dict[str, str], untouched: bool, keeping: frozenset[str]
    ) -> None:
        """Call just before the server is run, with the environment that it will get."""
        target, state = self._target, self._state
        state.fix_randomness = target.fix_randomness and (
            not untouched or "fix_randomness" in keeping
        )
        state.own_seeds = "own_seeds" in keeping
        state.fix_clock = target.fix_clock and (not untouched or "fix_clock" in keeping)
        state.fix_ports = target.sandbox  # elsewhere, the last case's may still be in TIME_WAIT
        state.random_position, state.ports_given = self._random_origin(), 0
        self._set_clock(0, timeout_s=target.startup_s)
        self._file_times.period_count = 0
        libc.randomize_addresses(not state.fix_randomness)
        self._pass_on_to_helpers(environment)
        pad_to_fixed_size(environment)
        if target.fake_ids:  # even when untouched, as the server cannot start without
            self._memory.control.identity_count = 0
            preload_fake_ids(environment)

    def when_ready(self) -> None:
        """Call once the server waits for its first client."""
        self._state.random_position = self._random_origin() + _FIRST_RANDOM_POSITION_OF_CASES
        elapsed_ns = _next_multiple(self._state.elapsed_ns, _READY_STEP_NS)
        if self._state.fix_clock:
            self._begin_period(elapsed_ns)
        self._set_clock(elapsed_ns, timeout_s=self._target.timeout_s)

    def advance_stamps(self) -> None:
        """Make the files that are written from now on newer than all others, if the kernel can.

        From Linux 6.13 on, a file whose time has been read gets an exact time when it next changes,
        and no file gets an earlier one after that.
        """
        for _ in range(2):
            os.utime(self._stamped)
            self._memory.control.least_stamp_ns = os.fstat(self._stamped).st_ctime_ns

    def _begin_period(self, elapsed_ns: int) -> None:
        """Files that a case writes are newer than those of the start-up. See file_times.c."""
        times = self._file_times
        index = min(times.period_count, len(times.periods) - 1)
        if index < times.periods_seen or times.trial_waits:
            times.trial_waits = max(0, times.trial_waits - 1)
            now_ns = time.time_ns()
            while 0 <= now_ns - time.clock_gettime_ns(_CLOCK_REALTIME_COARSE) < _SECOND_NS:
                time.sleep(0.0005)
        times.periods[index] = (time.clock_gettime_ns(_CLOCK_REALTIME_COARSE), elapsed_ns)
        times.period_count = index + 1

    def _pass_on_to_helpers(self, environment: dict[str, str]) -> None:
        """List our variables, which exec.c adds to an environment that the server makes itself."""
        listed = b""
        for name, value in environment.items():
            if name in self._own_variables or name.startswith("BACKTALK_"):
                is_options = name.endswith("SAN_OPTIONS")
                # What the user has added, such as libraries to preload, is not for such a helper.
                value = value if is_options else self._own_variables.get(name, value)
                kind = ":" if is_options or name.startswith("LD_") else " "
                listed += os.fsencode(f"{kind}{name}={value}\0")
        self._memory.control.variables[: len(listed) + 1] = listed + b"\0"

    def _random_origin(self) -> int:
        return self.random_key * _RANDOM_KEY_STRIDE % (1 << 63)

    def _set_clock(self, elapsed_ns: int, timeout_s: float) -> None:
        """A server that waits on the clock is let go well before the timeout."""
        self._state.elapsed_ns = elapsed_ns
        self._state.real_origin_ns = time.monotonic_ns() - elapsed_ns
        # For a real server's conditions, the clock begins where it did but keeps the real pace.
        self._state.max_lag_ns = 0 if self._state.own_seeds else int(timeout_s * _SECOND_NS / 2)


def _next_multiple(number: int, step: int) -> int:
    return (number // step + 1) * step
