"""AFL's favoured seeds: a greedy cover of all edges by the cheapest seed for each."""

from collections import Counter

import numpy as np

from backtalk._model.roles import Seed
from backtalk._search.feedback.coverage import Words

# Cost is counted in bytes, not measured in time, so that a campaign with --seed repeats itself.
_BYTES_PER_STEP = 64
# A large cover is computed only every few rounds, so that the cost per round stays the same.
_FAVOURED_PER_ROUND = 128


class Favourites:
    def __init__(self) -> None:
        # Edges are numbered in order of discovery, so that a seed's set of them is a short integer.
        self._numbers = np.zeros(0, np.int64)
        self._best_cost = np.zeros(0, np.float64)
        self._best_seed = np.zeros(0, np.int64)
        self._candidates: dict[int, tuple[Seed, int]] = {}
        self._edges_held: dict[int, int] = {}
        self._favoured: list[Seed] = []
        self._stale = False
        self._rounds_to_wait = 0

    def add(self, seed: Seed, edges: Words) -> None:
        seed.outdone = True
        if not len(edges):
            return
        numbers = self._number(edges)
        cost = sum(_BYTES_PER_STEP + len(step.message.with_defaults()) for step in seed.case)
        won = numbers[self._best_cost[numbers] > cost]
        if len(won):
            self._take_from_holders(won)
            self._edges_held[seed.id], seed.outdone = len(won), False
            self._best_cost[won], self._best_seed[won] = cost, seed.id
            bits = np.zeros(len(self._best_cost), np.bool_)
            bits[numbers] = True
            packed = np.packbits(bits, bitorder="little").tobytes()
            self._candidates[seed.id] = seed, int.from_bytes(packed, "little")
            self._stale = True

    def _take_from_holders(self, numbers: "np.typing.NDArray[np.int64]") -> None:
        holders = self._best_seed[numbers[np.isfinite(self._best_cost[numbers])]]
        for id, lost in Counter(holders.tolist()).items():
            self._edges_held[id] -= lost
            if not self._edges_held[id]:
                del self._edges_held[id]
                self._candidates.pop(id)[0].outdone = True

    def _number(self, edges: Words) -> "np.typing.NDArray[np.int64]":
        if (missing := int(edges[-1]) + 1 - len(self._numbers)) > 0:
            self._numbers = np.pad(self._numbers, (0, missing), constant_values=-1)
        if len(new := edges[self._numbers[edges] < 0]):
            self._numbers[new] = len(self._best_cost) + np.arange(len(new))
            self._best_cost = np.pad(self._best_cost, (0, len(new)), constant_values=np.inf)
            self._best_seed = np.pad(self._best_seed, (0, len(new)))
        return self._numbers[edges]

    def refresh(self) -> None:
        """Set each seed's `favoured`. Called before each round."""
        self._rounds_to_wait -= 1
        if not self._stale or self._rounds_to_wait > 0:
            return
        self._stale = False
        for seed in self._favoured:
            seed.favoured = False
        self._favoured = []
        uncovered = (1 << len(self._best_seed)) - 1
        while uncovered:
            # The newest edges are the rarest, and their seeds cover the common ones too.
            seed, edges = self._candidates[int(self._best_seed[uncovered.bit_length() - 1])]
            seed.favoured = True
            self._favoured.append(seed)
            uncovered ^= uncovered & edges
        self._rounds_to_wait = len(self._favoured) // _FAVOURED_PER_ROUND
