"""DICOM's upper layer (PS3.8)."""

import re
from collections.abc import Iterable

from backtalk._model.case import Message
from backtalk._model.credentials import Span
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue, Protocol
from backtalk._protocols.builtin.dicom import dimse, samples
from backtalk._protocols.wire.binary import Cursor, marked, numbered
from backtalk._protocols.wire.lines import OTHER_LABEL
from backtalk._protocols.wire.packets import (
    MALFORMED,
    NOT_A_HEADER,
    Reader,
    StreamDialogue,
    frame_by,
)

_ASSOCIATE, _ACCEPT, _REJECT, _DATA, _RELEASE, _RELEASED, _ABORT = range(1, 8)
_NAMES = numbered(
    "A-ASSOCIATE-RQ, A-ASSOCIATE-AC, A-ASSOCIATE-RJ, P-DATA-TF, A-RELEASE-RQ, A-RELEASE-RP, "
    "A-ABORT",
    first=_ASSOCIATE,
)
# By the PDU, the source and the reason
_REASONS = {
    (_REJECT, 1, 2): "application context",
    (_REJECT, 1, 3): "calling title",
    (_REJECT, 1, 7): "called title",
    (_REJECT, 2, 2): "protocol version",
    (_REJECT, 3, 1): "congestion",
    (_REJECT, 3, 2): "local limit",
    (_ABORT, 2, 1): "unrecognized PDU",
    (_ABORT, 2, 2): "unexpected PDU",
    (_ABORT, 2, 4): "unrecognized parameter",
    (_ABORT, 2, 5): "unexpected parameter",
    (_ABORT, 2, 6): "invalid parameter",
}
_NO_CONTEXT = "A-ASSOCIATE-AC no context"
_REFUSALS = (_NAMES[_REJECT], _NAMES[_ABORT], _NO_CONTEXT, MALFORMED)

_PROPOSED_CONTEXT, _ANSWERED_CONTEXT, _USER_INFORMATION = 0x20, 0x21, 0x50
_USER_IDENTITY, _NAME_AND_PASSCODE = 0x58, 2
# For the items that hold strings: how many bytes come first, and how many strings follow.
_STRINGS = {0x54: (0, 1), 0x56: (0, 1), 0x57: (0, 3), 0x58: (2, 2), 0x59: (0, 1)}
_HEADER_BYTES, _FRAGMENT_HEADER_BYTES, _BYTES_BEFORE_ITEMS = 6, 6, 68
_KEPT_BYTES = 32 << 10
_ASSOCIATION = re.compile(rb"\x01\0\0.{3}\0\x01.{66}\x10\0", re.S)


def _size_of(header: bytes) -> int | None:
    return _HEADER_BYTES + int.from_bytes(header[2:6]) if len(header) >= _HEADER_BYTES else None


def _size_of_known(header: bytes) -> int | None:
    return _size_of(header) if header[0] in _NAMES else NOT_A_HEADER


def _open(cursor: Cursor, width: int) -> tuple[int, Cursor]:
    """The type and the body of a PDU or an item."""
    return cursor.number(2) >> 8, cursor.vector(width)


class DicomDialogue(StreamDialogue):
    def __init__(self) -> None:
        super().__init__()
        self._requests = Reader(_size_of, _KEPT_BYTES)
        self._replies = Reader(_size_of_known, _KEPT_BYTES)
        self._sent, self._received = dimse.Assembler(), dimse.Assembler()
        self._is_asking = False

    def send(self, message: Message) -> tuple[str, bytes]:
        data = message.with_defaults()
        self.awaits_reply = False
        for pdu in self._requests.read(data):
            kind, body = _open(Cursor(pdu), 4)
            self.awaits_reply |= kind in (_ASSOCIATE, _RELEASE)
            for part in self._sent.parts(body) if kind == _DATA else ():
                self._is_asking |= part.asks
                if part.ends_message:
                    self.awaits_reply |= self._is_asking
                    self._is_asking = False
        kind, body = _open(Cursor(data), 4)
        return dimse.first_part_name(body) if kind == _DATA else _NAMES.get(kind, OTHER_LABEL), data

    def receive(self, data: bytes) -> list[State]:
        states = []
        for pdu in self._replies.read(data):
            kind, body = _open(Cursor(pdu), 4)
            if kind != _DATA:
                self.awaits_reply = False
                states.append(_state_of(kind, body))
                continue
            for part in self._received.parts(body):
                if part.name != dimse.DATA_SET and part.status != "pending":
                    self.awaits_reply = False
                states.append(f"{part.name} {part.status}".rstrip())
        return states


