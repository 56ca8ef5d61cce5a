"""The executor for a server that gets traps. It takes them out again if they disturb the server."""

import signal
from collections.abc import Callable, Sequence

from backtalk._model.case import Case
from backtalk._model.events import Entry, Notice
from backtalk._model.outcome import Outcome
from backtalk._target.coverage.traps import Traps
from backtalk._target.executors.auto import AutoExecutor
from backtalk._target.executors.restart import RestartExecutor
from backtalk._target.executors.validate import Agreement
from backtalk._target.server.process import ServerProcess

# How a trap kills: if SIGTRAP is blocked, or a seccomp filter forbids the return from a handler.
_SIGNALS = (signal.SIGTRAP, signal.SIGSYS)
_ATTEMPTS = 3


class TrapCheckingExecutor(AutoExecutor):
    def __init__(
        self,
        server: ServerProcess,
        traps: Traps,
        seeds: Sequence[Entry],
        notify: Callable[[Notice], None],
    ) -> None:
        self._traps, self._notify = traps, notify
        self._own_crashes: set[object] = set()
        if not traps.is_enabled:
            self._try_on_seeds(RestartExecutor(server), seeds)
        super().__init__(server, seeds, notify)

    def _try_on_seeds(self, restart: RestartExecutor, seeds: Sequence[Entry]) -> None:
        plain = Agreement(restart, seeds)
        for _ in range(_ATTEMPTS):
            self._traps.enable(True)
            if not (difference := plain.difference_on_restart()):
                return
            self._traps.enable(False)
            plain.observe(pause_s=0)
        self._give_up(difference.removesuffix(" on restart") + " without them")

    def run(self, case: Case, prefix: int = 0) -> Outcome:
        outcome = super().run(case, prefix)
        crash = outcome.crash
        if not (crash and crash.signal in _SIGNALS and self._traps.is_enabled):
            return outcome
        if crash.frames and crash in self._own_crashes:
            return outcome
        self.stop()
        self._traps.enable(False)
        plain = super().run(case, prefix)
        self.stop()
        if plain.crash and plain.crash.signal == crash.signal:
            self._own_crashes.add(crash)
            self._traps.enable(True)
            return outcome
        self._give_up(f"a case ended in {signal.Signals(crash.signal).name}, but not without them")
        return plain

    def _give_up(self, reason: str) -> None:
        text = f"Not tracing the server's blocks, because traps change what it does: {reason}."
        self._notify(Notice(f"{text} Build it with `backtalk build` for coverage.", warning=True))
