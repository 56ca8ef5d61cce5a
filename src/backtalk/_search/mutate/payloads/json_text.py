"""JSON (RFC 8259). Edits change the text in place, so spacing and doubled keys stay."""

import json
import re
from collections.abc import Callable, Iterator
from random import Random
from typing import NamedTuple

from backtalk._search.mutate.havoc import MAX_BYTES
from backtalk._search.mutate.payloads.base import (
    DEPTHS,
    Holds,
    Payload,
    Splice,
    Stock,
    Value,
    one_of,
)

_STRING = rb'"(?:[^"\\\0-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"'
_NUMBER = rb"-?(?:0|[1-9]\d*+)(?:\.\d++)?(?:[eE][-+]?\d++)?"
SIMPLE_MEMBER = re.compile(rb"%b: ?(?:%b|%b|true|false|null)" % (_STRING, _STRING, _NUMBER))
# One number in brackets, as in IMAP's BODY[1], is not taken for an array.
_OPENING = re.compile(rb'\{\s*+["}]|\[\s*+(?:[\[{"]|[-\w.]++\s*+,)')
_TOKEN = re.compile(rb"(%b)(\s*+:)?|[\[\]{}]|[-+.\w]++" % _STRING)
_INTEGER = re.compile(rb"-?\d{1,30}")
_COMMA = re.compile(rb"\s*,\s*")
_DECODER = json.JSONDecoder(parse_int=str)
_MAX_OPENINGS = 4
_OF_EACH_TYPE = (
    b"null",
    b"null",
    b"true",
    b"false",
    b"0",
    b"-1",
    b"0.5",
    b'""',
    b'"a"',
    b"[]",
    b"{}",
)
# fmt: off
_ODD_NUMBERS = (
    b"-0", b"-0.0", b"0.1", b"1.0", b"1e2", b"1e308", b"1e999", b"-1e999", b"5e-324",
    b"9007199254740993", b"9" * 400, b"9" * 4400,
)
# fmt: on
_ODD_STRINGS = rb'"\ud800"', rb'"\udc00\ud800"', rb'"a\u0000b"', rb'"\uffff"'
_REPEATS = 1, 1, 2, 17, 300


class _Node(NamedTuple):
    """A value. `first` is where its key begins, or else the same as `start`."""

    first: int
    key_end: int
    start: int
    end: int


def _quoted(text: bytes) -> bytes:
    return json.dumps(text.decode(errors="replace"), ensure_ascii=False).encode()


def find_json(data: bytes) -> "Json | None":
    """The first object or array in `data`."""
    position = 0
    for _ in range(_MAX_OPENINGS):
        if not (opening := _OPENING.search(data, position)):
            break
        try:
            # In Latin-1, the offset of a character is that of its byte.
            end = _DECODER.raw_decode(data.decode("latin-1"), opening.start())[1]
        except (ValueError, RecursionError):
            position = opening.end()
        else:
            return Json(data, opening.start(), end)
    return None


