"""A test case: the steps that a client takes, and the segments that their messages are made of."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self


@dataclass(frozen=True, slots=True)
class Reference:
    """A value that the protocol supplies, such as a session id."""

    name: str
    default: bytes
    """Sent when the conversation has no value for it."""


@dataclass(frozen=True, slots=True)
class Echo:
    """A value that the server issued: the first group of a pattern's match in an earlier reply."""

    pattern: bytes
    default: bytes
    age: int = 0
    """How many later matches to pass over, where the server issues several of one kind."""

    def find(self, replies: Sequence[bytes]) -> bytes:
        pattern = re.compile(self.pattern, re.S)
        found: list[bytes] = []
        for reply in reversed(replies):
            found += reversed([match[1] or b"" for match in pattern.finditer(reply)])
            if len(found) > self.age:
                break
        return found[min(self.age, len(found) - 1)] if found else self.default


@dataclass(frozen=True, slots=True)
class Open:
    """The start of a named field. Fields may nest or overlap."""

    field: str


@dataclass(frozen=True, slots=True)
class Close:
    field: str


class Form(StrEnum):
    """How a number is written."""

    BIG = "big"
    LITTLE = "little"
    DECIMAL = "decimal"
    HEX = "hex"
    BER = "ber"
    VARINT = "varint"
    HPACK = "hpack"
    """Of a string in HTTP/2's headers that has no Huffman code."""
    WEBSOCKET = "websocket"
    """Of the payload of a masked frame."""
    COAP = "coap"
    """The header of a CoAP option. It also holds the option's delta, which is the `width`."""


@dataclass(frozen=True, slots=True)
class Length:
    """The size of a field in bytes, as it is sent."""

    field: str
    form: Form
    width: int
    """In bytes. Exact for the two binary forms, which wrap around; a minimum for the others."""
    plus: int = 0

    def encode(self, size: int) -> bytes:
        value, width = size + self.plus, self.width
        match self.form:
            case Form.BIG:
                return (value % (1 << 8 * width)).to_bytes(width)
            case Form.LITTLE:
                return (value % (1 << 8 * width)).to_bytes(width, "little")
            case Form.DECIMAL:
                return b"%0*d" % (width, value)
            case Form.HEX:
                return b"%0*x" % (width, value)
            case Form.BER:
                return _ber(max(0, value), width)
            case Form.VARINT:
                return _varint(max(0, value), width)
            case Form.HPACK:
                return bytes([max(0, value)]) if value < 127 else b"\x7f" + _varint(value - 127, 1)
            case Form.WEBSOCKET:
                return _websocket(value % (1 << 64))
            case Form.COAP:
                (high, delta), (low, size_bytes) = _nibble(width), _nibble(max(0, value))
                return bytes([high << 4 | low]) + delta + size_bytes


