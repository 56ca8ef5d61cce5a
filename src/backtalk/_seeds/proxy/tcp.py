"""Relaying TCP connections."""

import asyncio
import socket
from contextlib import suppress

from backtalk._model.events import Notice
from backtalk._seeds.proxy.relay import LOOPBACKS, READ_BYTES, Log, Route, new_socket

_RETRY_S = 1


async def serve(listener: socket.socket, route: Route) -> None:
    """When it is cancelled, the conversations that are still open are handed over too."""
    loop = asyncio.get_running_loop()
    async with asyncio.TaskGroup() as conversations:
        while True:
            try:
                client, address = await loop.sock_accept(listener)
            except OSError as error:
                route.notify(Notice(f"A client has to wait: {error.strerror}.", warning=True))
                await asyncio.sleep(_RETRY_S)
            else:
                conversations.create_task(_relay(client, Log(route, address[1]), route))


async def _relay(client: socket.socket, log: Log, route: Route) -> None:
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
    for host in LOOPBACKS:
        with suppress(OSError):
            server = new_socket(host, route.transport)
            try:
                await asyncio.get_running_loop().sock_connect(server, (host, route.server_port))
            except BaseException:
                server.close()
                raise
            return server
    route.warn_of_no_server()
    return None


async def _pump(source: socket.socket, sink: socket.socket, log: Log, from_client: bool) -> None:
    """One side may finish speaking and still wait for the answer."""
    loop = asyncio.get_running_loop()
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := await loop.sock_recv(source, READ_BYTES):
            log.add(from_client, data)
            await loop.sock_sendall(sink, data)
            # Neither call waits while its socket is ready, so a download would hold up all else.
            await asyncio.sleep(0)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
