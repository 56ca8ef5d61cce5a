from types import SimpleNamespace

import pytest

from backtalk._target.server.process import ServerProcess

RUNS_AGAIN = SimpleNamespace(blocked_call=lambda: None)


@pytest.mark.parametrize("sleepers", [[], [RUNS_AGAIN]])
def test_a_sleep_that_ends_by_itself_counts_as_ended(sleepers):
    tasks = SimpleNamespace(sleepers=lambda: sleepers)
    server = SimpleNamespace(_shortens_sleeps=True, tasks=tasks, pausing_tasks=list)
    server.adjustments = SimpleNamespace(advance_stamps=lambda: None)
    assert ServerProcess.wake_sleepers(server)
    assert ServerProcess.wake_sleepers(server, was_sleeping=False) == bool(sleepers)
