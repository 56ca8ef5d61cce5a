"""Choosing a state, and then a seed that reaches it.

A `StatePolicy` chooses the state, and that state's `SeedPool` chooses the seed. The papers' own
policies and pools are in methods/aflnet and methods/satfuzz.
"""

import json
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from random import Random
from typing import Any

from backtalk._model.outcome import START, Outcome, State
from backtalk._model.roles import Choice, Seed

Positions = Callable[[Seed], dict[State, list[int]]]
"""For each state, the lengths of the seed's prefixes that leave the server in it."""


def every_visit(seed: Seed) -> dict[State, list[int]]:
    """Every prefix, even the whole seed. That suits a mutator that can add requests to the end."""
    positions: dict[State, list[int]] = {}
    for length, states in enumerate(seed.replies[: len(seed.replies) - seed.is_final]):
        # An unanswered request leaves no state to aim at.
        if states or not length:
            positions.setdefault(states[-1] if states else START, []).append(length)
    return positions


@dataclass(slots=True)
class Candidate:
    seed: Seed
    positions: list[int]
    found_here: bool
    fuzzed: bool = False


class SeedPool:
    """The seeds that reach one state. This pool takes them in turn."""

    def __init__(self) -> None:
        self._candidates: list[Candidate] = []
        self._turn = self._cycles = 0

    def add(self, candidate: Candidate) -> None:
        self._candidates.append(candidate)

    def choose(self, state: State, rng: Random) -> Choice:
        candidate = self._pick(rng)
        candidate.fuzzed = True
        # A seed may visit the state several times. Try the late visits too: one reply code can
        # stand for many real states, and what made the seed new is mostly at its end.
        positions = candidate.positions
        start = rng.choice((positions[0], positions[-1], rng.choice(positions)))
        return Choice(candidate.seed, start, state)

    def _pick(self, rng: Random) -> Candidate:
        return self._next_of(self._candidates)

    def _next_of(self, candidates: list[Candidate]) -> Candidate:
        if self._turn >= len(candidates):
            self._turn, self._cycles = 0, self._cycles + 1
        self._turn += 1
        return candidates[self._turn - 1]

    def save(self) -> dict[str, object]:
        return {
            "turn": self._turn,
            "cycles": self._cycles,
            "fuzzed": [each.seed.id for each in self._candidates if each.fuzzed],
            "found_here": [each.seed.id for each in self._candidates if each.found_here],
        }

    def restore(self, saved: dict[str, Any]) -> None:
        self._turn, self._cycles = int(saved["turn"]), int(saved["cycles"])
        fuzzed, found_here = set(saved["fuzzed"]), set(saved["found_here"])
        for each in self._candidates:
            each.fuzzed = each.seed.id in fuzzed
            each.found_here |= each.seed.id in found_here


@dataclass
class StateRecord:
    pool: SeedPool
    visits: int = 0
    selections: int = 0
    finds: int = 0


Records = Mapping[State, StateRecord]


class StatePolicy(typing.Protocol):
    progress: list[int]
    """All that must be saved for a resume. It is stored under the name of the policy's class."""

    def choose(self, records: Records, rng: Random) -> State:
        """`records` is in order of discovery."""


class StateScheduler:
    def __init__(
        self,
        policy: StatePolicy,
        new_pool: Callable[[], SeedPool],
        positions: Positions,
        on_seed: Callable[[Seed], None] = lambda seed: None,
    ) -> None:
        self._policy = policy
        self._new_pool = new_pool
        self._positions = positions
        self._on_seed = on_seed
        self._records: dict[State, StateRecord] = {}

    def add(self, seed: Seed, origin: Choice | None) -> None:
        self._on_seed(seed)
        target = origin.target if origin else None
        if isinstance(target, State) and target in self._records:
            self._records[target].finds += 1
        # Even a seed that ends with the greeting must be open to mutation.
        for state, positions in (self._positions(seed) or {START: [0]}).items():
            if state not in self._records:
                self._records[state] = StateRecord(self._new_pool())
            found_here = seed.initial or state == target
            self._records[state].pool.add(Candidate(seed, positions, found_here))

    def choose(self, rng: Random) -> Choice:
        state = self._policy.choose(self._records, rng)
        record = self._records[state]
        record.selections += 1
        return record.pool.choose(state, rng)

    def update(self, choice: Choice, outcome: Outcome) -> None:
        for state in {START, *outcome.path}:
            if record := self._records.get(state):
                record.visits += 1

    def save(self) -> bytes:
        records = {
            state: [each.visits, each.selections, each.finds, each.pool.save()]
            for state, each in self._records.items()
        }
        progress = {type(self._policy).__name__: self._policy.progress}
        return json.dumps({"progress": progress, "states": records}).encode()

    def restore(self, data: bytes) -> None:
        saved = json.loads(data)
        if progress := dict(saved["progress"]).get(type(self._policy).__name__):
            pairs = zip(progress, self._policy.progress, strict=True)
            self._policy.progress = [int(number) for number, _ in pairs]
        for state, (*counts, pool) in dict(saved["states"]).items():
            if record := self._records.get(state):
                record.visits, record.selections, record.finds = map(int, counts)
                record.pool.restore(pool)
