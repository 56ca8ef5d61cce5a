"""A client's keys, as they follow from the handshake messages that really went each way.

No order is enforced and nothing of the server's is verified: each message has the effect that it
would have on a peer that accepted it.
"""

from backtalk._protocols.tls_client import keys, names
from backtalk._protocols.tls_client.ciphers import (
    SUITES,
    Cipher,
    CipherOf13,
    Plain,
    Suite,
    ciphers_of_1_2,
)
from backtalk._protocols.tls_client.records import HANDSHAKE_HEADER_BYTES
from backtalk._protocols.tls_client.samples import X25519
from backtalk._protocols.wire.binary import Cursor, vector
from backtalk._protocols.wire.packets import Stateful

_MAX_TRANSCRIPT_BYTES = 1 << 17
_MAX_LOGGED_KEYS = 64
_EXTENDED_MASTER, _VERSIONS, _COOKIE, _KEY_SHARE = 23, 43, 44, 51
_MESSAGE_HASH = b"\xfe"
_SIGNED_PREFIX = b" " * 64 + b"TLS 1.3, client CertificateVerify\0"


class Handshake(Stateful):
    def __init__(self, number: int = 0) -> None:
        """Clients with the same `number` choose the same randoms."""
        self.writing: Cipher = Plain()
        self.reading: Cipher = Plain()
        self.is_1_3 = False
        self.group = X25519
        self.cookie_extension = b""
        self.request_context: bytes | None = None
        """Not None while the server asks for a certificate."""
        self.last_verify_data = b""
        self.key_log: tuple[str, ...] = ()
        self._number, self._hellos_answered = number, 0
        self._transcript = self._hello_version = self._random = self._server_random = b""
        self._server_share = self._server_certificate = self._master = b""
        self._suite: Suite | None = None
        self._is_retrying = self._extends_master = False
        self._after_finished: Cipher | None = None

    def random(self) -> bytes:
        return keys.fixed_bytes(f"random {self._number} {self._hellos_answered}")

    def share(self) -> bytes:
        return keys.share(self.group)

    def key_exchange(self) -> bytes:
        if self._suite and self._suite.exchanges_by_rsa:
            return vector(2, keys.encrypted_for(self._server_certificate, self._premaster()))
        return vector(1, self.share())

    def signature(self) -> bytes:
        if self.is_1_3 and self._suite:
            return keys.signature(_SIGNED_PREFIX + self._suite.digest(self._transcript))
        return keys.signature(self._transcript)

    def verify_data(self) -> bytes | None:
        if isinstance(self.writing, CipherOf13):
            return self.writing.verify_data(self._transcript)
        if suite := self._suite:
            return suite.prf(self._master, b"client finished", suite.digest(self._transcript), 12)
        return None

    def sent(self, name: str, message: bytes) -> None:
        body = message[HANDSHAKE_HEADER_BYTES:]
        if name == names.CLIENT_HELLO:
            self._hello_version, self._random = body[:2], body[2:34]
            self._transcript = self._transcript if self._is_retrying else b""
        self._transcribe(message)
        if name == "ClientKeyExchange" and self._suite and not self.is_1_3:
            self._derive_master(self._suite)
        elif name == names.FINISHED:
            self.last_verify_data, self.request_context = body[:255], None
            self.writing, self._after_finished = self._after_finished or self.writing, None
        elif name == names.KEY_UPDATE and isinstance(self.writing, CipherOf13):
            self.writing = self.writing.updated()

    def received(self, name: str, message: bytes) -> None:
        body = Cursor(message[HANDSHAKE_HEADER_BYTES:])
        if name in (names.SERVER_HELLO, names.RETRY_REQUEST):
            self._take_hello(body, message, is_retry=name == names.RETRY_REQUEST)
            return
        if name != "HelloRequest" and not (self.is_1_3 and name == "NewSessionTicket"):
            self._transcribe(message)
        if name == "Certificate" and not self.is_1_3:
            self._server_certificate = body.vector(3).vector(3).rest()
        elif name == "ServerKeyExchange":
            self.group, self._server_share = body.number(3) & 0xFFFF, body.vector(1).rest()
        elif name == "CertificateRequest":
            self.request_context = body.vector(1).rest() if self.is_1_3 else b""
        elif name == names.FINISHED and self.is_1_3 and self._suite:
            self._master = self._suite.next_stage(self._master)
            self._after_finished, self.reading = self._traffic(
                self._suite, b"ap", "TRAFFIC_SECRET_0"
            )
        elif name == names.KEY_UPDATE and isinstance(self.reading, CipherOf13):
            self.reading = self.reading.updated()

    def change_cipher(self, is_ours: bool) -> None:
        """With no key exchange before it, the keys are those of an empty master secret."""
        if self.is_1_3 or not self._server_random:
            return
        ours, theirs = Cipher(), Cipher()
        if self._suite:
            randoms = self._server_random + self._random
            ours, theirs = ciphers_of_1_2(self._suite, self._master, randoms)
        if is_ours:
            self.writing = ours
        else:
            self.reading = theirs

    def _transcribe(self, message: bytes) -> None:
        if len(self._transcript) < _MAX_TRANSCRIPT_BYTES:
            self._transcript += message

    def _take_hello(self, body: Cursor, message: bytes, is_retry: bool) -> None:
        self._server_random = body.take(34)[2:]
        body.vector(1)
        self._suite = suite = SUITES.get(body.number(3) >> 8)
        listed, extensions = body.vector(2), {}
        while listed:
            kind = listed.number(2)
            extensions[kind] = listed.vector(2).rest()
        self.is_1_3, self._is_retrying = _VERSIONS in extensions, is_retry
        self._extends_master = _EXTENDED_MASTER in extensions
        self._master, self.request_context = b"", None
        share = Cursor(extensions.get(_KEY_SHARE, b""))
        self.group, self._server_share = share.number(2) or self.group, share.vector(2).rest()
        if is_retry and suite:
            self._transcript = _MESSAGE_HASH + vector(3, suite.digest(self._transcript))
        if is_retry and _COOKIE in extensions:
            self.cookie_extension = _COOKIE.to_bytes(2) + vector(2, extensions[_COOKIE])
        self._transcribe(message)
        self._hellos_answered += not is_retry
        if self.is_1_3 and not is_retry:
            self.reading = Cipher()
            if suite:
                self._master = suite.next_stage(suite.next_stage(None), self._premaster())
                self.writing, self.reading = self._traffic(suite, b"hs", "HANDSHAKE_TRAFFIC_SECRET")

    def _premaster(self) -> bytes:
        if self._suite and self._suite.exchanges_by_rsa:
            return self._hello_version + (keys.fixed_bytes("premaster") * 2)[:46]
        return keys.shared_secret(self.group, self._server_share)

    def _derive_master(self, suite: Suite) -> None:
        label, seed = b"master secret", self._random + self._server_random
        if self._extends_master:
            label, seed = b"extended master secret", suite.digest(self._transcript)
        self._master = suite.prf(self._premaster(), label, seed, 48)
        self._log("CLIENT_RANDOM", self._master)

    def _traffic(self, suite: Suite, stage: bytes, logged_as: str) -> tuple[Cipher, Cipher]:
        """The client's cipher and the server's, for a stage of TLS 1.3."""
        digest = suite.digest(self._transcript)
        ours = suite.expand(self._master, b"c %b traffic" % stage, digest)
        theirs = suite.expand(self._master, b"s %b traffic" % stage, digest)
        self._log(f"CLIENT_{logged_as}", ours)
        self._log(f"SERVER_{logged_as}", theirs)
        return CipherOf13(suite, ours), CipherOf13(suite, theirs)

    def _log(self, label: str, secret: bytes) -> None:
        if len(self.key_log) < _MAX_LOGGED_KEYS:
            self.key_log += (f"{label} {self._random.hex()} {secret.hex()}",)
