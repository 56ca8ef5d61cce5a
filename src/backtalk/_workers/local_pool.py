"""A campaign's workers as processes on this machine."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic

from backtalk._model.errors import SetupError
from backtalk._model.events import Notice, Progress, Status
from backtalk._model.settings.workers import of_build
from backtalk._target.server.rebuilds import Build, Rebuilt
from backtalk._workers.coordinator import Coordinator, WorkerSpec
from backtalk._workers.handle import WorkerHandle, wait_for_any

_POLL_S = 0.1
_MOST_EARLY_DEATHS = 3
# A worker that has fuzzed for so long did not die of being started.
_SETTLED_S = 30.0


@dataclass(frozen=True)
class LocalPool:
    size: int
    execs: int | None = None
    """Divided among the workers, so that the campaign stops at exactly that many."""

    def run(
        self, coordinator: Coordinator, should_stop: Callable[[], bool], leave_out: Path
    ) -> None:
        _Run(coordinator, should_stop, leave_out).run(self.size, self.execs)


@dataclass
class _Worker:
    handle: WorkerHandle
    spec: WorkerSpec
    early_deaths: int
    status: Status | None = None
    seen_at: float = 0.0
    has_reported: bool = False

    @property
    def execs_left(self) -> int | None:
        share = self.spec.job.limits.execs
        return share and max(0, share - (self.status.fuzzing_execs if self.status else 0))


class _Run:
    def __init__(
        self, coordinator: Coordinator, should_stop: Callable[[], bool], leave_out: Path
    ) -> None:
        self._coordinator = coordinator
        self._should_stop = should_stop
        self._leave_out = leave_out
        self._workers: list[_Worker] = []
        self._error: Exception | None = None
        commands = {role.build or coordinator.target.command for role in coordinator.roles}
        self._builds = {
            each: Build(replace(coordinator.target, command=each, sandbox=False))
            for each in commands
        }
        """The servers' code as it was when the campaign began."""

    def run(self, size: int, execs: int | None) -> None:
        try:
            sharers = size - self._coordinator.other_builds
            for _ in range(size):
                taken = sum(not worker.spec.build for worker in self._workers)
                self._start(execs and max(1, (execs + sharers - 1 - taken) // sharers))
            while self._workers:
                ready = wait_for_any((worker.handle for worker in self._workers), _POLL_S)
                overdue = monotonic() - _POLL_S
                due = [e for e in self._workers if e.handle in ready or e.seen_at < overdue]
                for worker in due:
                    self._serve(worker)
                self._coordinator.report()
        finally:
            for worker in self._workers:
                worker.handle.close()
        if self._error:
            raise self._error

    def _start(self, execs: int | None, early_deaths: int = 0) -> None:
        spec = self._coordinator.join(execs)
        self._workers.append(_Worker(WorkerHandle(spec, self._leave_out), spec, early_deaths))

    def _serve(self, worker: _Worker) -> None:
        handle, is_stopping = worker.handle, bool(self._error) or self._should_stop()
        if is_stopping:
            handle.stop()
        worker.seen_at = monotonic()
        handle.poll()
        batch = handle.batch()
        if batch.reports and not worker.has_reported:
            worker.has_reported = True
            # It has made its sandbox by now, and knows only the build that it found there.
            try:
                self._builds[worker.spec.target.command].check()
            except Rebuilt as error:
                self._error = self._error or of_build(error, worker.spec.build)
                self._workers.remove(worker)
                handle.close()
                return
        handle.deliver(self._coordinator.exchange(batch))
        for report in batch.reports:
            if isinstance(report, Progress):
                worker.status = report.status
        if not handle.has_ended:
            return
        self._workers.remove(worker)
        if handle.is_done:
            self._coordinator.leave(handle.worker)
        elif not is_stopping:
            self._replace(worker)
        # A worker that gives up has said that the campaign stops.
        has_given_up = handle.is_done and worker.execs_left != 0
        if has_given_up or all(each.spec.build for each in self._workers):
            self._coordinator.end()

    def _replace(self, worker: _Worker) -> None:
        error, status = worker.handle.error, worker.status
        deaths = 1 if status and status.elapsed_s > _SETTLED_S else worker.early_deaths + 1
        # An error before the first case would come again, and a bug in backtalk must be seen.
        may_be_passing = isinstance(error, SetupError) and not isinstance(error, Rebuilt)
        if error and not (status and may_be_passing and deaths < _MOST_EARLY_DEATHS):
            build = worker.spec.build
            self._error = of_build(error, build) if isinstance(error, SetupError) else error
        elif deaths == _MOST_EARLY_DEATHS:
            self._error = SetupError(
                f"A worker ended without a word {deaths} times, perhaps killed for lack of memory.",
                "See `dmesg`. The campaign keeps what it had found: --resume it with a lower -j.",
            )
        else:
            self._coordinator.leave(worker.handle.worker)
            if self._coordinator.is_over and not worker.spec.build:
                return
            cause = error.problem if isinstance(error, SetupError) else "It was killed."
            text = f"Worker {worker.handle.worker} has ended, and another takes its place. {cause}"
            self._coordinator.notify(Notice(text, warning=True))
            self._start(1 if worker.execs_left == 0 else worker.execs_left, deaths)
