"""Adding to a run's reports what only its history and its limits can tell."""

import math
from collections.abc import Iterable
from dataclasses import replace

from backtalk._model.deadline import Deadline
from backtalk._model.events import Progress, Sample, Status
from backtalk._model.settings.target import Limits
from backtalk._search.feedback.growth import Growth


def growth_of(timeline: Iterable[Sample]) -> Growth:
    return Growth(sample.status for sample in timeline)


def with_last_edge(status: Status, growth: Growth) -> Status:
    """Format 3 did not store that time, but its timeline shows it."""
    return replace(status, last_edge_s=status.last_edge_s or growth.last_gain_s)


class Outlook:
    def __init__(self, growth: Growth, limits: Limits) -> None:
        self._growth = growth
        self._execs = limits.execs
        self._deadline = Deadline(limits)
        self._first: Status | None = None

    def completed(self, progress: Progress) -> Progress:
        self._growth.add(status := progress.status)
        left_s = self._left_s(status) if status.phase == "fuzzing" else math.inf
        return replace(
            progress,
            forecast=self._growth.forecast(),
            left_s=max(0, left_s) if left_s < math.inf else None,
        )

    def _left_s(self, status: Status) -> float:
        first = self._first = self._first or status
        self._deadline.begin(first.elapsed_s)
        self._deadline.note_new_edge(status.last_edge_s)
        left_s = self._deadline.at - status.elapsed_s
        if self._execs and (done := status.fuzzing_execs - first.fuzzing_execs):
            each_s = (status.elapsed_s - first.elapsed_s) / done
            return min(left_s, each_s * (self._execs - status.fuzzing_execs))
        return left_s
