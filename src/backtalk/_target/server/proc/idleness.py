"""Telling from /proc whether a server has finished working, with no help from the server."""

import os
import platform
import re
import signal
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from operator import attrgetter
from time import monotonic
from typing import NamedTuple

from backtalk._target.server.proc import syscalls

# After a longer gap between two looks, it is the worker that has not had its turn.
_LONGEST_STEP_S = 0.05
# Until then a busy server is taken to be runnable, which saves a look.
_RUNNABLE_FOR_S = 0.05


class Activity(IntEnum):
    """In rising order: a server is as active as its most active task."""

    GONE = 0
    IDLE = 1
    HIDDEN = 2
    """Asleep, but the kernel will not say in what."""
    SLEEPING = 3
    """Waiting for time to pass, so it will go on unprompted."""
    BUSY = 4


# Looking a member up on its class is slow enough to show in the rate.
GONE, IDLE, HIDDEN, SLEEPING, BUSY = Activity


class BlockedCall(NamedTuple):
    number: int
    arguments: tuple[int, ...]
    stack_pointer: int
    program_counter: int


KERNEL = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
# `syscall` answers at the first look, where `wchan` reads 0 until the scheduler has dequeued a
# task. These kernels make its reader wait out a timer tick for that.
EXACT_IS_FAST = not (6, 12) <= KERNEL < (6, 16)
_WCHAN_SLEEPING = re.compile(rb"nanosleep|sigsuspend")
_WCHAN_WAITING = re.compile(rb"poll|select|accept|wait_woken|futex|do_wait")
_NO_STACK = b"-1 0x0 0x0\n"
_MAX_KNOWN_WAITS = 16
_AWAITS_LOCK = attrgetter("awaits_lock")
_MAX_IDS_TO_TRY = 64
_LOOKS_FOR_A_SLEEP = 32
# Or a server that forks in a loop would use up the worker's descriptors.
_MAX_TASKS_HELD_OPEN = 48


class Task:
    """A thread, or a process's only one."""

    def __init__(self, id: int, keeps_files_open: bool = True) -> None:
        self.id = id
        self._keeps_files_open = keeps_files_open
        self.sleeps_in_background = False
        self.is_resting: object = False
        """Turns true when a child has rewound itself, and so is as good as gone."""
        self.awaits_lock = False
        """As of the last exact look."""
        self._files: dict[str, int] = {}
        self._hidden: set[str] = set()
        self._last_counters = b""
        self.known_waits: dict[bytes, bool] = {}
        """The calls, as /proc shows them, in which it was idle before, each with `awaits_lock`."""

    def close(self) -> None:
        if self.is_resting:  # it will be watched again
            return
        for fd in self._files.values():
            os.close(fd)
        self._files.clear()

    def call_fd(self) -> int | None:
        """That of its `syscall`, if it has been seen idle there."""
        return self._files.get("syscall") if self.known_waits else None

    def read(self, name: str) -> bytes:
        fd = self._files.get(name)
        if fd is None:
            fd = self._files[name] = os.open(f"/proc/{self.id}/{name}", os.O_RDONLY)
        try:
            return os.pread(fd, 4096, 0)
        finally:
            if not self._keeps_files_open:
                self.close()

    def activity(self, exact: bool = EXACT_IS_FAST) -> Activity:
        """Only an `exact` look tells a select that serves as a sleep from one that waits."""
        if self.is_resting:
            return GONE
        name = "syscall" if exact and "syscall" not in self._hidden else "wchan"
        if name in self._hidden:
            return self._state(HIDDEN)
        try:
            text = self.read(name)
        except ProcessLookupError:
            return GONE
        except (FileNotFoundError, PermissionError):
            if self._state() is GONE:
                return GONE
            self._hidden.add(name)  # not dumpable, or a kernel without this file
            return BUSY
        if (awaits_lock := self.known_waits.get(text)) is not None:
            self.awaits_lock = awaits_lock
            return IDLE
        return self._by_syscall(text) if name == "syscall" else self._by_wchan(text)

    def _by_syscall(self, text: bytes) -> Activity:
        if text.startswith(b"running"):
            return BUSY
        if text == _NO_STACK:
            return GONE
        fields = text.split(None, 3)
        number = int(fields[0])
        self.awaits_lock = number in syscalls.MAY_LOCK and _awaits_lock(number, text)
        if number in syscalls.SLEEPS or syscalls.waits_on_nothing(number, fields):
            return SLEEPING
        if number not in syscalls.WAITS:
            activity = self._state()  # it may be waiting for a disk, which is not idleness
            if activity is not IDLE or number not in syscalls.ON_ONE_DESCRIPTOR:
                return activity
        if len(self.known_waits) == _MAX_KNOWN_WAITS:
            self.known_waits.clear()
        self.known_waits[text] = self.awaits_lock
        return IDLE

    def _by_wchan(self, text: bytes) -> Activity:
        if text == b"0":
            return self._state(HIDDEN)
        if _WCHAN_SLEEPING.search(text):
            return SLEEPING
        return IDLE if _WCHAN_WAITING.search(text) else self._state()

    def stat(self) -> list[bytes]:
        """The fields of /proc/N/stat from the third on, or only a state if it is gone."""
        try:
            return self.read("stat").rpartition(b")")[2].split() or [b"X"]
        except (ProcessLookupError, FileNotFoundError):
            return [b"X"]

    def _state(self, if_asleep: Activity = IDLE) -> Activity:
        state = self.stat()[0]
        if state in b"ZX":
            return GONE
        return BUSY if state in b"RD" else if_asleep

    def has_run(self) -> bool:
        """Whether it was on a CPU since the last call."""
        earlier, self._last_counters = self._last_counters, self._counters()
        return earlier != self._last_counters

    def cpu_s(self) -> float:
        return int((self._counters() or b"0").split()[0]) / 1e9

    def _counters(self) -> bytes:
        try:
            return self.read("schedstat")
        except (ProcessLookupError, FileNotFoundError):
            return b""

    def blocked_call(self) -> BlockedCall | None:
        """Raises OSError where the kernel hides it."""
        fields = self.read("syscall").split()
        if len(fields) < 9:
            return None
        *arguments, stack_pointer, program_counter = (int(field, 16) for field in fields[1:])
        return BlockedCall(int(fields[0]), tuple(arguments), stack_pointer, program_counter)

    def status(self, field: str, base: int = 10) -> int:
        match = re.search(rb"^%b:\s*(\w+)" % field.encode(), self.read("status"), re.M)
        return int(match[1], base) if match else 0

    def catches(self, signal_number: int) -> bool:
        return bool(self.status("SigCgt", 16) >> (signal_number - 1) & 1)


