"""Finding the basic blocks of an x86-64 ELF file, stripped or not.

A trap in the middle of an instruction, or in data, would change what the server does. So only the
functions in the unwind table are read, and one that leaves any doubt is left out whole.
"""

import io
import mmap
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from capstone import CS_ARCH_X86, CS_MODE_64, Cs
from elftools.common.exceptions import ELFError
from elftools.elf.constants import P_FLAGS, SH_FLAGS
from elftools.elf.elffile import ELFFile

from backtalk._search.feedback.coverage import Words
from backtalk._target.coverage import block_cache

INT3 = np.uint8(0xCC)
_LEAST_CACHED_BYTES = 256 << 10  # less is read in a tenth of a second
# Version 1, then the encodings that every linker uses for the table in .eh_frame_hdr.
_TABLE_HEADER = struct.Struct("<4s4xI")
_USUAL_ENCODINGS = b"\x01\x1b\x03\x3b"
_ENTRY = struct.Struct("<ii")
_FUNCTION_BOUNDS = struct.Struct("<8xiI")
_ENDS = frozenset({"jmp", "ret", "ud2", "hlt"})
_PADDING = frozenset({"nop", "int3"})
# No compiler puts these in a server, but data often decodes as one of them.
_SIGNS_OF_DATA = frozenset(
    {"in", "out", "insb", "insd", "outsb", "outsd", "retf", "iretd", "cli", "sti", "int1", "xlatb"}
)


class Code(NamedTuple):
    """The pages of a module that hold its blocks."""

    address: int
    """In the file's own addresses."""
    content: bytes
    blocks: Words
    """Where each begins in `content`, in ascending order."""
    functions: Words
    """Likewise. Each is also in `blocks`."""


class _Function(NamedTuple):
    instructions: list[int]
    blocks: list[int]
    targets: list[int]
    """Of its jumps, which may lead into another function."""


def read_code(image: bytes) -> Code | None:
    """None for a file that is not of this kind, or in which no block is certain."""
    try:
        return _read_code(image)
    except (ELFError, struct.error):
        return None


def _read_code(image: bytes) -> Code | None:
    elf = ELFFile(io.BytesIO(image))
    segments = [each for each in elf.iter_segments("PT_LOAD") if each["p_flags"] & P_FLAGS.PF_X]
    if elf["e_machine"] != "EM_X86_64" or elf.elfclass != 64 or not segments:
        return None
    segment = max(segments, key=lambda each: int(each["p_filesz"]))
    address = segment["p_vaddr"] - segment["p_vaddr"] % mmap.PAGESIZE
    size = -(-(segment["p_vaddr"] + segment["p_filesz"] - address) // mmap.PAGESIZE) * mmap.PAGESIZE
    offset = segment["p_offset"] - segment["p_offset"] % mmap.PAGESIZE
    content = image[offset : offset + size].ljust(size, b"\0")
    key = block_cache.key_of(image)
    if (found := block_cache.load(key)) is None:
        found = _find_blocks(elf, image, address, content)
        if size >= _LEAST_CACHED_BYTES:
            block_cache.unsent.append(block_cache.CacheEntry(key, found))
    words = np.frombuffer(found, np.uint32)
    blocks = words >> np.uint32(1)
    return Code(address, content, blocks, blocks[words & 1 == 1]) if found else None


def _find_blocks(elf: ELFFile, image: bytes, address: int, content: bytes) -> bytes:
    """A 32-bit word for each: twice its offset in `content`, plus one if it begins a function."""
    size = len(content)
    # Not the PLT, whose blocks depend on when the loader binds symbols.
    sections = [
        range(each["sh_addr"] - address, each["sh_addr"] + each["sh_size"] - address)
        for each in elf.iter_sections()
        if each["sh_flags"] & SH_FLAGS.SHF_EXECINSTR and "plt" not in each.name
    ]
    disassembler, functions = Cs(CS_ARCH_X86, CS_MODE_64), []
    for function_address, length in function_bounds(elf, image):
        start = function_address - address
        is_inside = 0 <= start < start + length <= size and any(start in each for each in sections)
        if is_inside and (found := _function(disassembler, content[start : start + length], start)):
            functions.append(found)
    if not functions:
        return b""
    instructions, blocks, targets = (
        np.concatenate(lists) for lists in zip(*functions, strict=True)
    )
    blocks = np.union1d(blocks, targets[np.isin(targets, instructions)]).astype(np.uint32)
    # The server's own breakpoints stay its own.
    blocks = blocks[np.frombuffer(content, np.uint8)[blocks] != INT3]
    is_entry = np.isin(blocks, [each.blocks[0] for each in functions])
    return bytes((2 * blocks + is_entry).astype(np.uint32))


def function_bounds(elf: ELFFile, image: bytes) -> Iterator[tuple[int, int]]:
    """From the unwinder's search table. pyelftools takes seconds to parse all of .eh_frame."""
    for header in elf.iter_segments("PT_GNU_EH_FRAME"):
        address, offset = header["p_vaddr"], header["p_offset"]
        encodings, count = _TABLE_HEADER.unpack_from(image, offset)
        table = offset + _TABLE_HEADER.size
        entries = image[table : table + count * _ENTRY.size] * (encodings == _USUAL_ENCODINGS)
        for start, description in _ENTRY.iter_unpack(entries):
            own_start, length = _FUNCTION_BOUNDS.unpack_from(image, offset + description)
            if description + 8 + own_start == start:  # or it has another encoding
                yield address + start, length


def _function(disassembler: Cs, code: bytes, start: int) -> _Function | None:
    instructions, blocks, targets, unreached = [], [start], [], []
    end, has_ended, has_table = start, False, False
    for address, size, mnemonic, operand in disassembler.disasm_lite(code, start):
        instructions.append(address)
        end, name = address + size, mnemonic.rpartition(" ")[2]
        if name in _SIGNS_OF_DATA:
            return None
        if has_ended and name not in _PADDING:
            unreached.append(address)
            has_ended = False
        has_ended |= name in _ENDS
        if name[0] == "j":
            if operand[0].isdigit():
                targets.append(int(operand, 0))
            else:
                has_table |= "rip" not in operand
            if not has_ended and end < start + len(code):
                blocks.append(end)
    inner_targets = {each for each in targets if start <= each < end}
    if end != start + len(code) or not inner_targets.issubset(instructions):
        return None
    # Code that no jump names is a case of a switch, if the function jumps through a table.
    return _Function(instructions, blocks + unreached * has_table, targets)
