"""Whether `auto` keeps up with the best executor on a server with a large heap.

Each figure is the median rate of real campaigns, from the end of loading. With --no-rewind,
snapshots fork for each case, as they do for such a server before Linux 6.7.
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

from backtalk._store.reader import CampaignReader
from benchmarks.saved import Saved
from testbed.examples import CHECKOUT

_EXECUTORS = "restart", "fork", "reconnect", "snapshot", "auto"
_HEAPS_MB = 200, 1024
_SEED = b"GET one\r\nSET two\r\nGET two\r\nGET three\r\n"


def measure(megabytes: int, options: list[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as temporary:
        folder, compiler = Path(temporary), Path(sys.executable).with_name("backtalk-cc")
        source = CHECKOUT / "tests/programs/heavy.c"
        subprocess.run([compiler, "-O1", source, "-o", folder / "heavy"], check=True)
        (folder / "seed.raw").write_bytes(_SEED)
        command = [sys.executable, "-m", "backtalk", "fuzz", "-p", "lines", "-i", "seed.raw"]
        command += ["-o", "campaign", *options, "--", "./heavy", str(megabytes)]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if result.returncode:
            sys.exit(f"{result.stderr}\nerror: The campaign with {' '.join(options)} failed.")
        with CampaignReader(folder / "campaign") as store:
            last = store.timeline()[-1].status
    return {"execs": last.fuzzing_execs, "executor": last.executor}


def print_row(megabytes: int, trials: dict[str, list[dict[str, Any]]], seconds: float) -> None:
    rates = {name: median(row["execs"] for row in rows) / seconds for name, rows in trials.items()}
    cells = [f"{megabytes:,} MB", *(f"{rate:,.0f}" for rate in rates.values())]
    cells.append(", ".join(sorted({f"`{row['executor']}`" for row in trials["auto"]})))
    auto = rates.pop("auto")
    print(f"| {' | '.join(cells)} | {auto / max(rates.values()):.0%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="for each trial (default: 60)")
    parser.add_argument("--seed", type=int, action="append", help="one a trial (default: 1, 2, 3)")
    parser.add_argument("--megabytes", type=int, action="append", help="default: 200 and 1024")
    parser.add_argument("--executor", action="append", choices=_EXECUTORS[:-1], help="default: all")
    parser.add_argument("--no-rewind", action="store_true", help="as on an older kernel")
    parser.add_argument("--results", type=Path, help="save rows here, and skip those it holds")
    arguments = parser.parse_args()
    saved = Saved(arguments.results)
    executors = [*dict.fromkeys(arguments.executor or _EXECUTORS[:-1]), "auto"]
    names = " | ".join(f"`{name}`" for name in executors)
    print(f"| Heap | {names} | `auto` took | Of the best (target: 80%) |")
    print(f"|--:|{'--:|' * len(executors)}---|--:|")
    for megabytes in arguments.megabytes or _HEAPS_MB:
        trials: dict[str, list[dict[str, Any]]] = {name: [] for name in executors}
        for seed in arguments.seed or (1, 2, 3):
            for name, rows in trials.items():
                options = ["--executor", name, "--time", f"{arguments.seconds:g}"]
                options += ["--seed", str(seed), *["--no-rewind"] * arguments.no_rewind]
                key = f"{megabytes} MB, {' '.join(options)}"
                rows.append(saved.row(key, partial(measure, megabytes, options)))
        print_row(megabytes, trials, arguments.seconds)


if __name__ == "__main__":
    main()
