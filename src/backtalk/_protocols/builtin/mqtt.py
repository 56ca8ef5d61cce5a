"""MQTT 3.1, 3.1.1 and 5 (OASIS)."""

import re
from collections.abc import Iterable
from functools import cache, partial

from backtalk._model.case import Form, Message
from backtalk._model.credentials import Span
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue
from backtalk._protocols.describe.builders import block, command, integer, string
from backtalk._protocols.describe.derived import length, supplied
from backtalk._protocols.describe.description import Description
from backtalk._protocols.describe.fields import Block, Field, Node
from backtalk._protocols.describe.request import Request
from backtalk._protocols.wire.binary import Cursor, marked
from backtalk._protocols.wire.described import DescribedProtocol
from backtalk._protocols.wire.lines import OTHER_LABEL
from backtalk._protocols.wire.packets import (
    MALFORMED,
    NOT_A_HEADER,
    Reader,
    StreamDialogue,
    frame_by,
)
from backtalk._protocols.wire.templates import graph

_DELIVERY = "delivery"
"""The reference to the identifier of the last PUBLISH that the server sent."""

_MAY_FOLLOW = {
    "": "CONNECT CONNECT_WILL CONNECT_LOGIN CONNECT3 CONNECT5 CONNECT_AUTH5",
    "CONNECT CONNECT_WILL CONNECT_LOGIN CONNECT3": "SUBSCRIBE PUBLISH DISCONNECT",
    "SUBSCRIBE": "PUBLISH PUBLISH_QOS1 PUBLISH_QOS2 UNSUBSCRIBE",
    "PUBLISH_QOS1": "PUBACK",
    "PUBLISH_QOS2": "PUBREL",
    "PUBREL": "PUBREC",
    "PUBREC": "PUBCOMP",
    "PUBLISH_RETAINED": "SUBSCRIBE_ONE PUBLISH_EMPTY",
    "CONNECT_AUTH5": "AUTH5",
    "CONNECT5": "SUBSCRIBE5 SUBSCRIBE_SHARED5 DISCONNECT5 AUTH5",
    "SUBSCRIBE5": "PUBLISH5 UNSUBSCRIBE5",
    "PUBLISH5": "PUBACK5 PUBLISH_ALIAS5",
    "PUBLISH_ALIAS5": "PUBREL5",
}
_SEEDS = (
    "CONNECT SUBSCRIBE PUBLISH PUBLISH_QOS1 PUBACK PUBLISH_QOS2 PUBREL PUBREC PUBCOMP "
    "UNSUBSCRIBE PINGREQ DISCONNECT",
    "CONNECT_WILL PUBLISH_RETAINED SUBSCRIBE_ONE PUBLISH_EMPTY",
    "CONNECT5 SUBSCRIBE5 PUBLISH5 PUBACK5 SUBSCRIBE_SHARED5 UNSUBSCRIBE5 PUBLISH_ALIAS5 PUBREL "
    "PINGREQ DISCONNECT5",
)
# fmt: off
_TOKENS = (
    b"MQTT", b"MQIsdp", b"#", b"+", b"/", b"/#", b"+/+", b"//", b"$SYS/#", b"$share/group/",
    b"$CONTROL/", b"\xef\xbb\xbf", b"\xed\xa0\x80", b"\xc0\x80", b"\xff\xff\xff\x7f",
    b"\x0b\xff\xff\xff\x7f", b"\x17\0", b"\x19\1", b"\x21\0\0", b"\x23\xff\xff", b"\x27\0\0\0\1",
    b"\x26\0\3key\0\5value",
)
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
_STRING_COUNTS = {**dict.fromkeys((0x03, 0x08, 0x09, 0x12, 0x15, 0x1A, 0x1C, 0x1F), 1), 0x26: 2}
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


class MqttDialogue(StreamDialogue):
    def __init__(self) -> None:
        super().__init__()
        self._requests = Reader(_size_of, keep=32)
        self._replies = Reader(_size_of, _KEPT_BYTES)
        self._version = 0
        self._delivery: bytes | None = None

    def send(self, message: Message) -> tuple[str, bytes]:
        data = message.render({_DELIVERY: self._delivery})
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


class Mqtt(DescribedProtocol):
    name = "mqtt"
    usual_ports = (1883,)
    unavailable_states = "CONNACK (?:3|128|136|137|151)"
    closes_on_bad_request = True
    login_labels = frozenset({"CONNECT", "AUTH"})
    tokens = _TOKENS
    seed_names = _SEEDS

    def _own_description(self) -> Description:
        return description()

    def new_dialogue(self) -> Dialogue:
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
    """Only CONNECT names its version. Other packets are marked as MQTT 5 if they parse as such."""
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
                body.refer(_DELIVERY, 2)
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


def _sized(name: str, *parts: Node) -> Block:
    return block(length(name, name=f"{name} length", form="varint"), block(*parts, name=name))


def _text(name: str, value: str) -> Block:
    return block(length(name, name=f"{name} length", bits=16), string(value, name=name))


def _packet(name: str, first_byte: int, *parts: Node) -> Request:
    return Request(name, command(bytes([first_byte]), name="type"), _sized("body", *parts))


def _byte(name: str, value: int, highest: int = 255) -> Field:
    return integer(value, name=name, bits=8, bounds=(0, highest))


def _id(value: int) -> Field:
    return integer(value, name="id", bits=16, bounds=(1, 0xFFFF))


