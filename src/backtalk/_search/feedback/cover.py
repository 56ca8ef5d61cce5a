"""Choosing few cases that together reach all that many do."""

import heapq
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import reduce
from operator import or_

from backtalk._model.case import Case
from backtalk._triage.shrinking import size_of

Reached = int
"""A bit for each edge or state that a run reached. Sets would take gigabytes for a large corpus."""


class Bits:
    """Gives each thing that is reached a bit of its own."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}

    def of(self, things: Iterable[Hashable]) -> Reached:
        numbers = [self._numbers.setdefault(each, len(self._numbers)) for each in things]
        bits = bytearray(len(self._numbers) // 8 + 1)
        for number in numbers:
            bits[number >> 3] |= 1 << (number & 7)
        return int.from_bytes(bits, "little")

    def count(self, reached: Reached, kind: type) -> int:
        return (reached & self.of([e for e in self._numbers if type(e) is kind])).bit_count()


def union(all_reached: Iterable[Reached]) -> Reached:
    return reduce(or_, all_reached, 0)


class Cover:
    """A greedy set cover. Finding the very smallest is NP-hard, and gains little."""

    def __init__(self) -> None:
        self.chosen: dict[Case, Reached] = {}

    @property
    def reached(self) -> Reached:
        return union(self.chosen.values())

    def extend(self, cases: Mapping[Case, Reached], rerun: Callable[[Case], Reached]) -> None:
        """Add those that reach most that is new. Only what a rerun reaches too counts."""
        so_far = self.reached
        heap = [
            (-reached.bit_count(), size_of(case), number, case, reached, False)
            for number, (case, reached) in enumerate(cases.items())
        ]
        heapq.heapify(heap)
        while heap:
            negative_gain, size, number, case, reached, was_rerun = heapq.heappop(heap)
            gain = (reached & ~so_far).bit_count()
            if not gain or case in self.chosen:
                continue
            # A gain can only have fallen, so a case whose gain stands is still the best.
            if gain == -negative_gain and was_rerun:
                self.chosen[case], so_far = reached, so_far | reached
                continue
            if gain == -negative_gain:
                reached, was_rerun = reached & rerun(case), True
            heapq.heappush(heap, (-gain, size, number, case, reached, was_rerun))

    def only_by(self, case: Case) -> Reached:
        once = twice = 0
        for reached in self.chosen.values():
            once, twice = once | reached, twice | (once & reached)
        return self.chosen[case] & ~twice

    def drop_needless(self, cases: Iterable[Case]) -> None:
        """Later choices can reach all that an earlier one was chosen for."""
        for case in cases:
            if case in self.chosen and not self.only_by(case):
                del self.chosen[case]

    def replace(self, case: Case, other: Case, reached: Reached) -> None:
        del self.chosen[case]
        self.chosen[other] = self.chosen.get(other, 0) | reached
