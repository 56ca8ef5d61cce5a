"""RESP2 and RESP3, the protocol of Redis, Valkey and their relatives."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from backtalk._model.case import Form, Message
from backtalk._model.credentials import Span
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue
from backtalk._protocols.builtin.resp.messages import SEEDS, TOKENS, description
from backtalk._protocols.builtin.resp.replies import ReplyReader
from backtalk._protocols.builtin.resp.withheld import is_withheld
from backtalk._protocols.builtin.resp.words import (
    ARRAY_HEADER,
    BULK_HEADER,
    SHORT,
    as_array,
    commands,
    shortened,
)
from backtalk._protocols.wire.lines import (
    CRLF,
    OTHER_LABEL,
    CutProtocol,
    LineReader,
    line_end_length,
)
from backtalk._protocols.wire.marks import Marks
from backtalk._protocols.wire.packets import MALFORMED, StreamDialogue

WITHHELD_LABEL = "(withheld)"

_NAME = re.compile(rb"[A-Z][A-Z0-9_.-]{0,23}")
_LEAD = re.compile(rb"\*\d+\r\n\$\d+\r\n[\w.-]*(?:\r\n)?|(?:\* )?[\w.-]* ?")
_REQUEST = re.compile(rb"\*[1-9]\d{0,8}\r?\n\$\d\d?\r?\n[A-Za-z]|\* [A-Za-z][\w.]+[ \r\n]")
_AFTER_BULK = re.compile(rb"\s*(?:[$*]|\Z)")
_MAY_BLOCK = re.compile(
    rb"B[LR]POP(?:LPUSH)?|BLMOVE|B[LZ]MPOP|BZPOP(?:MIN|MAX)|WAIT(?:AOF)?|XREAD(?:GROUP)?|REPLCONF"
)
_SECRET_SETTING = re.compile(rb"REQUIREPASS|(?:MASTER|PRIMARY)AUTH|TLS-.*-PASS")
_CACHED_BYTES = 256


class _Encoded(NamedTuple):
    label: str
    data: bytes
    is_answered: bool
    """False if it is incomplete or empty, or may block until another client acts."""
    mutes: bool | None
    """Whether it turns replies off or on, if it does either."""


def _encode(request: bytes) -> _Encoded:
    label, parts, is_answered, mutes = "", [], False, None
    for command in commands(request):
        words = command.words
        capitals = [word.upper() for word in words]
        name = capitals[0] if words else b""
        if words and is_withheld(capitals):
            parts.append(as_array([b"ECHO", b"backtalk withholds this " + name]))
            label, is_answered = label or WITHHELD_LABEL, True
            continue
        parts.append(as_array(words) if command.data.startswith(SHORT) else command.data)
        label = label or (name.decode() if _NAME.fullmatch(name) else OTHER_LABEL)
        is_answered |= command.is_whole and bool(words) and not _MAY_BLOCK.fullmatch(name)
        if name == b"RESET" or capitals[:2] == [b"CLIENT", b"REPLY"]:
            mutes = capitals[2:] in ([b"OFF"], [b"SKIP"])
    return _Encoded(label or OTHER_LABEL, b"".join(parts), is_answered, mutes)


_encode_cached = lru_cache(maxsize=1024)(_encode)


class RespDialogue(StreamDialogue):
    def __init__(self) -> None:
        super().__init__()
        self._replies = ReplyReader()
        self._is_held_up = False
        """An earlier request is blocked or incomplete, or has turned replies off."""

    def send(self, message: Message) -> tuple[str, bytes]:
        request = message.with_defaults()
        encoded = (_encode_cached if len(request) <= _CACHED_BYTES else _encode)(request)
        if encoded.mutes is not None:
            self._is_held_up = encoded.mutes
        self._is_held_up |= not encoded.is_answered
        self.awaits_reply = not self._is_held_up
        return encoded.label, encoded.data

    def receive(self, data: bytes) -> list[State]:
        if states := list(self._replies.read(data)):
            self.awaits_reply = self._is_held_up = False
        return states


class Resp(CutProtocol):
    name = "resp"
    usual_ports = (6379,)
    unavailable_states = "-BUSY|-LOADING"
    login_labels = frozenset({"AUTH"})
    seeds = SEEDS
    tokens = TOKENS

    @cached_property
    def sample_requests(self) -> Sequence[bytes]:  # type: ignore[override]
        return description().samples

    def new_dialogue(self) -> Dialogue:
        return RespDialogue()

    def frame(self, stream: bytes) -> list[bytes]:
        return [command.data for command in commands(stream)]

    def next_request(self, cursor: LineReader) -> bytes:
        lines = [cursor.line()]
        header = ARRAY_HEADER.fullmatch(lines[0])
        for _ in range(int(header[1]) if header else 0):
            lines.append(cursor.line())
            if not (bulk := BULK_HEADER.fullmatch(lines[-1])):
                break
            lines.append(cursor.counted(int(bulk[1]) + len(CRLF), _AFTER_BULK))
        return b"".join(lines)

    def decoded(self, turns: Sequence[tuple[bool, bytes]]) -> Iterable[tuple[bool, bytes]]:
        return [(is_ours, shortened(data) if is_ours else data) for is_ours, data in turns]

    def mark(self, request: bytes) -> Message:
        if request.startswith(SHORT):
            return Message.of(request)
        marks = Marks(request)
        for command in commands(request):
            for start, end in command.spans if ARRAY_HEADER.match(command.data) else ():
                first, last = command.start + start, command.start + end
                digits_at = request.rfind(b"$", 0, first) + 1
                marks.length(digits_at, first - len(CRLF), Form.DECIMAL, (first, last))
        return marks.message()

    def margins(self, request: bytes) -> tuple[int, int]:
        lead, tail = _LEAD.match(request), line_end_length(request)
        return min(lead.end() if lead else 0, len(request) - tail), tail

    def credentials(self, request: bytes) -> Iterable[Span]:
        for command in commands(request):
            for index, skipped in _secret_words([word.upper() for word in command.words]):
                for start, end in command.spans[index : index + 1]:
                    yield command.start + start + skipped, command.start + end

    def accepts(self, state: State) -> bool:
        return not state.startswith(("-", MALFORMED))

    def recognises_request(self, request: bytes) -> bool:
        """Not an inline command, as many protocols have a PING, a GET and a SET."""
        return _REQUEST.match(request) is not None


def _secret_words(words: list[bytes]) -> Iterator[tuple[int, int]]:
    """The index of each, with how many of its first bytes are not secret."""
    if words[:1] == [b"AUTH"] and len(words) > 1:
        # With two arguments, the first is the user.
        yield from ((index, 0) for index in range(min(2, len(words) - 1), len(words)))
    for index, word in enumerate(words[1:], 1):
        if (words[0], word) in ((b"HELLO", b"AUTH"), (b"MIGRATE", b"AUTH2")):
            yield index + 2, 0
        elif (words[0], word) == (b"MIGRATE", b"AUTH") or (
            words[0] == b"CONFIG" and words[1] == b"SET" and _SECRET_SETTING.fullmatch(word)
        ):
            yield index + 1, 0
        elif words[0] == b"ACL" and word.startswith((b">", b"<", b"#", b"!")):
            yield index, 1


PROTOCOL = Resp()
