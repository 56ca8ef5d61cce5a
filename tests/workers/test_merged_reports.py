"""A worker that is asked seldom sends one report of progress, and loses nothing by that."""

import pytest

from backtalk._model.events import Count, Progress, Status, Topic, Transition
from backtalk._model.worker_messages import Covered, ReadPosition, Update
from backtalk._workers.handle import WorkerHandle
from tests.support.coordinator import Team

pytestmark = pytest.mark.live

RUNS = Count(Topic.STATE, ("220",), "runs")


def progress(execs, *labels, **saved):
    return Progress(Status(execs=execs), [Transition("a", "b", labels)], {RUNS: 1}, saved=saved)


def test_progress_is_merged_unless_it_may_have_been_sent(tmp_path):
    handle = WorkerHandle(Team(folder=tmp_path).coordinator.join())
    handle.close()
    handle._gather(progress(1, "X", tree=b"old", filter=b"kept"))
    handle._gather(progress(2, "X", "Y", tree=b"new"))
    (merged,) = handle.batch().reports
    assert (merged.status.execs, merged.counts) == (2, {RUNS: 2})
    assert merged.transitions == [Transition("a", "b", ("X", "Y"))]
    assert merged.saved == {"tree": b"new", "filter": b"kept"}

    later = progress(3), Covered(), progress(4)
    for report in later:
        handle._gather(report)
    assert handle.batch().reports == (merged, *later)
    handle.deliver(Update(4, ReadPosition(), ReadPosition()))
    handle._gather(progress(5))
    assert handle.batch().reports == (progress(5),)
