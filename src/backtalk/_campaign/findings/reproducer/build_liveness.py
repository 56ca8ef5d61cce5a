"""A case with no reference that only its protocol could resolve: each is an echo, or a constant."""

import re
from collections.abc import Sequence
from dataclasses import replace

from backtalk._model.case import Case, Message, Send
from backtalk._model.case_segments import Close, Echo, Length, Open, Reference, Segment
from backtalk._model.outcome import Exchange
from backtalk._protocols.echoes.learning import learn

# Each value of unknown size multiplies the ways in which a match may be tried.
_MOST_BYTES_TO_ALIGN = 1 << 14


def with_echoes_only(case: Case, runs: Sequence[Sequence[Exchange]]) -> Case:
    """`runs` are the exchanges of this case on fresh servers. The first gives the values."""
    first, *others = runs
    steps = tuple(
        Send(_as_sent(step.message, exchange.sent)) if type(step) is Send else step
        for step, exchange in zip(case, first[1:], strict=False)
    )
    recorded, *live = ([each.received for each in run] for run in (first, *others))
    return learn(steps, recorded, live).case


def _as_sent(message: Message, sent: bytes) -> Message:
    values = _values(message.segments, sent) if len(sent) <= _MOST_BYTES_TO_ALIGN else None
    if values is None:
        return Message.of(sent)
    segments: list[Segment] = []
    for segment, value in zip(message.segments, values, strict=True):
        if type(segment) is Echo:
            segments.append(replace(segment, default=value))
        else:
            segments.append(value if type(segment) is Reference else segment)
    live = Message.of(*segments)
    return live if live.with_defaults() == sent else Message.of(sent)


def _values(segments: Sequence[Segment], sent: bytes) -> Sequence[bytes] | None:
    """The bytes that each segment became. A value keeps its size if that fits, as most do."""
    for is_loose in (False, True):
        pattern = b"".join(b"(%b)" % _pattern(each, is_loose) for each in segments)
        unknown = sum(type(each) in (Reference, Echo) for each in segments)
        if (not is_loose or unknown <= 4) and (match := re.fullmatch(pattern, sent, re.S)):
            return match.groups()
    return None


def _pattern(segment: Segment, is_loose: bool) -> bytes:
    match segment:
        case bytes():
            return re.escape(segment)
        case Open() | Close():
            return b""
        case Length(form=form, width=width):
            return b".{%d}" % width if form in ("big", "little") else b".{%d,20}?" % min(width, 20)
        case Reference(default=default) | Echo(default=default):
            return b".{0,1024}?" if is_loose else b".{%d}" % len(default)
