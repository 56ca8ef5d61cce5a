"""What the formats share: an edit, a payload's interface, and the values that edits draw on."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from random import Random
from typing import NamedTuple, TypeVar

from backtalk._search.mutate.havoc import BOUNDARY_NUMBERS, Havoc, below, lengthen_word
from backtalk._search.mutate.material import Tokens
from backtalk._search.mutate.text import WordEdits

_T = TypeVar("_T")
_MAX_BORROWED_BYTES = 256
# fmt: off
_ODD_TEXTS = (
    b"", b"", b" ", b"\0", b"\r\n", b"%s%n", b"../", b"'", b'"', b"\\", b"*", b"null", b"0", b"-1",
    b"NaN", "\xdf\u0130".encode(), "\u0663".encode(), "\U0001f600".encode(), b"\xff",
)
# fmt: on
# Most checks of a number fail at zero or just below it.
_NEAR_ZERO = 0, 0, -1, -1, 1, -2
DEPTHS = 2, 8, 40, 110, 520, 1100, 3000
"""Each is past a usual limit on nesting."""


class Splice(NamedTuple):
    """Replaces a range of a payload's bytes."""

    start: int
    end: int
    data: bytes


class Holds(Enum):
    TEXT = auto()
    DIGITS = auto()
    VARINT = auto()


class Value(NamedTuple):
    """A number, or the content of a string: something that a server may compare."""

    start: int
    end: int
    holds: Holds = Holds.TEXT


def one_of(items: Sequence[_T], rng: Random) -> _T:
    return items[below(rng, len(items))]


class Payload(ABC):
    """Its offsets count from the start of `data`, which may have other bytes around it."""

    name: str

    def __init__(self, data: bytes) -> None:
        self.data = data

    @abstractmethod
    def values(self) -> list[Value]: ...

    @abstractmethod
    def members(self) -> Iterable[bytes]:
        """Its keys with their values, as another payload of the format could take them in."""

    @abstractmethod
    def edit(self, stock: "Stock", rng: Random) -> list[Splice]:
        """A change that leaves it well-formed."""

    @abstractmethod
    def put(self, start: int, end: int, text: bytes) -> list[Splice] | None:
        """Write text so that the server reads it there. None unless that is within a value."""


class Stock:
    """Keys and values to put into payloads."""

    def __init__(self, dictionary: Sequence[bytes], compared: Sequence[bytes]) -> None:
        """`compared` holds the tokens that CmpLog finds, and grows during the campaign."""
        self._words = Tokens()
        self._members: dict[str, Tokens] = defaultdict(Tokens)
        self._token_lists = dictionary, compared, self._words, _ODD_TEXTS
        self._havoc, self._word_edits = Havoc(self.token), WordEdits(self.token)

    def learn(self, payload: Payload) -> None:
        words = (
            payload.data[start:end] for start, end, holds in payload.values() if holds is Holds.TEXT
        )
        self._words.add(*(each for each in words if len(each) <= _MAX_BORROWED_BYTES))
        self.add_members(payload.name, payload.members())

    def add_members(self, name: str, members: Iterable[bytes]) -> None:
        self._members[name].add(*(each for each in members if len(each) <= _MAX_BORROWED_BYTES))

    def member(self, name: str, rng: Random) -> bytes | None:
        return one_of(members, rng) if (members := self._members[name]) else None

    def token(self, rng: Random) -> bytes:
        return one_of(one_of([each for each in self._token_lists if each], rng), rng)

    def text(self, old: bytes, rng: Random) -> bytes:
        draw = rng.random()
        if draw < 0.5:
            return self.token(rng)
        if draw < 0.75:
            return self._word_edits.mutate(old, rng)
        if draw < 0.87:
            return self._havoc.mutate(old, rng)
        longer = bytearray(old)
        lengthen_word(longer, rng)
        return bytes(longer)

    def number(self, old: int, rng: Random) -> int:
        draw = rng.random()
        if draw < 0.3:
            return one_of(_NEAR_ZERO, rng)
        if draw < 0.5:
            return one_of((-old, old - 1, old + 1, 2 * old, below(rng, 20)), rng)
        return one_of(BOUNDARY_NUMBERS, rng) * one_of((1, 1, -1), rng) + one_of((0, 0, 1, -1), rng)
