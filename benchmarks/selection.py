"""What a selection costs with a huge corpus or tree, against a round, and how memory grows.

The corpus is made up. The round is a real one, on a server that does next to nothing.
"""

import argparse
import gc
import sys
import tempfile
import tracemalloc
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from random import Random
from time import perf_counter

import numpy as np

if not __package__:  # run as a script
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

from backtalk._model.case import Message, Send
from backtalk._model.events import Progress
from backtalk._model.roles import Seed
from backtalk._model.settings.search import PRESETS, Method, Search
from backtalk._model.settings.target import Limits
from backtalk._protocols.registry import builtin_protocol
from backtalk._search.feedback.coverage import Words
from backtalk._search.feedback.favoured import Favourites
from backtalk._search.methods.build import build_parts
from backtalk._search.methods.legion.scheduler import TreeScheduler
from benchmarks.saved import Saved
from testbed import histories

_METHODS = Method.AUTO, Method.AFLNET, Method.SATFUZZ, Method.LEGION
_STATES = [(f"{first}{second}0",) for first in (2, 3, 4, 5) for second in range(10)]
_EDGES, _COMMON_EDGES = 20_000, 200
_SHORTEST_ROUND, _SELECTIONS = 48, 500


def _made_up_seeds(rng: Random) -> Iterator[tuple[Seed, Words]]:
    """Each keeps the start of an earlier one, and has a few rare edges."""
    steps = [Send(Message.of(bytes(size))) for size in range(1, 200)]
    seeds = [Seed(0, (), (("220",),), False)]
    while True:
        parent = rng.choice(seeds)
        kept, more = min(len(parent.case), 38), rng.randint(1, 3)
        case = parent.case[:kept] + tuple(rng.choices(steps, k=more))
        replies = parent.replies[: kept + 1] + tuple(rng.choices(_STATES, k=more))
        seeds.append(Seed(len(seeds), case, replies, False, initial=len(seeds) < 10))
        edges = {*range(_COMMON_EDGES), *rng.choices(range(_EDGES), k=20)}
        yield seeds[-1], np.array(sorted(edges), np.uint32)


class _Grown:
    def __init__(self, search: Search, entries: int) -> None:
        self.rng, self.favourites = Random(1), Favourites()
        self.scheduler = build_parts(search, builtin_protocol("ftp"), ()).scheduler
        self._seeds = _made_up_seeds(self.rng)
        for _ in range(entries):
            self.add()

    def add(self) -> None:
        seed, edges = next(self._seeds)
        self.favourites.add(seed, edges)
        self.scheduler.add(seed, None)

    def selection_s(self) -> float:
        """The mean, if every round finds a case, as then the favourites change most."""
        total_s = 0.0
        for _ in range(_SELECTIONS):
            self.add()
            began = perf_counter()
            self.favourites.refresh()
            self.scheduler.choose(self.rng)
            total_s += perf_counter() - began
        return total_s / _SELECTIONS


def _round_s(execs: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        target = histories.build(Path(folder))
        events = histories.campaign(target, PRESETS[Method.AUTO], 1, Limits(execs=execs))
    reports = [each.status for each in events if isinstance(each, Progress)]
    first, last = reports[0], reports[-1]
    return _SHORTEST_ROUND * (last.elapsed_s - first.elapsed_s) / (last.execs - first.execs)


def _grown_with_bytes(search: Search, entries: int) -> tuple[_Grown, int]:
    tracemalloc.start()
    grown = _Grown(search, entries)
    gc.collect()
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return grown, size


def measure(search: Search, entries: int, execs: int) -> dict[str, float]:
    half = _grown_with_bytes(search, entries // 2)[1]
    grown, whole = _grown_with_bytes(search, entries)
    scheduler = grown.scheduler
    return {
        "nodes": scheduler.tree.size if isinstance(scheduler, TreeScheduler) else 0,
        "share": grown.selection_s() / _round_s(execs),
        "bytes": whole / entries,
        "growth": whole / half,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=55_000)
    parser.add_argument("--execs", type=int, default=1500, help="to time a round with")
    parser.add_argument("--method", type=Method, action="append", choices=_METHODS)
    parser.add_argument("--results", type=Path, help="a file that keeps each row as it comes")
    arguments = parser.parse_args()
    saved, entries = Saved(arguments.results), arguments.entries
    print("| Method | Entries | Nodes | Selection / round | Bytes an entry | Memory / at half |")
    print("|---|--:|--:|--:|--:|--:|")
    for method in arguments.method or _METHODS:
        measured = partial(measure, PRESETS[method], entries, arguments.execs)
        row = saved.row(f"{method}/{entries}", measured)
        print(
            f"| `{method}` | {entries:,} | {row['nodes']:,} | {row['share']:.1%} |"
            f" {row['bytes']:,.0f} | {row['growth']:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
