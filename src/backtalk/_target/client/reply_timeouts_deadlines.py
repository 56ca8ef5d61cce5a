"""How long to wait on a server that cannot be watched, as learned from its first replies."""

from collections.abc import Iterator
from contextlib import contextmanager

from backtalk._target.client.reply_timeouts import Silences

_MARGIN_S = 0.02
_SHORTEST_LINGER_S, _LONGEST_LINGER_S = 0.001, 0.05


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
