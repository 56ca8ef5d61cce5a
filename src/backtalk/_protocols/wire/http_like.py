"""What HTTP, IPP, RTSP and SIP share: a start line, headers, a blank line and a body."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Self

from backtalk._model.case import Message
from backtalk._model.case_segments import Form
from backtalk._model.credentials import Span, in_head
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue
from backtalk._protocols.wire.http_like_head_reader import END_OF_HEAD, HeadReader, Whole
from backtalk._protocols.wire.lines import Cursor, CutProtocol
from backtalk._protocols.wire.lines_text import CRLF, verb_length
from backtalk._protocols.wire.marks import Marks

NEXT_MESSAGE = re.compile(rb"\s{0,64}(?:\Z|[\w-]{1,24} \S{1,2048} [A-Z]+/\d|[A-Z]+/\d\.\d \d)")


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

    def __init__(self) -> None:
        super().__init__()
        self._values: dict[str, bytes] = {}
        """For references, by name."""
        self.reconnected()

    def reconnected(self) -> None:
        self._requests = HeadReader(self._interleaved)
        self._replies = HeadReader(self._interleaved)

    def copy(self) -> Self:
        twin = super().copy()
        twin._requests, twin._replies = self._requests.copy(), self._replies.copy()
        return twin

    def receive(self, data: bytes) -> list[State]:
        return self._states(self._replies.feed(data, self._reply_size))

    def pause(self, closed: bool) -> list[State]:
        if closed or self._replies.is_endless:
            return self._states(self._replies.take_unfinished())
        return []

    def _states(self, replies: list[Whole]) -> list[State]:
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
    _content_length = CONTENT_LENGTH

    def next_request(self, cursor: Cursor) -> bytes:
        # One empty line may precede a request; two are a keep-alive.
        head = cursor.line() + cursor.lines_to_blank()
        return head + self._next_body(cursor, head)

    def _next_body(self, cursor: Cursor, head: bytes) -> bytes:
        return cursor.counted(declared_size(head, self._content_length), then=NEXT_MESSAGE)

    def mark(self, request: bytes) -> Message:
        marks, head = Marks(request), request[: head_length(request)]
        if length := self._content_length.search(head):
            marks.length(*length.span(1), Form.DECIMAL, covers=(len(head), len(request)))
        for name, pattern in self._references(head).items():
            if value := pattern.search(head):
                marks.reference(name, *value.span(1))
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
