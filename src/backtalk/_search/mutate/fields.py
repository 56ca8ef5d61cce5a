"""Edits to one field of a described message, by what the description says that it is."""

from contextlib import suppress
from dataclasses import replace
from random import Random

from backtalk._model.case import Message
from backtalk._model.case_segments import Length, Segment
from backtalk._protocols.describe.description import Description
from backtalk._protocols.describe.fields import Field, HeadClass, Rule
from backtalk._protocols.describe.request import Request, Slot
from backtalk._protocols.describe.request_editing import segments_of, value_of, with_value
from backtalk._protocols.describe.resolve import History, Sending
from backtalk._search.mutate.fields_head_table import HeadTable, special_value
from backtalk._search.mutate.havoc import MAX_BYTES, Havoc, below
from backtalk._search.mutate.segments import wrong_length

# A request with another name, or a wrong checksum or token, is mostly refused unread.
_WEIGHT_OF_A_GUARD = 0.15
_BYTE_ENCODINGS = frozenset({"utf-8", "utf8", "ascii", "latin-1"})


class FieldEdits:
    def __init__(self, description: Description, havoc: Havoc) -> None:
        self._havoc = havoc
        self._table = HeadTable(description.commands)
        self._weights = {
            request: [_WEIGHT_OF_A_GUARD if _is_guard(slot.field) else 1 for slot in request.slots]
            for request in description.requests.values()
        }

    def head(self, request: Request, message: Message, slot: Slot, rng: Random) -> Message:
        """A value from the head table; for a repeat, another count."""
        field = slot.field
        if isinstance(field.source, Rule) and field.source.repeats:
            one = Sending(request, message, History()).field(field.source.repeats)
            low, high = field.bounds or (0, 1)
            count = rng.choice((low, high, rng.randint(low, high)))
            value = one * min(count, MAX_BYTES // max(1, len(one)))
        else:
            if field.source:
                field = replace(field, default=value_of(message, slot.key))
            value = self._table.value(field, rng)
        return put(request, message, slot, value, rng)

    def any_field(self, request: Request, message: Message, rng: Random) -> Message:
        """The request must have a field to mutate."""
        (slot,) = rng.choices(request.slots, self._weights[request])
        field, inside = slot.field, segments_of(message, slot.key)
        if len(inside) == 1 and isinstance(inside[0], Length) and rng.random() < 0.5:
            return put(request, message, slot, wrong_length(inside[0], rng), rng)
        if field.choices and rng.random() < 0.5:
            return put(request, message, slot, rng.choice(field.choices), rng)
        if slot.is_head and (field.bounds or rng.random() < 0.6):
            return self.head(request, message, slot, rng)
        value = self._typed(field, value_of(message, slot.key), rng)
        return put(request, message, slot, field.fit(value), rng)

    def _typed(self, field: Field, value: bytes, rng: Random) -> bytes:
        if field.draw and rng.random() < 0.7:
            return field.draw(rng)
        if field.number and rng.random() < 0.8:
            if rng.random() < 0.5:
                return special_value(field, rng)
            with suppress(ValueError):
                step = rng.choice((1, -1)) * (1 + below(rng, 1 << below(rng, 6)))
                return field.number.encode(field.number.decode(value) + step)
        if field.encoding.lower() not in _BYTE_ENCODINGS and rng.random() < 0.8:
            text = self._havoc.mutate(value.decode(field.encoding, "replace").encode(), rng)
            return text.decode(errors="replace").encode(field.encoding, "replace")[:MAX_BYTES]
        if field.size and value:
            return self._havoc.mutate_in_place(value, rng)
        return self._havoc.mutate(value, rng)


def put(request: Request, message: Message, slot: Slot, value: Segment, rng: Random) -> Message:
    """With the field's new value, and a choice drawn for each group that its blocks follow."""
    for name in slot.groups:
        group = request.nodes[name]
        if isinstance(group, Field) and group.choices:
            message = with_value(message, request.key(name), rng.choice(group.choices))
    return with_value(message, slot.key, value)


def _is_guard(field: Field) -> bool:
    if field.source:
        return not (isinstance(field.source, Rule) and field.source.repeats)
    return field.head is HeadClass.MARKER or (field.head is HeadClass.COMMAND and not field.choices)
