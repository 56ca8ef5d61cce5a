"""The seeds that reach one state, where in each a round can begin, and AFLNet's ways to choose."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

from backtalk._model.case import Send
from backtalk._model.outcome import START, State
from backtalk._model.roles import Choice, Seed

_FEW_SEEDS = 10
_MAX_WRAPS = 5

Positions = Callable[[Seed], dict[State, list[int]]]
"""For each state, the lengths of the seed's prefixes that leave the server in it."""


@dataclass(slots=True)
class Candidate:
    seed: Seed
    positions: list[int]
    found_here: bool
    fuzzed: bool = False


class SeedPool:
    """Round-robin."""

    def __init__(self) -> None:
        self._candidates: list[Candidate] = []
        self._turn = self._cycles = 0

    def add(self, candidate: Candidate) -> None:
        self._candidates.append(candidate)

    def choose(self, state: State, rng: Random) -> Choice:
        candidate = self._pick(rng)
        candidate.fuzzed = True
        # Where there are several visits: what made a seed new is mostly at its end, and one reply
        # code can hide much.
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


class RandomPool(SeedPool):
    def _pick(self, rng: Random) -> Candidate:
        return rng.choice(self._candidates)


class FavorPool(SeedPool):
    """Scans in a cycle, and mostly skips the seeds that promise least."""

    def __init__(self) -> None:
        super().__init__()
        self._hopefuls: list[Candidate] = []
        """Those that may yet be both favoured and unfuzzed: at most one for each edge."""

    def add(self, candidate: Candidate) -> None:
        super().add(candidate)
        if not candidate.seed.outdone:
            self._hopefuls.append(candidate)

    def _pick(self, rng: Random) -> Candidate:
        candidates = self._candidates
        if len(candidates) <= _FEW_SEEDS:
            return self._next_of(candidates)
        pending = self._is_favoured_seed_waiting()
        # At the worst odds, the scan stops after a thousand seeds on average.
        for _ in range(_MAX_WRAPS * len(candidates)):
            candidate = self._next_of(candidates)
            if rng.random() < _odds(candidate, pending, self._cycles):
                break
        return candidate

    def _is_favoured_seed_waiting(self) -> bool:
        if any(each.seed.favoured and not each.fuzzed for each in reversed(self._hopefuls)):
            return True
        self._hopefuls = [c for c in self._hopefuls if not (c.fuzzed or c.seed.outdone)]
        return False


def _odds(candidate: Candidate, favoured_pending: bool, cycle: int) -> float:
    """The chance that the scan stops here."""
    odds = 1.0 if candidate.found_here else 0.1
    if favoured_pending:
        return odds if candidate.seed.favoured and not candidate.fuzzed else odds * 0.01
    if candidate.seed.favoured:
        return odds
    return odds * (0.25 if cycle and not candidate.fuzzed else 0.05)


def every_visit(seed: Seed) -> dict[State, list[int]]:
    """For a mutator that can also add to the end."""
    positions: dict[State, list[int]] = {}
    for length, states in enumerate(seed.replies[: len(seed.replies) - seed.is_final]):
        # An unanswered request leaves no state to aim at.
        if states or not length:
            positions.setdefault(states[-1] if states else START, []).append(length)
    return positions


def first_visit(seed: Seed) -> dict[State, list[int]]:
    """AFLNet's M1: it ends at the first visit, is answered throughout, and leaves an M2."""
    positions: dict[State, list[int]] = {}
    for length, states in enumerate(seed.replies[:-1]):
        if states or not length:
            positions.setdefault(states[-1] if states else START, [length])
        elif type(seed.case[length - 1]) is Send:
            break
    return positions
