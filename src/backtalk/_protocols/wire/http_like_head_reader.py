"""Follows a stream of messages with a head and a body, as in HTTP, RTSP and SIP."""

import re
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple, Self

END_OF_HEAD = re.compile(rb"\n\r?\n")
CHUNK_SIZE = re.compile(rb"([0-9a-fA-F]{1,15})(?![0-9a-fA-F])")
CHUNKED, UNTIL_CLOSE = -1, -2
"""Sizes of a body that its head does not count."""

_MAX_HEAD_BYTES = 1 << 16
_KEPT_BODY_BYTES = 2048
_LINE_ENDS = re.compile(rb"[\r\n]*")


class Whole(NamedTuple):
    head: bytes
    body: bytes
    """Only its start, without the chunks' framing."""


class _Part(Enum):
    HEAD = auto()
    BODY = auto()
    CHUNK_SIZE = auto()
    CHUNK = auto()
    CHUNK_END = auto()
    TRAILER = auto()


class HeadReader:
    def __init__(self, interleaved: bytes = b"") -> None:
        """`interleaved` begins a binary frame, whose third and fourth bytes are its size."""
        self._interleaved = interleaved
        self._part = _Part.HEAD
        self._buffer = self._head = self._body = b""
        self._bytes_left = 0
        self.is_endless = False
        """Within a body that only closing ends."""

    def copy(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__.copy()
        return twin

    @property
    def is_in_body(self) -> bool:
        return self._part is not _Part.HEAD

    def feed(self, data: bytes, body_size: Callable[[bytes], int]) -> list[Whole]:
        """The messages that `data` completes. `body_size` is asked once for each head."""
        buffer, position = self._buffer + data, 0
        done: list[Whole] = []
        while position < len(buffer):
            if self._part is _Part.HEAD:
                end = self._read_head(buffer, position, body_size)
            elif self._part is _Part.BODY or self._part is _Part.CHUNK:
                end = self._read_content(buffer, position)
            else:
                end = self._read_line(buffer, position)
            if end == position:
                break
            position = end
            if self._part is _Part.BODY and not (self._bytes_left or self.is_endless):
                self._part = _Part.HEAD
                done += self.take_unfinished()
        self._buffer = buffer[position:]
        return done

    def take_unfinished(self) -> list[Whole]:
        """The message whose body is being read, if any. It is not given again."""
        message = Whole(self._head, self._body)
        self._head = self._body = b""
        return [message] if message.head else []

    def _read_head(self, buffer: bytes, start: int, body_size: Callable[[bytes], int]) -> int:
        if buffer[start] in b"\r\n" and (blank := _LINE_ENDS.match(buffer, start)):
            return blank.end()
        if self._interleaved and buffer.startswith(self._interleaved, start):
            if len(buffer) - start < 4:
                return start
            self._begin_body(b"", int.from_bytes(buffer[start + 2 : start + 4]))
            return start + 4
        limit = start + _MAX_HEAD_BYTES
        if not (end := END_OF_HEAD.search(buffer, start, limit)):
            return limit if len(buffer) >= limit else start
        head = buffer[start : end.end()]
        self._begin_body(head, body_size(head))
        return end.end()

    def _begin_body(self, head: bytes, size: int) -> None:
        self._head, self._body, self._bytes_left = head, b"", max(0, size)
        self._part = _Part.CHUNK_SIZE if size == CHUNKED else _Part.BODY
        self.is_endless = size == UNTIL_CLOSE

    def _read_content(self, buffer: bytes, start: int) -> int:
        end = len(buffer)
        if not self.is_endless:
            end = min(end, start + self._bytes_left)
            self._bytes_left -= end - start
        self._body += buffer[start : min(end, start + _KEPT_BODY_BYTES - len(self._body))]
        if self._part is _Part.CHUNK and not self._bytes_left:
            self._part = _Part.CHUNK_END
        return end

    def _read_line(self, buffer: bytes, start: int) -> int:
        limit = start + _MAX_HEAD_BYTES
        if not (end := buffer.find(b"\n", start, limit) + 1):
            return limit if len(buffer) >= limit else start
        if self._part is _Part.CHUNK_END:
            self._part = _Part.CHUNK_SIZE
        elif self._part is _Part.TRAILER:
            if buffer[start:end] in (b"\r\n", b"\n"):
                self._part = _Part.BODY
        elif size := CHUNK_SIZE.match(buffer, start, end):
            self._bytes_left = int(size[1], 16)
            self._part = _Part.CHUNK if self._bytes_left else _Part.TRAILER
        else:  # malformed, so the message ends here
            self._part = _Part.BODY
        return end
