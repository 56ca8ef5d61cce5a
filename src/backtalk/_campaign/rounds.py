"""A round of the loop: the mutants that it makes, what they cost, and when it ends."""

from collections.abc import Iterator
from random import Random
from time import perf_counter, perf_counter_ns
from typing import NamedTuple

from backtalk._model.case import Case
from backtalk._model.connections import ends_half_closed, half_closed
from backtalk._model.outcome import Outcome
from backtalk._model.roles import PROBE, Choice
from backtalk._search.feedback.statistics import SearchCounters
from backtalk._search.methods.build import Parts

# The unit is an empty case. These are about the proportions of the times on real servers.
_STEP_WORK, _BYTE_WORK, _SNAPSHOT_WORK, _PREFIX_STEP_WORK = 0.3, 1 / 8192, 6.0, 0.6
_USUAL_CASES, _CASES_PER_PREFIX_STEP = 48, 6
_FEWEST_CASES, _MOST_CASES = 8, 512
_ROUND_PER_SNAPSHOT = 12
_SMOOTHING, _OUTLIER = 0.05, 4

# A filter that lets next to nothing through must not hold the campaign at one choice.
_MAX_DROPPED_PER_EXEC = 32
# Each case leaves the processor's caches cold, and a mutant then takes four times as long to make.
_BATCH = 16


class Meter:
    """Measures in seconds, or else in work, which is the same in each run of a campaign."""

    def __init__(self, by_clock: bool) -> None:
        self._by_clock = by_clock
        self._work = 0.0
        self._prefix: Case = ()

    def read(self) -> float:
        return perf_counter() if self._by_clock else self._work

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

    def __init__(self) -> None:
        self.value = 0.0

    def note(self, value: float) -> float:
        """Returns it, cut down if it is an outlier."""
        value = min(value, _OUTLIER * self.value or value)
        self.value += (value - self.value) * (_SMOOTHING if self.value else 1)
        return value


class Rounds:
    """Says when a round ends: after a fixed number of cases, or once it has paid for its snapshot.

    The latter are equal in cost, so a place where the server is slow gets fewer cases.
    """

    def __init__(self, by_cost: bool) -> None:
        self._by_cost = by_cost
        self._case, self._first_case = _Typical(), _Typical()
        self._budget = 0.0
        self._cases = 0

    def begin(self, prefix: int) -> int:
        """The most cases that the round may have."""
        self._cases = 0
        return _MOST_CASES if self._by_cost else _USUAL_CASES + _CASES_PER_PREFIX_STEP * prefix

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


def mutants_of(
    parts: Parts, choice: Choice, count: int, rng: Random, counters: SearchCounters
) -> Iterator[Mutant]:
    """At least `count` mutants, unless a filter drops nearly all."""
    # Most edits cut a case short, and some servers answer only once the client has finished.
    half_closes = ends_half_closed(choice.seed.case)

    def mutant() -> Mutant:
        case, mutation = parts.mutator.mutate(choice, rng), parts.mutator.last_mutation
        return Mutant(half_closed(case) if half_closes and mutation != PROBE else case, mutation)

    if parts.filter is None:
        for made in range(0, count, _BATCH):
            yield from [mutant() for _ in range(min(_BATCH, count - made))]
        return
    made = passed = 0
    while passed < count and made < count * _MAX_DROPPED_PER_EXEC:
        began = perf_counter_ns()
        batch = [mutant() for _ in range(parts.filter.batch_size)]
        ready = perf_counter_ns()
        selected = parts.filter.select(choice, [each.case for each in batch], rng)
        filtering_ns = perf_counter_ns() - ready
        wasted_ns = (ready - began) * (len(batch) - len(selected)) // len(batch)
        counters.filtered(
            {"filtering_us": filtering_ns // 1000, "making_dropped_us": wasted_ns // 1000}
        )
        made, passed = made + len(batch), passed + len(selected)
        yield from (batch[index] for index in selected)
