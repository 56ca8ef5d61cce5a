"""Protocol Buffers, read by their wire format alone, as there is no schema."""

import re
import struct
from collections.abc import Callable, Iterator
from itertools import pairwise
from random import Random
from typing import NamedTuple

from backtalk._model.case import Form, Length
from backtalk._search.mutate.havoc import MAX_BYTES, below
from backtalk._search.mutate.payloads.base import (
    DEPTHS,
    Holds,
    Payload,
    Splice,
    Stock,
    Value,
    one_of,
)

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_WIDTHS = {_FIXED64: 8, _FIXED32: 4}
_KINDS = {_VARINT: Holds.VARINT, _SIZED: Holds.TEXT}
_LENGTH = Length("", Form.VARINT, 1)
_SHORTEST_VARINT = re.compile(rb"[\0-\x7f]|[\x80-\xff]{1,9}[\x01-\x7f]")
# A message often begins with 0x0a, which is a line feed.
_TEXT = re.compile(rb"[ -~][\t\r\n -~]*")
_HIGHEST_NUMBER, _HIGHEST_FIRST_NUMBER = 2047, 15
_MAX_DEPTH = 8
# What may stand before a message that fills the rest of a field, such as MQTT's packet id.
_MAX_LEAD_BYTES = 2
_FLOATS = 0.0, -0.0, -1.0, 0.5, 3e38, float("inf"), -float("inf"), float("nan")
# A new field may be a message, or the entry of a map: a key, and then a value.
_NEW_MESSAGE, _NEW_ENTRY = 0.25, 0.15
_REPEATS = 1, 1, 2, 17, 300


class _Field(NamedTuple):
    number: int
    wire_type: int
    start: int
    tag_end: int
    value_start: int
    end: int
    parent: "_Field | None"


def varint(number: int) -> bytes:
    """A negative number is written in 64 bits."""
    return _LENGTH.encode(number % (1 << 64))


def _encoded(number: int, wire_type: int, value: bytes) -> bytes:
    size = varint(len(value)) if wire_type == _SIZED else b""
    return varint(number << 3 | wire_type) + size + value


def from_varint(digits: bytes) -> int:
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(digits))


def _fields(data: bytes, position: int, end: int, parent: _Field | None) -> list[_Field]:
    """Empty unless the bytes are exactly a message, as an encoder would write it."""
    fields = []
    if _TEXT.fullmatch(data, position, end):
        return []
    while position < end:
        if not (tag := _SHORTEST_VARINT.match(data, position, end)):
            return []
        number, wire_type = divmod(from_varint(tag[0]), 8)
        first = last = tag.end()
        if wire_type in _WIDTHS:
            last += _WIDTHS[wire_type]
        elif wire_type in (_VARINT, _SIZED) and (value := _SHORTEST_VARINT.match(data, first, end)):
            last = value.end()
            if wire_type == _SIZED:
                first, last = last, last + from_varint(value[0])
        else:
            return []
        if last > end or not 0 < number <= _HIGHEST_NUMBER:
            return []
        fields.append(_Field(number, wire_type, position, tag.end(), first, last, parent))
        position = last
    return fields


def find_protobuf(data: bytes) -> "Protobuf | None":
    """Only one that reaches to the end of `data`."""
    for lead in range(0 if _TEXT.fullmatch(data) else _MAX_LEAD_BYTES + 1):
        fields = _fields(data, lead, len(data), None)
        if fields and _is_convincing(data, fields, lead):
            return Protobuf(data, fields)
    return None


def _is_convincing(data: bytes, fields: list[_Field], lead: int) -> bool:
    """A few bytes of anything may parse. Encoders count up from a low number, and omit zeros."""
    first = fields[0]
    if first.number > _HIGHEST_FIRST_NUMBER:
        return False
    if len(fields) == 1:
        has_content = first.wire_type == _SIZED and first.end - first.value_start > 1
        is_set = any(data[first.value_start :]) or first.wire_type == _SIZED
        is_first = not lead and first.number == 1 and first.wire_type != _FIXED32
        return has_content or (is_first and is_set)
    steps = [b.number - a.number for a, b in pairwise(fields)]
    return sum(0 <= step <= _HIGHEST_FIRST_NUMBER for step in steps) > len(steps) / 2


