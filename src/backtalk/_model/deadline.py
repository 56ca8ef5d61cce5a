"""When a run ends by the clock: after --time, or after --until-quiet with nothing new."""

import math

from backtalk._model.settings.target import Limits


class Deadline:
    """It reads no clock. The caller gives it times, all from the same one."""

    def __init__(self, limits: Limits) -> None:
        self._seconds = limits.seconds or math.inf
        self._quiet_s = limits.quiet_s or math.inf
        self._began: float | None = None
        self.at = math.inf

    def begin(self, now: float) -> None:
        """Loading has ended. Only the first call counts."""
        if self._began is None:
            self._began = now
            self.note_new_edge(now)

    def note_new_edge(self, now: float) -> None:
        if self._began is not None:
            self.at = min(self._began + self._seconds, max(now, self._began) + self._quiet_s)
