"""SATFuzz's division of states into high and low priority, and its selection of a state."""

import re
from collections.abc import Callable
from random import Random

from backtalk._model.outcome import START, State
from backtalk._model.protocol import Protocol
from backtalk._model.roles import Seed
from backtalk._model.settings.search import PriorityTable
from backtalk._search.methods.aflnet.selectors import draw_by_score
from backtalk._search.schedule.states import Records

_RANDOM_DRAWS_PER_STATE = 5
_LOW_IN_THE_PAPER = re.compile(r"[345][23]\d")
# Only where the second digit means what it does in FTP: connections, and authentication.
_WITH_FTP_DIGITS = frozenset({"ftp", "smtp", "lines"})


class Priorities:
    def __init__(self, protocol: Protocol, table: PriorityTable) -> None:
        self._protocol = protocol
        self._promotes = table is PriorityTable.SOUND
        self._by_digits = table is PriorityTable.LITERAL or protocol.name in _WITH_FTP_DIGITS
        self._listed_high = {START: True}
        self._always_passed: dict[State, set[State]] = {}
        """For each high and accepting state, the low ones that every seed passed on the way."""
        self._steps: set[tuple[State, State]] = set()
        self.promoted: frozenset[State] = frozenset()

    def is_high(self, state: State) -> bool:
        return self._is_listed_high(state) or state in self.promoted

    def is_low(self, state: State) -> bool:
        return not self.is_high(state)

    def are_accepting(self, states: tuple[State, ...]) -> bool:
        return bool(states) and all(map(self._protocol.accepts, states))

    def _is_listed_high(self, state: State) -> bool:
        if state not in self._listed_high:
            self._listed_high[state] = (
                not _LOW_IN_THE_PAPER.fullmatch(state)
                if self._by_digits
                else self._protocol.accepts(state)
            )
        return self._listed_high[state]

    def add(self, seed: Seed) -> None:
        """Promote a low state if no seed reaches some high state without it, as 331 before 230."""
        if not self._promotes:
            return
        passed: set[State] = set()
        previous, changed = START, False
        for state in (state for states in seed.replies for state in states):
            if not self._is_listed_high(state):
                passed.add(state)
            elif self._protocol.accepts(state):
                always = self._always_passed.setdefault(state, set(passed))
                if not always <= passed or (
                    previous in always and (previous, state) not in self._steps
                ):
                    always &= passed
                    changed = True
                self._steps.add((previous, state))
            previous = state
        if changed:
            self.promoted = frozenset(
                low
                for good, lows in self._always_passed.items()
                for low in lows
                if (low, good) in self._steps
            )


class PriorityStates:
    """Draws among the wanted states: first at random, then by AFLNet's score.

    While no state is wanted, it draws among all.
    """

    def __init__(self, is_wanted: Callable[[State], bool]) -> None:
        self._is_wanted = is_wanted
        self.progress = [0]

    def choose(self, records: Records, rng: Random) -> State:
        wanted = {state: each for state, each in records.items() if self._is_wanted(state)}
        records = wanted or records
        if self.progress[0] < _RANDOM_DRAWS_PER_STATE * len(records):
            self.progress[0] += 1
            return rng.choice(list(records))
        return draw_by_score(records, rng)
