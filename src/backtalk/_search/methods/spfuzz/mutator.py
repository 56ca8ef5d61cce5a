"""SPFuzz's three levels: head, content and sequence. docs/methods/spfuzz.md explains."""

import json
from collections.abc import Iterator, Sequence
from random import Random

from backtalk._model.case import Case, Message, Send, Transfer
from backtalk._model.roles import Choice, Seed
from backtalk._protocols.describe.request import Request, Slot
from backtalk._protocols.describe.request_editing import value_of
from backtalk._search.methods.spfuzz.levels import Level, Round, Weights
from backtalk._search.methods.spfuzz.mutator_stages import deterministic
from backtalk._search.methods.spfuzz.scheduler_repertoire import Repertoire
from backtalk._search.mutate.fields import FieldEdits, put
from backtalk._search.mutate.havoc import Havoc

_HAVOC_MUTANTS = 256


class SpfuzzMutator:
    def __init__(self, weights: Weights, repertoire: Repertoire, tokens: Sequence[bytes]) -> None:
        self._weights, self._repertoire, self._tokens = weights, repertoire, tokens
        self._description = weights.description
        self._havoc = Havoc(lambda rng: rng.choice(tokens or [b"\0"]))
        self._edits = FieldEdits(self._description, self._havoc)
        self._seeds: dict[str, dict[bytes, None]] = {}
        """Each content field's values, in the order in which they were kept."""
        self._cycles: dict[str, Iterator[bytes]] = {}
        self._staged: set[tuple[str, bytes]] = set()
        self.last_mutation = ""

    def add(self, seed: Seed) -> None:
        for step in seed.case:
            request, message = self._described(step.message)
            for slot in request.slots if request and type(step) is Send else ():
                if not slot.is_head:
                    self._seeds.setdefault(slot.key, {})[value_of(message, slot.key)] = None

    def mutate(self, choice: Choice, rng: Random) -> Case:
        prefix, rest = choice.seed.case[: choice.start], choice.seed.case[choice.start :]
        level = choice.level if isinstance(choice, Round) else None
        request, message = self._described(rest[0].message if rest else Message(()))
        uploads: Case = tuple(step for step in rest[1:2] if type(step) is Transfer)
        if level is Level.SEQUENCE or not (request and self._weights.can_mutate(request)):
            request = self._weights.request(rng)
            steps = self._repertoire.steps(request.name)
            message, uploads = steps[0].message, steps[1:]
        level = level or self._weights.level(request, rng)
        self.last_mutation = level.value
        if level is Level.SEQUENCE:
            return (*prefix, Send(message), *uploads, *rest)
        slots = [slot for slot in request.slots if slot.is_head == (level is Level.HEAD)]
        slot = rng.choice(slots)
        if level is Level.HEAD:
            message = self._edits.head(request, message, slot, rng)
        else:
            if slot.key not in self._cycles:
                self._cycles[slot.key] = self._cycle(slot, Random(rng.random()))
            message = put(request, message, slot, next(self._cycles[slot.key]), rng)
        return (*prefix, Send(message), *uploads)

    def save(self) -> bytes:
        return json.dumps(sorted((key, value.hex()) for key, value in self._staged)).encode()

    def restore(self, data: bytes) -> None:
        self._staged = {(key, bytes.fromhex(value)) for key, value in json.loads(data)}

    def _described(self, message: Message) -> tuple[Request | None, Message]:
        message = self._repertoire.matcher.fielded(message) or message
        return self._description.request_of(message), message

    def _cycle(self, slot: Slot, rng: Random) -> Iterator[bytes]:
        """AFL's cycle through a queue, which is here the seeds of one field."""
        field, seeds = slot.field, self._seeds.setdefault(slot.key, {})
        seeds |= dict.fromkeys((field.default, *field.choices))
        index = 0
        while True:
            value = list(seeds)[index]
            if (slot.key, value) not in self._staged:
                yield from deterministic(value, (*field.choices, *self._tokens), field.fit)
                self._staged.add((slot.key, value))
            for _ in range(_HAVOC_MUTANTS):
                if field.draw and rng.random() < 0.5:
                    yield field.draw(rng)
                else:
                    yield field.fit(self._havoc.mutate(value, rng))
            index = (index + 1) % len(seeds)
