"""A TLS client's record layer, and a conversation in which a case supplies the TLS messages."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from backtalk._model.case import Message
from backtalk._model.outcome import State
from backtalk._protocols.tls_client import marks, names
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

NOT_REQUESTED_LABEL = "(not requested)"
_VALUES: dict[str, Callable[[Handshake], bytes | None]] = {
    names.RANDOM: Handshake.random,
    names.GROUP: lambda handshake: handshake.group.to_bytes(2),
    names.SHARE: Handshake.share,
    names.COOKIE_EXTENSION: lambda handshake: handshake.cookie_extension,
    names.RENEGOTIATED: lambda handshake: handshake.last_verify_data,
    names.KEY_EXCHANGE: Handshake.key_exchange,
    names.REQUEST_CONTEXT: lambda handshake: handshake.request_context,
    names.SIGNATURE: Handshake.signature,
    names.VERIFY_DATA: Handshake.verify_data,
    marks.COOKIE: lambda handshake: handshake.cookie_extension[6:] or None,
}
_LAST_IN_FLIGHT = frozenset({"ServerHelloDone", names.RETRY_REQUEST, names.FINISHED, ENCRYPTED})


class Record(NamedTuple):
    names: list[str]
    """The names of the handshake messages that it completes, or else the record's own name."""
    plain: bytes
    """The decrypted record, with its header."""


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


class LiveClient(Stateful):
    def __init__(self, earlier: Iterable[tuple[bool, bytes]]) -> None:
        """`earlier` is the traffic so far, each piece with whether the client sent it."""
        self.session = RecordLayer()
        self.awaits_reply = False
        self.plain = b""
        """What was last sent or received, without its protection."""
        for is_ours, data in earlier:
            if is_ours:
                self.session.write(data)
            else:
                self.receive(data)

    def send(self, message: Message, references: set[str]) -> tuple[str, bytes]:
        handshake = self.session.handshake
        if names.IF_REQUESTED in references and handshake.request_context is None:
            self.awaits_reply, self.plain = False, b""
            return NOT_REQUESTED_LABEL, b""
        values = {name: _VALUES[name](handshake) for name in references & _VALUES.keys()}
        self.plain = message.render(values)
        sent, wire = self.session.write(self.plain, names.IN_CLEAR in references)
        is_finished = names.FINISHED in sent and not handshake.is_1_3
        self.awaits_reply = is_finished or names.CLIENT_HELLO in sent
        return sent[0] if sent else names.PARTIAL_LABEL, wire

    def receive(self, data: bytes) -> list[State]:
        records = list(self.session.read(data))
        self.plain = b"".join(record.plain for record in records)
        states = [name for record in records for name in record.names]
        if any(state in _LAST_IN_FLIGHT or not names.accepts(state) for state in states):
            self.awaits_reply = False
        return states
