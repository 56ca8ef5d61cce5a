"""Sample handshake messages and public keys of a client, for TLS and DTLS."""

from backtalk._protocols.wire.binary import vector

X25519_POINT = (9).to_bytes(32, "little")
P256_POINT = bytes.fromhex(
    "04"
    "6b17d1f2e12c4247f8bce6e563a440f277037d812deb33a0f4a13945d898c296"
    "4fe342e2fe1a7f9b8ee7eb4a7c0f9e162bce33576b315ececbb6406837bf51f5"
)

X25519, P256, P384, P521, X448 = 29, 23, 24, 25, 30
# In TLS 1.2 these also name the curves that the server's certificate may be on.
GROUPS = (X25519, P256, P384, P521, X448)
# ECDHE with ECDSA and with RSA, then DHE, plain RSA, and pre-shared keys
# fmt: off
SUITES = (
    0xC02B, 0xC02F, 0xC02C, 0xC030, 0xCCA9, 0xCCA8, 0xC0AE, 0xC009, 0xC013,
    0x009E, 0x009C, 0x002F, 0x00A8, 0xC0A8,
)
# fmt: on
PSK_SUITES = SUITES[-2:]
SUITES_OF_1_3 = (0x1301, 0x1302, 0x1303)


def numbers(*values: int) -> bytes:
    return b"".join(value.to_bytes(2) for value in values)


def extension(kind: int, *parts: bytes) -> bytes:
    return numbers(kind) + vector(2, *parts)


def supported_groups(*groups: int) -> bytes:
    return extension(10, vector(2, numbers(*groups)))


def key_shares(*groups: int) -> bytes:
    points = {X25519: X25519_POINT, P256: P256_POINT}
    return extension(51, vector(2, *(numbers(each) + vector(2, points[each]) for each in groups)))


def client_hello(
    version: bytes, suites: tuple[int, ...], *extensions: bytes, cookie: bytes | None = None
) -> bytes:
    """Only DTLS has a field for the cookie."""
    no_session, no_compression = vector(1), vector(1, b"\0")
    start = version + bytes(range(32)) + no_session + (b"" if cookie is None else vector(1, cookie))
    offer = vector(2, numbers(*suites)) + no_compression
    return start + offer + vector(2, *_USUAL_EXTENSIONS, *extensions)


ALL_GROUPS = supported_groups(*GROUPS)
SIGNATURE_SCHEMES = numbers(
    *(0x0403, 0x0503, 0x0603),  # ECDSA
    *(0x0807, 0x0808),  # Ed25519 and Ed448
    *(0x0804, 0x0805, 0x0806),  # PSS, with an RSA key
    *(0x0809, 0x080A, 0x080B),  # PSS, with an RSA-PSS key
    *(0x0401, 0x0501, 0x0601),  # PKCS #1
)
_USUAL_EXTENSIONS = (
    extension(0, vector(2, b"\0", vector(2, b"localhost"))),
    extension(11, vector(1, b"\0")),
    extension(13, vector(2, SIGNATURE_SCHEMES)),
    extension(23),  # extended_master_secret
    extension(0xFF01, vector(1)),  # renegotiation_info
)
MORE_EXTENSIONS = (
    extension(1, b"\1"),  # max_fragment_length
    extension(5, b"\1", vector(2), vector(2)),  # status_request
    extension(14, vector(2, numbers(1)), vector(1)),  # use_srtp
    extension(15, b"\1"),  # heartbeat
    extension(16, vector(2, vector(1, b"h2"), vector(1, b"http/1.1"))),
    extension(18),  # signed_certificate_timestamp
    extension(22),  # encrypt_then_mac
    extension(35, bytes(range(64))),  # session_ticket
)

KEY_EXCHANGE, CERTIFICATE, CERTIFICATE_VERIFY, FINISHED = 16, 11, 15, 20
X25519_EXCHANGE, PSK_EXCHANGE = vector(1, X25519_POINT), vector(2, b"Client_identity")
OTHER_MESSAGES = (
    (KEY_EXCHANGE, vector(1, P256_POINT)),
    (KEY_EXCHANGE, vector(2, bytes(range(256)))),
    (KEY_EXCHANGE, PSK_EXCHANGE),
    (CERTIFICATE, vector(3)),
    (CERTIFICATE, vector(3, vector(3, b"\x30\x0a\x30\3\2\1\1\x30\0\3\1\0"))),
    (CERTIFICATE_VERIFY, numbers(0x0403) + vector(2, b"\x30\6\2\1\1\2\1\1")),
    (FINISHED, bytes(12)),
)
OTHER_RECORDS = (
    (21, b"\1\0"),
    (21, b"\2\x28"),
    (23, bytes(range(40))),
    (24, b"\1" + vector(2, b"ping") + bytes(16)),
)
TOKENS = (
    *(numbers(each) for each in (0x0300, 0x0301, 0x0302, 0x0303, 0x0304, 0xFEFF, 0xFEFD, 0xFEFC)),
    # Two signalling suites, a reserved value, and more suites and groups
    *(numbers(each) for each in (0x00FF, 0x5600, 0x0A0A, 0x1304, 0x0033, 0x0019, 0x001E, 0x0100)),
    *MORE_EXTENSIONS[:-1],
    extension(19, vector(1, b"\2")),  # raw public keys, for the client and for the server
    extension(20, vector(1, b"\2")),
    extension(21, bytes(8)),  # padding
    extension(28, numbers(64)),  # record_size_limit
    extension(42),  # early_data
    extension(49),  # post_handshake_auth
)
