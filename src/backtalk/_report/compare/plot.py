"""Coverage over time, with a line for each configuration."""

from io import BytesIO
from itertools import product

from matplotlib import colormaps, style
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from backtalk._report.charts import STYLE, time_unit
from backtalk._report.compare.summary import Comparison
from backtalk._report.compare.trial import MAIN_MEASURE


def plot(comparison: Comparison, format: str) -> bytes:
    unit, unit_s = time_unit(comparison.seconds)
    ranked = sorted(comparison.over_time.items(), key=lambda each: -each[1][comparison.seconds][0])
    looks = [(colormaps["tab10"](n), line) for line, n in product(("-", "--", ":"), range(10))]
    with style.context(["default", STYLE]):
        figure = Figure(figsize=(7.5, max(4, 0.22 * len(ranked))), layout="constrained")
        axes = figure.add_subplot()
        for name, spreads in ranked:
            colour, line = looks[list(comparison.over_time).index(name) % len(looks)]
            times = [time_s / unit_s for time_s in spreads]
            medians, lows, highs, _ = zip(*spreads.values(), strict=True)
            axes.plot(times, medians, line, color=colour, marker=".", label=name, clip_on=False)
            axes.fill_between(times, lows, highs, color=colour, alpha=0.13, linewidth=0)
        axes.set(xlim=(0, comparison.seconds / unit_s), xlabel=unit)
        axes.set_ylabel(f"{MAIN_MEASURE}, of {comparison.totals[MAIN_MEASURE]:,}")
        axes.set_title("Medians of the trials, and their intervals", loc="left", fontsize="medium")
        axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        figure.legend(loc="outside right upper", frameon=False)
        metadata = {"Date": None} if format == "svg" else None
        figure.savefig(image := BytesIO(), format=format, dpi=130, metadata=metadata)
    return image.getvalue()
