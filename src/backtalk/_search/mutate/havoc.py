"""Byte edits: AFL's havoc, splice and dictionary stages, and a few more for words of text."""

import re
from collections.abc import Callable, Sequence
from random import Random

MAX_BYTES = 1 << 15

BOUNDARIES = {
    1: (-128, -1, 0, 1, 16, 32, 64, 100, 127),
    2: (-32768, -129, 128, 255, 256, 512, 1000, 1024, 4096, 32767),
    4: (-(2**31), -100663046, -32769, 32768, 65535, 65536, 100663045, 2**31 - 1),
}
BOUNDARY_NUMBERS = (
    *(number for numbers in BOUNDARIES.values() for number in numbers),
    *(2**31, 2**32 - 1, 2**32, 2**63 - 1, 2**63, 2**64 - 1, 2**64),
)
MAX_DELTA = 35
_BLOCK_LIMITS = (*[8] * 20, *[32] * 24, *[128] * 15, *[1500] * 4, 10_000)
WORD = re.compile(rb"[^\s,;:=|/]+")
_NUMBER = re.compile(rb"\d{1,30}")


def below(rng: Random, limit: int) -> int:
    """`rng.randrange(limit)`, at a fifth of the cost."""
    return int(rng.random() * limit)


class Havoc:
    def __init__(self, tokens: Callable[[Random], bytes]) -> None:
        self._token = tokens
        self._growing_edits = (_insert_block, self._insert_token)
        self._edits: Sequence[Callable[[bytearray, Random], None]] = (
            *(flip_bit, set_random_byte, _set_boundary, _add_delta, replace_number),
            *(_delete_block, _delete_block, _insert_block, _overwrite_block),
            *(self._insert_token, self._insert_token, self._overwrite_with_token),
            *(self._replace_word, self._replace_word, lengthen_word),
        )
        self._edits_in_place: Sequence[Callable[[bytearray, Random], None]] = (
            *(flip_bit, set_random_byte, set_random_byte, _set_boundary, _add_delta),
            *(_overwrite_block, self._overwrite_with_token),
        )

    def mutate(self, data: bytes, rng: Random) -> bytes:
        """Stack 1, 2, 4 … 128 edits, but fewer on few bytes, which more would only scramble."""
        buffer = bytearray(data)
        most_doublings = min(7, max(2, len(data).bit_length() - 2))
        for _ in range(1 << below(rng, most_doublings + 1)):
            edits = self._edits if buffer else self._growing_edits
            edits[below(rng, len(edits))](buffer, rng)
            del buffer[MAX_BYTES:]
        return bytes(buffer)

    def mutate_in_place(self, data: bytes, rng: Random) -> bytes:
        """Stack 1, 2 or 4 edits that keep the length, which must not be 0."""
        buffer = bytearray(data)
        for _ in range(1 << min(below(rng, 3), below(rng, 3))):
            self._edits_in_place[below(rng, len(self._edits_in_place))](buffer, rng)
        return bytes(buffer[: len(data)])

    def _insert_token(self, data: bytearray, rng: Random) -> None:
        # Tokens mean most at either end.
        position = (0, len(data), below(rng, len(data) + 1))[min(2, below(rng, 4))]
        data[position:position] = self._token(rng)

    def _overwrite_with_token(self, data: bytearray, rng: Random) -> None:
        token, position = self._token(rng), below(rng, len(data))
        data[position : position + len(token)] = token

    def _replace_word(self, data: bytearray, rng: Random) -> None:
        start, end = pick_span(WORD, data, rng)
        data[start:end] = self._token(rng)


def splice(first: bytes, second: bytes, rng: Random) -> bytes:
    """The start of one and the end of the other."""
    cut = below(rng, len(first) + 1)
    other_cut = cut if rng.random() < 0.5 else below(rng, len(second) + 1)
    return (first[:cut] + second[other_cut:])[:MAX_BYTES]


def pick_span(pattern: re.Pattern[bytes], data: bytearray, rng: Random) -> tuple[int, int]:
    """A random match, or the end if there is none. Only a window of long data is searched."""
    start = below(rng, max(1, len(data) - 512))
    spans = [match.span() for match in pattern.finditer(data, start, start + 512)]
    return spans[below(rng, len(spans))] if spans else (len(data), len(data))


def _block_length(rng: Random, limit: int) -> int:
    return 1 + below(rng, min(limit, _BLOCK_LIMITS[below(rng, len(_BLOCK_LIMITS))]))


def flip_bit(data: bytearray, rng: Random) -> None:
    data[below(rng, len(data))] ^= 1 << below(rng, 8)


def set_random_byte(data: bytearray, rng: Random) -> None:
    data[below(rng, len(data))] ^= 1 + below(rng, 255)


def _change_integer(data: bytearray, rng: Random, change: Callable[[int, int], int]) -> None:
    width = min((1, 2, 4)[below(rng, 3)], 1 << (len(data).bit_length() - 1))
    start = below(rng, len(data) - width + 1)
    step = 1 if rng.random() < 0.5 else -1
    value = change(int.from_bytes(data[start : start + width][::step]), width)
    data[start : start + width] = (value % (1 << 8 * width)).to_bytes(width)[::step]


def _set_boundary(data: bytearray, rng: Random) -> None:
    def boundary(_: int, width: int) -> int:
        return rng.choice(BOUNDARIES[1 << below(rng, width.bit_length())])

    _change_integer(data, rng, boundary)


def _delta(rng: Random) -> int:
    return (1 + below(rng, MAX_DELTA)) * (1 if rng.random() < 0.5 else -1)


def _add_delta(data: bytearray, rng: Random) -> None:
    _change_integer(data, rng, lambda value, _: value + _delta(rng))


def replace_number(data: bytearray, rng: Random) -> None:
    start, end = pick_span(_NUMBER, data, rng)
    nearby = start < end and rng.random() < 0.5
    number = int(data[start:end]) + _delta(rng) if nearby else rng.choice(BOUNDARY_NUMBERS)
    data[start:end] = b"%d" % number


def lengthen_word(data: bytearray, rng: Random) -> None:
    """Pad a word to just past a likely buffer size. Letters keep it one word."""
    start, end = pick_span(WORD, data, rng)
    size = 16 << min(below(rng, 9), below(rng, 9))
    data[start:end] = data[start:end].ljust(size + below(rng, 9), b"A")


def _delete_block(data: bytearray, rng: Random) -> None:
    length = _block_length(rng, len(data))
    start = below(rng, len(data) - length + 1)
    del data[start : start + length]


def _block(data: bytearray, rng: Random, length: int) -> bytes:
    """Part of the data, repeated to that length if it is shorter, or one byte repeated."""
    if not data or rng.random() < 0.25:
        byte = data[below(rng, len(data))] if data and rng.random() < 0.5 else below(rng, 256)
        return bytes([byte]) * length
    start = below(rng, len(data))
    part = bytes(data[start : start + length])
    # Where a line is a request, a repeated line end would make hundreds of them in one case.
    part = part.replace(b"\n", b" ") if length > 8 * len(part) else part
    return (part * (length // len(part) + 1))[:length]


def _insert_block(data: bytearray, rng: Random) -> None:
    position = below(rng, len(data) + 1)
    data[position:position] = _block(data, rng, _block_length(rng, MAX_BYTES))


def _overwrite_block(data: bytearray, rng: Random) -> None:
    length = _block_length(rng, len(data))
    start = below(rng, len(data) - length + 1)
    data[start : start + length] = _block(data, rng, length)
