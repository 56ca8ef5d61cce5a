"""Building at once on the cases that reach new code, and then on those that reach rare code."""

import json
from random import Random

from backtalk._model.case import Transfer
from backtalk._model.outcome import Outcome
from backtalk._model.roles import Choice, Scheduler, Seed
from backtalk._model.time_shares import Yields
from backtalk._search.schedule.frontier_rarity import Rarity

_NEW, _RARE, _OTHER = "new", "rare", "other"
# How many requests before a case's end a revisit begins.
_STEPS_BACK = (0, 0, 1, 1, 1, 1, 1, 1, 2, 2, 3)


class FrontierFirst:
    """Most seeds are kept for a hit count or a transition, and hide the few with new edges.

    Each of those gets turns at its newest steps, and the user's seeds at every step. They are
    revisited by the rarity of those edges. Another scheduler has the remaining rounds.
    """

    def __init__(self, other: Scheduler) -> None:
        self._other = other
        self._waiting: list[Choice] = []
        self._rarity = Rarity()
        self._seeds: dict[int, Seed] = {}
        self._yields = Yields({_NEW: 3, _RARE: 2, _OTHER: 1})
        self._strategy = _NEW

    def add(self, seed: Seed, origin: Choice | None) -> None:
        self._other.add(seed, origin)
        self._seeds[seed.id] = seed
        if seed.initial or seed.has_new_edges:
            self._rarity.add(seed)
        end = _end_of(seed)
        starts: list[int] = []
        if seed.initial:
            starts += range(end + 1)
        elif origin and seed.has_new_edges:
            # Trimming may have taken steps out of the prefix.
            last = _before_end(seed, 1)
            starts += sorted({end, last, min(origin.start, last)})
        self._waiting += [Choice(seed, start) for start in starts]

    def choose(self, rng: Random) -> Choice:
        self._strategy = self._yields.draw(rng)
        if self._strategy == _NEW and self._waiting:
            return self._waiting.pop(rng.randrange(len(self._waiting)))
        if self._strategy != _OTHER and (seed := self._rarity.draw(rng)):
            self._strategy = _RARE
            if seed.initial:
                return Choice(seed, rng.randint(0, _end_of(seed)))
            return Choice(seed, _before_end(seed, rng.choice(_STEPS_BACK)))
        self._strategy = _OTHER
        return self._other.choose(rng)

    def update(self, choice: Choice, outcome: Outcome) -> None:
        self._other.update(choice, outcome)
        self._rarity.count(outcome.features)

    def credit(self, choice: Choice, mutation: str, gain: float, cost: float) -> None:
        self._yields.credit(self._strategy, gain, cost)

    def save(self) -> bytes:
        """Those waiting, and the seeds' revisits. Rarity and yields are soon learned again."""
        waiting = [(each.seed.id, each.start) for each in self._waiting]
        return json.dumps([waiting, self._rarity.visits_by_id()]).encode()

    def restore(self, data: bytes) -> None:
        waiting, visits = json.loads(data)
        self._rarity.set_visits({int(id): max(0, int(count)) for id, count in visits})
        self._waiting = [
            Choice(seed, start)
            for id, start in waiting
            if (seed := self._seeds.get(id)) and 0 <= start < len(seed.replies) - seed.is_final
        ]


def _end_of(seed: Seed) -> int:
    """The longest prefix that a step can follow."""
    return max(0, len(seed.replies) - 1 - seed.is_final)


def _before_end(seed: Seed, requests: int) -> int:
    has_upload = requests > 0 and Transfer in map(type, seed.case[-1:])
    return max(0, min(_end_of(seed), len(seed.replies) - 1 - requests - has_upload))
