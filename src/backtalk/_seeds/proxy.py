"""The recording proxy, for TCP and UDP. It listens and forwards on loopback only."""

import asyncio
import errno
import re
import socket
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

from backtalk._model.errors import SetupError
from backtalk._model.events import Notice
from backtalk._model.recording import Boundaries, Event, Recording, Turn
from backtalk._model.settings.target import Transport
from backtalk._seeds.files import MAX_FILE_BYTES
from backtalk._seeds.framing import requests_in
from backtalk._seeds.runs import Timeline, runs_of

_LOOPBACKS = "127.0.0.1", "::1"
_READ_BYTES = 1 << 16
_MAX_REPLY_BYTES = 1 << 20
_MAX_TURNS = 20_000
_POLL_S = 0.05
_RETRY_S = 1
_MAX_CLIENTS = 128
_MAX_SERVER_PORTS = 16

Address = tuple[Any, ...]


class Recorder:
    """Hands on each conversation as it ends, or with `run_gap_s`, each run of a client."""

    def __init__(
        self,
        on_recording: Callable[[Recording], None],
        notify: Callable[[Notice], None],
        run_gap_s: float | None,
    ) -> None:
        self._on_recording, self._notify, self._gap_s = on_recording, notify, run_gap_s
        self._open: set[object] = set()
        self._ended: list[Timeline] = []
        self._last_speaker: object = None

    def is_next_in_order(self, log: object) -> bool:
        """Call whenever a log opens or grows. False if another has since, and that matters."""
        self._open.add(log)
        last, self._last_speaker = self._last_speaker, log
        return last is log or self._gap_s is None

    def end(self, log: object, timeline: Timeline) -> None:
        self._open.discard(log)
        self._last_speaker = None
        if self._gap_s is not None:
            self._ended.append(timeline)
        elif requests_in(timeline.recording.turns):
            self._on_recording(timeline.recording)

    def save_run(self, is_last: bool = False) -> None:
        """If it is over."""
        if self._gap_s is None or self._open or not self._ended:
            return
        if is_last or monotonic() > self._gap_s + max(each.ended_s for each in self._ended):
            ended, self._ended = self._ended, []
            for recording in runs_of(ended, self._gap_s, self._notify):
                self._on_recording(recording)


@dataclass(frozen=True, kw_only=True)
class Route:
    transport: Transport
    server_port: int
    recorder: Recorder
    notify: Callable[[Notice], None]

    def warn_of_no_server(self) -> None:
        place = f"{self.transport.upper()} port {self.server_port}"
        self.notify(Notice(f"Nothing listens on loopback's {place}. Start the server.", True))


class _Log:
    """Records one conversation. Past the size limits it is still relayed, but not recorded."""

    def __init__(self, route: Route, client_port: int) -> None:
        self._route, self._name = route, f"The conversation from port {client_port}"
        self._is_stream = route.transport is Transport.TCP
        self._turns: list[tuple[bool, bytearray, float]] = []
        self._opened_s = monotonic() if self._is_stream else None
        self._client_left: tuple[float, Event] | None = None
        if self._is_stream:
            route.recorder.is_next_in_order(self)
        self._size = 0
        self._is_full = self._has_cut_reply = False

    def add(self, from_client: bool, data: bytes) -> None:
        self._is_full |= self._size > MAX_FILE_BYTES or len(self._turns) > _MAX_TURNS
        if self._is_full:
            return
        goes_on = self._route.recorder.is_next_in_order(self) and self._is_stream
        if not (goes_on and self._turns and self._turns[-1][0] == from_client):
            self._turns.append((from_client, bytearray(), monotonic()))
        said = self._turns[-1][1]
        kept = data if from_client else data[: _MAX_REPLY_BYTES - len(said)]
        said += kept
        self._size += len(kept)
        self._has_cut_reply |= len(kept) < len(data)

    def note_client_leaving(self, how: Event) -> None:
        self._client_left = monotonic(), how

    def finish(self) -> None:
        if not (self._is_stream or self._turns):
            return
        route = self._route
        opened_s = self._opened_s or self._turns[0][2]
        ended_s = monotonic() if self._is_stream else self._turns[-1][2]
        if self._is_full:
            del self._turns[-1]
            route.notify(Notice(f"{self._name} is too long; only its start is kept.", True))
        if self._has_cut_reply:
            kept = f"{_MAX_REPLY_BYTES >> 20} MiB"
            route.notify(Notice(f"{self._name} has long replies; {kept} of each is kept.", True))
        timed = [(at, Turn(from_client, bytes(data))) for from_client, data, at in self._turns]
        turns = tuple(turn for _, turn in timed)
        boundaries = Boundaries.STREAM if self._is_stream else Boundaries.REQUESTS
        recording = Recording(self._name, turns, boundaries, route.transport, route.server_port)
        route.recorder.end(self, Timeline(recording, opened_s, timed, self._client_left, ended_s))


