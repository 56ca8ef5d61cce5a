"""How the server's processes have ended: whether the service is gone, and with which status.

The service is the server's main process: the oldest one that has the listener open. So it is not
a wrapper script, a daemon's first parent, or a child that serves one connection.
"""

import fcntl
import os
import select
import struct
from contextlib import suppress

from backtalk._target.server.proc.descriptors import open_descriptors
from backtalk._target.server.proc.idleness import Tasks

# Linux 6.15 and later keep a process's wait status for whoever has a pidfd of it.
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 1 << 3
_INFO = struct.Struct("Q52xi")
_MAX_WATCHED = 64


class Service:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._listener = 0
        self.goes_on: bool | None = None
        """Whether it outlives a client, once that is known. If not, its exits are no failures."""
        self.follow(0, is_main=True)

    def begin(self, listener: int) -> None:
        """Call when a new server is ready, with the inode of its listener."""
        self._listener = listener
        processes = list(self._tasks.processes())
        holders = self._holders(processes) if len(processes) > 1 else processes
        self.follow(next(iter(holders or reversed(processes)), 0), is_main=True)

    def follow(self, process: int, is_main: bool) -> None:
        """A fork stands in for the process that was parked, which may be only a worker."""
        self.process, self.is_main = process, is_main
        self._status: int | None = None
        self._has_ended = False

    def recall(self, worker_status: int) -> None:
        """For a case that was played ahead of its turn."""
        self._status, self._has_ended = worker_status, bool(worker_status)
        self.is_main &= not worker_status

    def note_exit(self, process: int, wait_status: int) -> None:
        if process == self.process:
            self._status = os.waitstatus_to_exitcode(wait_status)

    def note_wrapper_exit(self, status: int) -> None:
        """Before Linux 6.15, only a process's parent learns its status, and mostly passes it on."""
        if self._status is None and self._has_ended:
            self._status = status

    def look(self) -> None:
        """Call before backtalk ends any process: only an earlier end is the server's own doing."""
        watched = self._tasks.watched
        if self._status is not None or self.process not in watched:
            processes = list(self._tasks.processes()) if watched else []
            self._has_ended = self.process not in processes and not self._holders(processes)

    @property
    def exit_status(self) -> int:
        """Not 0 if the service has failed. A signal's number is negative."""
        is_failure = self._has_ended and self.is_main and self.goes_on is not False
        return self._status or 0 if is_failure else 0

    @property
    def worker_status(self) -> int:
        """That of a fork whose master is frozen, and so could not react."""
        return self._status or 0 if self._has_ended and not self.is_main else 0

    def _holders(self, processes: list[int]) -> list[int]:
        holders = []
        for process in processes:
            with suppress(OSError):
                if any(each.socket_inode == self._listener for each in open_descriptors(process)):
                    holders.append(process)
        return holders


class Exits:
    def __init__(self) -> None:
        self._processes: dict[int, int] = {}
        self._poller = select.poll()

    def watch(self, task: int) -> None:
        if len(self._processes) < _MAX_WATCHED:
            with suppress(OSError):  # a thread, or gone already
                fd = os.pidfd_open(task)
                self._processes[fd] = task
                self._poller.register(fd, select.POLLIN)

    def take(self) -> list[tuple[int, int]]:
        """Those that have ended since the last call, each with its wait status if that is known."""
        ended = []
        for fd, _ in self._poller.poll(0) if self._processes else ():
            process = self._processes.pop(fd)
            if (status := _status_of_zombie(process) or _status_of_reaped(fd)) is not None:
                ended.append((process, status))
            self._poller.unregister(fd)
            os.close(fd)
        return ended


def _status_of_zombie(process: int) -> int | None:
    try:
        with open(f"/proc/{process}/stat", "rb") as file:
            return int(file.read().split()[-1])
    except (OSError, IndexError):
        return None


def _status_of_reaped(fd: int) -> int | None:
    try:
        answer = fcntl.ioctl(fd, _PIDFD_GET_INFO, _INFO.pack(_PIDFD_INFO_EXIT, 0))
    except OSError:
        return None
    known, status = _INFO.unpack(answer)
    return int(status) if known & _PIDFD_INFO_EXIT else None
