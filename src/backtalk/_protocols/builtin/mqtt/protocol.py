"""MQTT 3.1, 3.1.1 and 5 (OASIS)."""

import re
from collections.abc import Iterable
from functools import partial

from backtalk._model.case import Form, Message
from backtalk._model.credentials import Span
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue, Protocol
from backtalk._protocols.builtin.mqtt import samples
from backtalk._protocols.descriptions.mqtt import DELIVERY
from backtalk._protocols.wire.binary import Cursor, marked
from backtalk._protocols.wire.lines import OTHER_LABEL
from backtalk._protocols.wire.packets import (
    MALFORMED,
    NOT_A_HEADER,
    PrefixedDialogue,
    Reader,
    frame_by,
)

# fmt: off
_NAMES = (
    OTHER_LABEL, "CONNECT", "CONNACK", "PUBLISH", "PUBACK", "PUBREC", "PUBREL", "PUBCOMP",
    "SUBSCRIBE", "SUBACK", "UNSUBSCRIBE", "UNSUBACK", "PINGREQ", "PINGRESP", "DISCONNECT", "AUTH",
)
# fmt: on
_ANSWERED = frozenset(
    {"CONNECT", "PUBREC", "PUBREL", "SUBSCRIBE", "UNSUBSCRIBE", "PINGREQ", "AUTH"}
)
_ACKNOWLEDGEMENTS = frozenset({"PUBACK", "PUBREC", "PUBREL", "PUBCOMP"})
_REASONS = frozenset({*range(6), 16, 17, 24, 25, *range(128, 163)})
_FIRST_FAILURE = 128

# Properties, by what follows their identifiers
_NUMBER_WIDTHS = {
    **dict.fromkeys((0x01, 0x17, 0x19, 0x24, 0x25, 0x28, 0x29, 0x2A), 1),
    **dict.fromkeys((0x13, 0x21, 0x22, 0x23), 2),
    **dict.fromkeys((0x02, 0x11, 0x18, 0x27), 4),
}
_STRING_COUNTS = {
    **dict.fromkeys((0x03, 0x08, 0x09, 0x12, 0x15, 0x1A, 0x1C, 0x1F), 1),
    0x26: 2,
}
_SUBSCRIPTION_ID, _AUTHENTICATION_DATA = 0x0B, 0x16

_KEPT_BYTES = 4096
_HAS_WILL, _HAS_PASSWORD, _HAS_USER = 0x04, 0x40, 0x80
_CONNECT = re.compile(rb"\x10[\x80-\xff]{0,3}[\0-\x7f]\0(\x04MQTT|\x06MQIsdp)")


def _size_of(header: bytes) -> int | None:
    size = 0
    for index, byte in enumerate(header[1:5]):
        size |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return index + 2 + size
    return NOT_A_HEADER if len(header) >= 5 else None


def _open(packet: Cursor) -> tuple[str, int, Cursor]:
    """A packet's name, the quality of service if it is a PUBLISH, and its body."""
    first_byte = packet.number(1)
    return _NAMES[first_byte >> 4], first_byte >> 1 & 3, packet.varint_vector()


class MqttDialogue(PrefixedDialogue):
    def __init__(self) -> None:
        super().__init__()
        self._requests = Reader(_size_of, keep=32)
        self._replies = Reader(_size_of, _KEPT_BYTES)
        self._version = 0
        self._delivery: bytes | None = None

    def send(self, message: Message) -> tuple[str, bytes]:
        data = message.render({DELIVERY: self._delivery})
        self.awaits_reply = False
        for packet in self._requests.read(data):
            name, quality, body = _open(Cursor(packet))
            if name == "CONNECT" and not self._version:
                body.vector(2)
                self._version = body.number(1) & 0x7F  # Bridges set the top bit.
            self.awaits_reply |= name in _ANSWERED or (name == "PUBLISH" and quality in (1, 2))
        return _NAMES[data[0] >> 4] if data else OTHER_LABEL, data

    def receive(self, data: bytes) -> list[State]:
        return [self._state_of(packet) for packet in self._replies.read(data)]

    def _state_of(self, packet: bytes) -> State:
        name, quality, body = _open(Cursor(packet))
        if name == "PUBLISH":
            body.vector(2)
            if quality and len(body) >= 2:
                self._delivery = body.take(2)
            return f"PUBLISH QoS {quality}"
        self.awaits_reply = False
        if name == OTHER_LABEL:
            return MALFORMED
        if name == "CONNACK":
            body.skip(1)
        elif name in _ACKNOWLEDGEMENTS:
            body.skip(2)
        elif name in ("SUBACK", "UNSUBACK"):
            body.skip(2)
            if self._version == 5:
                body.varint_vector()
            # There is a code for each filter, and any failure is above every success.
            return _with_reason(name, max(body.rest(), default=0))
        elif name not in ("DISCONNECT", "AUTH"):
            return name
        # A reason that is left out means success, but for CONNACK, which must have one.
        return MALFORMED if name == "CONNACK" and not body else _with_reason(name, body.number(1))


