"""Sampling the stack of a task that spins. See native/preload/stack.c."""

import signal
import time
from collections.abc import Callable
from contextlib import suppress

from backtalk._model.outcome import Frame
from backtalk._target.sandbox import libc
from backtalk._target.server.proc.idleness import BUSY, Task
from backtalk._target.server.proc.stopwatch import Stopwatch
from backtalk._target.server.process import Server, has_preload

_SAMPLE, _SAMPLE_AFTER_RETURNS = 0x6274, 0x6275
_SAMPLED = -1
_PLAIN_SAMPLES = 8
_PAUSE_S = 0.0002
# Of the timeout. A function that has not returned by then is taken to hold the loop.
_SHARE_FOR_RETURNS = 0.1


def sample_stacks(server: Server, read_replies: Callable[[], object]) -> list[tuple[Frame, ...]]:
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
