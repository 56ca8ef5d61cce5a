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
# Each death by a trap costs two restarts.
_SPARE_DEATHS, _RUNS_PER_DEATH = 10, 1000


class TrapCheckingExecutor(AutoExecutor):
    def __init__(
        self,
        server: ServerProcess,
        traps: Traps,
        seeds: Sequence[Entry],
        notify: Callable[[Notice], None],
        by_clock: bool,
    ) -> None:
        self._traps, self._notify = traps, notify
        self._suspect_signals = set[int](_SIGNALS)
        self._deaths = 0
        if not traps.is_enabled:
            self._try_on_seeds(RestartExecutor(server), seeds)
        super().__init__(server, seeds, notify, by_clock=by_clock)

    def _try_on_seeds(self, restart: RestartExecutor, seeds: Sequence[Entry]) -> None:
        plain = Agreement(restart, seeds)
        for attempts_left in reversed(range(_ATTEMPTS)):
            self._traps.enable(True)
            if not (difference := plain.difference_on_restart()):
                return
            self._traps.enable(False)
            if attempts_left:
                plain.observe(pause_s=0)
            else:
                self._give_up(difference.removesuffix(" on restart") + " without them")

    def run(self, case: Case, prefix: int = 0) -> Outcome:
        outcome = super().run(case, prefix)
        crash = outcome.crash
        # With a stack, the preload's handler has run, and has seen that the trap was not ours.
        is_suspect = crash and not crash.frames and crash.signal in self._suspect_signals
        if not (crash and is_suspect and self._traps.is_enabled):
            return outcome
        self.stop()
        self._traps.enable(False)
        plain = self._run_on_new_server(case)
        if plain.crash and plain.crash.signal == crash.signal:
            self._suspect_signals.remove(crash.signal)
        else:
            self._deaths += 1
        if self._deaths > _SPARE_DEATHS + self._runs // _RUNS_PER_DEATH:
            self._give_up(f"many cases end in {signal.Signals(crash.signal).name} only with them")
        else:
            self._traps.enable(True)
        return plain

    def _give_up(self, reason: str) -> None:
        text = f"Not tracing the server's blocks, because traps change what it does: {reason}."
        self._notify(Notice(f"{text} Build it with `backtalk build` for coverage.", warning=True))
