"""The record layer of a TLS client: plain records to the wire, and back."""

from collections.abc import Iterator
from typing import NamedTuple

from backtalk._protocols.tls_client import names
from backtalk._protocols.tls_client.ciphers import Plain
from backtalk._protocols.tls_client.handshake import Handshake
from backtalk._protocols.tls_client.records import (
    HEADER_BYTES,
    MAX_RECORD_BYTES,
    handshake_size,
    is_never_protected,
    record_size,
)
from backtalk._protocols.wire.binary import vector
from backtalk._protocols.wire.packets import ENCRYPTED, MALFORMED, Reader, Stateful

_KEPT_MESSAGE_BYTES = 1 << 16
_PLAIN = Plain()


class Record(NamedTuple):
    names: list[str]
    """Of the handshake messages that it completes, or else its own."""
    plain: bytes
    """With its header, as if there were no protection."""


class RecordLayer(Stateful):
    def __init__(self, number: int = 0) -> None:
        self.handshake = Handshake(number)
        self._records = Reader(record_size, MAX_RECORD_BYTES)
        self._ours = Reader(handshake_size, _KEPT_MESSAGE_BYTES)
        self._theirs = Reader(handshake_size, _KEPT_MESSAGE_BYTES)

    def write(self, plain: bytes, in_clear: bool = False) -> tuple[list[str], bytes]:
        """The names of what these records hold, and the bytes to send.

        They may be malformed. A length that is too great stays so, by the same amount.
        """
        sent: list[str] = []
        wire, position = [], 0
        while len(plain) - position >= HEADER_BYTES:
            header, start = plain[position : position + 3], position + HEADER_BYTES
            position = start + int.from_bytes(plain[start - 2 : start])
            body, cipher = plain[start:position], _PLAIN if in_clear else self.handshake.writing
            wire.append(cipher.seal(header, body, max(0, position - len(plain))))
            if position <= len(plain):
                sent += self._follow(header[0], body, is_ours=True)
        return sent, b"".join(wire) + plain[position:]

    def read(self, data: bytes) -> Iterator[Record]:
        for record in self._records.read(data):
            if not record:
                yield Record([MALFORMED], data)
                continue
            header, body = record[:3], record[HEADER_BYTES:]
            cipher = _PLAIN if is_never_protected(header[0], body) else self.handshake.reading
            if (opened := cipher.open(header, body)) is None:
                yield Record([ENCRYPTED], record)
                continue
            kind, body = opened
            plain = bytes([kind]) + header[1:] + vector(2, body)
            yield Record(self._follow(kind, body, is_ours=False), plain)

    def _follow(self, kind: int, body: bytes, is_ours: bool) -> list[str]:
        handshake = self.handshake
        if kind == names.CHANGE_CIPHER_SPEC:
            handshake.change_cipher(is_ours)
        if kind == names.APPLICATION_DATA:
            return [names.DATA]
        if kind != names.HANDSHAKE:
            return [names.record_name(kind, body)]
        found = []
        for message in (self._ours if is_ours else self._theirs).read(body):
            found.append(name := names.handshake_name(message[0], message[4:38]))
            (handshake.sent if is_ours else handshake.received)(name, message)
        return found
