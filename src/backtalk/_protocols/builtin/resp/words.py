"""RESP's requests, as the words of a command. There are three spellings:

    *2\\r\\n$3\\r\\nGET\\r\\n$1\\r\\nk\\r\\n    an array, which is what clients send
    GET k\\r\\n                          an inline command
    * GET k\\r\\n                        a short form, which is sent as the array

Seeds are kept in the short form. A mutation can then add, drop or change any word, and the counts
and lengths are still right. No valid request begins with a star and a space.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from backtalk._model.credentials import Span
from backtalk._protocols.wire.lines import CRLF

SHORT = b"* "
ARRAY_HEADER = re.compile(rb"\*(\d{1,9})\r\n")
BULK_HEADER = re.compile(rb"\$(\d{1,9})\r\n")

_WORD = re.compile(rb'"((?:[^"\\]|\\.)*+)"(?![^ ])|([^ ]+)', re.S)
_INLINE_WORD = re.compile(rb"""\"((?:[^"\\]|\\.)*+)"|'([^']*+)'|(\S+)""", re.S)
_ESCAPES = {b"\\": rb"\\", b'"': rb"\"", b"\r": rb"\r", b"\n": rb"\n"}
_UNESCAPED = {escape: byte for byte, escape in _ESCAPES.items()}
_TO_ESCAPE, _ESCAPE = re.compile(rb'[\\"\r\n]'), re.compile(rb'\\[\\"rn]')
_BARE = re.compile(rb'[^ "\r\n][^ \r\n]*')


class Command(NamedTuple):
    data: bytes
    start: int
    spans: list[Span]
    """Of its words in `data`, without their quotes."""
    is_whole: bool

    @property
    def words(self) -> list[bytes]:
        data = self.data
        if data.startswith(SHORT):
            return [_unquoted(data, start, end) for start, end in self.spans]
        return [data[start:end] for start, end in self.spans]


def commands(stream: bytes) -> Iterator[Command]:
    """Together their bytes are the stream."""
    start = 0
    while start < len(stream):
        if header := ARRAY_HEADER.match(stream, start):
            command = _array(stream, header)
        else:
            is_short = stream.startswith(SHORT, start)
            line_end = CRLF if is_short else b"\n"
            found = stream.find(line_end, start)
            line = stream[start:] if found < 0 else stream[start : found + len(line_end)]
            if is_short:
                words = _WORD.finditer(line.removesuffix(CRLF), len(SHORT))
            else:
                words = _INLINE_WORD.finditer(line)
            spans = [each.span(each.lastindex or 0) for each in words]
            command = Command(line, start, spans, is_short or found >= 0)
        yield command
        start += len(command.data)


def _array(stream: bytes, header: re.Match[bytes]) -> Command:
    start, position, spans = header.start(), header.end(), list[Span]()
    count = int(header[1])
    while len(spans) < count and (bulk := BULK_HEADER.match(stream, position)):
        end = bulk.end() + int(bulk[1])
        spans.append((bulk.end() - start, min(end, len(stream)) - start))
        position = end + len(CRLF)  # Redis skips these two bytes unseen
    is_whole = len(spans) == count and position <= len(stream)
    return Command(stream[start:position], start, spans, is_whole)


def _unquoted(line: bytes, start: int, end: int) -> bytes:
    if line[start - 1 : start] != b'"':
        return line[start:end]
    return _ESCAPE.sub(lambda escape: _UNESCAPED[escape[0]], line[start:end])


def as_array(words: list[bytes]) -> bytes:
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(w), w) for w in words)


def shortened(request: bytes) -> bytes:
    """The short form of an array, if that gives the same bytes again. Anything else stays."""
    words = next(commands(request)).words if ARRAY_HEADER.match(request) else []
    if not words or as_array(words) != request:
        return request
    return SHORT + b" ".join(map(_quoted, words)) + CRLF


def _quoted(word: bytes) -> bytes:
    if _BARE.fullmatch(word):
        return word
    return b'"%b"' % _TO_ESCAPE.sub(lambda byte: _ESCAPES[byte[0]], word)
