"""Making a case smaller while a predicate holds: fewer connections, then steps, then bytes.

It is delta debugging (Zeller and Hildebrandt, 2002). Only literal bytes are taken out of a message,
so its references and lengths stay live.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import combinations
from typing import TypeVar

from backtalk._model.case import (
    MAX_CONNECTIONS,
    Case,
    Closing,
    Disconnect,
    Message,
    Send,
    Step,
    count_connections,
)
from backtalk._model.connections import clients_of_steps, one_at_a_time, rebuilt

Margins = Callable[[bytes], tuple[int, int]]
_Item = TypeVar("_Item")

_MOST_STEPS_FOR_PAIRS, _MOST_CLIENTS_FOR_PAIRS = 10, 4
# Past this many runs of bytes only the last is tried, which still finds a length that matters.
_MOST_RUNS = 16
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")


class Enough(Exception):
    """A predicate raises this to settle for the smallest case so far."""


def size_of(case: Case) -> tuple[int, int]:
    return len(case), sum(len(step.message.with_defaults()) for step in case)


def shrink(
    case: Case,
    holds: Callable[[Case], bool],
    margins: Margins,
    max_trials: int,
) -> Case:
    """`margins` says how many bytes to spare at either end of a request."""
    shrinker = _Shrinker(case, holds, margins, max_trials)
    with suppress(Enough):
        shrinker.drop_clients()
        shrinker.drop_steps()
        if shrinker.drop_clients():  # what stood in the way may have gone
            shrinker.drop_steps()
        shrinker.tidy_connections()
        shrinker.drop_bytes()
        shrinker.drop_steps()
    return shrinker.best


class _Shrinker:
    def __init__(
        self, case: Case, holds: Callable[[Case], bool], margins: Margins, max_trials: int
    ) -> None:
        self.best = case
        self._holds = holds
        self._margins = margins
        self._max_trials = max_trials
        self._tried: set[Case] = set()

    def _adopt(self, steps: Sequence[Step]) -> bool:
        case = tuple(steps)
        if case in self._tried:
            return False
        if len(self._tried) == self._max_trials:
            raise Enough
        self._tried.add(case)
        if is_better := self._holds(case):
            self.best = case
        return is_better

    def drop_clients(self) -> bool:
        """Leave clients out, and give one client's steps to another. True if that helped."""
        case = self.best
        if count_connections(case) == 1:
            return False
        clients = clients_of_steps(case)

        def keep(kept: Sequence[int]) -> bool:
            return bool(kept) and self._adopt_clients(
                [e if e in kept else None for e in clients], case
            )

        _drop_runs(range(count_connections(case)), keep)
        while self._merge_two_clients():
            continue
        return self.best != case

    def _merge_two_clients(self) -> bool:
        case, count = self.best, count_connections(self.best)
        clients = clients_of_steps(case)
        return any(
            self._adopt_clients(
                [
                    # The end of a connection that goes on is no longer needed.
                    None if e in pair and type(step) is Disconnect else pair[0] if e in pair else e
                    for e, step in zip(clients, case, strict=True)
                ],
                case,
            )
            for pair in (combinations(range(count), 2) if count <= _MOST_CLIENTS_FOR_PAIRS else ())
        )

    def _adopt_clients(self, clients: Sequence[int | None], steps: Case) -> bool:
        case = rebuilt(clients, steps)
        is_fewer = count_connections(case) < count_connections(self.best)
        return is_fewer and all(e.connection < MAX_CONNECTIONS for e in case) and self._adopt(case)

    def tidy_connections(self) -> None:
        """Number them without gaps. Keep a reset, a half-close or an overlap only if needed."""
        if len(numbers := sorted({0, *(e.connection for e in self.best)})) <= numbers[-1]:
            self._adopt([step.on(numbers.index(step.connection)) for step in self.best])
        for index, step in enumerate(self.best):
            if type(step) is Disconnect and step.how is not Closing.CLOSE:
                case = self.best
                self._adopt([*case[:index], Disconnect(step.connection), *case[index + 1 :]])
        if (in_turn := one_at_a_time(self.best)) != self.best:
            self._adopt(in_turn)

    def drop_steps(self) -> None:
        while True:
            before = self.best
            _drop_runs(before, self._adopt_steps)
            if self.best == before and not self._drop_pair():
                return

    def _drop_pair(self) -> bool:
        """One step may only undo another, as in opening and closing."""
        case = self.best
        pairs = combinations(range(len(case)), 2) if len(case) <= _MOST_STEPS_FOR_PAIRS else ()
        return any(
            self._adopt_steps([step for n, step in enumerate(case) if n not in pair])
            for pair in pairs
        )

    def _adopt_steps(self, steps: Sequence[Step]) -> bool:
        """A close at the end stays. The client would hang up anyway, but no report would say so."""
        ends_with_close = [Disconnect in map(type, each[-1:]) for each in (self.best, steps)]
        return ends_with_close != [True, False] and self._adopt(steps)

    def drop_bytes(self) -> None:
        # From the end, so that where the bound cuts it short, the request that fails is done.
        for step in reversed(range(len(self.best))):
            for segment in reversed(range(len(self.best[step].message.segments))):
                self._shorten(step, segment)

    def _shorten(self, index: int, position: int) -> None:
        case = self.best
        step = case[index]
        segments = step.message.segments
        if not isinstance(literal := segments[position], bytes):
            return
        first, last = self._margins(step.message.with_defaults()) if type(step) is Send else (0, 0)
        start = first if position == 0 else 0
        end = max(start, len(literal) - (last if position == len(segments) - 1 else 0))
        head, body, tail = literal[:start], literal[start:end], literal[end:]

        def adopt(pieces: Sequence[bytes]) -> bool:
            shorter = b"".join((head, *pieces, tail))
            message = Message.of(*segments[:position], shorter, *segments[position + 1 :])
            return self._adopt([*case[:index], step.with_message(message), *case[index + 1 :]])

        body = b"".join(_drop_runs(_LINE.findall(body), adopt))
        _drop_runs([body[n : n + 1] for n in range(len(body))], adopt, _MOST_RUNS)


def _drop_runs(
    items: Sequence[_Item], adopt: Callable[[Sequence[_Item]], bool], most_runs: int | None = None
) -> Sequence[_Item]:
    """Leave out ever shorter runs, from the end, and return what is left."""
    size = len(items)
    while size:
        end = len(items)
        is_long = most_runs is not None and end > size * most_runs
        while end > 0:
            start = max(0, end - size)
            if adopt(rest := [*items[:start], *items[end:]]):
                items = rest
            elif is_long:
                break
            end = start
        size = min(len(items), -(-size // 2)) if size > 1 else 0
    return items
