"""HTTP/2 as a whole: its recordings, its credentials, and how it is recognised."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from functools import cached_property, partial

from backtalk._model.case import Case, Message, Send
from backtalk._model.credentials import SET_COOKIE, Span, in_head, matches
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue, Protocol
from backtalk._protocols.builtin.http2 import frames, headers, samples
from backtalk._protocols.builtin.http2.dialogue import GRPC_MESSAGE, Http2Dialogue
from backtalk._protocols.builtin.http2.frames import GRPC, Frame
from backtalk._protocols.builtin.http2.headers import Decompressor
from backtalk._protocols.builtin.http2.marks import Marker
from backtalk._protocols.wire.packets import MALFORMED, frame_by

_SETTINGS = re.compile(rb"\0\0(.)\x04\0{5}", re.S)
_LOGS_IN = re.compile(rb":path..?/[\w.]*/\w*(?:log_?[io]n|sign_?in|auth|passw|token)", re.I | re.S)
_TEXT = re.compile(rb"(?:[ -~]|[\xc2-\xf4][\x80-\xbf]+){4,}")
_DECLARES_LENGTH = headers.sized(b"content-length")
_STATUS_BYTES = 5
"""A literal: the index of its name, a length, and three digits."""
_WITH_HEADERS = frames.HEADERS, frames.PUSH_PROMISE, frames.CONTINUATION


class Http2(Protocol):
    name = "http2"
    usual_ports = (80, 8080, 50051)
    unavailable_states = ".*(?:50[0234]|REFUSED_STREAM|INTERNAL|UNAVAILABLE).*"
    closes_on_bad_request = True
    failure_states = frozenset(
        {"500", "RST_STREAM INTERNAL_ERROR", "gRPC UNKNOWN", "gRPC INTERNAL"}
    )
    alpn = b"h2"
    tokens = samples.TOKENS

    @cached_property
    def seeds(self) -> Sequence[Sequence[bytes]]:  # type: ignore[override]
        return samples.seeds()

    @cached_property
    def sample_requests(self) -> Sequence[bytes]:  # type: ignore[override]
        return samples.description().samples

    def new_dialogue(self) -> Dialogue:
        return Http2Dialogue()

    def frame(self, stream: bytes) -> list[bytes]:
        return frames.requests_in(stream)

    def decoded(self, turns: Sequence[tuple[bool, bytes]]) -> list[tuple[bool, bytes]]:
        """A body that came apart from its Content-Length joins it, so that the two can agree."""
        decompressor, dialogue = Decompressor(), Http2Dialogue()
        decoded: list[tuple[bool, bytearray]] = []
        uploads: dict[int, bytearray] = {}
        for from_client, data in turns:
            if not from_client:
                dialogue.receive(data)
                decoded.append((False, bytearray(dialogue.readable(data))))
                continue
            if frames.is_preface(data):
                decompressor, dialogue, uploads = Decompressor(), Http2Dialogue(), {}
            plain = _plain(data, decompressor)
            found = [frame for _, frame in frames.frames_in(plain)]
            first = found[0] if found else Frame(-1, 0, 0, b"")
            if first.kind == frames.DATA and first.stream in uploads:
                uploads[first.stream] += plain
            else:
                decoded.append((True, request := bytearray(plain)))
                if plain != data and _DECLARES_LENGTH in first.payload:
                    uploads[first.stream] = request
            if any(frame.ends_stream for frame in found):
                uploads.pop(first.stream, None)
        return [(from_client, bytes(data)) for from_client, data in decoded]

    def telltale(self, stream: bytes, state: State) -> bytes:
        """The last frame with that state. Of a status, only the start, as a date may follow."""
        dialogue, found = Http2Dialogue(), b""
        for packet in frame_by(frames.size_of, stream):
            if state in dialogue.receive(packet):
                start = frames.HEADER_BYTES + Frame.parse(packet).content_span[0]
                is_indexed = packet[start : start + 1] >= b"\x80"
                end = start + (1 if is_indexed else _STATUS_BYTES) if state.isdigit() else None
                found = packet[3:end]
        return found

    def is_premature(self, request: bytes, states: Set[State]) -> bool:
        return frames.GRPC_TYPE in request and not any(each.startswith(GRPC) for each in states)

    def mark(self, request: bytes) -> Message:
        return Marker().mark(request)

    def case_of(self, requests: Sequence[bytes]) -> Case:
        marker, steps = Marker(), []
        for request in requests:
            marker = Marker() if frames.is_preface(request) else marker
            steps.append(Send(marker.mark(request)))
        return tuple(steps)

    def margins(self, request: bytes) -> tuple[int, int]:
        preface = len(frames.PREFACE) * frames.is_preface(request)
        return min(len(request), preface + frames.HEADER_BYTES), 0

    def credentials(self, request: bytes) -> Iterable[Span]:
        yield from _found_by(in_head, request)
        # Protobuf's fields have no names, so any text in a call that logs in may be the password.
        if frames.GRPC_TYPE in request and _LOGS_IN.search(request):
            for start, frame in frames.frames_in(request):
                if frame.kind == frames.DATA:
                    yield from matches(_TEXT, request, (start, start + len(frame.payload)))

    def issued_credentials(self, reply: bytes) -> Iterable[Span]:
        return _found_by(partial(matches, SET_COOKIE), reply)

    def accepts(self, state: State) -> bool:
        name, _, detail = state.partition(" ")
        if name in ("RST_STREAM", "GOAWAY", GRPC):
            return detail in ("NO_ERROR", "OK") or state == GRPC_MESSAGE
        return state < "400" if state.isdigit() else state != MALFORMED

    def recognises_request(self, request: bytes) -> bool:
        return request.startswith(frames.PREFACE)

    def recognises_greeting(self, greeting: bytes) -> bool:
        settings = _SETTINGS.match(greeting)
        return settings is not None and settings[1][0] % 6 == 0


def _plain(request: bytes, decompressor: Decompressor) -> bytes:
    packets = frame_by(frames.size_of, request)
    cut_short = (
        packets.pop() if packets and frames.size_of(packets[-1]) != len(packets[-1]) else b""
    )
    read = *decompressor.read(packets), *decompressor.flush()
    return b"".join(each.plain for each in read) + cut_short


def _found_by(find: Callable[[bytes], Iterable[Span]], data: bytes) -> Iterator[Span]:
    """Searches each body, and each header as HTTP/1.1 would write it."""
    for start, frame in frames.frames_in(data):
        offset, content = start + frame.content_span[0], frame.content
        if frame.kind == frames.DATA:
            yield from ((offset + low, offset + high) for low, high in find(content))
        if frame.kind not in _WITH_HEADERS:
            continue
        plain = list(headers.literals(content))
        # What could not be decompressed cannot be searched for secrets either.
        if len(content) - (plain_end := plain[-1].value[1] if plain else 0) > _STATUS_BYTES:
            yield offset + plain_end, offset + len(content)
        for _, name, value in plain:
            lead = content[slice(*name)] + b": "
            shift = offset + value[0] - len(lead)
            for low, high in find(lead + content[slice(*value)]):
                if high > len(lead):
                    yield shift + max(low, len(lead)), shift + high


PROTOCOL = Http2()
