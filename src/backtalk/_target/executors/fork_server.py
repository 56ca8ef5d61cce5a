"""Turning a blocked server into a fork server, and following its children from case to case."""

import ctypes
import errno
import os
import re
import secrets
import signal
import socket
import stat
import struct
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from backtalk._target.sandbox import libc
from backtalk._target.server.environment import PRELOAD_SIGNAL
from backtalk._target.server.proc.descriptors import (
    Descriptor,
    held_files,
    plan_repairs,
    shared_map_repair,
)
from backtalk._target.server.proc.idleness import GONE, Stopwatch, Task
from backtalk._target.server.proc.sockets import Waiter, listening_sockets
from backtalk._target.server.process import ServerLost, ServerProcess, has_preload
from backtalk._target.server.shared_memory import OWN_SEGMENTS, Control

_END_CASE = 3
# As in native/preload/fork_server/resting.h.
_ORDER_GO_ON, _RESTING_WITH_CONNECTION = 2, 3
# Making a child ready to rewind costs a third of a fork, which is lost if it cannot.
_MAX_CREDIT, _CREDIT_FOR_A_REWIND = 8, 2
_LONGEST_REWIND_S = 0.1

_MAX_REPAIRS = 4096
_ORDER, _REPORT = struct.Struct("HH"), struct.Struct("ii")
_GO_ON = _ORDER.pack(0, _ORDER_GO_ON)
_PLAN = struct.Struct("QQQQiii4x")
_WRITABLE_SHARED_MAP = re.compile(r"^(\w+)-(\w+) .w.s \S+ \S+ (\d+) *(.*)", re.M)
_ANSWER_TIMEOUT = struct.pack("ll", 10, 0)


class RestingChild(NamedTuple):
    """What it takes to run cases on it."""

    id: int
    call_fd: int
    channel: int
    end_signals: bytes


class Rewinding:
    """Follows a child that rewinds itself after a case, and then rests until the next one."""

    def __init__(self, server: ServerProcess) -> None:
        self._tasks = server.tasks
        self._is_resting = ctypes.c_int32.from_buffer(server.memory.control, Control.resting.offset)
        self._child: Task | None = None
        self._credit = _MAX_CREDIT
        self.end_signals = [libc.signal_info(PRELOAD_SIGNAL, n, (_END_CASE, 0)) for n in (0, 1)]

    @property
    def is_worthwhile(self) -> bool:
        return self._credit > 0

    @property
    def wait_status(self) -> int:
        """That of the exit in place of which the resting child has rewound itself."""
        return self._is_resting.value & 0xFF00

    @property
    def has_kept_connection(self) -> bool:
        return self._is_resting.value == _RESTING_WITH_CONNECTION

    @property
    def resting_child(self) -> Task | None:
        """Between two cases."""
        return self._child if self._is_resting and self.is_worthwhile else None

    def before_order(self, may_rewind: bool) -> None:
        self._is_resting.value = 0
        self.wake(may_rewind)

    def wake(self, may_rewind: bool) -> None:
        if child := self._child:
            self._tasks.take_from_parked(child)
            if not may_rewind:
                self._tasks.kill(self._tasks.depth)

    def follow(self, child: int | None) -> None:
        self._child = self._tasks.watched.get(child) if child else None
        if self._child:
            self._child.is_resting = self._is_resting

    def put_to_rest(self, is_healthy: bool, keeps_connection: bool) -> bool:
        """False if the child has ended, or must be ended."""
        child, self._child = self._child, None
        if child is None:
            return False
        is_alone = self._tasks.watched.keys() <= {child.id}
        if is_healthy and is_alone and child.id in self._tasks.watched:
            self._end_case(child, keeps_connection)
        child.is_resting = False
        if not (self._is_resting and is_alone):
            if self._is_resting:
                self._tasks.watched[child.id] = child
            self._credit -= 1
            return False
        self._tasks.add_to_parked(child)
        self._child, self._credit = child, min(_MAX_CREDIT, self._credit + _CREDIT_FOR_A_REWIND)
        return True

    def _end_case(self, child: Task, keeps_connection: bool) -> None:
        libc.send_signal_info(
            child.id, child.id, PRELOAD_SIGNAL, self.end_signals[keeps_connection]
        )
        os.sched_yield()
        if child.is_resting:
            return
        stopwatch = Stopwatch(self._tasks)
        while (activity := child.activity()) is not GONE and stopwatch.total_s < _LONGEST_REWIND_S:
            stopwatch.note(activity)
            os.sched_yield()


class CannotFork(Exception):
    """Why this server cannot be forked here. It completes the sentence "Not used, because"."""


