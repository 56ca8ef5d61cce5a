"""Where the edges of an AFL++ build are in its code.

Such a build has one guard word for each edge, and writes the edge's number there at start-up. So
the running server says which guard an edge has, and the instruction that reads that guard says
where the edge is. Builds without guards (GCC's plug-in, LTO) and arm64 code give no answer.
"""

import struct
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from backtalk._model.outcome import Frame

_X86_64_ELF = struct.Struct("<6s12xH20xQ10xHHH")
_SECTION = struct.Struct("<I12xQQQ")
_MAGIC, _EM_X86_64 = b"\x7fELF\x02\x01", 62
_RELATIVE_MASK, _RELATIVE = 0xC7, 0x05  # in a ModRM byte: the operand is relative to the code


class _Section(NamedTuple):
    address: int
    offset: int
    size: int


def afl_edges(process: int, edges: Collection[int]) -> dict[int, Frame]:
    found: dict[int, Frame] = {}
    for path, start in _modules(process).items():
        with suppress(OSError, struct.error, IndexError, ValueError):
            found |= _in_module(process, path, start, edges)
    return found


def _modules(process: int) -> dict[str, int]:
    """Where each file's first byte is mapped."""
    starts: dict[str, int] = {}
    with suppress(OSError):
        for line in Path(f"/proc/{process}/maps").read_text(errors="surrogateescape").splitlines():
            span, _, offset, _, _, *name = line.split(None, 5)
            if name and not int(offset, 16) and Path(name[0]).is_file():
                starts.setdefault(name[0], int(span.partition("-")[0], 16))
    return starts


def _in_module(process: int, path: str, start: int, edges: Collection[int]) -> dict[int, Frame]:
    image = np.memmap(path, np.uint8, "r").data
    sections = _sections(image)
    guards, code = sections.get(b"__sancov_guards"), sections.get(b".text")
    if not (guards and code) or b"__afl_area_ptr" not in (content := bytes(image)):
        return {}
    lowest = min(each for each in sections.values() if each.address)
    with open(f"/proc/{process}/mem", "rb", buffering=0) as memory:
        memory.seek(start + guards.address - (lowest.address - lowest.offset))
        numbers = np.frombuffer(memory.read(guards.size), np.uint32)
    readers = _readers(content, code, guards)
    found = {}
    for index in np.flatnonzero(np.isin(numbers, list(edges))).tolist():
        # Unoptimized code names only the first guard of each function, and counts on from there.
        nearest = next((each for each in range(index, -1, -1) if each in readers), None)
        if nearest is not None:
            found[int(numbers[index])] = Frame(path, readers[nearest])
    return found


def _sections(image: memoryview) -> dict[bytes, _Section]:
    magic, machine, table, entry_size, count, names_index = _X86_64_ELF.unpack_from(image)
    if (magic, machine) != (_MAGIC, _EM_X86_64):
        return {}
    entries = [_SECTION.unpack_from(image, table + index * entry_size) for index in range(count)]
    _, _, offset, size = entries[names_index]
    names = bytes(image[offset : offset + size])
    return {names[name:].partition(b"\0")[0]: _Section(*rest) for name, *rest in entries}


def _readers(content: bytes, code: _Section, guards: _Section) -> dict[int, int]:
    """For each guard that an instruction names, by its index, an address in that instruction."""
    text = np.frombuffer(content, np.uint8, code.size, code.offset)
    words = np.ndarray(code.size - 3, "<i4", content, code.offset, strides=(1,))
    operands = np.flatnonzero(text[:-4] & _RELATIVE_MASK == _RELATIVE) + 1
    offsets = code.address + operands + 4 + words[operands] - guards.address
    hits = (offsets >= 0) & (offsets < guards.size) & (offsets % 4 == 0)
    indexes, addresses = offsets[hits] // 4, code.address + operands[hits]
    return dict(zip(indexes.tolist()[::-1], addresses.tolist()[::-1], strict=True))
