"""Noticing a case that eats memory or tasks or locks the server up, and sampling a hang's stack."""

import signal
import time
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from backtalk._model.outcome import Ending, Frame
from backtalk._model.settings.target import Transport
from backtalk._target.client.connection import Connection
from backtalk._target.sandbox import libc
from backtalk._target.server.proc.descriptors import open_descriptors
from backtalk._target.server.proc.idleness import BUSY, Activity, Stopwatch, Task
from backtalk._target.server.proc.sockets import find_waiter, is_neglected, server_ends, sockets_at
from backtalk._target.server.process import ServerProcess, has_preload

# No kernel hands out pages faster, so a short case needs no look at its memory.
_FASTEST_GROWTH_MB_PER_S = 20_000

_SAMPLE, _SAMPLE_AFTER_RETURNS = 0x6274, 0x6275
_SAMPLED = -1
_PLAIN_SAMPLES = 8
_PAUSE_S = 0.0002
# Of the timeout. A function that has not returned by then is taken to hold the loop.
_SHARE_FOR_RETURNS = 0.1


class CaseLimits:
    """The limits on memory and tasks. Make one when the case begins."""

    def __init__(self, server: ServerProcess) -> None:
        self._server = server
        self._max_tasks = len(server.tasks.watched) + server.target.max_tasks
        self._first_look_s = server.target.max_memory_mb / _FASTEST_GROWTH_MB_PER_S
        self.begin_anew()

    def begin_anew(self) -> None:
        """For another case that starts with the same tasks."""
        self.next_look = monotonic() + self._first_look_s

    def exceeded(self, activity: Activity) -> Ending | None:
        """Call after each scan."""
        server = self._server
        if activity is BUSY:  # so the scan has stopped short of looking for new tasks
            server.tasks.discover()
        if len(server.tasks.watched) > self._max_tasks:
            return Ending.TOO_MANY_TASKS
        if (now := monotonic()) >= self.next_look:
            left_mb = server.target.max_memory_mb - server.baseline.growth_mb()
            if left_mb < 0:
                return Ending.OUT_OF_MEMORY
            self.next_look = now + left_mb / _FASTEST_GROWTH_MB_PER_S
        return None


def abandoned_sockets(server: ServerProcess, connection: Connection) -> set[int]:
    """The server's end of the connection, if it is locked up and no task waits on that."""
    if not server.baseline.is_locked_up():
        return set()
    try:
        is_stream = connection.address.transport is Transport.TCP
        ends = server_ends(connection) if is_stream else sockets_at(connection.address)
        return set() if find_waiter(server.tasks.processes(), ends) else ends
    except OSError:
        return set()


def is_still_locked_up(server: ServerProcess, abandoned: set[int] | None) -> bool:
    """Call once the client has left, with the sockets that were abandoned before, if any."""
    if not abandoned:  # with no reply due, only a lock that keeps it from its work counts
        return server.baseline.is_locked_up(only_by_lock=True) and (
            is_neglected(server.addresses[0]) or not server.awaits_clients()
        )
    try:
        return server.baseline.is_locked_up() and any(
            each.socket_inode in abandoned
            for process in server.tasks.processes()
            for each in open_descriptors(process)
        )
    except OSError:
        return False


def sample_stacks(
    server: ServerProcess, read_replies: Callable[[], object]
) -> list[tuple[Frame, ...]]:
    """The server is not to be trusted after this, and its crash record is spoilt."""
    tasks, stacks = server.tasks.watched.values(), []
    task = max(tasks, key=lambda each: (each.activity() is BUSY, each.cpu_s()), default=None)
    longest_s = _SHARE_FOR_RETURNS * server.timeout_s
    with suppress(OSError):
        if task is None or not _takes_orders(task):
            return []
        for order in (*[_SAMPLE] * _PLAIN_SAMPLES, _SAMPLE_AFTER_RETURNS):
            server.memory.control.crash.signal = 0
            libc.queue_signal(task.status("Tgid"), task.id, signal.SIGTRAP, 0, (order, 0))
            stopwatch = Stopwatch(server.tasks)
            while stopwatch.total_s < longest_s:
                time.sleep(_PAUSE_S)
                read_replies()  # or a loop that writes would block
                stopwatch.note(task.activity())
                if order == _SAMPLE and server.memory.has_crash:
                    break
            sample = server.memory.crash()
            if sample is None or sample.signal != _SAMPLED:
                break
            stacks.append(sample.frames)
    return stacks


def _takes_orders(task: Task) -> bool:
    """A debugger would take the signal for the fault."""
    return has_preload(task.id) and task.catches(signal.SIGTRAP) and not task.status("TracerPid")
