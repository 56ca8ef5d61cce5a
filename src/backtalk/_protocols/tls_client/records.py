"""Reading one direction of a TLS connection, without its keys."""

from collections.abc import Iterator
from typing import NamedTuple

from backtalk._protocols.tls_client import names
from backtalk._protocols.wire.packets import ENCRYPTED, MALFORMED, NOT_A_HEADER, Reader, Stateful

HEADER_BYTES, HANDSHAKE_HEADER_BYTES = 5, 4
MAX_RECORD_BYTES = HEADER_BYTES + 0xFFFF
_KEPT_MESSAGE_BYTES = 4096


def record_size(header: bytes) -> int | None:
    if len(header) < HEADER_BYTES:
        return None
    if header[0] not in names.CONTENT_TYPES or header[1] != 3:
        return NOT_A_HEADER
    return HEADER_BYTES + int.from_bytes(header[3:5])


def handshake_size(header: bytes) -> int | None:
    if len(header) < HANDSHAKE_HEADER_BYTES:
        return None
    return HANDSHAKE_HEADER_BYTES + int.from_bytes(header[1:4])


def is_never_protected(kind: int, body: bytes) -> bool:
    """Whether this is a plain alert or ChangeCipherSpec. No ciphertext is as short as these."""
    return (kind, len(body)) in ((names.ALERT, 2), (names.CHANGE_CIPHER_SPEC, 1))


class Content(NamedTuple):
    """A handshake message, or a record of another type."""

    name: str
    record_type: int
    body: bytes = b""
    """The start of a handshake message, after its header."""


class RecordReader(Stateful):
    def __init__(self) -> None:
        self._records = Reader(record_size, MAX_RECORD_BYTES)
        self._handshakes = Reader(handshake_size, _KEPT_MESSAGE_BYTES)
        self._has_changed_cipher = False
        self.is_retrying = False
        """After a HelloRetryRequest, ChangeCipherSpec means nothing, and plain hellos follow it."""

    def read(self, data: bytes) -> Iterator[Content]:
        for record in self._records.read(data):
            if record:
                yield from self._contents(record[0], record[HEADER_BYTES:])
            else:
                yield Content(MALFORMED, 0)

    def _contents(self, kind: int, body: bytes) -> Iterator[Content]:
        if self._has_changed_cipher and not (self.is_retrying or is_never_protected(kind, body)):
            yield Content(ENCRYPTED, kind)
        elif kind == names.HANDSHAKE:
            for message in self._handshakes.read(body):
                start = message[HANDSHAKE_HEADER_BYTES:]
                name = names.handshake_name(message[0], start)
                self.is_retrying |= name == names.RETRY_REQUEST
                yield Content(name, kind, start)
        else:
            self._has_changed_cipher |= kind == names.CHANGE_CIPHER_SPEC
            yield Content(names.record_name(kind, body), kind)
