"""Ranking branches by the unreached code behind them, with each piece of it counted once."""

import heapq
from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

from backtalk._report.coverage.explain.conditions import Test
from backtalk._report.coverage.explain.survey import Blocker, FileReach, Handler

Found = TypeVar("Found")


@dataclass(frozen=True)
class Gate(Generic[Found]):
    """A way into unreached code."""

    size: int
    behind: Callable[[], Set[Hashable]]
    """The lines or blocks, of which there are `size`. All gates' would not fit in memory."""
    describe: Callable[[Set[Hashable]], Found]
    """Given those of them that it is credited with."""


class Branch(NamedTuple):
    blocker: Blocker
    test: Test | None


class Reach(Protocol):
    """What the corpus has reached of one module."""

    def files(self) -> Iterator[FileReach]: ...

    def branches(self) -> Iterator[tuple[int, Gate[Branch]]]:
        """Each with an edge that shows a case to have reached it."""

    def handlers(self) -> Iterator[Gate[Handler]]:
        """Call after `branches`, as it leaves out the functions that they lead to."""


def ranked(gates: Sequence[Gate[Found]], counted: set[Hashable]) -> Iterator[tuple[int, Found]]:
    """Each time, the index of the gate with most that is not yet `counted`, which it adds there."""
    queue = [(-each.size, index) for index, each in enumerate(gates) if each.size]
    heapq.heapify(queue)
    while queue:
        bound, index = heapq.heappop(queue)
        own = gates[index].behind() - counted
        if len(own) == -bound:
            counted |= own
            yield index, gates[index].describe(own)
        elif own:
            heapq.heappush(queue, (-len(own), index))
