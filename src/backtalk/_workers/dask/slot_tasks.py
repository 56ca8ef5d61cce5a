"""Calling a function on one Dask worker, as a task."""

import asyncio
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, cast
from uuid import uuid4

from distributed import Client, KilledWorker

Result = TypeVar("Result")

_RETRY_S = 1.0


class _Call:
    """Unpickling it makes the call."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return self._call


def pickled_once(value: Result) -> Result:
    """A stand-in that costs only a copy to send, however often, and arrives as the value."""
    return cast(Result, _Call(pickle.loads, pickle.dumps(value)))


async def call_on(
    client: Client, worker: str, function: Callable[..., Result], *arguments: object
) -> Result:
    """It is tried until it is cancelled, so it may run twice. Raises what the function raises.

    Dask sees only bytes and `pickle.loads`. So the scheduler needs no backtalk, and a worker that
    lacks it fails with an ImportError that comes back here.
    """
    request = pickle.dumps(_Call(pickle.dumps, _Call(function, *arguments)))
    while (answer := await _attempt(client, worker, request)) is None:
        await asyncio.sleep(_RETRY_S)
    return cast(Result, pickle.loads(answer))


async def _attempt(client: Client, worker: str, request: bytes) -> bytes | None:
    """None if the task or its result was lost on the way."""
    if client.status != "running":
        return None
    key = f"backtalk-{uuid4().hex}"
    future = client.submit(pickle.loads, request, key=key, workers=[worker])
    try:
        error = await future.exception()
        if error and not isinstance(error, KilledWorker):
            raise error
        if future.status != "finished" or not client.scheduler:
            return None
        with suppress(OSError):
            # Not `future.result()`: Dask fetches those in batches, and a host that is cut off
            # would hold up every other in its batch.
            response = await client.scheduler.gather(keys=[key])
            return cast(bytes | None, response.get("data", {}).get(key))
        return None
    finally:
        future.release()
