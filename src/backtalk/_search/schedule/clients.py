"""Limiting the rounds in a case to which an edit has added a connection, or the end of one.

Even a server whose clients share nothing has some code for a second one, or for a reset. That
code is rarely reached, so such a case is often chosen, and its mutants are slow.
"""

from collections import deque
from random import Random

from backtalk._model.case import WITH_MESSAGE, Case
from backtalk._model.outcome import Outcome
from backtalk._model.roles import Choice, Scheduler, Seed

_LEAST_SHARE = 0.02
# One lucky find must not earn a large share where there are few.
_PRESUMED_OTHER_FINDS = 20
_KEPT_AT_A_FIND = 0.99
_MOST_POSTPONED, _MOST_DRAWS = 64, 8


def _count_changes(case: Case) -> int:
    """The steps that open or end a connection."""
    return sum(type(step) not in WITH_MESSAGE for step in case)


class ClientRounds:
    """Postpones them while their share of the time is well above their share of the finds."""

    def __init__(self, other: Scheduler) -> None:
        self._other = other
        self._most_given = 0
        self._postponed: deque[Choice] = deque(maxlen=_MOST_POSTPONED)
        self._is_own_round = False
        self._gains, self._costs = [0.0, 0.0], [0.0, 0.0]
        """Of the other rounds, and of these."""

    def add(self, seed: Seed, origin: Choice | None) -> None:
        self._other.add(seed, origin)
        if seed.initial:
            self._most_given = max(self._most_given, _count_changes(seed.case))

    def choose(self, rng: Random) -> Choice:
        share = _LEAST_SHARE + self._gains[True] / (sum(self._gains) + _PRESUMED_OTHER_FINDS)
        has_room = self._costs[True] <= share * sum(self._costs)
        if has_room and self._postponed:
            self._is_own_round = True
            return self._postponed.popleft()
        for _ in range(_MOST_DRAWS):
            choice = self._other.choose(rng)
            self._is_own_round = _count_changes(choice.seed.case) > self._most_given
            if has_room or not self._is_own_round:
                break
            self._postponed.append(choice)
        return choice

    def update(self, choice: Choice, outcome: Outcome) -> None:
        self._other.update(choice, outcome)

    def credit(self, choice: Choice, mutation: str, gain: float, cost: float) -> None:
        if gain:
            kept = _KEPT_AT_A_FIND**gain
            self._gains = [each * kept for each in self._gains]
            self._costs = [each * kept for each in self._costs]
            self._gains[self._is_own_round] += gain
        self._costs[self._is_own_round] += cost
