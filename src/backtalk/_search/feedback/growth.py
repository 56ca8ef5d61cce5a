"""How a campaign's coverage has grown, and what that says of the time ahead.

Böhme's STADS (2018) treats edges as species. The chance that the next case finds a new one is the
slope of the curve of species found. The paper estimates that slope from the species seen exactly
once. A guided fuzzer mutates each find at once, which leaves no such species, so the slope is
measured on the curve itself.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable

from backtalk._model.events import Forecast, Status

_RECENT_FINDS = 8
_TREND_POINTS = 60
# One find leads to others within moments, and those say nothing of the next wait.
_BURST_S, _BURST_SHARE = 1.0, 0.005
_SETTLING_S = 5.0
# Coverage has levelled off if the second half of the time has added less than this share.
_LEVEL_SHARE, _LEVEL_AFTER_S = 0.01, 60.0


class Growth:
    """Of the edges or, where there are none, of the transitions."""

    def __init__(self, history: Iterable[Status] = ()) -> None:
        self._times_s: list[float] = []
        """When counting began, and then each burst of finds."""
        self._totals: list[int] = []
        self._count = 0
        self._now_s = 0.0
        for status in history:
            self.add(status)

    def add(self, status: Status) -> None:
        if status.phase != "fuzzing":
            return
        count, self._now_s = status.edges or status.transitions, status.elapsed_s
        # A rebuilt server may have fewer edges, so only the gains are added up.
        gain, self._count = max(0, count - self._count), count
        if not self._totals:
            self._times_s, self._totals = [self._now_s], [count]
        elif gain and self._is_in_burst():
            self._totals[-1] += gain
        elif gain:
            self._times_s.append(self._now_s)
            self._totals.append(self._totals[-1] + gain)

    def _is_in_burst(self) -> bool:
        gap_s = self._now_s - self._times_s[-1]
        return len(self._times_s) > 1 and gap_s < max(_BURST_S, _BURST_SHARE * self._now_s)

    @property
    def last_gain_s(self) -> float:
        """When the last burst of finds began. 0 if there has been none."""
        return self._times_s[-1] if len(self._times_s) > 1 else 0.0

    def forecast(self) -> Forecast:
        if not self._totals:
            return Forecast()
        began_s = self._times_s[0]
        age_s = self._now_s - began_s
        times_s = (began_s + age_s * n / _TREND_POINTS for n in range(_TREND_POINTS))
        trend = (*map(self._total_at, times_s), self._totals[-1])
        halfway = self._total_at(began_s + age_s / 2)
        return Forecast(
            trend=trend,
            next_edge_s=self._next_gain_s(age_s) if age_s >= _SETTLING_S else None,
            has_levelled_off=age_s >= _LEVEL_AFTER_S and trend[-1] < halfway * (1 + _LEVEL_SHARE),
        )

    def _total_at(self, time_s: float) -> int:
        return self._totals[bisect_right(self._times_s, time_s) - 1]

    def _next_gain_s(self, age_s: float) -> float:
        """Each doubling of the time is taken to bring as many finds as the recent ones did."""
        ages_s = [time_s - self._times_s[0] for time_s in self._times_s[-_RECENT_FINDS:]]
        since_s = max(_BURST_S, ages_s[0])
        fitted_s = age_s * math.log(age_s / since_s) / len(ages_s)
        # Laplace's rule of succession: a wait is expected to last as long again.
        return max(fitted_s, age_s - ages_s[-1])
