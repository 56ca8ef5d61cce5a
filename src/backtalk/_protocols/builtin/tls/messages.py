"""TLS 1.2 and 1.3, a record to a message, in the plain. Each is protected when it is sent."""

from backtalk._protocols.describe.builders import block, command, integer, string
from backtalk._protocols.describe.derived import length, supplied
from backtalk._protocols.describe.description import Description, Edge, path
from backtalk._protocols.describe.fields import Field, Node
from backtalk._protocols.describe.request import Request
from backtalk._protocols.tls_client import ciphers, keys, names, samples
from backtalk._protocols.tls_client.samples import GROUPS, X25519, numbers
from backtalk._protocols.wire.binary import vector

_Nodes = tuple[Node, ...]
_EXTENSION_TYPES = (*range(52), 0x3374, 0xFF01)
_MORE_EXTENSIONS = [token for token in samples.TOKENS if len(token) > 2]
_OTHER_SUITES = (0x1303, 0x1304, 0xCCA8, 0xC013, 0x009E, 0x002F, 0x00A8, 0x00FF, 0x5600)


def _length(name: str, width: int) -> Field:
    return length(name, bits=8 * width, name=f"{name} length")


def _vector(name: str, width: int, *children: Node) -> _Nodes:
    return _length(name, width), block(*children, name=name)


def _opaque(name: str, width: int, value: bytes, *choices: bytes) -> _Nodes:
    return _length(name, width), string(value, name=name, choices=choices)


def _supplied(name: str, width: int, key: str, default: bytes = b"") -> _Nodes:
    return _length(name, width), supplied(key, default, name=name)


def _byte(name: str, value: int, *choices: int) -> Field:
    return integer(value, name=name, bits=8, choices=choices)


def _version(name: str) -> Field:
    return integer(0x0303, name=name, bits=16, bounds=(0x0300, 0x0304))


def _record(
    name: str, kind: int, *children: Node, sent: str = names.PROTECTION, weight: float = 1
) -> Request:
    header = command(bytes([kind]), name="content type"), _version("record version")
    protection = supplied(sent, name="protection", fuzzable=False)
    return Request(name, *header, *_vector("record", 2, *children, protection), weight=weight)


def _message(
    name: str, kind: int, *children: Node, sent: str = names.PROTECTION, weight: float = 1
) -> Request:
    fields = command(bytes([kind]), name="handshake type"), *_vector("message", 3, *children)
    return _record(name, names.HANDSHAKE, *fields, sent=sent, weight=weight)


def _extension(kind: int, name: str, *children: Node) -> _Nodes:
    number = integer(kind, name=f"{name} type", bits=16, choices=_EXTENSION_TYPES)
    return number, *_vector(name, 2, *children)


_HOST_NAME = _byte("name type", 0), *_opaque("host", 2, b"localhost")
_STATUS_REQUEST = (
    _byte("status type", 1),
    *_opaque("responders", 2, b"", vector(2, b"\xa2\x16\x04\x14", bytes(20))),
    *_opaque("status extensions", 2, b"", b"\x30\0"),
)
_GROUPS = _opaque("groups", 2, numbers(*GROUPS), *map(numbers, (*GROUPS[1:], 256)))
_USUAL_EXTENSIONS = (
    *_extension(0, "server_name", *_vector("names", 2, *_HOST_NAME)),
    *_extension(5, "status_request", *_STATUS_REQUEST),
    *_extension(10, "supported_groups", *_GROUPS),
    *_extension(11, "ec_point_formats", *_opaque("point formats", 1, b"\0")),
    *_extension(13, "signature_algorithms", *_opaque("schemes", 2, samples.SIGNATURE_SCHEMES)),
    *_extension(16, "alpn", *_vector("protocols", 2, *_opaque("protocol", 1, b"http/1.1", b"h2"))),
    *_extension(23, "extended_master_secret"),
    *_extension(35, "session_ticket", string(name="ticket", choices=[bytes(range(192))])),
    *_extension(0xFF01, "renegotiation_info", *_supplied("renegotiated", 1, names.RENEGOTIATED)),
)


def _hello(name: str, suites: list[int], *extensions: Node) -> Request:
    others = (numbers(each, *suites) for each in _OTHER_SUITES)
    more = string(name="more extensions", choices=_MORE_EXTENSIONS)
    return _message(
        name,
        1,
        _version("version"),
        supplied(names.RANDOM, keys.fixed_bytes("random"), name="random"),
        *_opaque("session id", 1, b"", bytes(range(32))),
        *_opaque("suites", 2, numbers(*suites), *map(numbers, ciphers.SUITES), *others),
        *_opaque("compressions", 1, b"\0", b"\1\0"),
        *_vector("extensions", 2, *_USUAL_EXTENSIONS, *extensions, more),
        weight=3,
    )