def _ber(value: int, width: int) -> bytes:
    if value < 0x80 and width == 1:
        return bytes([value])
    digits = max(width - 1, (value.bit_length() + 7) // 8)
    return bytes([0x80 | digits]) + value.to_bytes(digits)


def _varint(value: int, width: int) -> bytes:
    last = max(width, (value.bit_length() + 6) // 7) - 1
    return bytes(value >> 7 * n & 0x7F | 0x80 * (n < last) for n in range(last + 1))


def _websocket(value: int) -> bytes:
    if value < 126:
        return bytes([0x80 | value])
    return b"\xfe" + value.to_bytes(2) if value < 1 << 16 else b"\xff" + value.to_bytes(8)


def _nibble(value: int) -> tuple[int, bytes]:
    """CoAP's four bits for a number, and the bytes that extend them."""
    if value < 13:
        return value, b""
    if value < 269:
        return 13, bytes([value - 13])
    return 14, min(value - 269, 0xFFFF).to_bytes(2, "big")


Segment = bytes | Reference | Echo | Open | Close | Length
_WIDEST_LENGTH, _WIDEST_BER = 1 << 20, 128


def is_well_formed(segment: Segment) -> bool:
    """Whether a segment from a file can be sent."""
    if type(segment) is Echo:
        with suppress(re.error, OverflowError, RecursionError):
            return segment.age >= 0 and re.compile(segment.pattern).groups > 0
        return False
    if type(segment) is Length and segment.form is Form.BER:
        return 0 <= segment.width <= _WIDEST_BER and segment.plus < 1 << 8 * (_WIDEST_BER - 2)
    return type(segment) is not Length or 0 <= segment.width <= _WIDEST_LENGTH


def resolve(segments: Sequence[Segment], values: Mapping[str, bytes | None]) -> list[bytes]:
    """Each segment's bytes. A length whose field is missing counts nothing."""
    parts: list[bytes] = []
    starts: dict[str, int] = {}
    ends: dict[str, int] = {}
    lengths: list[tuple[int, Length]] = []
    for index, segment in enumerate(segments):
        part = b""
        if type(segment) is bytes:
            part = segment
        elif type(segment) is Open:
            starts[segment.field] = index
        elif type(segment) is Close:
            ends[segment.field] = index
        elif type(segment) is Length:
            part = bytes(segment.width)
            lengths.append((index, segment))
        elif type(segment) is Reference:
            value = values.get(segment.name)
            part = segment.default if value is None else value
        elif type(segment) is Echo:
            part = segment.default
        parts.append(part)
    if not lengths:
        return parts
    spans = [(starts.get(each.field, 0), ends.get(each.field, 0), n, each) for n, each in lengths]
    # Inner fields first, as a length that grows a digit makes the fields around it longer.
    for start, end, index, length in sorted(spans, key=lambda span: span[1] - span[0]):
        parts[index] = length.encode(sum(map(len, parts[start:end])))
    return parts


@dataclass(frozen=True, slots=True)
class Message:
    segments: tuple[Segment, ...]

    @classmethod
    def of(cls, *segments: Segment) -> "Message":
        """Build a message in its one normal form: no empty or adjacent literals."""
        merged: list[Segment] = []
        for segment in segments:
            if type(segment) is not bytes:
                merged.append(segment)
            elif merged and type(merged[-1]) is bytes:
                merged[-1] += segment
            elif segment:
                merged.append(segment)
        return cls(tuple(merged))

    def render(self, values: Mapping[str, bytes | None]) -> bytes:
        """The bytes to send, with these values for references, and lengths that are right."""
        if len(self.segments) == 1 and type(only := self.segments[0]) is bytes:
            return only
        return b"".join(resolve(self.segments, values))

    def with_defaults(self) -> bytes:
        return self.render({})

    @property
    def has_echoes(self) -> bool:
        return Echo in map(type, self.segments)

    def with_echoes(self, replies: Sequence[bytes]) -> "Message":
        """With the values that these replies, oldest first, have issued."""
        return Message.of(*(s.find(replies) if type(s) is Echo else s for s in self.segments))


class _Step:
    """Every step has a message and a connection, so that most code need not tell them apart."""

    __slots__ = ()
    message: Message
    connection: int
    """A case begins with connection 0 open. A step on one that is not open is skipped."""

    def with_message(self, message: Message) -> Self:
        """The same step with another message, if it is one that sends a message."""
        return self

    def on(self, connection: int) -> Self:
        """The same step on another connection."""
        if connection == self.connection:
            return self
        return replace(self, connection=connection)  # type: ignore[type-var]


@dataclass(frozen=True, slots=True)
class Send(_Step):
    """Send a request."""

    message: Message
    connection: int = 0

    def with_message(self, message: Message) -> "Send":
        return Send(message, self.connection)


@dataclass(frozen=True, slots=True)
class Transfer(_Step):
    """Upload on the connection's side channel, if the server is waiting for that."""

    message: Message
    connection: int = 0

    def with_message(self, message: Message) -> "Transfer":
        return Transfer(message, self.connection)


@dataclass(frozen=True, slots=True)
class Reconnect(_Step):
    """Close every connection, and begin anew on connection 0, as a case does."""

    message: Message = Message(())
    connection: int = field(default=0, init=False, repr=False)

    def on(self, connection: int) -> Self:
        return self


@dataclass(frozen=True, slots=True)
class Connect(_Step):
    """Open a connection beside the others, as a new client. One of its number is closed first."""

    connection: int
    message: Message = field(default=Message(()), init=False, repr=False)


class Closing(StrEnum):
    CLOSE = "close"
    HALF_CLOSE = "half-close"
    """The client sends no more, and still reads."""
    RESET = "reset"


@dataclass(frozen=True, slots=True)
class Disconnect(_Step):
    connection: int = 0
    how: Closing = Closing.CLOSE
    message: Message = field(default=Message(()), init=False, repr=False)


Step = Send | Transfer | Reconnect | Connect | Disconnect
Case = tuple[Step, ...]

MAX_CONNECTIONS = 16
"""Connections are numbered from 0 up to one less than this."""
WITH_MESSAGE = frozenset({Send, Transfer})
OPENING = frozenset({Reconnect, Connect})


def count_connections(case: Sequence[Step]) -> int:
    """How many it opens in all, with the one that it begins on."""
    return 1 + sum(type(step) in OPENING for step in case)


def connection_at(case: Sequence[Step], position: int) -> int:
    """The connection of the step at this position, or past the end that of the last step."""
    return case[min(position, len(case) - 1)].connection if case else 0


def has_several_connections(case: Sequence[Step]) -> bool:
    return not OPENING.isdisjoint(map(type, case))
