"""The client's keys, and those that an exchange gives (RFC 4253, RFC 5656 and RFC 8731).

The client's are fixed, so that cases repeat, and so they keep nothing secret.
"""

from base64 import b64encode
from collections.abc import Sequence
from functools import lru_cache, partial
from hashlib import sha256, sha384, sha512
from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from backtalk._protocols.builtin.ssh.ciphers import Cipher, cipher_of
from backtalk._protocols.tls_client.keys import fixed_bytes, share, shared_secret
from backtalk._protocols.tls_client.samples import P256, P384, P521, X25519
from backtalk._protocols.wire.binary import Cursor, vector

METHODS = {
    b"curve25519-sha256": (X25519, sha256),
    b"curve25519-sha256@libssh.org": (X25519, sha256),
    b"ecdh-sha2-nistp256": (P256, sha256),
    b"ecdh-sha2-nistp384": (P384, sha384),
    b"ecdh-sha2-nistp521": (P521, sha512),
}
_USER_KEY = Ed25519PrivateKey.from_private_bytes(fixed_bytes("SSH user"))
KEY_TYPE, USER_POINT = b"ssh-ed25519", _USER_KEY.public_key().public_bytes_raw()


def strings(*values: bytes) -> bytes:
    return b"".join(vector(4, each) for each in values)


USER_KEY = strings(KEY_TYPE, USER_POINT)
AUTHORIZED_LINE = f"{KEY_TYPE.decode()} {b64encode(USER_KEY).decode()}"


@lru_cache(maxsize=64)
def signature(data: bytes) -> bytes:
    return strings(KEY_TYPE, _USER_KEY.sign(data))


class Agreed(NamedTuple):
    """The algorithms that two KEXINITs settle on. Each pair has the client's direction first."""

    method: bytes
    ciphers: Sequence[bytes]
    macs: Sequence[bytes]
    compressions: Sequence[bytes]
    is_strict: bool


@lru_cache(maxsize=64)
def agreed(client_kexinit: bytes, server_kexinit: bytes) -> Agreed:
    ours, theirs = _offers(client_kexinit), _offers(server_kexinit)
    chosen = [
        next((name for name in wanted if name in offered), b"")
        for wanted, offered in zip(ours, theirs, strict=True)
    ]
    is_strict = (
        b"kex-strict-c-v00@openssh.com" in ours[0] and b"kex-strict-s-v00@openssh.com" in theirs[0]
    )
    return Agreed(chosen[0], chosen[2:4], chosen[4:6], chosen[6:8], is_strict)


def _offers(kexinit: bytes) -> list[dict[bytes, None]]:
    lists = Cursor(kexinit)
    lists.skip(17)
    return [dict.fromkeys(lists.vector(4).rest().split(b",")) for _ in range(8)]


def public_value(method: bytes) -> bytes:
    """Empty for a method that the client lacks."""
    return share(METHODS[method][0]) if method in METHODS else b""


class Keys(NamedTuple):
    session_id: bytes
    host_key: bytes
    writing: Cipher | None
    reading: Cipher | None


def exchanged(
    banners: Sequence[bytes], kexinits: Sequence[bytes], reply: bytes, session_id: bytes
) -> Keys | None:
    """The keys, if the client has sent its own public value. The host's signature is not checked.

    `reply` is the payload of KEXDH_REPLY. `session_id` is empty in the first exchange.
    """
    algorithms, fields = agreed(*kexinits), Cursor(reply[1:])
    group, hash_of = METHODS[algorithms.method]
    host_key, server_value = fields.vector(4).rest(), fields.vector(4).rest()
    if not (secret := int.from_bytes(shared_secret(group, server_value))):
        return None
    mpint = vector(4, secret.to_bytes(secret.bit_length() // 8 + 1))
    transcript = strings(*banners, *kexinits, host_key, share(group), server_value)
    exchange_hash = hash_of(transcript + mpint).digest()
    session_id = session_id or exchange_hash

    def derive(letter: int, size: int) -> bytes:
        key = hash_of(mpint + exchange_hash + bytes([letter]) + session_id).digest()
        while len(key) < size:
            key += hash_of(mpint + exchange_hash + key).digest()
        return key[:size]

    def cipher(way: int, letters: bytes) -> Cipher | None:
        if algorithms.compressions[way] != b"none":
            return None
        derived = (partial(derive, letter) for letter in letters)
        return cipher_of(algorithms.ciphers[way], algorithms.macs[way], *derived)

    return Keys(session_id, host_key, cipher(0, b"ACE"), cipher(1, b"BDF"))
