"""Keeping the parts' state across runs, at a small share of the campaign's time."""

from collections.abc import Callable, Mapping
from time import monotonic

from backtalk._model.events import Notice
from backtalk._model.roles import Persistent

_SHORTEST_GAP_S = 3.0
_MOST_TIME_SHARE = 0.01
_MOST_BYTES_PER_S = 200_000


class Checkpointer:
    def __init__(self, parts: Mapping[str, Persistent]) -> None:
        self._parts = parts
        self._due: dict[str, float] = {}
        """Empty until the parts are restored, or they would overwrite what they had saved."""

    def restore(self, saved: Mapping[str, bytes], notify: Callable[[Notice], None]) -> None:
        for name, part in self._parts.items():
            try:
                if name in saved:
                    part.restore(saved[name])
            except (ValueError, TypeError, LookupError, ArithmeticError):
                text = f"The search's saved state ({name}) cannot be read, so it is learned anew."
                notify(Notice(text, warning=True))
            self._due[name] = monotonic() + _SHORTEST_GAP_S

    def take(self, everything: bool) -> dict[str, bytes]:
        saved = {}
        for name, due in self._due.items():
            if (began := monotonic()) >= due or everything:
                saved[name] = data = self._parts[name].save()
                gaps = (monotonic() - began) / _MOST_TIME_SHARE, len(data) / _MOST_BYTES_PER_S
                self._due[name] = began + max(_SHORTEST_GAP_S, *gaps)
        return saved
