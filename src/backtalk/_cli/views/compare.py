"""A comparison as text, and as JSON."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from backtalk._cli.views.console import console
from backtalk._commands.compare import MAIN_MEASURE, Comparison, Figure, Figures, Spread
from backtalk._model.text import printable


def show(comparison: Comparison) -> None:
    out, seconds = console(), comparison.seconds
    out.print(f"Medians after {seconds:g} s. p and A12 are against {comparison.baseline}.\n")
    columns = {"trials": {name: str(count) for name, count in comparison.trials.items()}}
    if branches := comparison.coverage.get(MAIN_MEASURE):
        base = branches[comparison.baseline].spread.median if comparison.baseline in branches else 0
        columns[MAIN_MEASURE] = _medians(branches, "{:,.0f}".format)
        gains = {name: each for name, each in branches.items() if each.contrast and base}
        columns["gain"] = _medians(gains, lambda value: f"{value / base - 1:+.1%}")
        columns |= _tests(branches, "{:,.0f}".format)
    columns["execs/s"] = _medians(comparison.rate, "{:,.1f}".format)
    columns["stability"] = _medians(comparison.stability, "{:.1%}".format)
    _show_table(comparison.trials, columns)

    def time(value: float) -> str:
        return f"{value:,.1f}" if math.isfinite(value) else f">{seconds:,g}"

    for fingerprint, title, times in comparison.findings:
        out.print(f"\n{printable(title)} ({fingerprint})")
        found = {name: f"{_found(each)} of {len(each.values)}" for name, each in times.items()}
        _show_table(
            times, {"found": found, "seconds": _medians(times, time), **_tests(times, time)}
        )
    if not comparison.findings:
        out.print("\nNo findings.")


def _found(times: Figure) -> int:
    return sum(map(math.isfinite, times.values))


def _medians(figures: Figures, text: Callable[[float], str]) -> dict[str, str]:
    return {name: text(each.spread.median) for name, each in figures.items()}


def _tests(figures: Figures, text: Callable[[float], str]) -> dict[str, dict[str, str]]:
    contrasts = {name: each.contrast for name, each in figures.items() if each.contrast}
    return {
        "interval": {
            n: f"{text(f.spread.low)} to {text(f.spread.high)}" for n, f in figures.items()
        },
        "p": {name: f"{p:.3f}" if p >= 0.001 else "<0.001" for name, (p, _) in contrasts.items()},
        "A12": {name: f"{a12:.2f}" for name, (_, a12) in contrasts.items()},
    }


def _show_table(names: Iterable[str], columns: Mapping[str, Mapping[str, str]]) -> None:
    """Not Rich's, which would cut figures short on a narrow terminal."""
    shown = {heading: cells for heading, cells in columns.items() if cells}
    rows = [["", *shown], *([n, *(cells.get(n, "") for cells in shown.values())] for n in names)]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        console().print("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip())


def as_json(comparison: Comparison) -> dict[str, Any]:
    def configuration(name: str, trials: int) -> dict[str, Any]:
        coverage, curve = comparison.coverage, comparison.over_time.get(name, {})
        return {
            "trials": trials,
            "execs_per_sec": _figure_json(comparison.rate.get(name)),
            "stability": _figure_json(comparison.stability.get(name)),
            "coverage": {m: _figure_json(f[name]) for m, f in coverage.items() if name in f},
            "over_time": [{"time_s": at, **_spread_json(each)} for at, each in curve.items()],
        }

    return {
        "time_s": comparison.seconds,
        "baseline": comparison.baseline,
        "totals": comparison.totals,
        "configurations": {n: configuration(n, count) for n, count in comparison.trials.items()},
        "findings": [
            {
                "fingerprint": fingerprint,
                "title": title,
                "time_s": {
                    n: {"found": _found(f), **(_figure_json(f) or {})} for n, f in times.items()
                },
            }
            for fingerprint, title, times in comparison.findings
        ],
        "warnings": comparison.warnings,
    }


def _figure_json(figure: Figure | None) -> dict[str, Any] | None:
    if figure is None:
        return None
    p, a12 = figure.contrast or (None, None)
    values = list(map(_finite, figure.values))
    return {**_spread_json(figure.spread), "p": p, "a12": a12, "values": values}


def _spread_json(spread: Spread) -> dict[str, float | None]:
    return {name: _finite(value) for name, value in spread._asdict().items()}


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
