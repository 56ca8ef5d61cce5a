"""Statistics by rank, which suit few trials, skewed results, and times that never came."""

import math
from collections.abc import Sequence
from importlib.util import find_spec
from statistics import median
from typing import NamedTuple

from backtalk._model.errors import SetupError

_CONFIDENCE = 0.95
_MOST_PERMUTATIONS = 200_000


class Spread(NamedTuple):
    median: float
    low: float
    high: float
    confidence: float
    """That the true median lies from `low` to `high`."""


class Contrast(NamedTuple):
    p: float
    """Mann-Whitney U's, two-sided."""
    a12: float
    """Vargha and Delaney's: the chance that one value beats one of the others, ties as halves."""


def require_scipy() -> None:
    if find_spec("scipy") is None:
        raise SetupError(
            "compare takes its statistics from SciPy, which is not installed.",
            "Run `pip install '.[compare]'` in backtalk's folder.",
        )


def spread_of(values: Sequence[float]) -> Spread:
    """The narrowest pair of order statistics that reaches 95%; of five or fewer, the range."""
    from scipy.stats import binom

    def confidence(cut: int) -> float:
        return 1 - 2 * float(binom.cdf(cut, len(values), 0.5))

    ordered = sorted(values)
    cut = max((n for n in range(len(values) // 2) if confidence(n) >= _CONFIDENCE), default=0)
    return Spread(median(ordered), ordered[cut], ordered[-1 - cut], confidence(cut))


def contrast_of(values: Sequence[float], others: Sequence[float]) -> Contrast:
    from scipy import stats

    # Ranks, so that infinite values tie with one another.
    ranks = stats.rankdata([*values, *others])
    samples = ranks[: len(values)], ranks[len(values) :]
    test = stats.mannwhitneyu(*samples, method="asymptotic")
    p = 1.0 if len(set(ranks)) == 1 else float(test.pvalue)
    # SciPy's own exact test takes no account of ties.
    if math.comb(len(ranks), len(values)) <= _MOST_PERMUTATIONS:
        p = _exact_p(*samples)
    return Contrast(p, float(test.statistic) / (len(values) * len(others)))


def _exact_p(ranks: Sequence[float], others: Sequence[float]) -> float:
    from scipy import stats

    fewer, more = sorted((ranks, others), key=len)
    if len(fewer) == 1:  # too few for SciPy, and the one may as well have any of the ranks
        (rank,), every = fewer, [*fewer, *more]
        tail = min(sum(each <= rank for each in every), sum(each >= rank for each in every))
        return min(1.0, 2 * tail / len(every))
    test = stats.permutation_test(
        (ranks, others), lambda x, _, axis: x.sum(axis), vectorized=True, n_resamples=math.inf
    )
    return float(test.pvalue)
