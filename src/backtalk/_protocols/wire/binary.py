"""Helpers for binary protocols: reading fields in order, and one message in each datagram."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

from backtalk._model.case import Form, Message
from backtalk._model.protocol import Protocol
from backtalk._model.settings.target import Transport
from backtalk._protocols.wire.marks import Marks

_MAX_VARINT_BYTES = 4


class Cursor:
    """A place in one field. Past the field's end it reads zeros and empty fields, and never fails.

    It is true while bytes are left, and every read moves it on, so `while cursor:` ends.
    """

    __slots__ = ("_data", "_marks", "_outer", "end", "is_sound", "position")

    def __init__(self, data: bytes, marks: Marks | None = None) -> None:
        self._data, self._marks = data, marks
        self._outer: Cursor | None = None
        self.position, self.end = 0, len(data)
        self.is_sound = True
        """False once this cursor or one within it has overrun its field, or been refused."""

    def __len__(self) -> int:
        return self.end - self.position

    @property
    def span(self) -> tuple[int, int]:
        """The start and end of the bytes that are left."""
        return self.position, self.end

    def peek(self, size: int) -> bytes:
        return self._data[self.position : min(self.position + size, self.end)]

    def take(self, size: int) -> bytes:
        start = self.position
        self.skip(size)
        return self._data[start : self.position]

    def rest(self) -> bytes:
        return self.take(len(self))

    def skip(self, size: int) -> None:
        self.position += size
        if self.position > self.end:
            self.position = self.end
            self.refuse()

    def refuse(self) -> None:
        """Record that the bytes are malformed, here and in the enclosing cursors."""
        self.is_sound = False
        if self._outer is not None:
            self._outer.refuse()

    def number(self, width: int, form: Form = Form.BIG) -> int:
        """Read a number of `width` bytes. A VARINT may be shorter."""
        if form is not Form.VARINT:
            return int.from_bytes(self.take(width), "little" if form is Form.LITTLE else "big")
        value = 0
        for shift in range(0, 7 * width, 7):
            byte = self.number(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        self.refuse()
        return value

    def field(self, size: int) -> "Cursor":
        """Skip the next `size` bytes, and return a cursor that reads them."""
        inner = Cursor(self._data, self._marks)
        inner._outer, inner.position = self, self.position
        self.skip(size)
        inner.end = self.position
        return inner

    def apart(self) -> "Cursor":
        """Detach this cursor, so that an error in it no longer marks the enclosing ones."""
        self._outer = None
        return self

    def vector(self, width: int, form: Form = Form.BIG) -> "Cursor":
        """Read a length and mark it, if it is right; return the field that it precedes."""
        start = self.position
        inner = self.field(self.number(width, form))
        self.length_of(inner, start, inner.position, form)
        return inner

    def varint_vector(self) -> "Cursor":
        return self.vector(_MAX_VARINT_BYTES, Form.VARINT)

    def length_of(
        self, field: "Cursor", start: int, end: int, form: Form = Form.BIG, plus: int = 0
    ) -> None:
        """Mark the number at `start:end` as the size of what is left of a field."""
        if self._marks:
            self._marks.length(start, end, form, (field.position, field.end), plus)

    def refer(self, name: str, size: int | None = None) -> None:
        """Mark the next bytes, or all that are left, as a reference, and pass over them."""
        start, size = self.position, len(self) if size is None else size
        self.skip(size)
        if self._marks and start + size <= self.end:
            self._marks.reference(name, start, self.position)

    def fits(self, parse: Callable[["Cursor"], object]) -> bool:
        """Whether `parse` would read all that is left with no fault. Nothing is marked or moved."""
        trial = Cursor(self._data)
        trial.position, trial.end = self.position, self.end
        parse(trial)
        return trial.is_sound and not trial


def marked(request: bytes, parse: Callable[[Cursor], object]) -> Message:
    marks = Marks(request)
    parse(Cursor(request, marks))
    return marks.message()


def vector(width: int, *parts: bytes) -> bytes:
    """The parts, after their size as a big-endian number."""
    body = b"".join(parts)
    return len(body).to_bytes(width) + body


class DatagramProtocol(Protocol):
    transports: Sequence[Transport] = (Transport.UDP,)

    @abstractmethod
    def _end_of_request(self, stream: bytes, start: int) -> int | None:
        """Where the request at `start` ends. None if its structure does not tell."""

    def frame(self, stream: bytes) -> list[bytes]:
        requests, start = [], 0
        while start < len(stream):
            end = self._end_of_request(stream, start) or len(stream)
            requests.append(stream[start:end])
            start = end
        return requests


def number_at(data: bytes, start: int, size: int = 2) -> int:
    """The big-endian number at `start`. If `data` ends early, fewer bytes are read."""
    return int.from_bytes(data[start : start + size])


def numbered(names: str, first: int = 0) -> dict[int, str]:
    """Map consecutive codes, from `first` on, to the comma-separated names."""
    return dict(enumerate(names.split(", "), first))
