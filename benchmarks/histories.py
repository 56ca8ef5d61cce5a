"""The executions that each method needs to find a fault behind the rarer of two histories."""

import argparse
import math
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

if not __package__:  # run as a script
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

from backtalk._model.events import Progress
from backtalk._model.settings.search import PRESETS, Method, Search
from backtalk._model.settings.target import Limits, Target
from benchmarks.saved import Saved
from testbed import histories

SEARCHES = {
    "FAVOR": PRESETS[Method.AFLNET],
    "UU": PRESETS[Method.LEGION],
    "UU, `--exploration 1.414`": PRESETS[Method.LEGION].changed(exploration=1.414),
}


def measure(target: Target, search: Search, random_seed: int, budget: int) -> dict[str, int | None]:
    events = histories.campaign(target, search, random_seed, Limits(execs=budget, findings=1))
    status = [each.status for each in events if isinstance(each, Progress)][-1]
    return {"execs": status.execs if status.findings else None}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10, help="random seeds 1 to this")
    parser.add_argument("--execs", type=int, default=10_000, help="give up after so many")
    parser.add_argument("--results", type=Path, help="a file that keeps each row as it comes")
    arguments = parser.parse_args()
    saved, budget = Saved(arguments.results), arguments.execs

    def shown(execs: float) -> str:
        return f"{execs:,.0f}" if execs <= budget else f"over {budget:,}"

    print("| Selector | Median | Each seed, sorted |\n|---|--:|---|")
    with tempfile.TemporaryDirectory() as folder:
        target = histories.build(Path(folder))
        for name, search in SEARCHES.items():
            rows = [
                saved.row(f"{name}/{seed}/{budget}", partial(measure, target, search, seed, budget))
                for seed in range(1, arguments.seeds + 1)
            ]
            needed = sorted(row["execs"] or math.inf for row in rows)
            each = "; ".join(map(shown, needed))
            print(f"| {name} | {shown(statistics.median(needed))} | {each} |", flush=True)


if __name__ == "__main__":
    main()
