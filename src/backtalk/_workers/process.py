"""Running a job in a worker process, and following it from the user's process."""

import io
import os
import pickle
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from enum import Enum
from functools import cache
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar, cast

from backtalk._model.errors import SetupError
from backtalk._model.events import Event
from backtalk._model.settings.target import Target
from backtalk._target.coverage import block_cache

if TYPE_CHECKING:
    from backtalk._campaign.job import Job


_OWN_PACKAGES = tuple(
    f"backtalk.{name}."
    for name in ("_model", "_target", "_triage", "_campaign", "_workers", "_report.coverage")
)
_OTHER_TYPES = {
    "builtins": ("RuntimeError", "bytearray"),
    "collections": ("Counter",),
    "pathlib": ("PosixPath",),
    "pathlib._local": ("PosixPath",),  # its place in Python 3.13
}

Result = TypeVar("Result")

_POLL_S = 0.1
TIME_TO_STOP_S = 3.0


@dataclass(frozen=True)
class Assignment:
    target: Target
    environment: dict[str, str]
    import_path: list[str]
    leave_out: Path | None
    """A folder that is never copied into the sandbox."""


@dataclass(frozen=True)
class Done:
    result: object


@dataclass(frozen=True)
class Failed:
    error: Exception


def receive(connection: Connection) -> Any:  # noqa: ANN401
    while True:
        message = _Unpickler(io.BytesIO(connection.recv_bytes())).load()
        if not isinstance(message, block_cache.CacheEntry):
            return message
        block_cache.store(message)  # another message always follows at once


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return _stand_in_for(module, name)


@cache
def _stand_in_for(module: str, name: str) -> type:
    """A class that only makes instances of the named one, which a pickle could otherwise alter."""
    is_listed = name in _OTHER_TYPES.get(module, ())
    may_import = is_listed or module.startswith(_OWN_PACKAGES)
    real: Any = vars(import_module(module)).get(name) if may_import else None
    if not (is_listed or (_is_record(real) and real.__module__ == module)):
        raise SetupError(
            f"The worker sent a {module}.{name}, which is not data that backtalk knows.",
            "If the campaign is someone else's, its Python tried to leave the sandbox: delete it.",
        )

    skips_init = is_dataclass(real)

    def new(_: type, *arguments: object) -> object:
        return real.__new__(real, *arguments) if skips_init else real(*arguments)

    return type(name, (), {"__new__": new})


def _is_record(kind: object) -> bool:
    return isinstance(kind, type) and (is_dataclass(kind) or issubclass(kind, Enum | tuple))


class Interrupted(Exception):
    """The job was asked to stop, and was ended before it had a result."""


def run_job(
    target: Target,
    job: "Job[Result]",
    on_event: Callable[[Event], None],
    should_stop: Callable[[], bool] = lambda: False,
    leave_out: Path | None = None,
    descriptors: Sequence[int] = (),
) -> Result:
    """When this returns or raises, the worker and its server are gone.

    The job, and not the server, has the `descriptors` under the same numbers.
    """
    watchdog, connection = start_worker(descriptors)
    try:
        with connection:
            with suppress(ConnectionError):  # it has failed already, and says why below
                connection.send(assignment_for(target, leave_out))
                connection.send(job)
            return cast(Result, _follow(connection, on_event, should_stop))
    finally:
        watchdog.wait()


def start_worker(descriptors: Sequence[int] = ()) -> tuple["subprocess.Popen[bytes]", Connection]:
    """The worker waits for an assignment and a job, and ends when the connection closes."""
    ours, theirs = socket.socketpair()
    with theirs:
        watchdog = subprocess.Popen(
            [sys.executable, "-P", "-m", "backtalk._workers.main", str(theirs.fileno())],
            pass_fds=[theirs.fileno(), *descriptors],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            # Namespaces need a single thread, and tasks that are not the server's would confuse.
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
            # Out of reach of Ctrl-C, so that it can finish its report and clean up.
            start_new_session=True,
        )
    return watchdog, Connection(ours.detach())


def assignment_for(target: Target, leave_out: Path | None) -> Assignment:
    return Assignment(target, dict(os.environ), sys.path, leave_out)


def _follow(
    connection: Connection, on_event: Callable[[Event], None], should_stop: Callable[[], bool]
) -> object:
    deadline = None
    while deadline is None or monotonic() < deadline:
        if deadline is None and should_stop():
            deadline = monotonic() + TIME_TO_STOP_S
            with suppress(ConnectionError):
                connection.send(None)
        if not connection.poll(_POLL_S):
            continue
        try:
            message = receive(connection)
        except (EOFError, OSError):
            if should_stop():
                break
            raise SetupError(
                "The worker process ended without a word, perhaps killed for lack of memory.",
                "See `dmesg`. A campaign keeps what it had found, and goes on with --resume.",
            ) from None
        if isinstance(message, Done):
            return message.result
        if isinstance(message, Failed):
            raise message.error
        on_event(message)
    raise Interrupted
