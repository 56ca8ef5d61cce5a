"""Choosing a state and then a seed that reaches it, as AFLNet and SATFuzz do."""

import json
import math
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from random import Random

from backtalk._model.outcome import START, Outcome, State
from backtalk._model.roles import Choice, Seed
from backtalk._search.schedule.seed_pools import Candidate, Positions, SeedPool

_WARM_UP_PASSES = 5
_RANDOM_DRAWS_PER_STATE = 5


def favor_score(visits: int, selections: int, finds: int) -> int:
    """High for a state that is rarely visited or chosen, or has been fruitful."""
    rarity = 2 ** -math.log10(math.log10(visits + 1) * selections + 1)
    return math.ceil(1000 * rarity * 2 ** math.log(finds + 1))


@dataclass
class StateRecord:
    pool: SeedPool
    visits: int = 0
    selections: int = 0
    finds: int = 0


Records = Mapping[State, StateRecord]


class StatePolicy(typing.Protocol):
    progress: list[int]
    """All that it must remember."""

    def choose(self, records: Records, rng: Random) -> State:
        """`records` is in order of discovery."""


class RandomStates:
    def __init__(self) -> None:
        self.progress: list[int] = []

    def choose(self, records: Records, rng: Random) -> State:
        return rng.choice(list(records))


class RoundRobinStates:
    def __init__(self) -> None:
        self.progress = [0, 0]

    def choose(self, records: Records, rng: Random) -> State:
        passes, turn = self.progress
        states = list(records)
        self.progress = [passes, turn + 1] if turn + 1 < len(states) else [passes + 1, 0]
        return states[turn % len(states)]


class FavorStates(RoundRobinStates):
    def choose(self, records: Records, rng: Random) -> State:
        if self.progress[0] < _WARM_UP_PASSES:
            return super().choose(records, rng)
        return _draw_by_score(records, rng)


class PriorityStates:
    """SATFuzz's two phases, over the states that are wanted, or over all while none is."""

    def __init__(self, is_wanted: Callable[[State], bool]) -> None:
        self._is_wanted = is_wanted
        self.progress = [0]

    def choose(self, records: Records, rng: Random) -> State:
        wanted = {state: each for state, each in records.items() if self._is_wanted(state)}
        records = wanted or records
        if self.progress[0] < _RANDOM_DRAWS_PER_STATE * len(records):
            self.progress[0] += 1
            return rng.choice(list(records))
        return _draw_by_score(records, rng)


def _draw_by_score(records: Records, rng: Random) -> State:
    scores = [favor_score(each.visits, each.selections, each.finds) for each in records.values()]
    return rng.choices(list(records), scores)[0]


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
