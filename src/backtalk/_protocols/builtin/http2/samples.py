"""The description: a frame of each kind, requests with the usual headers, and calls of gRPC."""

from functools import cache

from backtalk._protocols.builtin.http2 import frames
from backtalk._protocols.builtin.http2.dialogue import Http2Dialogue
from backtalk._protocols.builtin.http2.frames import ACK, END_HEADERS, END_STREAM
from backtalk._protocols.builtin.http2.headers import literal, sized
from backtalk._protocols.describe.builders import block, command, integer, string
from backtalk._protocols.describe.derived import length, supplied
from backtalk._protocols.describe.description import Description
from backtalk._protocols.describe.fields import Block, Field, Node
from backtalk._protocols.describe.request import Request
from backtalk._protocols.wire.templates import graph

_MAY_FOLLOW = {
    "": "PREFACE",
    "PREFACE": "SETTINGS_ACK",
    "POST_BEGUN": "DATA DATA_PADDED DATA_FINAL TRAILERS RST_STREAM WINDOW_UPDATE_STREAM PRIORITY",
    "DATA": "DATA_FINAL TRAILERS",
    "GET_BEGUN": "CONTINUATION",
    "SETTINGS_NO_WINDOW": "GET",
    "GET": "WINDOW_UPDATE_STREAM RST_STREAM PRIORITY_UPDATE",
    "GRPC_LIST": "DATA_GRPC DATA_FINAL",
}
_SEEDS = (
    "GET HEAD GET_RANGE GET_CONDITIONAL PING GOAWAY",
    "WINDOW_UPDATE POST POST_BEGUN PRIORITY DATA TRAILERS",
    "GRPC_CHECK GRPC_LIST",
)
_DATE = "Thu, 02 Jan 2020 03:04:05 GMT"
_WHOLE = END_HEADERS | END_STREAM
_LARGEST = (1 << 31) - 1
# Two changes of the table's size, three indexes, and a literal that enters the table
_INDEXED = b"\x20\x3f\xe1\x1f\x82\x86\x84\x41" + sized(b"localhost")
# fmt: off
TOKENS = (
    b"GET", b"POST", b"CONNECT", b"https", b"/", b"//", b"/../", b"%2e%2e", b"%00", b"?", b"*",
    b"bytes=-1", b"gzip", b"trailers", b"\r\n", b"\x7f\xff\xff\xff", b"\xbe", b"\x3f\xe1\x1f",
    b"\xff\xff\xff\xff\x0f", b"\0\1\0\0\0\0", b"\0\4\x7f\xff\xff\xff", b"\0\5\0\xff\xff\xff",
    *(literal(*each) for each in (
        (b":path", b"/"), (b":status", b"200"), (b":protocol", b"websocket"), (b"host", b"other"),
        (b"connection", b"close"), (b"transfer-encoding", b"chunked"), (b"content-length", b"4"),
        (b"cookie", b"a=1"), (b"expect", b"100-continue"), (b"range", b"bytes=1-"),
        (b"grpc-timeout", b"1n"), (b"grpc-encoding", b"gzip"), (b"a-bin", b"AAE"), (b"A", b""),
    )),
)
# fmt: on


def _stream(reference: str) -> Field:
    return supplied(reference, b"\0\0\0\1")


def _frame(kind: int, flags: int, stream: str, *parts: Node | bytes, name: str = "") -> Block:
    """`stream` is the name of a reference, or empty for the connection as a whole."""
    name = name or frames.NAMES[kind].lower()
    return block(
        length(name, bits=24),
        command(bytes([kind])),
        integer(flags, bits=8, choices=[flags ^ 1 << bit for bit in (0, 2, 3, 5)]),
        _stream(stream) if stream else integer(0),
        block(*parts, name=name),
    )


def _header(name: str, value: str | Field, key: str = "") -> Block:
    key = key or name
    field = string(value) if isinstance(value, str) else value
    return block(b"\0" + sized(name.encode()), length(key, form="hpack"), block(field, name=key))


def _line(text: str) -> Block:
    name, _, value = text.partition(": ")
    return _header(name, value, key=text)


def _target(method: str, path: str) -> list[Block]:
    pseudo = {":method": method, ":scheme": "http", ":authority": "localhost", ":path": path}
    return [_header(*each) for each in pseudo.items()]


def _headers(flags: int, method: str, path: str, *lines: str | Block) -> Block:
    more = (_line(e) if isinstance(e, str) else e for e in lines)
    return _frame(frames.HEADERS, flags, frames.NEW_STREAM, *_target(method, path), *more)


def _with_body(method: str, path: str, kind: str, body: str) -> tuple[Block, Block]:
    size = _header("content-length", supplied(frames.CONTENT_LENGTH, str(len(body))))
    return (
        _headers(END_HEADERS, method, path, f"content-type: {kind}", size),
        _frame(frames.DATA, END_STREAM, frames.NEW_STREAM, string(body, name="body")),
    )


def _grpc_message(flags: int, stream: str, message: bytes) -> Block:
    prefix = integer(0, name="compressed", bits=8, bounds=(0, 1)), length("message")
    return _frame(frames.DATA, flags, stream, *prefix, string(message, name="message"))


def _call(path: str, flags: int, message: bytes) -> tuple[Block, Block]:
    lines = "content-type: application/grpc", "te: trailers", "grpc-timeout: 60S"
    return (
        _headers(END_HEADERS, "POST", path, *lines),
        _grpc_message(flags, frames.NEW_STREAM, message),
    )


def _settings(*pairs: tuple[int, int]) -> Block:
    fields = (block(integer(key, bits=16, bounds=(1, 9)), integer(value)) for key, value in pairs)
    return _frame(frames.SETTINGS, 0, "", *fields)


