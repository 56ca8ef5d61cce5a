"""Taking each part of a request to its limits: empty, overlong, many times over, or out of range.

Such a request reaches no new edge until it does harm, so coverage cannot lead to it step by step.
"""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, zip_longest
from typing import NamedTuple

from backtalk._model.case import Close, Form, Length, Message, Open, Segment, resolve
from backtalk._model.protocol import Protocol
from backtalk._search.mutate.havoc import WORD

# Just past the usual sizes of buffers. The shorter one also passes a limit on the whole request.
_LONG_SIZES = 260, 2060
# More would overflow few more arrays, and be slow where a server's work is quadratic.
_MANY, _MOST_REPEATED_BYTES = 129, 2048
_NUMBERS = 0, -1, 2**16, 2**31 - 1, 2**32 - 1
_MOST_BYTES = 2048
# Past the largest signed 16-bit number and a buffer of 32 KiB, but within a datagram.
_FLOOD_BYTES = 33_000
_CONTEXT_BYTES = 8
_MOST_ALTERNATIVES = 8

_LINE = re.compile(rb"(?<=\n)([^\s:=]{1,32})[^\r\n]*(?=[\r\n]|\Z)")
_NAMED = re.compile(rb"(?<![^\s;,])[A-Za-z][\w-]{0,31}([/=])[^\s;,]+")
_ORDINAL = re.compile(rb"(?<![\d.])\d{1,2}(?![\w.])")
_NUMBER = re.compile(rb"(?<![\w.])\d+(?!\w|\.\d+\.)")


class Boundary(NamedTuple):
    key: Hashable
    """Equal for the same edit of the same part, also in another request of this kind."""
    make: Callable[[], Message]


_Edit = tuple[Hashable, int, int, bytes]
"""A key, the start and end of what to replace in a literal, and the replacement."""


class Boundaries:
    def __init__(self, protocol: Protocol, dictionary: Sequence[bytes]) -> None:
        self._protocol = protocol
        self._text_edits = (
            *(_many_lines, self._other_tokens, _neighbours),
            *(_long_words, _numbers, _many_words),
        )
        self._alternatives: dict[bytes, list[bytes]] = {}
        """Tokens such as `HTTP/1.1` and `mode=RECORD`, by the sign that follows their name."""
        for token in dict.fromkeys((*dictionary, *protocol.tokens)):
            if named := _NAMED.fullmatch(token):
                self._alternatives.setdefault(named[1], []).append(token)

    def of(self, message: Message) -> Iterator[Boundary]:
        """Each length, field and kind of edit has its first turn before any has a second."""
        segments = message.segments
        parts = resolve(segments, {})
        request = b"".join(parts)
        if len(request) > _MOST_BYTES:
            return iter(())
        name_length, end_length = self._protocol.margins(request)

        def edited(index: int, edits: Iterable[_Edit]) -> Iterator[Boundary]:
            for key, start, end, text in edits:
                value = parts[index][:start] + text + parts[index][end:]
                yield Boundary(key, partial(_with, segments, index, value))

        series: list[Iterator[Boundary]] = []
        offset = 0
        for index, (segment, part) in enumerate(zip(segments, parts, strict=True)):
            head = max(0, name_length - offset)
            tail = min(len(part), len(request) - end_length - offset)
            offset += len(part)
            if type(segment) is Length:
                series.append(edited(index, _wrong_lengths(segment, len(part))))
            elif type(segment) is not bytes or head >= tail:
                continue
            elif self._protocol.is_text or end_length:
                series += (edited(index, each(part, head, tail)) for each in self._text_edits)
            else:
                series.append(edited(index, _binary(segments, index, part, head, tail)))
        return filter(None, chain.from_iterable(zip_longest(*series)))

    def _other_tokens(self, text: bytes, head: int, tail: int) -> Iterator[_Edit]:
        """Random edits seldom replace just the right span, as it is several words."""
        for named in _NAMED.finditer(text, head, tail):
            name = text[named.start() : named.start(1)]
            for token in self._alternatives.get(named[1], [])[:_MOST_ALTERNATIVES]:
                if token != named[0]:
                    yield (name, token), *named.span(), token


def flood_like(message: Message) -> Message | None:
    """A request of several lines that never ends: its longest line comes again and again.

    One endless line would be slow, as many servers search it anew for each byte that arrives.
    """
    first, *lines = message.with_defaults().splitlines(keepends=True) or [b""]
    line = max((each for each in lines if each.endswith(b"\n")), key=len, default=b"")
    return Message.of(first + line * (_FLOOD_BYTES // len(line) + 1)) if line.strip() else None


def _with(segments: Sequence[Segment], index: int, value: Segment) -> Message:
    return Message.of(*segments[:index], value, *segments[index + 1 :])


def _wrong_lengths(length: Length, size: int) -> Iterator[_Edit]:
    values: Sequence[int] = _NUMBERS
    if length.form in (Form.BIG, Form.LITTLE):
        values = -1, 0, 256**length.width // 2 - 1
    for text in dict.fromkeys(length.encode(value - length.plus) for value in values):
        yield (length.field, text), 0, size, text


def _many(item: bytes) -> bytes:
    return item * min(_MANY, _MOST_REPEATED_BYTES // len(item))


def _context(text: bytes, start: int) -> bytes:
    return text[max(0, start - _CONTEXT_BYTES) : start]


def _many_lines(text: bytes, head: int, tail: int) -> Iterator[_Edit]:
    for line in _LINE.finditer(text, head, tail):
        ending = b"\r\n" if text.endswith(b"\r\n", 0, line.start()) else b"\n"
        yield ("lines", line[1]), line.start(), line.start(), _many(line[0] + ending)


def _neighbours(text: bytes, head: int, tail: int) -> Iterator[_Edit]:
    """The item before and after a numbered one: it may be in use, or just out of range."""
    for number in _ORDINAL.finditer(text, head, tail):
        name = text[text.rfind(b"\n", 0, number.start()) + 1 : number.start()]
        for step in (-1, 1):
            yield (name, step), *number.span(), b"%d" % (int(number[0]) + step)


def _long_words(text: bytes, head: int, tail: int) -> Iterator[_Edit]:
    for word in WORD.finditer(text, head, tail):
        for size in _LONG_SIZES:
            yield (_context(text, word.start()), size), *word.span(), word[0].ljust(size, b"A")


def _numbers(text: bytes, head: int, tail: int) -> Iterator[_Edit]:
    for number in _NUMBER.finditer(text, head, tail):
        for value in (b"%d" % each for each in _NUMBERS):
            if value != number[0]:
                yield (_context(text, number.start()), value), *number.span(), value


def _many_words(text: bytes, head: int, tail: int) -> Iterator[_Edit]:
    """None of a word, and many of it, each after the separator that it has."""
    for word in WORD.finditer(text, head, tail):
        context = _context(text, word.start())
        yield (context, "none"), *word.span(), b""
        if (separator := context[-1:]) != b"\n":
            yield (context, "many"), word.end(), word.end(), _many(separator + word[0])


def _binary(
    segments: Sequence[Segment], index: int, data: bytes, head: int, tail: int
) -> Iterator[_Edit]:
    """All bits clear and all set. What fills a field is also made empty, and long."""
    before, after = segments[index - 1 : index], segments[index + 1 : index + 2]
    place = (*before, *after)
    values = [bytes(tail - head), b"\xff" * (tail - head)]
    if [*map(type, place)] == [Open, Close]:
        values += [b"", *(data * (size // len(data) + 1) for size in _LONG_SIZES)]
    for number, value in enumerate(values):
        if value != data[head:tail]:
            yield (place, number), head, tail, value
