"""The mutants of a round that get as far as the server."""

from collections.abc import Iterator
from random import Random
from time import perf_counter_ns
from typing import NamedTuple

from backtalk._model.case import Case
from backtalk._model.roles import Choice
from backtalk._search.feedback.statistics import Tally
from backtalk._search.methods.build import Parts

# A filter that lets next to nothing through must not hold the campaign at one choice.
_MAX_DROPPED_PER_EXEC = 32
# Each case leaves the processor's caches cold, and a mutant then takes four times as long to make.
_BATCH = 16


class Mutant(NamedTuple):
    case: Case
    mutation: str


def mutants_of(
    parts: Parts, choice: Choice, count: int, rng: Random, tally: Tally
) -> Iterator[Mutant]:
    """At least so many, unless a filter drops nearly all."""

    def mutant() -> Mutant:
        return Mutant(parts.mutator.mutate(choice, rng), parts.mutator.last_mutation)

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
        tally.filtered(
            {"filtering_us": filtering_ns // 1000, "making_dropped_us": wasted_ns // 1000}
        )
        made, passed = made + len(batch), passed + len(selected)
        yield from (batch[index] for index in selected)
