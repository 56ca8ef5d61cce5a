"""A frame of each kind, as samples and as part of HTTP's description."""

import zlib
from collections.abc import Iterator

from backtalk._protocols.describe.builders import block, integer, string
from backtalk._protocols.describe.derived import length, supplied
from backtalk._protocols.describe.fields import Field
from backtalk._protocols.describe.request import Request
from backtalk._protocols.websocket import frames
from backtalk._protocols.websocket.frames import COMPRESSED, FINAL, Frame


def _deflated(data: bytes) -> bytes:
    stream = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    return (stream.compress(data) + stream.flush(zlib.Z_SYNC_FLUSH))[:-4]


_FRAMES = {
    "TEXT": Frame(FINAL | frames.TEXT, b"hello"),
    "TEXT_JSON": Frame(FINAL | frames.TEXT, '{"type": "h\xe9\u20ac\U0001f600", "id": 1}'.encode()),
    "TEXT_COMPRESSED": Frame(FINAL | COMPRESSED | frames.TEXT, _deflated(b"hello hello hello")),
    "TEXT_BEGUN": Frame(frames.TEXT, b"first "),
    "CONTINUATION": Frame(frames.CONTINUATION, b"second "),
    "CONTINUATION_FINAL": Frame(FINAL | frames.CONTINUATION, b"last"),
    "BINARY": Frame(FINAL | frames.BINARY, bytes(range(130))),
    "PING": Frame(FINAL | frames.PING, b"ping"),
    "PONG": Frame(FINAL | frames.PONG, b"ping"),
    "CLOSE": Frame(FINAL | frames.CLOSE, (1000).to_bytes(2) + b"done"),
}
SAMPLES = {name: frame.plain() for name, frame in _FRAMES.items()}
AFTER_UPGRADE = "TEXT TEXT_JSON TEXT_BEGUN BINARY PING PONG CLOSE"
MAY_FOLLOW = {
    "TEXT_BEGUN": "CONTINUATION",
    "CONTINUATION": "CONTINUATION_FINAL",
    "TEXT": "CLOSE",
}
_CLOSE_CODES = (*range(999, 1017), 2999, 3000, 4000, 4999, 5000)


def requests() -> Iterator[Request]:
    firsts = [frame.first for frame in _FRAMES.values()]
    for name, frame in _FRAMES.items():
        yield Request(
            name,
            integer(frame.first, name="flags and opcode", bits=8, choices=firsts),
            length("payload", name="length", bits=64, form="websocket"),
            supplied(frames.KEY, frames.NO_KEY, name="key"),
            block(*_payload(frame), name="payload"),
        )


def _payload(frame: Frame) -> Iterator[Field]:
    if frame.opcode == frames.CLOSE:
        yield integer(int.from_bytes(frame.payload[:2]), name="code", bits=16, choices=_CLOSE_CODES)
        yield string(frame.payload[2:], name="reason")
    elif frame.opcode == frames.PONG:
        yield supplied(frames.PINGED, frame.payload, name="data")
    else:
        yield string(frame.payload, name="data")
