"""The suites that the client can complete, their key derivation, and the protection of records."""

import hashlib
import hmac
from functools import lru_cache
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

from backtalk._protocols.tls_client.names import APPLICATION_DATA, CHANGE_CIPHER_SPEC
from backtalk._protocols.wire.binary import vector
from backtalk._protocols.wire.packets import Stateful

_TAG_BYTES, _SALT_BYTES, _SEQUENCE_BYTES, _NONCE_BYTES = 16, 4, 8, 12
_HASHES = {"sha256": hashes.SHA256(), "sha384": hashes.SHA384()}
_aead = lru_cache(maxsize=16)(AESGCM)


class Suite(NamedTuple):
    hash: str
    key_bytes: int
    exchanges_by_rsa: bool = False

    def digest(self, data: bytes) -> bytes:
        return hashlib.new(self.hash, data).digest()

    def mac(self, key: bytes, data: bytes) -> bytes:
        """Also HKDF-Extract, with the salt for a key."""
        return hmac.digest(key, data, self.hash)

    def prf(self, secret: bytes, label: bytes, seed: bytes, size: int) -> bytes:
        """RFC 5246, section 5."""
        output, link = b"", label + seed
        while len(output) < size:
            link = self.mac(secret, link)
            output += self.mac(secret, link + label + seed)
        return output[:size]

    def expand(self, secret: bytes, label: bytes, context: bytes = b"", size: int = 0) -> bytes:
        """HKDF-Expand-Label of RFC 8446, section 7.1."""
        algorithm = _HASHES[self.hash]
        size = size or algorithm.digest_size
        info = size.to_bytes(2) + vector(1, b"tls13 ", label) + vector(1, context)
        return HKDFExpand(algorithm, size, info).derive(secret)

    def next_stage(self, secret: bytes | None, material: bytes = b"") -> bytes:
        """The next secret of TLS 1.3's key schedule: early (from None), handshake, then master."""
        zeros = bytes(_HASHES[self.hash].digest_size)
        salt = self.expand(secret, b"derived", self.digest(b"")) if secret else zeros
        return self.mac(salt, material or zeros)


_AES_128, _AES_256 = Suite("sha256", 16), Suite("sha384", 32)
SUITES_OF_1_3 = {0x1301: _AES_128, 0x1302: _AES_256}
ECDHE_SUITES = {0xC02B: _AES_128, 0xC02F: _AES_128, 0xC02C: _AES_256, 0xC030: _AES_256}
RSA_SUITES = {0x009D: Suite("sha384", 32, True), 0x009C: Suite("sha256", 16, True)}
SUITES = SUITES_OF_1_3 | ECDHE_SUITES | RSA_SUITES


class Cipher(Stateful):
    """One direction's protection. The base class stands for keys that the client does not have."""

    def seal(self, header: bytes, body: bytes, error: int = 0) -> bytes:
        """A record, from its type and version and its plain body. Its length is off by `error`."""
        return _record(header, body, error)

    def open(self, header: bytes, body: bytes) -> tuple[int, bytes] | None:
        """The real type and the plain body, or None if it cannot be decrypted."""
        return None


class Plain(Cipher):
    def open(self, header: bytes, body: bytes) -> tuple[int, bytes] | None:
        return header[0], body


class _Gcm(Cipher):
    def __init__(self, key: bytes, iv: bytes) -> None:
        self._key, self._iv, self._sequence = key, iv, 0

    def _encrypt(self, nonce: bytes, plain: bytes, associated: bytes) -> bytes:
        self._sequence += 1
        return _aead(self._key).encrypt(nonce, plain, associated)

    def _decrypt(self, nonce: bytes, sealed: bytes, associated: bytes) -> bytes | None:
        try:
            plain = _aead(self._key).decrypt(nonce, sealed, associated)
        except InvalidTag:
            return None
        self._sequence += 1
        return plain


class CipherOf12(_Gcm):
    def seal(self, header: bytes, body: bytes, error: int = 0) -> bytes:
        number = self._sequence.to_bytes(_SEQUENCE_BYTES)
        sealed = self._encrypt(self._iv + number, body, number + header + _length(len(body)))
        return _record(header, number + sealed, error)

    def open(self, header: bytes, body: bytes) -> tuple[int, bytes] | None:
        explicit, sealed = body[:_SEQUENCE_BYTES], body[_SEQUENCE_BYTES:]
        if len(sealed) < _TAG_BYTES:
            return None
        number, size = self._sequence.to_bytes(_SEQUENCE_BYTES), _length(len(sealed) - _TAG_BYTES)
        plain = self._decrypt(self._iv + explicit, sealed, number + header + size)
        return None if plain is None else (header[0], plain)


def ciphers_of_1_2(suite: Suite, master: bytes, randoms: bytes) -> tuple[Cipher, Cipher]:
    """The client's cipher and the server's."""
    size = suite.key_bytes
    block = suite.prf(master, b"key expansion", randoms, 2 * (size + _SALT_BYTES))
    salts = block[2 * size :]
    client = CipherOf12(block[:size], salts[:_SALT_BYTES])
    return client, CipherOf12(block[size : 2 * size], salts[_SALT_BYTES:])


class CipherOf13(_Gcm):
    def __init__(self, suite: Suite, secret: bytes) -> None:
        key = suite.expand(secret, b"key", size=suite.key_bytes)
        super().__init__(key, suite.expand(secret, b"iv", size=_NONCE_BYTES))
        self._suite, self._secret = suite, secret

    def updated(self) -> "CipherOf13":
        return CipherOf13(self._suite, self._suite.expand(self._secret, b"traffic upd"))

    def verify_data(self, transcript: bytes) -> bytes:
        suite = self._suite
        return suite.mac(suite.expand(self._secret, b"finished"), suite.digest(transcript))

    def seal(self, header: bytes, body: bytes, error: int = 0) -> bytes:
        if header[0] == CHANGE_CIPHER_SPEC:
            return _record(header, body, error)
        outer = bytes([APPLICATION_DATA]) + header[1:] + _length(len(body) + 1 + _TAG_BYTES + error)
        return outer + self._encrypt(self._nonce(), body + header[:1], outer)

    def open(self, header: bytes, body: bytes) -> tuple[int, bytes] | None:
        padded = self._decrypt(self._nonce(), body, header + _length(len(body))) or b""
        plain = padded.rstrip(b"\0")
        return (plain[-1], plain[:-1]) if plain else None

    def _nonce(self) -> bytes:
        return (int.from_bytes(self._iv) ^ self._sequence).to_bytes(_NONCE_BYTES)


def _length(size: int) -> bytes:
    return (size & 0xFFFF).to_bytes(2)


def _record(header: bytes, body: bytes, error: int) -> bytes:
    return header + _length(len(body) + error) + body
