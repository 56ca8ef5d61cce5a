"""SATFuzz's sequence selector: the shortest prefix to a state, one request, and a suffix."""

from random import Random

from backtalk._model.outcome import State
from backtalk._model.roles import Choice
from backtalk._model.settings.search import SeedSelector
from backtalk._search.methods.satfuzz.priorities import Priorities
from backtalk._search.schedule.seed_pools import Candidate, Pool

MAX_SUFFIX = 8


def suffix_of(candidate: Candidate) -> tuple[tuple[State, ...], ...]:
    """The replies to each request after the one that is mutated."""
    first = candidate.positions[0] + 2
    return candidate.seed.replies[first : first + MAX_SUFFIX]


def high_share(candidate: Candidate, priorities: Priorities) -> float:
    suffix = suffix_of(candidate)
    high = sum(priorities.is_high(states[-1]) for states in suffix if states)
    return high / len(suffix) if suffix else 0.0


class SequencePool(Pool):
    """Holds only the seeds with the shortest prefix."""

    def __init__(self, priorities: Priorities, selector: SeedSelector) -> None:
        super().__init__()
        self._priorities = priorities
        self._selector = selector
        self._best: list[Candidate] = []
        self._ranked_with = priorities.promoted

    def add(self, candidate: Candidate) -> None:
        if self._candidates:
            shortest = self._candidates[0].positions[0]
            if candidate.positions[0] > shortest:
                return
            if candidate.positions[0] < shortest:
                self._candidates, self._best = [], []
        self._rank_anew_if_stale()
        super().add(candidate)
        self._compete(candidate)

    def best(self) -> list[Candidate]:
        """Those that tie for the first rank."""
        self._rank_anew_if_stale()
        return self._best

    def _rank_anew_if_stale(self) -> None:
        if self._ranked_with != self._priorities.promoted:
            self._ranked_with, self._best = self._priorities.promoted, []
            for candidate in self._candidates:
                self._compete(candidate)

    def choose(self, state: State, rng: Random) -> Choice:
        if self._selector is SeedSelector.RANDOM_SUFFIX:
            candidate = rng.choice(self._candidates)
        else:
            candidate = self._next_of(self.best())
        start = candidate.positions[0]
        return Choice(candidate.seed, start, state, end=start + 1, stop=start + 1 + MAX_SUFFIX)

    def _compete(self, candidate: Candidate) -> None:
        rank = self._rank(candidate)
        if not self._best or rank < (leading := self._rank(self._best[0])):
            self._best = [candidate]
        elif rank == leading:
            self._best.append(candidate)

    def _rank(self, candidate: Candidate) -> tuple[float, bool, int]:
        share = high_share(candidate, self._priorities)
        size = sum(len(step.message.with_defaults()) for step in candidate.seed.case)
        # By size alone, a byte or two of noise would soon be all that is mutated.
        answers = candidate.seed.replies[candidate.positions[0] + 1 :][:1]
        refused = not any(map(self._priorities.are_accepting, answers))
        return share if self._selector is SeedSelector.WORST_SUFFIX else -share, refused, size
