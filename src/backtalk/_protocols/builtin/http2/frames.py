"""HTTP/2's frames, and the messages of gRPC within them."""

from collections.abc import Iterator
from typing import NamedTuple

from backtalk._model.credentials import Span
from backtalk._protocols.wire.binary import numbered
from backtalk._protocols.wire.packets import frame_by

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
HEADER_BYTES = 9
DATA, HEADERS, PRIORITY, RST_STREAM, SETTINGS, PUSH_PROMISE, PING, GOAWAY = range(8)
WINDOW_UPDATE, CONTINUATION, PRIORITY_UPDATE = 8, 9, 16
NAMES = numbered(
    "DATA, HEADERS, PRIORITY, RST_STREAM, SETTINGS, PUSH_PROMISE, PING, GOAWAY, WINDOW_UPDATE, "
    "CONTINUATION"
) | {PRIORITY_UPDATE: "PRIORITY_UPDATE"}
ACK = END_STREAM = 0x01
END_HEADERS, PADDED, HAS_PRIORITY = 0x04, 0x08, 0x20
ERRORS = numbered(
    "NO_ERROR, PROTOCOL_ERROR, INTERNAL_ERROR, FLOW_CONTROL_ERROR, SETTINGS_TIMEOUT, "
    "STREAM_CLOSED, FRAME_SIZE_ERROR, REFUSED_STREAM, CANCEL, COMPRESSION_ERROR, CONNECT_ERROR, "
    "ENHANCE_YOUR_CALM, INADEQUATE_SECURITY, HTTP_1_1_REQUIRED"
)

GRPC = "gRPC"
GRPC_TYPE = b"application/grpc"
GRPC_PREFIX_BYTES = 5
GRPC_STATUSES = numbered(
    "OK, CANCELLED, UNKNOWN, INVALID_ARGUMENT, DEADLINE_EXCEEDED, NOT_FOUND, ALREADY_EXISTS, "
    "PERMISSION_DENIED, RESOURCE_EXHAUSTED, FAILED_PRECONDITION, ABORTED, OUT_OF_RANGE, "
    "UNIMPLEMENTED, INTERNAL, UNAVAILABLE, DATA_LOSS, UNAUTHENTICATED"
)

# The references. The second newest stream is "stream 2", and so on.
NEW_STREAM, STREAM, CONTENT_LENGTH, PINGED = "new stream", "stream", "content length", "ping"


def size_of(header: bytes) -> int | None:
    """Of a frame, or of the preface."""
    if len(header) < HEADER_BYTES:
        return None
    return len(PREFACE) if is_preface(header) else HEADER_BYTES + int.from_bytes(header[:3])


def is_preface(packet: bytes) -> bool:
    return packet.startswith(PREFACE[:3])


class Frame(NamedTuple):
    kind: int
    flags: int
    stream: int
    payload: bytes

    @classmethod
    def parse(cls, packet: bytes) -> "Frame":
        """The packet must have a header. The preface reads as a frame of an unknown kind."""
        stream = int.from_bytes(packet[5:HEADER_BYTES]) & 0x7FFFFFFF
        return cls(packet[3], packet[4], stream, packet[HEADER_BYTES:])

    def encode(self) -> bytes:
        header = len(self.payload).to_bytes(3), bytes(self[:2]), self.stream.to_bytes(4)
        return b"".join((*header, self.payload))

    @property
    def ends_stream(self) -> bool:
        return self.kind in (DATA, HEADERS) and bool(self.flags & END_STREAM)

    @property
    def content_span(self) -> Span:
        """Where the data or the headers lie in the payload, without padding and priority."""
        is_padded = bool(self.flags & PADDED) and self.kind != CONTINUATION
        end = max(0, len(self.payload) - int.from_bytes(self.payload[:is_padded]))
        has_priority = self.kind == HEADERS and bool(self.flags & HAS_PRIORITY)
        return min(end, is_padded + 5 * has_priority + 4 * (self.kind == PUSH_PROMISE)), end

    @property
    def content(self) -> bytes:
        return self.payload[slice(*self.content_span)]


def frames_in(stream: bytes) -> Iterator[tuple[int, Frame]]:
    """Each with the offset of its payload. The last may be cut short."""
    position = 0
    for packet in frame_by(size_of, stream):
        if len(packet) >= HEADER_BYTES and not is_preface(packet):
            yield position + HEADER_BYTES, Frame.parse(packet)
        position += len(packet)


def grpc_size_of(prefix: bytes) -> int | None:
    if len(prefix) < GRPC_PREFIX_BYTES:
        return None
    return GRPC_PREFIX_BYTES + int.from_bytes(prefix[1:GRPC_PREFIX_BYTES])


def grpc_messages(data: bytes) -> list[bytes]:
    """With their prefixes. Empty unless the data is nothing but whole messages."""
    messages = frame_by(grpc_size_of, data)
    is_grpc = all(each[0] < 2 and grpc_size_of(each) == len(each) for each in messages)
    return messages if is_grpc else []


def requests_in(stream: bytes) -> list[bytes]:
    """A request is one frame, or HEADERS with the frames of its stream that directly follow.

    A call of gRPC may go on for many messages, so only the first stays with the headers.
    """
    requests: list[list[bytes]] = []
    joining: tuple[int, ...] = ()
    stream_id, has_ended = 0, False
    for packet in frame_by(size_of, stream):
        frame = Frame.parse(packet.ljust(HEADER_BYTES, b"\xff"))
        if joins := frame.kind in joining and frame.stream == stream_id:
            requests[-1].append(packet)
        else:
            requests.append([packet])
        stream_id, has_ended = frame.stream, frame.ends_stream or (joins and has_ended)
        if is_preface(packet):
            joining, stream_id = (SETTINGS,), 0
        elif frame.kind == SETTINGS or not (joins or frame.kind == HEADERS):
            joining = ()
        elif frame.kind in (HEADERS, CONTINUATION) and not frame.flags & END_HEADERS:
            joining = (CONTINUATION,)
        elif has_ended or (frame.kind == DATA and grpc_messages(frame.content)):
            joining = ()
        else:
            joining = DATA, HEADERS, WINDOW_UPDATE
    return list(map(b"".join, requests))
