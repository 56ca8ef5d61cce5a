"""A protocol made of a few functions, each of which may be missing."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from backtalk._model.case import Message, Reference
from backtalk._model.credentials import Span, matches
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue, Protocol
from backtalk._model.settings.target import Transport
from backtalk._protocols.custom.reply_states import MASK, Shapes, looks_like_text
from backtalk._protocols.wire.lines import (
    OTHER_LABEL,
    is_text,
    line_end_length,
    verb_length,
    verb_of,
)

MAX_STATES = 100
_MAX_FIRST_PARTS, _MAX_LATER_PARTS = 48, 12
_KEPT_BYTES, _SAID_BYTES = 1 << 16, 1 << 12
_REFUSAL = re.compile(
    r"[45]\d\d\b|-|no\b|.*\b(?:err|fail|denied|bad|invalid|unknown|unauth|refus|reject|nak)", re.I
)
# A mutation that replaces this leaves its request unrepaired, and so wrong on purpose.
_REPAIR = Reference("repair", b"")

Measure = Callable[[bytes], int | None]
"""The size of the message that the bytes begin with, or None if more must come to tell."""


@dataclass(frozen=True, kw_only=True)
class Rules:
    request_length: Measure | None = None
    reply_length: Measure | None = None
    """Without this function, a reply is all that comes until the server is idle."""
    delimiter: bytes = b""
    mark: Callable[[bytes], Message] = Message.of
    repair: Callable[[bytes], bytes] | None = None
    label: Callable[[bytes], str] | None = None
    state: Callable[[bytes], str] | None = None
    shapes: Shapes = field(default_factory=Shapes)
    """Names the states, if `state` does not."""
    accepts: Callable[[State], bool] | None = None
    credentials: re.Pattern[bytes] | None = None
    reconnects: bool = False
    seeds: Sequence[Sequence[bytes]] = ()
    tokens: Sequence[bytes] = ()


class _BoundedStates:
    """Limits the words that may follow each prefix, so that no noisy reply uses up all states."""

    def __init__(self) -> None:
        self._next_parts: dict[str, set[str]] = {}
        self._known: set[State] = set()

    def admit(self, state: State) -> State:
        if state in self._known:
            return state
        kept: list[str] = []
        for part in state.split(" "):
            seen = self._next_parts.setdefault(" ".join(kept), set())
            if part not in seen:
                is_full = len(seen) >= (_MAX_LATER_PARTS if kept else _MAX_FIRST_PARTS)
                if is_full or len(self._known) >= MAX_STATES - 1:
                    state = " ".join((*kept, MASK))
                    break
                seen.add(part)
            kept.append(part)
        if len(self._known) < MAX_STATES - 1:
            self._known.add(state)
        return state if state in self._known else MASK


class CustomDialogue(Dialogue):
    def __init__(self, rules: Rules, states: _BoundedStates, transport: Transport) -> None:
        super().__init__()
        self._rules = rules
        self._states = states
        self._is_datagram = transport is Transport.UDP
        self._request = self._said = self._buffer = b""
        self._bytes_to_skip = 0

    def send(self, message: Message) -> tuple[str, bytes]:
        rules, data = self._rules, message.with_defaults()
        if rules.repair and _REPAIR in message.segments:
            data = rules.repair(data)
        self._request, self._said = data[:_SAID_BYTES], (self._said + data)[-_SAID_BYTES:]
        self.awaits_reply = True
        if rules.label:
            return _printable(rules.label(data)), data
        return verb_of(data) if looks_like_text(data) else data[:1].hex() or OTHER_LABEL, data

    def receive(self, data: bytes) -> list[State]:
        if self._is_datagram:
            return [self._state(data)]
        measure = self._rules.reply_length
        if measure is None:
            self._buffer, self.awaits_reply = (self._buffer + data)[:_KEPT_BYTES], False
            return []
        skipped = min(self._bytes_to_skip, len(data))
        self._bytes_to_skip -= skipped
        buffer, start, states = self._buffer + data[skipped:], 0, []
        while head := buffer[start : start + _KEPT_BYTES]:
            size = measure(head)
            if len(head) < min(size or _KEPT_BYTES, _KEPT_BYTES):
                break
            states.append(self._state(head[:size]))
            start += size or _KEPT_BYTES
        self._buffer = buffer[start:]
        self._bytes_to_skip += max(0, start - len(buffer))
        return states

    def pause(self, closed: bool) -> list[State]:
        if self._rules.reply_length or not self._buffer:
            return []
        reply, self._buffer = self._buffer, b""
        return [self._state(reply)]

    def reconnected(self) -> None:
        self._buffer, self._bytes_to_skip = b"", 0

    def _state(self, reply: bytes) -> State:
        self.awaits_reply = False
        if self._rules.state:
            return self._states.admit(_printable(self._rules.state(reply)))
        return self._states.admit(self._rules.shapes.name(reply, self._request, self._said))


def _printable(name: str) -> str:
    return "".join(char if char.isprintable() else "?" for char in name[:58]) or OTHER_LABEL


class Custom(Protocol):
    transports = (Transport.TCP, Transport.UDP)
    unavailable_states = r"(?:421|503)\b.*"

    def __init__(self, name: str, rules: Rules) -> None:
        self.name, self.rules = name, rules
        self.reconnects, self.seeds, self.tokens = rules.reconnects, rules.seeds, rules.tokens
        self._states = _BoundedStates()

    def new_dialogue(self) -> Dialogue:
        return CustomDialogue(self.rules, self._states, self.transport)

    def frame(self, stream: bytes) -> list[bytes]:
        measure, requests, start = self.rules.request_length, [], 0
        while start < len(stream):
            # A window first, or cutting a long stream would copy its rest for each request.
            size = measure and (measure(stream[start : start + 4096]) or measure(stream[start:]))
            requests.append(stream[start : start + (size or len(stream))])
            start += len(requests[-1])
        return requests

    def frame_typed(self, raw: bytes) -> list[bytes]:
        delimiter = self.rules.delimiter
        if delimiter.endswith(b"\n") and is_text(raw) and raw.strip():
            line_end = delimiter[-line_end_length(delimiter) :]
            raw = line_end.join(raw.strip(b"\r\n").splitlines())
            raw += line_end if (raw + line_end).endswith(delimiter) else delimiter
        return self.frame(raw)

    def mark(self, request: bytes) -> Message:
        return Message.of(request, _REPAIR) if self.rules.repair else self.rules.mark(request)

    def margins(self, request: bytes) -> tuple[int, int]:
        verb = end = 0
        if looks_like_text(request):
            verb, end = verb_length(request), line_end_length(request)
        if (delimiter := self.rules.delimiter) and request.endswith(delimiter):
            end = len(delimiter)
        return min(verb, len(request) - end), end

    def credentials(self, request: bytes) -> Iterable[Span]:
        own = self.rules.credentials
        return *super().credentials(request), *(matches(own, request) if own else ())

    def accepts(self, state: State) -> bool:
        return self.rules.accepts(state) if self.rules.accepts else not _REFUSAL.match(state)
