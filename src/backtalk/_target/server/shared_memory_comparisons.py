"""Seeing what a server compares, in chosen runs."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from struct import Struct

from backtalk._model.outcome import Comparison
from backtalk._target.server.shared_memory import SharedMemory
from backtalk._target.server.shared_memory_shared_layout import MAX_COMPARISONS, OPERAND_BYTES

_RECORD = Struct(f"3B{OPERAND_BYTES}s{OPERAND_BYTES}s")


@contextmanager
def logged_comparisons(memory: SharedMemory) -> Iterator[list[Comparison]]:
    """The list is filled on leaving, from the last case that ran, less a snapshot's prefix."""
    found: list[Comparison] = []
    control = memory.control
    memory.forget_comparisons()
    control.logs_comparisons = True
    try:
        yield found
    finally:
        control.logs_comparisons = False
    size = min(control.comparisons.count, MAX_COMPARISONS) * _RECORD.size
    records = _RECORD.iter_unpack(ctypes.string_at(control.comparisons.records, size))
    found += [(kind, a[:a_size], b[:b_size]) for kind, a_size, b_size, a, b in records]