def _with_reason(name: str, reason: int) -> State:
    return f"{name} {reason if reason in _REASONS else 'other'}"


class Mqtt(Protocol):
    name = "mqtt"
    usual_ports = (1883,)
    closes_on_bad_request = True
    login_labels = frozenset({"CONNECT"})
    seeds = samples.SEEDS
    sample_requests = samples.SAMPLES
    tokens = samples.TOKENS

    def start(self) -> Dialogue:
        return MqttDialogue()

    def frame(self, stream: bytes) -> list[bytes]:
        return frame_by(_size_of, stream)

    def mark(self, request: bytes) -> Message:
        return marked(request, _mark_packets)

    def margins(self, request: bytes) -> tuple[int, int]:
        return min(1, len(request)), 0

    def credentials(self, request: bytes) -> Iterable[Span]:
        stream = Cursor(request)
        while stream:
            name, _, body = _open(stream)
            if name == "CONNECT":
                yield from _read_connect(body)
            elif name == "AUTH":
                body.skip(1)
                yield from _read_properties(body)

    def accepts(self, state: State) -> bool:
        name, _, reason = state.partition(" ")
        if name in ("DISCONNECT", MALFORMED) or reason == "other":
            return False
        return not reason.isdigit() or int(reason) < (1 if name == "CONNACK" else _FIRST_FAILURE)

    def recognises_request(self, request: bytes) -> bool:
        return _CONNECT.match(request) is not None


def _mark_packets(stream: Cursor) -> None:
    """Only CONNECT says its version. Other packets have properties if they read well that way."""
    while stream:
        name, quality, body = _open(stream)
        if name == "CONNECT":
            _read_connect(body)
        elif name == "PUBLISH":
            body.vector(2)
            body.skip(2 if quality else 0)
            if body.fits(_mark_properties_and_payload):
                _read_properties(body)
        elif name in ("SUBSCRIBE", "UNSUBSCRIBE"):
            body.skip(2)
            mark_filters = partial(_mark_strings, gap=int(name == "SUBSCRIBE"))
            if not body.fits(mark_filters):
                _read_properties(body)
            mark_filters(body)
        else:
            if name in ("PUBACK", "PUBREC", "PUBCOMP"):
                body.refer(DELIVERY, 2)
            body.skip(3 if name == "PUBREL" else 1)
            _read_properties(body)


def _read_connect(body: Cursor) -> list[Span]:
    """Returns where its credentials are."""
    body.vector(2)
    has_properties, flags = body.number(1) & 0x7F == 5, body.number(1)
    body.skip(2)
    credentials = _read_properties(body) if has_properties else []
    body.vector(2)
    if has_properties and flags & _HAS_WILL:
        _read_properties(body)
    for _ in range(2 * bool(flags & _HAS_WILL) + bool(flags & _HAS_USER)):
        if body:
            body.vector(2)
    if body and flags & _HAS_PASSWORD:
        credentials.append(body.vector(2).span)
    _mark_strings(body)
    return credentials


def _mark_strings(body: Cursor, gap: int = 0) -> None:
    while body:
        body.vector(2)
        body.skip(gap)


def _read_properties(body: Cursor) -> list[Span]:
    """Returns where their authentication data is."""
    properties, credentials = body.varint_vector(), []
    while properties:
        identifier = properties.number(1)
        if identifier in _NUMBER_WIDTHS:
            properties.skip(_NUMBER_WIDTHS[identifier])
        elif identifier == _AUTHENTICATION_DATA:
            credentials.append(properties.vector(2).span)
        elif identifier in _STRING_COUNTS:
            for _ in range(_STRING_COUNTS[identifier]):
                properties.vector(2)
        elif identifier == _SUBSCRIPTION_ID:
            properties.number(4, Form.VARINT)
        else:
            properties.refuse()
            break
    return credentials


def _mark_properties_and_payload(body: Cursor) -> None:
    _read_properties(body)
    body.rest()


PROTOCOL = Mqtt()
