"""Rounds that try the boundaries of each new kind of request, once."""

import heapq
import json
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from random import Random

from backtalk._model.case import Case, Send, has_several_connections
from backtalk._model.outcome import Outcome
from backtalk._model.protocol import Protocol
from backtalk._model.roles import Choice, Scheduler, Seed
from backtalk._search.mutate.boundaries import Boundaries, flood_like

_CASES_IN_A_ROUND = 32
# A value is often only stored, and does its harm in a later request.
_LATER_STEPS = 3
# About what a round's snapshot costs, in cases.
_SNAPSHOT_CASES = 8
_OTHER_CASES_FOR_EACH, _DEAREST_PRICE = 1, 24
_BARREN_CASES_FOR_A_RANK = 128
_MOST_EARNED = 1024
_RANK_OF_A_NEW_KIND, _RANK_IN_A_USERS_SEED, _EDGES_AT_RANK_1 = 0.125, 0.25, 2
_MOST_EDITED_STEPS, _MOST_GROWTH = 2, 128
_MOST_REMEMBERED = 200_000


@dataclass(order=True)
class _Place:
    rank: float
    """Lower for more new edges. Grows with its rounds, and with earlier refusals of its kind."""
    order: int
    seed: Seed = field(compare=False)
    index: int = field(compare=False)
    cases: Iterator[Case] | None = field(default=None, compare=False)
    cut_off: Sequence[Case] = field(default=(), compare=False)
    """Those that its last round had no time for."""


