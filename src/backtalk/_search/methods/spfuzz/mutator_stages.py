"""AFL's deterministic stages."""

from collections.abc import Callable, Iterator, Sequence

from backtalk._search.mutate.havoc import BOUNDARIES, MAX_BYTES, MAX_DELTA

# Each byte costs some 150 executions, and a kept mutant may have thousands.
_WALKED_BYTES = 32
_MAX_TOKENS = 200
_WIDTHS = (1, 2, 4)


def deterministic(
    data: bytes, tokens: Sequence[bytes], fit: Callable[[bytes], bytes] = bytes
) -> Iterator[bytes]:
    """In AFL's order. No mutant comes twice, even where `fit` makes two the same."""
    walked, rest = data[:_WALKED_BYTES], data[_WALKED_BYTES:]
    seen = {data}
    for stage in _flips, _arithmetic, _boundaries:
        yield from _unseen((fit(each + rest) for each in stage(walked)), seen)
    yield from _unseen(map(fit, _with_tokens(data, tokens[:_MAX_TOKENS])), seen)


def _unseen(mutants: Iterator[bytes], seen: set[bytes]) -> Iterator[bytes]:
    for mutant in mutants:
        if mutant not in seen:
            seen.add(mutant)
            yield mutant


def _flips(data: bytes) -> Iterator[bytes]:
    number, bits = int.from_bytes(data), 8 * len(data)
    for width, step in (1, 1), (2, 1), (4, 1), (8, 8), (16, 8), (32, 8):
        for shift in range(bits - width, -1, -step):
            yield (number ^ (1 << width) - 1 << shift).to_bytes(len(data))


def _integers(data: bytes, values: Callable[[int, int], Iterator[int]]) -> Iterator[bytes]:
    """`values` is given a width and the number that stands there."""
    for width in _WIDTHS:
        for start in range(len(data) - width + 1):
            for order in (1, -1)[: 1 + (width > 1)]:
                for value in values(width, int.from_bytes(data[start : start + width][::order])):
                    written = (value % (1 << 8 * width)).to_bytes(width)[::order]
                    yield data[:start] + written + data[start + width :]


def _arithmetic(data: bytes) -> Iterator[bytes]:
    deltas = [sign * delta for delta in range(1, MAX_DELTA + 1) for sign in (1, -1)]
    return _integers(data, lambda _, old: (old + delta for delta in deltas))


def _boundaries(data: bytes) -> Iterator[bytes]:
    return _integers(
        data, lambda width, _: (n for w in _WIDTHS if w <= width for n in BOUNDARIES[w])
    )


def _with_tokens(data: bytes, tokens: Sequence[bytes]) -> Iterator[bytes]:
    positions = range(min(len(data), _WALKED_BYTES) + 1)
    for start in positions:
        for token in tokens:
            if start + len(token) <= len(data):
                yield data[:start] + token + data[start + len(token) :]
    for start in positions:
        for token in tokens:
            yield (data[:start] + token + data[start:])[:MAX_BYTES]