class ForkServerSocket:
    """What a fork server connects to: an abstract socket, which a chroot does not hide."""

    def __init__(self) -> None:
        self.name = f"backtalk-{secrets.token_hex(8)}"
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        self._listener.bind(f"\0{self.name}")
        self._listener.listen()
        self.proc_fd = os.open("/proc", os.O_PATH)

    def accept(self, process: int) -> socket.socket:
        with suppress(BlockingIOError):
            while True:
                channel = self._listener.accept()[0]
                peer = channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                if struct.unpack("3i", peer)[0] == process:
                    channel.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, _ANSWER_TIMEOUT)
                    return channel
                channel.close()
        raise CannotFork("the server does not answer the signal to fork")


class ForkServer:
    """A server that is parked in a system call while its children run the cases.

    With a `listener`, the waiter's socket is a client's connection, and each child gets a new one
    from that listener in its place. Without, it is a listener, of which this takes a copy.
    """

    def __init__(
        self,
        server: ServerProcess,
        fork_socket: ForkServerSocket,
        waiter: Waiter,
        listener: int | None = None,
    ) -> None:
        self._server = server
        self._waiter = waiter
        self._depth = server.tasks.depth + 1
        self.listener = listener
        self._owns_listener = listener is None
        self._rewinding = Rewinding(server)
        self.is_main = server.service.is_main and server.service.process == waiter.process
        self._child = 0
        try:
            _check_forkable(waiter)
            self._held_files = held_files(waiter.task.id, waiter.descriptors)
            self._channel = self._park(fork_socket, waiter)
            self._unlinked_files = [
                _UnlinkedFile(waiter.process, each) for each in _unlinked_files(waiter)
            ]
        except OSError as error:
            raise CannotFork(f"the server's state cannot be read ({error.strerror})") from None

    def _park(self, fork_socket: ForkServerSocket, waiter: Waiter) -> socket.socket:
        process, task, call, fd, descriptors = waiter
        inode = next(each.socket_inode for each in descriptors if each.fd == fd)
        connection = None if self._owns_listener else inode
        listeners = {each.inode: each.transport for each in self._server.listeners}
        if {each.socket_inode for each in descriptors} - {None, connection, *listeners}:
            listeners = {each.inode: each.transport for each in listening_sockets()}
        repairs = plan_repairs(process, descriptors, listeners, connection)
        repairs += (shared_maps := _shared_map_repairs(self._server, task))
        self.has_shared_maps = bool(shared_maps)
        if len(repairs) > _MAX_REPAIRS:
            raise CannotFork("the server has too many open descriptors")
        where = call.number, call.arguments[0], call.stack_pointer, call.program_counter
        highest_fd = max(each.fd for each in descriptors)
        plan = _PLAN.pack(*where, fd if self._owns_listener else -1, highest_fd, len(repairs))

        libc.tgkill(process, task.id, PRELOAD_SIGNAL)
        self._server.await_rest()
        channel = fork_socket.accept(process)
        given = (
            [fork_socket.proc_fd] if self.listener is None else [fork_socket.proc_fd, self.listener]
        )
        socket.send_fds(channel, [plan + b"".join(repairs)], given)
        answer, taken, _, _ = socket.recv_fds(channel, _REPORT.size, 1)
        if len(answer) != _REPORT.size or _REPORT.unpack(answer)[1]:
            for each in taken:
                os.close(each)
            raise ServerLost("the server moved on while it was being parked")
        self.listener = taken[0] if taken else self.listener
        return channel

    def hold(self) -> None:
        """Freeze all else, which would carry state from case to case, and checkpoint the files."""
        server, waiter = self._server, self._waiter
        for process, threads in server.tasks.processes().items():
            for task in threads:
                with suppress(ProcessLookupError):
                    if process != waiter.process:
                        os.kill(process, signal.SIGSTOP)
                    elif task is not waiter.task:
                        libc.tgkill(process, task.id, PRELOAD_SIGNAL)
        server.await_rest()
        try:
            server.files.checkpoint(self._held_files)
        except OSError as error:
            self.close()
            raise CannotFork(f"the server's files cannot be saved ({error.strerror})") from None
        server.tasks.set_aside()

    def fork(self, client_port: int = 0, may_rewind: bool = False) -> None:
        """Start a child. When this returns, it has only its parent's system call to re-enter.

        One that `may_rewind` may be the last case's child, put back as it began.
        """
        for file in self._unlinked_files:
            file.restore()
        may_rewind = may_rewind and not self.has_shared_maps and self._rewinding.is_worthwhile
        self._rewinding.before_order(may_rewind)
        try:
            self._channel.send(_ORDER.pack(client_port, may_rewind))
        except OSError:
            raise ServerLost("the parked server has ended") from None
        child, error = self._read_report()
        if child == 0:  # the resting child has ended, and left the order to its parent
            child, error = self._read_report()
        if child <= 0:
            raise ServerLost("the parked server could not fork")
        if error == errno.ESHUTDOWN:
            raise ServerLost("an earlier case has shut down the parked server's socket")
        if error == errno.EFBIG:
            raise CannotFork("the server keeps too much in shared memory")
        if error:
            raise CannotFork(f"a fork cannot be given the server's state ({os.strerror(error)})")
        if child not in self._server.tasks.watched:
            self._server.tasks.discover()
        self._rewinding.follow(child if may_rewind else None)
        self._server.service.follow(child, self.is_main)
        self._child = child

    def go_on(self) -> None:
        """In place of `fork`, for a child that has kept its connection. It takes input at once."""
        for file in self._unlinked_files:
            file.restore()
        self._rewinding.before_order(may_rewind=True)
        try:
            self._channel.send(_GO_ON)
        except OSError:
            raise ServerLost("the parked server has ended") from None
        self._follow_child()

    def resting_child(self) -> RestingChild | None:
        """None unless it needs nothing but an order for each case."""
        child = self._rewinding.resting_child
        if child is None or self._unlinked_files or (call_fd := child.call_fd()) is None:
            return None
        end_signals = b"".join(self._rewinding.end_signals)
        return RestingChild(child.id, call_fd, self._channel.fileno(), end_signals)

    def take_over(self) -> None:
        """In place of `fork`, for a case that a batch has begun on the resting child."""
        self._rewinding.wake(may_rewind=True)
        self._follow_child()

    def _follow_child(self) -> None:
        self._rewinding.follow(self._child)
        self._server.service.follow(self._child, self.is_main)

    def end_child(self, is_healthy: bool = False, keeps_connection: bool = False) -> bool:
        """True if the child has been rewound under its connection, and can `go_on`."""
        if self._rewinding.put_to_rest(is_healthy, keeps_connection):
            if self._rewinding.has_kept_connection:
                return True
            self._server.service.note_exit(self._child, self._rewinding.wait_status)
            return False
        self._server.tasks.kill(self._depth)
        try:
            status = self._read_report()[1]
        except ServerLost:  # the case has ended the parent too, which the next fork finds out
            return False
        self._server.note_exit(self._child, status)
        return False

    def _read_report(self) -> tuple[int, int]:
        try:
            first, second = _REPORT.unpack(self._channel.recv(_REPORT.size))
        except (OSError, struct.error):
            raise ServerLost("the parked server has ended") from None
        return first, second

    def close(self) -> None:
        """The parked process exits with status 0, if it is still there."""
        self._channel.close()
        for file in self._unlinked_files:
            file.close()
        if self._owns_listener and self.listener is not None:
            os.close(self.listener)


