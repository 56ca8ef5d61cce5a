"""A TLS server in memory, from Python's ssl module, which echoes its data."""

import ssl
from contextlib import suppress

from backtalk._protocols.builtin.tls.messages import DESCRIPTION
from backtalk._protocols.tls_client import keys as own_keys
from tests.support import PROTOCOLS

TLS = PROTOCOLS["tls"]
FLIGHT = "CERTIFICATE KEY_EXCHANGE CERTIFICATE_VERIFY CHANGE_CIPHER FINISHED"
FLIGHT_13 = "CERTIFICATE_13 CERTIFICATE_VERIFY_13 FINISHED_13"
HANDSHAKES = {
    "ECDHE": f"HELLO {FLIGHT}",
    "RSA": f"HELLO_RSA {FLIGHT}",
    "1.3": f"HELLO_13 CHANGE_CIPHER_13 {FLIGHT_13}",
    "retry": f"HELLO_13_NO_SHARE HELLO_13 {FLIGHT_13}",
}
REQUEST = b"GET / HTTP/1.0\r\n\r\n"


def described(names):
    return [DESCRIPTION.message(name) for name in names.split()]


def talk(peer, messages, dialogue=None):
    dialogue = dialogue or TLS.start()
    wires = (dialogue.send(message)[1] for message in messages)
    return [state for wire in wires for state in dialogue.receive(peer.answer(wire))]


class Peer:
    def __init__(self, folder, log=None, demands_certificate=False, adjust=lambda context: None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
        context.set_ciphers("DEFAULT")
        context.keylog_filename = log
        if demands_certificate:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(cadata=own_keys.certificate())
        adjust(context)
        self._in, self._out = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = context.wrap_bio(self._in, self._out, server_side=True)
        self.data = b""

    def answer(self, wire):
        self._in.write(wire)
        with suppress(ssl.SSLError):
            while data := self.tls.read(1 << 16):
                self.data += data
                self.tls.write(data)
        return self._out.read()
