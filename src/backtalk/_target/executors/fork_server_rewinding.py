"""Following a child that runs one case after another. See native/preload/rewind.h."""

import ctypes
import os
from contextlib import suppress
from time import monotonic

from backtalk._target.sandbox import libc
from backtalk._target.server.environment import PRELOAD_SIGNAL
from backtalk._target.server.proc.idleness import GONE, Task
from backtalk._target.server.process import Server
from backtalk._target.server.shared_memory_shared_layout import Control

_END_CASE = 3
# Making a child ready to rewind costs a third of a fork, which is lost if it cannot.
_MOST_CREDIT, _CREDIT_FOR_A_REWIND = 8, 2
_PATIENCE_S = 0.1


class Rewinding:
    """For the children of one parked server."""

    def __init__(self, server: Server) -> None:
        self._tasks = server.tasks
        self._is_resting = ctypes.c_int32.from_buffer(server.memory.control, Control.resting.offset)
        self._child: Task | None = None
        self._credit = _MOST_CREDIT

    @property
    def pays(self) -> bool:
        return self._credit > 0

    @property
    def wait_status(self) -> int:
        """That of the exit in place of which the resting child has rewound itself."""
        return self._is_resting.value & 0xFF00

    def before_order(self, may_rewind: bool) -> None:
        self._is_resting.value = 0
        if child := self._child:
            self._tasks.take_from_parked(child)
            if not may_rewind:
                self._tasks.kill(self._tasks.depth)

    def follow(self, child: int | None) -> None:
        self._child = self._tasks.watched.get(child) if child else None
        if self._child:
            self._child.is_resting = self._is_resting

    def put_to_rest(self, is_well: bool) -> bool:
        """False if the child has ended, or must be ended."""
        child, self._child = self._child, None
        if child is None:
            return False
        is_alone = self._tasks.watched.keys() <= {child.id}
        if is_well and is_alone and child.id in self._tasks.watched:
            self._end_case(child)
        child.is_resting = False
        if not (self._is_resting and is_alone):
            if self._is_resting:
                self._tasks.watched[child.id] = child
            self._credit -= 1
            return False
        self._tasks.add_to_parked(child)
        self._child, self._credit = child, min(_MOST_CREDIT, self._credit + _CREDIT_FOR_A_REWIND)
        return True

    def _end_case(self, child: Task) -> None:
        with suppress(ProcessLookupError):
            libc.queue_signal(child.id, child.id, PRELOAD_SIGNAL, 0, (_END_CASE, 0))
        deadline = monotonic() + _PATIENCE_S
        os.sched_yield()
        while child.activity() is not GONE and monotonic() < deadline:
            os.sched_yield()
