"""A process's open descriptors: what it waits on, and what each fork of it must put right."""

import os
import re
import stat
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from backtalk._model.settings.target import Transport
from backtalk._target.sandbox.libc import IS_ARM
from backtalk._target.server.proc import syscalls
from backtalk._target.server.proc.idleness import BlockedCall, Task, Tasks

_EPOLL = "anon_inode:[eventpoll]"
_EPOLL_ITEM = re.compile(r"^tfd:\s*(\d+)\s+events:\s*(\w+)\s+data:\s*(\w+)", re.M)
_REPAIR = struct.Struct("iiQQ")
_MAX_POLLED = 1 << 14

# Which argument is the path, for `open`, `creat`, `openat` and `openat2`.
_PATH_ARGUMENTS = {56: 1, 437: 1} if IS_ARM else {2: 0, 85: 0, 257: 1, 437: 1}
_PATH_BYTES = 4096


class Descriptor(NamedTuple):
    fd: int
    name: str
    status: os.stat_result

    @property
    def socket_inode(self) -> int | None:
        return self.status.st_ino if stat.S_ISSOCK(self.status.st_mode) else None


class _Repair(IntEnum):
    """As in native/preload/fork_server/restore.h."""

    OFFSET = 1
    FLAGS = 2
    BACKLOG = 3
    QUEUE = 4
    TIMER = 5
    CONNECTION = 6
    EPOLL = 7
    EPOLL_ITEM = 8
    EPOLL_DONE = 9
    DATAGRAMS = 10
    SHARED_MAP = 11


def open_descriptors(process: int) -> list[Descriptor]:
    """Raises OSError if the process is gone, or hides them."""
    descriptors = []
    for fd in os.listdir(f"/proc/{process}/fd"):
        path = f"/proc/{process}/fd/{fd}"
        with suppress(FileNotFoundError):
            descriptors.append(Descriptor(int(fd), os.readlink(path), os.stat(path)))
    return descriptors


def held_files(process: int, descriptors: list[Descriptor]) -> list[os.stat_result]:
    folders = [os.stat(f"/proc/{process}/{name}") for name in ("cwd", "root")]
    return folders + [each.status for each in descriptors]


def awaited_descriptors(task: int, call: BlockedCall, descriptors: list[Descriptor]) -> set[int]:
    """With those inside epoll sets, since a library may give its set to the program's own loop."""
    awaited = _given_descriptors(task, call)
    unread = {each.fd for each in descriptors if each.name == _EPOLL}
    while sets := unread & awaited:
        unread -= sets
        awaited |= {int(item[0]) for fd in sets for item in _EPOLL_ITEM.findall(_details(task, fd))}
    return awaited


def _given_descriptors(task: int, call: BlockedCall) -> set[int]:
    first, second = call.arguments[:2]
    if call.number in syscalls.ON_ONE_DESCRIPTOR or call.number in syscalls.EPOLL_WAITS:
        return {first}
    if call.number in syscalls.POLLS:
        polled = _read_memory(task, first, 8 * min(second, _MAX_POLLED))
        return {fd for (fd,) in struct.iter_unpack("i4x", polled)}
    if call.number in syscalls.SELECTS and second:
        count = min(first, _MAX_POLLED)
        bits = int.from_bytes(_read_memory(task, second, (count + 7) // 8), "little")
        return {fd for fd in range(count) if bits >> fd & 1}
    return set()


def _read_memory(task: int, address: int, size: int) -> bytes:
    with open(f"/proc/{task}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address)


def _details(process: int, fd: int) -> str:
    with open(f"/proc/{process}/fdinfo/{fd}", "rb", buffering=0) as file:
        return file.read().decode()


def shared_map_repair(start: int, end: int) -> bytes:
    return _REPAIR.pack(_Repair.SHARED_MAP, -1, start, end - start)


def plan_repairs(
    process: int,
    descriptors: list[Descriptor],
    listeners: Mapping[int, Transport],
    connection: int | None,
) -> list[bytes]:
    """Sockets are given by inode. Epoll sets come last, as they must watch the new connection."""
    repairs: list[tuple[_Repair, int, int, int]] = []
    for fd, name, status in descriptors:
        details = _details(process, fd)
        fields = details.split()
        offset, flags = int(fields[1]), int(fields[3], 8)
        close_on_exec = bool(flags & os.O_CLOEXEC)
        is_socket = stat.S_ISSOCK(status.st_mode)
        if is_socket and status.st_ino == connection:
            repairs.append((_Repair.CONNECTION, fd, close_on_exec, 0))
        elif name == _EPOLL:
            repairs.append((_Repair.EPOLL, fd, close_on_exec, 0))
            for watched, events, data in _EPOLL_ITEM.findall(details):
                item = int(watched) << 32 | int(events, 16)
                repairs.append((_Repair.EPOLL_ITEM, fd, item, int(data, 16)))
            repairs.append((_Repair.EPOLL_DONE, fd, 0, 0))
        elif name == "anon_inode:[timerfd]":
            repairs.append((_Repair.TIMER, fd, 0, 0))
        elif not flags & os.O_PATH:
            repairs.append((_Repair.FLAGS, fd, flags, 0))
            readable = flags & os.O_ACCMODE != os.O_WRONLY
            if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
                repairs.append((_Repair.OFFSET, fd, offset, 0))
            elif is_socket and status.st_ino in listeners:
                is_stream = listeners[status.st_ino] is Transport.TCP
                repairs.append((_Repair.BACKLOG if is_stream else _Repair.DATAGRAMS, fd, 0, 0))
            elif readable and not stat.S_ISCHR(status.st_mode):
                repairs.append((_Repair.QUEUE, fd, 0, 0))
    repairs.sort(key=lambda repair: repair[0])
    return [_REPAIR.pack(*repair) for repair in repairs]


def pipes_in_use(tasks: Tasks) -> Iterator[str]:
    """The named pipes that the server is stuck opening, or has open in a read-only folder."""
    for process, threads in tasks.processes().items():
        with suppress(OSError):  # it has ended, or is hidden
            for link in Path(f"/proc/{process}/fd").iterdir():
                if link.is_fifo() and os.statvfs(link).f_flag & os.ST_RDONLY:
                    yield os.readlink(link)
            yield from filter(None, map(_path_being_opened, threads))


def _path_being_opened(task: Task) -> str | None:
    call = task.blocked_call()
    if call is None or (index := _PATH_ARGUMENTS.get(call.number)) is None:
        return None
    with open(f"/proc/{task.id}/mem", "rb", buffering=0) as memory:
        text = os.pread(memory.fileno(), _PATH_BYTES, call.arguments[index])
    path = os.fsdecode(text.partition(b"\0")[0])
    # AT_FDCWD is negative, and so has the top bit of an int.
    has_folder = index and not call.arguments[0] & 1 << 31
    base = f"fd/{call.arguments[0]}" if has_folder else "cwd"
    base = "root" if os.path.isabs(path) else base
    return os.path.normpath(Path(os.readlink(f"/proc/{task.id}/{base}"), path.lstrip("/")))