def _state_of(kind: int, body: Cursor) -> State:
    if kind == _ACCEPT and not _accepts_a_context(body):
        return _NO_CONTEXT
    body.skip(2)
    reason = _REASONS.get((kind, body.number(1), body.number(1)))
    return f"{_NAMES[kind]} {reason}" if reason else _NAMES.get(kind, MALFORMED)


def _accepts_a_context(body: Cursor) -> bool:
    body.skip(_BYTES_BEFORE_ITEMS)
    while body:
        kind, item = _open(body, 2)
        if kind == _ANSWERED_CONTEXT and item.peek(3)[2:] == b"\0":
            return True
    return False


class Dicom(Protocol):
    name = "dicom"
    usual_ports = (104, 11112, 4242)
    unavailable_states = "A-ASSOCIATE-RJ.*|A-ABORT.*"
    login_labels = frozenset({_NAMES[_ASSOCIATE]})
    seeds = samples.SEEDS
    sample_requests = samples.SAMPLES
    tokens = samples.TOKENS

    def new_dialogue(self) -> Dialogue:
        return DicomDialogue()

    def frame(self, stream: bytes) -> list[bytes]:
        return frame_by(_size_of, stream)

    def mark(self, request: bytes) -> Message:
        return marked(request, _mark_pdus)

    def margins(self, request: bytes) -> tuple[int, int]:
        is_data = request.startswith(bytes([_DATA]))
        return min(_HEADER_BYTES + _FRAGMENT_HEADER_BYTES * is_data, len(request)), 0

    def credentials(self, request: bytes) -> Iterable[Span]:
        kind, body = _open(Cursor(request), 4)
        body.skip(_BYTES_BEFORE_ITEMS)
        while body and kind == _ASSOCIATE:
            item_kind, item = _open(body, 2)
            while item and item_kind == _USER_INFORMATION:
                inner_kind, identity = _open(item, 2)
                if inner_kind == _USER_IDENTITY:
                    form = identity.number(2) >> 8
                    primary, passcode = identity.vector(2), identity.vector(2)
                    # In the later forms the first field is a ticket or a token, and not a name.
                    yield (primary if form > _NAME_AND_PASSCODE else passcode).span

    def accepts(self, state: State) -> bool:
        return not state.startswith(_REFUSALS) and " failure" not in state

    def recognises_request(self, request: bytes) -> bool:
        return _ASSOCIATION.match(request) is not None


def _mark_pdus(stream: Cursor) -> None:
    while stream:
        kind, body = _open(stream, 4)
        if kind == _DATA:
            dimse.mark_fragments(body)
        elif kind in (_ASSOCIATE, _ACCEPT):
            body.skip(_BYTES_BEFORE_ITEMS)
            _mark_items(body)


def _mark_items(body: Cursor) -> None:
    items = []
    while body:
        items.append(_open(body, 2))
    # Go from the end: marks are limited, and 128 alike contexts could use them all up.
    for kind, item in items[:2] + items[:1:-1]:
        if kind in (_PROPOSED_CONTEXT, _ANSWERED_CONTEXT):
            item.skip(4)
        elif kind != _USER_INFORMATION:
            continue
        while item:
            inner_kind, inner = _open(item, 2)
            skipped, count = _STRINGS.get(inner_kind, (0, 0))
            inner.skip(skipped)
            for _ in range(count):
                inner.vector(2)


PROTOCOL = Dicom()