class Protobuf(Payload):
    name = "protobuf"

    def __init__(self, data: bytes, fields: list[_Field]) -> None:
        super().__init__(data)
        self.start = fields[0].start
        self._fields: list[_Field] = []
        """Each comes before those within it."""
        self._leaves: list[_Field] = []
        for _ in range(_MAX_DEPTH):
            self._fields += fields
            level, fields = fields, []
            for each in level:
                is_sized = each.wire_type == _SIZED
                inner = _fields(data, each.value_start, each.end, each) if is_sized else []
                fields += inner
                self._leaves += [] if inner else [each]

    def values(self) -> list[Value]:
        return [
            Value(each.value_start, each.end, _KINDS[each.wire_type])
            for each in self._leaves
            if each.wire_type in _KINDS
        ]

    def members(self) -> Iterator[bytes]:
        return (self.data[each.start : each.end] for each in self._fields)

    def put(self, start: int, end: int, text: bytes) -> list[Splice] | None:
        for each in self._leaves:
            is_sized = each.wire_type == _SIZED
            if each.value_start <= start < each.end + is_sized:
                # A guess at a word may run on into the next field.
                splice = Splice(start, min(end, each.end), text)
                return _with_lengths(splice, each if is_sized else each.parent)
        return None

    def edit(self, stock: Stock, rng: Random) -> list[Splice]:
        edit = one_of(_EDITS, rng)
        field = one_of((edit is Protobuf._change_value and self._leaves) or self._fields, rng)
        splice = Splice(field.start, field.end, edit(self, field, stock, rng))
        return _with_lengths(splice, field.parent)

    def _whole(self, field: _Field) -> bytes:
        return self.data[field.start : field.end]

    def _change_value(self, field: _Field, stock: Stock, rng: Random) -> bytes:
        old = self.data[field.value_start : field.end]
        return _encoded(field.number, field.wire_type, _varied(field.wire_type, old, stock, rng))

    def _change_type(self, field: _Field, stock: Stock, rng: Random) -> bytes:
        return _any_field(field.number, stock, rng)

    def _renumber(self, field: _Field, stock: Stock, rng: Random) -> bytes:
        """Fields of one message often have like types, so the value may suit another."""
        value = self.data[field.value_start : field.end]
        kept = self._whole(field) if rng.random() < 0.5 else b""
        return kept + _encoded(_number_near(field.number, rng), field.wire_type, value)

    def _drop(self, field: _Field, stock: Stock, rng: Random) -> bytes:
        return b""

    def _double(self, field: _Field, stock: Stock, rng: Random) -> bytes:
        whole = self._whole(field)
        copy = whole if rng.random() < 0.5 else self._change_value(field, stock, rng)
        return whole + copy * min(one_of(_REPEATS, rng), MAX_BYTES // len(copy))

    def _add(self, field: _Field, stock: Stock, rng: Random) -> bytes:
        """A field that has its default value is not sent, so a recording lacks many."""
        member = stock.member(self.name, rng) if rng.random() < 0.4 else None
        number = _number_near(field.number, rng)
        return self._whole(field) + (member or _any_field(number, stock, rng))

    def _nest(self, field: _Field, stock: Stock, rng: Random) -> bytes:
        nested = self._whole(field)
        for _ in range(one_of(DEPTHS[:-2], rng)):
            nested = _encoded(field.number, _SIZED, nested)
        return nested


_EDITS: tuple[Callable[[Protobuf, _Field, Stock, Random], bytes], ...] = (
    *[Protobuf._change_value] * 8,
    *[Protobuf._add] * 5,
    *[Protobuf._drop, Protobuf._renumber] * 2,
    *(Protobuf._change_type, Protobuf._double, Protobuf._nest),
)


def _with_lengths(splice: Splice, within: _Field | None) -> list[Splice]:
    """An edit inside a field, and a new length for that field and for each around it."""
    splices, growth = [splice], len(splice.data) - (splice.end - splice.start)
    while within:
        length = varint(within.end - within.value_start + growth)
        splices.append(Splice(within.tag_end, within.value_start, length))
        growth += len(length) - (within.value_start - within.tag_end)
        within = within.parent
    return splices


def _number_near(number: int, rng: Random) -> int:
    return 1 + below(rng, min(number + 4, _HIGHEST_NUMBER))


def _any_field(number: int, stock: Stock, rng: Random) -> bytes:
    draw = rng.random()
    if draw < _NEW_MESSAGE:
        return _encoded(number, _SIZED, _any_field(_number_near(1, rng), stock, rng))
    if draw < _NEW_MESSAGE + _NEW_ENTRY:
        key = _encoded(1, _SIZED, stock.token(rng))
        return _encoded(number, _SIZED, key + _any_field(2, stock, rng))
    wire_type = one_of((_VARINT, _VARINT, _SIZED, _SIZED, _FIXED32, _FIXED64), rng)
    return _encoded(number, wire_type, _varied(wire_type, b"", stock, rng))


def _varied(wire_type: int, old: bytes, stock: Stock, rng: Random) -> bytes:
    if wire_type == _SIZED:
        return stock.text(old, rng)
    if wire_type == _VARINT:
        return varint(stock.number(from_varint(old), rng))
    width = _WIDTHS[wire_type]
    if rng.random() < 0.5:
        return struct.pack("<f" if width == 4 else "<d", one_of(_FLOATS, rng))
    number = stock.number(int.from_bytes(old, "little"), rng)
    return (number % (1 << 8 * width)).to_bytes(width, "little")