def _awaits_lock(number: int, text: bytes) -> bool:
    arguments = tuple(int(field, 16) for field in text.split()[1:7])
    return syscalls.wait_of(number, arguments) is syscalls.Wait.LOCK


class Tasks:
    """The server's tasks: every descendant of this process, but for those set aside."""

    def __init__(self, own_namespace: bool) -> None:
        self.watched: dict[int, Task] = {}
        self._set_aside: list[dict[int, Task]] = []
        self.on_new: Callable[[int], None] | None = None
        self.before_kill: Callable[[], None] | None = None
        self._own_namespace = own_namespace
        try:
            self.last_id_fd = os.open("/proc/sys/kernel/ns_last_pid", os.O_RDONLY)
        except OSError:
            self.last_id_fd = os.open("/proc/loadavg", os.O_RDONLY)
        self.last_id_text = os.pread(self.last_id_fd, 64, 0)

    def discover(self) -> bool:
        """Watch the tasks that have started since the last call, and say if there were any."""
        text = os.pread(self.last_id_fd, 64, 0)
        if text == self.last_id_text:
            return False
        earlier, last = int(self.last_id_text.split()[-1]), int(text.split()[-1])
        self.last_id_text = text
        if self._own_namespace and 0 <= last - earlier <= _MAX_IDS_TO_TRY:
            found = set(range(earlier + 1, last + 1))
        else:
            found = descendants(os.getpid())
        # Once ids have wrapped around, those that the kernel skipped are still in use.
        found = {
            id for id in found if not any(id in each for each in (self.watched, *self._set_aside))
        }
        for id in found:
            self.watched[id] = Task(id, len(self.watched) < _MAX_TASKS_HELD_OPEN)
            if self.on_new:
                self.on_new(id)
        return bool(found)

    def scan(self, exact: bool = EXACT_IS_FAST) -> Activity:
        """What the server was doing at one instant, or BUSY if it would not hold still."""
        if len(self.watched) == 1:  # the usual case, kept short
            (task,) = self.watched.values()
            activity = task.activity(exact)
            if activity is BUSY or (activity is IDLE and not self.discover()):
                return activity
            if activity is GONE:
                self.watched.pop(task.id).close()
                if not self.discover():
                    return GONE
        for _ in range(3):
            tasks = list(self.watched.values())
            # With several tasks, one may wake another that was already looked at.
            if len(tasks) > 1:
                for task in tasks:
                    task.has_run()
            most = GONE
            for task in tasks:
                activity = task.activity(exact)
                if activity is BUSY:
                    return activity
                if activity is GONE:
                    self.watched.pop(task.id).close()
                elif activity is SLEEPING and task.sleeps_in_background:
                    activity = IDLE
                if activity > most:
                    most = activity
            moved = len(tasks) > 1 and any(task.has_run() for task in self.watched.values())
            if not self.discover() and not moved:
                return most
        return BUSY

    def ignore_sleepers(self, may_poll: bool = False) -> None:
        """Take the tasks that are sleeping now for housekeeping, which no reply waits for."""
        for task in self.watched.values():
            # One that wakes every millisecond may be between two sleeps.
            for _ in range(1 if may_poll else _LOOKS_FOR_A_SLEEP):
                if (activity := task.activity(exact=True)) is not BUSY:
                    break
                os.sched_yield()
            task.sleeps_in_background |= activity is SLEEPING

    def sleepers(self) -> list[Task]:
        return [
            task
            for task in self.watched.values()
            if not task.sleeps_in_background and task.activity(exact=True) is SLEEPING
        ]

    def cpu_s(self) -> float:
        return sum(task.cpu_s() for task in self.watched.values())

    def has_lock_waiter(self) -> bool:
        return any(map(_AWAITS_LOCK, self.watched.values()))

    def has_runnable(self) -> bool:
        return any(task.stat()[0] == b"R" for task in self.watched.values())

    def processes(self) -> dict[int, list[Task]]:
        """The watched tasks by process id, oldest first."""
        processes: dict[int, list[Task]] = {}
        for _, task in sorted(self.watched.items()):
            with suppress(ProcessLookupError, FileNotFoundError):
                processes.setdefault(task.status("Tgid"), []).append(task)
        return processes

    @property
    def depth(self) -> int:
        return len(self._set_aside)

    def set_aside(self) -> None:
        """Stop watching the present tasks, which are parked, and spare them in `kill`."""
        self._set_aside.append(self.watched)
        self.watched = {}

    def add_to_parked(self, task: Task) -> None:
        """To the last group that was set aside."""
        self.watched.pop(task.id, None)
        self._set_aside[-1][task.id] = task

    def take_from_parked(self, task: Task) -> None:
        del self._set_aside[-1][task.id]
        self.watched[task.id] = task

    def kill(self, depth: int) -> None:
        """End all tasks but the first `depth` groups set aside, and wait until they are gone."""
        if self.before_kill:
            self.before_kill()
        while len(self._set_aside) > depth:
            self.watched |= self._set_aside.pop()
        while self.discover() or self.watched:
            for task in list(self.watched.values()):
                # Looking first keeps the signal from whatever has the id of a task long gone.
                if task.activity() is GONE:
                    self.watched.pop(task.id).close()
                else:
                    with suppress(ProcessLookupError):
                        os.kill(task.id, signal.SIGKILL)
            if self.watched:
                os.sched_yield()


