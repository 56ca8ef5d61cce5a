"""Streams of packets whose headers give their sizes."""

from collections.abc import Callable, Iterator
from typing import Self, TypeVar

from backtalk._model.protocol import Dialogue

MALFORMED = "malformed"
"""The state of a reply that cannot be read."""
ENCRYPTED = "encrypted"
"""The state of every encrypted reply, and the label of every encrypted request."""
NOT_A_HEADER = -1
_MAX_HEADER_BYTES = 32
_T = TypeVar("_T")

SizeOf = Callable[[bytes], int | None]
"""Takes a packet's first bytes. Returns its size, NOT_A_HEADER, or None if it needs more."""


def frame_by(size_of: SizeOf, stream: bytes) -> list[bytes]:
    """Cut a stream into packets. From the first unreadable header on, the rest is one packet."""
    packets, position = [], 0
    while position < len(stream):
        size = size_of(stream[position : position + _MAX_HEADER_BYTES])
        end = len(stream) if size is None or size == NOT_A_HEADER else position + size
        packets.append(stream[position:end])
        position = end
    return packets


class Stateful:
    """Part of a dialogue, copied with it. Each attribute must be immutable, or `Stateful` too."""

    def copy(self) -> Self:
        clone = object.__new__(type(self))
        clone.__dict__ = self.__dict__.copy()
        return _with_own_parts(clone)


class Reader(Stateful):
    """Gives the first `keep` bytes of each packet once all of it has passed.

    Bytes that are no header give one empty packet, and nothing follows, as no boundary is known.
    """

    def __init__(self, size_of: SizeOf, keep: int) -> None:
        self._size_of, self._keep = size_of, keep
        self._kept = b""
        self._missing = 0
        self._is_lost = False

    def read(self, data: bytes) -> Iterator[bytes]:
        position = 0
        while position < len(data):
            packet, position = self.read_one(data, position)
            if packet is not None:
                yield packet

    def read_one(self, data: bytes, position: int) -> tuple[bytes | None, int]:
        """The next packet, if `data` completes it, and the position after what was read."""
        if self._is_lost:
            return None, len(data)
        if not self._missing:
            header = self._kept + data[position : position + _MAX_HEADER_BYTES]
            size = self._size_of(header)
            if size is None:
                self._kept = header
                return None, len(data)
            if size == NOT_A_HEADER:
                self._is_lost = True
                return b"", len(data)
            self._missing = size - len(self._kept)
        end = min(position + self._missing, len(data))
        if (room := self._keep - len(self._kept)) > 0:
            self._kept += data[position : min(end, position + room)]
        self._missing -= end - position
        if self._missing:
            return None, end
        packet, self._kept = self._kept, b""
        return packet, end


class StreamDialogue(Dialogue):
    """A dialogue that reads streams. Copying it also copies its `Stateful` attributes."""

    def copy(self) -> Self:
        return _with_own_parts(super().copy())


def _with_own_parts(clone: _T) -> _T:
    for name, value in vars(clone).items():
        if isinstance(value, Stateful):
            setattr(clone, name, value.copy())
    return clone
