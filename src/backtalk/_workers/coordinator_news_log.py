"""What every worker is to hear of, in order. Each reads on from its own position."""

from collections import deque

from backtalk._model.worker_messages import Shared

_MOST_AT_ONCE = 512
# Beyond this the oldest are dropped, and a worker that joins late runs those cases itself.
_MOST_OUTCOME_BYTES = 128 << 20


class NewsLog:
    def __init__(self) -> None:
        self._items: list[tuple[int, Shared | int]] = []
        self._with_outcome: deque[tuple[int, int, Shared]] = deque()
        self._outcome_bytes = 0

    def __len__(self) -> int:
        return len(self._items)

    def add_finding(self, sender: int, id: int) -> None:
        self._items.append((sender, id))

    def add_case(self, sender: int, case: Shared) -> None:
        self._with_outcome.append((len(self._items), sender, case))
        self._items.append((sender, case))
        self._outcome_bytes += len(case.outcome)
        while self._outcome_bytes > _MOST_OUTCOME_BYTES:
            index, finder, oldest = self._with_outcome.popleft()
            self._outcome_bytes -= len(oldest.outcome)
            self._items[index] = finder, oldest._replace(outcome=b"")

    def read(self, reader: int, position: int) -> tuple[list[Shared | int], int]:
        """The others' cases and the ids of their findings, and the position after those."""
        items = self._items[position : position + _MOST_AT_ONCE]
        return [each for sender, each in items if sender != reader], position + len(items)
