"""Edits to the fields of described messages, with SPFuzz's table of values for head fields."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from random import Random
from string import ascii_uppercase

from backtalk._model.case import Case, Form, Length, Message, Segment, Send
from backtalk._model.protocol import Protocol
from backtalk._protocols.describe.description import (
    Description,
    flattened,
    segments_of,
    steps_of,
    value_of,
    with_value,
)
from backtalk._protocols.describe.fields import Field, HeadClass, Number, Rule
from backtalk._protocols.describe.matching import Matcher
from backtalk._protocols.describe.request import MutableField, Request
from backtalk._protocols.describe.resolve import DialogueHistory, Sending
from backtalk._search.mutate.havoc import MAX_BYTES, Havoc, below
from backtalk._search.mutate.segments import wrong_length

_DECIMAL = Number(form=Form.DECIMAL)
_DIGITS = re.compile(rb"\d{1,30}")
_SPECIAL_TEXTS = (b"\0", b"\xff", b"\x7f", b"\x80", b" ", b"\r\n", b"-1", b"%s%n")
_OVERLONG_SIZES = (64, 128, 256, 512, 1024, 2048, 4096, 8192)

# A request with another name, or a wrong checksum or token, is mostly refused unread.
_WEIGHT_OF_A_GUARD = 0.15
_BYTE_ENCODINGS = frozenset({"utf-8", "utf8", "ascii", "latin-1"})


class HeadTable:
    def __init__(self, commands: Sequence[bytes]) -> None:
        self._commands = commands
        self._rows: dict[HeadClass, Sequence[Callable[[Field, Random], bytes]]] = {
            HeadClass.LENGTH: (_random_number, _large_number),
            HeadClass.MARKER: (_random_value, special_value),
            HeadClass.VERSION: (_inside_range, _outside_range),
            HeadClass.COMMAND: (self._inside_set, self._outside_set),
        }

    def value(self, field: Field, rng: Random) -> bytes:
        row = (_zero, _null, *self._rows[field.head or HeadClass.MARKER])
        row += () if field.number else (_overlong,)
        return row[below(rng, len(row))](field, rng)

    def _inside_set(self, field: Field, rng: Random) -> bytes:
        return rng.choice(field.choices or self._commands or [field.default])

    def _outside_set(self, field: Field, rng: Random) -> bytes:
        size = max(1, len(field.default))
        value = _random_value(field, rng)
        if field.default.isalpha():
            value = "".join(rng.choices(ascii_uppercase, k=size)).encode()
        while value in field.choices or value in self._commands:
            value += b"X"
        return value


def _number_of(field: Field) -> Number:
    """How the field writes numbers. For a string, its default shows whether they are text."""
    is_text = field.default.isascii() and field.default.decode().isprintable()
    is_binary = not is_text or (field.size and not field.default)
    return field.number or (Number(8 * _width(field)) if is_binary else _DECIMAL)


def _width(field: Field) -> int:
    return field.size or len(field.default) or 1


def _zero(field: Field, rng: Random) -> bytes:
    return _number_of(field).encode(0)


def _null(field: Field, rng: Random) -> bytes:
    return b""


def _overlong(field: Field, rng: Random) -> bytes:
    size = rng.choice(_OVERLONG_SIZES) + below(rng, 3)
    return field.default + (field.default[-1:].strip() or b"A") * size


def _random_number(field: Field, rng: Random) -> bytes:
    """Each magnitude is as likely as any other."""
    number = _number_of(field)
    return number.encode(rng.getrandbits(1 + below(rng, number.bits)))


def _large_number(field: Field, rng: Random) -> bytes:
    number = _number_of(field)
    bits = number.bits if number.size else rng.choice((16, 32, 64))
    half = 1 << bits - 1
    beyond = () if number.size else (2 * half,)
    return number.encode(rng.choice((half - 1, half, 2 * half - 2, 2 * half - 1, *beyond)))


def _random_value(field: Field, rng: Random) -> bytes:
    if field.draw:
        return field.draw(rng)
    if field.number:
        return field.number.encode(rng.getrandbits(field.number.bits))
    return rng.randbytes(_width(field))


def special_value(field: Field, rng: Random) -> bytes:
    """One of the field's own choices, or a boundary."""
    if field.choices and rng.random() < 0.7:
        return rng.choice(field.choices)
    if not field.number:
        return rng.choice(_SPECIAL_TEXTS) * (field.size or 1)
    power = 1 << rng.choice((0, 7, 8, 15, 16, 31, 32, 63, 64, field.number.bits - 1))
    return field.number.encode(rng.choice((power - 1, power, -power)))


def _valid_range(field: Field) -> tuple[int, int]:
    """The field's bounds, or without any, all versions from 0 up to the described one."""
    if field.bounds:
        return field.bounds
    with suppress(ValueError):
        numbers = _DIGITS.findall(field.default)
        is_binary = field.number or not numbers
        return 0, max(0, _number_of(field).decode(field.default) if is_binary else int(numbers[-1]))
    return 0, 0


