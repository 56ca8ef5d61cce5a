"""Executions and edges of one worker against several, on ProFTPD.

Every row is a real campaign from the same seeds, run alone, and the numbers of workers take turns.
It needs as many idle cores as workers. `make test-servers` prepares ProFTPD.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

if not __package__:  # run as a script
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

from backtalk._store.reader import CampaignReader
from backtalk._target.sandbox.cores import usable_cores
from benchmarks.saved import Saved
from testbed import servers

Row = dict[str, Any]
_COLUMNS = {
    "execs": ("executions", ",.0f"),
    "mutants": ("mutants", ",.0f"),
    "edges": ("edges", ",.0f"),
    "corpus": ("corpus", ",.0f"),
    "own_share": ("the command's own CPU", ".1%"),
}


def measure(jobs: int, seconds: float, seed: int) -> Row:
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile("w+") as log:
        subject = servers.proftpd(Path(name))
        folder = subject.folder / "campaign"
        options = "-o", folder, "-j", jobs, "--time", seconds, "--seed", seed
        command = [sys.executable, "-m", "backtalk", "fuzz", *map(str, options), *subject.arguments]
        with subprocess.Popen(command, cwd=subject.folder, stdout=log, stderr=log) as fuzzer:
            own_s = _own_cpu_s(fuzzer.pid)
        if fuzzer.returncode not in (0, 1):
            log.seek(0)
            sys.exit(log.read())
        with CampaignReader(folder) as store:
            status = store.status()
    return vars(status) | {"own_share": own_s / status.elapsed_s}


def _own_cpu_s(process: int) -> float:
    """Wait for it to end. The time is without its workers'."""
    os.waitid(os.P_PID, process, os.WEXITED | os.WNOWAIT)
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def print_table(rows: dict[int, list[Row]]) -> None:
    headings = [heading for heading, _ in _COLUMNS.values()]
    print("|", " | ".join(["workers", *headings, "executions against one", "by trial"]), "|")
    print("|--:" * (len(headings) + 3) + "|")
    for jobs, trials in rows.items():
        medians = {name: median(row[name] for row in trials) for name in _COLUMNS}
        cells = [format(medians[name], form) for name, (_, form) in _COLUMNS.items()]
        ratio = medians["execs"] / median(row["execs"] for row in rows[1])
        pairs = zip(trials, rows[1], strict=True)
        by_trial = ", ".join(f"{row['execs'] / one['execs']:.2f}" for row, one in pairs)
        print("|", " | ".join([str(jobs), *cells, f"{ratio:.2f}x", by_trial]), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="for each row (default: 60)")
    parser.add_argument("--trials", type=int, default=3, help="to take the median of (default: 3)")
    parser.add_argument("--jobs", type=int, action="append", help="besides 1 (default: 2)")
    parser.add_argument("--results", type=Path, help="save rows here, and skip those it holds")
    arguments = parser.parse_args()
    if not servers.INSTRUMENTED_PROFTPD.exists():
        sys.exit("error: ProFTPD is not built. Run testbed/prepare.sh first.")
    rows: dict[int, list[Row]] = {jobs: [] for jobs in (1, *(arguments.jobs or [2]))}
    if max(rows) > usable_cores():
        print("warning: There are more workers than cores, so no gain can show.", file=sys.stderr)
    saved = Saved(arguments.results)
    for seed in range(1, arguments.trials + 1):
        for jobs, trials in rows.items():
            key = f"-j {jobs}, seed {seed}, {arguments.seconds:g} s"
            trials.append(saved.row(key, partial(measure, jobs, arguments.seconds, seed)))
    print_table(rows)


if __name__ == "__main__":
    main()
