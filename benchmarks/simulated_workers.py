"""For `dask worker --preload`: workers that run no server, and repeat what a real one reported.

Each of their reports of progress counts a millisecond of simulated work as an execution.
"""

import asyncio
import os
import pickle
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from itertools import count, cycle
from pathlib import Path
from typing import TypeVar

from distributed import Worker

from backtalk._model.case import Message, Send
from backtalk._model.events import Progress, Status
from backtalk._model.worker_messages import (
    FIRST_PROVISIONAL_ID,
    Batch,
    KeptCase,
    ReadPosition,
    Report,
)
from backtalk._workers.coordinator import WorkerSpec
from backtalk._workers.dask import host, host_check
from backtalk._workers.dask.slot import turn_seconds

T = TypeVar("T")

SCRIPT_VARIABLE = "SIMULATION_SCRIPT"
_UNUSED_FEATURE = 1 << 30


@dataclass(frozen=True)
class Script:
    finds: list[KeptCase]
    progress: list[Progress]
    """Each for the length of a task."""
    finds_per_worker_s: float


class _Simulation:
    def __init__(self, script: Script) -> None:
        self._script = script
        self._finds, self._progress = cycle(script.finds), cycle(script.progress)
        self._numbers = count()
        self._finds_due = 0.0
        self._last: dict[Hashable, tuple[Batch, Status]] = {}

    def start(
        self, key: Hashable, turn: host.TaskRequest, spec: WorkerSpec, _: Path
    ) -> host.TaskResult:
        self._last[key] = Batch(spec.worker, 0, (), ReadPosition()), Status(phase="fuzzing")
        return self.go_on(key, turn)

    def go_on(self, key: Hashable, turn: host.TaskRequest) -> host.TaskResult:
        if turn.stop:
            return host.TaskResult(batch=self._last[key][0])
        batch, status = self._last[key]
        status = replace(status, execs=status.execs + round(1000 * turn.seconds))
        if turn.update:
            batch = replace(batch, start=turn.update.received, cursor=turn.update.cursor)
        batch = replace(batch, reports=tuple(self._reports(status, turn.seconds)))
        self._last[key] = batch, status
        return host.TaskResult(batch=batch, has_ended=False)

    def _reports(self, status: Status, seconds: float) -> Iterator[Report]:
        self._finds_due += seconds * self._script.finds_per_worker_s
        while self._finds_due >= 1:
            self._finds_due -= 1
            yield self._new_find()
        yield replace(next(self._progress), status=status, replies={}, saved={})

    def _new_find(self) -> KeptCase:
        """With a step and a feature of its own, or the coordinator would drop it as known."""
        find, number = next(self._finds), next(self._numbers)
        case = (*find.entry.case, Send(Message.of(b"%d" % number)))
        entry = replace(find.entry, id=FIRST_PROVISIONAL_ID + number, case=case, parent=1)
        feature = (_UNUSED_FEATURE + number).to_bytes(4, "little")
        return replace(find, entry=entry, features=feature)


class _AfterATurn(Executor):
    """In place of threads that sleep, as a thousand would only fight over Python's lock."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def submit(self, fn: Callable[..., T], /, *args: object, **kwargs: object) -> Future[T]:
        future = Future[T]()
        loop = asyncio.get_running_loop()
        loop.call_later(self._seconds, lambda: future.set_result(fn(*args, **kwargs)))
        return future


def dask_setup(worker: Worker) -> None:
    worker.executors["default"] = _AfterATurn(turn_seconds(worker.state.nthreads))
    simulation = _Simulation(pickle.loads(Path(os.environ[SCRIPT_VARIABLE]).read_bytes()))
    vars(host).update(start=simulation.start, go_on=simulation.go_on)
    vars(host_check).update(try_out=lambda *_: [])
