"""Finding the payloads in a message, and writing an edit back into its segments.

A payload lies in a run of segments that no length and no end of a field interrupts. An edit stays
within that run, so the protocol's own lengths around it stay right.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, groupby
from typing import NamedTuple

from backtalk._model.case import Close, Echo, Message, Reference, Segment, resolve
from backtalk._search.mutate.payloads.base import Payload, Splice, Value
from backtalk._search.mutate.payloads.forms import FORM_TYPE, Query, find_form
from backtalk._search.mutate.payloads.json_text import Json, find_json
from backtalk._search.mutate.payloads.protobuf import find_protobuf

MAX_PAYLOAD_BYTES = 1 << 14
_IN_A_RUN = frozenset({bytes, Reference, Echo})
_CACHED_MESSAGES = 64


class Placed(NamedTuple):
    payload: Payload
    message: Message
    first: int
    parts: Sequence[bytes]
    """The bytes of the run's segments, of which `first` is the first."""
    offset: int
    """Of the run in the request."""

    def edited(self, splices: Iterable[Splice]) -> Message:
        """A reference or an echo that no splice touches stays live."""
        segments, position = self.message.segments, 0
        run: list[Segment] = []
        for start, end, data in sorted(splices):
            run += *self._between(position, start), data
            position = end
        run += self._between(position, math.inf)
        return Message.of(*segments[: self.first], *run, *segments[self.first + len(self.parts) :])

    def values(self) -> list[Value]:
        """With their offsets in the request."""
        return [
            each._replace(start=self.offset + each.start, end=self.offset + each.end)
            for each in self.payload.values()
        ]

    def _between(self, start: int, end: float) -> Iterator[Segment]:
        offset = 0
        for index, part in enumerate(self.parts, self.first):
            if start <= offset < end and offset + len(part) <= end:
                yield self.message.segments[index]
            else:
                yield part[max(0, start - offset) : int(max(0, min(end - offset, len(part))))]
            offset += len(part)


class Payloads:
    """Finds those of the formats that a campaign has met. With none, it looks at no message."""

    def __init__(self, is_text: bool) -> None:
        self._is_text = is_text
        self.formats: set[str] = set()

    def meet(self, message: Message, is_mutant: bool) -> Sequence[Placed]:
        """A mutant does not introduce protobuf, as random bytes may pass for that."""
        names = {each.payload.name for each in payloads_in(message, self._is_text)}
        self.formats |= names & {Json.name, Query.name} if is_mutant else names
        return self.of(message)

    def of(self, message: Message) -> Sequence[Placed]:
        if not self.formats:
            return ()
        return [e for e in payloads_in(message, self._is_text) if e.payload.name in self.formats]


@lru_cache(_CACHED_MESSAGES)
def payloads_in(message: Message, is_text: bool) -> Sequence[Placed]:
    """`is_text` is the protocol's."""
    segments, found = message.segments, list[Placed]()
    parts = resolve(segments, {})
    offsets = list(accumulate(map(len, parts), initial=0))
    declares_form = any(FORM_TYPE in each for each in parts)
    for is_run, indexes in groupby(range(len(parts)), lambda n: type(segments[n]) in _IN_A_RUN):
        first, *rest = indexes
        end = first + 1 + len(rest)
        if is_run and 1 < offsets[end] - offsets[first] <= MAX_PAYLOAD_BYTES:
            # Protobuf has no end of its own, so it must reach to that of a field or a packet.
            is_bounded = type(segments[end]) is Close if end < len(parts) else not is_text
            run = parts[first:end]
            payloads = _payloads(b"".join(run), is_bounded, declares_form)
            found += (Placed(each, message, first, run, offsets[first]) for each in payloads)
    return found


def _payloads(data: bytes, is_bounded: bool, declares_form: bool) -> Iterable[Payload]:
    message, document = find_protobuf(data) if is_bounded else None, find_json(data)
    # A string in a message may hold JSON, but JSON less its first bytes may parse by chance.
    if message and not (document and message.start):
        return [message]
    form = find_form(data[: document.start] if document else data, declares_form)
    return filter(None, (document, form))


def with_text(placed: Iterable[Placed], start: int, end: int, text: bytes) -> Message | None:
    """The message with text for a range of its request. None unless that begins in a value."""
    for each in placed:
        if splices := each.payload.put(start - each.offset, end - each.offset, text):
            return each.edited(splices)
    return None
