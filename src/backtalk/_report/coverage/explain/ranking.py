"""Ranking branches by the unreached code behind them, with each piece of it counted once."""

import heapq
from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from dataclasses import dataclass
from typing import Protocol

from backtalk._report.coverage.explain.conditions import Test
from backtalk._report.coverage.explain.survey import Blocker, FileReach


@dataclass(frozen=True)
class Branch:
    edge: int
    """A case that has this edge has reached the branch."""
    size: int
    behind: Callable[[], Set[Hashable]]
    """The lines or blocks, of which there are `size`. All branches' would not fit in memory."""
    describe: Callable[[Set[Hashable]], tuple[Blocker, Test | None]]
    """Given those of them that it is credited with."""


class Reach(Protocol):
    """What the corpus has reached of one module."""

    def files(self) -> Iterator[FileReach]: ...

    def branches(self) -> Iterator[Branch]: ...


def ranked(
    branches: Sequence[Branch], counted: set[Hashable]
) -> Iterator[tuple[Branch, Set[Hashable]]]:
    """Each time, the branch with most that is not yet `counted`, which it adds there."""
    queue = [(-each.size, index) for index, each in enumerate(branches) if each.size]
    heapq.heapify(queue)
    while queue:
        bound, index = heapq.heappop(queue)
        own = branches[index].behind() - counted
        if len(own) == -bound:
            counted |= own
            yield branches[index], own
        elif own:
            heapq.heappush(queue, (-len(own), index))
