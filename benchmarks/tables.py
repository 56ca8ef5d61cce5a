"""The JSON of `backtalk compare`, as Markdown."""

import math
from collections.abc import Iterable, Sequence
from statistics import geometric_mean, median
from typing import Any

Json = dict[str, Any]


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n| {' | '.join(headings)} |\n|---|{'--:|' * (len(headings) - 1)}")
    for row in rows:
        print(f"| {' | '.join(row)} |")


def _label(name: str, ours: Iterable[str]) -> str:
    return f"`{name}`" if name in ours else name


def _test_cells(figure: Json) -> tuple[str, str]:
    return ("", "") if figure["p"] is None else (f"{figure['p']:.3f}", f"{figure['a12']:.2f}")


def print_coverage(title: str, result: Json, ours: Iterable[str]) -> None:
    configurations = result["configurations"]
    base = configurations[result["baseline"]]["coverage"].get("branches")
    if not base:
        return

    def row(name: str, each: Json) -> Sequence[str]:
        branches = each["coverage"]["branches"]
        return (
            *(_label(name, ours), str(len(branches["values"])), f"{branches['median']:,.0f}"),
            f"{branches['low']:,} to {branches['high']:,}",
            f"{branches['median'] / base['median'] - 1:+.1%}" if branches is not base else "",
            *_test_cells(branches),
            f"{each['execs_per_sec']['median']:,.1f}",
            f"{each['stability']['median']:.1%}",
        )

    headings = "Trials", "Branches", "Interval", "Gain", "p", "A12", "execs/s", "Stability"
    rows = (row(name, each) for name, each in configurations.items() if each["coverage"])
    print_table((f"{title}, {result['time_s']:g} s", *headings), rows)
    seeds = {
        name: e["over_time"][0]["median"] for name, e in configurations.items() if e["coverage"]
    }
    reached = " to ".join(f"{n:,.0f}" for n in sorted({min(seeds.values()), max(seeds.values())}))
    print(f"\nThe seeds reach {reached} of {result['totals']['branches']:,} branches.")


def print_findings(title: str, result: Json, ours: Iterable[str]) -> None:
    """Median seconds, with the trials that found it where some did not."""
    if not (findings := result["findings"]):
        return

    def cell(times: Json | None) -> str:
        if times is None or not times["found"]:
            return "never" if times else ""
        text = f">{result['time_s']:g}" if times["median"] is None else f"{times['median']:.1f}"
        found, trials = times["found"], len(times["values"])
        return f"{text} ({found} of {trials})" if found < trials else text

    names, heading = result["configurations"], f"{title}: seconds, of {result['time_s']:g}"
    labels, titles = [_label(name, ours) for name in names], [each["title"] for each in findings]
    cells = [[cell(each["time_s"].get(name)) for name in names] for each in findings]
    if len(names) <= len(findings):
        print_table((heading, *labels), ([t, *row] for t, row in zip(titles, cells, strict=True)))
    else:
        counts = [_median_count(findings, name) for name in names]
        print_table((heading, *titles, "Found a trial"), zip(labels, *cells, counts, strict=True))


def _median_count(findings: Sequence[Json], name: str) -> str:
    times = [each["time_s"][name]["values"] for each in findings if name in each["time_s"]]
    counts = [sum(time is not None for time in trial) for trial in zip(*times, strict=True)]
    return f"{median(counts):g}" if counts else ""


def print_rates(results: dict[str, Json], fastest: str) -> None:
    """Its median rate over each other one's, on each server."""
    rates = {
        title: {name: e["execs_per_sec"]["median"] for name, e in result["configurations"].items()}
        for title, result in results.items()
    }
    if not rates or not all(fastest in each for each in rates.values()):
        return
    rows = []
    for name in dict.fromkeys(name for each in rates.values() for name in each if name != fastest):
        ratios = [each[fastest] / (each.get(name) or math.nan) for each in rates.values()]
        ratios.append(math.prod(ratios) ** (1 / len(ratios)))
        rows.append(
            [name, *("" if math.isnan(r) else f"{r:.1f}\N{MULTIPLICATION SIGN}" for r in ratios)]
        )
    print_table((f"The rate of `{fastest}`, over that of", *rates, "Geometric mean"), rows)


def print_speedups(results: dict[str, Json], old: str, new: str, averaged: Sequence[str]) -> None:
    """Medians, the old before the new. The mean is over the servers with the `averaged` titles."""
    rows, ratios = [], {}
    for title, result in results.items():
        if not {old, new} <= result["configurations"].keys():
            continue
        pair = [result["configurations"][name] for name in (old, new)]
        rates = [each["execs_per_sec"]["median"] for each in pair]
        ratios[title] = rates[1] / rates[0]
        branches = [each["coverage"].get("branches") for each in pair]
        rows.append(
            (
                title,
                *(f"{rate * result['time_s']:,.0f}" for rate in rates),
                f"{ratios[title]:.2f}\N{MULTIPLICATION SIGN}",
                *(f"{each['median']:,.0f}" if each else "" for each in branches),
                *(f"{each['stability']['median']:.2%}" for each in pair),
            )
        )
    headings = f"Executions of {old}", new, "Ratio", f"Branches of {old}", new
    print_table(("Server", *headings, f"Stability of {old}", new), rows)
    if titles := [each for each in averaged if each in ratios]:
        mean = geometric_mean(ratios[each] for each in titles)
        print(f"\nThe geometric mean over {', '.join(titles)} is {mean:.2f}.")
