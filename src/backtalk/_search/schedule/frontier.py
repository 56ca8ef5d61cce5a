"""Mutating first the cases that have just reached new code, and then those that reach rare edges.

The idea is that of AFLFast (Böhme et al., CCS 2016) and FairFuzz (Lemieux and Sen, ASE 2018).
"""

import json
from collections.abc import Mapping
from random import Random

import numpy as np

from backtalk._model.case import Transfer
from backtalk._model.outcome import Features, Outcome
from backtalk._model.roles import Choice, Scheduler, Seed
from backtalk._model.time_shares import TimeShares

# Counting every outcome would take as long as making its case.
_COUNT_EVERY = 16
# Visits count as hits. Otherwise a seed whose edge never comes again would be drawn for ever.
_HITS_PER_VISIT = 4

_NEW, _RARE, _OTHER = "new", "rare", "other"
# How many requests before a case's end a revisit begins.
_STEPS_BACK = (0, 0, 1, 1, 1, 1, 1, 1, 2, 2, 3)


class Rarity:
    def __init__(self) -> None:
        self._seeds: list[Seed] = []
        self._visits = np.zeros(0, np.int64)
        self._hits = np.zeros(1, np.int64)
        """By edge. The last item counts all the edges that are above those of the seeds."""
        self._edges = np.zeros(0, np.intp)
        self._owners = np.zeros(0, np.intp)
        self._outcomes = 0

    def add(self, seed: Seed) -> None:
        edges = np.array(seed.new_edges, np.intp)
        if len(edges) and (missing := int(edges.max()) + 2 - len(self._hits)) > 0:
            self._hits = np.pad(self._hits[:-1], (0, missing + 1))
        self._edges = np.append(self._edges, edges)
        self._owners = np.append(self._owners, np.full(len(edges), len(self._seeds)))
        self._visits = np.append(self._visits, 0)
        self._seeds.append(seed)

    def count(self, features: Features) -> None:
        self._outcomes += 1
        if self._outcomes % _COUNT_EVERY == 0:
            edges = np.frombuffer(features, np.uint32) >> np.uint32(3)
            self._hits[np.minimum(edges, len(self._hits) - 1)] += 1

    def draw(self, rng: Random) -> Seed | None:
        if not self._seeds:
            return None
        fewest = np.zeros(len(self._seeds), np.int64)
        firsts = np.flatnonzero(np.diff(self._owners, prepend=-1))
        if len(firsts):
            fewest[self._owners[firsts]] = np.minimum.reduceat(self._hits[self._edges], firsts)
        bounds = np.cumsum(1 / (fewest + _HITS_PER_VISIT * (self._visits + 1)))
        index = int(np.searchsorted(bounds, rng.random() * bounds[-1]))
        self._visits[index] += 1
        return self._seeds[index]

    def visits_by_id(self) -> list[tuple[int, int]]:
        return [(s.id, n) for s, n in zip(self._seeds, self._visits.tolist(), strict=True) if n]

    def set_visits(self, visits: Mapping[int, int]) -> None:
        self._visits = np.array([visits.get(seed.id, 0) for seed in self._seeds], np.int64)


class FrontierFirst:
    """Prefers the few seeds with new edges to the many kept for a hit count or a transition.

    A seed with new edges gets a round at each of its last steps, and a user's seed at every step.
    Later, the rarer a seed's edges, the more often it is revisited. The `other` scheduler has the
    remaining rounds.
    """

    def __init__(self, other: Scheduler) -> None:
        self._other = other
        self._waiting: list[Choice] = []
        self._rarity = Rarity()
        self._seeds: dict[int, Seed] = {}
        self._time_shares = TimeShares({_NEW: 3, _RARE: 2, _OTHER: 1})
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
        self._strategy = self._time_shares.draw(rng)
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
        self._time_shares.credit(self._strategy, gain, cost)

    def save(self) -> bytes:
        """The waiting choices and the revisits. The rest is soon learned again after a resume."""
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
