"""Jobs that time the first and last cases of a campaign, and the same cases in a fresh worker."""

from collections import deque
from dataclasses import dataclass
from time import perf_counter
from typing import NamedTuple
from unittest.mock import patch

from backtalk._campaign.calibrate import calibrate
from backtalk._campaign.job import Link
from backtalk._campaign.jobs.fuzz import FuzzJob
from backtalk._model.case import Case
from backtalk._model.events import Entry
from backtalk._model.outcome import Outcome
from backtalk._target.executors.auto import AutoExecutor
from backtalk._target.interface import Server


class Timed(NamedTuple):
    case: Case
    prefix: int
    began_s: float
    ended_s: float


@dataclass(frozen=True)
class TimedCampaign:
    job: FuzzJob
    window: int
    """How many cases to keep from each end."""

    def run(self, server: Server, link: Link) -> dict[str, list[tuple[Case, int, float, float]]]:
        """As plain tuples, since a worker may send no class but backtalk's own."""
        first: list[Timed] = []
        last: deque[Timed] = deque(maxlen=self.window)
        run = AutoExecutor.run

        def timed(executor: AutoExecutor, case: Case, prefix: int = 0) -> Outcome:
            began_s = perf_counter()
            outcome = run(executor, case, prefix)
            last.append(Timed(case, prefix, began_s, perf_counter()))
            if len(first) < self.window:
                first.append(last[-1])
            return outcome

        with patch.object(AutoExecutor, "run", timed):
            self.job.run(server, link)
        return {"first": [each[:] for each in first], "last": [each[:] for each in last]}


@dataclass(frozen=True)
class TimedReplay:
    seeds: list[Entry]
    cases: list[Timed]

    def run(self, server: Server, link: Link) -> float:
        """The seconds that the cases take, in their order and on the same prefixes."""
        seeds = calibrate(server, self.seeds, link.emit).seeds
        executor = server.executor(seeds, link.emit)
        began_s = perf_counter()
        for each in self.cases:
            executor.run(each.case, each.prefix)
        return perf_counter() - began_s
