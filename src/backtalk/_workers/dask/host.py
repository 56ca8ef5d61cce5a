"""On a Dask worker: the backtalk workers that live on between tasks, each on a lease."""

from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Lock, Thread
from time import monotonic, sleep

from backtalk._model.worker_messages import Batch, Update
from backtalk._workers.coordinator import WorkerSpec
from backtalk._workers.handle import WorkerHandle, wait_for_any

_POLL_S = 0.2
# How long an ended worker's last reports are kept for a coordinator that is out of reach.
_KEEP_REPORTS_S = 600.0


@dataclass(frozen=True, kw_only=True)
class TaskRequest:
    """What one task asks of a worker."""

    seconds: float
    lease_s: float
    """The worker is stopped if no new task has begun so long after this one."""
    update: Update | None = None
    stop: bool = False


@dataclass(frozen=True, kw_only=True)
class TaskResult:
    batch: Batch | None = None
    """None if there is no such worker here any more."""
    has_ended: bool = True
    has_lapsed: bool = False
    is_done: bool = False
    error: Exception | None = None


class _Leased:
    def __init__(self, handle: WorkerHandle, turn: TaskRequest) -> None:
        self._handle = handle
        self._lock = Lock()
        self._ended = Event()
        self._expiry = monotonic() + turn.seconds + turn.lease_s
        self._has_lapsed = False

    def watch(self) -> None:
        """Gather the worker's reports until it ends, or it would block on sending them."""
        handle = self._handle
        try:
            while not handle.has_ended:
                wait_for_any([handle], _POLL_S)
                with self._lock:
                    handle.poll()
                    if not handle.has_ended and monotonic() > self._expiry:
                        self._has_lapsed = True
                        handle.stop()
        finally:
            with self._lock:
                handle.close()
            self._ended.set()

    def take(self, turn: TaskRequest) -> TaskResult:
        handle = self._handle
        with self._lock:
            self._expiry = monotonic() + turn.seconds + turn.lease_s
            if turn.update:
                handle.deliver(turn.update)
            if turn.stop:
                handle.stop()
        self._ended.wait(turn.seconds)
        with self._lock:
            return TaskResult(
                batch=handle.batch(),
                has_ended=handle.has_ended,
                has_lapsed=self._has_lapsed,
                is_done=handle.is_done and not self._has_lapsed,
                error=handle.error,
            )

    def end(self) -> None:
        with self._lock:
            self._expiry = 0.0
        self._ended.wait()


# A global, because Dask's tasks share nothing but the process.
_workers: dict[Hashable, _Leased] = {}


def start(key: Hashable, turn: TaskRequest, spec: WorkerSpec, leave_out: Path) -> TaskResult:
    evict(key)
    _workers[key] = leased = _Leased(WorkerHandle(spec, leave_out), turn)
    Thread(target=_keep, args=(key, leased), name="backtalk-lease", daemon=True).start()
    return leased.take(turn)


def _keep(key: Hashable, leased: _Leased) -> None:
    leased.watch()
    sleep(_KEEP_REPORTS_S)
    if _workers.get(key) is leased:
        _workers.pop(key, None)


def go_on(key: Hashable, turn: TaskRequest) -> TaskResult:
    leased = _workers.get(key)
    return leased.take(turn) if leased else TaskResult()


def evict(key: Hashable) -> None:
    """End a worker that a killed coordinator left. It holds a core, and perhaps the port."""
    if leased := _workers.pop(key, None):
        leased.end()
