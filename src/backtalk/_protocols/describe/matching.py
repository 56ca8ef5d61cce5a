"""Finding a description's fields in a recorded message."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, pairwise

from backtalk._model.case import (
    Case,
    Close,
    Form,
    Length,
    Message,
    Open,
    Reference,
    Segment,
    Send,
    resolve,
)
from backtalk._protocols.describe.description import Description
from backtalk._protocols.describe.fields import Block, Field, HeadClass, Node
from backtalk._protocols.describe.request import Request, is_computed
from backtalk._protocols.describe.resolve import DialogueHistory, Sending

_MAX_TRIES = 400
_CACHED_MESSAGES = 2048
_NUMBERS = {
    Form.DECIMAL: re.compile(rb"-?\d{1,30}"),
    Form.HEX: re.compile(rb"[0-9a-fA-F]{1,30}"),
    Form.VARINT: re.compile(rb"[\x80-\xff]{0,9}[\0-\x7f]"),
    Form.BER: re.compile(rb"[\0-\x7f]|\x81.|\x82..|\x83...|\x84....", re.S),
    Form.HPACK: re.compile(rb"[\0-\x7e]|\x7f[\x80-\xff]{0,9}[\0-\x7f]"),
    Form.WEBSOCKET: re.compile(rb"[\x80-\xfd]|\xfe..|\xff.{8}", re.S),
    # Each of the two nibbles is extended by a byte if it is 13, and by two if it is 14.
    Form.COAP: re.compile(
        b"|".join(
            rb"\x%02x.{%d}" % (high << 4 | low, max(0, high - 12) + max(0, low - 12))
            for high in range(15)
            for low in range(15)
        ),
        re.S,
    ),
}


class Matcher:
    def __init__(self, description: Description) -> None:
        self._description = description
        self._layouts = list(map(_Layout, description.requests.values()))
        self._unmutated = {
            description.render(name): description.message(name)
            for name in reversed(description.requests)
        }
        self._cached = lru_cache(_CACHED_MESSAGES)(self._matched)

    def fielded(self, message: Message) -> Message | None:
        """The same bytes, in the fields of the request that fits best. References stay."""
        return message if self._description.request_of(message) else self._cached(message)

    def linked(self, case: Case) -> Case:
        """The case, with fields marked in each request that takes part in a dependency."""

        def linked(message: Message) -> Message:
            fielded = self.fielded(message) or message
            request = self._description.request_of(fielded)
            return fielded if request and self._description.is_linked(request) else message

        return tuple(s.with_message(linked(s.message)) if type(s) is Send else s for s in case)

    def _matched(self, message: Message) -> Message | None:
        data = message.with_defaults()
        if len(message.segments) == 1 and data in self._unmutated:
            return self._unmutated[data]
        opening, fits = data[:64].upper(), []
        for layout in self._layouts:
            if opening.startswith(layout.opening) and (cuts := _Search(layout, data).cuts()):
                fits.append((layout.likeness(data, cuts), layout, cuts))
        for likeness, layout, cuts in sorted(fits, key=lambda fit: -fit[0]):
            found = _overlaid(layout, cuts, message) if likeness else None
            # A length or checksum that was recorded wrong is to stay so.
            if found and Sending(layout.request, found, DialogueHistory()).field("") == data:
                return found
        return None


class _Layout:
    """A request's fields in a row. An encoded or optional block is opaque, and matches nothing."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.fields: list[Field] = []
        self.items: list[Field | Open | Close] = []
        self.spans: dict[str, tuple[int, int]] = {}
        self.is_opaque = False
        self._add(request.root)
        self.spellings = list(map(_spellings, self.fields))
        first = self.spellings[0] if self.fields else ()
        self.opening = first[0][:64] if len(first) == 1 else b""

    def _add(self, node: Node) -> None:
        first = len(self.fields)
        if isinstance(node, Block):
            self.is_opaque |= is_computed(node)
            self.items.append(Open(self.request.key(node.name)))
            for child in node.children:
                self._add(child)
            self.items.append(Close(self.request.key(node.name)))
        else:
            self.fields.append(node)
            self.items.append(node)
        self.spans[node.name] = first, len(self.fields)

    def likeness(self, data: bytes, cuts: Sequence[int]) -> int:
        """How many bytes are as described."""
        return sum(
            end - start
            for n, (start, end) in enumerate(pairwise(cuts))
            if self.spellings[n] or data[start:end] == self.fields[n].default
        )


def _spellings(field: Field) -> tuple[bytes, ...]:
    """The values that a field may have, in capitals. Empty if it may have any value."""
    if field.head is HeadClass.COMMAND and not field.source:
        values = dict.fromkeys(each.upper() for each in (field.default, *field.choices))
        return tuple(sorted(values, key=len, reverse=True))
    is_delimiter = field.head is HeadClass.MARKER and not (field.size or field.number)
    is_fixed = not field.source and (not field.name or (is_delimiter and not field.fuzzable))
    return (field.default.upper(),) if is_fixed else ()