class Json(Payload):
    name = "json"

    def __init__(self, data: bytes, start: int, end: int) -> None:
        super().__init__(data)
        self.start = start
        self._nodes = list(_nodes(data, start, end))
        """The outermost is the last."""
        self._scalars = [each for each in self._nodes if data[each.start] not in b"[{"]
        self._objects = [each for each in self._nodes if data[each.start] in b"{"]

    def values(self) -> list[Value]:
        found = [
            Value(e.first + 1, e.key_end - 1) for e in self._nodes[-2::-4] if e.first < e.start
        ]
        for _, _, start, end in self._scalars:
            if self.data[start] in b'"':
                found.append(Value(start + 1, end - 1))
            elif _INTEGER.match(self.data, start):
                found.append(Value(start, end, Holds.DIGITS))
        return found

    def members(self) -> Iterator[bytes]:
        return (self.data[each.first : each.end] for each in self._nodes if each.first < each.start)

    def put(self, start: int, end: int, text: bytes) -> list[Splice] | None:
        for node in self._scalars:
            if node.start <= start < node.end and self.data[node.start] in b'"':
                # A guess at a word may run on over the closing quote.
                start, end = max(start, node.start + 1), min(end, node.end - 1)
                return [Splice(start, max(start, end), _quoted(text)[1:-1])]
        return None

    def edit(self, stock: Stock, rng: Random) -> list[Splice]:
        return [one_of(_EDITS, rng)(self, stock, rng) or self._change_type(stock, rng)]

    def _text_of(self, node: _Node) -> bytes:
        return self.data[node.start : node.end]

    def _inner_node(self, rng: Random) -> _Node | None:
        return one_of(self._nodes[:-1], rng) if len(self._nodes) > 1 else None

    def _change_value(self, stock: Stock, rng: Random) -> Splice | None:
        if not self._scalars:
            return None
        node = one_of(self._scalars, rng)
        return Splice(node.start, node.end, _varied(self._text_of(node), stock, rng))

    def _change_type(self, stock: Stock, rng: Random) -> Splice:
        node = one_of(self._nodes, rng)
        old = self._text_of(node)
        converted = b"[%b]" % old, b'{"a":%b}' % old, _quoted(old.strip(b'"'))
        if _INTEGER.fullmatch(old[1:-1]) and old.startswith(b'"'):
            converted = b"%d" % int(old[1:-1]), *converted[:2]
        return Splice(node.start, node.end, one_of((*_OF_EACH_TYPE, *converted, *converted), rng))

    def _drop(self, stock: Stock, rng: Random) -> Splice | None:
        if not (node := self._inner_node(rng)):
            return None
        if comma := _COMMA.match(self.data, node.end):
            return Splice(node.first, comma.end(), b"")
        return Splice(len(self.data[: node.first].rstrip().removesuffix(b",")), node.end, b"")

    def _double(self, stock: Stock, rng: Random) -> Splice | None:
        """Parsers differ in which of two equal keys they take, so the values may differ too."""
        if not (node := self._inner_node(rng)):
            return None
        value = self._text_of(node)
        value = _varied(value, stock, rng) if rng.random() < 0.5 else value
        copy = b"," + self.data[node.first : node.start] + value
        return Splice(node.end, node.end, copy * min(one_of(_REPEATS, rng), MAX_BYTES // len(copy)))

    def _add_member(self, stock: Stock, rng: Random) -> Splice | None:
        if not self._objects:
            return None
        node = one_of(self._objects, rng)
        member = stock.member(self.name, rng) if rng.random() < 0.7 else None
        member = member or b"%b:%b" % (_quoted(stock.token(rng)), one_of(_OF_EACH_TYPE, rng))
        comma = b"," if self._text_of(node)[1:-1].strip() else b""
        return Splice(node.end - 1, node.end - 1, comma + member)

    def _borrow_value(self, stock: Stock, rng: Random) -> Splice | None:
        member, node = stock.member(self.name, rng), self._inner_node(rng)
        if not (member and node and (key := _TOKEN.match(member))):
            return None
        return Splice(node.start, node.end, member[key.end() :])

    def _rename(self, stock: Stock, rng: Random) -> Splice | None:
        node = self._inner_node(rng)
        if not (node and node.first < node.start):
            return None
        key = self.data[node.first : node.key_end]
        return Splice(node.first, node.key_end, _quoted(stock.text(key[1:-1], rng)))

    def _nest(self, stock: Stock, rng: Random) -> Splice:
        node, depth = one_of(self._nodes, rng), one_of(DEPTHS, rng)
        # Under its own key, as a tree of the server's own kind would be.
        key = self.data[node.first : node.key_end] if 0 < node.key_end - node.first < 8 else b'"a"'
        opening, closing = one_of(((b"[", b"]"), (b"{%b:" % key, b"}")), rng)
        return Splice(node.start, node.end, opening * depth + self._text_of(node) + closing * depth)


_EDITS: tuple[Callable[[Json, Stock, Random], Splice | None], ...] = (
    *[Json._change_value] * 9,
    *[Json._change_type] * 4,
    *[Json._add_member, Json._drop] * 2,
    *(Json._double, Json._borrow_value, Json._rename, Json._nest),
)


def _nodes(data: bytes, start: int, end: int) -> Iterator[_Node]:
    """Of text that is known to be JSON. A container comes after its content."""
    containers: list[tuple[int, int, int]] = []
    key: tuple[int, int] | None = None
    for token in _TOKEN.finditer(data, start, end):
        if token[2]:
            key = token.span(1)
            continue
        first, key_end = key or (token.start(), token.start())
        key = None
        if token[0] in (b"[", b"{"):
            containers.append((first, key_end, token.start()))
        elif token[0] in (b"]", b"}"):
            yield _Node(*containers.pop(), token.end())
        else:
            yield _Node(first, key_end, *token.span())


def _varied(old: bytes, stock: Stock, rng: Random) -> bytes:
    """Another value of the same type, where the type has others."""
    is_odd = rng.random() < 0.12
    if old.startswith(b'"'):
        return one_of(_ODD_STRINGS, rng) if is_odd else _quoted(stock.text(old[1:-1], rng))
    if number := _INTEGER.match(old):
        return one_of(_ODD_NUMBERS, rng) if is_odd else b"%d" % stock.number(int(number[0]), rng)
    return {b"true": b"false", b"false": b"true"}.get(old) or one_of(_OF_EACH_TYPE, rng)
