"""One wait for a reply that is due from a server with nothing to do."""

from collections.abc import Hashable
from time import monotonic

from backtalk._target.client.reply_timeouts import LONG_WAIT_S, SHORTEST_WAIT_S
from backtalk._target.server.proc.idleness import BUSY, HIDDEN, Activity
from backtalk._target.server.process import ServerProcess

# Where idleness cannot be seen: the kernel hides it, or the server polls.
_LEAST_WAITS_S = {HIDDEN: 0.05, BUSY: SHORTEST_WAIT_S}


class Silence:
    """Its times are a Stopwatch's."""

    def __init__(
        self, server: ServerProcess, request: Hashable, activity: Activity, now_s: float
    ) -> None:
        self._server = server
        self._reply_timeout = reply_timeout = server.reply_timeout
        self._request = request
        self._began, self._began_s = monotonic(), now_s
        self._wait_s = max(reply_timeout.wait_s, _LEAST_WAITS_S.get(activity, 0))
        self._pauses_ms = (
            list(server.rest.pauses_ms().values()) if reply_timeout.is_learning else []
        )
        self._is_extended = False

    def is_final(self, now_s: float) -> bool:
        waited_s = now_s - self._began_s
        if waited_s < self._wait_s:
            return False
        if self._is_extended:
            self._reply_timeout.silences.note_wait(self._request, waited_s, was_answered=False)
        elif (longer_s := self._longer_wait_s()) > waited_s:
            self._wait_s, self._is_extended = longer_s, True
            return False
        self._reply_timeout.note_silence()
        return True

    def note_reply(self) -> None:
        after_s = monotonic() - self._began
        self._reply_timeout.note_reply(after_s, self._pauses_ms)
        if self._is_extended:
            self._reply_timeout.silences.note_wait(self._request, after_s, was_answered=True)

    def _longer_wait_s(self) -> float:
        """The trial of a finding always gets some wait, and a long one in a replay."""
        server, silences = self._server, self._reply_timeout.silences
        is_trial = server.is_untouched
        is_long = silences.is_to_check(self._request) or (
            is_trial and self._reply_timeout.is_learning
        )
        learned_s = silences.deadline_s(self._request, at_any_cost=is_trial)
        if not (is_long or is_trial) or (timer_s := server.pending_timer_s()) is None:
            return learned_s
        return max(learned_s, timer_s + LONG_WAIT_S if is_long else SHORTEST_WAIT_S)