def _new_socket(host: str, transport: Transport) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    kind = socket.SOCK_STREAM if transport is Transport.TCP else socket.SOCK_DGRAM
    return socket.socket(family, kind | socket.SOCK_NONBLOCK)


def _bound(host: str, port: int, transport: Transport) -> socket.socket:
    own = _new_socket(host, transport)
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
    """Listen on IPv4's and IPv6's loopback, as `localhost` may be either. Port 0 picks any."""
    found: list[socket.socket] = []
    for host in _LOOPBACKS:
        try:
            found.append(_bound(host, found[0].getsockname()[1] if found else port, transport))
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


def run_proxy(
    listeners: Sequence[socket.socket], route: Route, idle_s: float, should_stop: Callable[[], bool]
) -> None:
    """When it stops, the conversations that are still open are recorded too."""

    async def run() -> None:
        is_tcp = route.transport is Transport.TCP
        serve = _serve_tcp if is_tcp else partial(_serve_udp, idle_s=idle_s)
        async with asyncio.TaskGroup() as group:
            relays = [group.create_task(serve(each, route)) for each in listeners]
            while not should_stop():
                await asyncio.sleep(_POLL_S)
                route.recorder.save_run()
            # What a client sent just before is still taken in.
            await asyncio.sleep(_POLL_S)
            for relay in relays:
                relay.cancel()

    asyncio.run(run())
    route.recorder.save_run(is_last=True)


async def _serve_tcp(listener: socket.socket, route: Route) -> None:
    loop = asyncio.get_running_loop()
    async with asyncio.TaskGroup() as conversations:
        while True:
            try:
                client, address = await loop.sock_accept(listener)
            except OSError as error:
                route.notify(Notice(f"Cannot accept a client yet: {error.strerror}.", warning=True))
                await asyncio.sleep(_RETRY_S)
            else:
                conversations.create_task(_relay(client, _Log(route, address[1]), route))


async def _relay(client: socket.socket, log: _Log, route: Route) -> None:
    try:
        with client:
            if server := await _connected(route):
                with server:
                    async with asyncio.TaskGroup() as directions:
                        directions.create_task(_pump(client, server, log, from_client=True))
                        directions.create_task(_pump(server, client, log, from_client=False))
    finally:
        log.finish()


async def _connected(route: Route) -> socket.socket | None:
    for host in _LOOPBACKS:
        with suppress(OSError):
            server = _new_socket(host, route.transport)
            try:
                await asyncio.get_running_loop().sock_connect(server, (host, route.server_port))
            except BaseException:
                server.close()
                raise
            return server
    route.warn_of_no_server()
    return None


async def _pump(source: socket.socket, sink: socket.socket, log: _Log, from_client: bool) -> None:
    """Copy one direction, then half-close it: the sender may still be waiting for an answer."""
    loop = asyncio.get_running_loop()
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := await _received(source, log, from_client):
            log.add(from_client, data)
            await loop.sock_sendall(sink, data)
            # Neither call waits while its socket is ready, so a download would hold up all else.
            await asyncio.sleep(0)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


