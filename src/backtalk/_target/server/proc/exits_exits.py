"""How processes ended that are not the worker's children, and that their own parents reap."""

import fcntl
import os
import select
import struct
from contextlib import suppress

# Linux 6.15 and later keep a process's wait status for whoever has a pidfd of it.
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 1 << 3
_INFO = struct.Struct("Q52xi")
_MAX_WATCHED = 64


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
