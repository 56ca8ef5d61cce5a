from backtalk._protocols.builtin.tls.protocol import PROTOCOL as PROTOCOL
