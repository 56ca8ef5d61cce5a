"""A campaign's figures over time, and the style of all charts. No server's text goes into one."""

import io
from base64 import b64encode
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from matplotlib import style
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from backtalk._model.events import Status

_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1))

STYLE: dict[str, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "backtalk",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8c959f",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": "#e6eaee",
}
"""Settings of matplotlib's."""

_Points = list[tuple[float, float]]

# A rate over a single second is mostly noise.
_RATE_WINDOWS = 60


def time_unit(end_s: float) -> tuple[str, int]:
    """The name and the seconds of the unit for a time axis that ends at `end_s`."""
    return next((each for each in _UNITS if end_s >= 3 * each[1]), _UNITS[-1])


class Chart(NamedTuple):
    title: str
    address: str
    """A data URI."""


def charts_of(timeline: Sequence[Status], findings_s: Sequence[float]) -> list[Chart]:
    if len(timeline) < 2:
        return []
    ends = [*timeline[: -1 : max(1, len(timeline) // _RATE_WINDOWS)], timeline[-1]]
    series = {
        "Edges": _level(timeline, lambda each: each.edges),
        "States": _level(timeline, lambda each: each.states),
        "Transitions": _level(timeline, lambda each: each.transitions),
        "Cases kept": _level(timeline, lambda each: each.corpus),
        "Cases a second": _ratio(ends, lambda each: (each.execs, each.elapsed_s)),
        "Invalid mutants, %": _ratio(ends, lambda each: (100 * each.invalid, each.mutants)),
    }
    # "default" keeps out the user's own matplotlibrc, which may ask for TeX.
    with style.context(["default", STYLE]):
        return [
            Chart(title, _plot(points, timeline[-1].elapsed_s, findings_s))
            for title, points in series.items()
            if any(value for _, value in points)
        ]


def _level(timeline: Sequence[Status], figure: Callable[[Status], int]) -> _Points:
    return [(each.elapsed_s, figure(each)) for each in timeline]


def _ratio(ends: Sequence[Status], terms: Callable[[Status], tuple[float, float]]) -> _Points:
    """The ratio of two counters within each window, and not since the start."""
    points = []
    for before, after in pairwise(ends):
        (part_before, whole_before), (part, whole) = terms(before), terms(after)
        if whole > whole_before:
            points.append((after.elapsed_s, (part - part_before) / (whole - whole_before)))
    return points


def _plot(points: _Points, end_s: float, findings_s: Sequence[float]) -> str:
    unit, unit_s = time_unit(end_s)
    times, values = [time_s / unit_s for time_s, _ in points], [value for _, value in points]
    figure = Figure(figsize=(3.7, 2.0))
    axes = figure.add_axes((0.13, 0.21, 0.84, 0.75))
    axes.plot(times, values, color="#0b62c4", marker="." if len(points) < 10 else "")
    axes.fill_between(times, values, color="#0b62c4", alpha=0.08, linewidth=0)
    for found_s in findings_s:
        axes.axvline(found_s / unit_s, color="#c2262e", linewidth=0.8, linestyle=":")
    axes.set(xlim=(0, end_s / unit_s), ylim=(0, 1.08 * max(values)), xlabel=unit)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{b64encode(file.getvalue()).decode()}"
