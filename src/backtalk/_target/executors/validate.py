"""Whether a faster executor gives the outcomes that a freshly started server gives."""

from dataclasses import dataclass, field

from backtalk._model.case import Case
from backtalk._model.outcome import Outcome, Verdict
from backtalk._model.roles import Executor
from backtalk._search.feedback.coverage import edges_of
from backtalk._target.executors.restart import RestartExecutor

_MAX_SEEDS = 6
_ATTEMPTS = 3
# Long enough for an event loop's tick, whose edges would else show on a parked server only.
_PAUSE_S = 0.03
# A server that lives on runs some code for its first clients only.
_FIRST_USE_SHARE = 0.1


def behaviour(outcome: Outcome) -> tuple[object, ...]:
    return outcome.verdict, *(exchange.states for exchange in outcome.exchanges)


@dataclass
class _Expected:
    case: Case
    first: Outcome
    behaviours: set[tuple[object, ...]] = field(default_factory=set)


@dataclass
class Differences:
    behaviour: str | None = None
    edges: set[tuple[int, int]] = field(default_factory=set)
    """Each with the number of the run in which it differed."""


class Agreement:
    def __init__(self, restart: RestartExecutor, seeds: list[Case]) -> None:
        self._restart = restart
        self._varying_edges: set[int] = set()
        self.edges_off: dict[str, int] = {}
        """How many differed, for each executor whose replies agreed when it was last tried."""
        sample = seeds[:: -(-len(seeds) // _MAX_SEEDS)]
        self._expected = [run for case in sample if (run := _short_of_failing(restart, case))]
        for expected in self._expected:
            expected.behaviours.add(behaviour(expected.first))

    def objection(self, executor: Executor) -> str | None:
        """Try an executor afresh. Only a difference that lasts counts, and not one of chance."""
        lasting: set[tuple[int, int]] | None = None
        for attempt in range(_ATTEMPTS):
            executor.stop()
            if attempt:
                self._observe(pause_s=0)
                self._observe(pause_s=_PAUSE_S)
            found = self.differences(executor)
            lasting = found.edges if lasting is None else lasting & found.edges
            edges = {edge for _, edge in lasting} - self._varying_edges
            if found.behaviour:
                self.edges_off.pop(executor.name, None)
                continue
            self.edges_off[executor.name] = len(edges)
            if len(edges) <= self._allowance(executor):
                return None
        return found.behaviour or f"its coverage differs from that on restart ({len(edges)} edges)"

    def differences(self, executor: Executor) -> Differences:
        """Every run is compared with `restart`, as state that leaks may change one run only."""
        runs = [
            (expected, prefix)
            for expected in self._expected
            for prefix in sorted({0, len(expected.case) // 2, max(0, len(expected.case) - 1)}) * 2
        ]
        found = Differences()
        for number, (expected, prefix) in enumerate(runs):
            outcome = executor.run(expected.case, prefix)
            if behaviour(outcome) not in expected.behaviours:
                summaries = _summary(outcome), _summary(expected.first)
                found.behaviour = "a seed gave {}, but {} on restart".format(*summaries)
            elif outcome.verdict is Verdict.OK:
                edges = _differing_edges(expected.first, outcome) - self._varying_edges
                found.edges |= {(number, edge) for edge in edges}
        return found

    def _allowance(self, executor: Executor) -> float:
        """How many edges may differ."""
        if not executor.keeps_server:
            return 0
        seen = {edge for each in self._expected for edge in edges_of(each.first.features).tolist()}
        return _FIRST_USE_SHARE * len(seen)

    def _observe(self, pause_s: float) -> None:
        """Learn more of what varies on `restart` itself."""
        for expected in self._expected:
            outcome = self._restart.run_slowly(expected.case, pause_s)
            expected.behaviours.add(behaviour(outcome))
            self._varying_edges |= _differing_edges(expected.first, outcome)


def _short_of_failing(restart: RestartExecutor, case: Case) -> _Expected | None:
    """Each run of a hang takes the timeout. A failure resets the server, which hides leaks."""
    while (outcome := restart.run(case)).verdict in (Verdict.HANG, Verdict.FAILURE):
        if not outcome.steps_run:
            return None if outcome.verdict is Verdict.HANG else _Expected((), outcome)
        case = case[: outcome.steps_run - 1]
    return _Expected(case, outcome)


def _differing_edges(one: Outcome, other: Outcome) -> set[int]:
    return set(edges_of(one.features).tolist()) ^ set(edges_of(other.features).tolist())


def _summary(outcome: Outcome) -> str:
    states = " ".join(outcome.path) or "no reply"
    return states if outcome.verdict is Verdict.OK else f"{states} ({outcome.verdict})"
