"""As much of ASN.1's Basic Encoding Rules as SNMP allows: one-byte tags and definite lengths."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from backtalk._model.case import Form, Length
from backtalk._protocols.wire.marks import Marks

INTEGER, OCTETS, NULL, OID, SEQUENCE = 0x02, 0x04, 0x05, 0x06, 0x30
_CONSTRUCTED, _LONG_FORM = 0x20, 0x80
_MAX_DEPTH = 12


class Element(NamedTuple):
    """A BER element, as offsets into `data`. `start` and `end` enclose its contents."""

    data: bytes
    tag: int
    length_start: int
    start: int
    end: int

    @property
    def contents(self) -> bytes:
        return self.data[self.start : self.end]

    @property
    def number(self) -> int:
        return int.from_bytes(self.contents)

    def children(self) -> Iterator["Element"]:
        position = self.start
        while child := read_element(self.data, position, self.end):
            yield child
            position = child.end

    def first(self, count: int) -> list["Element"]:
        """The first `count` children, or an empty list if there are fewer."""
        children = list(islice(self.children(), count))
        return children if len(children) == count else []


def read_element(data: bytes, position: int, limit: int) -> Element | None:
    """The element at `position`, or None if it does not end by `limit`."""
    start = position + 2
    if start > limit or (size := data[position + 1]) == _LONG_FORM:
        return None
    if size > _LONG_FORM:
        start += size - _LONG_FORM
        size = int.from_bytes(data[position + 2 : start])
    end = start + size
    return Element(data, data[position], position + 1, start, end) if end <= limit else None


def mark_lengths(marks: Marks, element: Element, depth: int = 0) -> None:
    marks.length(element.length_start, element.start, Form.BER, (element.start, element.end))
    if element.tag & _CONSTRUCTED and depth < _MAX_DEPTH:
        for child in element.children():
            mark_lengths(marks, child, depth + 1)


def encode(tag: int, *parts: bytes) -> bytes:
    contents = b"".join(parts)
    return bytes([tag]) + Length("", Form.BER, 1).encode(len(contents)) + contents


def integer(value: int, tag: int = INTEGER) -> bytes:
    return encode(tag, value.to_bytes(value.bit_length() // 8 + 1))


def oid(dotted: str) -> bytes:
    """Encode an object identifier. Each of its numbers must be below 128."""
    first, second, *rest = map(int, dotted.split("."))
    return encode(OID, bytes([40 * first + second, *rest]))
