"""The big comparison, a part at a time: `backtalk compare` on each server, and the peers' trials.

Trials are kept in FOLDER/SERVER, and parts share them. Run it again to go on. With --jobs, each
trial has a core of its own. Servers and peers that are not at hand are left out.
testbed/build.sh builds ProFTPD and Exim, with and without `coverage`; testbed/boofuzz.sh installs
boofuzz.
"""

import argparse
import fcntl
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

if not __package__:  # run as a script
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

from backtalk._model.errors import SetupError
from backtalk._report.compare.folder import ComparisonFolder
from benchmarks import aflnet, known_bugs, planted, subjects, tables
from benchmarks.parts import OPTIONS, OTHER, PARTS, REAL_SERVERS, Part
from benchmarks.peers import Peer, run_trial
from benchmarks.spfuzz_baseline import BOOFUZZ
from benchmarks.subjects import TITLES, Builds


@dataclass(frozen=True)
class _Bench:
    """One part, on one server."""

    part: Part
    server: str
    builds: Builds
    folder: ComparisonFolder
    python: Path = Path(sys.executable)

    def run_peer(self, name: str, peer: Peer, number: int) -> None:
        slot = self.folder.slots(name, number, self.part.seconds)[-1]
        slot.configuration.mkdir(parents=True, exist_ok=True)
        with slot.claim() as is_ours, tempfile.TemporaryDirectory() as scratch:
            if is_ours and not slot.is_finished:
                print(f"Running trial {slot} on {self.server}.", file=sys.stderr)
                program = self.builds.for_aflnet or self.builds.fuzzed
                run_trial(peer, self.builds.set_up(Path(scratch), program), self.part.seconds, slot)

    def run_backtalk(self, name: str, number: int) -> None:
        """A lock of our own, as `compare` ends in an error if another takes its only trial."""
        slot = self.folder.slots(name, number, self.part.seconds)[-1]
        slot.configuration.mkdir(parents=True, exist_ok=True)
        options = [f"--trials={number}", f"--run={name}={self._options_of(name)}"]
        options += [f"--until-findings={planted.FAULTS}"] * self.part.ends_at_all_faults
        with open(slot.configuration / f".turn-{number}", "w") as lock, suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not slot.is_finished:
                self._compare([name], *options)

    def of_other(self, environment: Path) -> "_Bench":
        """Its coverage is left to this backtalk, so that one tool measures all."""
        builds = replace(self.builds, coverage=None)
        return replace(self, builds=builds, python=environment / "bin/python")

    def _options_of(self, name: str) -> str:
        needs_description = self.server == "notes" and name.startswith("spfuzz")
        return OPTIONS["auto" if name == OTHER else name] + " --spec notes.spec" * needs_description

    def result(self, names: Sequence[str], plot: str, jobs: int) -> tables.Json | None:
        """Of those that have a trial. What has not been measured yet is measured now."""
        seconds, finished = self.part.seconds, self.folder.finished
        names = [n for n in names if any(slot.read().lasted(seconds) for slot in finished(n))]
        options = [f"--plot={self.folder.path / plot}"] * bool(self.builds.coverage)
        return json.loads(self._compare(names, f"--jobs={jobs}", *options)) if names else None

    def _compare(self, names: Sequence[str], *options: str) -> bytes:
        command = [str(self.python), "-m", "backtalk", "compare", str(self.folder.path), "--json"]
        command += [f"--time={self.part.seconds}", *(f"--only={name}" for name in names), *options]
        command += [f"--coverage={self.builds.coverage}"] * bool(self.builds.coverage)
        with tempfile.TemporaryDirectory() as scratch:
            subject = self.builds.set_up(Path(scratch), self.builds.fuzzed)
            if self.server == "notes":
                Path(scratch, "notes.spec").write_text(planted.specification())
            done = subprocess.run(
                [*command, *subject.arguments], cwd=scratch, stdout=subprocess.PIPE
            )
        if done.returncode:
            sys.exit(done.returncode)
        return done.stdout


def _peers_at_hand(given: argparse.Namespace) -> dict[str, Peer]:
    peers: dict[str, Peer] = {"boofuzz": planted.Boofuzz()} if BOOFUZZ.exists() else {}
    if given.aflnet:
        peers["AFLNet"] = aflnet.Aflnet(given.aflnet)
        peers["AFLNet-tuned"] = aflnet.Aflnet(given.aflnet, aflnet.TUNED)
    if given.aflnet_timer_fixed:
        peers["AFLNet-timer-fixed"] = aflnet.Aflnet(given.aflnet_timer_fixed, aflnet.TUNED)
        peers["AFLNet-hasty"] = aflnet.Aflnet(given.aflnet_timer_fixed, aflnet.HASTY)
    return peers


