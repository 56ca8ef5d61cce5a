from backtalk._protocols.builtin.tls.protocol import PROTOCOL, description

__all__ = ["PROTOCOL", "description"]
