"""Whether a faster executor gives the outcomes that a freshly started server gives."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from backtalk._model.case import Case
from backtalk._model.events import Entry
from backtalk._model.outcome import Exchange, Outcome, Verdict
from backtalk._model.roles import Executor
from backtalk._model.text import counted, printable
from backtalk._search.feedback.coverage import edges_of
from backtalk._target.executors.restart import RestartExecutor

_MAX_SEEDS = 6
_ATTEMPTS = 3
# Long enough for an event loop's tick, whose edges would otherwise show on a parked server only.
_PAUSE_S = 0.03
# A server that lives on runs some code for its first clients only.
_FIRST_USE_SHARE = 0.1


def behaviour(outcome: Outcome) -> tuple[object, ...]:
    return outcome.verdict, *(exchange.states for exchange in outcome.exchanges)


@dataclass
class _Expected:
    """What `restart` does with one seed."""

    name: str
    case: Case
    first: Outcome
    behaviours: set[tuple[object, ...]] = field(default_factory=set)


@dataclass
class Differences:
    behaviour: str | None = None
    edges: set[tuple[int, int]] = field(default_factory=set)
    """The number of a run, and an edge that differed in it."""


class Agreement:
    def __init__(self, restart: RestartExecutor, seeds: Sequence[Entry]) -> None:
        self._restart = restart
        self._varying_edges: set[int] = set()
        self.edges_off: dict[str, int] = {}
        """How many differed, for each executor whose replies agreed when it was last tried."""
        sample = seeds[:: -(-len(seeds) // _MAX_SEEDS)]
        self._expected = [run for seed in sample if (run := _up_to_failure(restart, seed))]
        for expected in self._expected:
            expected.behaviours.add(behaviour(expected.first))
        self._runs = [
            (expected, prefix)
            for expected in self._expected
            for prefix in sorted({0, len(expected.case) // 2, max(0, len(expected.case) - 1)}) * 2
        ]

    @property
    def harmless_cases(self) -> list[Case]:
        return [each.case for each in self._expected if each.first.verdict is Verdict.OK]

    @property
    def edge_count(self) -> int:
        return len({edge for e in self._expected for edge in edges_of(e.first.features).tolist()})

    def objection(self, executor: Executor) -> str | None:
        """Why an executor is not to be used, if so. A difference must last over several tries."""
        lasting: set[tuple[int, int]] | None = None
        for attempt in range(_ATTEMPTS):
            executor.stop()
            if attempt:
                self.observe(pause_s=0)
                self.observe(pause_s=_PAUSE_S)
            found = self.differences(executor)
            if found.behaviour:
                self.edges_off.pop(executor.name, None)
                continue
            lasting = found.edges if lasting is None else lasting & found.edges
            lasting = {each for each in lasting if each[1] not in self._varying_edges}
            edges = {edge for _, edge in lasting}
            self.edges_off[executor.name] = len(edges)
            if len(edges) <= self._allowance(executor):
                return None
        if found.behaviour or not lasting:
            return found.behaviour
        example = self._step_with(executor, *min(lasting))
        return f"its coverage differs by {counted(len(edges), 'edge')}: {example}"

    def is_silenced_by(self, executor: Executor) -> bool:
        """Whether the server answers some request on `restart`, but none on this executor."""
        was_answered = any(_has_answer(each.first) for each in self._expected)
        return was_answered and not any(_has_answer(executor.run(e.case)) for e in self._expected)

    def _step_with(self, executor: Executor, run: int, edge: int) -> str:
        """Which request an edge belongs to, from shorter cases on the executor that has it."""
        expected, prefix = self._runs[run]
        is_missed = edge in edges_of(expected.first.features)
        if is_missed:
            executor.stop()
            executor = self._restart

        def has_edge(length: int) -> bool:
            outcome = executor.run(expected.case[:length], min(prefix, length))
            return edge in edges_of(outcome.features)

        exchanges = expected.first.exchanges
        number = bisect_left(range(len(exchanges) - 1), True, key=has_edge)
        step = f"{_step_name(number, exchanges[number])} of {expected.name}"
        if is_missed:
            return f"{step} misses code that it runs on restart"
        return f"{step} runs code that it does not run on restart"

    def differences(self, executor: Executor) -> Differences:
        """Every run is compared with `restart`, as state that leaks may change one run only."""
        found = Differences()
        for number, (expected, prefix) in enumerate(self._runs):
            outcome = executor.run(expected.case, prefix)
            if behaviour(outcome) not in expected.behaviours:
                return Differences(_first_difference(expected, outcome))
            if outcome.verdict is Verdict.OK:
                edges = _differing_edges(expected.first, outcome) - self._varying_edges
                found.edges |= {(number, edge) for edge in edges}
        return found

    def difference_on_restart(self) -> str | None:
        """How the replies differ from those that were expected, now that the server is changed."""
        for expected in self._expected:
            if behaviour(outcome := self._restart.run(expected.case)) not in expected.behaviours:
                return _first_difference(expected, outcome)
        return None

    def _allowance(self, executor: Executor) -> float:
        """How many edges may differ."""
        return _FIRST_USE_SHARE * self.edge_count if executor.keeps_server else 0

    def observe(self, pause_s: float) -> None:
        """Learn more of what varies on `restart` itself."""
        for expected in self._expected:
            outcome = self._restart.run_slowly(expected.case, pause_s)
            expected.behaviours.add(behaviour(outcome))
            self._varying_edges |= _differing_edges(expected.first, outcome)


def _up_to_failure(restart: RestartExecutor, seed: Entry) -> _Expected | None:
    """A seed without the steps that hang, which is slow, or fail, which hides leaked state."""
    name, case = f"seed {printable(seed.name) or seed.id}", seed.case
    while (outcome := restart.run(case)).verdict in (Verdict.HANG, Verdict.FAILURE):
        if not outcome.steps_run:
            return None if outcome.verdict is Verdict.HANG else _Expected(name, (), outcome)
        case = case[: outcome.steps_run - 1]
    return _Expected(name, case, outcome)


def _has_answer(outcome: Outcome) -> bool:
    return any(each.states for each in outcome.exchanges[1:])


def _differing_edges(one: Outcome, other: Outcome) -> set[int]:
    return set(edges_of(one.features).tolist()) ^ set(edges_of(other.features).tolist())


def _first_difference(expected: _Expected, outcome: Outcome) -> str:
    """As in "request 2 (STOR) of seed upload got 550, but got 150 226 on restart"."""
    for number, pair in enumerate(zip_longest(outcome.exchanges, expected.first.exchanges)):
        here, on_restart = map(_reply_text, pair)
        if here != on_restart:
            step = _step_name(number, next(each for each in reversed(pair) if each))
            return f"{step} of {expected.name} {here}, but {on_restart} on restart"
    return (
        f'{expected.name} got the same replies, but the verdict "{outcome.verdict}" in place of'
        f' "{expected.first.verdict}" on restart'
    )


def _step_name(number: int, exchange: Exchange) -> str:
    return f"request {number} ({printable(exchange.label)})" if number else "the first connection"


def _reply_text(exchange: Exchange | None) -> str:
    if exchange is None:
        return "was not reached"
    return f"got {printable(' '.join(exchange.states)) or 'no reply'}"
