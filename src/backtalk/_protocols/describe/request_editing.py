"""Reading and replacing one field of a described message."""

from backtalk._model.case import Message
from backtalk._model.case_segments import Close, Open, Segment, resolve
from backtalk._protocols.describe.description import Description

_PLAIN = frozenset({bytes, Open, Close})


def _span(message: Message, key: str) -> slice:
    """Empty, and at the end, if an edit has taken the field away."""
    start = end = len(message.segments)
    for index, segment in enumerate(message.segments):
        if type(segment) is Open and segment.field == key:
            start = index + 1
        elif type(segment) is Close and segment.field == key:
            end = index
            break
    return slice(min(start, end), end)


def segments_of(message: Message, key: str) -> tuple[Segment, ...]:
    return message.segments[_span(message, key)]


def value_of(message: Message, key: str) -> bytes:
    span = _span(message, key)
    inside = message.segments[span]
    if len(inside) == 1 and type(inside[0]) is bytes:
        return inside[0]
    return b"".join(resolve(message.segments, {})[span])


def with_value(message: Message, key: str, value: Segment) -> Message:
    """Whatever computed the field goes with its old value, so the new one is sent as it is."""
    span, segments = _span(message, key), message.segments
    marks = [each for each in segments[span] if type(each) in (Open, Close)]
    return Message.of(*segments[: span.start], value, *marks, *segments[span.stop :])


def flattened(description: Description, message: Message) -> Message:
    """One literal, which is the fastest to send, where the fields make no difference."""
    request = description.request_of(message)
    if not request or description.is_linked(request) or {*map(type, message.segments)} - _PLAIN:
        return message
    return Message.of(b"".join(each for each in message.segments if type(each) is bytes))
