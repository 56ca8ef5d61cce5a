"""AFL's havoc edits, in AFL's own proportions and sizes."""

from collections.abc import Callable, Sequence
from functools import partial
from random import Random

from backtalk._search.mutate.havoc import BOUNDARIES, MAX_DELTA, below, flip_bit, set_random_byte

MAX_BYTES = 1 << 20

Edit = Callable[[bytearray, Random], None]
"""Takes at least one byte, and leaves at least one."""

_BLOCK_RANGES = (*[(1, 32)] * 10, *[(32, 128)] * 10, *[(128, 1500)] * 9, (1500, 32768))


def afl_edits(dictionary: Sequence[bytes]) -> list[Edit]:
    """Fifteen, and two more with a dictionary."""
    edits: list[Edit] = [flip_bit, set_random_byte, _delete, _delete, _clone, _overwrite]
    for width in BOUNDARIES:
        values = [value for each in BOUNDARIES if each <= width for value in BOUNDARIES[each]]
        edits += [partial(_set_to_one_of, values, width)]
        edits += [partial(_add, 1, width), partial(_add, -1, width)]
    if dictionary:
        edits += [partial(_overwrite_with_token, dictionary), partial(_insert_token, dictionary)]
    return edits


def _set_to_one_of(values: Sequence[int], width: int, data: bytearray, rng: Random) -> None:
    if len(data) >= width:
        start, value = below(rng, len(data) - width + 1), values[below(rng, len(values))]
        data[start : start + width] = value.to_bytes(width, signed=True)[:: _byte_order(rng)]


def _add(sign: int, width: int, data: bytearray, rng: Random) -> None:
    if len(data) >= width:
        start, order = below(rng, len(data) - width + 1), _byte_order(rng)
        value = int.from_bytes(data[start : start + width][::order])
        value += sign * (1 + below(rng, MAX_DELTA))
        data[start : start + width] = (value % 256**width).to_bytes(width)[::order]


def _byte_order(rng: Random) -> int:
    return 1 if rng.random() < 0.5 else -1


def _block_length(rng: Random, limit: int) -> int:
    least, most = _BLOCK_RANGES[below(rng, len(_BLOCK_RANGES))]
    least = least if least < limit else 1
    return least + below(rng, min(most, limit) - least + 1)


def _delete(data: bytearray, rng: Random) -> None:
    if len(data) > 1:
        length = _block_length(rng, len(data) - 1)
        start = below(rng, len(data) - length + 1)
        data[start : start + length] = b""


def _copied(data: bytearray, rng: Random, length: int) -> bytes:
    start = below(rng, len(data) - length + 1)
    return bytes(data[start : start + length])


def _one_byte(data: bytearray, rng: Random) -> bytes:
    return bytes([below(rng, 256) if rng.random() < 0.5 else data[below(rng, len(data))]])


def _clone(data: bytearray, rng: Random) -> None:
    if rng.random() < 0.75:
        block = _copied(data, rng, _block_length(rng, len(data)))
    else:
        block = _one_byte(data, rng) * _block_length(rng, MAX_BYTES)
    _insert(data, below(rng, len(data)), block)


def _overwrite(data: bytearray, rng: Random) -> None:
    if len(data) > 1:
        length = _block_length(rng, len(data) - 1)
        block = _copied(data, rng, length) if rng.random() < 0.75 else _one_byte(data, rng) * length
        _put(data, block, rng)


def _overwrite_with_token(tokens: Sequence[bytes], data: bytearray, rng: Random) -> None:
    _put(data, tokens[below(rng, len(tokens))], rng)


def _insert_token(tokens: Sequence[bytes], data: bytearray, rng: Random) -> None:
    _insert(data, below(rng, len(data) + 1), tokens[below(rng, len(tokens))])


def _put(data: bytearray, block: bytes, rng: Random) -> None:
    if len(block) <= len(data):
        start = below(rng, len(data) - len(block) + 1)
        data[start : start + len(block)] = block


def _insert(data: bytearray, position: int, block: bytes) -> None:
    if len(data) + len(block) <= MAX_BYTES:
        data[position:position] = block
