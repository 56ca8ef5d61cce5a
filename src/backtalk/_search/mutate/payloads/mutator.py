"""Giving a share of another mutator's turns to the payloads of the request that is mutated."""

from collections.abc import Iterator, Sequence
from itertools import islice
from random import Random

from backtalk._model.case import Case, Message, Send, Step, connection_at
from backtalk._model.roles import Choice, Mutator, Seed
from backtalk._model.time_shares import TimeShares
from backtalk._search.mutate.default import MAX_STEPS
from backtalk._search.mutate.payloads.base import Holds, Splice, Stock, one_of
from backtalk._search.mutate.payloads.forms import Query
from backtalk._search.mutate.payloads.json_text import SIMPLE_MEMBER, Json
from backtalk._search.mutate.payloads.placed import Payloads, Placed
from backtalk._search.mutate.payloads.protobuf import Protobuf, varint

_INSERT, _OTHER = "insert payload", "other"
# The share of the time against 1 for all other edits, which change headers and the order of steps.
_WEIGHTS = {Json.name: 1.5, Protobuf.name: 1.5, Query.name: 0.5, _INSERT: 0.4}
_ANOTHER_EDIT = 0.2
# A value is often only stored, and does its harm in a later request.
_KEEP_REST = 0.5
_MAX_KNOWN_REQUESTS = 500
_MAX_SWEPT = 64
_LATER_REQUESTS = 3
_NUMBERS = -1, 0, 1 << 31, -(1 << 63)
_EXTREMES = {
    Holds.TEXT: [b""],
    Holds.DIGITS: [b"%d" % each for each in _NUMBERS],
    Holds.VARINT: list(map(varint, _NUMBERS)),
}


class PayloadMutator:
    """Whether a request has a payload is settled once in a round, so the others cost nothing."""

    def __init__(
        self,
        other: Mutator,
        payloads: Payloads,
        dictionary: Sequence[bytes],
        compared: Sequence[bytes],
    ) -> None:
        self.last_mutation = ""
        self._other = other
        self._payloads = payloads
        self._stock = Stock(dictionary, compared)
        self._requests: list[Step] = []
        """Those of the user's seeds that have a payload, in the order of the recording."""
        self._fruitful: list[Step] = []
        """Likewise, of the cases that reached new code."""
        self._shares = {
            name: TimeShares({name: each, _OTHER: 1}) for name, each in _WEIGHTS.items()
        }
        self._sweeps: dict[tuple[int, int], Iterator[Message]] = {}
        self._choice: Choice | None = None
        self._edit_name = ""
        """Of this round's own edit. Empty if it has none."""

    def add(self, seed: Seed) -> None:
        self._other.add(seed)
        steps = seed.case if seed.initial else seed.case[-2:] if seed.has_new_edges else ()
        for step in steps:
            found = self._payloads.meet(step.message, is_mutant=not seed.initial)
            for each in found:
                self._stock.learn(each.payload)
            known = self._requests if seed.initial else self._fruitful
            if found and type(step) is Send and len(known) < _MAX_KNOWN_REQUESTS:
                known += [step] * (step not in known)
        # A server often takes the keys that it gives.
        if Json.name in self._payloads.formats:
            self._stock.add_members(Json.name, SIMPLE_MEMBER.findall(seed.heard))

    def credit(self, choice: Choice, mutation: str, gain: float, cost: float) -> None:
        if self._edit_name and choice is self._choice:
            name = self._edit_name if mutation in _WEIGHTS else _OTHER
            self._shares[self._edit_name].credit(name, gain, cost)

    def mutate(self, choice: Choice, rng: Random) -> Case:
        if choice is not self._choice:
            self._choice, self._edit_name = choice, self._edit_name_for(choice)
        if self._edit_name and self._shares[self._edit_name].draw(rng) != _OTHER:
            return self._next_in_sweep(choice) or self._with_edited_payload(choice, rng)
        case = self._other.mutate(choice, rng)
        self.last_mutation = self._other.last_mutation
        return case

    def _edit_name_for(self, choice: Choice) -> str:
        steps = choice.seed.case[choice.start : choice.start + 1]
        if steps and (found := self._payloads.of(steps[0].message)):
            return max((each.payload.name for each in found), key=_WEIGHTS.__getitem__)
        return _INSERT if self._requests and choice.start < MAX_STEPS else ""

    def _next_in_sweep(self, choice: Choice) -> Case:
        """Each value in a user's seed takes each extreme once, with all of the seed after it."""
        seed, start = choice.seed, choice.start
        if not seed.initial or self._edit_name == _INSERT:
            return ()
        if (place := (seed.id, start)) not in self._sweeps:
            found = self._payloads.of(seed.case[start].message)
            self._sweeps[place] = islice(_with_extremes(found), _MAX_SWEPT)
        if not (message := next(self._sweeps[place], None)):
            return ()
        self.last_mutation = self._edit_name
        step = seed.case[start].with_message(message)
        return *seed.case[:start], step, *self._rest(seed.case, start)

    def _rest(self, case: Case, index: int) -> Case:
        """A client that connects anew for each request leaves what follows in other seeds."""
        if (rest := case[index + 1 :]) or case[index] not in self._requests:
            return rest
        first = self._requests.index(case[index]) + 1
        return tuple(self._requests[first : first + _LATER_REQUESTS])

    def _with_edited_payload(self, choice: Choice, rng: Random) -> Case:
        case, start = choice.seed.case, choice.start
        if self._edit_name == _INSERT:
            known = (rng.random() < 0.5 and self._fruitful) or self._requests
            step, rest = one_of(known, rng).on(connection_at(case, start)), case[start:]
        else:
            step, rest = case[start], self._rest(case, start)
        message, name = step.message, ""
        while (not name or rng.random() < _ANOTHER_EDIT) and (found := self._payloads.of(message)):
            (placed,) = rng.choices(found, [_WEIGHTS[each.payload.name] for each in found])
            message = placed.edited(placed.payload.edit(self._stock, rng))
            name = name or placed.payload.name
        self.last_mutation = _INSERT if self._edit_name == _INSERT else name
        rest = rest if rng.random() < _KEEP_REST else ()
        return (*case[:start], step.with_message(message), *rest)[: max(MAX_STEPS, len(case))]


def _with_extremes(found: Sequence[Placed]) -> Iterator[Message]:
    for placed in found:
        for start, end, holds in placed.payload.values():
            for text in _EXTREMES[holds]:
                yield placed.edited(
                    placed.payload.put(start, end, text) or [Splice(start, end, text)]
                )