def descendants(process: int) -> set[int]:
    """The ids of all tasks below a process."""
    found: set[int] = set()
    pending = [process]
    while pending:
        parent = pending.pop()
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{parent}/task"):
                if parent != process:
                    found.add(int(thread))
                with suppress(OSError), open(f"/proc/{parent}/task/{thread}/children") as file:
                    pending += map(int, file.read().split())
    return found


class Stopwatch:
    """The server's time, less its waits for a CPU, so that a starved machine alters no verdict."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._started = self._last_look = monotonic()
        self._cpu_before_s = tasks.cpu_s()
        self._was_waiting = False
        self.waited_s = 0.0
        """For a timer, the client or a disk."""

    @property
    def wall_s(self) -> float:
        return self._last_look - self._started

    @property
    def cpu_s(self) -> float:
        return max(0, self._tasks.cpu_s() - self._cpu_before_s)

    @property
    def total_s(self) -> float:
        return self.waited_s + self.cpu_s

    def note(self, activity: Activity) -> None:
        """Call after each scan."""
        now = monotonic()
        is_waiting = activity is not BUSY or (
            self.wall_s > _RUNNABLE_FOR_S and not self._tasks.has_runnable()
        )
        if is_waiting and self._was_waiting:
            self.waited_s += min(now - self._last_look, _LONGEST_STEP_S)
        self._last_look, self._was_waiting = now, is_waiting
