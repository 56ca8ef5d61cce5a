"""A conversation in TLS itself, whose messages are the case's and whose cryptography is right."""

from collections.abc import Callable, Iterable

from backtalk._model.case import Message
from backtalk._model.outcome import State
from backtalk._protocols.tls_client import marks, names
from backtalk._protocols.tls_client.handshake import Handshake
from backtalk._protocols.tls_client.session import RecordLayer
from backtalk._protocols.wire.packets import ENCRYPTED, Stateful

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


class LiveClient(Stateful):
    def __init__(self, earlier: Iterable[tuple[bool, bytes]]) -> None:
        """`earlier` is what has passed as it was recorded, each with whether the client sent it."""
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