def _run(benches: Sequence[_Bench], given: argparse.Namespace) -> None:
    """A trial of everything at a time, so that an early stop leaves tables without gaps."""
    names, peers = given.only or benches[0].part.names, _peers_at_hand(given)
    for number in range(1, benches[0].part.trials + 1):
        for bench in benches:
            print(f"{TITLES[bench.server]}, turn {number}", file=sys.stderr)
            for name in filter(peers.__contains__, names):
                bench.run_peer(name, peers[name], number)
            # In changing order, or with --jobs one of them would tend to keep the same core.
            for name in names if number % 2 else reversed(names):
                if name == OTHER:
                    bench.of_other(given.other).run_backtalk(name, number)
                elif name in OPTIONS:
                    bench.run_backtalk(name, number)


def _run_on_cores(jobs: int) -> None:
    """This command once more on each core. Each passes over the trials that another has begun."""
    command = [sys.executable, *sys.orig_argv[1:], "--jobs=1", "--measure-later"]
    cores = sorted(os.sched_getaffinity(0))[:jobs]
    runs = [subprocess.Popen(["taskset", "-c", str(core), *command]) for core in cores]
    if status := max(abs(each.wait()) for each in runs):
        sys.exit(status)


def _report(benches: Sequence[_Bench], part_name: str, jobs: int) -> None:
    results = {}
    for bench in benches:
        title, several = TITLES[bench.server], len(bench.part.tables) > 1
        for names in bench.part.tables:
            if result := bench.result(names, f"{part_name}{f'-{names[0]}' * several}.png", jobs):
                tables.print_coverage(title, result, OPTIONS)
                if bench.builds.fixed:
                    known_bugs.print_table(title, result, bench.folder, bench.builds)
                else:
                    tables.print_findings(title, result, OPTIONS)
                results[title] = result
    if part_name in ("aflnet", "rates"):
        tables.print_rates(results, "auto")
    if part_name == "speed":
        tables.print_speedups(results, OTHER, "auto", [TITLES[each] for each in REAL_SERVERS])


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, fromfile_prefix_chars="@")
    parts = "; ".join(f"{name}: {part.about}" for name, part in PARTS.items())
    parser.add_argument("part", choices=PARTS, help=parts)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--server", action="append", choices=TITLES, help="default: the part's")
    parser.add_argument("--only", action="append", metavar="NAME", help="run only this one")
    parser.add_argument("--seconds", type=float, help="of a trial (default: the part's)")
    parser.add_argument("--trials", type=int, help="default: the part's; 0 only reports")
    parser.add_argument(
        "--measure-later",
        action="store_true",
        help="leave coverage and the tables to --trials 0, which needs no quiet core",
    )
    parser.add_argument("--jobs", type=int, default=1, help="how many trials run at once")
    parser.add_argument(
        "--other", type=_environment, metavar="VENV", help="one with another backtalk installed"
    )
    parser.add_argument("--aflnet", type=subjects.existing_file, metavar="FILE", help="afl-fuzz")
    parser.add_argument(
        "--aflnet-timer-fixed",
        type=subjects.existing_file,
        metavar="FILE",
        help="an afl-fuzz that waits for more of a reply with select, not with SO_RCVTIMEO",
    )
    subjects.add_options(parser)
    given = parser.parse_args()
    if unknown := set(given.only or ()) - set(names := PARTS[given.part].names):
        parser.error(f"this part has no {unknown.pop()}, but {', '.join(names)}")
    if not 1 <= given.jobs <= (cores := len(os.sched_getaffinity(0))):
        parser.error(f"--jobs must be from 1 to {cores}, as each needs a core")
    if OTHER in (given.only or names) and not given.other and given.trials != 0:
        parser.error("this part needs --other")
    return given


def _environment(text: str) -> Path:
    if not Path(text, "bin/backtalk").is_file():
        raise argparse.ArgumentTypeError(f"{text} is no virtual environment with backtalk")
    return Path(text).absolute()


def main() -> None:
    given = _parse_arguments()
    changes = {"servers": given.server, "seconds": given.seconds, "trials": given.trials}
    part = replace(PARTS[given.part], **{k: v for k, v in changes.items() if v is not None})
    with tempfile.TemporaryDirectory() as scratch:
        benches = [
            _Bench(part, server, builds, ComparisonFolder(given.folder.resolve() / server))
            for server in part.servers
            if (builds := subjects.builds_of(server, given, Path(scratch)))
        ]
        if not benches or (given.server and len(benches) < len(part.servers)):
            sys.exit(f"error: Of {', '.join(part.servers)}, a build is missing. See --help.")
        if given.measure_later:
            benches = [replace(b, builds=replace(b.builds, coverage=None)) for b in benches]
        try:
            if given.jobs > 1:
                _run_on_cores(given.jobs)
            else:
                _run(benches, given)
            if not given.measure_later:
                _report(benches, given.part, given.jobs)
        except SetupError as error:
            sys.exit(f"{error.server_output.decode(errors='replace')[-2000:]}error: {error}")


if __name__ == "__main__":
    main()
