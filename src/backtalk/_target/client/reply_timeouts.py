"""How long to wait for a reply, as learned from the server's earlier replies.

Mostly not at all. But a server that answers from a timer looks idle too soon, so while the seeds
are first played, the client waits on and learns a deadline from any reply that comes late. If
it comes at the end of a pause in `poll`, that pause is learned instead, and counts as a sleep.
Other requests than the seeds' may start a timer too, so some later silences are waited out.
"""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic

SHORTEST_WAIT_S = 0.02
LONG_WAIT_S = 0.1
_MAX_KINDS = 4096
_GAP_FACTOR = 8
# The shares of all time up to which a silence is waited out: for a kind that is new, one that has
# come before, and one that has been answered late. Mutated labels are countless, but seldom recur.
_SHARE_IF_NEW, _SHARE_IF_RECURRING, _SHARE_IF_LATE = 0.02, 0.05, 0.2
_HEAD_START_S = 40
# Of those shares after the head start, while no request has been answered late.
_PART_IF_IN_VAIN = 0.2
_LEAST_COST_S = 0.005

_MARGIN_S = 0.02
_SHORTEST_LINGER_S, _LONGEST_LINGER_S = 0.001, 0.05


@dataclass(slots=True)
class _Kind:
    silences: int = 0
    next_check: int = 1
    deadline_s: float = 0


class Silences:
    """Which silences to wait out: the 1st, 8th, 64th and so on after each kind of request."""

    def __init__(self) -> None:
        self._kinds: dict[Hashable, _Kind] = {}
        self._began = monotonic()
        self._spent_s, self._part = 0.0, _PART_IF_IN_VAIN

    def is_to_check(self, request: Hashable) -> bool:
        """Call once for each silence."""
        if (kind := self._kinds.get(request)) is None:
            if len(self._kinds) >= _MAX_KINDS:
                self._kinds = {key: each for key, each in self._kinds.items() if each.deadline_s}
            kind = self._kinds[request] = _Kind()
        kind.silences += 1
        if not self._is_due(kind.silences, kind):
            return False
        kind.next_check = _GAP_FACTOR * kind.silences
        self._spent_s += _LEAST_COST_S
        return True

    def would_wait(self, request: Hashable) -> bool:
        """At the next silence."""
        kind = self._kinds.get(request) or _Kind()
        is_awaited = bool(kind.deadline_s) and self._can_afford(_SHARE_IF_LATE)
        return is_awaited or self._is_due(kind.silences + 1, kind)

    def _is_due(self, silence: int, kind: _Kind) -> bool:
        share = _SHARE_IF_NEW if silence == 1 else _SHARE_IF_RECURRING
        return silence >= kind.next_check and self._can_afford(share)

    def deadline_s(self, request: Hashable, at_any_cost: bool) -> float:
        """0 unless this kind has been answered late."""
        deadline_s = self._kinds[request].deadline_s
        return deadline_s if deadline_s and (at_any_cost or self._can_afford(_SHARE_IF_LATE)) else 0

    def note_wait(self, request: Hashable, waited_s: float, was_answered: bool) -> None:
        self._spent_s += waited_s
        if was_answered:
            kind, self._part = self._kinds[request], 1
            kind.deadline_s = max(kind.deadline_s, 2 * waited_s + SHORTEST_WAIT_S)

    def _can_afford(self, share: float) -> bool:
        return self._spent_s < share * (_HEAD_START_S + self._part * (monotonic() - self._began))


class ReplyTimeout:
    def __init__(self) -> None:
        self.wait_s = 0.0
        self.pauses_ms: set[int] = set()
        self.is_learning = False
        self.silences = Silences()
        self._latest_reply_s = 0.0

    @contextmanager
    def learning(self, longest_s: float) -> Iterator[None]:
        self.wait_s, self.is_learning = longest_s, True
        try:
            yield
        finally:
            self.wait_s, self.is_learning = self._deadline_s() if self._latest_reply_s else 0, False

    def note_reply(self, after_s: float, pauses_ms: Iterable[int] = ()) -> None:
        """`pauses_ms` are the timeouts of the polls that the server was in when it fell idle."""
        ended = {each for each in pauses_ms if each / 2000 < after_s}
        if self.is_learning and ended:
            self.pauses_ms |= ended
        elif self.is_learning:
            self._latest_reply_s = max(self._latest_reply_s, after_s)

    def lets_pass(self, request: Hashable) -> bool:
        """Count a silence that nobody has waited out. False, and no count, if one should have."""
        if self.wait_s or self.pauses_ms or self.silences.would_wait(request):
            return False
        return not self.silences.is_to_check(request)

    def note_silence(self) -> None:
        """Some requests are never answered, and must not each cost the longest wait."""
        if self.is_learning:
            self.wait_s = max(self.wait_s / 2, self._deadline_s())

    def _deadline_s(self) -> float:
        return 2 * self._latest_reply_s + SHORTEST_WAIT_S


class Deadlines:
    def __init__(self, timeout_s: float, greets: bool | None = None) -> None:
        self.timeout_s = timeout_s
        self.greets = greets
        """Whether the server speaks first, where its protocol does not say."""
        self.silences = Silences()
        self._latest_due_s = self._latest_unasked_s = 0.0
        self._learning_wait_s: float | None = None

    @contextmanager
    def learning(self, longest_s: float) -> Iterator[None]:
        self._learning_wait_s = longest_s
        try:
            yield
        finally:
            self._learning_wait_s = None

    @property
    def reply_s(self) -> float:
        """For a reply that is due."""
        learned_s = min(2 * self._latest_due_s + _MARGIN_S, self.timeout_s)
        if self._learning_wait_s is not None:
            return max(self._learning_wait_s, learned_s)
        return learned_s if self._latest_due_s else self.timeout_s

    @property
    def linger_s(self) -> float:
        """For more bytes when none are due, such as a second reply."""
        if self._learning_wait_s is not None:
            return _LONGEST_LINGER_S
        return min(max(2 * self._latest_unasked_s, _SHORTEST_LINGER_S), _LONGEST_LINGER_S)

    def note_arrival(self, after_s: float, was_due: bool) -> None:
        if self._learning_wait_s is None:
            return
        if was_due:
            self._latest_due_s = max(self._latest_due_s, after_s)
        else:
            self._latest_unasked_s = max(self._latest_unasked_s, after_s)

    def note_silence(self) -> None:
        """Some requests are never answered, and must not each cost the longest wait."""
        if self._learning_wait_s is not None:
            self._learning_wait_s /= 2
