"""Learning which parts of a server's replies are only lengths, counters, echoes and chance."""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise
from string import ascii_letters, digits
from typing import NamedTuple

from backtalk._protocols.custom.length_prefix import LengthPrefix, infer_prefix
from backtalk._protocols.custom.reply_states import WINDOW_BYTES, Shapes, looks_like_text
from backtalk._protocols.wire.lines_text import verb_length

_SHIFTS = (0, -1, 1, -2, 2, -3, 3, -4, 4)
_FEWEST_COUNTS = 3


class Reply(NamedTuple):
    request: bytes
    data: bytes


Run = Sequence[Reply]
"""The greeting and the reply to each request, empty where there was none."""


def study(repeats: Sequence[Sequence[Run]]) -> Shapes:
    """Each item holds runs of one and the same case."""
    runs = [[reply for reply in run if reply.data] for same in repeats for run in same]
    replies = [reply for run in runs for reply in run]
    if not replies:
        return Shapes()
    shapes = Shapes(text=2 * sum(looks_like_text(each.data) for each in replies) > len(replies))
    twins = list(_twins(repeats))
    if not shapes.text:
        _study_offsets(shapes, runs, twins)
    for twin in twins:
        one, other = (shapes.parts(each.data, each.request, each.request) for each in twin)
        for (key, part), (other_key, other_part) in zip(one, other, strict=False):
            if part != other_part:
                shapes.varying += {key, other_key}.difference(shapes.varying)
                break
    shapes.varying.sort()
    return shapes


def kind_offset(requests: Sequence[bytes], prefix: LengthPrefix | None) -> int | None:
    """The first byte of binary requests that is neither a constant nor their length."""
    if 2 * sum(map(looks_like_text, requests)) > len(requests):
        return None
    lengths = range(prefix.offset, prefix.end) if prefix else ()
    offsets = [offset for offset in range(WINDOW_BYTES) if offset not in lengths]
    return next((n for n in offsets if len({each[n:][:1] for each in requests}) > 1), offsets[0])


def _twins(repeats: Sequence[Sequence[Run]]) -> Iterator[tuple[Reply, Reply]]:
    """Replies of one size to the same step. Those of another size may be of another kind."""
    for same in repeats:
        for one, other in combinations(same, 2):
            pairs = zip(one, other, strict=False)
            yield from ((a, b) for a, b in pairs if a.data and len(a.data) == len(b.data))


def _study_offsets(shapes: Shapes, runs: Sequence[Run], twins: list[tuple[Reply, Reply]]) -> None:
    replies = [reply for run in runs for reply in run]
    if prefix := infer_prefix(each.data for each in replies):
        shapes.prefix = prefix
        shapes.ignored.append(prefix.end - 1 if prefix.endian == "big" else prefix.offset)
    for offset in range(WINDOW_BYTES):
        values = {each.data[offset] for each in replies if len(each.data) > offset}
        if len(values) == 1:
            shapes.constant[str(offset)] = min(values)
        changes = [a.data[offset:][:1] != b.data[offset:][:1] for a, b in twins]
        if 4 * sum(changes) > 3 * len(changes) or _counts_up(runs, offset):
            shapes.ignored.append(offset)
        # A constant is found anywhere, so only its own offset says that it may be an echo.
        for source in (offset + shift for shift in _SHIFTS[: 1 if len(values) < 2 else None]):
            answers = [each for each in replies if each.request and len(each.data) > offset]
            echoes = (each.data[offset:][:1] == each.request[source:][:1] for each in answers)
            if source >= 0 and answers and all(echoes):
                shapes.echoed[str(offset)] = source
                break


def _counts_up(runs: Sequence[Run], offset: int) -> bool:
    steps = [
        (later.data[offset] - earlier.data[offset]) % 256
        for run in runs
        for earlier, later in pairwise(each for each in run if each.request)
        if min(len(earlier.data), len(later.data)) > offset
    ]
    return len(steps) >= _FEWEST_COUNTS and set(steps) == {1}


def kind_pattern(requests: Sequence[bytes]) -> str | None:
    """For text that begins with no verb, such as JSON: the first word in which requests differ."""
    if len(set(requests)) < 2 or any(verb_length(each) or not each.isascii() for each in requests):
        return None
    first, last = min(requests), max(requests)
    size = next(n for n in range(len(last)) if first[n : n + 1] != last[n : n + 1])
    shared = first[:size].decode().rstrip(ascii_letters + digits + "_")
    return rf"^{re.escape(shared)}(\w{{1,20}})" if shared and shared.isprintable() else None