def _as_version(field: Field, value: int) -> bytes:
    """In the likes of HTTP/1.1, the last number is the version."""
    numbers = [] if field.number else list(_DIGITS.finditer(field.default))
    if not numbers:
        return _number_of(field).encode(value)
    start, end = numbers[-1].span()
    return b"%b%d%b" % (field.default[:start], value, field.default[end:])


def _inside_range(field: Field, rng: Random) -> bytes:
    if field.choices and not field.bounds:
        return rng.choice(field.choices)
    return _as_version(field, rng.randint(*_valid_range(field)))


def _outside_range(field: Field, rng: Random) -> bytes:
    low, high = _valid_range(field)
    distance = 1 + rng.getrandbits(below(rng, 8))
    return _as_version(field, high + distance if rng.random() < 0.5 else low - distance)


class FieldEdits:
    def __init__(self, description: Description, havoc: Havoc) -> None:
        self._havoc = havoc
        self._table = HeadTable(description.commands)
        self._weights = {
            request: [_WEIGHT_OF_A_GUARD if _is_guard(slot.field) else 1 for slot in request.slots]
            for request in description.requests.values()
        }

    def head(self, request: Request, message: Message, slot: MutableField, rng: Random) -> Message:
        """A value from the head table; for a repeat, another count."""
        field = slot.field
        if isinstance(field.source, Rule) and field.source.repeats:
            one = Sending(request, message, DialogueHistory()).field(field.source.repeats)
            low, high = field.bounds or (0, 1)
            count = rng.choice((low, high, rng.randint(low, high)))
            value = one * min(count, MAX_BYTES // max(1, len(one)))
        else:
            if field.source:
                field = replace(field, default=value_of(message, slot.key))
            value = self._table.value(field, rng)
        return put(request, message, slot, value, rng)

    def any_field(self, request: Request, message: Message, rng: Random) -> Message:
        """The request must have a field to mutate."""
        (slot,) = rng.choices(request.slots, self._weights[request])
        field, inside = slot.field, segments_of(message, slot.key)
        if len(inside) == 1 and isinstance(inside[0], Length) and rng.random() < 0.5:
            return put(request, message, slot, wrong_length(inside[0], rng), rng)
        if field.choices and rng.random() < 0.5:
            return put(request, message, slot, rng.choice(field.choices), rng)
        if slot.is_head and (field.bounds or rng.random() < 0.6):
            return self.head(request, message, slot, rng)
        value = self._typed(field, value_of(message, slot.key), rng)
        return put(request, message, slot, field.fit(value), rng)

    def _typed(self, field: Field, value: bytes, rng: Random) -> bytes:
        if field.draw and rng.random() < 0.7:
            return field.draw(rng)
        if field.number and rng.random() < 0.8:
            if rng.random() < 0.5:
                return special_value(field, rng)
            with suppress(ValueError):
                step = rng.choice((1, -1)) * (1 + below(rng, 1 << below(rng, 6)))
                return field.number.encode(field.number.decode(value) + step)
        if field.encoding.lower() not in _BYTE_ENCODINGS and rng.random() < 0.8:
            text = self._havoc.mutate(value.decode(field.encoding, "replace").encode(), rng)
            return text.decode(errors="replace").encode(field.encoding, "replace")[:MAX_BYTES]
        if field.size and value:
            return self._havoc.mutate_in_place(value, rng)
        return self._havoc.mutate(value, rng)


def put(
    request: Request, message: Message, slot: MutableField, value: Segment, rng: Random
) -> Message:
    """Set the field's value, and draw a new choice for each group that its blocks are tied to."""
    for name in slot.groups:
        group = request.nodes[name]
        if isinstance(group, Field) and group.choices:
            message = with_value(message, request.key(name), rng.choice(group.choices))
    return with_value(message, slot.key, value)


def _is_guard(field: Field) -> bool:
    if field.source:
        return not (isinstance(field.source, Rule) and field.source.repeats)
    return field.head is HeadClass.MARKER or (field.head is HeadClass.COMMAND and not field.choices)


class DescribedEdits:
    def __init__(self, protocol: Protocol, description: Description, havoc: Havoc) -> None:
        self._description = description
        self._matcher = Matcher(description)
        self._fields = FieldEdits(description, havoc)
        self.requests: dict[str, Case] = {}
        for name in (name for name, request in description.requests.items() if request.weight):
            first, *uploads = steps_of(protocol, description, name)
            self.requests[name] = Send(flattened(description, first.message)), *uploads
        self._names = list(self.requests)
        self._weights = [description.requests[name].weight for name in self._names]

    def edit_field(self, message: Message, rng: Random) -> Message | None:
        """None if the message fits no request, or one with nothing to mutate."""
        fielded = self._matcher.fielded(message)
        request = fielded and self._description.request_of(fielded)
        if not (fielded and request and request.slots):
            return None
        return flattened(self._description, self._fields.any_field(request, fielded, rng))

    def run_of_requests(self, rng: Random) -> Case:
        """A request drawn by weight, after the last few that lead to it."""
        (name,) = rng.choices(self._names, self._weights)
        preamble = rng.choice(self._description.preambles[name])
        kept = preamble[max(0, len(preamble) - below(rng, 4)) :]
        return tuple(step for each in (*kept, name) for step in self.requests.get(each, ()))
