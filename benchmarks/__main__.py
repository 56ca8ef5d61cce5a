"""Runs the trials of docs/benchmarks.md and docs/internals/speed.md, and prints their tables.

One trial runs on each core. Each finished trial is kept in FOLDER, so the same command goes on
where it was stopped. Cells whose builds are not at hand are left out. `testbed/build.sh NAME`
builds proftpd, exim and openssh, and with `coverage` after NAME, the first two for gcov.
testbed/boofuzz.sh installs boofuzz. Options can be given in a file, one on each line, as @FILE.
"""

import argparse
import fcntl
import os
import platform
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from benchmarks import subjects
from benchmarks.parts import PARTS, USUAL_PARTS, Part
from benchmarks.results import Results
from benchmarks.schedule import Schedule, Task
from testbed.examples import CHECKOUT


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, fromfile_prefix_chars="@", allow_abbrev=False
    )
    add = parser.add_argument
    add("folder", type=Path, metavar="FOLDER")
    add("--part", action="append", choices=PARTS, help="repeatable; default: all but soak")
    add("--only", type=re.compile, default="", metavar="REGEX", help="run only these cells")
    add("--trials", type=int, default=3, metavar="N", help="for each cell; default: 3")
    add("--scale", type=float, default=1, metavar="X", help="times the length of every trial")
    add("--tables", action="store_true", help="run nothing, and print what FOLDER holds")
    subjects.add_options(parser)
    given = parser.parse_args()
    if not (given.trials > 0 and 0 < given.scale <= 1000):
        parser.error("--trials must be above 0, and --scale between 0 and 1000")
    return given


def _origin() -> str:
    describe = ["git", "describe", "--always", "--dirty"]
    commit = subprocess.run(describe, cwd=CHECKOUT, capture_output=True, text=True).stdout.strip()
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"Commit {commit or 'unknown'}, on {len(os.sched_getaffinity(0))} of {os.cpu_count()} cores"
        f" ({model[1] if model else platform.machine()}), Linux {platform.release()},"
        f" {platform.freedesktop_os_release()['PRETTY_NAME']}, Python {platform.python_version()}"
    )


def _tasks(parts: Sequence[Part], given: argparse.Namespace, builds: subjects.Builds) -> list[Task]:
    """Part by part, and in each, all first trials before any second."""
    every = dict.fromkeys(
        Task(cell, number)
        for part in parts
        for number in range(1, (part.most_trials or given.trials) + 1)
        for cell in part.cells
        if given.only.search(cell.name)
    )
    cores = len(os.sched_getaffinity(0))
    tasks = [each for each in every if builds.can_run(each.cell) and each.cell.cores <= cores]
    if missing := sorted({each.cell.name for each in every.keys() - tasks}):
        print(f"Left out, for want of a build or a core: {', '.join(missing)}", file=sys.stderr)
    return tasks


def _run(parts: Sequence[Part], given: argparse.Namespace, results: Results) -> bool:
    """Whether every trial is finished."""
    builds = subjects.at_hand(given)
    if not (tasks := _tasks(parts, given, builds)):
        sys.exit("error: There is no trial to run. See --help for the builds.")
    results.path.mkdir(parents=True, exist_ok=True)
    with open(results.path / ".lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            sys.exit(f"error: Trials are running in {results.path}. --tables shows the finished.")
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt), tempfile.TemporaryDirectory() as scratch:
            Schedule(results, builds, _origin(), Path(scratch)).run(tasks)
    return all(results.file_of(*each).exists() for each in tasks)


def _print_page(parts: Sequence[Part], results: Results) -> None:
    cells = {cell for part in parts for cell in part.cells}
    origins = sorted({f"{each.origin}." for cell in cells for each in results.of(cell)})
    blocks = origins or [f"There is no finished trial in {results.path}."]
    blocks.append(
        "A figure is the median of the trials, with the lowest and the highest in brackets."
        " A lead is the median of the server's first row, over that of this row."
    )
    if results.scale != 1:
        blocks.append(f"The lengths in the tables' titles were multiplied by {results.scale:g}.")
    for part in parts:
        if tables := [block for table in part.tables for block in table.render(results)]:
            blocks += [f"## {part.heading}", *tables]
    print(*blocks, sep="\n\n")


def main() -> None:
    given = _parse_arguments()
    parts = [part for name, part in PARTS.items() if name in (given.part or USUAL_PARTS)]
    results = Results(given.folder.resolve(), given.trials, given.scale)
    is_complete = given.tables or _run(parts, given, results)
    _print_page(parts, results)
    if not is_complete:
        sys.exit("error: Some trials are not finished. The same command runs those.")


if __name__ == "__main__":
    main()
