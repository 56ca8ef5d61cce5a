"""The extra connections that a protocol asks for, such as FTP's data connections."""

import select
import socket
from collections.abc import Container, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from backtalk._model.protocol import Dial, Listen
from backtalk._model.settings.target import Transport
from backtalk._target.client.connection import (
    CONNECT_TIMEOUT_S,
    DATAGRAMS,
    READ_BYTES,
    STREAM,
    Address,
    connect_to,
    family_of,
    is_loopback,
)

if TYPE_CHECKING:
    from backtalk._protocols.tls_client.tunnel import Tunnel


_MAX_LISTENERS = 8
_BROADCAST, _ANY = "255.255.255.255", "0.0.0.0"


def begin_tunnel(connection: socket.SocketType, number: int, alpn: bytes = b"") -> "Tunnel":
    """Begin TLS on a socket. The TLS code is loaded only for a case that needs it."""
    from backtalk._protocols.tls_client.tunnel import Tunnel

    tunnel = Tunnel(number, alpn)
    flush(tunnel, connection)
    return tunnel


def flush(tunnel: "Tunnel", connection: socket.SocketType) -> bool:
    """Send what the tunnel has to say, as far as the buffer takes it. False if there is nothing."""
    if outgoing := tunnel.take_outgoing():
        with suppress(OSError):
            connection.send(outgoing)
    return bool(outgoing)


class SideChannel:
    """Listens on loopback only, dials the server only, and discards what its connections bring."""

    def __init__(self, poller: select.poll, server: Address) -> None:
        self._poller = poller
        self.server = server
        self.connect_timeout_s = CONNECT_TIMEOUT_S
        self.is_sandboxed = False
        """There is no interface but loopback, so broadcasts may be listened for too."""
        self.carries_tls = False
        """Of the connections that are made from now on."""
        self._tunnels: dict[int, Tunnel] = {}
        self._listeners: dict[int, tuple[Listen, socket.socket]] = {}
        self._connections: dict[int, socket.SocketType] = {}

    @property
    def is_connected(self) -> bool:
        return bool(self._connections)

    @property
    def is_open(self) -> bool:
        return bool(self._connections or self._listeners)

    @property
    def listening_at(self) -> list[Listen]:
        return [request for request, _ in self._listeners.values()]

    @property
    def listener_fds(self) -> Iterable[int]:
        return self._listeners.keys()

    def open(self, requests: Iterable[Listen | Dial]) -> None:
        for request in requests:
            if not 0 < request.port < 1 << 16:
                continue
            if isinstance(request, Dial):
                host = self.server.host or "127.0.0.1"
                if connection := connect_to(host, request.port, self.connect_timeout_s):
                    self._add(connection)
            elif request not in self.listening_at and len(self._listeners) < _MAX_LISTENERS:
                self._listen(request)

    def _listen(self, request: Listen) -> None:
        is_udp = self.server.transport is Transport.UDP
        is_wide = is_udp and self.is_sandboxed and request.host in (_BROADCAST, _ANY)
        if not (is_wide or is_loopback(request.host)):
            return
        if is_udp and request.port == self.server.port and request.host in (self.server.host, _ANY):
            return  # it would take the server's own datagrams
        try:
            listener = socket.socket(family_of(request.host), DATAGRAMS if is_udp else STREAM)
        except OSError:  # no IPv6
            return
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(request)
            if not is_udp:
                listener.listen()
        except OSError:  # the server will find what any client on a taken port would offer
            listener.close()
            return
        self._listeners[listener.fileno()] = request, listener
        self._poller.register(listener, select.POLLIN)

    def _add(self, connection: socket.SocketType) -> None:
        self._connections[connection.fileno()] = connection
        self._poller.register(connection, select.POLLIN)
        if self.carries_tls:
            self._tunnels[connection.fileno()] = begin_tunnel(connection, number=-1)

    def takes_replies(self, fd: int) -> bool:
        """Over UDP, what comes to a listener is a reply."""
        return fd in self._listeners

    def receive(self, fd: int) -> tuple[bytes, int] | None:
        try:
            data, (host, port, *_) = self._listeners[fd][1].recvfrom(READ_BYTES)
        except OSError:
            return None
        # A server whose only interface is loopback broadcasts from no address.
        return (data, port) if is_loopback(host) or host == _ANY else None

    def on_readable(self, fd: int) -> None:
        if fd in self._listeners:
            with suppress(OSError):
                connection = self._listeners[fd][1].accept()[0]
                connection.setblocking(False)
                self._add(connection)
            return
        try:
            if data := self._connections[fd].recv(1 << 18):
                if tunnel := self._tunnels.get(fd):
                    tunnel.read(data)
                    if tunnel.is_closed:
                        self._tunnels.pop(fd).close()
                    flush(tunnel, self._connections[fd])
                return
        except BlockingIOError:
            return
        except OSError:
            pass
        self._poller.unregister(fd)
        self._connections.pop(fd).close()
        self._tunnels.pop(fd, None)

    def upload(self, data: bytes) -> bytes:
        """Send on the newest connection and end it. Return what was really sent."""
        connection = next(reversed(self._connections.values()))
        sent = 0
        if tunnel := self._tunnels.pop(connection.fileno(), None):
            tunnel.write(data)
            tunnel.close()
            sent = len(data) if flush(tunnel, connection) else 0
        else:
            with suppress(OSError):
                # Held back to go with the end, or chance would decide if the server sees a gap.
                sent = connection.send(data, socket.MSG_MORE)
        with suppress(OSError):
            connection.shutdown(socket.SHUT_WR)
        return data[:sent]

    def close(self, sparing: Container[Listen] = ()) -> None:
        if not (self._connections or self._listeners):
            return
        ended = [fd for fd, (request, _) in self._listeners.items() if request not in sparing]
        # Listeners first: the end of a connection sets the server going, and it may dial again.
        for each in (*(self._listeners.pop(fd)[1] for fd in ended), *self._connections.values()):
            self._poller.unregister(each)
            each.close()
        self._connections.clear()
        self._tunnels.clear()
