"""From what a server compared to the edits that would make the two sides equal.

This is the input-to-state correspondence of REDQUEEN (Aschermann et al., NDSS 2019).
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import Literal, NamedTuple

from backtalk._model.outcome import Comparison, Operands

_WIDTHS = 1, 2, 4, 8
_ORDERS: tuple[Literal["little", "big"], ...] = "little", "big"
_MAX_PLACES = 4
_MAX_INDEXED_BYTES = 128
_DECIMAL = re.compile(rb"-?\d{1,20}")
_HEX = re.compile(rb"[0-9a-fA-F]{1,16}")
_WORD_REST = re.compile(rb"[^\s,;:=|/]*")

Span = tuple[int, int]
_Spelling = Callable[[int, int], Iterable[bytes]]
"""Takes a number, and the bytes that it has in the server."""


class Guess(NamedTuple):
    start: int
    end: int
    replacement: bytes
    evidence: int
    """How many bytes matched. One byte often does by chance."""
    is_token: bool = False
    """The replacement is worth trying elsewhere too."""


def guesses(
    request: bytes, comparisons: Iterable[Comparison], dye: Span | None = None
) -> set[Guess]:
    """If part of the request was dyed with random bytes, only the guesses at that part."""
    finder, found = _Finder(request, dye), set[Guess]()
    for kind, first, second in comparisons:
        if first == second:
            continue
        if kind == Operands.BYTES:
            found.update(finder.for_bytes(first, second), finder.for_bytes(second, first))
        elif kind == Operands.SEARCH:
            found.update(finder.for_search(first, second))
        else:
            found.update(finder.for_number(first, second, kind == Operands.CONSTANT))
            if kind == Operands.NUMBERS:
                found.update(finder.for_number(second, first, False))
    return {each for each in found if request[each.start : each.end] != each.replacement}


class _Finder:
    def __init__(self, request: bytes, dye: Span | None) -> None:
        self._request = request
        self._folded = request.lower()  # servers change the case before they compare
        self._start, self._end = dye or (0, len(request))
        self._dye = self._folded[self._start : self._end] if dye else None

    def _places(self, seen: bytes) -> Iterator[Span]:
        """Where it overlaps the dye, if there is one."""
        seen = seen.lower()
        position = max(0, self._start - len(seen) + 1)
        for _ in range(_MAX_PLACES if seen else 0):
            position = self._folded.find(seen, position, self._end + len(seen) - 1)
            if position < 0:
                return
            yield position, position + len(seen)
            position += len(seen)

    def for_bytes(self, seen: bytes, wanted: bytes) -> Iterator[Guess]:
        places = list(self._places(seen))
        if self._dye and not places and seen.lower().startswith(self._dye):
            places = [(self._start, self._end)]  # the rest is whatever lay in the server's buffer
        for start, end in places:
            is_token = end - start > 2 and len(wanted) > 1
            yield Guess(start, end, wanted, end - start, is_token)
            # A comparison of so many bytes may have run past the word's end, or stopped short.
            word = _WORD_REST.match(self._request, start)
            if word and start < word.end() != end:
                yield Guess(start, word.end(), wanted, end - start, is_token)

    def for_search(self, searched: bytes, sought: bytes) -> Iterator[Guess]:
        if not sought or sought in searched:
            return
        places = list(self._places(searched))
        if self._dye:
            places = [(self._start, self._end)] if self._dye in searched.lower() else places
        for start, end in places:
            word = _WORD_REST.match(self._request, start, end)
            word_end = word.end() if word else end
            for position in {start, (start + word_end) // 2, word_end}:
                yield Guess(position, position, sought, min(2, end - start), len(sought) > 1)
            yield Guess(start, word_end, sought, min(2, end - start), len(sought) > 1)

    def for_number(self, seen: bytes, wanted: bytes, is_constant: bool) -> Iterator[Guess]:
        value, size = int.from_bytes(seen, "little"), len(seen)
        places = self._numbers.get(value, [])
        if seen.endswith(b"\xff"):
            places = places + self._numbers.get(value - 256**size, [])
        for start, end, spell in places:
            number = int.from_bytes(wanted, "little")
            for text in spell(number, size):
                yield Guess(start, end, text, end - start, is_constant and number > 0xFF)
            # The comparison may have been for less or greater.
            for near in (number - 1, number + 1) if end - start > 1 else ():
                for text in spell(near % 256**size, size):
                    yield Guess(start, end, text, 1)

    @cached_property
    def _numbers(self) -> dict[int, list[tuple[int, int, _Spelling]]]:
        """Each number that a server could read from the request, with its first few places."""
        numbers: dict[int, list[tuple[int, int, _Spelling]]] = defaultdict(list)
        for value, start, end, spelling in self._readings():
            if len(numbers[value]) < _MAX_PLACES:
                numbers[value].append((start, end, spelling))
        return numbers

    def _readings(self) -> Iterator[tuple[int, int, int, _Spelling]]:
        request = self._request
        for match in _DECIMAL.finditer(request, self._start, self._end):
            yield int(match[0]), *match.span(), _in_decimal
        for match in _HEX.finditer(request, self._start, self._end):
            yield int(match[0], 16), *match.span(), partial(_in_hex, match[0])
        last = min(self._end, self._start + _MAX_INDEXED_BYTES)
        for width in reversed(_WIDTHS):
            for order in _ORDERS[: 1 + (width > 1)]:
                spelling = partial(_in_binary, width, order)
                for start in range(self._start, last - width + 1):
                    field = request[start : start + width]
                    values = {int.from_bytes(field, order, signed=True)}
                    values |= {int.from_bytes(e, order) for e in (field, field.swapcase())}
                    for value in values:
                        yield value, start, start + width, spelling


def _in_decimal(number: int, size: int) -> Iterator[bytes]:
    yield b"%d" % number
    if 2 * number >= 256**size:
        yield b"%d" % (number - 256**size)


def _in_hex(model: bytes, number: int, size: int) -> Iterator[bytes]:
    yield (b"%0*X" if model.isupper() else b"%0*x") % (len(model), number)


def _in_binary(width: int, order: Literal["little", "big"], number: int, size: int) -> list[bytes]:
    fits = number < 256**width or number >= 256**size - 256**width // 2
    return [(number % 256**width).to_bytes(width, order)] if fits else []
