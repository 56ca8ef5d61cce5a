"""One client of a case: its dialogue, its sockets, and what has gone over them.

It never waits, and knows nothing of the server but its address.
"""

import select
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from backtalk._model.case import Message
from backtalk._model.outcome import Exchange, State
from backtalk._model.protocol import Dialogue, Listen, Protocol
from backtalk._protocols.tls_client.names import NOT_TLS
from backtalk._target.client.connection import CONNECT_TIMEOUT_S, UDP, Address, Connection, connect
from backtalk._target.client.side_channel import SideChannel, begin_tunnel, flush

if TYPE_CHECKING:
    from backtalk._protocols.tls_client.tunnel import Tunnel

UNBLOCKING_BYTES = 4096
"""A server cannot have been blocked on a buffer that held less."""
_KEPT_REPLY_BYTES = 64 << 10
_KEPT_STATES = 32
_MAX_READS = 16


@dataclass(frozen=True)
class Bookmark:
    """The client's state after a prefix."""

    dialogue: Dialogue
    exchanges: tuple[Exchange, ...]
    listening_at: tuple[Listen, ...]
    is_open: bool
    own_port: int
    last_sender: int
    tunnel: "Tunnel | None"


class Client:
    def __init__(
        self,
        protocol: Protocol,
        addresses: Sequence[Address],
        own_port: int = 0,
        bookmark: Bookmark | None = None,
    ) -> None:
        """The first of the `addresses` that answers is taken. Datagrams go from `own_port`."""
        self._protocol = protocol
        self._addresses = addresses
        self.dialogue = bookmark.dialogue.copy() if bookmark else protocol.start()
        self.exchanges = list(bookmark.exchanges) if bookmark else []
        self.poller = select.poll()
        self.foreign_fd = -1
        """One that the player has added to the poller, and reads itself."""
        self.side = SideChannel(self.poller, addresses[0])
        self.side.carries_tls = self.dialogue.protects_side_channels
        self.connect_timeout_s = CONNECT_TIMEOUT_S
        self.connection: Connection | None = None
        self.is_open = False
        """There is a connection, and neither end has closed it."""
        self.can_send = False
        """It is open, and not half-closed."""
        self.has_datagrams = addresses[0].transport is UDP
        self.own_port = bookmark.own_port if bookmark else own_port
        self._last_sender = bookmark.last_sender if bookmark else 0
        self.tunnel = bookmark.tunnel.copy() if bookmark and bookmark.tunnel else None
        self._ended_key_log: list[str] = []
        self._fd = -1
        self.stream_fd = -1
        """That of the connection, if it is a stream and is open."""
        self._label = ""
        self._request = b""
        self._plain_request: bytes | None = None
        """Of a request that went out encrypted."""
        self._received = b""
        self._states: list[State] = []

    @property
    def is_shaking_hands(self) -> bool:
        """The server owes a part of the TLS handshake that carries the protocol."""
        return self.tunnel is not None and self.tunnel.is_shaking_hands

    @property
    def request_kind(self) -> tuple[str, bool]:
        """The last request's label, and whether it ends a line: if not, silence is usual."""
        return self._label, self._request.endswith(b"\n")

    def key_log(self) -> tuple[str, ...]:
        current = self.tunnel.session.handshake.key_log if self.tunnel else ()
        return *self._ended_key_log, *current, *self.dialogue.key_log()

    def inherit_key_log(self, other: "Client") -> None:
        self._ended_key_log[:0] = other.key_log()

    def bookmark(self) -> Bookmark | None:
        """None where a new client could not take over from this one."""
        if self.side.is_connected or self.dialogue.awaits_upload:
            return None
        so_far = self.dialogue.copy(), tuple(self.exchanges), tuple(self.side.listening_at)
        tunnel = self.tunnel.copy() if self.tunnel and self.is_open else None
        return Bookmark(*so_far, self.is_open, self.own_port, self._last_sender, tunnel)

    def return_to(self, bookmark: Bookmark) -> None:
        """Be a new client of the bookmark that it was made with, on the sockets that it has."""
        self.dialogue = dialogue = bookmark.dialogue.copy()
        self.exchanges = list(bookmark.exchanges)
        self.side.carries_tls = dialogue.protects_side_channels
        self._last_sender = bookmark.last_sender
        self.tunnel = bookmark.tunnel.copy() if bookmark.tunnel else None
        self._ended_key_log, self._label, self._request = [], "", b""

    def connect(self) -> bool:
        for address in self._addresses:
            if connection := connect(address, self.own_port, self.connect_timeout_s):
                self.connection, self._fd = connection, connection.fd
                self.is_open = self.can_send = True
                self.stream_fd = -1 if self.has_datagrams else connection.fd
                self.side.server = address
                self.poller.register(self._fd, select.POLLIN)
                return True
        return False

    def begin_tls(self) -> None:
        """Send a hello. The rest of the handshake is answered as it is read."""
        if self.connection and not self.has_datagrams:
            number, alpn = len(self.exchanges), self._protocol.alpn
            self.tunnel = begin_tunnel(self.connection.socket, number, alpn)

    def _end_tls(self) -> None:
        if self.tunnel:
            self._ended_key_log += self.tunnel.session.handshake.key_log
            self.tunnel = None

    def disconnect(self) -> None:
        if self.tunnel:
            self._end_tls()
        self._label = ""  # or the next greeting could pass for the reply to an upgrade
        if self.connection:
            if self.is_open:
                self.poller.unregister(self._fd)
            self.connection.close()
            self.connection, self._fd, self.stream_fd = None, -1, -1
            self.is_open = self.can_send = False

    def half_close(self) -> None:
        if self.connection:
            if self.tunnel:
                self.tunnel.close()
                flush(self.tunnel, self.connection.socket)
            self.connection.half_close()
            self.can_send = False

    def close(self) -> None:
        self.side.close()
        self.disconnect()

    def begin_anew(self) -> None:
        """Be another client, which for datagrams takes another port."""
        self._ended_key_log += self.dialogue.key_log()
        self.dialogue = self._protocol.start()
        self.own_port = max(0, self.own_port - 1)
        self._last_sender = 0

    def prepare(self, message: Message) -> tuple[str, bytes]:
        """A request's label and bytes, with the side channels open that it asks for."""
        if message.has_echoes:
            message = message.with_echoes([each.received for each in self.exchanges])
        self._label, data = self.dialogue.send(message)
        plain = self._request = self.dialogue.readable(data)
        if self.tunnel:
            self.tunnel.write(data)
            data = self.tunnel.take_outgoing()
        self._plain_request = None if plain is data else plain
        if self.dialogue.side_requests:
            self._open_side_channels()
        return self._label, data

    def send(self, data: bytes) -> int:
        """How many bytes went. Raises OSError if none could."""
        if self.connection is None:
            raise BrokenPipeError
        to_port = self._last_sender if self.dialogue.answers_last_sender else 0
        return self.connection.send(data, to_port)

    def record(self, label: str, sent: bytes) -> None:
        """End an exchange, with all that has come since the last one."""
        self._states += self.dialogue.pause(not self.is_open)
        if self._plain_request is not None:
            sent, self._plain_request = self._plain_request, None
        self.exchanges.append(Exchange(label, sent, self._received, tuple(self._states)))
        self._received = b""
        self._states.clear()

    def take_received(self) -> tuple[bytes, list[State]]:
        """What has come since the last exchange, which will then be in no later one."""
        if not (self._received or self._states):
            return b"", []
        taken = self._received, self._states + self.dialogue.pause(not self.is_open)
        self._received, self._states = b"", []
        return taken

    def read_waiting(self) -> bool:
        """Read all that has come. True if that may have given the server more to do."""
        woken = False
        for _ in range(_MAX_READS):
            if not (ready := [fd for fd, _ in self.poller.poll(0) if fd != self.foreign_fd]):
                return woken
            for fd in ready:
                woken |= self.on_readable(fd)
        return True

    def on_readable(self, fd: int) -> bool:
        """Read what the poller has reported. True if that may have given the server more to do."""
        if fd == self._fd and self.connection:
            try:
                reply = self.connection.receive()
            except EOFError:
                self._note_end()
                return False
        elif self.has_datagrams and self.side.takes_replies(fd):
            reply = self.side.receive(fd)
        else:
            self.side.on_readable(fd)
            return True
        if reply is None:
            return False
        data, self._last_sender = reply
        return self.take_reply(data)

    def take_reply(self, data: bytes) -> bool:
        """Take what was read. True if that may have given the server more to do."""
        has_answered = self._take_protected(self.tunnel, data) if self.tunnel else self._take(data)
        if self.dialogue.side_requests:
            self._open_side_channels()
            return True
        # A Unix socket's queue is full after a few datagrams, however short.
        is_queued = self.has_datagrams and not self._last_sender
        return has_answered or is_queued or len(data) >= UNBLOCKING_BYTES

    def _take(self, data: bytes) -> bool:
        """Hand a reply to the dialogue. True if the client has sent something in return."""
        if self._protocol.is_in_tls and not self.tunnel:
            self._show(NOT_TLS + data)
            return False
        states = self.dialogue.receive(data)
        self._show(self.dialogue.readable(data))
        self._states += states
        del self._states[_KEPT_STATES - 1 : -1]
        self.side.carries_tls = self.dialogue.protects_side_channels
        if states and (self._label, states[-1]) in self._protocol.tls_upgrades and not self.tunnel:
            self.begin_tls()
            return True
        return False

    def _take_protected(self, tunnel: "Tunnel", data: bytes) -> bool:
        if plain := tunnel.read(data):
            self._take(plain)
        self._show(tunnel.trouble)
        if tunnel.is_closed:
            tunnel.close()
            self._end_tls()
            # Only an upgraded connection may go on in the plain, as after FTP's CCC.
            if self._protocol.is_in_tls:
                self._note_end()
        return self.connection is not None and flush(tunnel, self.connection.socket)

    def _note_end(self) -> None:
        self.is_open = self.can_send = False
        self.stream_fd = -1
        self.poller.unregister(self._fd)

    def _show(self, data: bytes) -> None:
        if len(self._received) < _KEPT_REPLY_BYTES:
            self._received += data

    def _open_side_channels(self) -> None:
        self.side.open(self.dialogue.side_requests)
        self.dialogue.side_requests.clear()
