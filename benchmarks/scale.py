"""What a cluster's coordinator spends on each worker, with simulated workers.

One real worker fuzzes ProFTPD first, and its reports are recorded. Then `backtalk fuzz --cluster`,
its store and a Dask scheduler run as they always do, on test hosts, while one Dask worker
repeats those reports for them all. All figures are CPU time or bytes. Run testbed/prepare.sh first.
"""

import argparse
import os
import pickle
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, partial, reduce
from pathlib import Path
from statistics import mean

if not __package__:  # run as a script
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

from backtalk._campaign.corpus import Corpus
from backtalk._campaign.peers import _unpacked
from backtalk._commands.fuzz import fuzz
from backtalk._commands.observer import Observer
from backtalk._model.errors import SetupError
from backtalk._model.events import Progress, Status
from backtalk._model.settings.search import Search
from backtalk._model.settings.target import Inputs, Limits, Target
from backtalk._model.worker_messages import KeptCase, Report, SharedCase
from backtalk._protocols.registry import protocol_of
from backtalk._search.methods.build import build_parts
from backtalk._store.reader import CampaignReader
from backtalk._workers.coordinator import Coordinator
from backtalk._workers.dask.slot import turn_seconds
from backtalk._workers.handle import WorkerHandle
from benchmarks.saved import Saved
from benchmarks.simulated_workers import SCRIPT_VARIABLE, Script
from testbed import servers
from testbed.dask_hosts import PORT, start_scheduler, start_worker
from testbed.examples import CHECKOUT
from testbed.hosts import Network, Process
from testbed.servers import Subject

_LONGEST_WAIT_S = 1200
_HEADINGS = ("simulated workers", "new cases/s", "in", "out", "CPU", "coordinator", "scheduler")


@dataclass
class Recorder:
    """A pool of one real worker, which keeps all that it reports."""

    subject: Subject
    reports: list[Report] = field(default_factory=list)

    @property
    def target(self) -> Target:
        its = self.subject
        return Target(command=its.command, directory=its.folder, protocol=its.protocol, uid=its.uid)

    @property
    def finds(self) -> list[KeptCase]:
        return [each for each in self.reports if isinstance(each, KeptCase)]

    @property
    def progress(self) -> list[Progress]:
        return [e for e in self.reports if isinstance(e, Progress) and e.status.phase == "fuzzing"]

    def run(self, coordinator: Coordinator, _: Callable[[], bool], leave_out: Path) -> None:
        handle = WorkerHandle(coordinator.join(), leave_out)
        while not handle.has_ended:
            handle.poll(0.1)
            self.reports += handle.batch().reports
            handle.deliver(coordinator.exchange(handle.batch()))
        if handle.error:
            raise handle.error


def record(folder: Path, execs: int) -> Recorder:
    (folder / "proftpd").mkdir()
    recorder = Recorder(servers.proftpd(folder / "proftpd"))
    inputs = Inputs(recorder.target, (recorder.subject.folder / "seeds",))
    limits, observer = Limits(execs=execs), Observer()
    fuzz(inputs, folder / "recorded", limits, 1, observer, pool=recorder)
    return recorder


def measure_intake(recorder: Recorder) -> dict[str, float]:
    """What a worker spends on a case that another has found."""
    sent = [pickle.dumps(SharedCase(find.entry, (), find.outcome)) for find in recorder.finds]
    corpus = Corpus(build_parts(Search(), protocol_of(recorder.target), ()))
    adding_s = ranking_s = 0.0
    for message in sent:
        started = time.thread_time()
        # The Dask worker reads it, and passes it on to the worker's own process.
        entry, _, packed = pickle.loads(pickle.dumps(pickle.loads(message)))
        corpus.add(entry, _unpacked(packed), None)
        added = time.thread_time()
        corpus.favourites.refresh()
        adding_s, ranking_s = adding_s + added - started, ranking_s + time.thread_time() - added
    return {
        "cases": len(sent),
        "bytes": mean(map(len, sent)),
        "adding_ms": 1000 * adding_s / len(sent),
        "ranking_ms": 1000 * ranking_s / len(sent),
    }


def _script(recorder: Recorder, workers: int, finds_per_s: float | None) -> Script:
    if finds_per_s is None:
        return Script([], [Progress(Status())], 0)
    progress = recorder.progress
    reports_per_s = len(progress) / (progress[-1].status.elapsed_s - progress[0].status.elapsed_s)
    size = max(1, round(reports_per_s * turn_seconds(workers)))
    turns = (progress[start : start + size] for start in range(0, len(progress), size))
    merged = [reduce(Progress.followed_by, turn) for turn in turns]
    return Script(recorder.finds, merged, finds_per_s / workers)


