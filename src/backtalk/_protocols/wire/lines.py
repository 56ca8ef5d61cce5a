"""Helpers for text protocols: lines, and cutting a stream into requests."""

import re
from abc import abstractmethod
from collections.abc import Container
from functools import lru_cache
from typing import TypeVar

from backtalk._model.protocol import Protocol

CRLF = b"\r\n"
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_VERB = re.compile(rb"[A-Za-z_][A-Za-z0-9_-]{0,23}(?=[ \t\r\n]|\Z)")
_VERB_WINDOW = 25
OTHER_LABEL = "(other)"
_MAX_REMEMBERED = 32
_Key = TypeVar("_Key")
_Value = TypeVar("_Value")

_BLANK_LINES = re.compile(rb"(?:[ \t\r]*+(?:\n|\Z))*+")
_PADDED = re.compile(rb"\s*+[^\n]*[ \t]\r?\n")


def is_text(raw: bytes) -> bool:
    """Whether an editor may have written this. Other bytes, such as a fuzzer's, are kept exact."""
    return not _CONTROL_BYTE.search(raw)


def verb_of(request: bytes) -> str:
    return _verb_of(request[:_VERB_WINDOW].partition(b" ")[0])


@lru_cache(maxsize=256)
def _verb_of(word: bytes) -> str:
    match = _VERB.match(word)
    return match[0].decode().upper() if match else OTHER_LABEL


def verb_length(request: bytes) -> int:
    """The length of the first word, with the space after it."""
    match = _VERB.match(request)
    return match.end() + request.startswith(b" ", match.end()) if match else 0


def line_end_length(request: bytes) -> int:
    return 2 if request.endswith(CRLF) else int(request.endswith(b"\n"))


def terminated(*lines: str) -> tuple[bytes, ...]:
    return tuple(line.encode() + CRLF for line in lines)


def known_verb(request: bytes, verbs: Container[str]) -> str:
    verb = verb_of(request)
    return verb if verb in verbs else OTHER_LABEL


def remember(recent: dict[_Key, _Value], key: _Key, value: _Value) -> None:
    """Store a value, and forget the oldest once there are many."""
    recent[key] = value
    if len(recent) > _MAX_REMEMBERED:
        del recent[next(iter(recent))]


class LineReader:
    """Reads a captured stream exactly. In a typed one, it repairs line ends and trailing spaces."""

    def __init__(self, raw: bytes, typed: bool = False) -> None:
        self.raw = raw.replace(b"\r", b"\n") if typed and CRLF not in raw else raw
        self.typed = typed
        self.position = 0
        self.previous = b""
        """The request before this one."""
        self._is_padded = typed and _PADDED.match(self.raw) is not None
        self._is_edited = False

    @property
    def at_end(self) -> bool:
        return self.position >= len(self.raw)

    def sees(self, pattern: re.Pattern[bytes]) -> bool:
        return pattern.match(self.raw, self.position) is not None

    def skip_blank_lines(self) -> None:
        if self.typed and (blank := _BLANK_LINES.match(self.raw, self.position)):
            self.position = blank.end()

    def line(self, is_content: bool = False) -> bytes:
        """The next line. Content keeps its trailing spaces, unless the first line had some too."""
        line = self.up_to(self.raw.find(b"\n", self.position) + 1 or len(self.raw))
        if not self.typed:
            return line
        meant = line.rstrip(CRLF if is_content and not self._is_padded else None) + CRLF
        self._is_edited |= meant != line
        return meant

    def lines_to_blank(self) -> bytes:
        lines = [self.line()]
        while lines[-1] not in (CRLF, b"\n", b""):
            lines.append(self.line())
        return b"".join(lines)

    def up_to(self, end: int) -> bytes:
        data = self.raw[self.position : end]
        self.position += len(data)
        return data

    def counted(self, length: int, then: re.Pattern[bytes]) -> bytes:
        """So many bytes. The count may date from before an editor changed their line ends.

        `then` matches what may follow them, and so tells the two readings apart.
        """
        start = self.position
        missing = start + length - len(self.raw)
        if self.typed and (self._is_edited or missing > 0):
            lines, size = [], 0
            while size < length and not self.at_end and self.position - start < 4 * length:
                lines.append(self.line(is_content=True))
                size += len(lines[-1])
            if size == length and self.sees(then):
                return b"".join(lines)
            self.position = start
        lost_line_end = self.typed and missing == 1 and not self.raw.endswith(b"\n")
        return self.up_to(start + length) + (b"\n" if lost_line_end else b"")


class CutProtocol(Protocol):
    """A text protocol whose `next_request` splits both captured streams and typed seeds."""

    is_text = True

    @abstractmethod
    def next_request(self, cursor: LineReader) -> bytes:
        """Read the next request. It must consume at least one byte."""

    def frame(self, stream: bytes) -> list[bytes]:
        return self._cut(LineReader(stream))

    def frame_typed(self, raw: bytes) -> list[bytes]:
        return self._cut(LineReader(raw, typed=is_text(raw)))

    def _cut(self, cursor: LineReader) -> list[bytes]:
        requests = []
        cursor.skip_blank_lines()
        while not cursor.at_end:
            cursor.previous = self.next_request(cursor)
            requests.append(cursor.previous)
            cursor.skip_blank_lines()
        return requests
