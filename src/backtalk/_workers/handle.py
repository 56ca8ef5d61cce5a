"""One worker of several, seen from the process that started it. No call waits for the worker."""

import socket
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import wait
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from time import monotonic

from backtalk._model.events import Progress
from backtalk._model.worker_messages import Batch, Instruction, ReadPosition, Report, Update
from backtalk._workers.coordinator import WorkerSpec
from backtalk._workers.process import (
    TIME_TO_STOP_S,
    Done,
    Failed,
    assignment_for,
    receive,
    start_worker,
)

_CLOSED = object()


class WorkerHandle:
    """It keeps each report until an update says that the coordinator has it.

    The worker goes on between calls, until its socket is full. It ends with this process.
    """

    def __init__(self, spec: WorkerSpec, leave_out: Path | None = None) -> None:
        self.worker = spec.worker
        self.has_ended = False
        self.is_done = False
        """It ended of its own accord, and with no error."""
        self.error: Exception | None = None
        self._start, self._cursor, self._instruction = 0, ReadPosition(), Instruction.FUZZ
        self._reports: list[Report] = []
        self._batched = 0
        self._stop_by: float | None = None
        self._watchdog, self._connection = start_worker()
        self.pid = self._watchdog.pid
        # A thread sends, or both sides would block once both socket buffers were full.
        self._outbox: SimpleQueue[object] = SimpleQueue()
        self._sender = Thread(target=self._send_all, daemon=True)
        self._outbox.put(assignment_for(spec.target, leave_out))
        self._outbox.put(spec.job)
        self._sender.start()

    def _send_all(self) -> None:
        with suppress(OSError):
            while (message := self._outbox.get()) is not _CLOSED:
                self._connection.send(message)

    def fileno(self) -> int:
        return self._connection.fileno()

    def poll(self, timeout_s: float = 0.0) -> None:
        """Gather what the worker has sent, waiting up to so long for the first of it."""
        try:
            while not self.has_ended and self._connection.poll(timeout_s):
                timeout_s = 0.0
                message = receive(self._connection)
                if isinstance(message, Done | Failed):
                    self.is_done = isinstance(message, Done)
                    self.error = message.error if isinstance(message, Failed) else None
                    self.close()
                else:
                    self._gather(message)
        except (EOFError, OSError):
            self.close()
        if self._stop_by is not None and monotonic() > self._stop_by:
            self.close()

    def _gather(self, report: Report) -> None:
        """Successive progress reports are merged, so a late batch is no larger."""
        is_unsent = self._start + len(self._reports) > self._batched
        last = self._reports[-1] if is_unsent else None
        if isinstance(report, Progress) and isinstance(last, Progress):
            self._reports[-1] = last.followed_by(report)
        else:
            self._reports.append(report)

    def batch(self) -> Batch:
        """All that has been gathered, and is not known to have arrived. Also after the end."""
        self._batched = self._start + len(self._reports)
        return Batch(self.worker, self._start, tuple(self._reports), self._cursor)

    def deliver(self, update: Update) -> None:
        """An update that comes twice, or out of order, is ignored."""
        if update.received > self._start:
            del self._reports[: update.received - self._start]
            self._start = update.received
        if update.since != self._cursor:
            return
        if self._instruction is Instruction.FINISH:
            update = replace(update, instruction=Instruction.FINISH)
        if update.shared or update.assignments or update.instruction is not self._instruction:
            self._outbox.put(update)
        self._cursor, self._instruction = update.cursor, update.instruction

    def stop(self) -> None:
        """Ask it to report and end. If it has not within three seconds, `poll` ends it."""
        if self._stop_by is None:
            self._stop_by = monotonic() + TIME_TO_STOP_S
            self._outbox.put(None)

    def close(self) -> None:
        """When this returns, the worker and its server are gone."""
        if self.has_ended:
            return
        self.has_ended = True
        self._outbox.put(_CLOSED)
        with socket.fromfd(self.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as ours:
            ours.shutdown(socket.SHUT_RDWR)
        self._sender.join()
        self._connection.close()
        self._watchdog.wait()


def wait_for_any(handles: Iterable[WorkerHandle], timeout_s: float) -> list[WorkerHandle]:
    """Returns those that have sent something."""
    living = {handle.fileno(): handle for handle in handles if not handle.has_ended}
    ready = set(wait(list(living), timeout_s))
    return [handle for fd, handle in living.items() if fd in ready]
