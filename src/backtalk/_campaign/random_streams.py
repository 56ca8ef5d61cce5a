"""Which stream of random bytes the server gets, as a campaign goes on."""

from collections.abc import Iterator
from contextlib import contextmanager
from random import Random
from time import monotonic

from backtalk._target.interface import Server

# Each change costs a restart, so they come ever more rarely.
_SHORTEST_EXECS, _LONGEST_EXECS, _GROWTH = 250, 100_000, 1 / 8
_HEAD_START_S, _TIME_SHARE = 0.4, 0.01
# About the same, for a run that may not read the clock.
_HEAD_START_CHANGES, _EXECS_FOR_A_CHANGE = 16, 20_000


class Streams:
    """The workers of a campaign go through the same keys, so that its cases have few."""

    def __init__(self, random_seed: int, earlier_execs: int, by_clock: bool) -> None:
        self.first_key = self.key = Random(f"{random_seed}/first stream").getrandbits(62)
        self._keys = Random(f"{random_seed}/streams after {earlier_execs}")
        self._by_clock = by_clock
        self._due_execs, self._changes = _SHORTEST_EXECS, 0
        self._not_before = monotonic() - _HEAD_START_S / _TIME_SHARE

    def is_due(self, execs: int) -> bool:
        return execs >= self._due_execs and monotonic() >= self._not_before

    @contextmanager
    def moving_on(self, execs: int) -> Iterator[None]:
        """The next change also waits while changes have had their share of time."""
        began, self.key = monotonic(), self._keys.getrandbits(62)
        self._due_execs = execs + min(_LONGEST_EXECS, max(_SHORTEST_EXECS, int(_GROWTH * execs)))
        yield
        if self._by_clock:
            self._not_before += (monotonic() - began) / _TIME_SHARE
        else:
            self._changes += 1
            affordable_at = (self._changes + 1 - _HEAD_START_CHANGES) * _EXECS_FOR_A_CHANGE
            self._due_execs = max(self._due_execs, affordable_at)


@contextmanager
def drawing_from(server: Server, key: int) -> Iterator[None]:
    """Servers that are started meanwhile get this key's stream, if their randomness is fixed."""
    before, server.random_key = server.random_key, key
    try:
        yield
    finally:
        server.random_key = before
