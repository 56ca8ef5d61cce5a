"""Choosing which segment of a message to edit, and making lengths wrong on purpose."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random

from backtalk._model.case import Close, Length, Open, Segment
from backtalk._search.mutate.havoc import below

_BREAK_LENGTH, _BREAK_REFERENCE = 0.08, 0.05
# Without this limit, one long payload would take nearly all edits.
_MAX_WEIGHT = 64
_WRONG_SIZES = (0, 0, 1, 127, 128, 255, 256, 2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, -1, -1)


def pick_segment(
    segments: Sequence[Segment], parts: Sequence[bytes], window: tuple[int, int], rng: Random
) -> tuple[int, int, int]:
    """A segment's index, and the start and end of its bytes that lie within the window.

    Mostly a literal, or the start of an empty field. Now and then a length or a reference.
    """
    first, last = window
    if len(segments) == 1:
        return 0, first, max(first, last)
    draw = rng.random()
    if draw < _BREAK_LENGTH + _BREAK_REFERENCE:
        wants_length = draw < _BREAK_LENGTH
        indexes = [
            index
            for index, each in enumerate(segments)
            if not isinstance(each, bytes | Open | Close) and (type(each) is Length) == wants_length
        ]
        if indexes:
            index = indexes[below(rng, len(indexes))]
            return index, 0, len(parts[index])
    choices, weights, offset = [], [], 0
    for index, segment in enumerate(segments):
        size = len(parts[index])
        if type(segment) is bytes:
            head, tail = max(0, first - offset), min(size, last - offset)
            if head <= tail:
                choices.append((index, head, tail))
                weights.append(min(tail - head, _MAX_WEIGHT) + 0.1)
        elif type(segment) is Close and index and type(segments[index - 1]) is Open:
            choices.append((index - 1, 0, 0))
            weights.append(2)
        offset += size
    if not choices:
        index = max(range(len(parts)), key=lambda each: len(parts[each]))
        return index, 0, len(parts[index])
    return rng.choices(choices, weights)[0]


def may_resize(segments: Sequence[Segment], index: int) -> bool:
    """Whether a literal fills a field or ends the message. Any other is mostly a fixed header."""
    following = [type(each) for each in segments[index + 1 :]]
    fills_field = index > 0 and type(segments[index - 1]) is Open and following[:1] == [Close]
    return fills_field or all(kind is Close for kind in following)


def wrong_length(length: Length, rng: Random) -> Segment:
    """Off by a little, and staying so as its field changes, or a fixed boundary value."""
    if rng.random() < 0.5:
        error = 1 + min(below(rng, 8), below(rng, 8))
        return replace(length, plus=length.plus + (error if rng.random() < 0.5 else -error))
    return length.encode(_WRONG_SIZES[below(rng, len(_WRONG_SIZES))] - length.plus)
