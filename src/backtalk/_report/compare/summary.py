"""Comparing the trials of several configurations, with statistics by rank."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from statistics import median
from typing import NamedTuple

from backtalk._model.errors import SetupError
from backtalk._model.text import counted
from backtalk._report.compare.trial import MAIN_MEASURE, Curve, Trial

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

    def confidence(cut: int) -> float:
        return 1 - 2 * sum(math.comb(len(values), n) for n in range(cut + 1)) / (1 << len(values))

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


class Figure(NamedTuple):
    values: list[float]
    """One for each trial. A finding that was never made takes infinitely long."""
    spread: Spread
    contrast: Contrast | None
    """With the baseline. An A12 above a half means better: more, or for a time, sooner."""


Figures = dict[str, Figure]
"""A figure for each configuration, by name."""


class FindingFigures(NamedTuple):
    fingerprint: str
    title: str
    times: Figures


@dataclass(frozen=True, kw_only=True)
class Comparison:
    seconds: float
    baseline: str
    trials: dict[str, int]
    rate: Figures
    stability: Figures
    totals: dict[str, int]
    coverage: dict[str, Figures]
    """By measure, as `totals` is."""
    over_time: dict[str, dict[float, Spread]]
    """Branches, by configuration and time."""
    findings: list[FindingFigures]
    warnings: list[str]


def compare(every: Mapping[str, Sequence[Trial]], seconds: float, baseline: str = "") -> Comparison:
    """The baseline is the first configuration unless one is named."""
    trials = {name: [t for t in each if t.lasted(seconds)] for name, each in every.items()}
    if not (trials := {name: each for name, each in trials.items() if each}):
        longest = max(trial.seconds for each in every.values() for trial in each)
        raise SetupError(
            f"No trial has lasted {seconds:g} s.", f"Give --time {longest:g} or less, or --run."
        )
    baseline = baseline or next(iter(trials))
    if baseline not in trials:
        raise SetupError(
            f"The baseline {baseline} has no trial of {seconds:g} s.",
            f"Give --baseline one of: {', '.join(trials)}.",
        )
    speeds = {
        name: [speed for trial in each if (speed := trial.speed_at(seconds)) and speed.time_s]
        for name, each in trials.items()
    }
    curves = {
        name: [trial.curve for trial in each if trial.curve and trial.curve.at(seconds)]
        for name, each in trials.items()
    }
    totals = _totals(curves)
    ends = {n: list(filter(None, (c.at(seconds) for c in each))) for n, each in curves.items()}
    return Comparison(
        seconds=seconds,
        baseline=baseline,
        trials={name: len(each) for name, each in trials.items()},
        rate=_figures({n: [p.execs / p.time_s for p in ps] for n, ps in speeds.items()}, baseline),
        stability=_figures({n: [p.stability for p in ps] for n, ps in speeds.items()}, baseline),
        totals=totals,
        coverage={
            measure: _figures({n: [e[measure] for e in each] for n, each in ends.items()}, baseline)
            for measure in totals
        },
        over_time={name: _over_time(each, seconds) for name, each in curves.items() if each},
        findings=_findings(trials, seconds, baseline),
        warnings=_warnings(every, seconds, any(t.curve for each in trials.values() for t in each)),
    )


def _figures(samples: Mapping[str, Sequence[float]], baseline: str, sign: int = 1) -> Figures:
    def figure(name: str, values: Sequence[float]) -> Figure:
        others = () if name == baseline else samples[baseline]
        signed = ([sign * value for value in each] for each in (values, others))
        return Figure(list(values), spread_of(values), contrast_of(*signed) if others else None)

    return {name: figure(name, values) for name, values in samples.items() if values}


def _totals(curves: Mapping[str, Sequence[Curve]]) -> dict[str, int]:
    builds = {tuple(c.totals.items()): name for name, each in curves.items() for c in each}
    if len(builds) > 1:
        sizes = (f"{dict(totals)[MAIN_MEASURE]:,} ({name})" for totals, name in builds.items())
        raise SetupError(
            f"The trials were measured on different builds, of {' and '.join(sizes)} branches.",
            "Remove one build's measurements (NAME/N.json), and give --coverage the other build.",
        )
    return dict(next(iter(builds), ()))


def _over_time(curves: Sequence[Curve], seconds: float) -> dict[float, Spread]:
    by_time = [{at: covered[MAIN_MEASURE] for at, covered in each.readings} for each in curves]
    times = sorted(set.intersection(*map(set, by_time)))
    return {at: spread_of([each[at] for each in by_time]) for at in times if at <= seconds}


def _findings(
    trials: Mapping[str, Sequence[Trial]], seconds: float, baseline: str
) -> list[FindingFigures]:
    timely = {
        name: [
            {found.fingerprint: found for found in trial.findings if found.time_s <= seconds}
            for trial in each
            if trial.findings is not None
        ]
        for name, each in trials.items()
    }
    titles = {f.fingerprint: f.title for each in timely.values() for t in each for f in t.values()}

    def times(fingerprint: str) -> Figures:
        samples = {
            name: [made[fingerprint].time_s if fingerprint in made else math.inf for made in each]
            for name, each in timely.items()
        }
        return _figures(samples, baseline, sign=-1)

    ordered = sorted(titles, key=lambda fingerprint: (titles[fingerprint], fingerprint))
    return [FindingFigures(each, titles[each], times(each)) for each in ordered]


def _warnings(every: Mapping[str, Sequence[Trial]], seconds: float, has_curves: bool) -> list[str]:
    warnings = []
    for name, trials in every.items():
        fit = [each for each in trials if each.lasted(seconds)]
        unmeasured = sum(not (each.curve and each.curve.at(seconds)) for each in fit) * has_curves
        unplayed = sum(each.findings is None for each in fit)
        for count, text in (
            (len(trials) - len(fit), f"left out, as shorter than {seconds:g} s."),
            (unmeasured, f"without coverage at {seconds:g} s. --coverage measures it."),
            (unplayed, "with crashes or hangs not yet played. Give the server after `--`."),
        ):
            if count:
                warnings.append(f"{name} has {counted(count, 'trial')} {text}")
    return warnings
