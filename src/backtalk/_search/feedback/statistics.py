"""Counting the runs and finds of each state and mutation, and the mutants that were valid."""

from collections import Counter
from collections.abc import Mapping
from itertools import pairwise

from backtalk._model.case import Case, Send
from backtalk._model.events import Count, Topic
from backtalk._model.outcome import START, Outcome, State
from backtalk._model.protocol import Protocol
from backtalk._model.roles import Choice
from backtalk._search.feedback.state_machine import StateMachine


class SearchCounters:
    def __init__(self, machine: StateMachine) -> None:
        self._machine = machine
        self.mutants = self.invalid = 0
        self._counts: Counter[Count] = Counter()
        # These are counted only when they are reported, which takes fewer steps in Python.
        self._paths: list[tuple[State, ...]] = []
        self._runs: list[tuple[str, bool]] = []

    def _add(self, topic: Topic, name: str, figure: str, number: int = 1) -> None:
        self._counts[Count(topic, (name,), figure)] += number

    def selected(self, state: State) -> None:
        self._add(Topic.STATE, state, "selections")

    def filtered(self, figures: Mapping[str, int]) -> None:
        for figure, number in figures.items():
            self._counts[Count(Topic.FILTER, (), figure)] += number

    def ran(self, mutation: str, outcome: Outcome, valid: bool) -> None:
        self.mutants += 1
        self.invalid += not valid
        self._paths.append(tuple(outcome.path))
        self._runs.append((mutation, valid))

    def found(self, state: State, mutation: str) -> None:
        self._add(Topic.STATE, state, "finds")
        self._add(Topic.MUTATION, mutation, "finds")

    def take(self) -> Counter[Count]:
        """All since the last call. Only the corpus's states count, which bounds their number."""
        for (mutation, valid), runs in Counter(self._runs).items():
            self._add(Topic.MUTATION, mutation, "execs", runs)
            self._add(Topic.MUTATION, mutation, "invalid", runs * (not valid))
        states, pairs = Counter[State](), Counter[tuple[State, State]]()
        for path, runs in Counter(self._paths).items():
            for state in set(path):
                states[state] += runs
            for pair in set(pairwise((START, *path))):
                pairs[pair] += runs
        for state, runs in states.items():
            if self._machine.has_state(state):
                self._add(Topic.STATE, state, "visits", runs)
        for pair, runs in pairs.items():
            if self._machine.has_transition(pair):
                self._counts[Count(Topic.TRANSITION, pair, "visits")] += runs
        counts, self._counts, self._runs, self._paths = self._counts, Counter(), [], []
        return +counts


def mutated_steps(choice: Choice, case: Case) -> list[int]:
    """The indexes of the steps that the seed lacks; failing those, the first after the prefix."""
    # By identity, which is quick: mutators pass on the very steps that they leave alone.
    unchanged = set(map(id, choice.seed.case[choice.start :]))
    indexes = range(choice.start, len(case))
    return [index for index in indexes if id(case[index]) not in unchanged] or list(indexes[:1])


def is_valid(protocol: Protocol, choice: Choice, case: Case, outcome: Outcome) -> bool:
    """Every mutated request that was sent got a reply, and no reply refused it."""
    start, steps_run = choice.start, outcome.steps_run
    mutated = [start] if len(case) == start + 1 else mutated_steps(choice, case)
    if mutated and mutated[0] >= steps_run:
        return False
    for index in mutated:
        if index >= steps_run:
            break
        states = outcome.exchanges[index + 1].states
        if not (all(map(protocol.accepts, states)) if states else type(case[index]) is not Send):
            return False
    return True
