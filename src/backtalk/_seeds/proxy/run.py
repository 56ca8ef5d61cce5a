"""Running the relays until the user has had enough."""

import asyncio
import socket
from collections.abc import Callable, Sequence

from backtalk._model.settings.target import Transport
from backtalk._seeds.proxy import tcp, udp
from backtalk._seeds.proxy.relay import Route

_POLL_S = 0.05


def run_proxy(
    listeners: Sequence[socket.socket], route: Route, idle_s: float, should_stop: Callable[[], bool]
) -> None:
    async def run() -> None:
        async with asyncio.TaskGroup() as group:
            relays = [
                group.create_task(
                    tcp.serve(each, route)
                    if route.transport is Transport.TCP
                    else udp.serve(each, route, idle_s)
                )
                for each in listeners
            ]
            while not should_stop():
                await asyncio.sleep(_POLL_S)
            # What a client sent just before is still taken in.
            await asyncio.sleep(_POLL_S)
            for relay in relays:
                relay.cancel()

    asyncio.run(run())
