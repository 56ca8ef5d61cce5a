"""Finding the bytes in a request that the server was the first to say."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from backtalk._protocols.custom.reply_states import looks_like_text

_SEARCHED_BYTES = 1 << 13
_REMEMBERED = 64
_WORD_PATTERNS = (re.compile(rb"[\w+/.~%-]+={0,2}"), re.compile(rb"[A-Za-z0-9]+"))
# Two bytes match by chance once in 65,536 places, so they only count in short messages.
_RUN_BYTES, _SHORT_RUN_BYTES, _FEW_PLACES = 4, 2, 1000


class Issued(NamedTuple):
    value: bytes
    start: int
    """In the bytes that were searched."""
    reply: int
    offset: int
    """In that reply."""
    is_word: bool


class BytesSeen:
    """What both sides have said so far."""

    def __init__(self) -> None:
        self.replies: list[bytes] = []
        self._said = b""
        self._said_before: list[int] = []

    def add(self, request: bytes, reply: bytes) -> None:
        self._said += request[:_SEARCHED_BYTES] + b"\n"
        self._said_before.append(len(self._said))
        self.replies.append(reply[:_SEARCHED_BYTES])

    def _was_said(self, value: bytes, reply: int) -> bool:
        """Whether the client had said this before that reply."""
        return self._said.find(value, 0, self._said_before[reply]) >= 0

    def issued_in(self, data: bytes) -> Iterator[Issued]:
        """The longest first, and of the same bytes their first mention. They may overlap."""
        data, found = data[:_SEARCHED_BYTES], list[Issued]()
        for index in range(max(0, len(self.replies) - _REMEMBERED), len(self.replies)):
            search = _common_words if looks_like_text(self.replies[index]) else _common_runs
            found += search(data, self.replies[index], index)
        for each in sorted(found, key=lambda each: -len(each.value)):
            if not self._was_said(each.value, each.reply):
                yield each


def _common_words(data: bytes, reply: bytes, index: int) -> Iterator[Issued]:
    spans = {word.span() for pattern in _WORD_PATTERNS for word in pattern.finditer(data)}
    for start, end in sorted(spans):
        value = data[start:end]
        if len(value) > 1 and value in reply:
            whole = rb"(?<![A-Za-z0-9])%b(?![A-Za-z0-9])" % re.escape(value)
            if match := re.search(whole, reply):
                yield Issued(value, start, index, match.start(), is_word=True)


def _common_runs(data: bytes, reply: bytes, index: int) -> Iterator[Issued]:
    shortest = _SHORT_RUN_BYTES if len(data) * len(reply) <= _FEW_PLACES else _RUN_BYTES
    start = 0
    while start + shortest <= len(data):
        end = start + shortest
        if data[start:end] not in reply:
            start += 1
            continue
        # Doubling steps, as a long echo would cost a search for each byte.
        for step in (1 << n for n in range(13, -1, -1)):
            if end + step <= len(data) and data[start : end + step] in reply:
                end += step
        yield Issued(data[start:end], start, index, reply.find(data[start:end]), is_word=False)
        # A short match by chance may have taken the first bytes of a real one.
        start = start + 1 if end - start < 2 * _RUN_BYTES else end
