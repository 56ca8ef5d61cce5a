"""The field model. `builders` and `derived` make its usual instances."""

import typing
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from enum import StrEnum
from random import Random
from typing import Any

from backtalk._model.case import Echo, Form, Length, Reference
from backtalk._model.errors import SetupError

BINARY_FORMS = Form.BIG, Form.LITTLE


class HeadClass(StrEnum):
    """The rows of SPFuzz's table of head values."""

    LENGTH = "length"
    MARKER = "marker"
    VERSION = "version"
    COMMAND = "command"


class Context(typing.Protocol):
    """What code in a description sees of the conversation, as a message is about to be sent."""

    @property
    def request(self) -> str:
        """The name of this message."""

    @property
    def replies(self) -> Sequence[bytes]:
        """The greeting, then all that came back for each request."""

    @property
    def last_reply(self) -> bytes: ...

    @property
    def variables(self) -> dict[str, Any]:
        """Yours to write to. It starts empty in each conversation."""

    def field(self, name: str) -> bytes:
        """A field or block of this message, as it will be sent. "" names the whole message."""

    def size(self, name: str) -> int:
        """Like `len(field(name))`, but it does not need the values of fields of a fixed size."""

    def count(self, name: str) -> int:
        """The members of a block that are not empty, or the words of a field."""

    def sent(self, request: str, field: str) -> bytes | None:
        """A field of an earlier message, as it was last sent."""


Callback = Callable[[Context], bytes | None]


@dataclass(frozen=True)
class Number:
    """How an integer is written."""

    bits: int = 32
    form: Form = Form.BIG
    signed: bool = False
    digits: int = 1
    """The least width of the forms that have no fixed one."""

    @property
    def size(self) -> int | None:
        return -(-self.bits // 8) if self.form in BINARY_FORMS else None

    def encode(self, value: int) -> bytes:
        """The binary forms wrap around."""
        value = value % (1 << self.bits) if self.size else value
        return Length("", self.form, self.size or self.digits).encode(value)

    def decode(self, data: bytes) -> int:
        """Raises ValueError."""
        match self.form:
            case Form.BIG | Form.LITTLE:
                ordered = data if self.form is Form.BIG else data[::-1]
                return int.from_bytes(ordered, signed=self.signed)
            case Form.DECIMAL | Form.HEX:
                return int(data, 10 if self.form is Form.DECIMAL else 16)
            case Form.BER:
                return int.from_bytes(data[1:] or data)
            case Form.VARINT:
                return sum((byte & 0x7F) << 7 * n for n, byte in enumerate(data))
            case Form.HPACK:
                return int.from_bytes(data[:1]) + Number(form=Form.VARINT).decode(data[1:])
            case Form.WEBSOCKET:
                return int.from_bytes(data[1:]) if data[1:] else int.from_bytes(data) & 0x7F
            case Form.COAP:
                nibble = int.from_bytes(data[:1]) & 15
                if nibble < 13:
                    return nibble
                return 13 + data[-1] if nibble == 13 else 269 + int.from_bytes(data[-2:])


@dataclass(frozen=True)
class Rule:
    """A value that is computed at send time. None from `compute` gives the field's default."""

    compute: Callback
    reads: tuple[str, ...] = ()
    """The fields of this message that it needs, so that cycles can be refused."""
    earlier: tuple[tuple[str, str], ...] = ()
    """The same for earlier messages, each as a request's name and a field's."""
    only_sizes: bool = False
    covers_itself: bool = False
    """It may lie in a block that it reads, and counts there as zeros."""
    repeats: str = ""
    """The block of which the field holds further copies."""


@dataclass(frozen=True, kw_only=True)
class Field:
    name: str = ""
    default: bytes = b""
    fuzzable: bool = True
    head: HeadClass | None = None
    number: Number | None = None
    bounds: tuple[int, int] | None = None
    """The valid numbers, ends included; for a repeat, the counts."""
    choices: tuple[bytes, ...] = ()
    """Values that are worth trying as they are."""
    draw: Callable[[Random], bytes] | None = None
    """Makes another value of the field's type."""
    size: int | None = None
    padding: bytes = b"\0"
    max_len: int | None = None
    encoding: str = "utf-8"
    source: Rule | Length | Echo | Reference | None = None
    """Where the value comes from at send time. A `Length` names a field of this message."""

    def fit(self, data: bytes) -> bytes:
        if self.size is None:
            return data[: self.max_len]
        return (data + (self.padding or b"\0") * self.size)[: self.size]


@dataclass(frozen=True, kw_only=True)
class Block:
    name: str = ""
    children: tuple["Field | Block", ...] = ()
    is_head: bool | None = None
    """True for SPFuzz's HEAD and False for its CONTENT. None leaves it to the block around."""
    encoder: Callable[[bytes], bytes] | None = None
    when: tuple[str, Callable[[bytes], bool]] | None = None
    """The block is sent only if the field of that name passes the test."""
    group: str = ""
    """A field with choices, one of which is drawn whenever something in the block is mutated."""


Node = Field | Block


def as_bytes(value: str | bytes, encoding: str = "utf-8") -> bytes:
    return value.encode(encoding) if isinstance(value, str) else bytes(value)


def unknown(what: str, name: str, known: Iterable[str]) -> SetupError:
    """`what` completes "There is no"."""
    names = {each.lower(): each for each in known if each and not each.startswith("#")}
    nearest = get_close_matches(name.lower(), names, 1, 0.5)
    listed = (
        f"Write one of: {', '.join(names.values())}."
        if names
        else "Define it, and give it that name."
    )
    fix = f"Did you mean {names[nearest[0]]}?" if nearest else listed
    return SetupError(f"There is no {what} named {name!r}.", fix)
