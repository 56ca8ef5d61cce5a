"""SPFuzz's comparison on nine commands of ProFTPD: boofuzz, content-only and full, at equal time.

Each fuzzes the same build. What it kept, or for boofuzz all that it sent, is then played on a gcov
build. `examples/run proftpd --prepare`, `testbed/build.sh proftpd coverage` and
`testbed/boofuzz.sh` prepare the three.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, cast

if not __package__:  # run as a script
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

from backtalk._model.case import Case
from backtalk._model.errors import SetupError
from backtalk._model.settings.target import Target
from backtalk._report.coverage.job import CountJob
from backtalk._report.coverage.series import CaseBatch, evaluate
from backtalk._store.reader import CampaignReader
from backtalk._workers.process import run_job
from benchmarks.saved import Saved
from benchmarks.spfuzz_baseline import BOOFUZZ, BoofuzzJob, Sent
from testbed.examples import Example
from testbed.targets import target_of

# Each command's argument, and the command that it follows.
_COMMANDS = {
    "USER": ("tester", ""),
    "PASS": ("secret", "USER"),
    "CWD": ("pub", "PASS"),
    "MKD": ("new", "PASS"),
    "DELE": ("hello.txt", "PASS"),
    "PORT": ("127,0,0,1,160,1", "PASS"),
    "LIST": ("pub", "PORT"),
    "RETR": ("hello.txt", "PORT"),
    "STOR": ("up.txt", "PORT"),
}
_MESSAGE = """\
s_initialize("{verb}")
s_block_start("HEAD")
s_string("{verb}", type="cmd")
s_block_end()
s_delim(" ")
s_block_start("CONTENT")
s_string("{argument}")
s_block_end()
s_static("\\r\\n")
end
session.connect({path})
"""
_METHODS = {"content only": ("--mutator", "spfuzz-content"), "full": ()}
_GRANULARITIES = ("functions", "blocks", "branches")
_FUZZED, _MEASURED = Example("proftpd"), Example("proftpd", coverage=True)


def _specification() -> str:
    def message(verb: str, argument: str, after: str) -> str:
        path = ", ".join(f's_get("{each}")' for each in (after, verb) if each)
        return _MESSAGE.format(verb=verb, argument=argument, path=path)

    return "\n".join(message(verb, *rest) for verb, rest in _COMMANDS.items())


def _run_backtalk(target: Target, output: Path, *options: object) -> tuple[list[Case], int]:
    (spec := output.with_name("ftp.spec")).write_text(_specification())
    options += ("--method", "spfuzz", "--spec", spec, "-p", "ftp", "--uid", target.uid)
    (target.directory / "backtalk.toml").unlink()  # its seeds hold other commands
    command = [sys.executable, "-m", "backtalk", "fuzz", "-o", output, *options, "--"]
    result = subprocess.run(
        [*map(str, command), *target.command], cwd=target.directory, capture_output=True, text=True
    )
    if result.returncode > 1:
        sys.exit(result.stderr)
    with CampaignReader(output) as store:
        return [entry.case for entry in store.entries()], store.status().execs


def measure(fuzzer: str, seconds: float, seed: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        folder, row = Path(name), dict[str, Any]()
        target = target_of(_FUZZED, folder / "fuzzed")
        played: Iterable[Case]
        if fuzzer == "boofuzz":
            sent, row["first_pass"] = run_job(
                target, BoofuzzJob(_COMMANDS, seconds), lambda event: None
            )
            played, row["execs"] = Sent(sent), len(sent)
        else:
            options = ("--time", seconds, "--seed", seed, *_METHODS[fuzzer])
            played, row["execs"] = _run_backtalk(target, folder / "campaign", *options)
        cases, report = cast(list[Case], played), partial(print, file=sys.stderr)
        counted = run_job(target_of(_MEASURED, folder / "measured"), CountJob([cases]), report)
        coverage = evaluate(counted, [CaseBatch(seconds, cases)])
    shares = coverage.named(coverage.totals)
    return row | {each: shares[each].percent for each in _GRANULARITIES}


def gain(row: dict[str, Any], baseline: dict[str, Any]) -> float:
    """Of the sum of the three percentages. The paper's mean is closest to this reading."""
    ours, theirs = (sum(float(each[key]) for key in _GRANULARITIES) for each in (row, baseline))
    return ours / theirs - 1


def print_table(rows: dict[str, dict[str, Any]]) -> None:
    print("| | Cases | Functions | Blocks | Branches | Gain over boofuzz |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, row in rows.items():
        shares = " | ".join(f"{row[each]:.2f}%" for each in _GRANULARITIES)
        print(f"| {name} | {row['execs']:,} | {shares} | {gain(row, rows['boofuzz']):+.1%} |")
    print(f"\nboofuzz would need {rows['boofuzz']['first_pass']:,} cases to try all its strings.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="for each row (default: 600)")
    parser.add_argument("--seed", type=int, default=1, help="backtalk's; boofuzz has none")
    parser.add_argument("--results", type=Path, help="save rows here, and skip those it holds")
    arguments = parser.parse_args()
    for needed in (BOOFUZZ, _FUZZED.installation, _MEASURED.installation):
        if not needed.exists():
            sys.exit(f"error: There is no {needed}. See --help for how to prepare it.")
    saved, rows = Saved(arguments.results), {}
    for fuzzer in ("boofuzz", *_METHODS):
        seed = 0 if fuzzer == "boofuzz" else arguments.seed
        key = f"{fuzzer}, {arguments.seconds:g} s" + f", seed {seed}" * bool(seed)
        try:
            rows[fuzzer] = saved.row(key, partial(measure, fuzzer, arguments.seconds, seed))
        except SetupError as error:
            sys.exit(f"{error.server_output.decode(errors='replace')}error: {error}")
    print_table(rows)


if __name__ == "__main__":
    main()
