"""Marking the lengths and the stream numbers of a conversation's requests."""

from backtalk._model.case import Form, Message
from backtalk._protocols.builtin.http2 import frames, headers
from backtalk._protocols.builtin.http2.dialogue import (
    REMEMBERED_STREAMS,
    body_size,
    stream_reference,
)
from backtalk._protocols.builtin.http2.frames import Frame
from backtalk._protocols.wire.marks import Marks


class Marker:
    """Takes the requests in order, as a frame names its stream by how many have opened since."""

    def __init__(self) -> None:
        self._streams: list[int] = []

    def mark(self, request: bytes) -> Message:
        marks, found = Marks(request), list(frames.frames_in(request))
        # The length of a body can only be kept right if all of the body is here.
        is_whole = len({f.stream for _, f in found}) == 1 and any(f.ends_stream for _, f in found)
        size = b"%d" % body_size(request) if is_whole else None
        new: list[int] = []
        for start, frame in found:
            first, end = start - frames.HEADER_BYTES, start + len(frame.payload)
            marks.length(first, first + 3, Form.BIG, covers=(start, end))
            if name := self._reference(frame, new):
                marks.reference(name, start - 4, start)
            content_start = start + frame.content_span[0]
            if frame.kind in (frames.HEADERS, frames.CONTINUATION):
                _mark_headers(marks, frame.content, content_start, size)
            elif frame.kind == frames.DATA:
                _mark_grpc(marks, frame.content, content_start)
            elif frame.kind == frames.PING and frame.flags & frames.ACK:
                marks.reference(frames.PINGED, start, end)
        self._streams = (self._streams + new)[-REMEMBERED_STREAMS:]
        return marks.message()

    def _reference(self, frame: Frame, new: list[int]) -> str:
        """Empty where the number is to stay as it is. `new` gets the streams that this opens."""
        stream = frame.stream
        if stream % 2 == 0:
            return ""
        if stream in self._streams:
            return stream_reference(frames.STREAM, len(self._streams) - self._streams.index(stream))
        if _opens_stream(frame) and stream > max((0, *self._streams, *new)):
            new.append(stream)
        if stream in new:
            return stream_reference(frames.NEW_STREAM, new.index(stream) + 1)
        # A frame that stands alone, as a sample does, goes to the newest stream.
        return "" if self._streams or frame.kind == frames.PRIORITY else frames.STREAM


def _opens_stream(frame: Frame) -> bool:
    """Trailers do not, and they have no pseudo-header."""
    if frame.kind != frames.HEADERS:
        return False
    first = next(headers.literals(frame.content), None)
    return first is None or frame.content.startswith(b":", first.name[0])


def _mark_headers(marks: Marks, block: bytes, offset: int, size: bytes | None) -> None:
    for start, name, value in headers.literals(block):
        for first, (low, high) in ((start + 1, name), (name[1], value)):
            marks.length(offset + first, offset + low, Form.HPACK, (offset + low, offset + high))
        if (block[slice(*name)], block[slice(*value)]) == (b"content-length", size):
            marks.reference(frames.CONTENT_LENGTH, offset + value[0], offset + value[1])


def _mark_grpc(marks: Marks, data: bytes, offset: int) -> None:
    for message in frames.grpc_messages(data):
        start, end = offset + frames.GRPC_PREFIX_BYTES, offset + len(message)
        marks.length(offset + 1, start, Form.BIG, covers=(start, end))
        offset = end
