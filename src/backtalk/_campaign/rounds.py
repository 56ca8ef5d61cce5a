"""A round of the loop: the mutants that it makes, what they cost, and when it ends."""

from collections.abc import Iterator
from random import Random
from time import perf_counter, perf_counter_ns
from typing import NamedTuple

from backtalk._model.case import Case
from backtalk._model.connections import ends_half_closed, half_closed
from backtalk._model.outcome import Outcome
from backtalk._model.roles import BOUNDARY, PROBE, Choice
from backtalk._search.feedback.statistics import SearchCounters
from backtalk._search.methods.build import Parts
from backtalk._target.server.upcoming import Upcoming, upcoming_of

# The unit is an empty case. These are about the proportions of the times on real servers.
_STEP_WORK, _BYTE_WORK, _SNAPSHOT_WORK, _PREFIX_STEP_WORK = 0.3, 1 / 8192, 6.0, 0.6
_USUAL_CASES, _CASES_PER_PREFIX_STEP = 48, 6
_FEWEST_CASES, _MOST_CASES = 8, 1024
_ROUND_PER_SNAPSHOT = 24
_SMOOTHING, _OUTLIER = 0.05, 4

# A filter that lets next to nothing through must not hold the campaign at one choice.
_MAX_DROPPED_PER_EXEC = 8
# Each case leaves the processor's caches cold, and a mutant then takes four times as long to make.
# But none in a batch can use what is learned from the others.
_FIRST_BATCH, _LARGEST_BATCH = 16, 64


class Meter:
    """Measures in seconds, or else in work, which is the same in each run of a campaign."""

    def __init__(self, by_clock: bool) -> None:
        self._by_clock = by_clock
        self._work = 0.0
        self._prefix: Case = ()

    def read(self) -> float:
        return perf_counter() if self._by_clock else self._work

    def since(self, began: float, played: Upcoming) -> float:
        """The cost of a mutant, some of which may have come before its turn."""
        return max(0, self.read() - began + (played.ahead_s if self._by_clock else 0))

    def count(self, case: Case, prefix: int, outcome: Outcome) -> None:
        if self._by_clock:
            return
        if case[:prefix] != self._prefix:
            self._prefix = case[:prefix]
            self._work += _SNAPSHOT_WORK + _PREFIX_STEP_WORK * prefix
        self._work += 1
        for exchange in outcome.exchanges[prefix + 1 :]:
            self._work += _STEP_WORK + _BYTE_WORK * len(exchange.sent)


class _Typical:
    """A running mean that a few long waits do not sway."""

    def __init__(self, may_jump: bool = False) -> None:
        """If it `may_jump`, two outliers in a row are taken for the new rule."""
        self.value = self._last = 0.0
        self._may_jump = may_jump

    def note(self, value: float) -> float:
        """Returns it, cut down if it is an outlier."""
        if self._may_jump and min(value, self._last) > _OUTLIER * self.value:
            self.value = min(value, self._last)
        self._last = value
        value = min(value, _OUTLIER * self.value or value)
        self.value += (value - self.value) * (_SMOOTHING if self.value else 1)
        return value


class Rounds:
    """Says when a round ends: after a fixed number of cases, or once it has paid for its snapshot.

    The latter are equal in cost, so a place where the server is slow gets fewer cases.
    """

    def __init__(self, by_cost: bool, by_clock: bool = False) -> None:
        self._by_cost = by_cost
        # The first round may need no new snapshot, and one of a large server takes a hundred cases.
        self._case, self._first_case = _Typical(), _Typical(may_jump=by_clock)
        self._budget = 0.0
        self._cases = 0

    def begin(self, prefix: int) -> int:
        """The most cases that the round may have."""
        self._cases = 0
        return _MOST_CASES if self._by_cost else _USUAL_CASES + _CASES_PER_PREFIX_STEP * prefix

    def batch_size(self) -> int:
        """About as many cases as the round has left, as those that come too late are wasted."""
        if not (self._by_cost and self._cases and self._case.value):
            return _FIRST_BATCH
        return max(1, min(_LARGEST_BATCH, int(self._budget / self._case.value)))

    def bounded(self, cost: float) -> float:
        """A timeout, or a restart, must not count against a mutation for long."""
        return min(cost, _USUAL_CASES * self._case.value or cost)

    def goes_on_after(self, cost: float) -> bool:
        self._cases += 1
        if self._cases == 1:
            for_snapshot = _ROUND_PER_SNAPSHOT * self._first_case.note(cost)
            self._budget = max(for_snapshot, _USUAL_CASES * self._case.value)
        else:
            self._case.note(cost)
        self._budget -= cost
        return not self._by_cost or self._budget > 0 or self._cases < _FEWEST_CASES


class Mutant(NamedTuple):
    case: Case
    mutation: str


def _closed_alike(choice: Choice, mutants: list[Mutant]) -> list[Mutant]:
    """Most edits cut a case short, and some servers answer only once the client has finished."""
    if ends_half_closed(choice.seed.case):
        return [Mutant(c if name == PROBE else half_closed(c), name) for c, name in mutants]
    return mutants


class Mutants:
    """Makes the mutants of each round, a batch at a time."""

    def __init__(self, parts: Parts, rounds: Rounds, rng: Random, counters: SearchCounters) -> None:
        self._parts, self._rounds, self._rng, self._counters = parts, rounds, rng, counters
        self._made = 0

    def of(self, choice: Choice) -> Iterator[tuple[Mutant, list[Upcoming]]]:
        """Each mutant of a round, with what is upcoming from it on."""
        count = self._rounds.begin(choice.start)
        batches = self._filtered if self._parts.filter else self._unfiltered
        planned = _closed_alike(choice, [Mutant(each, BOUNDARY) for each in choice.planned])
        for batch in [planned] if planned else batches(choice, count):
            upcoming = upcoming_of([each.case for each in batch], self._made)
            self._made += len(batch)
            for mutant, each in zip(batch, upcoming, strict=True):
                each.is_tried = mutant.mutation == PROBE  # its comparisons are logged
            for index, mutant in enumerate(batch):
                yield mutant, upcoming[index:]

    def _make(self, choice: Choice, count: int) -> list[Mutant]:
        mutator, rng = self._parts.mutator, self._rng
        mutants = [Mutant(mutator.mutate(choice, rng), mutator.last_mutation) for _ in range(count)]
        return _closed_alike(choice, mutants)

    def _unfiltered(self, choice: Choice, count: int) -> Iterator[list[Mutant]]:
        while count:
            size = min(count, self._rounds.batch_size())
            count -= size
            yield self._make(choice, size)

    def _filtered(self, choice: Choice, count: int) -> Iterator[list[Mutant]]:
        """At least `count` mutants, unless the filter drops nearly all."""
        made = passed = 0
        while (
            (judge := self._parts.filter)
            and passed < count
            and made < count * _MAX_DROPPED_PER_EXEC
        ):
            began = perf_counter_ns()
            batch = self._make(choice, judge.batch_size)
            ready = perf_counter_ns()
            selected = judge.select(choice, [each.case for each in batch], self._rng)
            filtering_ns = perf_counter_ns() - ready
            wasted_ns = (ready - began) * (len(batch) - len(selected)) // len(batch)
            self._counters.filtered(
                {"filtering_us": filtering_ns // 1000, "making_dropped_us": wasted_ns // 1000}
            )
            made, passed = made + len(batch), passed + len(selected)
            yield [batch[index] for index in selected]
