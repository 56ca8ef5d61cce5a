"""A coordinator whose workers are only reports that a test writes."""

from array import array
from pathlib import Path

from backtalk._campaign.jobs.fuzz import FuzzJob
from backtalk._model.events import (
    Entry,
    Status,
)
from backtalk._model.settings.search import Search
from backtalk._model.settings.target import Limits
from backtalk._model.settings.workers import WorkerSettings
from backtalk._model.worker_messages import (
    Batch,
    ReadPosition,
)
from backtalk._workers.coordinator import Coordinator
from tests.support import case, target_for

ASAN = ("./server-asan",)


class Team:
    def __init__(self, limits=None, findings=(), earlier=None, folder=Path("/srv"), **workers):
        self.events, self.now = [], 0.0
        job = FuzzJob(
            entries=[Entry(1, case("SEED")), Entry(2, case("OLD"), parent=1, worker=4)],
            findings=list(findings),
            earlier=earlier or Status(),
            limits=limits or Limits(),
            random_seed=1,
        )
        target, roles = (
            target_for("./server", folder),
            WorkerSettings(**workers).roles(Search()),
        )
        self.coordinator = Coordinator(target, job, roles, self.events.append, lambda: self.now)

    def join(self, count):
        return [Worker(self.coordinator) for _ in range(count)]

    def emitted(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def status(self):
        self.coordinator.report(last=True)
        return self.events[-1].status


class Worker:
    def __init__(self, coordinator):
        self.coordinator = coordinator
        self.number, self.target, self.job = coordinator.join()
        self.start, self.cursor = 0, ReadPosition()

    def send(self, *reports):
        update = self.coordinator.exchange(Batch(self.number, self.start, reports, self.cursor))
        self.start, self.cursor = update.received, update.cursor
        return update

    def leave(self):
        self.coordinator.leave(self.number)


def features(*edges):
    return array("I", [edge << 3 for edge in edges]).tobytes()
