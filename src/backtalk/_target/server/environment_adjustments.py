"""Switching on the preload's changes to a server: fixed randomness and clock, and faked ids."""

import os
import time

from backtalk._model.settings.target import Target
from backtalk._target.sandbox import libc
from backtalk._target.server.environment import even_out, preload_fake_ids, server_environment
from backtalk._target.server.shared_memory import SharedMemory

_SECOND_NS = 10**9
_CLOCK_REALTIME_COARSE = 5  # by which the kernel stamps files
# Enough for `check` and `replay`, and to learn whether the server looks at its new files' times.
_TRIAL_WAITS = 16
# Start-ups that differ in how often they read the clock still end at the same instant.
_READY_STEP_NS = _SECOND_NS // 100
_FIRST_RANDOM_POSITION_OF_CASES = 1 << 40
# Odd and large, so that the streams of different keys lie far apart.
_RANDOM_KEY_STRIDE = 0x2545F4914F6CDD1D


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
        self._own_variables = server_environment({}) | memory.environment()
        if target.fake_ids:
            preload_fake_ids(self._own_variables)

    def before_start(
        self, environment: dict[str, str], untouched: bool, keeping: frozenset[str]
    ) -> None:
        """Call just before the server is run, with the environment that it will get."""
        target, state = self._target, self._state
        self._memory.forget_refusals()
        state.fix_randomness = target.fix_randomness and (
            not untouched or "fix_randomness" in keeping
        )
        state.own_seeds = "own_seeds" in keeping
        state.fix_clock = target.fix_clock and (not untouched or "fix_clock" in keeping)
        state.fix_ports = target.sandbox  # elsewhere, the last case's may still be in TIME_WAIT
        state.random_position, state.ports_given = self._random_origin(), 0
        self._set_clock(0, patience_s=target.startup_s)
        self._file_times.period_count = 0
        libc.randomize_addresses(not state.fix_randomness)
        self._pass_on_to_helpers(environment)
        even_out(environment)
        if target.fake_ids:  # even when untouched, as the server cannot start without
            self._memory.control.identity_count = 0
            preload_fake_ids(environment)

    def when_ready(self) -> None:
        """Call once the server waits for its first client."""
        self._state.random_position = self._random_origin() + _FIRST_RANDOM_POSITION_OF_CASES
        elapsed_ns = _next_multiple(self._state.elapsed_ns, _READY_STEP_NS)
        if self._state.fix_clock:
            self._begin_period(elapsed_ns)
        self._set_clock(elapsed_ns, patience_s=self._target.timeout_s)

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

    def _set_clock(self, elapsed_ns: int, patience_s: float) -> None:
        """A server that waits on the clock is let go well before our patience ends."""
        self._state.elapsed_ns = elapsed_ns
        self._state.real_origin_ns = time.monotonic_ns() - elapsed_ns
        self._state.max_lag_ns = int(patience_s * _SECOND_NS / 2)


def _next_multiple(number: int, step: int) -> int:
    return (number // step + 1) * step
