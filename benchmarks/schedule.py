"""Keeping every core busy with a trial of its own, until none is left."""

import multiprocessing
import os
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from backtalk._model.errors import SetupError
from benchmarks.cells import Cell
from benchmarks.results import Results
from benchmarks.subjects import Builds
from benchmarks.trial import Trial

_MOST_OVERTIME_S = 300


class Task(NamedTuple):
    cell: Cell
    number: int


class _Running(NamedTuple):
    process: BaseProcess
    cores: set[int]
    started: float


@dataclass
class Schedule:
    results: Results
    builds: Builds
    origin: str
    scratch: Path
    """The caller removes it, as a trial that is killed cannot."""
    failed: list[Task] = field(default_factory=list)
    _running: dict[Task, _Running] = field(default_factory=dict)

    def run(self, tasks: Sequence[Task]) -> None:
        """In their order. A cell that has failed gets no further trial."""
        waiting = [each for each in tasks if not self.results.file_of(*each).exists()]
        try:
            while waiting or self._running:
                if task := self._next(waiting):
                    minutes = self.minutes_for([*waiting, *self._running])
                    print(f"{minutes:.0f} min left: {self._name(task)}", file=sys.stderr)
                    waiting.remove(task)
                    self._start(task)
                else:
                    self._reap()
                    waiting = [e for e in waiting if all(e.cell != f.cell for f in self.failed)]
        finally:
            for running in self._running.values():
                _end(running.process)

    def minutes_for(self, tasks: Sequence[Task]) -> float:
        def left_s(task: Task) -> float:
            took = [each.took_s for each in self.results.of(task.cell)]
            whole_s = mean(took) if took else task.cell.scaled(self.results.scale).guessed_s
            running = self._running.get(task)
            return max(0, whole_s - (time.monotonic() - running.started if running else 0))

        return sum(left_s(e) * e.cell.cores for e in tasks) / len(os.sched_getaffinity(0)) / 60

    def _name(self, task: Task) -> str:
        return str(self.results.file_of(*task).relative_to(self.results.path).with_suffix(""))

    def _free_cores(self) -> list[int]:
        return sorted(
            os.sched_getaffinity(0).difference(*(e.cores for e in self._running.values()))
        )

    def _next(self, waiting: Sequence[Task]) -> Task | None:
        """A cell runs one trial at a time, as `backtalk compare` would take up any earlier one."""
        busy = {each.cell for each in self._running}
        task = next((each for each in waiting if each.cell not in busy), None)
        return task if task and task.cell.cores <= len(self._free_cores()) else None

    def _start(self, task: Task) -> None:
        cores = set(self._free_cores()[: task.cell.cores])
        process = multiprocessing.get_context("fork").Process(target=self._do, args=(task, cores))
        process.start()
        self._running[task] = _Running(process, cores, time.monotonic())

    def _reap(self) -> None:
        wait([each.process.sentinel for each in self._running.values()], timeout=10)
        for task, (process, _, started) in list(self._running.items()):
            limit_s = task.cell.scaled(self.results.scale).guessed_s + _MOST_OVERTIME_S
            if process.is_alive() and time.monotonic() < started + limit_s:
                continue
            _end(process)
            del self._running[task]
            if not (file := self.results.file_of(*task)).exists():
                self.failed.append(task)
                print(f"error: A trial failed. See {file.with_suffix('.log')}.", file=sys.stderr)

    def _do(self, task: Task, cores: set[int]) -> None:
        os.setsid()
        os.sched_setaffinity(0, cores)
        (cell, number), started = task, time.monotonic()
        (folder := self.results.folder_of(cell)).mkdir(parents=True, exist_ok=True)
        with open(folder / f"{number}.log", "wb") as log:
            for stream in 1, 2:
                os.dup2(log.fileno(), stream)
        with tempfile.TemporaryDirectory(dir=self.scratch) as scratch:
            scaled = cell.scaled(self.results.scale)
            try:
                result = Trial(scaled, number, self.builds, folder, Path(scratch)).run()
            except SetupError as error:
                sys.exit(f"{error.server_output.decode(errors='replace')}\nerror: {error}")
        result.took_s, result.origin = time.monotonic() - started, self.origin
        self.results.save(cell, number, result)


def _end(process: BaseProcess) -> None:
    """With its fuzzer. A sandbox ends by itself once its owner is gone."""
    if process.pid and process.is_alive():
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
    process.join()
