"""A mutant as the model sees it: for each byte, whether it differs from the original's."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from backtalk._model.case import Case
from backtalk._model.roles import Choice
from backtalk._search.feedback.statistics import mutated_steps

_HEAD_BYTES, _TAIL_BYTES, _SURPLUS_BYTES = 80, 24, 16
_POSITIONS_PER_DOUBLING, _MOST_SURPLUS = 4, 36
_CHANGED = b"\1"
_ANY_BIT = b"\0" + _CHANGED * 255


class Represented(NamedTuple):
    pattern: bytes
    size: int
    """Of the mutated requests, in bytes."""


def pattern_of(original: bytes, mutant: bytes) -> bytes:
    """The XOR, as 0 or 1 for each byte. Past the shorter one all is changed, even a zero.

    Of a long original only the two ends count, and a large surplus counts by its logarithm.
    """
    surplus = max(0, len(mutant) - len(original))
    if surplus > _SURPLUS_BYTES:
        shortened = _POSITIONS_PER_DOUBLING * math.log2(surplus / _SURPLUS_BYTES)
        surplus = min(_SURPLUS_BYTES + int(shortened), _MOST_SURPLUS)
    if len(original) <= _HEAD_BYTES + _TAIL_BYTES:
        return _changes(original, mutant) + _CHANGED * surplus
    tail = len(original) - _TAIL_BYTES
    head = _changes(original[:_HEAD_BYTES], mutant)
    return head + _changes(original[tail:], mutant[tail : len(original)]) + _CHANGED * surplus


def _changes(original: bytes, mutant: bytes) -> bytes:
    size = min(len(original), len(mutant))
    xor = int.from_bytes(original[:size]) ^ int.from_bytes(mutant[:size])
    return xor.to_bytes(size).translate(_ANY_BIT).ljust(len(original), _CHANGED)


def represented(choice: Choice, mutants: Sequence[Case]) -> list[Represented]:
    """Each one's mutated steps, against the seed's steps whose place they take."""
    seed = choice.seed.case
    places = {id(step): index for index, step in reversed(list(enumerate(seed)))}
    originals: dict[tuple[int, int], bytes] = {}
    result = []
    for mutant in mutants:
        mutated = mutated_steps(choice, mutant) or [choice.start]
        first, after = mutated[0], mutated[-1] + 1
        resumes = places.get(id(mutant[after]), 0) if after < len(mutant) else 0
        span = first, resumes if resumes > first else after
        if span not in originals:
            originals[span] = _joined(seed[first : span[1]])
        data = _joined(mutant[first:after])
        result.append(Represented(pattern_of(originals[span], data), len(data)))
    return result


def _joined(steps: Case) -> bytes:
    return b"".join([step.message.with_defaults() for step in steps])