def _priority(depends_on: int) -> tuple[Field, Field]:
    dependency = integer(depends_on, name="dependency", choices=(1, 3, 5, 1 << 31, 1 << 31 | 1))
    return dependency, integer(15, name="weight", bits=8)


def _error(code: int) -> Field:
    return integer(code, name="error", bounds=(0, len(frames.ERRORS) - 1))


def _increment() -> Field:
    return integer(1 << 16, name="increment", bounds=(1, _LARGEST))


def _requests() -> dict[str, tuple[Node | bytes, ...] | Block]:
    old, new = frames.STREAM, frames.NEW_STREAM
    method, scheme, *rest = _target("GET", "/")
    padding = length("padding", bits=8), string(bytes(4), name="padding")
    unusual = _WHOLE | frames.PADDED | frames.HAS_PRIORITY
    accepts = "accept: text/html,*/*;q=0.8", "accept-encoding: gzip, deflate"
    conditions = f"if-modified-since: {_DATE}", 'if-none-match: "a"'
    websocket = _header(":protocol", "websocket"), "sec-websocket-version: 13"
    form, reflection = "application/x-www-form-urlencoded", "grpc.reflection.v1alpha"
    # fmt: off
    return {
        "PREFACE": (frames.PREFACE, _settings((3, 100), (4, 1 << 20))),
        "SETTINGS_ACK": _frame(frames.SETTINGS, ACK, ""),
        "SETTINGS": _settings((1, 0), (2, 0), (5, 1 << 15), (6, 1 << 13), (8, 1)),
        "SETTINGS_NO_WINDOW": _settings((4, 1)),
        "GET": _headers(_WHOLE, "GET", "/", *accepts),
        "HEAD": _headers(_WHOLE, "HEAD", "/index.html", "cookie: a=1", "cookie: b=2"),
        "GET_RANGE": _headers(_WHOLE, "GET", "/index.html?a=1&b=%20", "range: bytes=0-1,3-"),
        "GET_CONDITIONAL": _headers(_WHOLE, "GET", "/index.html", *conditions),
        "GET_PADDED": _frame(frames.HEADERS, unusual, new,
                             padding[0], *_priority(0), method, scheme, *rest, padding[1]),
        "GET_BEGUN": _frame(frames.HEADERS, END_STREAM, new, method, scheme),
        "CONTINUATION": _frame(frames.CONTINUATION, END_HEADERS, old, *rest),
        "HEADERS_INDEXED": _frame(frames.HEADERS, _WHOLE, new, string(_INDEXED, name="block")),
        "OPTIONS": _headers(_WHOLE, "OPTIONS", "*"),
        "DELETE": _headers(_WHOLE, "DELETE", "/file.txt", "authorization: Basic YTpi"),
        "CONNECT": _headers(END_HEADERS, "CONNECT", "/", *websocket),
        "POST": _with_body("POST", "/index.html", form, "a=1&b=2"),
        "PUT": _with_body("PUT", "/file.txt", "application/json", '{"a": [1, null]}'),
        "POST_BEGUN": _headers(END_HEADERS, "POST", "/index.html", "expect: 100-continue"),
        "DATA": _frame(frames.DATA, 0, old, string("first ", name="body")),
        "DATA_PADDED": _frame(frames.DATA, frames.PADDED, old,
                              padding[0], string("second ", name="body"), padding[1]),
        "DATA_FINAL": _frame(frames.DATA, END_STREAM, old),
        "TRAILERS": _frame(frames.HEADERS, _WHOLE, old, _header("checksum", "0")),
        "PRIORITY": _frame(frames.PRIORITY, 0, old, *_priority(0)),
        "PRIORITY_UPDATE": _frame(frames.PRIORITY_UPDATE, 0, "", integer(1), string("u=1, i")),
        "RST_STREAM": _frame(frames.RST_STREAM, 0, old, _error(8)),
        "PUSH_PROMISE": _frame(frames.PUSH_PROMISE, END_HEADERS, old, integer(2), method),
        "PING": _frame(frames.PING, 0, "", string("backtalk", name="opaque", size=8)),
        "PING_ACK": _frame(frames.PING, ACK, "", supplied(frames.PINGED, bytes(8))),
        "WINDOW_UPDATE": _frame(frames.WINDOW_UPDATE, 0, "", _increment()),
        "WINDOW_UPDATE_STREAM": _frame(frames.WINDOW_UPDATE, 0, old, _increment()),
        "GOAWAY": _frame(frames.GOAWAY, 0, "", integer(0), _error(0), string("done")),
        # The two services that gRPC itself defines: the server's health, and its list of services
        "GRPC_CHECK": _call("/grpc.health.v1.Health/Check", END_STREAM, b"\x0a\0"),
        "GRPC_LIST": _call(f"/{reflection}.ServerReflection/ServerReflectionInfo", 0, b"\x3a\1*"),
        "DATA_GRPC": _grpc_message(0, old, b"\x0a\4name\x10\1"),
    }
    # fmt: on


@cache
def description() -> Description:
    requests = [
        Request(name, *(nodes if isinstance(nodes, tuple) else [nodes]))
        for name, nodes in _requests().items()
    ]
    return Description(requests, graph(requests, _MAY_FOLLOW, rest_after="SETTINGS_ACK"))


def seeds() -> list[list[bytes]]:
    return [_numbered(["PREFACE", "SETTINGS_ACK", *names.split()]) for names in _SEEDS]


def _numbered(names: list[str]) -> list[bytes]:
    """The requests, with the stream numbers that they get in this order."""
    dialogue = Http2Dialogue()
    return [dialogue.readable(dialogue.send(description().message(name))[1]) for name in names]
