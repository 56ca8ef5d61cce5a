"""Every packet that a client sends in MQTT 3.1, 3.1.1 and 5. A name's 5 means version 5."""

from backtalk._protocols.describe.builders import block, command, integer, string
from backtalk._protocols.describe.derived import length, supplied
from backtalk._protocols.describe.description import Description
from backtalk._protocols.describe.fields import Block, Field, Node
from backtalk._protocols.describe.request import Request
from backtalk._protocols.wire.templates import graph

DELIVERY = "delivery"
"""The reference to the identifier of the last PUBLISH that the server sent."""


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
    return _packet(
        *(name, 0x10, length("protocol", bits=16), protocol),
        integer(version, name="version", bits=8, bounds=(3, 5)),
        _byte("flags", flags),
        integer(60, name="keep alive", bits=16),
        *parts,
    )


def _filter(value: str, options: int, name: str = "filter") -> Block:
    return block(_text(name, value), _byte(f"{name} options", options, 0x2E))


def _payload(value: str) -> Field:
    return string(value, name="payload")


_CLIENT, _TOPIC = _text("client", "client"), _text("topic", "test/topic")
_WILL = block(_text("will topic", "test/will"), _text("will", "gone"))
_LOGIN = block(_text("user", "user"), _text("password", "secret"))
_DELIVERED = supplied(DELIVERY, b"\0\1", name="id")
_PAIR = _property(0x26, _text("key", "key"), _text("value", "value"))
_ALIAS = _property(0x23, integer(1, name="alias", bits=16))
_AUTHENTICATION = _properties(
    _property(0x15, _text("method", "SCRAM-SHA-1")), _property(0x16, _text("data", "n,,n=user"))
)
_LIMITS = _properties(
    _property(0x11, integer(60, name="session expiry")),
    _property(0x21, integer(20, name="most messages", bits=16)),
    _property(0x27, integer(1 << 16, name="largest packet", head="length")),
    _property(0x22, integer(5, name="most aliases", bits=16)),
    _PAIR,
)
_OF_MESSAGE = _properties(
    _property(0x01, _byte("is text", 1, 1)),
    _property(0x02, integer(60, name="expiry")),
    _property(0x03, _text("content type", "text/plain")),
    _property(0x08, _text("response topic", "test/reply")),
    _property(0x09, _text("correlation", "correlation")),
    *(_ALIAS, _PAIR),
)
_OF_WILL = _sized("will properties", _property(0x18, integer(1, name="will delay")))
_OF_SUBSCRIPTION = _properties(_property(0x0B, integer(7, name="subscription", form="varint")))
_OF_LEAVING = _properties(
    _property(0x11, integer(0, name="session expiry")), _property(0x1F, _text("why", "done"))
)
_SUCCESS = block(_byte("reason", 0, 0xA2), _properties(_PAIR))

_REQUESTS = (
    _connect("CONNECT", 4, 0x02, _CLIENT),
    _connect("CONNECT_WILL", 4, 0x2C, _CLIENT, _WILL),
    _connect("CONNECT_LOGIN", 4, 0xC2, _CLIENT, _LOGIN),
    _connect("CONNECT3", 3, 0x02, _CLIENT),
    _packet("SUBSCRIBE", 0x82, _id(1), _filter("test/#", 2), _filter("other/+/leaf", 0, "second")),
    _packet("SUBSCRIBE_ONE", 0x82, _id(1), _filter("test/+", 1)),
    _packet("UNSUBSCRIBE", 0xA2, _id(4), _text("filter", "test/#")),
    _packet("PUBLISH", 0x30, _TOPIC, _payload("at most once")),
    _packet("PUBLISH_QOS1", 0x32, _TOPIC, _id(2), _payload("at least once")),
    _packet("PUBLISH_QOS2", 0x34, _TOPIC, _id(3), _payload("exactly once")),
    _packet("PUBLISH_RETAINED", 0x31, _TOPIC, _payload("retained")),
    _packet("PUBLISH_EMPTY", 0x31, _TOPIC),
    # PUBREL ends what the client published. The other three answer what the server delivers.
    _packet("PUBREL", 0x62, _id(3)),
    _packet("PUBACK", 0x40, _DELIVERED),
    _packet("PUBREC", 0x50, _DELIVERED),
    _packet("PUBCOMP", 0x70, _DELIVERED),
    _packet("PINGREQ", 0xC0),
    _packet("DISCONNECT", 0xE0),
    _connect("CONNECT5", 5, 0x0E, _LIMITS, _CLIENT, _OF_WILL, _WILL),
    _connect("CONNECT_AUTH5", 5, 0x02, _AUTHENTICATION, _text("client", "")),
    _packet("AUTH5", 0xF0, _byte("reason", 0x19, 0x19), _AUTHENTICATION),
    _packet("SUBSCRIBE5", 0x82, _id(1), _OF_SUBSCRIPTION, _filter("test/#", 9)),
    _packet("SUBSCRIBE_SHARED5", 0x82, _id(5), _properties(), _filter("$share/group/other", 0)),
    _packet("UNSUBSCRIBE5", 0xA2, _id(4), _properties(_PAIR), _text("filter", "test/#")),
    _packet("PUBLISH5", 0x32, _TOPIC, _id(2), _OF_MESSAGE, _payload("at least once")),
    _packet(
        *("PUBLISH_ALIAS5", 0x34, _text("topic", ""), _id(3)),
        *(_properties(_ALIAS), _payload("by its alias")),
    ),
    _packet("PUBACK5", 0x40, _DELIVERED, _SUCCESS),
    _packet("PUBREL5", 0x62, _id(3), _SUCCESS),
    _packet("DISCONNECT5", 0xE0, _byte("reason", 4, 0xA2), _OF_LEAVING),
)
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

DESCRIPTION = Description(_REQUESTS, graph(_REQUESTS, _MAY_FOLLOW, rest_after="CONNECT"))
