"""How much of a capture is read, and choosing among more conversations than a campaign can use."""

import re
from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

from backtalk._model.recording import Recording
from backtalk._seeds.framing import requests_in

MAX_SEEDS = 250
_MAX_REQUESTS, _MAX_REQUEST_BYTES = 5_000, 8 << 20
_FIRST_WORD = re.compile(rb"[A-Za-z]{3,12}|\d{3}")
_UNLIMITED = 1 << 62


class Limits(NamedTuple):
    """The first three are for the wanted traffic as a whole."""

    size: int
    packets: int
    conversations: int
    frames: int = _UNLIMITED
    """Of the file, wanted or not."""
    packets_of_client: int = _UNLIMITED
    size_of_client: int = _UNLIMITED

    def __str__(self) -> str:
        return (
            f"{self.size >> 20} MiB, {self.packets:,} packets or {self.conversations:,}"
            " conversations"
        )

    def times(self, share: float) -> "Limits":
        return Limits(*(ceil(limit * share) for limit in self[:3]))


WHOLE = Limits(256 << 20, 1_000_000, 100_000)
"""For `show` and `import`, which refuse what is more."""
SAMPLE = Limits(256 << 20, 200_000, 2_000, 200_000, 1_000, 4 << 20)
"""For a campaign, which reads no further."""
GLANCE_FRAMES, GLANCE_MARGIN = 20_000, 1.5
"""A file is refused by its first frames if, at their rate, it would be this far over a limit."""


def varied_sample(recordings: Sequence[Recording]) -> tuple[list[Recording], int]:
    """Those to fuzz, in their order, and how many different conversations were left out."""
    different: dict[tuple[bytes, ...], int] = {}
    for number, each in enumerate(recordings):
        different.setdefault(tuple(requests_in(each.turns)), number)
    novel, others, seen = list[int](), list[int](), set[object]()
    for number in different.values():
        traits = _traits(recordings[number])
        (others if traits <= seen else novel).append(number)
        seen |= traits
    stride = -(-len(others) // MAX_SEEDS) or 1
    others.sort(key=lambda number: number % stride)
    taken, requests, size = list[int](), 0, 0
    for number in (*novel, *others):
        said = requests_in(recordings[number].turns)
        fits = requests + len(said) <= _MAX_REQUESTS
        fits &= size + sum(map(len, said)) <= _MAX_REQUEST_BYTES
        if (fits or not taken) and len(taken) < MAX_SEEDS:
            taken.append(number)
            requests, size = requests + len(said), size + sum(map(len, said))
    if len(taken) == len(different):
        return list(recordings), 0
    return [recordings[number] for number in sorted(taken)], len(different) - len(taken)


def _traits(recording: Recording) -> set[object]:
    """The verb or status of each turn, or else its length, and its order of magnitude."""
    traits = set[object]()
    for turn in recording.turns:
        word = _FIRST_WORD.match(turn.data)
        kind = word[0] if word else min(len(turn.data), 256) // 4
        traits.add((turn.from_client, kind, len(turn.data).bit_length() // 2))
    return traits
