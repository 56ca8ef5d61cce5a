"""Protecting the packets of one direction: AES-GCM, AES-CTR with an HMAC, or ChaCha20-Poly1305."""

import hmac
from abc import ABC, abstractmethod
from collections.abc import Callable
from hashlib import new as new_hash

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import ciphers
from cryptography.hazmat.primitives.ciphers import algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.poly1305 import Poly1305

from backtalk._protocols.wire.packets import Stateful

Derive = Callable[[int], bytes]
"""Returns so many bytes of one key."""

_GCM_KEY_BYTES = {b"aes128-gcm@openssh.com": 16, b"aes256-gcm@openssh.com": 32}
_CTR_KEY_BYTES = {b"aes128-ctr": 16, b"aes192-ctr": 24, b"aes256-ctr": 32}
_CHACHA = b"chacha20-poly1305@openssh.com"
_HASHES = {b"hmac-sha2-256": "sha256", b"hmac-sha2-512": "sha512", b"hmac-sha1": "sha1"}
_ENCRYPT_THEN_MAC = b"-etm@openssh.com"

CIPHERS = (*_GCM_KEY_BYTES, *_CTR_KEY_BYTES, _CHACHA)
MACS = (*_HASHES, *(name + _ENCRYPT_THEN_MAC for name in _HASHES))


class Cipher(Stateful, ABC):
    """A packet includes its length. `number` is its sequence number."""

    block_bytes = 16
    tag_bytes = 16
    counts_length = False
    """The length is among the bytes that must fill whole blocks."""

    def length(self, number: int, start: bytes) -> bytes:
        """The length of the next packet, from its first four bytes."""
        return start

    @abstractmethod
    def seal(self, number: int, packet: bytes) -> bytes: ...

    @abstractmethod
    def open(self, number: int, sealed: bytes) -> bytes | None:
        """None if the tag is wrong."""


class _Gcm(Cipher):
    """RFC 5647."""

    def __init__(self, key: bytes, iv: bytes) -> None:
        self._aes, self._fixed, self._count = AESGCM(key), iv[:4], int.from_bytes(iv[4:])

    def _next_nonce(self) -> bytes:
        count, self._count = self._count, (self._count + 1) % (1 << 64)
        return self._fixed + count.to_bytes(8)

    def seal(self, number: int, packet: bytes) -> bytes:
        return packet[:4] + self._aes.encrypt(self._next_nonce(), packet[4:], packet[:4])

    def open(self, number: int, sealed: bytes) -> bytes | None:
        try:
            return sealed[:4] + self._aes.decrypt(self._next_nonce(), sealed[4:], sealed[:4])
        except InvalidTag:
            return None


class _Ctr(Cipher):
    """RFC 4344. The MAC covers the plain text or, in OpenSSH's variant, the ciphertext."""

    def __init__(self, key: bytes, iv: bytes, mac: bytes, mac_key: Derive) -> None:
        self._aes, self._count = algorithms.AES(key), int.from_bytes(iv)
        self._hash = _HASHES[mac.removesuffix(_ENCRYPT_THEN_MAC)]
        self.tag_bytes = new_hash(self._hash).digest_size
        self._mac_key = mac_key(self.tag_bytes)
        self.counts_length = mac in _HASHES

    def _stream(self, data: bytes) -> bytes:
        mode = modes.CTR(self._count.to_bytes(16))
        return ciphers.Cipher(self._aes, mode).encryptor().update(data)

    def _crypt(self, packet: bytes) -> bytes:
        start = 0 if self.counts_length else 4
        body = self._stream(packet[start:])
        self._count = (self._count + -(-len(body) // 16)) % (1 << 128)
        return packet[:start] + body

    def _tag(self, number: int, plain: bytes, encrypted: bytes) -> bytes:
        covered = plain if self.counts_length else encrypted
        return hmac.digest(self._mac_key, number.to_bytes(4) + covered, self._hash)

    def length(self, number: int, start: bytes) -> bytes:
        return self._stream(start) if self.counts_length else start

    def seal(self, number: int, packet: bytes) -> bytes:
        encrypted = self._crypt(packet)
        return encrypted + self._tag(number, packet, encrypted)

    def open(self, number: int, sealed: bytes) -> bytes | None:
        packet = self._crypt(encrypted := sealed[: -self.tag_bytes])
        return packet if sealed.endswith(self._tag(number, packet, encrypted)) else None


class _ChaCha(Cipher):
    """OpenSSH's PROTOCOL.chacha20poly1305. The length has a key of its own."""

    block_bytes = 8

    def __init__(self, key: bytes) -> None:
        self._body_key, self._length_key = key[:32], key[32:]

    @staticmethod
    def _stream(key: bytes, number: int, data: bytes) -> bytes:
        algorithm = algorithms.ChaCha20(key, number.to_bytes(16))
        return ciphers.Cipher(algorithm, None).encryptor().update(data)

    def _crypt(self, number: int, packet: bytes) -> tuple[bytes, bytes]:
        """The result, and the tag's key, which comes from the stream's first block."""
        stream = self._stream(self._body_key, number, bytes(64) + packet[4:])
        return self.length(number, packet[:4]) + stream[64:], stream[:32]

    def length(self, number: int, start: bytes) -> bytes:
        return self._stream(self._length_key, number, start)

    def seal(self, number: int, packet: bytes) -> bytes:
        encrypted, tag_key = self._crypt(number, packet)
        return encrypted + Poly1305.generate_tag(tag_key, encrypted)

    def open(self, number: int, sealed: bytes) -> bytes | None:
        packet, tag_key = self._crypt(number, encrypted := sealed[: -self.tag_bytes])
        return packet if sealed.endswith(Poly1305.generate_tag(tag_key, encrypted)) else None


def cipher_of(name: bytes, mac: bytes, iv: Derive, key: Derive, mac_key: Derive) -> Cipher | None:
    """None for algorithms that the client lacks."""
    if name in _GCM_KEY_BYTES:
        return _Gcm(key(_GCM_KEY_BYTES[name]), iv(12))
    if name in _CTR_KEY_BYTES and mac in MACS:
        return _Ctr(key(_CTR_KEY_BYTES[name]), iv(16), mac, mac_key)
    return _ChaCha(key(64)) if name == _CHACHA else None
