"""Measuring a server's time so that a starved machine changes no verdict."""

from time import monotonic

from backtalk._target.server.proc.idleness import BUSY, Activity, Tasks

# After a longer gap between two looks, it is the worker that has not had its turn.
_LONGEST_STEP_S = 0.05
# Until then a busy server is taken to be runnable, which saves a look.
_RUNNABLE_FOR_S = 0.05


class Stopwatch:
    """Time that the server spends waiting for a CPU is not counted."""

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
