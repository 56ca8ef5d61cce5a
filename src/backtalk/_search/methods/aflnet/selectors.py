"""AFLNet's ways to select a state (`--state-selector`) and a seed (`--seed-selector`).

Its round-robin over seeds is the plain `SeedPool`. SATFuzz and backtalk's default build on these.
"""

import math
from random import Random

from backtalk._model.case import Send
from backtalk._model.outcome import START, State
from backtalk._model.roles import Seed
from backtalk._search.schedule.states import Candidate, Records, SeedPool

_WARM_UP_PASSES = 5
_FEW_SEEDS = 10
_MAX_WRAPS = 5


def favor_score(visits: int, selections: int, finds: int) -> int:
    """High for a state that is rarely visited or chosen, or has been fruitful."""
    rarity = 2 ** -math.log10(math.log10(visits + 1) * selections + 1)
    return math.ceil(1000 * rarity * 2 ** math.log(finds + 1))


def draw_by_score(records: Records, rng: Random) -> State:
    scores = [favor_score(each.visits, each.selections, each.finds) for each in records.values()]
    return rng.choices(list(records), scores)[0]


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
        return draw_by_score(records, rng)


class RandomPool(SeedPool):
    def _pick(self, rng: Random) -> Candidate:
        return rng.choice(self._candidates)


class FavorPool(SeedPool):
    """Scans in a cycle, and mostly skips the seeds that promise least."""

    def __init__(self) -> None:
        super().__init__()
        self._contenders: list[Candidate] = []
        """Those that may yet be both favoured and unfuzzed: at most one for each edge."""

    def add(self, candidate: Candidate) -> None:
        super().add(candidate)
        if not candidate.seed.outdone:
            self._contenders.append(candidate)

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
        if any(each.seed.favoured and not each.fuzzed for each in reversed(self._contenders)):
            return True
        self._contenders = [c for c in self._contenders if not (c.fuzzed or c.seed.outdone)]
        return False


def _odds(candidate: Candidate, favoured_pending: bool, cycle: int) -> float:
    """The chance that the scan stops here."""
    odds = 1.0 if candidate.found_here else 0.1
    if favoured_pending:
        return odds if candidate.seed.favoured and not candidate.fuzzed else odds * 0.01
    if candidate.seed.favoured:
        return odds
    return odds * (0.25 if cycle and not candidate.fuzzed else 0.05)


def first_visit(seed: Seed) -> dict[State, list[int]]:
    """For each state, the length of AFLNet's prefix M1.

    M1 ends at the first visit to the state. Each of its requests got a reply, and at least one
    request follows it.
    """
    positions: dict[State, list[int]] = {}
    for length, states in enumerate(seed.replies[:-1]):
        if states or not length:
            positions.setdefault(states[-1] if states else START, [length])
        elif type(seed.case[length - 1]) is Send:
            break
    return positions
