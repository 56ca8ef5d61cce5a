"""TLS as the carrier of another protocol: a correct client that does the handshake itself."""

from backtalk._protocols.tls_client import names, samples
from backtalk._protocols.tls_client.ciphers import SUITES
from backtalk._protocols.tls_client.records import HEADER_BYTES
from backtalk._protocols.tls_client.samples import ALL_GROUPS, extension, numbers
from backtalk._protocols.tls_client.session import Record, RecordLayer
from backtalk._protocols.wire.binary import vector
from backtalk._protocols.wire.packets import ENCRYPTED, MALFORMED, Stateful

_VERSION = b"\3\3"
_MAX_PLAIN_BYTES = 1 << 14
_CLOSE_NOTIFY = "alert close_notify"
_HELLO, _KEY_UPDATE = 1, 24
_ALPN = 16


class Tunnel(Stateful):
    def __init__(self, number: int = 0, alpn: bytes = b"") -> None:
        self.session = RecordLayer(number)
        self.is_shaking_hands = True
        self.is_closed = False
        """The server has ended TLS, though it may go on without."""
        self.trouble = b""
        """A note for the user, if the last bytes read were an alert or were not TLS."""
        self._is_established = False
        self._alpn = extension(_ALPN, vector(2, vector(1, alpn))) if alpn else b""
        self._outgoing = self._held_back = b""
        self._say_hello()

    def take_outgoing(self) -> bytes:
        """What has to be sent now."""
        outgoing, self._outgoing = self._outgoing, b""
        return outgoing

    def write(self, plain: bytes) -> None:
        """Queue data to send. It is held back until the handshake is over."""
        if not self._is_established:
            self._held_back += plain
            return
        for start in range(0, len(plain), _MAX_PLAIN_BYTES):
            self._put(names.APPLICATION_DATA, plain[start : start + _MAX_PLAIN_BYTES])

    def close(self) -> None:
        self._put(names.ALERT, b"\1\0")

    def read(self, data: bytes) -> bytes:
        """The plain text that `data` completes."""
        plain, self.trouble = [], b""
        for record in self.session.read(data):
            for name in record.names:
                if name == names.DATA:
                    plain.append(record.plain[HEADER_BYTES:])
                else:
                    self._answer(name, record)
        return b"".join(plain)

    def _answer(self, name: str, record: Record) -> None:
        is_1_3 = self.session.handshake.is_1_3
        if name == names.RETRY_REQUEST:
            self._say_hello()
        elif name == "ServerHelloDone" or (name == names.FINISHED and is_1_3):
            self._finish()
        elif name == names.KEY_UPDATE and record.plain.endswith(b"\1"):
            self._put_message(_KEY_UPDATE, b"\0")
        elif name == _CLOSE_NOTIFY:
            self.is_shaking_hands, self.is_closed = False, True
        elif name == MALFORMED:
            self.is_shaking_hands, self.trouble = False, names.NOT_TLS + record.plain
        elif name == ENCRYPTED or not names.accepts(name):
            # A warning, such as that the name is unknown, does not end the handshake.
            self.is_shaking_hands &= record.plain[HEADER_BYTES:-1] == b"\1"
            self.trouble += f"(TLS {name})".encode()
        if name == names.FINISHED:
            self.is_shaking_hands, self._is_established = False, True
            self.write(self._held_back)
            self._held_back = b""

    def _say_hello(self) -> None:
        handshake = self.session.handshake
        share = extension(51, vector(2, numbers(handshake.group), vector(2, handshake.share())))
        versions = extension(43, vector(1, b"\3\4", _VERSION))
        extensions = ALL_GROUPS, versions, share, self._alpn, handshake.cookie_extension
        hello = samples.client_hello(_VERSION, tuple(SUITES), *extensions)
        self._put_message(_HELLO, _VERSION + handshake.random() + hello[34:])

    def _finish(self) -> None:
        handshake = self.session.handshake
        # No certificate, as a server that merely asks for one may refuse one that it cannot trust.
        if (context := handshake.request_context) is not None:
            start = vector(1, context) if handshake.is_1_3 else b""
            self._put_message(samples.CERTIFICATE, start + vector(3))
        if not handshake.is_1_3:
            self._put_message(samples.KEY_EXCHANGE, handshake.key_exchange())
            self._put(names.CHANGE_CIPHER_SPEC, b"\1")
        self._put_message(samples.FINISHED, handshake.verify_data() or b"")

    def _put_message(self, kind: int, body: bytes) -> None:
        self._put(names.HANDSHAKE, bytes([kind]) + vector(3, body))

    def _put(self, kind: int, body: bytes) -> None:
        self._outgoing += self.session.write(bytes([kind]) + _VERSION + vector(2, body))[1]
