"""Whether batches, kept connections and the client in C give what the plain path gives."""

from collections.abc import Sequence

from backtalk._model.case import Case
from backtalk._model.outcome import Outcome
from backtalk._search.feedback.coverage import edges_of
from backtalk._target.executors.snapshot import SnapshotExecutor
from backtalk._target.executors.validate import behaviour
from backtalk._target.server.process import ServerProcess
from backtalk._target.server.upcoming import Upcoming

_ATTEMPTS = 3
# A batch first has to learn where the server waits, with a client and without.
_TEARDOWNS = (False, True, False, False, True)
_REPLIES = -1


def fast_path_objection(
    server: ServerProcess, snapshot: SnapshotExecutor, cases: Sequence[Case]
) -> str | None:
    """A difference must come in the same run of each attempt, or it may be chance."""
    with server.all_edges():
        for case in cases:
            lasting = _differences(server, snapshot, case)
            for _ in range(_ATTEMPTS - 1):
                lasting = lasting and lasting & _differences(server, snapshot, case)
            if lasting:
                has_other_replies = any(edge == _REPLIES for _, edge in lasting)
                return f"a seed {'gets other replies' if has_other_replies else 'runs other code'}"
    return None


def _differences(
    server: ServerProcess, snapshot: SnapshotExecutor, case: Case
) -> set[tuple[int, int]]:
    """Each is the number of a run, and an edge or `_REPLIES`."""
    prefix, found = len(case) // 2, set[tuple[int, int]]()
    snapshot.is_fast = False
    try:
        plain = snapshot.run(case, prefix)
    finally:
        snapshot.is_fast = True
    upcoming = [Upcoming(case, has_teardown) for has_teardown in _TEARDOWNS]
    for run, each in enumerate(upcoming):
        server.upcoming, server.may_skip_teardown = upcoming[run:], not each.has_teardown
        fast = snapshot.run(case, prefix)
        if behaviour(fast) != behaviour(plain):
            found.add((run, _REPLIES))
        missed = _edges(plain) - _edges(fast) if fast.has_teardown else set()
        found |= {(run, edge) for edge in missed | _edges(fast) - _edges(plain)}
    server.upcoming, server.may_skip_teardown = (), False
    return found


def _edges(outcome: Outcome) -> set[int]:
    return set(edges_of(outcome.features).tolist())