async def _received(source: socket.socket, log: _Log, from_client: bool) -> bytes:
    try:
        data, how = await asyncio.get_running_loop().sock_recv(source, _READ_BYTES), Event.CLOSE
    except ConnectionResetError:
        data, how = b"", Event.RESET
    if from_client and not data:
        log.note_client_leaving(how)
    return data


async def _serve_udp(listener: socket.socket, route: Route, idle_s: float) -> None:
    """A UDP conversation is what one client port sends, until a long silence."""
    sessions: dict[Address, _Session] = {}

    def on_request(data: bytes, client: Address) -> None:
        try:
            session = sessions.pop(client, None) or _Session(listener, client, route, idle_s)
        except OSError as error:
            route.notify(Notice(f"Dropped a datagram: {error.strerror}.", warning=True))
            return
        sessions[client] = session
        session.to_server(data, route.server_port)
        if len(sessions) > _MAX_CLIENTS:
            sessions.pop(next(iter(sessions))).close()

    with ExitStack() as stack:
        _watch(listener, on_request, stack)
        try:
            await asyncio.Future()
        finally:
            for session in sessions.values():
                session.close()


class _Session:
    """One client's sockets. They outlive a silence, so that the server sees no change of port."""

    def __init__(
        self, listener: socket.socket, client: Address, route: Route, idle_s: float
    ) -> None:
        self._client, self._route, self._idle_s = client, route, idle_s
        self._own_host = listener.getsockname()[0]
        self._server_host = _server_host(route)
        self._stack = ExitStack()
        self._upstream = self._open(self._server_host, self._on_reply)
        self._stand_ins = {route.server_port: listener}
        """Our socket for each port that the server sends from. TFTP answers from a new port."""
        self._log = _Log(route, client[1])
        self._silence: asyncio.TimerHandle | None = None

    def to_server(self, data: bytes, port: int) -> None:
        self._pass_on(data, self._upstream, (self._server_host, port), from_client=True)

    def close(self) -> None:
        self._stack.close()
        self._end_conversation()

    def _open(self, host: str, on_datagram: Callable[[bytes, Address], None]) -> socket.socket:
        own = self._stack.enter_context(_bound(host, 0, self._route.transport))
        _watch(own, on_datagram, self._stack)
        return own

    def _on_reply(self, data: bytes, sender: Address) -> None:
        port = sender[1]

        def on_request(request: bytes, client: Address) -> None:
            if client == self._client:
                self.to_server(request, port)

        if port not in self._stand_ins and len(self._stand_ins) < _MAX_SERVER_PORTS:
            self._stand_ins[port] = self._open(self._own_host, on_request)
        if port in self._stand_ins:
            self._pass_on(data, self._stand_ins[port], self._client, from_client=False)

    def _pass_on(self, data: bytes, own: socket.socket, to: Address, from_client: bool) -> None:
        self._log.add(from_client, data)
        if self._silence:
            self._silence.cancel()
        self._silence = asyncio.get_running_loop().call_later(self._idle_s, self._end_conversation)
        own.sendto(data, to)

    def _end_conversation(self) -> None:
        if self._silence:
            self._silence.cancel()
        log, self._log = self._log, _Log(self._route, self._client[1])
        log.finish()


def _watch(
    own: socket.socket, on_datagram: Callable[[bytes, Address], None], stack: ExitStack
) -> None:
    def read() -> None:
        # UDP may lose a datagram, and its users know that.
        with suppress(OSError):
            on_datagram(*own.recvfrom(_READ_BYTES))

    loop = asyncio.get_running_loop()
    loop.add_reader(own, read)
    stack.callback(loop.remove_reader, own)


def _server_host(route: Route) -> str:
    """The loopback that the server is on. UDP refuses no connection, so ask the kernel's tables."""
    listening = re.compile(rf"^ *\d+: \w+:{route.server_port:04X} ", re.M)
    for host, table in zip(_LOOPBACKS, ("udp", "udp6"), strict=True):
        with suppress(OSError):
            if listening.search(Path("/proc/net", table).read_text()):
                return host
    route.warn_of_no_server()
    return _LOOPBACKS[0]