class _Search:
    """Backtracking over where each field ends, for a bounded number of tries."""

    def __init__(self, layout: _Layout, data: bytes) -> None:
        self._layout, self._data, self._upper = layout, data, data.upper()
        self._cuts = [0]

    def cuts(self) -> list[int] | None:
        layout, cuts = self._layout, self._cuts
        if layout.is_opaque or not layout.fields:
            return None
        pending = [self._ends()]
        for _ in range(_MAX_TRIES + len(layout.fields)):
            if (end := next(pending[-1], None)) is None:
                pending.pop()
                cuts.pop()
                if not pending:
                    break
            elif len(cuts) < len(layout.fields):
                cuts.append(end)
                pending.append(self._ends())
            elif end == len(self._data):
                return [*cuts, end]
        return None

    def _ends(self) -> Iterator[int]:
        """Where the next field may end."""
        data, index, start = self._data, len(self._cuts) - 1, self._cuts[-1]
        field, spellings = self._layout.fields[index], self._layout.spellings[index]
        if spellings:
            yield from (start + len(s) for s in spellings if self._upper.startswith(s, start))
        elif field.size is not None:
            if start + field.size <= len(data):
                yield start + field.size
        elif field.number:
            number = _NUMBERS[field.number.form].match(data, start)
            yield from [number.end()] if number else ()
        elif (end := self._measured_end(index)) is not None:
            if start <= end <= len(data):
                yield end
        else:
            yield from self._free_ends(index, start)

    def _measured_end(self, index: int) -> int | None:
        """The field's end by an earlier length field, if the rest of its block has a fixed size."""
        layout, cuts = self._layout, self._cuts
        for n, field in enumerate(layout.fields[:index]):
            if not (isinstance(field.source, Length) and field.number):
                continue
            first, last = layout.spans[field.source.field]
            if first <= index < last and (rest := self._fixed_size(index + 1, last)) is not None:
                with suppress(ValueError):
                    size = field.number.decode(self._data[cuts[n] : cuts[n + 1]])
                    return cuts[first] + size - field.source.plus - rest
        return None

    def _fixed_size(self, first: int, last: int) -> int | None:
        total = 0
        for index in range(first, last):
            spellings = self._layout.spellings[index]
            size = len(spellings[0]) if len(spellings) == 1 else self._layout.fields[index].size
            if size is None:
                return None
            total += size
        return total

    def _free_ends(self, index: int, start: int) -> Iterator[int]:
        layout, limit = self._layout, len(self._data)
        rest = self._fixed_size(index + 1, len(layout.fields))
        following = layout.spellings[index + 1] if index + 1 < len(layout.fields) else ()
        # Stop at the line's end, or the field would swallow lines that the description lacks.
        if following and b"\n" not in layout.fields[index].default and _is_text(following[0]):
            limit = (self._data.find(b"\n", start) + 1 or limit + 1) - 1
        if rest is not None:
            if start <= len(self._data) - rest <= limit:
                yield len(self._data) - rest
        elif len(following) == 1:
            end = start - 1
            while 0 <= (end := self._upper.find(following[0], end + 1)) <= limit:
                yield end
        else:
            usual = start + len(layout.fields[index].default)
            if usual <= limit:
                yield usual
            yield from range(start, limit + 1)


def _is_text(data: bytes) -> bool:
    return data.isascii() and data.decode().strip().isprintable()


def _overlaid(layout: _Layout, cuts: Sequence[int], message: Message) -> Message | None:
    """The message's own segments, within the fields. None if one would have to be cut in two."""
    parts = resolve(message.segments, {})
    data, request = b"".join(parts), layout.request
    offsets = list(accumulate(map(len, parts), initial=0))
    placed = list(zip(message.segments, offsets, offsets[1:], strict=False))
    if any(type(s) is not bytes and a < cut < b for s, a, b in placed for cut in cuts):
        return None
    segments: list[Segment] = []
    index, passed = 0, -1
    for item in layout.items:
        if not isinstance(item, Field):
            segments.append(item)
            continue
        start, end = cuts[index : index + 2]
        index += 1
        if passed < start:
            segments += [each for each, a, b in placed if a == b == start]
        inside: list[Segment] = [
            data[max(a, start) : min(b, end)] if type(each) is bytes else each
            for each, a, b in placed
            if a < end and b > start and start < end
        ]
        # Where the protocol supplies a value, it has marked the recording itself.
        if item.source and not isinstance(item.source, Reference):
            marks = [each for each in inside if type(each) in (Open, Close)]
            inside = [request.source_segment(item, data[start:end]), *marks]
        key, passed = request.key(item.name), start
        segments += [Open(key), *inside, Close(key)] if item.name else inside
    last = [each for each, a, b in placed if passed < a == b == len(data)]
    return Message.of(*segments, *last)
