"""A message's length, written at a fixed place near its start."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal, NamedTuple

from backtalk._model.case import Form, Message
from backtalk._protocols.wire.marks import Marks

_LAST_OFFSET, _MAX_ADJUSTMENT = 8, 16
_AGREEING_SHARE = 0.75
_ENDIANS: tuple[Literal["big", "little"], ...] = ("big", "little")


class LengthPrefix(NamedTuple):
    offset: int
    size: int
    endian: Literal["big", "little"] = "big"
    adjust: int = 0
    """Added to the number, to give the count of bytes that follow it."""

    @property
    def end(self) -> int:
        return self.offset + self.size

    def total(self, data: bytes) -> int | None:
        """The size of the message that `data` begins with, once that can be told."""
        if len(data) < self.end:
            return None
        return self.end + max(0, self._number(data) + self.adjust)

    def mark(self, request: bytes) -> Message:
        marks, covers = Marks(request), (self.end, len(request))
        marks.length(self.offset, self.end, Form(self.endian), covers, plus=-self.adjust)
        return marks.message()

    def _number(self, data: bytes) -> int:
        return int.from_bytes(data[self.offset : self.end], self.endian)


def infer_prefix(messages: Iterable[bytes]) -> LengthPrefix | None:
    """The number that follows the size of most of these messages, if their sizes differ."""
    distinct = list(dict.fromkeys(messages))
    found = []
    for offset in range(_LAST_OFFSET + 1):
        for prefix in (LengthPrefix(offset, size, e) for size in (4, 2, 1) for e in _ENDIANS):
            long_enough = [each for each in distinct if len(each) >= prefix.end]
            errors = Counter(len(each) - (prefix.total(each) or 0) for each in long_enough)
            for adjust, count in errors.most_common(1):
                adjusted = prefix._replace(adjust=adjust)
                sizes = {len(each) for each in long_enough if adjusted.total(each) == len(each)}
                plausible = -prefix.end <= adjust <= _MAX_ADJUSTMENT
                if plausible and len(sizes) > 1 and count >= _AGREEING_SHARE * len(distinct):
                    found.append(adjusted)
    # Most count what follows, or the whole message. A narrower one is only the low bytes.
    return max(found, key=lambda each: (each.adjust in (0, -each.end), each.size), default=None)
