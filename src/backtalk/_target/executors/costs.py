"""What a case costs on an executor over a whole campaign, from a short trial on the seeds."""

from collections.abc import Sequence
from statistics import fmean
from time import perf_counter

from backtalk._model.case import Case
from backtalk._model.outcome import Outcome
from backtalk._model.roles import Executor
from backtalk._target.executors.reconnect import CASES_FOR_EACH_START
from backtalk._target.server.process import ServerProcess

_MAX_CASES = 3
# The least of their times counts, as other work on the machine only ever adds to a time.
_REPEATS = 4
# A slow snapshot is used for 1,024 cases. It also costs a whole run, by which it is checked.
_CASES_FOR_EACH_PREFIX = 680

# For a run that must repeat. A fork copies page tables, and a start fills the pages too.
_CASE_S, _FORK_S_PER_MB, _START_S_PER_MB = 2e-4, 2e-5, 5e-4


class Costs:
    """Without `by_clock`, forks and starts are counted, and priced by the server's size."""

    def __init__(self, server: ServerProcess, cases: Sequence[Case], by_clock: bool) -> None:
        self._server = server
        self._cases = cases[:_MAX_CASES]
        self._by_clock = by_clock

    def case_s(self, executor: Executor) -> float:
        """With its share of the snapshots or of the restarts. 0 if no case can be tried."""
        if not self._cases:
            return 0
        with self._server.all_edges():
            # Until the block ends, cases run as most mutants do: with no trap and no teardown.
            self._server.known_edges = lambda edges: b"\xff" * len(edges)
            self._server.may_skip_teardown = True
            if executor.keeps_server:
                executor.stop()
            first_s = self._run_s(executor, ())
            start_s = first_s / CASES_FOR_EACH_START if executor.keeps_server else 0
            return start_s + fmean(self._round_s(executor, case) for case in self._cases)

    def _round_s(self, executor: Executor, case: Case) -> float:
        first_s, *later_s = (self._run_s(executor, case) for _ in range(1 + _REPEATS))
        return min(later_s) + (first_s / _CASES_FOR_EACH_PREFIX if executor.skips_prefix else 0)

    def _run_s(self, executor: Executor, case: Case) -> float:
        return self.run(executor, case, len(case) // 2)[1]

    def run(self, executor: Executor, case: Case, prefix: int) -> tuple[Outcome, float]:
        """The outcome, and what it has cost."""
        server = self._server
        began, process = perf_counter(), server.service.process
        outcome = executor.run(case, prefix)
        if self._by_clock:
            return outcome, perf_counter() - began
        if server.service.process == process:
            return outcome, _CASE_S
        s_per_mb = _FORK_S_PER_MB if executor.forks_server else _START_S_PER_MB
        return outcome, _CASE_S + s_per_mb * server.baseline.size_mb
