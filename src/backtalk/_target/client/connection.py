"""The client's socket: a stream or datagrams, over IP or to a Unix socket. It never blocks."""

import errno
import ipaddress
import os
import select
import socket
import struct
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from backtalk._model.settings.target import Transport

UDP = Transport.UDP
STREAM = socket.SOCK_STREAM | socket.SOCK_NONBLOCK
DATAGRAMS = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
READ_BYTES = 64 << 10
_MAX_DATAGRAM_BYTES = 65507
_MAX_PATH_BYTES = 107
CONNECT_TIMEOUT_S = 0.2
_NO_LINGER = struct.pack("ii", 1, 0)
# Spelt out, since Python resolves an empty host with getaddrinfo.
_ANY_ADDRESS = {socket.AF_INET: ("0.0.0.0", 0), socket.AF_INET6: ("::", 0)}
_RECEIVE_ERRORS = {
    socket.AF_INET: (socket.IPPROTO_IP, 11),
    socket.AF_INET6: (socket.IPPROTO_IPV6, 25),
}


class Address(NamedTuple):
    transport: Transport
    host: str = ""
    """An IP address, never a name."""
    port: int = 0
    path: str = ""
    """In place of host and port: a Unix socket's path, or `@name` for an abstract one."""

    def __str__(self) -> str:
        return f"socket {self.path}" if self.path else f"{self.transport.upper()} port {self.port}"


class Connection(ABC):
    def __init__(self, client: socket.SocketType, address: Address) -> None:
        self.socket = client
        self.fd = client.fileno()
        self.address = address

    @abstractmethod
    def send(self, data: bytes, to_port: int = 0) -> int:
        """How many bytes went. Raises OSError if none could. Only a datagram takes `to_port`."""

    @abstractmethod
    def receive(self) -> tuple[bytes, int] | None:
        """Some bytes or one datagram, and the port that a datagram came from. None if nothing did.

        Raises EOFError once the server has closed the connection, or its port.
        """

    def half_close(self) -> None:  # noqa: B027 (datagrams have no end)
        """Tell the server that nothing more will be sent."""

    def reset_on_close(self) -> None:
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _NO_LINGER)

    def close(self) -> None:
        self.socket.close()


class Stream(Connection):
    def send(self, data: bytes, to_port: int = 0) -> int:
        return self.socket.send(data)

    def half_close(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)

    def receive(self) -> tuple[bytes, int] | None:
        try:
            data = self.socket.recv(READ_BYTES)
        except BlockingIOError:
            return None
        except OSError:
            raise EOFError from None
        if not data:
            raise EOFError
        if self.address.port:
            # Nagle's algorithm holds the server's next reply back until this one is acknowledged.
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        return data, 0


class Udp(Connection):
    """Not connected, as a reply may come from another port."""

    def send(self, data: bytes, to_port: int = 0) -> int:
        _, host, port, _ = self.address
        return self.socket.sendto(data[:_MAX_DATAGRAM_BYTES], (host, to_port or port))

    def receive(self) -> tuple[bytes, int] | None:
        try:
            data, (host, port, *_) = self.socket.recvfrom(READ_BYTES)
        except OSError:
            with suppress(OSError):
                *_, unreachable = self.socket.recvmsg(0, 0, socket.MSG_ERRQUEUE)
                if unreachable[1] == self.address.port:
                    raise EOFError from None
            return None
        return (data, port) if host == self.address.host or is_loopback(host) else None


class UnixDatagrams(Connection):
    def send(self, data: bytes, to_port: int = 0) -> int:
        return self.socket.send(data[:_MAX_DATAGRAM_BYTES])

    def receive(self) -> tuple[bytes, int] | None:
        try:
            return self.socket.recv(READ_BYTES), 0
        except OSError:
            return None


def connect(
    address: Address, own_port: int = 0, timeout_s: float = CONNECT_TIMEOUT_S
) -> Connection | None:
    """None if it is refused. Datagrams are sent from `own_port`, if that is free."""
    if address.path:
        return _connect_unix(address, own_port)
    if address.transport is UDP:
        return _open_udp(address, own_port)
    client = connect_to(address.host, address.port, timeout_s)
    if client is None:
        return None
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Stream(client, address)


def family_of(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def connect_to(
    host: str, port: int, timeout_s: float = CONNECT_TIMEOUT_S
) -> socket.SocketType | None:
    family = family_of(host)
    client = socket.SocketType(family, STREAM)
    # Bound, so that a server which dials the client's own port is never given it as its source.
    client.bind(_ANY_ADDRESS[family])
    result = client.connect_ex((host, port))
    if result == errno.EINPROGRESS:
        # On loopback the handshake is over by now, unless the backlog is full.
        result = client.connect_ex((host, port))
    if result == errno.EALREADY:
        select.select([], [client], [], timeout_s)
        result = client.connect_ex((host, port))
    if result in (0, errno.EISCONN):
        return client
    client.close()
    return None


def _open_udp(address: Address, own_port: int) -> Connection:
    family = family_of(address.host)
    client = socket.SocketType(family, DATAGRAMS)
    client.setsockopt(*_RECEIVE_ERRORS[family], 1)
    loopback = "::1" if family is socket.AF_INET6 else "127.0.0.1"
    own_host = loopback if is_loopback(address.host) else ""
    try:
        client.bind((own_host, own_port))
    except OSError:
        client.bind((own_host, 0))
    return Udp(client, address)


def _connect_unix(address: Address, own_port: int) -> Connection | None:
    is_stream = address.transport is Transport.TCP
    client = socket.SocketType(socket.AF_UNIX, STREAM if is_stream else DATAGRAMS)
    if not is_stream:  # only a named socket can be answered
        try:
            client.bind(f"\0backtalk-client-{own_port}" if own_port else "")
        except OSError:
            client.bind("")
    try:
        _connect_by_path(client, address.path)
    except OSError:
        client.close()
        return None
    return (Stream if is_stream else UnixDatagrams)(client, address)


def _connect_by_path(client: socket.SocketType, path: str) -> None:
    if path.startswith("@"):
        client.connect(f"\0{path[1:]}")
    elif len(os.fsencode(path)) <= _MAX_PATH_BYTES:
        client.connect(path)
    else:  # the server has bound it by a relative path
        fd = os.open(path, os.O_PATH)
        try:
            client.connect(f"/proc/self/fd/{fd}")
        finally:
            os.close(fd)
