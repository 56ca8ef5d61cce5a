"""The client's state on one connection: its streams, and a header table for each direction."""

import re
from collections.abc import Iterator

from backtalk._model.case import Message, Reference
from backtalk._model.outcome import State
from backtalk._protocols.builtin.http2 import frames, headers
from backtalk._protocols.builtin.http2.frames import ACK, GRPC, NAMES, Frame
from backtalk._protocols.builtin.http2.headers import Decompressed, Decompressor, Table
from backtalk._protocols.wire.lines import OTHER_LABEL, remember
from backtalk._protocols.wire.packets import MALFORMED, Reader, StreamDialogue
from backtalk._protocols.wire.splitting import Splitter

GRPC_MESSAGE = f"{GRPC} message"
REMEMBERED_STREAMS = 16
_KEPT_BYTES = 1 << 16
_TABLE_SIZE_SETTING = b"\0\1"
_METHOD = re.compile(rb"\x07:method.(GET|HEAD|POST|PUT|DELETE|CONNECT|OPTIONS|TRACE|PATCH)\0", re.S)
_STATUS = re.compile(rb"\d{3}")
_GRPC_STATES = {b"%d" % code: f"{GRPC} {name}" for code, name in frames.GRPC_STATUSES.items()}


def stream_reference(kind: str, number: int) -> str:
    return kind if number == 1 else f"{kind} {number}"


_AGES = {stream_reference(frames.STREAM, n): n for n in range(1, REMEMBERED_STREAMS + 1)}


def _label(request: bytes) -> str:
    if frames.is_preface(request):
        return "PREFACE"
    if len(request) < frames.HEADER_BYTES:
        return OTHER_LABEL
    if request[3] == frames.HEADERS and (method := _METHOD.search(request)):
        return GRPC if frames.GRPC_TYPE in request else method[1].decode()
    return _name_of(request[3], request[4])


def _name_of(kind: int, flags: int) -> str:
    name = NAMES.get(kind, OTHER_LABEL)
    return f"{name} ACK" if kind in (frames.SETTINGS, frames.PING) and flags & ACK else name


def body_size(request: bytes) -> int:
    return sum(len(f.content) for _, f in frames.frames_in(request) if f.kind == frames.DATA)


