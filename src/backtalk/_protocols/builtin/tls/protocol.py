"""TLS (RFC 5246 and RFC 8446): recorded bytes as they are, and described messages with keys."""

import re
from collections.abc import Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING

from backtalk._model.case import Case, Message, Reference, Send
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue, Protocol
from backtalk._protocols.builtin.tls import samples
from backtalk._protocols.describe.description import Description
from backtalk._protocols.tls_client import marks, names
from backtalk._protocols.tls_client import samples as handshakes
from backtalk._protocols.tls_client.records import HEADER_BYTES, RecordReader, record_size
from backtalk._protocols.wire.binary import Cursor, marked
from backtalk._protocols.wire.packets import ENCRYPTED, StreamDialogue, frame_by

if TYPE_CHECKING:
    from backtalk._protocols.tls_client.session import LiveClient

_KEPT_RECORDED_BYTES = 1 << 16
_ANSWERED = (names.CLIENT_HELLO, names.FINISHED, ENCRYPTED)
_HELLO = re.compile(rb"\x16\x03[\0-\4]..\x01\0..\x03[\0-\4]", re.S)


class TlsDialogue(StreamDialogue):
    """Sends bytes as they are until a message refers to keys. From then on it encrypts them."""

    def __init__(self) -> None:
        super().__init__()
        self._client, self._server = RecordReader(), RecordReader()
        self._cookie: bytes | None = None
        self._live: LiveClient | None = None
        self._recorded: list[tuple[bool, bytes]] = []
        self._recorded_bytes = 0

    def send(self, message: Message) -> tuple[str, bytes]:
        references = {each.name for each in message.segments if type(each) is Reference}
        if self._live is None:
            if not any(name.startswith(names.PREFIX) for name in references):
                return self._send_without_keys(message)
            from backtalk._protocols.tls_client.session import LiveClient

            self._live = LiveClient(self._recorded)
        request = self._live.send(message, references)
        self.awaits_reply = self._live.awaits_reply
        return request

    def receive(self, data: bytes) -> list[State]:
        if self._live is None:
            return self._receive_without_keys(data)
        states = self._live.receive(data)
        self.awaits_reply = self._live.awaits_reply
        return states

    def readable(self, data: bytes) -> bytes:
        return self._live.plain if self._live else data

    def key_log(self) -> Sequence[str]:
        return self._live.session.handshake.key_log if self._live else ()

    def _keep(self, is_ours: bool, data: bytes) -> None:
        self._recorded_bytes += len(data)
        if self._recorded_bytes < _KEPT_RECORDED_BYTES:
            self._recorded.append((is_ours, data))

    def _send_without_keys(self, message: Message) -> tuple[str, bytes]:
        data = message.render({marks.COOKIE: self._cookie})
        self._keep(True, data)
        self._client.is_retrying = self._server.is_retrying
        sent = list(self._client.read(data))
        self.awaits_reply = any(
            each.record_type == names.HANDSHAKE and each.name in _ANSWERED for each in sent
        )
        return sent[0].name if sent else names.PARTIAL_LABEL, data

    def _receive_without_keys(self, data: bytes) -> list[State]:
        self._keep(False, data)
        states = []
        for name, _, body in self._server.read(data):
            if name == names.RETRY_REQUEST:
                self._cookie = marks.cookie_of_retry(body)
            if names.ends_flight(name):
                self.awaits_reply = False
            states.append(name)
        return states


class Tls(Protocol):
    name = "tls"
    usual_ports = (443, 4433, 8443)
    unavailable_states = "alert .*"
    encrypts = True
    sample_requests = samples.SAMPLES
    tokens = handshakes.TOKENS

    @cached_property
    def seeds(self) -> Sequence[Sequence[bytes]]:  # type: ignore[override]
        from backtalk._protocols.builtin.tls.messages import CONVERSATIONS, DESCRIPTION

        return [[DESCRIPTION.render(request.name) for request in each] for each in CONVERSATIONS]

    def new_dialogue(self) -> Dialogue:
        return TlsDialogue()

    def frame(self, stream: bytes) -> list[bytes]:
        return frame_by(record_size, stream)

    def mark(self, request: bytes) -> Message:
        return marked(request, _mark_records)

    def case_of(self, requests: Sequence[bytes]) -> Case:
        """Use live keys only if every request is a described message, which no recording's are."""
        if _HELLO.match(b"".join(requests[:1])) and all(each in _described() for each in requests):
            return tuple(Send(_described()[each]) for each in requests)
        return super().case_of(requests)

    def margins(self, request: bytes) -> tuple[int, int]:
        return min(HEADER_BYTES + request.startswith(bytes([names.HANDSHAKE])), len(request)), 0

    def accepts(self, state: State) -> bool:
        return names.accepts(state)

    def recognises_request(self, request: bytes) -> bool:
        return _HELLO.match(request) is not None


def description() -> Description:
    """Imported when asked for, because the messages need keys, and cryptography loads slowly."""
    from backtalk._protocols.builtin.tls.messages import DESCRIPTION

    return DESCRIPTION


@cache
def _described() -> dict[bytes, Message]:
    described = description()
    return {described.render(n): described.message(n) for n in reversed(described.requests)}


def _mark_records(stream: Cursor) -> None:
    while stream:
        kind, body = stream.number(3) >> 16, stream.vector(2)
        if kind == names.HEARTBEAT:
            marks.mark_heartbeat(body)
        # A body that does not parse is ciphertext, or part of a message that spans records.
        elif kind == names.HANDSHAKE and body.fits(_mark_handshakes):
            _mark_handshakes(body)


def _mark_handshakes(record: Cursor) -> None:
    while record:
        marks.mark_handshake(record.number(1), record.vector(3).apart())


PROTOCOL = Tls()
