"""For tests of the fixed clock and randomness."""

from backtalk._target.executors.fork import ForkExecutor
from backtalk._target.executors.restart import RestartExecutor
from backtalk._target.executors.snapshot import SnapshotExecutor
from tests.support import replies

# The clock catches up with real time after half the timeout, which a loaded machine must not reach.
LONG_TIMEOUTS = {"timeout_s": 60, "startup_s": 60}


def twice_on_each_executor(server, requests):
    answers = []
    for executor in (
        RestartExecutor(server),
        ForkExecutor(server),
        snapshot := SnapshotExecutor(ForkExecutor(server)),
    ):
        answers += [replies(executor.run(requests, 3)) for _ in range(2)]
        executor.stop()
    assert snapshot.cases_resumed == 2, snapshot.obstacle
    return answers
