"""The big comparison, a part at a time: `backtalk compare` on each server, and the peers' trials.

Trials are kept in FOLDER/SERVER, and parts share them. Run it again to go on, or twice at once,
each under `taskset` on a core of its own. Servers and peers that are not at hand are left out.
testbed/build.sh builds ProFTPD and Exim, with and without `coverage`; testbed/boofuzz.sh installs
boofuzz.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

if not __package__:  # run as a script
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

from backtalk._model.errors import SetupError
from backtalk._report.compare.folder import ComparisonFolder
from benchmarks import aflnet, planted, subjects, tables
from benchmarks.parts import OPTIONS, PARTS, Part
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

    def run_peer(self, name: str, peer: Peer, number: int) -> None:
        slot = self.folder.slots(name, number, self.part.seconds)[-1]
        slot.configuration.mkdir(parents=True, exist_ok=True)
        with slot.claim() as is_ours, tempfile.TemporaryDirectory() as scratch:
            if is_ours and not slot.is_finished:
                print(f"Running trial {slot} on {self.server}.", file=sys.stderr)
                program = self.builds.for_aflnet or self.builds.fuzzed
                run_trial(peer, self.builds.set_up(Path(scratch), program), self.part.seconds, slot)

    def run_ours(self, names: Sequence[str], trials: int) -> None:
        options = [f"--run={name}={self._options_of(name)}" for name in names]
        options += [f"--until-findings={planted.FAULTS}"] * (self.server == "notes")
        # With nothing left to it and nothing finished, `compare` would end in an error.
        if any(self._is_open(name, trials) for name in names):
            self._compare(names, f"--trials={trials}", *options)

    def _is_open(self, name: str, number: int) -> bool:
        slot = self.folder.slots(name, number, self.part.seconds)[-1]
        slot.configuration.mkdir(parents=True, exist_ok=True)
        with slot.claim() as is_free:
            return is_free and not slot.is_finished

    def _options_of(self, name: str) -> str:
        needs_description = self.server == "notes" and name.startswith("spfuzz")
        return OPTIONS[name] + " --spec notes.spec" * needs_description

    def result(self, names: Sequence[str], plot: str) -> tables.Json | None:
        """Of those that have a trial. What has not been measured yet is measured now."""
        seconds, finished = self.part.seconds, self.folder.finished
        names = [n for n in names if any(slot.read().lasted(seconds) for slot in finished(n))]
        options = [f"--plot={self.folder.path / plot}"] * bool(self.builds.coverage)
        return json.loads(self._compare(names, *options)) if names else None

    def _compare(self, names: Sequence[str], *options: str) -> bytes:
        command = [sys.executable, "-m", "backtalk", "compare", str(self.folder.path), "--json"]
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


def _run(benches: Sequence[_Bench], names: Sequence[str], peers: dict[str, Peer]) -> None:
    """A trial of everything at a time, so that an early stop leaves tables without gaps."""
    for number in range(1, benches[0].part.trials + 1):
        for bench in benches:
            print(f"{TITLES[bench.server]}, turn {number}", file=sys.stderr)
            for name in filter(peers.__contains__, names):
                bench.run_peer(name, peers[name], number)
            bench.run_ours([name for name in names if name in OPTIONS], number)


def _report(benches: Sequence[_Bench], part_name: str) -> None:
    results = {}
    for bench in benches:
        title, several = TITLES[bench.server], len(bench.part.tables) > 1
        for names in bench.part.tables:
            if result := bench.result(names, f"{part_name}{f'-{names[0]}' * several}.png"):
                tables.print_coverage(title, result, OPTIONS)
                tables.print_findings(title, result, OPTIONS)
                results[title] = result
    if part_name in ("aflnet", "rates"):
        tables.print_rates(results, "auto")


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
    return given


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
            _run(benches, given.only or part.names, _peers_at_hand(given))
            if not given.measure_later:
                _report(benches, given.part)
        except SetupError as error:
            sys.exit(f"{error.server_output.decode(errors='replace')[-2000:]}error: {error}")


if __name__ == "__main__":
    main()
