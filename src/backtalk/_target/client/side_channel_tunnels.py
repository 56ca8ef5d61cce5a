"""TLS around a socket's bytes. Its engine is loaded only for a conversation that needs it."""

import socket
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from backtalk._protocols.tls_client.tunnel import Tunnel


def begin_tunnel(connection: socket.SocketType, number: int) -> "Tunnel":
    from backtalk._protocols.tls_client.tunnel import Tunnel

    tunnel = Tunnel(number)
    flush(tunnel, connection)
    return tunnel


def flush(tunnel: "Tunnel", connection: socket.SocketType) -> bool:
    """Send what the tunnel has to say, as far as the buffer takes it. False if there is nothing."""
    if outgoing := tunnel.take_outgoing():
        with suppress(OSError):
            connection.send(outgoing)
    return bool(outgoing)
