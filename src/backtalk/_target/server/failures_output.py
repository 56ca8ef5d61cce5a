import os
from collections.abc import Callable

KEPT_BYTES = 64 << 10
_MOST_NOTABLE_BYTES = 2 << 20
_OVERLAP_BYTES = 4096


class OutputPipe:
    """The end of what a server prints, and the earlier pieces that `is_notable` picks.

    It must be drained, or a talkative server blocks.
    """

    def __init__(self, is_notable: Callable[[bytes], bool] = lambda piece: False) -> None:
        self.fd, self.write_fd = os.pipe()
        os.set_blocking(self.fd, False)
        self._is_notable = is_notable
        self._notable = self._end = b""
        self._may_go_on = False
        """The last piece was notable, and a report may go on into the next."""

    def drain(self) -> int:
        try:
            data = os.read(self.fd, KEPT_BYTES)
        except BlockingIOError:
            return 0
        self._end += data
        if len(self._end) > 2 * KEPT_BYTES:
            self._cut()
        return len(data)

    def _cut(self) -> None:
        if len(self._notable) < _MOST_NOTABLE_BYTES:
            is_notable = self._is_notable(self._end[: KEPT_BYTES + _OVERLAP_BYTES])
            if is_notable or self._may_go_on:
                self._notable += self._end[:KEPT_BYTES]
            self._may_go_on = is_notable
        self._end = self._end[KEPT_BYTES:]

    def take(self, drained: bool = False) -> bytes:
        if not drained:
            self.drain()
        kept, self._notable, self._end, self._may_go_on = self._notable + self._end, b"", b"", False
        return kept
