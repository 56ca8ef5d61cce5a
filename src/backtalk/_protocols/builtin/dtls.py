"""DTLS 1.0 and 1.2 (RFC 6347), as far as it can be read without keys."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from backtalk._model.case import Message, Reference, Segment
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue, Protocol
from backtalk._model.settings.target import Transport
from backtalk._protocols.tls_client import marks, names, samples
from backtalk._protocols.tls_client.samples import ALL_GROUPS, KEY_EXCHANGE, PSK_SUITES, SUITES
from backtalk._protocols.wire.binary import Cursor, marked, vector
from backtalk._protocols.wire.packets import ENCRYPTED, MALFORMED, NOT_A_HEADER, frame_by

_VERSION = b"\xfe\xfd"
_COOKIE = bytes(16)

_HEADER_BYTES, _FRAGMENT_HEADER_BYTES, _RECORD_NUMBER_BYTES = 13, 12, 6
_CLIENT_HELLO = 1
# The first bytes of DTLS 1.3's encrypted records, and the type of those with a connection id
_OPAQUE_TYPES = frozenset({*range(0x20, 0x40), 25})
_MAX_OPEN_MESSAGES, _MAX_GAPS = 16, 64
_RECORD_NUMBER, _AFTER_COOKIE = "record number", "after cookie"
_HELLO = re.compile(rb"\x16\xfe[\xfc-\xff]\0\0.{8}\x01\0.{4}\0\0\0.{3}\xfe", re.S)


def _record(kind: int, body: bytes, epoch: int = 0) -> bytes:
    return bytes([kind]) + _VERSION + epoch.to_bytes(2) + bytes(6) + vector(2, body)


def _handshake(
    kind: int, body: bytes, number: int, start: int = 0, end: int | None = None
) -> bytes:
    header = bytes([kind]) + len(body).to_bytes(3) + number.to_bytes(2) + start.to_bytes(3)
    return _record(22, header + vector(3, body[start:end]))


def _hello(cookie: bytes, suites: tuple[int, ...], *extensions: bytes) -> bytes:
    return samples.client_hello(_VERSION, suites, ALL_GROUPS, *extensions, cookie=cookie)


def _hellos(suites: tuple[int, ...], *extensions: bytes) -> tuple[bytes, bytes]:
    first, second = (_hello(cookie, suites, *extensions) for cookie in (b"", _COOKIE))
    return _handshake(1, first, 0), _handshake(1, second, 1)


_CHANGE_CIPHER = _record(20, b"\1")
_SECOND_HELLO = _hello(_COOKIE, SUITES)

_SEEDS = (
    (*_hellos(SUITES), _handshake(KEY_EXCHANGE, samples.X25519_EXCHANGE, 2), _CHANGE_CIPHER),
    (*_hellos(PSK_SUITES), _handshake(KEY_EXCHANGE, samples.PSK_EXCHANGE, 2) + _CHANGE_CIPHER),
    (
        _hellos(SUITES)[0],
        _handshake(1, _SECOND_HELLO, 1, end=80),
        _handshake(1, _SECOND_HELLO, 1, start=80),
    ),
)
_SAMPLES = (
    *dict.fromkeys(request for seed in _SEEDS for request in seed),
    *_hellos(SUITES, *samples.MORE_EXTENSIONS),
    *(_handshake(*message, 2) for message in samples.OTHER_MESSAGES),
    # The same messages, with the sequence numbers that they have after a Certificate
    _handshake(KEY_EXCHANGE, samples.X25519_EXCHANGE, 3),
    _handshake(*samples.OTHER_MESSAGES[-2], 4),
    *(_record(*record) for record in samples.OTHER_RECORDS),
    *(_record(kind, bytes(range(64, 112)), epoch=1) for kind in (22, 23)),
)


def _size_of(header: bytes) -> int | None:
    if len(header) < _HEADER_BYTES:
        return None
    if header[0] not in names.CONTENT_TYPES or header[1] != 0xFE:
        return NOT_A_HEADER
    return _HEADER_BYTES + int.from_bytes(header[11:13])


class _Fragment(NamedTuple):
    kind: int
    total: int
    number: int
    offset: int
    body: bytes

    @property
    def end(self) -> int:
        return self.offset + len(self.body)


def _contents(datagram: bytes) -> Iterator[State | _Fragment]:
    """The handshake fragments, and the name of each other record."""
    for record in frame_by(_size_of, datagram):
        if record[0] in _OPAQUE_TYPES and len(record) > 16:
            yield ENCRYPTED
        elif _size_of(record) != len(record):
            yield MALFORMED
        elif record[3:5] != b"\0\0":
            yield ENCRYPTED
        elif record[0] == names.HANDSHAKE:
            yield from _fragments(Cursor(record[_HEADER_BYTES:]))
        else:
            yield names.record_name(record[0], record[_HEADER_BYTES:])


def _fragments(record: Cursor) -> Iterator[State | _Fragment]:
    while record:
        kind, total, number, offset = map(record.number, (1, 3, 2, 3))
        fragment = _Fragment(kind, total, number, offset, record.vector(3).rest())
        yield fragment if record.is_sound and fragment.end <= total else MALFORMED


class DtlsDialogue(Dialogue):
    def __init__(self) -> None:
        super().__init__()
        self._cookie: bytes | None = None
        self._cookie_growth = self._records_sent = 0
        self._gaps: dict[tuple[int, int, int], tuple[tuple[int, int], ...]] = {}
        """For each message that has arrived only in part, the byte ranges that are missing."""

    def send(self, message: Message) -> tuple[str, bytes]:
        data = Message(tuple(map(self._filled, message.segments))).with_defaults()
        sent = list(_contents(data))
        self.awaits_reply = any(
            isinstance(each, _Fragment) and each.kind == _CLIENT_HELLO and each.end == each.total
            for each in sent
        )
        first = sent[0] if sent else MALFORMED
        return first if isinstance(first, str) else names.handshake_name(first.kind, b""), data

    def _filled(self, segment: Segment) -> Segment:
        if type(segment) is not Reference:
            return segment
        if segment.name == _RECORD_NUMBER:
            # Servers drop a record whose number they have seen.
            self._records_sent += 1
            return (self._records_sent - 1).to_bytes(_RECORD_NUMBER_BYTES)
        if segment.name == _AFTER_COOKIE:
            moved = int.from_bytes(segment.default) + self._cookie_growth
            return (moved % (1 << 24)).to_bytes(3)
        if segment.name == marks.COOKIE and self._cookie is not None:
            self._cookie_growth = len(self._cookie) - len(segment.default)
            return self._cookie
        return segment

    def receive(self, data: bytes) -> list[State]:
        states = []
        for content in _contents(data):
            if state := content if isinstance(content, str) else self._assemble(content):
                states.append(state)
                self.awaits_reply &= not names.ends_flight(state)
        return states

    def _assemble(self, fragment: _Fragment) -> State | None:
        """The name of the message, if this fragment completes it."""
        name = names.handshake_name(fragment.kind, b"" if fragment.offset else fragment.body)
        if name == names.VERIFY_REQUEST and not fragment.offset:
            self._cookie = Cursor(fragment.body[2:]).vector(1).rest()
        key = fragment.kind, fragment.total, fragment.number
        gaps = tuple(
            gap
            for start, end in self._gaps.pop(key, ((0, fragment.total),))
            for gap in ((start, min(end, fragment.offset)), (max(start, fragment.end), end))
            if gap[0] < gap[1]
        )
        if not gaps:
            return name
        if len(gaps) <= _MAX_GAPS:
            self._gaps[key] = gaps
        if len(self._gaps) > _MAX_OPEN_MESSAGES:
            del self._gaps[next(iter(self._gaps))]
        return None


class Dtls(Protocol):
    name = "dtls"
    transports = (Transport.UDP,)
    usual_ports = (4433, 5684, 20220)
    unavailable_states = "alert .*"
    seeds = _SEEDS
    sample_requests = _SAMPLES
    tokens = samples.TOKENS

    def new_dialogue(self) -> Dialogue:
        return DtlsDialogue()

    def frame(self, stream: bytes) -> list[bytes]:
        """One datagram for each record. DTLS allows any grouping of records."""
        return frame_by(_size_of, stream)

    def mark(self, request: bytes) -> Message:
        return marked(request, _mark_records)

    def margins(self, request: bytes) -> tuple[int, int]:
        return min(_HEADER_BYTES + request.startswith(bytes([names.HANDSHAKE])), len(request)), 0

    def accepts(self, state: State) -> bool:
        return names.accepts(state)

    def recognises_request(self, request: bytes) -> bool:
        return _HELLO.match(request) is not None


def _mark_records(datagram: Cursor) -> None:
    while _size_of(datagram.peek(_HEADER_BYTES)) not in (None, NOT_A_HEADER):
        kind, epoch = datagram.number(3) >> 16, datagram.number(2)
        if epoch:  # The number is part of what was encrypted.
            datagram.skip(_RECORD_NUMBER_BYTES)
            datagram.vector(2)
            continue
        datagram.refer(_RECORD_NUMBER, _RECORD_NUMBER_BYTES)
        body = datagram.vector(2)
        if kind == names.HEARTBEAT:
            marks.mark_heartbeat(body)
        while kind == names.HANDSHAKE and len(body) >= _FRAGMENT_HEADER_BYTES:
            _mark_fragment(body)


def _mark_fragment(record: Cursor) -> None:
    kind, total_field = record.number(1), record.field(3)
    record.skip(2)
    offset_field, body = record.field(3), record.vector(3)
    if not any(offset_field.peek(3)):
        in_later_fragments = int.from_bytes(total_field.peek(3)) - len(body)
        if in_later_fragments >= 0:
            record.length_of(body, total_field.position, total_field.end, plus=in_later_fragments)
        if kind == _CLIENT_HELLO or not in_later_fragments:
            marks.mark_handshake(kind, body, is_datagram=True)
    elif kind == _CLIENT_HELLO:
        total_field.refer(_AFTER_COOKIE)
        offset_field.refer(_AFTER_COOKIE)


PROTOCOL = Dtls()
