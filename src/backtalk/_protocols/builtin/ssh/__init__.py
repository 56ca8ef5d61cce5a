from backtalk._protocols.builtin.ssh.protocol import PROTOCOL, description

__all__ = ["PROTOCOL", "description"]
