"""Turning a request's bytes into a message, by saying where its lengths and references lie."""

from itertools import accumulate

from backtalk._model.case import (
    Close,
    Echo,
    Form,
    Length,
    Message,
    Open,
    Reference,
    Segment,
    resolve,
)

# Real requests have far fewer, and each one slows every send.
_MAX_MARKS = 400


class Marks:
    """A mark that does not fit the bytes is left out, so parsers may be given malformed requests.

    The message always renders as the bytes that it was made from.
    """

    def __init__(self, request: bytes) -> None:
        self._request = request
        self._values: dict[int, tuple[int, Segment]] = {}
        self._fields: dict[tuple[int, int], str] = {}

    def reference(self, name: str, start: int, end: int) -> None:
        if self._is_free(start, end):
            self._values[start] = end, Reference(name, self._request[start:end])

    def length(
        self, start: int, end: int, form: Form, covers: tuple[int, int], plus: int = 0
    ) -> None:
        """The number at `start:end` is the size of the bytes in `covers`, plus a constant."""
        first, last = covers
        if not (start < end and self._is_free(start, end) and 0 <= first <= last):
            return
        field, written = self._fields.get(covers, str(len(self._fields))), self._request[start:end]
        # Prefer the least width, so that a field that shrinks does not get leading zeros.
        for width in (end - start,) if form in (Form.BIG, Form.LITTLE) else (1, end - start):
            length = Length(field, form, width, plus)
            if last <= len(self._request) and width < 20 and length.encode(last - first) == written:
                self._fields[covers] = field
                self._values[start] = end, length
                return

    def _is_free(self, start: int, end: int) -> bool:
        return (
            0 <= start <= end <= len(self._request)
            and len(self._values) < _MAX_MARKS
            and start not in self._values
            and all(end <= other or to <= start for other, (to, _) in self._values.items())
        )

    def message(self) -> Message:
        # At one offset: empty fields, then ends from the inside out, then starts from the outside.
        events: list[tuple[tuple[int, int, int], int, Segment]] = []
        for (first, last), field in self._fields.items():
            is_empty = first == last
            events.append(((first, -3 if is_empty else 1, -last), first, Open(field)))
            events.append(((last, -1 if is_empty else 0, -first), last, Close(field)))
        for start, (end, value) in self._values.items():
            # An empty value, such as a cookie that is yet to come, lies within its empty field.
            rank = -2 if start == end and (start, end) in self._fields else 2
            events.append(((start, rank, 0), end, value))
        segments: list[Segment] = []
        position = 0
        for (offset, _, _), end, segment in sorted(events, key=lambda event: event[0]):
            segments += [self._request[position:offset], segment]
            position = max(position, end)
        message = Message.of(*segments, self._request[position:])
        return message if message.with_defaults() == self._request else Message.of(self._request)


def with_echo(message: Message, start: int, echo: Echo) -> Message:
    """Put an echo in the place of its default, if those bytes lie within one literal."""
    segments = message.segments
    offsets = accumulate(map(len, resolve(segments, {})), initial=0)
    for index, (segment, offset) in enumerate(zip(segments, offsets, strict=False)):
        if type(segment) is bytes and start >= offset:
            before, rest = segment[: start - offset], segment[start - offset :]
            if rest.startswith(echo.default):
                parts = before, echo, rest[len(echo.default) :]
                return Message.of(*segments[:index], *parts, *segments[index + 1 :])
    return message
