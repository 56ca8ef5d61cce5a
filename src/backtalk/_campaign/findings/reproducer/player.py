"""The client that is copied into each reproducer. It may import only the standard library."""

from __future__ import annotations

import argparse
import contextlib
import ipaddress
import re
import select
import socket
import struct
import sys
import time
from collections.abc import Callable

DOWN = "it no longer listens"
HUNG_UP = "it dropped the connection without a reply"
SILENT = "it does not reply"
ENDLESS = "its reply does not end"
BAD_REPLY = "it gave the reply that shows the fault"
PATIENCE_S, PAUSE_S = 3.0, 0.03
LONG_REPLY_BYTES = 1 << 16


class Client:
    def __init__(self, host: str, port: int, path: str, udp_port: int, reconnects: bool) -> None:
        """`path` is a Unix socket. `udp_port` is ours, and 0 on a stream."""
        self.host, self.port, self.path = host, port, path
        self.udp_port, self.reconnects = udp_port, reconnects
        self.family = socket.AF_UNIX if path else socket.AF_INET6 if ":" in host else socket.AF_INET
        self.kind = socket.SOCK_DGRAM if udp_port else socket.SOCK_STREAM
        self.main: socket.socket | None = None
        self.listeners: list[socket.socket] = []
        self.channels: list[socket.socket] = []
        self.clients = [self]
        """All of them, oldest first."""
        self.replies: list[bytes] = []
        """Those of all clients, in order."""
        self.place = 0
        """Where in `replies` this client's latest is."""
        self.expected = self.last_sender = 0
        self.bad_reply = self.bad_part = b""
        """Where the fault shows in the last reply: how that begins, or what it contains."""

    def connect(self) -> None:
        """Close all connections, and begin a conversation as a new client."""
        if self.replies:
            self._leave(self.clients)
            self.udp_port = self._next_udp_port()
            self.clients.sort(key=lambda each: each is self)
        self.main = self._open()
        self._begin_reply()

    def another(self) -> Client:
        """A new client, whose connection is open beside the others."""
        new = Client(self.host, self.port, self.path, self._next_udp_port(), self.reconnects)
        new.clients, new.replies = self.clients, self.replies
        self.clients.append(new)
        new._begin_reply()
        with contextlib.suppress(OSError):
            new.main = new._open()
        return new

    def _next_udp_port(self) -> int:
        return max(0, min(each.udp_port for each in self.clients) - 1)

    def _begin_reply(self) -> None:
        self.place = len(self.replies)
        self.replies.append(b"")

    @property
    def reply(self) -> bytes:
        return self.replies[self.place]

    def _open(self) -> socket.socket:
        new = socket.socket(self.family, self.kind)
        new.settimeout(PATIENCE_S)
        if self.udp_port:
            with contextlib.suppress(OSError):
                new.bind("" if self.path else (self.host, self.udp_port))
        if self.path or not self.udp_port:
            new.connect(re.sub("^@", "\0", self.path) or (self.host, self.port))
        return new

    def send(self, *parts: bytes, to_last_sender: bool = False) -> None:
        if self.main is None and self.reconnects:
            self.main = self._open()
        if self.main is None:
            return
        self._begin_reply()
        with contextlib.suppress(OSError):
            if self.udp_port and not self.path:
                port = self.last_sender if to_last_sender else 0
                self.main.sendto(b"".join(parts), (self.host, port or self.port))
            else:
                self.main.sendall(b"".join(parts))

    def expect(self, like: bytes = b"", size: int = 0) -> None:
        """Wait for a reply about as long as this one. It need not be the same."""
        self.expected = size or len(like)
        deadline = time.monotonic() + PATIENCE_S
        while self.main and time.monotonic() < deadline:
            got = len(self.reply)
            if not self._read(PAUSE_S if got >= self.expected else 0.5 if got else PATIENCE_S):
                return

    def expect_push(self, like: bytes, size: int = 0) -> None:
        """Wait for what another client's step makes the server send to this one."""
        self._begin_reply()
        self.expect(like, size)

    def issued(self, pattern: bytes, default: bytes, age: int = 0) -> bytes:
        """A value from the replies so far, passing over the `age` latest matches."""
        found = [m[1] or b"" for each in self.replies for m in re.finditer(pattern, each, re.S)]
        return found[max(0, len(found) - 1 - age)] if found else default

    def listen(self, host: str, port: int) -> None:
        """For a second connection or socket, which the server opens."""
        new = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, self.kind)
        new.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        with contextlib.suppress(OSError):
            new.bind((host, port))
            if not self.udp_port:
                new.listen()
            self.listeners.append(new)

    def dial(self, port: bytes) -> None:
        """Open a second connection. The port is in decimal, or is two bytes such as `78,32`."""
        high, _, low = port.rpartition(b",")
        with contextlib.suppress(OSError, OverflowError):
            address = self.host, int(high or 0) * 256 + int(low)
            self.channels.append(socket.create_connection(address, PATIENCE_S))

    def upload(self, data: bytes) -> None:
        self._begin_reply()
        with contextlib.suppress(OSError, IndexError):
            self.channels[-1].sendall(data)
            self.channels[-1].shutdown(socket.SHUT_WR)

    def _read(self, wait_s: float) -> bool:
        sockets = [*filter(None, [self.main]), *self.listeners, *self.channels]
        ready = select.select(sockets, [], [], wait_s)[0]
        for each in ready:
            if each in self.listeners and not self.udp_port:
                self.channels.append(each.accept()[0])
                continue
            data, sender = b"", None
            with contextlib.suppress(OSError):
                data, sender = each.recvfrom(1 << 16)
            if each not in self.channels:
                self.replies[self.place] += data
                self.last_sender = sender[1] if isinstance(sender, tuple) else 0
            if not (data or self.udp_port):
                self.main = None if each is self.main else self.main
                self.channels = [other for other in self.channels if other is not each]
                each.close()
        return bool(ready)

    def close(self) -> None:
        for each in (*self.channels, *self.listeners, *filter(None, [self.main])):
            each.close()
        time.sleep(PAUSE_S if self.main else 0)
        self.main, self.listeners, self.channels = None, [], []

    def half_close(self) -> None:
        """Send no more, and go on reading."""
        self._begin_reply()
        if self.main and not self.udp_port:
            with contextlib.suppress(OSError):
                self.main.shutdown(socket.SHUT_WR)

    def reset(self) -> None:
        if self.main:
            self.main.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    @staticmethod
    def _leave(clients: list[Client]) -> None:
        for each in clients:
            if each.main and len(each.clients) > 1:
                each._read(0)  # closing on unread bytes would reset the connection
            each.close()

    def is_up(self) -> bool:
        if self.udp_port and not self.path:  # asking the kernel, as a datagram might do harm
            tables = ""
            for name in ("udp", "udp6"):
                with contextlib.suppress(OSError), open(f"/proc/net/{name}") as table:
                    tables += table.read()
            return bool(re.search(rf"\d: \w+:{self.port:04X} ", tables))
        try:
            self._open().close()
        except OSError as error:
            return not isinstance(error, (ConnectionRefusedError, FileNotFoundError))
        return True

    def _keeps_sending(self) -> bool:
        deadline = time.monotonic() + 1
        while self.main and self._read(0.5):
            self.replies[self.place] = b""
            if time.monotonic() > deadline:
                return True
        return False

    def symptom(self, time_to_die_s: float) -> str:
        """What ails the server after the last request, if anything."""
        # It may serve one client at a time, or have this one wait for another's lock.
        self._leave(self.clients[: self.clients.index(self)])
        deadline = time.monotonic() + (0 if self.bad_reply or self.bad_part else PATIENCE_S)
        while self.main and len(self.reply) <= self.expected and time.monotonic() < deadline:
            if not self._read(PAUSE_S) and self.udp_port and not self.is_up():
                break
        symptom = "" if len(self.reply) > self.expected else SILENT if self.main else HUNG_UP
        if self.bad_reply or self.bad_part:
            is_bad = self.reply.startswith(self.bad_reply) and self.bad_part in self.reply
            symptom = BAD_REPLY if is_bad else ""
        elif self.expected >= LONG_REPLY_BYTES and self._keeps_sending():
            symptom = ENDLESS
        self._leave(self.clients)
        deadline = time.monotonic() + time_to_die_s
        while self.is_up():
            if time.monotonic() > deadline:
                return symptom
            time.sleep(PAUSE_S)
        return DOWN


