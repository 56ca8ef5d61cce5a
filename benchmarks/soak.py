"""One long campaign: does anything grow, and does the worker slow down with age?

A rate also falls because later cases are longer. So the campaign's first and last cases are run
again in fresh workers: only what the last ones gain there is decay. The first ones are the control
for a machine whose speed drifts.
"""

import argparse
import os
import sys
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

if not __package__:  # run as a script
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

from backtalk._campaign.jobs.fuzz import FuzzJob
from backtalk._commands.config import Config
from backtalk._commands.options import Options
from backtalk._commands.prepare import prepare
from backtalk._model.events import Event, Notice, Progress, Status
from backtalk._model.settings.target import Limits
from backtalk._store.codec import Settings
from backtalk._store.writer import CampaignWriter
from backtalk._target.server.proc.idleness import descendants
from backtalk._workers.process import run_job
from benchmarks.saved import Saved
from benchmarks.timing import Timed, TimedCampaign, TimedReplay
from testbed.examples import NAMES, Example

_ROWS = 15
_LOOK_EVERY_S = 1


def _look() -> tuple[int, int, float]:
    """Processes, descriptors and megabytes, of backtalk and the server together."""
    processes = descriptors = memory_kb = 0
    for process in {os.getpid(), *descendants(os.getpid())}:
        processes += 1
        with suppress(OSError, IndexError):
            descriptors += len(os.listdir(f"/proc/{process}/fd"))
            sizes = Path(f"/proc/{process}/smaps_rollup").read_text()
            memory_kb += int(sizes.split("\nPss:")[1].split()[0])
    return processes, descriptors, memory_kb * 1024 / 1e6


class Sampler:
    """A look may fall in a case or between two, so a row has the least and most of many."""

    def __init__(self, row_s: float) -> None:
        self.rows: list[str] = []
        self._row_s = row_s
        self._looks: list[tuple[int, int, float]] = []
        self._looked_s = 0.0
        self._before = Status()

    def on_status(self, status: Status) -> None:
        if status.phase != "fuzzing" or status.elapsed_s < self._looked_s + _LOOK_EVERY_S:
            return
        self._looked_s = status.elapsed_s
        self._looks.append(_look())
        if status.elapsed_s >= (len(self.rows) + 1) * self._row_s:
            self.end_row(status)

    def end_row(self, status: Status) -> None:
        if not self._looks:
            return
        rate = (status.execs - self._before.execs) / (status.elapsed_s - self._before.elapsed_s)
        ranges = [f"{min(each):.0f} to {max(each):.0f}" for each in zip(*self._looks, strict=True)]
        cells = (f"{status.elapsed_s / 60:.1f}", *ranges, f"{status.corpus:,}", f"{rate:,.0f}")
        self.rows.append(f"| {' | '.join(cells)} |")
        print(self.rows[-1], file=sys.stderr)
        self._looks, self._before = [], status


def _costs(cases: list[Timed], fresh_s: float) -> dict[str, float]:
    running_s = sum(each.ended_s - each.began_s for each in cases)
    return {
        "count": len(cases),
        "steps": sum(len(each.case) - each.prefix for each in cases),
        "running_s": running_s,
        "between_s": cases[-1].ended_s - cases[0].began_s - running_s,
        "fresh_s": fresh_s,
    }


def measure(example: Example, seconds: float, window: int) -> dict[str, Any]:
    example.prepare()
    sampler = Sampler(seconds / _ROWS)
    with tempfile.TemporaryDirectory() as temporary:
        folder, output = example.set_up(Path(temporary, "server")), Path(temporary, "campaign")
        inputs = Options(config=Config.find(folder)).inputs
        target, seeds, dictionary, _ = prepare(inputs, _show_notice)
        limits = Limits(seconds=seconds)
        job = FuzzJob(entries=seeds, dictionary=dictionary, limits=limits, random_seed=1)
        with CampaignWriter.create(output, Settings(target, dictionary, 1), seeds) as store:

            def on_event(event: Event) -> None:
                store.record(event)
                _show_notice(event)
                if isinstance(event, Progress):
                    sampler.on_status(event.status)

            rows = run_job(target, TimedCampaign(job, window), on_event, leave_out=output)
        ends = {end: list(map(Timed._make, each)) for end, each in rows.items()}
        costs = {
            end: _costs(cases, run_job(target, TimedReplay(seeds, cases), _show_notice))
            for end, cases in ends.items()
        }
    return {"samples": sampler.rows, "costs": costs}


def _show_notice(event: Event) -> None:
    if isinstance(event, Notice):
        print(event.text, file=sys.stderr)


def print_tables(result: dict[str, Any]) -> None:
    print("| Minute | Processes | Descriptors | Memory, MB | Corpus | execs/s |")
    print("|--:|--:|--:|--:|--:|--:|", *result["samples"], sep="\n")
    print("\n| Cases | Steps each | Between cases | In the campaign | In a fresh worker | Ratio |")
    print("|---|--:|--:|--:|--:|--:|")
    for end, cost in result["costs"].items():
        count, names = cost["count"], ("between_s", "running_s", "fresh_s")
        times = " | ".join(f"{cost[name] / count * 1000:.2f} ms" for name in names)
        ratio = cost["running_s"] / cost["fresh_s"]
        print(f"| The {end} {count:,} | {cost['steps'] / count:.1f} | {times} | {ratio:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="default: 30")
    parser.add_argument("--server", action="append", choices=NAMES, help="default: proftpd")
    parser.add_argument("--window", type=int, default=10_000, help="cases timed at each end")
    parser.add_argument(
        "--results",
        type=Path,
        help="save each finished run here, and skip those it holds. An interrupted run starts"
        " again, as a resumed worker is a fresh one",
    )
    arguments = parser.parse_args()

    saved = Saved(arguments.results)
    for name in arguments.server or ["proftpd"]:
        run = partial(measure, Example(name), arguments.minutes * 60, arguments.window)
        print_tables(saved.row(f"{name}, {arguments.minutes:g} minutes", run))


if __name__ == "__main__":
    main()
