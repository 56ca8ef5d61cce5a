"""Debian's binaries with traps, against their instrumented builds, and against blind runs.

What each campaign kept is played on a gcov build. `testbed/build.sh NAME` and
`testbed/build.sh NAME coverage` prepare the builds. Trials with different seeds can run at once,
each with a file of its own for --results.
"""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

if not __package__:  # run as a script
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

from backtalk._report.coverage.series import TimedCase, count_job, evaluate, in_batches
from backtalk._store.reader import CampaignReader
from backtalk._workers.process import run_job
from benchmarks.saved import Saved
from testbed.examples import Example
from testbed.targets import target_of

_SERVERS = "proftpd", "exim"
_KINDS = "traps", "instrumented", "blind"
_WARM_UP_S = 10


def measure(name: str, kind: str, seconds: float, seed: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Example(name, stock=kind != "instrumented").set_up(Path(temporary, "fuzzed"))
        output = Path(temporary, "campaign")
        options = ["-o", str(output), "--time", str(seconds), "--seed", str(seed)]
        command = [sys.executable, "-m", "backtalk", "fuzz", *options]
        command += ["--no-tracing"] * (kind == "blind")
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if result.returncode not in (0, 1):
            sys.exit(f"{result.stderr}\nerror: The campaign on {name} failed.")
        with CampaignReader(output) as store:
            entries, timeline = store.entries(), [each.status for each in store.timeline()]
        last = timeline[-1]
        warm = next(e for e in timeline if e.elapsed_s >= timeline[0].elapsed_s + _WARM_UP_S)
        cases = [TimedCase(each.found_s, each.case, each.random_key) for each in entries]
        batches = in_batches(cases, [0, last.elapsed_s])
        target = target_of(Example(name, coverage=True), Path(temporary, "measured"))
        coverage = evaluate(run_job(target, count_job(batches), lambda event: None), batches)
    of_seeds, of_all = (each.totals.branches.covered for each in coverage.series)
    return {
        "gain": of_all - of_seeds,
        "rate": (last.execs - warm.execs) / (last.elapsed_s - warm.elapsed_s),
        "kept": len(entries),
        "executor": last.executor,
    }


def print_table(name: str, trials: dict[str, list[dict[str, Any]]]) -> None:
    print(f"\n| {name} | Branches over the seeds | execs/s after {_WARM_UP_S} s |\n|---|--:|--:|")
    for kind, rows in trials.items():
        cells = (" / ".join(f"{row[key]:,.0f}" for row in rows) for key in ("gain", "rate"))
        print(f"| {kind} | {' | '.join(cells)} |")
    print()
    for key, other, aim in ("gain", "instrumented", 0.85), ("rate", "blind", 0.8):
        if {"traps", other} <= trials.keys():
            ours, theirs = (median(row[key] for row in trials[kind]) for kind in ("traps", other))
            print(f"Median {key} with traps: {ours / theirs:.0%} of {other} (target: {aim:.0%}).")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="for each trial (default: 60)")
    parser.add_argument("--seed", type=int, action="append", help="one a trial (default: 1, 2, 3)")
    parser.add_argument("--server", action="append", choices=_SERVERS, help="default: both")
    parser.add_argument("--kind", action="append", choices=_KINDS, help="default: all")
    parser.add_argument("--results", type=Path, help="save rows here, and skip those it holds")
    arguments = parser.parse_args()
    if arguments.seconds <= _WARM_UP_S + 1:
        parser.error(f"--seconds must be above {_WARM_UP_S + 1}")
    saved = Saved(arguments.results)
    for name in arguments.server or _SERVERS:
        for needed in Example(name), Example(name, coverage=True):
            needed.prepare()
        trials: dict[str, list[dict[str, Any]]] = {kind: [] for kind in arguments.kind or _KINDS}
        for seed in arguments.seed or (1, 2, 3):
            for kind, rows in trials.items():
                key = f"{name}, {kind}, {arguments.seconds:g} s, seed {seed}"
                rows.append(saved.row(key, partial(measure, name, kind, arguments.seconds, seed)))
        print_table(name, trials)


if __name__ == "__main__":
    main()
