"""Drawing seeds by how seldom mutants reach the edges that they were the first to reach.

The idea is that of AFLFast (Böhme et al., CCS 2016) and FairFuzz (Lemieux and Sen, ASE 2018).
"""

from collections.abc import Mapping
from random import Random

import numpy as np

from backtalk._model.outcome import Features
from backtalk._model.roles import Seed

# Counting every outcome would take as long as making its case.
_COUNT_EVERY = 16
# Or a seed whose edge never comes again would be drawn for ever.
_HITS_PER_VISIT = 4


class Rarity:
    def __init__(self) -> None:
        self._seeds: list[Seed] = []
        self._visits = np.zeros(0, np.int64)
        self._hits = np.zeros(1, np.int64)
        """By edge, and in the last place those past all the seeds' edges."""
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
