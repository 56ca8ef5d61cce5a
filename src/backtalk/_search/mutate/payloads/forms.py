"""A URL's query, and a form in the same encoding (application/x-www-form-urlencoded)."""

import re
from collections.abc import Callable, Iterator
from random import Random
from typing import NamedTuple
from urllib.parse import quote_from_bytes, unquote_to_bytes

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

FORM_TYPE = b"application/x-www-form-urlencoded"
_PAIRS = rb"[\w.%%\[\]+~-]++=[^\0- \x7f-\xff&#\"]*+(?:&[^\0- \x7f-\xff&#\"]*+)%b"
_QUERY = re.compile(rb"\?(%b)(?![^\s#\"])" % (_PAIRS % b"*+"))
_WHOLE = re.compile(rb"(%b)\s*" % (_PAIRS % b"*+"))
_LAST_WORD = re.compile(rb"\s(%b)\s*\Z" % (_PAIRS % b"++"))
_PAIR = re.compile(rb"([^&=]*+)=?([^&]*+)")
_INTEGER = re.compile(rb"-?\d{1,30}")
_ODD_VALUES = b"%", b"%0", b"%zz", b"%00", b"%c0%af", b"%ed%a0%80", b"%2525", b"+", b"1e999", b"0.5"
_REPEATS = 1, 1, 2, 17, 1100


class _Pair(NamedTuple):
    start: int
    key_end: int
    value_start: int
    end: int


def _quoted(text: bytes) -> bytes:
    return quote_from_bytes(text, safe="").encode()


def find_form(data: bytes, is_declared: bool) -> "Query | None":
    """Unless the request declares a form, a lone `a=b` is more likely the protocol's own."""
    if b"=" not in data:
        return None
    may_be_form = is_declared or b"&" in data
    if may_be_form and (form := _WHOLE.fullmatch(data) or _LAST_WORD.search(data)):
        return Query(data, *form.span(1))
    return Query(data, *query.span(1)) if (query := _QUERY.search(data)) else None


class Query(Payload):
    name = "form"

    def __init__(self, data: bytes, start: int, end: int) -> None:
        super().__init__(data)
        pairs = _PAIR.finditer(data, start, end)
        self._pairs = [_Pair(*each.span(1), *each.span(2)) for each in pairs if each[0]]

    def values(self) -> list[Value]:
        keys = [Value(each.start, each.key_end) for each in self._pairs[::4]]
        return keys + [
            Value(
                start,
                end,
                Holds.DIGITS if _INTEGER.fullmatch(self.data, start, end) else Holds.TEXT,
            )
            for _, key_end, start, end in self._pairs
            if key_end < start
        ]

    def members(self) -> Iterator[bytes]:
        return (self.data[each.start : each.end] for each in self._pairs)

    def put(self, start: int, end: int, text: bytes) -> list[Splice] | None:
        for pair in self._pairs:
            for first, last in (pair[:2], pair[2:]):
                if first <= start <= last:  # a guess at a word may run on into the next pair
                    return [Splice(start, min(end, last), _quoted(text))]
        return None

    def edit(self, stock: Stock, rng: Random) -> list[Splice]:
        return [one_of(_EDITS, rng)(self, one_of(self._pairs, rng), stock, rng)]

    def _varied(self, pair: _Pair, stock: Stock, rng: Random) -> bytes:
        old, draw = self.data[pair.value_start : pair.end], rng.random()
        if draw < 0.1:
            return one_of(_ODD_VALUES, rng)
        is_number = _INTEGER.fullmatch(old) is not None
        if draw < (0.75 if is_number else 0.2):
            return b"%d" % stock.number(int(old) if is_number else 0, rng)
        return _quoted(stock.text(unquote_to_bytes(old), rng))

    def _change_value(self, pair: _Pair, stock: Stock, rng: Random) -> Splice:
        return Splice(pair.key_end, pair.end, b"=" + self._varied(pair, stock, rng))

    def _drop_value(self, pair: _Pair, stock: Stock, rng: Random) -> Splice:
        return Splice(pair.key_end, pair.end, one_of((b"", b"="), rng))

    def _drop(self, pair: _Pair, stock: Stock, rng: Random) -> Splice:
        if pair is self._pairs[-1]:
            return Splice(pair.start - (len(self._pairs) > 1), pair.end, b"")
        return Splice(pair.start, pair.end + 1, b"")

    def _double(self, pair: _Pair, stock: Stock, rng: Random) -> Splice:
        copy = b"&%b=%b" % (self.data[pair.start : pair.key_end], self._varied(pair, stock, rng))
        return Splice(pair.end, pair.end, copy * min(one_of(_REPEATS, rng), MAX_BYTES // len(copy)))

    def _add(self, pair: _Pair, stock: Stock, rng: Random) -> Splice:
        member = stock.member(self.name, rng) if rng.random() < 0.7 else None
        member = member or b"%b=%b" % (_quoted(stock.token(rng)), self._varied(pair, stock, rng))
        return Splice(pair.end, pair.end, b"&" + member)

    def _rename(self, pair: _Pair, stock: Stock, rng: Random) -> Splice:
        key = unquote_to_bytes(self.data[pair.start : pair.key_end])
        return Splice(pair.start, pair.key_end, _quoted(stock.text(key, rng)))

    def _nest(self, pair: _Pair, stock: Stock, rng: Random) -> Splice:
        """Many frameworks read `a[]` as a list and `a[b]` as an object."""
        index = one_of((b"[]", b"[a]", b"[0]", b"[-1]"), rng)
        return Splice(pair.key_end, pair.key_end, index * one_of((1, 1, 1, 1, *DEPTHS), rng))


_EDITS: tuple[Callable[[Query, _Pair, Stock, Random], Splice], ...] = (
    *[Query._change_value] * 8,
    *[Query._add] * 2,
    *(Query._drop_value, Query._drop, Query._double, Query._rename, Query._nest),
)