def _hello_of_1_3(name: str, *shares: Node) -> Request:
    return _hello(
        name,
        [*ciphers.SUITES_OF_1_3],
        *_extension(43, "supported_versions", *_opaque("versions", 1, b"\3\4", b"\3\4\3\3\3\2")),
        *_extension(45, "psk_key_exchange_modes", *_opaque("modes", 1, b"\1", b"\0\1")),
        *_extension(51, "key_share", *_vector("shares", 2, *shares)),
        supplied(names.COOKIE_EXTENSION, name="cookie extension"),
    )


def _certificate_verify(name: str) -> Request:
    scheme = integer(
        keys.SIGNATURE_SCHEME, name="scheme", bits=16, choices=(0x0401, 0x0804, 0x0807)
    )
    signature = _supplied("signature", 2, names.SIGNATURE, keys.signature(name.encode()))
    return _message(name, samples.CERTIFICATE_VERIFY, scheme, *signature, sent=names.IF_REQUESTED)


def _alert(name: str, level: int, description: int, sent: str = names.PROTECTION) -> Request:
    reason = _byte("description", description, 0, 10, 20, 40, 41, 90, 100)
    return _record(name, names.ALERT, _byte("level", level, 1, 2), reason, sent=sent)


def _finished(name: str, size: int) -> Request:
    verify_data = supplied(names.VERIFY_DATA, bytes(size), name="verify data")
    return _message(name, samples.FINISHED, verify_data)


_SHARE = keys.share(X25519)
_OWN_CERTIFICATE = _opaque("certificate", 3, keys.certificate())
_CONTEXT = _supplied("context", 1, names.REQUEST_CONTEXT)

_CHAIN_13 = _vector(
    "chain", 3, *_OWN_CERTIFICATE, *_opaque("extensions", 2, b"", *_MORE_EXTENSIONS)
)
_HELLO = _hello("HELLO", [*ciphers.ECDHE_SUITES, *ciphers.RSA_SUITES])
_HELLO_RSA = _hello("HELLO_RSA", [*ciphers.RSA_SUITES])
_FLIGHT = (
    _message("CERTIFICATE", 11, *_vector("chain", 3, *_OWN_CERTIFICATE), sent=names.IF_REQUESTED),
    _message("KEY_EXCHANGE", 16, supplied(names.KEY_EXCHANGE, vector(1, _SHARE), name="exchange")),
    _certificate_verify("CERTIFICATE_VERIFY"),
    _record("CHANGE_CIPHER", names.CHANGE_CIPHER_SPEC, _byte("change", 1)),
    _finished("FINISHED", 12),
)

_HELLO_13 = _hello_of_1_3(
    "HELLO_13",
    supplied(names.GROUP, numbers(X25519), name="group"),
    *_supplied("share", 2, names.SHARE, _SHARE),
)
_FLIGHT_13 = (
    _record("CHANGE_CIPHER_13", names.CHANGE_CIPHER_SPEC, _byte("change", 1), weight=0),
    _message("CERTIFICATE_13", 11, *_CONTEXT, *_CHAIN_13, sent=names.IF_REQUESTED),
    _certificate_verify("CERTIFICATE_VERIFY_13"),
    _finished("FINISHED_13", 32),
)
_KEY_UPDATE = _message("KEY_UPDATE", 24, _byte("update requested", 1, 0))

_DATA = _record("DATA", names.APPLICATION_DATA, string("GET / HTTP/1.0\r\n\r\n", name="data"))
_CLOSE = _alert("CLOSE", 1, 0)
_PING = *_opaque("payload", 2, b"ping"), string(bytes(16), name="padding")
_HEARTBEAT = _record("HEARTBEAT", names.HEARTBEAT, _byte("heartbeat type", 1, 2), *_PING)
CONVERSATIONS = (
    (_HELLO, *_FLIGHT, _DATA, _CLOSE),
    (_HELLO_RSA, *_FLIGHT, _DATA, _CLOSE),
    (_HELLO, *_FLIGHT, _HELLO, *_FLIGHT, _DATA, _CLOSE),
    (_HELLO_13, *_FLIGHT_13, _KEY_UPDATE, _DATA, _CLOSE),
    # With no key offered, the server asks for one.
    (_hello_of_1_3("HELLO_13_NO_SHARE"), _HELLO_13, *_FLIGHT_13, _DATA, _CLOSE),
)
_DETOURS = (
    (_HELLO, _message("NO_CERTIFICATE", 11, *_opaque("chain", 3, b""))),
    (_HELLO_13, _message("NO_CERTIFICATE_13", 11, *_CONTEXT, *_opaque("chain", 3, b""))),
    (_HELLO_13, _message("END_OF_EARLY_DATA", 5, string(name="body"))),
    (_HELLO_13, _alert("ALERT_IN_CLEAR", 2, 10, sent=names.IN_CLEAR)),
    (_FLIGHT[-1], _alert("WARNING", 1, 90)),
    (_FLIGHT[-1], _HEARTBEAT),
)
DESCRIPTION = Description(
    [request for requests in (*CONVERSATIONS, *_DETOURS) for request in requests],
    [
        *(edge for conversation in CONVERSATIONS for edge in path(*conversation)),
        *(Edge(source.name, target.name) for source, target in _DETOURS),
    ],
)
