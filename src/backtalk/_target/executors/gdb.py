"""Holding a server at its fatal signal, in whichever process or thread, and handing it to gdb.

gdb itself follows a forking server badly, so a small tracer waits for the signal. Its parent then
becomes gdb, since many systems let a process attach only to its own descendants:

    worker - gdb-to-be - tracer - server
"""

import ctypes
import os
import select
import shutil
import signal
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple, NoReturn

from backtalk._model.case import Case
from backtalk._model.outcome import Verdict
from backtalk._target.executors.local_player import LocalPlayer
from backtalk._target.executors.restart import RestartExecutor
from backtalk._target.sandbox import libc
from backtalk._target.server.proc.idleness import BUSY
from backtalk._target.server.process import FATAL_SIGNALS, ServerLost, ServerProcess, Start

_PTRACE_CONT, _PTRACE_DETACH, _PTRACE_SEIZE = 7, 17, 0x4206
_FOLLOW_FORKS_AND_THREADS = 0b1110
_ALL_TASKS = 0x40000000
_HELD = struct.Struct("iii")
_BATCH_TIMEOUT_S = 30
_MAX_OUTPUT_BYTES = 1 << 20
_SETTINGS = "set debuginfod enabled off", "set pagination off", "set confirm off"
_FOR_A_STACK = (
    *("set width 0", "set print frame-arguments none", "set print frame-info location-and-address"),
    *("set filename-display absolute", "echo \\nStack:\\n", "backtrace 32"),
)


class Held(NamedTuple):
    task: int
    signal: int
    debugger: int


def has_gdb() -> bool:
    return shutil.which("gdb") is not None


def backtrace(server: ServerProcess, start: Start, case: Case) -> str:
    """gdb's, at the fatal signal that this case brings about. Empty if it brings none."""
    options = ["-nx", "-batch", *(word for each in _FOR_A_STACK for word in ("-ex", each))]
    with (
        open(os.devnull, "rb") as nothing,
        open(os.memfd_create("gdb"), "rb") as output,
        suppress(ServerLost),
        held_at_fault(server, start, case, options, (nothing.fileno(), output.fileno())) as session,
    ):
        if session.held:
            session.run(_BATCH_TIMEOUT_S)
            text = os.pread(output.fileno(), _MAX_OUTPUT_BYTES, 0).decode(errors="replace")
            return text.partition("\nStack:\n")[2]
    return ""


@contextmanager
def held_at_fault(
    server: ServerProcess,
    start: Start,
    case: Case,
    options: Sequence[str],
    streams: tuple[int, int],
) -> Iterator["GdbSession"]:
    """`options` are gdb's, and `streams` its input and output. A server that hangs is held too."""
    RestartExecutor(server).run(())  # to learn whether it polls
    session = GdbSession(options, streams)
    try:
        server.start(replace(start, before_exec=session.fork_off))
        session.play(server, case)
        yield session
    finally:
        session.close()
        server.stop()


class GdbSession:
    def __init__(self, options: Sequence[str], streams: tuple[int, int]) -> None:
        self._options = options
        self._streams = streams
        self._reports, self._reports_in = os.pipe()
        self._order, self._order_in = os.pipe()
        self._player: LocalPlayer | None = None
        self.held: Held | None = None

    def play(self, server: ServerProcess, case: Case) -> None:
        self._player = player = LocalPlayer(server)
        player.greet()
        for step in case:
            if not self._is_held():
                player.play((step,))
        if not self._is_held():
            player.hang_up()
        if not self._is_held() and player.outcome(b"").verdict is Verdict.HANG:
            tasks = server.tasks.watched.values()
            stuck = max(tasks, key=lambda task: (task.activity() is BUSY, task.id))
            libc.tgkill(stuck.status("Tgid"), stuck.id, signal.SIGTRAP)
            self._is_held(server.timeout_s)

    def _is_held(self, wait_s: float = 0) -> bool:
        if not self.held and select.select([self._reports], [], [], wait_s)[0]:
            self.held = Held(*_HELD.unpack(os.read(self._reports, _HELD.size)))
        return self.held is not None

    def run(self, timeout_s: float | None = None) -> None:
        """Let gdb attach, and wait for it to end."""
        if self.held:
            with open(os.pidfd_open(self.held.debugger), "rb") as debugger:
                os.write(self._order_in, b"%d" % self.held.task)
                select.select([debugger], [], [], timeout_s)

    def close(self) -> None:
        if self._player:
            self._player.close()
        for fd in (self._reports, self._reports_in, self._order, self._order_in):
            os.close(fd)

    def fork_off(self) -> None:
        """Runs just before the server's exec, and returns in a grandchild that is traced."""
        libc.prctl(libc.PR_SET_CHILD_SUBREAPER, 1)
        if tracer := os.fork():
            self._become_gdb(tracer)
        is_traced, is_traced_in = os.pipe()
        if server := os.fork():
            self._trace(server)
        os.close(is_traced_in)
        os.read(is_traced, 1)

    def _trace(self, server: int) -> NoReturn:
        try:
            _ptrace(_PTRACE_SEIZE, server, _FOLLOW_FORKS_AND_THREADS)
            _close_all_but(self._reports_in)
            while True:
                task, status = os.waitpid(-1, _ALL_TASKS)
                if os.WIFSTOPPED(status):
                    number = 0 if status >> 16 else os.WSTOPSIG(status)
                    if number in FATAL_SIGNALS:
                        os.write(self._reports_in, _HELD.pack(task, number, os.getppid()))
                        _ptrace(_PTRACE_DETACH, task, signal.SIGSTOP)
                        break
                    _ptrace(_PTRACE_CONT, task, number)
        finally:
            os._exit(0)

    def _become_gdb(self, tracer: int) -> NoReturn:
        try:
            for ours, given in zip((0, 1, 2), (*self._streams, self._streams[1]), strict=True):
                os.dup2(given, ours)
            _close_all_but(self._order)
            os.waitpid(tracer, 0)
            task = os.read(self._order, 32).decode()
            settings = [word for each in _SETTINGS for word in ("-iex", each)]
            os.execvp("gdb", ["gdb", "-q", *settings, "-p", task, *self._options])
        finally:
            os._exit(0)


def _ptrace(request: int, task: int, data: int) -> None:
    """A failure means that the task is gone, or that tracing is forbidden: nothing is held then."""
    libc.libc.ptrace(request, task, None, ctypes.c_void_p(data))


def _close_all_but(kept: int) -> None:
    os.closerange(3, kept)
    os.closerange(kept + 1, os.sysconf("SC_OPEN_MAX"))
