"""backtalk's own mutator: it edits the bytes of a message, and the order of messages."""

from collections.abc import Callable, Sequence
from functools import partial
from random import Random

from backtalk._model.case import (
    WITH_MESSAGE,
    Case,
    Length,
    Message,
    Open,
    Send,
    Step,
    Transfer,
    connection_at,
    resolve,
)
from backtalk._model.protocol import Protocol
from backtalk._model.roles import Choice, Seed
from backtalk._model.time_shares import TimeShares
from backtalk._protocols.describe.description import description_of
from backtalk._search.mutate.fields import DescribedEdits
from backtalk._search.mutate.havoc import Havoc, below, lengthen_word, splice
from backtalk._search.mutate.material import Material
from backtalk._search.mutate.segments import may_resize, pick_segment, wrong_length
from backtalk._search.mutate.text import WordEdits

MAX_STEPS = 40
"""Cases grow to this many steps, or to the length of their seed if that is more."""

# A request with a broken name or no end is mostly refused before its arguments are read.
_KEEP_NAME, _KEEP_END = 0.85, 0.97
# In a binary request, one byte more or less shifts every field after it.
_KEEP_OFFSETS, _KEEP_OFFSETS_IN_HEADERS = 0.6, 0.9
_BY_FIELD = 0.35
_CUT_TAIL, _TAIL_LENGTHS = 0.95, (0, 0, 0, 0, 1, 1, 2)
_ANOTHER_EDIT = 0.25
_SWEEP, _SWEEP_WEIGHT, _SWEEP_SHARE = "sweep", 3, 0.5
_NEAR_END = 4
_KEEP_LAST = {"precede": 1.0, "tweak": 0.6, "edit bytes": 0.5, "rename": 0.5, "replace": 0.5}

_Edit = Callable[[list[Step], int, Random], None]
"""Changes the steps from a position on, and none before it."""