def measure_cluster(
    recorder: Recorder, workers: int, finds_per_s: float | None, seconds: float
) -> dict[str, float]:
    """For each second that one worker works. With no `finds_per_s`, the tasks carry nothing."""
    with tempfile.TemporaryDirectory() as name, Network(folder := Path(name)) as network:
        desk, head, nodes = map(network.host, ("desk", "head", "nodes"))
        address, out = f"tcp://{head.address}:{PORT}", folder / "campaign"
        (folder / "script").write_bytes(pickle.dumps(_script(recorder, workers, finds_per_s)))
        environment = {
            SCRIPT_VARIABLE: str(folder / "script"),
            "PYTHONPATH": str(CHECKOUT),
            "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
        }
        scheduler = start_scheduler(head)
        simulating = "--no-nanny", "--preload", "benchmarks.simulated_workers"
        start_worker(
            nodes, address, "--nthreads", str(workers), *simulating, environment=environment
        )
        fuzz = sys.executable, "-m", "backtalk", "fuzz", "-o", out, "--cluster", address
        campaign = desk.start([*fuzz, *recorder.subject.arguments], recorder.subject.folder)

        def spent_after(work_s: float) -> list[float]:
            done_s = _wait_for_work(campaign, out, work_s)
            cpu_ms = (1000 * _cpu_s(each.pid) for each in (campaign, scheduler))
            return [done_s, *cpu_ms, *_bytes_in_and_out(campaign.pid)]

        before = spent_after(2 * workers * turn_seconds(workers))
        after = spent_after(before[0] + workers * seconds)
        campaign.end(signal.SIGKILL)
    work_s, *spent = (late - early for early, late in zip(before, after, strict=True))
    names = "coordinator_ms", "scheduler_ms", "bytes_in", "bytes_out"
    return {name: amount / work_s for name, amount in zip(names, spent, strict=True)}


def _wait_for_work(campaign: Process, out: Path, work_s: float) -> float:
    deadline = time.monotonic() + _LONGEST_WAIT_S
    while campaign.poll() is None and time.monotonic() < deadline:
        try:
            with CampaignReader(out) as store:
                if (done_s := store.status().execs / 1000) >= work_s:
                    return done_s
        except SetupError:  # not made yet
            pass
        time.sleep(0.1)
    sys.exit(f"error: The campaign has stalled or ended:\n{campaign.output}")


def _cpu_s(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _bytes_in_and_out(pid: int) -> tuple[int, int]:
    figures = Path(f"/proc/{pid}/net/dev").read_text().partition("eth0:")[2].split()
    return int(figures[0]), int(figures[8])


def _print_row(cells: Iterable[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, action="append", help="default: 10, 100, 1000")
    parser.add_argument(
        "--finds", type=float, action="append", help="new cases a second, in all (default: 1, 10)"
    )
    parser.add_argument("--seconds", type=float, default=30, help="for each row (default: 30)")
    parser.add_argument("--execs", type=int, default=10_000, help="of the real worker")
    parser.add_argument("--results", type=Path, help="save rows here, and skip those it holds")
    return parser.parse_args()


def main() -> None:
    arguments = _parse_arguments()
    if not servers.INSTRUMENTED_PROFTPD.exists():
        sys.exit("error: Run testbed/prepare.sh first.")
    saved, sizes = Saved(arguments.results), arguments.workers or (10, 100, 1000)
    with tempfile.TemporaryDirectory() as folder:
        recorded = cache(partial(record, Path(folder), arguments.execs))

        def cluster_row(workers: int, finds: float | None) -> dict[str, float]:
            return saved.row(
                f"{workers} workers, {finds} finds, {arguments.seconds:g} s",
                lambda: measure_cluster(recorded(), workers, finds, arguments.seconds),
            )

        intake = saved.row(f"intake, {arguments.execs} execs", lambda: measure_intake(recorded()))
        print(
            "Of {cases:,} real cases, each takes {bytes:,.0f} bytes, and {adding_ms:.2f} ms to take"
            " in. Ranking the corpus anew takes {ranking_ms:.2f} ms.".format(**intake)
        )
        workers = min(100, max(sizes))
        empty = cluster_row(workers, None)
        print(
            "An empty task takes {coordinator_ms:.1f} ms of the coordinator and {scheduler_ms:.1f}"
            " ms of the scheduler, {bytes_in:,.0f} bytes in and {bytes_out:,.0f} out.\n".format(
                **empty
            )
        )
        _print_row(_HEADINGS)
        _print_row(["--:"] * len(_HEADINGS))
        for workers in sizes:
            for finds in arguments.finds or (1, 10):
                row = cluster_row(workers, finds)
                _print_row(
                    [
                        f"{workers:,}",
                        f"{finds:g}",
                        f"{row['bytes_in'] / 1000:.1f} kB",
                        f"{row['bytes_out'] / 1000:.1f} kB",
                        f"{row['coordinator_ms']:.2f} ms",
                        f"{row['coordinator_ms'] * workers / 1000:.0%}",
                        f"{row['scheduler_ms'] * workers / 1000:.0%}",
                    ]
                )


if __name__ == "__main__":
    main()