class _UnlinkedFile:
    """A deleted or anonymous file that the server has open, which no reset by path reaches."""

    def __init__(self, process: int, descriptor: Descriptor) -> None:
        self._fd = os.open(f"/proc/{process}/fd/{descriptor.fd}", os.O_RDWR)
        self._content = os.pread(self._fd, descriptor.status.st_size, 0)

    def restore(self) -> None:
        if os.pread(self._fd, len(self._content) + 1, 0) != self._content:
            os.ftruncate(self._fd, len(self._content))
            os.pwrite(self._fd, self._content, 0)

    def close(self) -> None:
        os.close(self._fd)


def _unlinked_files(waiter: Waiter) -> list[Descriptor]:
    return [
        each
        for each in waiter.descriptors
        if stat.S_ISREG(each.status.st_mode) and each.name.endswith(" (deleted)")
    ]


def _shared_map_repairs(server: ServerProcess, task: Task) -> list[bytes]:
    repairs = []
    maps = Path(f"/proc/{task.id}/maps").read_text(errors="replace")
    for start, end, inode, name in _WRITABLE_SHARED_MAP.findall(maps):
        if int(inode) in OWN_SEGMENTS and "SYSV" in name:
            continue
        # Neither the kernel's own rings nor the host's files may be written back.
        is_memory = name.startswith(("/dev/zero", "/memfd:", "[anon_shmem:"))
        if not (is_memory or (server.target.sandbox and name.startswith("/"))):
            raise CannotFork(f"the server keeps state in shared memory ({name})")
        repairs.append(shared_map_repair(int(start, 16), int(end, 16)))
    return repairs


def _check_forkable(waiter: Waiter) -> None:
    if not has_preload(waiter.task.id) or not waiter.task.catches(PRELOAD_SIGNAL):
        raise CannotFork(
            "backtalk's library is not in the server (static, or it clears LD_PRELOAD)"
        )
    own_task = Task(os.getpid())
    filtered = any(
        waiter.task.status(f) > own_task.status(f) for f in ("Seccomp", "Seccomp_filters")
    )
    own_task.close()
    if filtered:
        raise CannotFork("the server has a seccomp filter")
