"""Relaying datagrams. A conversation is what one client port sends, until a long silence."""

import asyncio
import re
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from backtalk._model.events import Notice
from backtalk._seeds.proxy.relay import LOOPBACKS, READ_BYTES, Log, Route, bound

_MAX_CLIENTS = 128
_MAX_SERVER_PORTS = 16

Address = tuple[Any, ...]


async def serve(listener: socket.socket, route: Route, idle_s: float) -> None:
    """When it is cancelled, the conversations that are still open are handed over too."""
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
        """For each port that the server speaks from, ours. TFTP answers from a new one."""
        self._log = Log(route, client[1])
        self._silence: asyncio.TimerHandle | None = None

    def to_server(self, data: bytes, port: int) -> None:
        self._pass_on(data, self._upstream, (self._server_host, port), from_client=True)

    def close(self) -> None:
        self._stack.close()
        self._end_conversation()

    def _open(self, host: str, on_datagram: Callable[[bytes, Address], None]) -> socket.socket:
        own = self._stack.enter_context(bound(host, 0, self._route.transport))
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
        log, self._log = self._log, Log(self._route, self._client[1])
        log.finish()


def _watch(
    own: socket.socket, on_datagram: Callable[[bytes, Address], None], stack: ExitStack
) -> None:
    def read() -> None:
        # UDP may lose a datagram, and its users know that.
        with suppress(OSError):
            on_datagram(*own.recvfrom(READ_BYTES))

    loop = asyncio.get_running_loop()
    loop.add_reader(own, read)
    stack.callback(loop.remove_reader, own)


def _server_host(route: Route) -> str:
    """With no connection to be refused, the kernel's tables say which loopback it is on."""
    listening = re.compile(rf"^ *\d+: \w+:{route.server_port:04X} ", re.M)
    for host, table in zip(LOOPBACKS, ("udp", "udp6"), strict=True):
        with suppress(OSError):
            if listening.search(Path("/proc/net", table).read_text()):
                return host
    route.warn_of_no_server()
    return LOOPBACKS[0]
