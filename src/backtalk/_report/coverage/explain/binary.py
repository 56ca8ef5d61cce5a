"""The names, constants and source lines of an x86-64 ELF file."""

import io
import os
import re
import struct
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from elftools.common.exceptions import DWARFError, ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import NoteSection, SymbolTableSection

WORD = 8
_RELOCATION, _RELATIVE = struct.Struct("<QIIq"), 8
# A stub of the PLT: perhaps endbr64 and bnd, and then a jump through a slot of the GOT.
_STUB = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?\xf2?\xff\x25(....)", re.S)
_STRING = re.compile(rb"([\t\r\n -~]{1,80})\0")
_DEBUG_FILES = Path("/usr/lib/debug/.build-id")


class Row(NamedTuple):
    """Where the code of a statement begins."""

    address: int
    file: str
    line: int


class Variable(NamedTuple):
    start: int
    end: int
    name: str


class Binary:
    def __init__(self, path: Path, image: bytes) -> None:
        self.path, self.image = path, image
        self.elf = ELFFile(io.BytesIO(image))
        self._debug = _debug_file(self.elf) or self.elf
        self._sections = [
            each.header
            for each in self.elf.iter_sections()
            if each["sh_flags"] & SH_FLAGS.SHF_ALLOC and not each["sh_flags"] & SH_FLAGS.SHF_TLS
        ]
        self.function_names: dict[int, str] = {}
        self._variables: list[Variable] = []
        self._read_symbols()
        self.slots = dict(self._read_slots())
        """The names that the loader fills in, by their address in the GOT."""

    def _read_symbols(self) -> None:
        for elf in dict.fromkeys([self.elf, self._debug]):
            tables = (each for each in elf.iter_sections() if isinstance(each, SymbolTableSection))
            for symbol in (each for table in tables for each in table.iter_symbols()):
                kind, address = symbol["st_info"]["type"], symbol["st_value"]
                if symbol["st_shndx"] == "SHN_UNDEF":
                    continue
                if kind == "STT_FUNC":
                    self.function_names[address] = symbol.name
                elif kind == "STT_OBJECT":
                    self._variables.append(
                        Variable(address, address + symbol["st_size"], symbol.name)
                    )
        self._variables.sort()

    def _read_slots(self) -> Iterator[tuple[int, str]]:
        for section in self.elf.iter_sections("SHT_RELA"):
            symbols = self.elf.get_section(section["sh_link"])
            for address, _, index, _ in _RELOCATION.iter_unpack(section.data()):
                if index and isinstance(symbols, SymbolTableSection):
                    yield address, symbols.get_symbol(index).name

    def _section_at(self, address: int) -> Any:  # noqa: ANN401
        return next((s for s in self._sections if 0 <= address - s.sh_addr < s.sh_size), None)

    def section_range(self, name: str) -> range:
        section = self.elf.get_section_by_name(name)
        start, size = (section["sh_addr"], section["sh_size"]) if section else (0, 0)
        return range(start, start + size)

    def is_writable(self, address: int) -> bool:
        section = self._section_at(address)
        return bool(section and section.sh_flags & SH_FLAGS.SHF_WRITE)

    def constant_at(self, address: int, size: int) -> bytes:
        section = self._section_at(address)
        if not section or section.sh_flags & SH_FLAGS.SHF_WRITE:
            return b""
        start = section.sh_offset + address - section.sh_addr
        return self.image[start : min(start + size, section.sh_offset + section.sh_size)]

    def string_at(self, address: int) -> str:
        found = _STRING.match(self.constant_at(address, 81))
        return found[1].decode() if found else ""

    def variable_around(self, address: int) -> Variable | None:
        index = bisect_right(self._variables, address, key=lambda each: each.start)
        nearest = self._variables[index - 1] if index else None
        return nearest if nearest and address < nearest.end else None

    def variable_at(self, address: int) -> str:
        """As `name` or `name+8`. Empty without symbols."""
        if not (variable := self.variable_around(address)):
            return ""
        name, offset = re.sub(r"\.\d+$|@.*", "", variable.name), address - variable.start
        return f"{name}+{offset}" if offset else name

    def data_words(self) -> dict[int, int]:
        """What the words of its data hold once it is loaded at 0, by address."""
        words: dict[int, int] = {}
        # Only a program with a fixed address can have pointers among its constants.
        for name in (".data", ".data.rel.ro", *[".rodata"] * (self.elf["e_type"] == "ET_EXEC")):
            if section := self.elf.get_section_by_name(name):
                start = -section["sh_addr"] % WORD
                data = section.data()[start:]
                values = memoryview(data[: len(data) - len(data) % WORD]).cast("Q")
                words.update(zip(count(section["sh_addr"] + start, WORD), values))
        for section in self.elf.iter_sections("SHT_RELA"):
            for address, kind, _, addend in _RELOCATION.iter_unpack(section.data()):
                if kind == _RELATIVE and address in words:
                    words[address] = addend
        return words

    def import_at(self, address: int) -> str:
        """The function that this slot of the GOT, or this stub of the PLT, leads to."""
        if address not in self.function_names and (
            stub := _STUB.match(self.constant_at(address, 11))
        ):
            address += stub.end() + int.from_bytes(stub[1], "little", signed=True)
        return self.slots.get(address, "")

    def name_at(self, address: int) -> str:
        """Of what a call of this address runs."""
        return self.function_names.get(address) or self.import_at(address)

    def rows(self) -> list[Row]:
        """By address. Empty without debug information, and short of what cannot be read."""
        rows: list[Row] = []
        if self._debug.get_section_by_name(".debug_line"):
            with suppress(DWARFError, ELFError, LookupError, NotImplementedError):
                dwarf = self._debug.get_dwarf_info(relocate_dwarf_sections=False)
                for unit in dwarf.iter_CUs():
                    if program := dwarf.line_program_for_CU(unit):
                        rows += _rows_of(program, unit.get_top_DIE().attributes)
        return sorted(rows, key=lambda row: row.address)


def _debug_file(elf: ELFFile) -> ELFFile | None:
    """Where distributions install the debug information of a stripped program."""
    section = elf.get_section_by_name(".note.gnu.build-id")
    for note in section.iter_notes() if isinstance(section, NoteSection) else ():
        id = str(note["n_desc"])
        with suppress(OSError, ELFError):
            return ELFFile(io.BytesIO((_DEBUG_FILES / id[:2] / f"{id[2:]}.debug").read_bytes()))
    return None


def _rows_of(program: Any, attributes: Any) -> Iterator[Row]:  # noqa: ANN401
    def text(value: object) -> str:
        return os.fsdecode(value) if isinstance(value, bytes) else ""

    base = text(attributes["DW_AT_comp_dir"].value) if "DW_AT_comp_dir" in attributes else ""
    # Before version 5, folders and files count from 1.
    before = [""] * (program["version"] < 5)
    folders = [*before, *map(text, program["include_directory"])]
    files = before + [
        os.path.normpath(os.path.join(base, folders[each.dir_index], text(each.name)))
        for each in program["file_entry"]
    ]
    start = None
    for state in filter(None, (entry.state for entry in program.get_entries())):
        start = state.address if start is None else start
        if state.end_sequence:
            start = None
        elif start and state.is_stmt and state.line:  # the linker leaves dropped code at 0
            yield Row(state.address, files[state.file], state.line)