class BoundaryRounds:
    """For each step of the user's seeds, and each edited step of a case with new edges.

    A request's kind is its name and its reply. Places of a low rank go first, and the higher the
    rank, the more cases the `other` scheduler gets in return.
    """

    def __init__(self, other: Scheduler, protocol: Protocol, dictionary: Sequence[bytes]) -> None:
        self._other = other
        self._protocol = protocol
        self._boundaries = Boundaries(protocol, dictionary)
        self._seeds: dict[int, Seed] = {}
        self._waiting: list[_Place] = []
        self._refused: Counter[Hashable] = Counter()
        self._tried: set[int] = set()
        self._longest_given = 0
        self._numbers = count()
        self._current: tuple[_Place, Choice] | None = None
        self._cases_run = 0
        """In the current round."""
        self._barren = 0
        """How many of these cases have run since one of them reached new edges."""
        self._earned = 0.0
        """The other scheduler's cases, less what these rounds have been charged."""

    def add(self, seed: Seed, origin: Choice | None) -> None:
        self._other.add(seed, origin)
        self._seeds[seed.id] = seed
        if origin and origin.planned and seed.has_new_edges:
            self._barren = 0
        played = range(min(len(seed.case), len(seed.replies) - 1))
        if seed.initial:
            for index in played:
                self._longest_given = max(self._longest_given, len(_request_at(seed, index)))
                self._queue(seed, index)
        elif origin and played and seed.has_new_edges and not has_several_connections(seed.case):
            # The new edges are due to what was edited, or else to the order of the steps.
            edited = [n for n in played[origin.start :] if seed.case[n] not in origin.seed.case]
            for index in edited[-_MOST_EDITED_STEPS:] or played[-1:]:
                if self._is_worth_a_round(seed, index):
                    self._queue(seed, index, bool(origin.planned and origin.seed.initial))

    def _is_worth_a_round(self, seed: Seed, index: int) -> bool:
        request = _request_at(seed, index)
        if len(request) > self._longest_given + _MOST_GROWTH:  # it is at a boundary already
            return False
        # One line has so few parts that random edits soon try them all.
        return not self._protocol.is_text or b"\n" in request.rstrip()

    def _queue(self, seed: Seed, index: int, is_near_seed: bool = False) -> None:
        """`is_near_seed`: it is a user's seed with one part changed."""
        if type(seed.case[index]) is not Send:
            return
        rank, kind = _EDGES_AT_RANK_1 / max(1, len(seed.new_edges)), _kind_of(seed, index)
        accepted = list(map(self._protocol.accepts, seed.replies[index + 1]))
        if seed.initial:
            are_new = [self._is_first_try((kind, is_near)) for is_near in (False, True)]
            rank = 0 if any(are_new) else _RANK_IN_A_USERS_SEED
        elif all(accepted) and self._is_first_try((kind, is_near_seed)):
            # One that is near a seed counts apart, as a garbled one may have taken its new edges.
            rank = min(rank, _RANK_OF_A_NEW_KIND)
        elif not any(accepted):
            # A refusal's new edges are mostly those of one more way to be malformed.
            self._refused[kind] += 1
            rank *= self._refused[kind]
        heapq.heappush(self._waiting, _Place(rank, next(self._numbers), seed, index))

    def choose(self, rng: Random) -> Choice:
        return self.next_due() or self._other.choose(rng)

    def next_due(self) -> Choice | None:
        self._end_round()
        while self._waiting and self._earned > 0:
            place = heapq.heappop(self._waiting)
            place.cases = place.cases or self._untried(place.seed, place.index)
            more = islice(place.cases, _CASES_IN_A_ROUND - len(place.cut_off))
            if cases := (*place.cut_off, *more):
                self._current = place, Choice(place.seed, place.index, planned=cases)
                self._cases_run = 0
                return self._current[1]
        return None

    def _end_round(self) -> None:
        if self._current:
            (place, choice), self._current = self._current, None
            place.cut_off = choice.planned[max(1, self._cases_run) :]
            price = _OTHER_CASES_FOR_EACH + place.rank + self._barren / _BARREN_CASES_FOR_A_RANK
            price = min(price, _DEAREST_PRICE)
            self._earned -= (self._cases_run + _SNAPSHOT_CASES) * price
            place.rank += _RANK_IN_A_USERS_SEED if place.seed.initial else 1
            heapq.heappush(self._waiting, place)

    def _untried(self, seed: Seed, index: int) -> Iterator[Case]:
        before, step = seed.case[:index], seed.case[index]
        # A request that ends the conversation shows little, and a new connection is slow.
        end = min(index + 1 + _LATER_STEPS, len(seed.replies) - 1 - seed.is_final)
        later = seed.case[index + 1 : end]
        kind, state = _kind_of(seed, index), Choice(seed, index).state

        def is_untried(key: Hashable) -> bool:
            """In the user's seeds, the same request counts anew in each state."""
            is_first = self._is_first_try((kind, key))
            return self._is_first_try((kind, key, state)) if seed.initial else is_first

        if is_untried(step.message):
            yield *before, step, step, *later
        # A server that gives up on a client must undo all that the conversation has begun so far.
        if self._protocol.is_text and (flood := flood_like(step.message)):
            for length in range(index + 1, end + 1):
                is_accepted = any(map(self._protocol.accepts, seed.replies[length]))
                if is_accepted and self._is_first_try((seed.case[:length], "flood")):
                    yield *seed.case[:length], step.with_message(flood)
        for key, make in self._boundaries.of(step.message):
            if is_untried(key):
                yield *before, step.with_message(make()), *later

    def _is_first_try(self, key: Hashable) -> bool:
        known = len(self._tried)
        if known < _MOST_REMEMBERED:
            self._tried.add(hash(key))
        return len(self._tried) > known

    def update(self, choice: Choice, outcome: Outcome) -> None:
        self._other.update(choice, outcome)
        if choice.planned:
            self._cases_run += 1
            self._barren += 1
        else:
            self._earned = min(self._earned + 1, _MOST_EARNED)

    def save(self) -> bytes:
        """The places that wait. One that is half done begins again after a resume."""
        places = sorted(self._waiting + ([self._current[0]] if self._current else []))
        return json.dumps([(each.seed.id, each.index) for each in places]).encode()

    def restore(self, data: bytes) -> None:
        places = [(self._seeds.get(id), int(index)) for id, index in json.loads(data)]
        self._waiting, self._refused = [], Counter()
        for seed, index in places:
            if seed and 0 <= index < min(len(seed.case), len(seed.replies) - 1):
                self._queue(seed, index)


def _request_at(seed: Seed, index: int) -> bytes:
    return seed.case[index].message.with_defaults()


def _kind_of(seed: Seed, index: int) -> Hashable:
    return tuple(seed.labels[index + 1 : index + 2]), seed.replies[index + 1][:1]