def play(
    conversation: Callable[[Client], Client | None], client: Client, time_to_die_s: float
) -> str:
    """Raises OSError if there is no server to begin with.

    A conversation of several clients returns the one that took the last step.
    """
    if client.udp_port and not client.is_up():
        raise ConnectionRefusedError("nothing listens there")
    try:
        client = conversation(client) or client
    except OSError:
        if not client.replies:
            raise
    return client.symptom(time_to_die_s)


def main(
    conversation: Callable[[Client], Client | None], client: Client, title: str, sign: str
) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    if client.path:
        parser.add_argument("path", nargs="?", default=client.path, help="the server's socket")
    else:
        parser.add_argument("port", nargs="?", default=client.port, type=int, help="on loopback")
    parser.parse_args(namespace=client)
    if not (
        client.path or (ipaddress.ip_address(client.host).is_loopback and 0 < client.port < 65536)
    ):
        parser.error("the server must be at a port on loopback")
    try:
        symptom = play(conversation, client, PATIENCE_S if sign == DOWN else 0)
    except OSError as error:
        where = client.path or f"{client.host} port {client.port}"
        parser.exit(2, f"Start the server first. At {where}: {error}\n")
    failed = symptom in (sign, DOWN)
    print(f"The server failed: {symptom}. Expected: {title}" if failed else "The server survived.")
    sys.exit(int(failed))
