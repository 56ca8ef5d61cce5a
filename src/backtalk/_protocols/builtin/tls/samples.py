"""TLS requests, as far as a client without keys can go."""

from backtalk._protocols.tls_client import samples
from backtalk._protocols.tls_client.samples import (
    ALL_GROUPS,
    P256,
    SUITES,
    X25519,
    extension,
    key_shares,
)
from backtalk._protocols.wire.binary import vector

_VERSION = b"\3\3"


def _record(kind: int, body: bytes) -> bytes:
    return bytes([kind]) + _VERSION + vector(2, body)


def _handshake(kind: int, body: bytes) -> bytes:
    return _record(22, bytes([kind]) + vector(3, body))


def _hello(
    *extensions: bytes, suites: tuple[int, ...] = SUITES, groups: bytes = ALL_GROUPS
) -> bytes:
    return _handshake(1, samples.client_hello(_VERSION, suites, groups, *extensions))


def _hello_of_1_3(*extensions: bytes, groups: bytes = ALL_GROUPS) -> bytes:
    versions, key_modes = extension(43, vector(1, b"\3\4\3\3")), extension(45, vector(1, b"\1"))
    suites = samples.SUITES_OF_1_3 + SUITES
    return _hello(versions, key_modes, *extensions, suites=suites, groups=groups)


_CHANGE_CIPHER = _record(20, b"\1")
_ONE_GROUP = samples.supported_groups(P256)
_TICKET = extension(41, vector(2, vector(2, b"ticket"), bytes(4)), vector(2, vector(1, bytes(32))))

SEEDS = (
    (_hello(), _handshake(samples.KEY_EXCHANGE, samples.X25519_EXCHANGE), _CHANGE_CIPHER),
    (_hello_of_1_3(key_shares(X25519, P256)), _CHANGE_CIPHER),
    # With no key offered, the server asks for one, and has only one group to choose.
    (
        _hello_of_1_3(key_shares(), groups=_ONE_GROUP),
        _CHANGE_CIPHER,
        _hello_of_1_3(key_shares(P256), groups=_ONE_GROUP),
    ),
)
SAMPLES = (
    *dict.fromkeys(request for seed in SEEDS for request in seed),
    _hello(*samples.MORE_EXTENSIONS),
    _hello(suites=samples.PSK_SUITES),
    _hello_of_1_3(key_shares(P256), extension(42), _TICKET),
    _hello_of_1_3(key_shares(X25519), extension(44, vector(2, b"cookie"))),
    *(_handshake(*message) for message in samples.OTHER_MESSAGES),
    *(_record(*record) for record in samples.OTHER_RECORDS),
    _record(22, bytes(range(64, 104))),  # as long as an encrypted Finished
    _record(22, _hello()[5:25]) + _record(22, _hello()[25:]),
)