class CaseMutator:
    def __init__(
        self, protocol: Protocol, dictionary: Sequence[bytes], compared: Sequence[bytes] = ()
    ) -> None:
        self.last_mutation = ""
        self._protocol = protocol
        self._material = Material(protocol, dictionary, compared)
        self._swept: dict[tuple[int, int], tuple[int, int]] = {}
        self._sweeps = 0
        self._havoc = Havoc(self._material.token)
        self._words = WordEdits(self._material.token)
        # Each edit has its share of the time before anything is known of what it finds.
        growing: dict[str, tuple[_Edit, float]] = {
            "insert": (self._insert, 1.0),
            "insert edited": (partial(self._insert_and, self._edit_bytes), 2),
            "insert tweaked": (partial(self._insert_and, self._tweak), 3),
            "insert lengthened": (partial(self._insert_and, self._lengthen), 1),
            "insert with earlier arguments": (self._insert_with_earlier_arguments, 2),
            "insert fruitful": (self._insert_fruitful, 3),
            "take from other seed": (self._take_from_other_seed, 1),
        }
        of_a_step: dict[str, tuple[_Edit, float]] = {
            "tweak": (self._tweak, 12.0),
            "edit bytes": (self._edit_bytes, 8),
            "lengthen": (self._lengthen, 3),
            "rename": (self._rename, 3),
            "precede": (self._precede, 4),
            "replace": (self._replace, 1),
            "drop": (self._drop, 1),
            "repeat": (self._repeat, 1),
            "swap": (self._swap, 1),
        }
        self._described: DescribedEdits | None = None
        if description := description_of(protocol):
            self._described = DescribedEdits(protocol, description, self._havoc)
            growing["insert described"] = self._insert_described, 2
            for request in self._described.requests.values():
                self._material.learn(request)
        every = growing | of_a_step
        self._edits = {name: edit for name, (edit, _) in every.items()}
        # The first of each pair is for the end of a case, where there is no step to change.
        weights = [{name: share for name, (_, share) in each.items()} for each in (growing, every)]
        self._first_edits = [TimeShares({_SWEEP: _SWEEP_WEIGHT} | each) for each in weights]
        self._further_edits = [TimeShares(each) for each in weights]

    def add(self, seed: Seed) -> None:
        self._material.add(seed)

    def credit(self, choice: Choice, mutation: str, gain: float, cost: float) -> None:
        self._first_edits[choice.start < len(choice.seed.case)].credit(mutation, gain, cost)

    def mutate(self, choice: Choice, rng: Random) -> Case:
        seed, start = choice.seed, choice.start
        has_step = start < len(seed.case)
        name = self._first_edits[has_step].draw(rng)
        if name == _SWEEP or (seed.initial and rng.random() < _SWEEP_SHARE):
            if request := self._next_in_sweep(seed, start):
                self.last_mutation = _SWEEP
                if connection := connection_at(seed.case, start):
                    request = tuple(step.on(connection) for step in request)
                return seed.case[:start] + request
            name = self._further_edits[has_step].draw(rng) if name == _SWEEP else name
        self.last_mutation = name
        return self._edit(seed.case, start, name, rng)

    def _next_in_sweep(self, seed: Seed, start: int) -> Case:
        """Try each well-formed request once after a user's seed, or a seed with new edges."""
        requests = self._material.well_formed
        # Each place goes on from where the last stopped, as few get through the whole list.
        first, tried = self._swept.get((seed.id, start), (self._sweeps, 0))
        if tried >= len(requests) or not (seed.initial or seed.has_new_edges):
            return ()
        self._sweeps += 1
        self._swept[seed.id, start] = first, tried + 1
        return requests[(first + tried) % len(requests)]

    def _edit(self, case: Case, start: int, name: str, rng: Random) -> Case:
        steps = list(case)
        position = edited_end = start
        # The new coverage that a case was kept for mostly comes from its last step.
        keeps_end = len(case) - start <= _NEAR_END and rng.random() < _KEEP_LAST.get(name, 0)
        while True:
            length, connection = len(steps), connection_at(steps, position)
            self._edits[name](steps, position, rng)
            growth = len(steps) - length
            if connection:  # what is inserted comes on connection 0
                edited = slice(position, position + max(0, growth + 1))
                steps[edited] = [step.on(connection) for step in steps[edited]]
            edited_end = max(edited_end + growth, position + max(1, growth))
            if rng.random() >= _ANOTHER_EDIT:
                break
            position = start + below(rng, min(edited_end, len(steps)) - start + 1)
            name = self._further_edits[position < len(steps)].draw(rng)
        # Every step costs time, and most of what an edit finds shows at once or in the next step.
        if not keeps_end and rng.random() < _CUT_TAIL:
            end = edited_end + _TAIL_LENGTHS[below(rng, len(_TAIL_LENGTHS))]
            end += end < len(steps) and isinstance(steps[end], Transfer)
            del steps[end:]
        return tuple(steps[: max(MAX_STEPS, len(case), start + 1)])

    def _insert(self, steps: list[Step], position: int, rng: Random) -> None:
        steps[position:position] = self._material.request(rng)

    def _insert_and(self, edit: _Edit, steps: list[Step], position: int, rng: Random) -> None:
        self._insert(steps, position, rng)
        if position < len(steps):
            edit(steps, position, rng)

    def _lengthen(self, steps: list[Step], position: int, rng: Random) -> None:
        """A longer word reaches no new edge until it overflows, so this edit is tried blindly."""
        step = steps[position]
        segments = list(step.message.segments)
        sizable = [
            n for n, e in enumerate(segments) if type(e) is bytes and may_resize(segments, n)
        ]
        if self._protocol.is_text or not sizable:
            sizable = [n for n, each in enumerate(segments) if type(each) is bytes]
        if not sizable:
            return
        index, parts = sizable[below(rng, len(sizable))], resolve(segments, {})
        name_length, end_length = self._protocol.margins(b"".join(parts))
        data = parts[index]
        head = name_length * (index == 0)
        tail = max(head, len(data) - end_length * (index == len(parts) - 1))
        middle = bytearray(data[head:tail])
        lengthen_word(middle, rng)
        segments[index] = data[:head] + middle + data[tail:]
        steps[position] = step.with_message(Message.of(*segments))

    def _insert_fruitful(self, steps: list[Step], position: int, rng: Random) -> None:
        steps[position:position] = self._material.fruitful(rng, most=3)

    def _precede(self, steps: list[Step], position: int, rng: Random) -> None:
        """The step may do something else in the state that another request leaves."""
        has_shared_arguments = rng.random() < 0.25
        self._insert(steps, position, rng)
        if has_shared_arguments:
            self._give_arguments(steps, position, steps[-1])

    def _rename(self, steps: list[Step], position: int, rng: Random) -> None:
        """Keep the arguments, and give them to another request."""
        old = steps[position]
        self._replace(steps, position, rng)
        self._give_arguments(steps, position, old)

    def _insert_with_earlier_arguments(self, steps: list[Step], position: int, rng: Random) -> None:
        """Requests often need the name of something that an earlier one made."""
        self._insert(steps, position, rng)
        if position:
            donor = steps[position - 1 - below(rng, min(position, 4))]
            self._give_arguments(steps, position, donor)

    def _give_arguments(self, steps: list[Step], position: int, donor: Step) -> None:
        if position >= len(steps) or len(steps[position].message.segments) != 1:
            return
        data = steps[position].message.with_defaults()
        name_length, end_length = self._protocol.margins(data)
        if (arguments := self._arguments(donor)) and name_length + end_length < len(data):
            message = Message.of(data[:name_length], arguments, data[len(data) - end_length :])
            steps[position] = steps[position].with_message(message)

    def _insert_described(self, steps: list[Step], position: int, rng: Random) -> None:
        run = self._described.run_of_requests(rng) if self._described else ()
        steps[position:position] = run
        if run and rng.random() < 0.5:
            self._edit_bytes(steps, position + len(run) - 1, rng)

    def _replace(self, steps: list[Step], position: int, rng: Random) -> None:
        steps[position : position + 1] = self._material.request(rng)

    def _take_from_other_seed(self, steps: list[Step], position: int, rng: Random) -> None:
        steps[position:position] = self._material.run_of_steps(rng, most=4)

    def _tweak(self, steps: list[Step], position: int, rng: Random) -> None:
        self._edit_bytes(steps, position, rng, gently=True)

    def _edit_bytes(
        self, steps: list[Step], position: int, rng: Random, gently: bool = False
    ) -> None:
        step = steps[position]
        if type(step) not in WITH_MESSAGE:
            return
        described = self._described if type(step) is Send and not gently else None
        if described and rng.random() < _BY_FIELD:
            edited = described.edit_field(step.message, rng)
            if edited:
                steps[position] = step.with_message(edited)
                return
        segments = list(step.message.segments) or [b""]
        parts = resolve(segments, {})
        request = b"".join(parts)
        name_length, end_length = self._protocol.margins(request) if type(step) is Send else (0, 0)
        first = name_length if rng.random() < _KEEP_NAME or gently else 0
        last = len(request) - (end_length if rng.random() < _KEEP_END else 0)
        index, head, tail = pick_segment(segments, parts, (first, last), rng)
        segment, data = segments[index], parts[index]
        if isinstance(segment, Length):
            segments[index] = wrong_length(segment, rng)
        elif isinstance(segment, Open):  # of an empty field
            segments.insert(index + 1, self._havoc.mutate(b"", rng))
        else:
            is_text = self._protocol.is_text or end_length > 0
            keep = _KEEP_OFFSETS if may_resize(segments, index) else _KEEP_OFFSETS_IN_HEADERS
            if gently and is_text:
                middle = self._words.mutate(data[head:tail], rng)
            else:
                middle = self._changed(data[head:tail], 0 if is_text else max(keep, gently), rng)
            if is_text and 0 < head == tail and data[head - 1 : head].isalnum():
                middle = b" " + middle  # a first argument, rather than a longer name
            segments[index] = data[:head] + middle + data[tail:]
        steps[position] = step.with_message(Message.of(*segments))

    def _changed(self, data: bytes, keep_length: float, rng: Random) -> bytes:
        if data and keep_length and rng.random() < keep_length:
            return self._havoc.mutate_in_place(data, rng)
        if rng.random() < 0.15 and (donor := self._material.request(rng)):
            return splice(data, self._arguments(donor[0]), rng)
        return self._havoc.mutate(data, rng)

    def _arguments(self, step: Step) -> bytes:
        data = step.message.with_defaults()
        name_length, end_length = self._protocol.margins(data)
        return data[name_length : len(data) - end_length]

    def _drop(self, steps: list[Step], position: int, rng: Random) -> None:
        del steps[position : position + 1 + below(rng, 2)]

    def _repeat(self, steps: list[Step], position: int, rng: Random) -> None:
        times = 1 if rng.random() < 0.9 else 2 + below(rng, 16)
        steps[position:position] = steps[position : position + 1 + below(rng, 2)] * times

    def _swap(self, steps: list[Step], position: int, rng: Random) -> None:
        other = min(position + 1 + below(rng, len(steps) - position - 1), len(steps) - 1)
        steps[position], steps[other] = steps[other], steps[position]
