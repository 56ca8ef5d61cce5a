"""The vectors within handshake messages and their extensions."""

from collections.abc import Callable

from backtalk._protocols.tls_client.names import CLIENT_HELLO, HANDSHAKES
from backtalk._protocols.wire.binary import Cursor

COOKIE = "cookie"
_COOKIE_EXTENSION = 44
_VERSION_AND_RANDOM_BYTES = 34

_Parse = Callable[[Cursor], object]


def _vectors(*widths: int, after: int = 0) -> _Parse:
    """Some bytes, and then vectors whose lengths have these widths."""

    def parse(body: Cursor) -> None:
        body.skip(after)
        for width in widths:
            body.vector(width)

    return parse


def _list_of(width: int, parse_entry: _Parse) -> _Parse:
    def parse(body: Cursor) -> None:
        entries = body.vector(width)
        while entries:
            parse_entry(entries)

    return parse


def _one_of(*choices: _Parse) -> _Parse:
    """Use the first parser that fits. The layout depends on what other messages have agreed."""

    def parse(body: Cursor) -> None:
        if fitting := next(filter(body.fits, choices), None):
            fitting(body)

    return parse


def _mark_offered_keys(body: Cursor) -> None:
    identities = body.vector(2)
    while identities:
        identities.vector(2)
        identities.skip(4)
    _list_of(2, _vectors(1))(body)


_EXTENSIONS: dict[int, _Parse] = {
    0: _list_of(2, _vectors(2, after=1)),  # server_name
    5: _vectors(2, 2, after=1),  # status_request
    14: _vectors(2, 1),  # use_srtp
    16: _list_of(2, _vectors(1)),  # application_layer_protocol_negotiation
    41: _mark_offered_keys,  # pre_shared_key
    _COOKIE_EXTENSION: lambda body: body.vector(2).refer(COOKIE),
    47: _list_of(2, _vectors(2)),  # certificate_authorities
    51: _list_of(2, _vectors(2, after=2)),  # key_share
    # Lists of groups and of signature algorithms
    **dict.fromkeys((10, 13, 50), _vectors(2)),
    # Point formats, the SRP name, certificate types and compressions, versions, PSK modes,
    # the connection id and renegotiation_info
    **dict.fromkeys((11, 12, 19, 20, 27, 43, 45, 54, 0xFF01), _vectors(1)),
}


def _mark_extension(extensions: Cursor) -> None:
    parse, body = _EXTENSIONS.get(extensions.number(2)), extensions.vector(2)
    if parse:
        parse(body)


_mark_extensions = _list_of(2, _mark_extension)


def _mark_certificates_of_1_3(body: Cursor) -> None:
    body.vector(1)
    _list_of(3, _vectors(3, 2))(body)


_MESSAGES: dict[str, _Parse] = {
    "Certificate": _one_of(_list_of(3, _vectors(3)), _mark_certificates_of_1_3, _vectors(3)),
    "CertificateVerify": _one_of(_vectors(2, after=2), _vectors(2)),
    "ClientKeyExchange": _one_of(_vectors(1), _vectors(2), _vectors(2, 1), _vectors(2, 2)),
}


def mark_handshake(kind: int, body: Cursor, *, is_datagram: bool = False) -> None:
    name = HANDSHAKES.get(kind, "")
    if name == CLIENT_HELLO:
        body.skip(_VERSION_AND_RANDOM_BYTES)
        body.vector(1)
        if is_datagram and body:
            size = body.peek(1)[0]
            body.vector(1).refer(COOKIE, size)
        _vectors(2, 1)(body)
        _mark_extensions(body)
    elif name in _MESSAGES:
        _MESSAGES[name](body)


mark_heartbeat = _vectors(2, after=1)


def cookie_of_retry(hello: bytes) -> bytes | None:
    """The cookie in the body of a HelloRetryRequest."""
    body = Cursor(hello)
    _vectors(1, after=_VERSION_AND_RANDOM_BYTES)(body)
    body.skip(3)
    extensions = body.vector(2)
    while extensions:
        kind, extension = extensions.number(2), extensions.vector(2)
        if kind == _COOKIE_EXTENSION:
            return extension.vector(2).rest()
    return None
