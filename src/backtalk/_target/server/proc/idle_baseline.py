"""How a server looks when it has no client, and so what a case has done to it."""

import os
import signal
from contextlib import suppress

from backtalk._target.server.proc import syscalls
from backtalk._target.server.proc.descriptors import open_descriptors
from backtalk._target.server.proc.idleness import BlockedCall, Task, Tasks
from backtalk._target.server.proc.syscalls import Wait


class IdleBaseline:
    """Made when the server is ready. It holds for its forks too, which have the same addresses."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        calls = self._calls()
        self._places = {place for call in calls if call for place in _places(call)}
        self._ticks_ms = _timeouts_ms(calls)
        self._largest_kb = max(self._peaks_kb(), default=0)

    @property
    def size_mb(self) -> int:
        """The resident memory of its largest process."""
        return self._largest_kb >> 10

    def calls_not_at_rest(self) -> list[BlockedCall | None]:
        """The calls of the tasks that are not where some task was at rest."""
        return [call for call in self._calls() if not self._is_resting(call)]

    def pauses_ms(self) -> dict[Task, int]:
        """The tasks that poll with a timeout, but for the server's own event loop."""
        return {
            task: call.arguments[2]
            for task, call in zip(self._tasks.watched.values(), self._calls(), strict=True)
            if call and call.number in syscalls.POLLS_IN_MS and not self._is_resting(call)
        }

    def pending_timer_s(self, longest_s: float) -> float | None:
        """None if no timer can wake the server. Else its longest new timeout that is seen, or 0."""
        calls = self._calls()
        if not any(call is None or syscalls.has_timeout(*call[:2]) for call in calls):
            return 0 if any(map(_has_timer, self._tasks.processes().values())) else None
        timeouts_s = (each / 1000 for each in _timeouts_ms(calls) - self._ticks_ms)
        return max((each for each in timeouts_s if each <= longest_s), default=0)

    def is_locked_up(self, only_by_lock: bool = False) -> bool:
        """Whether all that a client has set going waits, with no timeout, for another task."""
        calls = self._calls()
        waits = {
            _wait_of(task, call)
            for task, call in zip(self._tasks.watched, calls, strict=True)
            if not self._is_resting(call)
        }
        if Wait.OTHER in waits:
            return False
        if Wait.LOCK in waits or only_by_lock:
            return Wait.LOCK in waits
        # An event loop may yet have work for them, from a timer or another socket.
        has_loop = any(call and call.number in syscalls.MULTIPLEXERS for call in calls)
        return Wait.EVENT in waits and not has_loop

    def growth_mb(self) -> int:
        """Peak resident memory. What a new process shares with its parent is not counted."""
        return sum(max(0, peak - self._largest_kb) for peak in self._peaks_kb()) >> 10

    def _is_resting(self, call: BlockedCall | None) -> bool:
        return call is not None and not self._places.isdisjoint(_places(call))

    def _calls(self) -> list[BlockedCall | None]:
        """None for a task that runs, or is hidden."""
        calls: list[BlockedCall | None] = []
        for task in self._tasks.watched.values():
            try:
                calls.append(task.blocked_call())
            except OSError:
                calls.append(None)
        return calls

    def _peaks_kb(self) -> list[int]:
        peaks = []
        for threads in self._tasks.processes().values():
            with suppress(OSError):
                peaks.append(threads[0].status("VmHWM"))
        return peaks


def _places(call: BlockedCall) -> tuple[tuple[int, int], ...]:
    """By what it waits on too, since the threads of a pool take turns."""
    return (call.number, call.stack_pointer), (call.number, call.arguments[0])


def _wait_of(task: int, call: BlockedCall | None) -> Wait:
    if call is None:
        return Wait.OTHER
    if call.number in syscalls.TRANSFERS:
        with suppress(OSError):
            if os.readlink(f"/proc/{task}/fd/{call.arguments[0]}").startswith("pipe:"):
                return Wait.EVENT
    return syscalls.wait_of(call.number, call.arguments)


def _timeouts_ms(calls: list[BlockedCall | None]) -> set[int]:
    return {ms for call in calls if call and (ms := syscalls.timeout_ms(*call[:2]))}


def _has_timer(threads: list[Task]) -> bool:
    """Whether this process may have an alarm, a POSIX timer or a timerfd."""
    task = threads[0]
    try:
        with suppress(FileNotFoundError):  # a kernel may lack this list
            if task.read("timers"):
                return True
        if task.catches(signal.SIGALRM):
            return True
        return any("timerfd" in each.name for each in open_descriptors(task.id))
    except OSError:
        return True
