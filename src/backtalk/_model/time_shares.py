"""A bandit that gives each alternative time in proportion to what it has recently found."""

from bisect import bisect
from collections.abc import Mapping
from itertools import accumulate
from random import Random

# Old results decay at each find, not with time, so they count for longer as finds grow rare.
_KEPT_AT_A_FIND = 0.99
# Each alternative starts with this many finds at the average rate, so its share is never zero.
_PRESUMED_FINDS = 2.0
_CREDITS_PER_UPDATE = 32


class TimeShares:
    """Draws by the given weights until results have been credited."""

    def __init__(self, weights: Mapping[str, float]) -> None:
        self._weights = weights
        self._names = list(weights)
        self._records = {name: [0.0, 0.0, 0.0] for name in weights}
        """Gain, cost and tries."""
        self._bounds = list(accumulate(weights.values()))
        self._credits = 0

    def draw(self, rng: Random) -> str:
        return self._names[bisect(self._bounds, rng.random() * self._bounds[-1])]

    def credit(self, name: str, gain: float, cost: float) -> None:
        if (record := self._records.get(name)) is None:
            return
        if gain:
            kept = _KEPT_AT_A_FIND**gain
            for each in self._records.values():
                each[:] = [figure * kept for figure in each]
        record[0] += gain
        record[1] += cost
        record[2] += 1
        self._credits += 1
        if self._credits % _CREDITS_PER_UPDATE == 0:
            self._update()

    def _update(self) -> None:
        gains, costs, tries = map(sum, zip(*self._records.values(), strict=True))
        if not (costs and tries):
            return
        presumed_cost = _PRESUMED_FINDS * costs / (gains + 1)
        odds = []
        for name, (gain, cost, count) in self._records.items():
            share = self._weights[name] * (gain + _PRESUMED_FINDS) / (cost + presumed_cost)
            # The share is one of time, so what takes twice as long is drawn half as often.
            odds.append(share * (count + 1) / (cost + costs / tries))
        self._bounds = list(accumulate(odds))
