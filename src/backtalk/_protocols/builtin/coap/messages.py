"""CoAP's requests. Apart from discovery, their paths are those of libcoap's example server."""

from dataclasses import replace
from functools import cache

from backtalk._protocols.builtin.coap import wire
from backtalk._protocols.builtin.coap.wire import ACK, CON, NON, OPTIONS, RST
from backtalk._protocols.describe.builders import command, integer, string
from backtalk._protocols.describe.derived import length, supplied
from backtalk._protocols.describe.description import Description
from backtalk._protocols.describe.fields import Field, Node
from backtalk._protocols.describe.request import Request
from backtalk._protocols.wire.templates import graph

SEEDS = (
    "GET_CORE GET_CORE_QUERY GET_ROOT PING",
    "GET_OBSERVE PUT ACK GET GET_CANCEL",
    "PUT_BLOCK0 PUT_BLOCK1 GET_BLOCK0 GET_BLOCK1",
)
# fmt: off
TOKENS = (
    b".well-known", b"core", b"rt=", b"if=", b"href=", b"title=", b"*", b"..", b"%00", b"%2f",
    b"coap://", b"coaps+tcp://", b"[::1]", b"\xff", b"\x0e", b"\xff\xff\xf8", b"\xe0\xff\xff",
    b"\xd0\xff", b"\x01a",
)
# fmt: on
_MAY_FOLLOW = {
    "PUT": "GET GET_ETAG PUT_IF_MATCH DELETE",
    "GET_OBSERVE": "PUT_NON GET_CANCEL",
    "PUT_NON": "ACK RST",
    "PUT_BLOCK0": "PUT_BLOCK1",
    "PUT_BLOCK1": "GET_BLOCK0",
    "GET_BLOCK0": "GET_BLOCK1",
    "POST": "POST_ECHO",
}
_CODES = {name.upper(): code for code, name in wire.METHODS.items()}
_VERSION = 0x40
_TEXT, _LINKS, _JSON, _MERGE_PATCH, _CBOR = 0, 40, 50, 52, 60

_Option = tuple[str, Field]


def _first_byte(kind: int) -> Field:
    return length("token", name="type and token length", bits=8, offset=_VERSION | kind << 4)


def _request(name: str, *options: _Option, payload: bytes = b"", kind: int = CON) -> Request:
    method = command(bytes([_CODES[name.partition("_")[0]]]), name="method")
    nodes: list[Node | bytes] = [_first_byte(kind), method]
    nodes += [supplied(wire.FRESH_ID, b"\x10\0", name="id"), string(b"\x7a\1", name="token")]
    previous = 0
    for index, (option, value) in enumerate(sorted(options, key=lambda each: OPTIONS[each[0]])):
        field, delta = f"{option} {index}", OPTIONS[option] - previous
        nodes += [length(field, form="coap", digits=delta), replace(value, name=field)]
        previous += delta
    if payload:
        nodes += [wire.PAYLOAD_MARKER, string(payload, name="payload")]
    return Request(name, *nodes)


def _empty(name: str, kind: int) -> Request:
    id_field = supplied(wire.FRESH_ID if kind == CON else wire.SERVERS_ID, b"\x10\0", name="id")
    return Request(name, _first_byte(kind), command(b"\0"), id_field, string(name="token"))


def _path(path: str) -> list[_Option]:
    return [("Uri-Path", string(each)) for each in path.split("/")]


def _number(option: str, value: int, highest: int = 255) -> _Option:
    return option, integer(value, bits=8 if highest < 256 else 16, bounds=(0, highest))


def _block(option: str, number: int, has_more: bool = False) -> _Option:
    """Of 16 bytes."""
    return _number(option, number << 4 | has_more << 3)


@cache
def description() -> Description:
    core, (data,), (new,) = _path(".well-known/core"), _path("example_data"), _path("new")
    text, json = _number("Content-Format", _TEXT), _number("Content-Format", _JSON)
    etag, tag = supplied(wire.ETAG, b"\1"), ("Request-Tag", string(b"\7"))
    host = ("Uri-Host", string("localhost")), _number("Uri-Port", 5683, 0xFFFF)
    upload = data, text, tag, _number("Size1", 24)
    requests = (
        _request("GET_CORE", *core, _number("Accept", _LINKS)),
        _request("GET_CORE_QUERY", *core, ("Uri-Query", string("rt=tick*"))),
        _request("GET_CORE_BLOCK", *core, _block("Block2", 1), _number("Size2", 0)),
        _request("GET_ROOT", *host),
        _request("GET", data),
        _request("GET_NON", *_path("time"), ("Uri-Query", string("ticks")), kind=NON),
        _request("GET_QUIET", data, _number("No-Response", 2, 31), kind=NON),
        _request("GET_ETAG", data, ("ETag", etag)),
        _request("GET_OBSERVE", data, _number("Observe", 0, 1)),
        _request("GET_CANCEL", data, _number("Observe", 1, 1)),
        _request("GET_BLOCK0", data, _block("Block2", 0), _number("Size2", 0)),
        _request("GET_BLOCK1", data, _block("Block2", 1)),
        _request("GET_QUICK_BLOCK", data, _block("Q-Block2", 0, True), kind=NON),
        _request("GET_PROXY", ("Proxy-Uri", string("coap://127.0.0.1:5683/time?ticks"))),
        _request("GET_SCHEME", *host, ("Proxy-Scheme", string("coap")), _number("Hop-Limit", 2)),
        _request("PUT", data, text, payload=b"hello"),
        _request("PUT_NON", data, _number("Max-Age", 60), payload=b"changed", kind=NON),
        _request("PUT_IF_MATCH", data, ("If-Match", etag), payload=b"if unchanged"),
        _request("PUT_NEW", new, ("If-None-Match", string()), json, payload=b'{"on":true}'),
        _request("PUT_BLOCK0", *upload, _block("Block1", 0, True), payload=b"the first block,"),
        _request("PUT_BLOCK1", *upload, _block("Block1", 1), payload=b" the end"),
        _request("PUT_QUICK_BLOCK", *upload, _block("Q-Block1", 0), payload=b"all", kind=NON),
        _request("POST", new, _number("Content-Format", _CBOR), payload=b"\xa1\x61a\x82\1\2"),
        _request("POST_ECHO", new, ("Echo", supplied(wire.ECHO, b"echo")), payload=b"again"),
        _request("POST_OSCORE", ("OSCORE", string(b"\x09\x14\1")), payload=bytes(range(13))),
        _request("DELETE", new),
        _request("FETCH", data, json, _number("Observe", 0, 1), payload=b'["on"]'),
        _request("PATCH", new, _number("Content-Format", _MERGE_PATCH), payload=b'{"on":null}'),
        _request("IPATCH", new, _number("Content-Format", _MERGE_PATCH), payload=b'{"n":1}'),
        _empty("PING", CON),
        _empty("ACK", ACK),
        _empty("RST", RST),
    )
    return Description(requests, graph(requests, _MAY_FOLLOW, rest_after=""))
