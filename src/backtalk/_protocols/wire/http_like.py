"""What HTTP, IPP, RTSP and SIP share: messages of a start line, headers and a body."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from enum import Enum, auto
from typing import NamedTuple, Self

from backtalk._model.case import Form, Message
from backtalk._model.credentials import Login, Span, in_head
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue
from backtalk._protocols.wire.digest import Digest, mark_answer
from backtalk._protocols.wire.lines import CRLF, CutProtocol, LineReader, verb_length
from backtalk._protocols.wire.marks import Marks

END_OF_HEAD = re.compile(rb"\n\r?\n")
CHUNK_SIZE = re.compile(rb"([0-9a-fA-F]{1,15})(?![0-9a-fA-F])")
CHUNKED, UNTIL_CLOSE, UPGRADED = -1, -2, -3
"""Stand for the size of a body that has no Content-Length. After the last, no message follows."""

_MAX_HEAD_BYTES = 1 << 16
_KEPT_BODY_BYTES = 2048
_LINE_ENDS = re.compile(rb"[\r\n]*")

NEXT_MESSAGE = re.compile(rb"\s{0,64}(?:\Z|[\w-]{1,24} \S{1,2048} [A-Z]+/\d|[A-Z]+/\d\.\d \d)")


class Whole(NamedTuple):
    head: bytes
    body: bytes
    """Only the first bytes of the body, without the chunks' framing."""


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
        """True while reading a body that ends only when the connection closes."""
        self.is_upgraded = False

    def copy(self) -> Self:
        clone = object.__new__(type(self))
        clone.__dict__ = self.__dict__.copy()
        return clone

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
                if self.is_upgraded:
                    break
        self._buffer = buffer[position:]
        return done

    def take_rest(self) -> bytes:
        """What has come after an upgrade, and belongs to the next protocol."""
        rest, self._buffer = self._buffer, b""
        return rest

    def take_unfinished(self) -> list[Whole]:
        """Return the message whose body is still being read, if any, and forget it."""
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
        self.is_endless, self.is_upgraded = size == UNTIL_CLOSE, size == UPGRADED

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


def header(names: bytes, value: bytes) -> re.Pattern[bytes]:
    """Finds a header in a head. Both arguments are patterns."""
    return re.compile(rb"\n(?:%b)[ \t]*+:[ \t]*+%b" % (names, value), re.I)


LENGTH_VALUE = rb"(\d{1,18})(?!\d)"
CONTENT_LENGTH = header(b"Content-Length", LENGTH_VALUE)


def compose(start_line: str, *headers: str, body: bytes = b"") -> bytes:
    return "\r\n".join((start_line, *headers, "", "")).encode() + body


def head_length(message: bytes) -> int:
    end = END_OF_HEAD.search(message)
    return end.end() if end else len(message)


def declared_size(head: bytes, content_length: re.Pattern[bytes] = CONTENT_LENGTH) -> int:
    length = content_length.search(head)
    return int(length[1]) if length else 0


class HeadDialogue(Dialogue):
    """Follows both directions, as a request may end in a later message than it began in."""

    _interleaved = b""

    def __init__(self, login: Login | None = None) -> None:
        super().__init__()
        self._digest = Digest(login) if login else None
        self._values: dict[str, bytes] = {}
        """The values that the server has issued, by the name of their reference."""
        self.reconnected()

    def reconnected(self) -> None:
        self._requests = HeadReader(self._interleaved)
        self._replies = HeadReader(self._interleaved)

    def copy(self) -> Self:
        clone = super().copy()
        clone._requests, clone._replies = self._requests.copy(), self._replies.copy()
        clone._digest = self._digest.copy() if self._digest else None
        return clone

    def _rendered(self, message: Message, values: Mapping[str, bytes]) -> bytes:
        if self._digest and not self._requests.is_in_body:
            return self._digest.answered(message, values)
        return message.render(values)

    def receive(self, data: bytes) -> list[State]:
        return self._states(self._replies.feed(data, self._reply_size))

    def pause(self, closed: bool) -> list[State]:
        if closed or self._replies.is_endless:
            return self._states(self._replies.take_unfinished())
        return []

    def _states(self, replies: list[Whole]) -> list[State]:
        if self._digest:
            for reply in replies:
                self._digest.note_reply(reply.head)
        return [state for reply in replies if (state := self._on_reply(reply))]

    def _learn(self, head: bytes, sources: Mapping[str, re.Pattern[bytes]]) -> None:
        for name, pattern in sources.items():
            if value := pattern.search(head):
                self._values[name] = value[1]

    def _reply_size(self, head: bytes) -> int:
        return declared_size(head)

    @abstractmethod
    def _on_reply(self, reply: Whole) -> State | None: ...


class HeadProtocol(CutProtocol):
    uses_login = True
    _content_length = CONTENT_LENGTH

    def next_request(self, cursor: LineReader) -> bytes:
        # One empty line may precede a request; two are a keep-alive.
        head = cursor.line() + cursor.lines_to_blank()
        return head + self._next_body(cursor, head)

    def _next_body(self, cursor: LineReader, head: bytes) -> bytes:
        return cursor.counted(declared_size(head, self._content_length), then=NEXT_MESSAGE)

    def mark(self, request: bytes) -> Message:
        marks, head = Marks(request), request[: head_length(request)]
        if length := self._content_length.search(head):
            marks.length(*length.span(1), Form.DECIMAL, covers=(len(head), len(request)))
        for name, pattern in self._references(head).items():
            if value := pattern.search(head):
                marks.reference(name, *value.span(1))
        if self.login:
            mark_answer(marks, head)
        self._mark_body(marks, request, len(head))
        return marks.message()

    def _references(self, head: bytes) -> Mapping[str, re.Pattern[bytes]]:
        """For each name, a pattern whose first group is where its value goes."""
        return {}

    def _mark_body(self, marks: Marks, request: bytes, start: int) -> None:
        pass

    def margins(self, request: bytes) -> tuple[int, int]:
        return verb_length(request), 4 if request.endswith(CRLF * 2) else 0

    def credentials(self, request: bytes) -> Iterable[Span]:
        return in_head(request)

    def accepts(self, state: State) -> bool:
        return state < "400"
