"""Checksums and hashes by name. Each gives its bytes in network order."""

import hashlib
import zlib
from collections.abc import Callable
from functools import cache, partial

from backtalk._protocols.describe.fields import unknown

Digest = Callable[[bytes], bytes]


@cache
def _crc_table(polynomial: int) -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [each >> 1 ^ polynomial * (each & 1) for each in table]
    return table


def _reflected_crc(polynomial: int, start: int, size: int, data: bytes) -> bytes:
    table, crc = _crc_table(polynomial), start
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ crc >> 8
    return (crc ^ start).to_bytes(size)


def _internet(data: bytes) -> bytes:
    """RFC 1071. As 65536 is 1 modulo 65535, the remainder is the sum with its carries."""
    number = int.from_bytes(data + bytes(len(data) % 2))
    return (0xFFFF - (number % 0xFFFF or (0xFFFF if number else 0))).to_bytes(2)


def _hash(name: str, data: bytes) -> bytes:
    return hashlib.new(name, data, usedforsecurity=False).digest()


NUMERIC: dict[str, Digest] = {
    "crc32": lambda data: zlib.crc32(data).to_bytes(4),
    "crc32c": partial(_reflected_crc, 0x82F63B78, 0xFFFFFFFF, 4),
    "crc16": partial(_reflected_crc, 0xA001, 0, 2),
    "adler32": lambda data: zlib.adler32(data).to_bytes(4),
    "ipv4": _internet,
    "sum8": lambda data: bytes([sum(data) & 0xFF]),
}
_HASHES: dict[str, Digest] = {
    name: partial(_hash, name) for name in ("md5", "sha1", "sha256", "sha512")
}


def digest_named(name: str) -> Digest:
    known = {**NUMERIC, **_HASHES}
    if name.lower() not in known:
        raise unknown("algorithm", name, known)
    return known[name.lower()]
