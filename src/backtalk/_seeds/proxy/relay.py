"""What the TCP and UDP relays share: loopback sockets, and the log of what passes."""

import errno
import socket
from collections.abc import Callable
from dataclasses import dataclass

from backtalk._model.errors import SetupError
from backtalk._model.events import Notice
from backtalk._model.recording import Boundaries, Recording, Turn
from backtalk._model.settings.target import Transport
from backtalk._seeds.files import MAX_FILE_BYTES

LOOPBACKS = "127.0.0.1", "::1"
READ_BYTES = 1 << 16
_MAX_REPLY_BYTES = 1 << 20
_MAX_TURNS = 20_000


@dataclass(frozen=True, kw_only=True)
class Route:
    transport: Transport
    server_port: int
    on_recording: Callable[[Recording], None]
    notify: Callable[[Notice], None]

    def warn_of_no_server(self) -> None:
        place = f"{self.transport.upper()} port {self.server_port}"
        self.notify(Notice(f"Nothing listens on loopback's {place}. Start the server.", True))


class Log:
    """Past its limits a conversation is still relayed, but no longer kept."""

    def __init__(self, route: Route, client_port: int) -> None:
        self._route, self._name = route, f"The conversation from port {client_port}"
        self._is_stream = route.transport is Transport.TCP
        self._turns: list[tuple[bool, bytearray]] = []
        self._size = 0
        self._is_full = self._has_cut_reply = False

    def add(self, from_client: bool, data: bytes) -> None:
        self._is_full |= self._size > MAX_FILE_BYTES or len(self._turns) > _MAX_TURNS
        if self._is_full:
            return
        if not (self._is_stream and self._turns and self._turns[-1][0] == from_client):
            self._turns.append((from_client, bytearray()))
        said = self._turns[-1][1]
        kept = data if from_client else data[: _MAX_REPLY_BYTES - len(said)]
        said += kept
        self._size += len(kept)
        self._has_cut_reply |= len(kept) < len(data)

    def finish(self) -> None:
        route = self._route
        if self._is_full:
            del self._turns[-1]
            route.notify(Notice(f"{self._name} is too long; only its start is kept.", True))
        if self._has_cut_reply:
            kept = f"{_MAX_REPLY_BYTES >> 20} MiB"
            route.notify(Notice(f"{self._name} has long replies; {kept} of each is kept.", True))
        turns = tuple(Turn(from_client, bytes(data)) for from_client, data in self._turns)
        if any(turn.from_client for turn in turns):
            boundaries = Boundaries.STREAM if self._is_stream else Boundaries.REQUESTS
            route.on_recording(
                Recording(self._name, turns, boundaries, route.transport, route.server_port)
            )


def new_socket(host: str, transport: Transport) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    kind = socket.SOCK_STREAM if transport is Transport.TCP else socket.SOCK_DGRAM
    return socket.socket(family, kind | socket.SOCK_NONBLOCK)


def bound(host: str, port: int, transport: Transport) -> socket.socket:
    own = new_socket(host, transport)
    try:
        if transport is Transport.TCP:
            own.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        own.bind((host, port))
        if transport is Transport.TCP:
            own.listen(socket.SOMAXCONN)
    except OSError:
        own.close()
        raise
    return own


def listeners(port: int, transport: Transport) -> list[socket.socket]:
    """On both loopbacks where there are two, as `localhost` may be either. Port 0 is any."""
    found: list[socket.socket] = []
    for host in LOOPBACKS:
        try:
            found.append(bound(host, found[0].getsockname()[1] if found else port, transport))
        except OSError as error:
            if found and not (port and error.errno == errno.EADDRINUSE):
                break
            for each in found:
                each.close()
            raise SetupError(
                f"Cannot listen on {transport.upper()} port {port}: {error.strerror}.",
                "Give --listen a free port above 1023, or leave it out to have one chosen.",
            ) from None
    return found