def _property(identifier: int, *values: Node) -> Block:
    return block(integer(identifier, bits=8, bounds=(1, 0x2A)), *values)


def _properties(*each: Block) -> Block:
    return _sized("properties", *each)


def _connect(name: str, version: int, flags: int, *parts: Node) -> Request:
    protocol = string("MQIsdp" if version == 3 else "MQTT", name="protocol", head="marker")
    level = integer(version, name="version", bits=8, bounds=(3, 5))
    options = _byte("flags", flags), integer(60, name="keep alive", bits=16)
    return _packet(name, 0x10, length("protocol", bits=16), protocol, level, *options, *parts)


def _filter(value: str, options: int, name: str = "filter") -> Block:
    return block(_text(name, value), _byte(f"{name} options", options, 0x2E))


def _payload(value: str) -> Field:
    return string(value, name="payload")


@cache
def description() -> Description:
    """Every packet that a client sends. A 5 at the end of a name means MQTT 5."""
    client, topic = _text("client", "client"), _text("topic", "test/topic")
    will = block(_text("will topic", "test/will"), _text("will", "gone"))
    login = block(_text("user", "user"), _text("password", "secret"))
    delivered = supplied(_DELIVERY, b"\0\1", name="id")
    pair = _property(0x26, _text("key", "key"), _text("value", "value"))
    alias = _property(0x23, integer(1, name="alias", bits=16))
    by_alias = _text("topic", ""), _id(3), _properties(alias)
    authentication = _properties(
        _property(0x15, _text("method", "SCRAM-SHA-1")), _property(0x16, _text("data", "n,,n=user"))
    )
    limits = _properties(
        _property(0x11, integer(60, name="session expiry")),
        _property(0x21, integer(20, name="most messages", bits=16)),
        _property(0x27, integer(1 << 16, name="largest packet", head="length")),
        _property(0x22, integer(5, name="most aliases", bits=16)),
        pair,
    )
    of_message = _properties(
        _property(0x01, _byte("is text", 1, 1)),
        _property(0x02, integer(60, name="expiry")),
        _property(0x03, _text("content type", "text/plain")),
        _property(0x08, _text("response topic", "test/reply")),
        _property(0x09, _text("correlation", "correlation")),
        *(alias, pair),
    )
    of_will = _sized("will properties", _property(0x18, integer(1, name="will delay")))
    of_subscription = _properties(_property(0x0B, integer(7, name="subscription", form="varint")))
    of_leaving = _properties(
        _property(0x11, integer(0, name="session expiry")), _property(0x1F, _text("why", "done"))
    )
    success = block(_byte("reason", 0, 0xA2), _properties(pair))

    requests = (
        _connect("CONNECT", 4, 0x02, client),
        _connect("CONNECT_WILL", 4, 0x2C, client, will),
        _connect("CONNECT_LOGIN", 4, 0xC2, client, login),
        _connect("CONNECT3", 3, 0x02, client),
        _packet(
            "SUBSCRIBE", 0x82, _id(1), _filter("test/#", 2), _filter("other/+/leaf", 0, "second")
        ),
        _packet("SUBSCRIBE_ONE", 0x82, _id(1), _filter("test/+", 1)),
        _packet("UNSUBSCRIBE", 0xA2, _id(4), _text("filter", "test/#")),
        _packet("PUBLISH", 0x30, topic, _payload("at most once")),
        _packet("PUBLISH_QOS1", 0x32, topic, _id(2), _payload("at least once")),
        _packet("PUBLISH_QOS2", 0x34, topic, _id(3), _payload("exactly once")),
        _packet("PUBLISH_RETAINED", 0x31, topic, _payload("retained")),
        _packet("PUBLISH_EMPTY", 0x31, topic),
        # PUBREL ends what the client published. The other three answer the server's PUBLISH.
        _packet("PUBREL", 0x62, _id(3)),
        _packet("PUBACK", 0x40, delivered),
        _packet("PUBREC", 0x50, delivered),
        _packet("PUBCOMP", 0x70, delivered),
        _packet("PINGREQ", 0xC0),
        _packet("DISCONNECT", 0xE0),
        _connect("CONNECT5", 5, 0x0E, limits, client, of_will, will),
        _connect("CONNECT_AUTH5", 5, 0x02, authentication, _text("client", "")),
        _packet("AUTH5", 0xF0, _byte("reason", 0x19, 0x19), authentication),
        _packet("SUBSCRIBE5", 0x82, _id(1), of_subscription, _filter("test/#", 9)),
        _packet("SUBSCRIBE_SHARED5", 0x82, _id(5), _properties(), _filter("$share/group/other", 0)),
        _packet("UNSUBSCRIBE5", 0xA2, _id(4), _properties(pair), _text("filter", "test/#")),
        _packet("PUBLISH5", 0x32, topic, _id(2), of_message, _payload("at least once")),
        _packet("PUBLISH_ALIAS5", 0x34, *by_alias, _payload("by its alias")),
        _packet("PUBACK5", 0x40, delivered, success),
        _packet("PUBREL5", 0x62, _id(3), success),
        _packet("DISCONNECT5", 0xE0, _byte("reason", 4, 0xA2), of_leaving),
    )
    return Description(requests, graph(requests, _MAY_FOLLOW, rest_after="CONNECT"))


PROTOCOL = Mqtt()
