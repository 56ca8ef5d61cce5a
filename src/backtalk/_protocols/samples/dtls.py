"""DTLS requests, as far as a client without keys can go. Records are numbered as they are sent."""

from backtalk._protocols.tls_client import samples
from backtalk._protocols.tls_client.samples import ALL_GROUPS, KEY_EXCHANGE, PSK_SUITES, SUITES
from backtalk._protocols.wire.binary import vector

_VERSION = b"\xfe\xfd"
_COOKIE = bytes(16)


def _record(kind: int, body: bytes, epoch: int = 0) -> bytes:
    return bytes([kind]) + _VERSION + epoch.to_bytes(2) + bytes(6) + vector(2, body)


def _handshake(
    kind: int, body: bytes, number: int, start: int = 0, end: int | None = None
) -> bytes:
    header = bytes([kind]) + len(body).to_bytes(3) + number.to_bytes(2) + start.to_bytes(3)
    return _record(22, header + vector(3, body[start:end]))


def _hello(cookie: bytes, suites: tuple[int, ...], *extensions: bytes) -> bytes:
    return samples.client_hello(_VERSION, suites, ALL_GROUPS, *extensions, cookie=cookie)


def _hellos(suites: tuple[int, ...], *extensions: bytes) -> tuple[bytes, bytes]:
    first, second = (_hello(cookie, suites, *extensions) for cookie in (b"", _COOKIE))
    return _handshake(1, first, 0), _handshake(1, second, 1)


_CHANGE_CIPHER = _record(20, b"\1")
_SECOND_HELLO = _hello(_COOKIE, SUITES)

SEEDS = (
    (*_hellos(SUITES), _handshake(KEY_EXCHANGE, samples.X25519_EXCHANGE, 2), _CHANGE_CIPHER),
    (*_hellos(PSK_SUITES), _handshake(KEY_EXCHANGE, samples.PSK_EXCHANGE, 2) + _CHANGE_CIPHER),
    (
        _hellos(SUITES)[0],
        _handshake(1, _SECOND_HELLO, 1, end=80),
        _handshake(1, _SECOND_HELLO, 1, start=80),
    ),
)
SAMPLES = (
    *dict.fromkeys(request for seed in SEEDS for request in seed),
    *_hellos(SUITES, *samples.MORE_EXTENSIONS),
    *(_handshake(*message, 2) for message in samples.OTHER_MESSAGES),
    # The places that these take after a Certificate
    _handshake(KEY_EXCHANGE, samples.X25519_EXCHANGE, 3),
    _handshake(*samples.OTHER_MESSAGES[-2], 4),
    *(_record(*record) for record in samples.OTHER_RECORDS),
    *(_record(kind, bytes(range(64, 112)), epoch=1) for kind in (22, 23)),
)
