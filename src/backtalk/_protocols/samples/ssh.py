"""SSH requests: key exchanges up to NEWKEYS, and later messages as they are before encryption."""

from backtalk._protocols.tls_client.samples import P256_POINT, X25519_POINT
from backtalk._protocols.wire.binary import vector

BLOCK_BYTES, _MIN_PADDING = 8, 4


def padding_size(unpadded: int) -> int:
    return _MIN_PADDING + -(unpadded + _MIN_PADDING) % BLOCK_BYTES


def _packet(kind: int, *fields: bytes | bool | int) -> bytes:
    payload = bytes([kind]) + b"".join(map(_encode, fields))
    return _padded(payload)


def _encode(field: bytes | bool | int) -> bytes:
    if isinstance(field, bytes):
        return vector(4, field)
    return field.to_bytes(1 if isinstance(field, bool) else 4)


def _padded(payload: bytes) -> bytes:
    size = padding_size(5 + len(payload))
    return vector(4, bytes([size]), payload, bytes(size))


_HOST_KEYS = b"ssh-ed25519,ecdsa-sha2-nistp256,rsa-sha2-512,rsa-sha2-256,ssh-rsa"
_CIPHERS = b"aes128-ctr,aes256-ctr,aes128-gcm@openssh.com,chacha20-poly1305@openssh.com"
_MACS = b"hmac-sha2-256,hmac-sha2-256-etm@openssh.com,hmac-sha1"
_COMPRESSION = b"none,zlib@openssh.com"


def _key_exchange(methods: bytes) -> bytes:
    both_ways = (_CIPHERS, _CIPHERS, _MACS, _MACS, _COMPRESSION, _COMPRESSION, b"", b"")
    names = b"".join(map(_encode, (methods, _HOST_KEYS, *both_ways)))
    return _padded(b"\x14" + bytes(range(16)) + names + bytes(5))


_BANNER = b"SSH-2.0-backtalk\r\n"
_NEWKEYS = _packet(21)
_IGNORE, _DEBUG = _packet(2, b"ignored"), _packet(4, True, b"a remark", b"en")
# Any large number below the modulus is a public value, for a client that never needs the secret.
_DH_VALUE = bytes(range(1, 256))
_LOGIN = (b"user", b"ssh-connection")

SEEDS = (
    (
        _BANNER,
        _key_exchange(
            b"curve25519-sha256,curve25519-sha256@libssh.org,"
            b"ext-info-c,kex-strict-c-v00@openssh.com"
        ),
        *(_packet(30, X25519_POINT), _NEWKEYS),
    ),
    (
        *(_BANNER, _IGNORE, _key_exchange(b"ecdh-sha2-nistp256"), _DEBUG),
        *(_packet(30, P256_POINT), _NEWKEYS),
    ),
    (_BANNER, _key_exchange(b"diffie-hellman-group14-sha256"), _packet(30, _DH_VALUE), _NEWKEYS),
)
SAMPLES = (
    *dict.fromkeys(request for seed in SEEDS for request in seed),
    _key_exchange(b"diffie-hellman-group-exchange-sha256"),
    *(_packet(34, 2048, 2048, 8192), _packet(32, _DH_VALUE)),
    _packet(1, 11, b"goodbye", b"en"),
    _packet(3, 0),
    _packet(5, b"ssh-userauth"),
    _packet(7, 1, b"no-flow-control", b"p"),
    _packet(50, *_LOGIN, b"none"),
    _packet(50, *_LOGIN, b"password", False, b"secret"),
    _packet(80, b"keepalive@openssh.com", True),
    _packet(90, b"session", 0, 1 << 20, 1 << 15),
    _packet(94, 0, b"data"),
    *(_packet(96, 0), _packet(97, 0)),
    _packet(98, 0, b"env", True, b"LANG", b"C"),
)
# fmt: off
TOKENS = (
    b"SSH-2.0-", b"SSH-1.99-", b"SSH-1.5-", b"OpenSSH_7.4", b",", b"none", b"zlib",
    b"ext-info-c", b"kex-strict-c-v00@openssh.com", b"sntrup761x25519-sha512@openssh.com",
    b"mlkem768x25519-sha256", b"ecdh-sha2-nistp384", b"ecdh-sha2-nistp521",
    b"diffie-hellman-group1-sha1", b"diffie-hellman-group16-sha512",
    b"diffie-hellman-group-exchange-sha256", b"ssh-dss", b"-cert-v01@openssh.com", b"aes128-cbc",
    b"3des-cbc", b"umac-64@openssh.com", b"ssh-userauth", b"ssh-connection", b"publickey",
    b"keyboard-interactive",
)
# fmt: on