class Http2Dialogue(StreamDialogue):
    def __init__(self) -> None:
        super().__init__()
        self._requests = Splitter(frames.size_of)
        self._replies = Reader(frames.size_of, _KEPT_BYTES)
        self._decompressor = Decompressor()
        self._table, self._table_size = Table(), headers.USUAL_TABLE_BYTES
        self._streams: tuple[int, ...] = ()
        """The latest that the client has opened, the newest last."""
        self._unanswered: dict[int, None] = {}
        self._due: set[int | State] = set()
        """What the last request is still owed: answers on these streams, and these states."""
        self._calls: dict[int, Reader] = {}
        """The streams that carry gRPC. Copies share the readers, so none is changed in place."""
        self._pinged: bytes | None = None
        self._plain = self._first_byte = b""

    def readable(self, data: bytes) -> bytes:
        return self._plain

    def send(self, message: Message) -> tuple[str, bytes]:
        values = self._values_for(message)
        plain = message.render(values)
        if declared := values.get(frames.CONTENT_LENGTH):
            size = values[frames.CONTENT_LENGTH] = b"%d" % body_size(plain)
            plain = plain if size == declared else message.render(values)
        self._plain, self._due = plain, set()
        pieces = self._requests.split(plain)
        wire = b"".join(self._outgoing(piece) if is_whole else piece for piece, is_whole in pieces)
        if not self._requests.is_between_packets:
            self._forget_table()
        self.awaits_reply = bool(self._due)
        return _label(plain), wire

    def _values_for(self, message: Message) -> dict[str, bytes | None]:
        values: dict[str, bytes | None] = {frames.PINGED: self._pinged}
        newest = self._streams[-1] if self._streams else -1
        for each in message.segments:
            if type(each) is not Reference or each.name in values:
                continue
            if each.name.startswith(frames.NEW_STREAM):
                # The recorded number is kept where it can be, as priorities may refer to it.
                newest = max(newest + 2, int.from_bytes(each.default))
                values[each.name] = (newest & 0xFFFFFFFF).to_bytes(4)
            elif 0 < (age := _AGES.get(each.name, 0)) <= len(self._streams):
                values[each.name] = self._streams[-age].to_bytes(4)
            else:
                values[each.name] = each.default
        return values

    def _outgoing(self, packet: bytes) -> bytes:
        frame = Frame.parse(packet)
        if frame.kind in (frames.SETTINGS, frames.PING) and not frame.flags & ACK:
            self._due.add(_name_of(frame.kind, ACK))
        if frame.kind == frames.HEADERS:
            packet = self._compressed(frame) or packet
            if frame.stream % 2 and frame.stream > max(self._streams, default=0):
                self._streams = (*self._streams, frame.stream)[-REMEMBERED_STREAMS:]
                remember(self._unanswered, frame.stream, None)
        if frame.ends_stream and frame.stream in self._unanswered:
            self._due.add(frame.stream)
        return packet

    def _compressed(self, frame: Frame) -> bytes | None:
        """None for headers that are to go as they are: malformed, unfinished, or not plain."""
        start, end = frame.content_span
        is_whole = frame.flags & frames.END_HEADERS
        if not is_whole or not (
            result := headers.compressed(self._table, frame.content, self._table_size)
        ):
            self._forget_table()
            return None
        self._table, block = result
        return frame._replace(payload=frame.payload[:start] + block + frame.payload[end:]).encode()

    def _forget_table(self) -> None:
        """The server may have added to its table. Indexes count from the newest entry, so those
        of the entries that are added from now on are right all the same."""
        self._table = Table((), self._table.size)

    def receive(self, data: bytes) -> list[State]:
        self._first_byte = self._first_byte or data[:1]
        if self._first_byte != b"\0":  # no SETTINGS frame, but perhaps HTTP/1.1 or a TLS alert
            self._plain = data
            return []
        received = list(self._decompressor.read(self._replies.read(data)))
        self._plain = b"".join(each.plain for each in received)
        states = [state for each in received for state in self._states_of(each)]
        self._due.difference_update(states)
        self.awaits_reply = bool(self._due)
        return states

    def _states_of(self, received: Decompressed) -> Iterator[State]:
        """Flow control, the server's pings and a body's frames depend on timing, and give none."""
        frame = received.frame
        match frame.kind:
            case frames.HEADERS:
                yield self._state_of_headers(frame, dict(received.headers or ()))
            case frames.DATA if frame.stream in self._calls:
                yield from self._grpc_messages(frame)
            case frames.RST_STREAM:
                self._answered(frame.stream)
                yield _with_error(frame, frame.payload[:4])
            case frames.GOAWAY:
                self._due.clear()
                yield _with_error(frame, frame.payload[4:8])
            case frames.PING if not frame.flags & ACK:
                self._pinged = frame.payload[:8]
            case frames.SETTINGS | frames.PING | frames.PUSH_PROMISE:
                if frame.kind == frames.SETTINGS:
                    self._take_settings(frame.payload)
                yield _name_of(frame.kind, frame.flags)

    def _state_of_headers(self, frame: Frame, fields: dict[bytes, bytes]) -> State:
        status = fields.get(b":status", b"")
        is_call = fields.get(b"content-type", b"").startswith(frames.GRPC_TYPE)
        if is_call and not frame.ends_stream:
            remember(self._calls, frame.stream, Reader(frames.grpc_size_of, keep=0))
        elif not status.startswith(b"1"):
            self._answered(frame.stream)
        if b"grpc-status" in fields:
            return _GRPC_STATES.get(fields[b"grpc-status"], f"{GRPC} other")
        if _STATUS.fullmatch(status):
            return status.decode()
        return "trailers" if fields and not status else MALFORMED

    def _grpc_messages(self, frame: Frame) -> Iterator[State]:
        reader = self._calls.pop(frame.stream).copy()
        for _ in reader.read(frame.content):
            self._answered(frame.stream)
            yield GRPC_MESSAGE
        # Of a longer frame only the start is kept, so the next message cannot be found.
        if frames.HEADER_BYTES + len(frame.payload) < _KEPT_BYTES:
            self._calls[frame.stream] = reader

    def _answered(self, stream: int) -> None:
        self._unanswered.pop(stream, None)
        self._due.discard(stream)

    def _take_settings(self, payload: bytes) -> None:
        for start in range(0, len(payload) - 5, 6):
            if payload.startswith(_TABLE_SIZE_SETTING, start):
                size = int.from_bytes(payload[start + 2 : start + 6])
                self._table_size = min(size, headers.USUAL_TABLE_BYTES)


def _with_error(frame: Frame, code: bytes) -> State:
    return f"{NAMES[frame.kind]} {frames.ERRORS.get(int.from_bytes(code), 'other')}"
