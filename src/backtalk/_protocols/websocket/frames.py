"""Reading, writing and marking frames."""

import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from backtalk._model.case import Form, Length, Message
from backtalk._model.credentials import Span
from backtalk._protocols.wire.marks import Marks
from backtalk._protocols.wire.packets import Stateful, frame_by

CONTINUATION, TEXT, BINARY, CLOSE, PING, PONG = 0, 1, 2, 8, 9, 10
NAMES = {
    CONTINUATION: "CONTINUATION",
    TEXT: "TEXT",
    BINARY: "BINARY",
    CLOSE: "CLOSE",
    PING: "PING",
    PONG: "PONG",
}
FINAL, COMPRESSED, OPCODE, MASKED = 0x80, 0x40, 0x0F, 0x80
NO_KEY = bytes(4)
KEY, PINGED = "masking key", "ping"
"""References. The key keeps its default, and is one only so that few edits touch it."""
CLIENT_FRAME = re.compile(rb"[\x00-\x02\x41\x42\x80-\x8f\xc0-\xc2][\x80-\xff]")
"""How a masked frame begins, and no HTTP request does."""
SERVER_FRAME = re.compile(rb"[\x00-\x02\x41\x42\x80-\x8a\xc1\xc2]")
HEADER_BYTES = 14
"""At most."""

_LENGTH = Length("", Form.WEBSOCKET, 1)
_LENGTH_ENDS = {126: 4, 127: 10}
_DEFLATE_END, _WINDOW_BYTES = b"\0\0\xff\xff", 1 << 15
_MAX_RECORDED_BYTES = 1 << 20


def size_of(header: bytes) -> int | None:
    if len(header) < 2 or len(header) < (end := _LENGTH_ENDS.get(header[1] & 0x7F, 2)):
        return None
    return payload_start(header) + (int.from_bytes(header[2:end]) if end > 2 else header[1] & 0x7F)


def payload_start(header: bytes) -> int:
    return _LENGTH_ENDS.get(header[1] & 0x7F, 2) + (4 if header[1] & MASKED else 0)


def masked(payload: bytes, key: bytes) -> bytes:
    """Masking twice gives the payload back."""
    size = len(payload)
    return (int.from_bytes(payload) ^ int.from_bytes((key * (size // 4 + 1))[:size])).to_bytes(size)


class Frame(NamedTuple):
    first: int
    """The flags and the opcode."""
    payload: bytes
    """Unmasked."""
    key: bytes = NO_KEY
    """Empty in a server's frame."""

    @classmethod
    def parse(cls, packet: bytes) -> "Frame":
        start = payload_start(packet)
        if not packet[1] & MASKED:
            return cls(packet[0], packet[start:], b"")
        key = packet[start - 4 : start]
        return cls(packet[0], masked(packet[start:], key), key)

    @property
    def opcode(self) -> int:
        return self.first & OPCODE

    def plain(self) -> bytes:
        length = _LENGTH.encode(len(self.payload))
        if self.key:
            return bytes([self.first]) + length + NO_KEY + self.payload
        return bytes([self.first, length[0] ^ MASKED]) + length[1:] + self.payload


class Inflater(Stateful):
    """Undoes permessage-deflate (RFC 7692) in one direction."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._window = self._held = b""
        self._first = 0
        """Of the compressed message that is under way, if there is one."""

    def inflated(self, frame: Frame) -> Frame | None:
        """A compressed message becomes one frame, so its earlier fragments give None."""
        if frame.opcode in (TEXT, BINARY):
            self._first, self._held = frame.first if frame.first & COMPRESSED else 0, b""
        if not self._first or frame.opcode > BINARY:
            return frame
        self._held = (self._held + frame.payload)[: self._most_bytes]
        if not frame.first & FINAL:
            return None
        whole = Frame(self._first | FINAL, self._held, frame.key)
        self._first, self._held = 0, b""
        stream = zlib.decompressobj(-zlib.MAX_WBITS, self._window)
        try:
            payload = stream.decompress(whole.payload + _DEFLATE_END, self._most_bytes)
        except zlib.error:
            return whole
        if len(payload) == self._most_bytes:  # the rest, and so the window, is unknown
            self._window = b""
            return whole
        self._window = (self._window + payload)[-_WINDOW_BYTES:]
        return Frame(whole.first ^ COMPRESSED, payload, frame.key)


class Unmasker:
    """Turns a recorded client's frames into those that a case holds."""

    def __init__(self) -> None:
        self._inflater = Inflater(_MAX_RECORDED_BYTES)

    def plain(self, request: bytes) -> bytes:
        """Empty for a fragment that will be part of a later frame."""
        pieces = []
        for packet in frame_by(size_of, request):
            is_whole = size_of(packet) == len(packet)
            if not is_whole or (frame := Frame.parse(packet)).key in (NO_KEY, b""):
                pieces.append(packet)
            elif inflated := self._inflater.inflated(frame):
                pieces.append(inflated.plain())
        return b"".join(pieces)


def payloads(stream: bytes, position: int = 0) -> Iterator[tuple[int, Span]]:
    """Where each frame begins, and where its payload lies. The last may be cut short."""
    for packet in frame_by(size_of, stream[position:]):
        if len(packet) >= 2 and (start := payload_start(packet)) <= len(packet):
            yield position, (position + start, position + len(packet))
        position += len(packet)


def mark(request: bytes) -> Message:
    marks = Marks(request)
    for position, (start, end) in payloads(request):
        if request[position + 1] & MASKED:
            marks.length(position + 1, start - 4, Form.WEBSOCKET, covers=(start, end))
            marks.reference(KEY, start - 4, start)
            if request[position] & OPCODE == PONG and start < end:
                marks.reference(PINGED, start, end)
    return marks.message()
