"""SPFuzz's three levels of mutation: head, content (with AFL's deterministic stages), sequence."""

import json
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from random import Random

from backtalk._model.case import Case, Message, Send, Step, Transfer, connection_at
from backtalk._model.roles import Choice, Seed
from backtalk._protocols.describe.description import value_of
from backtalk._protocols.describe.request import MutableField, Request
from backtalk._search.methods.spfuzz.scheduler import CorrectSequences, Level, Round, Weights
from backtalk._search.mutate.fields import FieldEdits, put
from backtalk._search.mutate.havoc import BOUNDARIES, MAX_BYTES, MAX_DELTA, Havoc

# Each byte costs some 150 executions, and a kept mutant may have thousands.
_WALKED_BYTES = 32
_MAX_TOKENS = 200
_WIDTHS = (1, 2, 4)


def deterministic(
    data: bytes, tokens: Sequence[bytes], fit: Callable[[bytes], bytes] = bytes
) -> Iterator[bytes]:
    """In AFL's order. No mutant comes twice, even where `fit` makes two the same."""
    walked, rest = data[:_WALKED_BYTES], data[_WALKED_BYTES:]
    seen = {data}
    for stage in _flips, _arithmetic, _boundaries:
        yield from _unseen((fit(each + rest) for each in stage(walked)), seen)
    yield from _unseen(map(fit, _with_tokens(data, tokens[:_MAX_TOKENS])), seen)


def _unseen(mutants: Iterator[bytes], seen: set[bytes]) -> Iterator[bytes]:
    for mutant in mutants:
        if mutant not in seen:
            seen.add(mutant)
            yield mutant


def _flips(data: bytes) -> Iterator[bytes]:
    number, bits = int.from_bytes(data), 8 * len(data)
    for width, step in (1, 1), (2, 1), (4, 1), (8, 8), (16, 8), (32, 8):
        for shift in range(bits - width, -1, -step):
            yield (number ^ (1 << width) - 1 << shift).to_bytes(len(data))


def _integers(data: bytes, values: Callable[[int, int], Iterator[int]]) -> Iterator[bytes]:
    """`values` is given a width and the number that stands there."""
    for width in _WIDTHS:
        for start in range(len(data) - width + 1):
            for order in (1, -1)[: 1 + (width > 1)]:
                for value in values(width, int.from_bytes(data[start : start + width][::order])):
                    written = (value % (1 << 8 * width)).to_bytes(width)[::order]
                    yield data[:start] + written + data[start + width :]


def _arithmetic(data: bytes) -> Iterator[bytes]:
    deltas = [sign * delta for delta in range(1, MAX_DELTA + 1) for sign in (1, -1)]
    return _integers(data, lambda _, old: (old + delta for delta in deltas))


def _boundaries(data: bytes) -> Iterator[bytes]:
    return _integers(
        data, lambda width, _: (n for w in _WIDTHS if w <= width for n in BOUNDARIES[w])
    )


def _with_tokens(data: bytes, tokens: Sequence[bytes]) -> Iterator[bytes]:
    positions = range(min(len(data), _WALKED_BYTES) + 1)
    for start in positions:
        for token in tokens:
            if start + len(token) <= len(data):
                yield data[:start] + token + data[start + len(token) :]
    for start in positions:
        for token in tokens:
            yield (data[:start] + token + data[start:])[:MAX_BYTES]


def _on(choice: Choice, *steps: Step) -> Iterator[Step]:
    """On the connection whose turn it is, if a user's seed has several."""
    connection = connection_at(choice.seed.case, choice.start)
    return (step.on(connection) for step in steps)


class SpfuzzMutator:
    def __init__(
        self, weights: Weights, sequences: CorrectSequences, tokens: Sequence[bytes]
    ) -> None:
        self._weights, self._sequences, self._tokens = weights, sequences, tokens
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
            steps = self._sequences.steps(request.name)
            message, uploads = steps[0].message, steps[1:]
        level = level or self._weights.level(request, rng)
        self.last_mutation = level.value
        if level is Level.SEQUENCE:
            return (*prefix, *_on(choice, Send(message), *uploads), *rest)
        slots = [slot for slot in request.slots if slot.is_head == (level is Level.HEAD)]
        slot = rng.choice(slots)
        if level is Level.HEAD:
            message = self._edits.head(request, message, slot, rng)
        else:
            if slot.key not in self._cycles:
                self._cycles[slot.key] = self._cycle(slot, Random(rng.random()))
            message = put(request, message, slot, next(self._cycles[slot.key]), rng)
        return (*prefix, *_on(choice, Send(message), *uploads))

    def save(self) -> bytes:
        return json.dumps(sorted((key, value.hex()) for key, value in self._staged)).encode()

    def restore(self, data: bytes) -> None:
        self._staged = {(key, bytes.fromhex(value)) for key, value in json.loads(data)}

    def _described(self, message: Message) -> tuple[Request | None, Message]:
        message = self._sequences.matcher.fielded(message) or message
        return self._description.request_of(message), message

    def _cycle(self, slot: MutableField, rng: Random) -> Iterator[bytes]:
        """AFL's stages on a queue, which is here the seeds of one field.

        Havoc takes turns with the others, or a field that is one of many would never get to it.
        """
        field, seeds = slot.field, self._seeds.setdefault(slot.key, {})
        seeds |= dict.fromkeys((field.default, *field.choices))

        def havoc() -> bytes:
            if field.draw and rng.random() < 0.5:
                return field.draw(rng)
            return field.fit(self._havoc.mutate(rng.choice(list(seeds)), rng))

        for index in count():
            while index == len(seeds):
                yield havoc()
            if (slot.key, value := list(seeds)[index]) not in self._staged:
                for mutant in deterministic(value, (*field.choices, *self._tokens), field.fit):
                    yield mutant
                    yield havoc()
                self._staged.add((slot.key, value))
