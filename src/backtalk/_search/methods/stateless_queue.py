"""AFL's queue: whole seeds in turn, the favoured first, with no regard to states."""

import json
from random import Random

from backtalk._model.outcome import START, Outcome
from backtalk._model.roles import Choice, Seed
from backtalk._search.schedule.seed_pools import Candidate, FavorPool


class QueueScheduler:
    def __init__(self) -> None:
        self._pool = FavorPool()

    def add(self, seed: Seed, origin: Choice | None) -> None:
        self._pool.add(Candidate(seed, [0], found_here=True))

    def choose(self, rng: Random) -> Choice:
        return self._pool.choose(START, rng)

    def update(self, choice: Choice, outcome: Outcome) -> None:
        pass

    def save(self) -> bytes:
        return json.dumps(self._pool.save()).encode()

    def restore(self, data: bytes) -> None:
        self._pool.restore(json.loads(data))
