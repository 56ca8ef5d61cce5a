"""A TLS server in memory, from Python's ssl module, which echoes its data."""

import ssl
from contextlib import suppress

from backtalk._protocols.tls_client import keys as own_keys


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
