"""The control-flow graph of a module, over the blocks that get traps."""

import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from capstone import CS_ARCH_X86, CS_MODE_64, Cs

from backtalk._report.coverage.explain.binary import Binary
from backtalk._search.feedback.coverage import Words
from backtalk._target.coverage import own_code
from backtalk._target.coverage.basic_blocks import Code, function_bounds

INSTRUMENTATION = re.compile(r"_+(afl|cmplog|sanitizer|\w{1,3}san)_|(sancov|\w{1,3}san)\.module_")
_COUNTS_EDGE = ("__sanitizer_cov_trace_pc", "__sanitizer_cov_trace_pc_guard")
_NEVER_RETURNS = re.compile(
    r"(_?exit|_Exit|abort|v?errx?|pthread_exit|_*(sig)?longjmp(_chk)?|__assert_fail"
    r"|__stack_chk_fail|__cxa_(re)?throw|_Unwind_Resume|__asan_report_\w+|_ZSt\d+__throw_\w+)$"
)
_RELATIVE = re.compile(r"\[rip ([+-]) (\w+)\]")
_ABSOLUTE_TABLE = re.compile(r"\[\w+\*8 \+ (0x\w+)\]")
_MOST_CASES = 1024
_TABLE_INSTRUCTIONS = 5


class Instruction(NamedTuple):
    address: int
    size: int
    name: str
    operands: str

    @property
    def relative(self) -> int | None:
        """The address that it names relative to itself."""
        found = _RELATIVE.search(self.operands)
        return self.address + self.size + int(found[1] + found[2], 0) if found else None

    @property
    def target(self) -> int | None:
        """Of a call or a jump. For one through the GOT, the slot."""
        return int(self.operands, 0) if self.operands[:1].isdigit() else self.relative


@dataclass(slots=True)
class Block:
    function: int
    end: int
    last: int = 0
    """The address of its last instruction."""
    successors: list[int] = field(default_factory=list)
    """After a conditional jump, its target comes first."""
    callees: list[int] = field(default_factory=list)
    """Also what it takes the address of."""
    constants: list[int] = field(default_factory=list)
    """The other addresses that it takes."""
    is_branch: bool = False
    is_switch: bool = False


class Flow:
    """Of a build with coverage, only the functions that have it, and so no runtime's."""

    def __init__(self, binary: Binary, code: Code) -> None:
        self.binary, self._code = binary, code
        self._disassembler = Cs(CS_ARCH_X86, CS_MODE_64)
        self._starts = {code.address + each for each in code.blocks.tolist()}
        self._guards = binary.section_range("__sancov_guards")
        self._counters = {a for a, name in binary.function_names.items() if name in _COUNTS_EDGE}
        self._instrumented: set[int] = set()
        self._returning: set[int] = set()
        self._calls = defaultdict[int, list[Block]](list)
        self.blocks: dict[int, Block] = {}
        self.functions: dict[int, list[int]] = {}
        """The blocks of each."""
        for start, size in function_bounds(binary.elf, binary.image):
            if start in self._starts:
                self._read_function(start, start + size)
        self._cut_after_final_calls()
        self._keep_own_functions()

    def instructions(self, start: int, end: int) -> list[Instruction]:
        content = self._code.content[start - self._code.address : end - self._code.address]
        return [
            Instruction(address, size, name.rpartition(" ")[2], operands)
            for address, size, name, operands in self._disassembler.disasm_lite(content, start)
        ]

    def code(self) -> Code | None:
        def offsets(addresses: list[int]) -> Words:
            return np.array([each - self._code.address for each in addresses], np.uint32)

        blocks, functions = offsets(sorted(self.blocks)), offsets(sorted(self.functions))
        return self._code._replace(blocks=blocks, functions=functions) if self.blocks else None

    def _read_function(self, start: int, end: int) -> None:
        own, block = self.functions.setdefault(start, []), None
        instructions = self.instructions(start, end)
        tables = {
            each.address: sorted(set(self._cases(instructions, index)))
            for index, each in enumerate(instructions)
            if each.name == "jmp" and each.target is None
        }
        # A case that the one before it runs into has no block of its own in a campaign.
        self._starts.update(*tables.values())
        for each in instructions:
            address, size, name, operands = each
            if address in self._starts:
                if block:
                    block.successors.append(address)
                block = self.blocks[address] = Block(start, address)
                own.append(address)
            if block is None:
                continue
            block.last, block.end = address, address + size
            if name == "call" or name[0] == "j":
                target = each.target
                if target in self._counters:
                    self._instrumented.add(start)
                if name == "call":
                    if target is not None:
                        block.callees.append(target)
                        self._calls[target].append(block)
                    continue
                if target is None:
                    block.successors = tables.get(address, [])
                    block.is_switch = bool(block.successors)
                else:
                    block.successors, block.is_branch = [target], name != "jmp"
                if not (block.is_switch or start <= (target or 0) < end):
                    self._returning.add(start)
                block = block if block.is_branch else None
            elif name in ("ret", "ud2", "hlt"):
                self._returning.update([start] * (name == "ret"))
                block = None
            elif "rip" in operands and (named := each.relative) is not None:
                if named in self._guards:
                    self._instrumented.add(start)
                elif name == "lea":
                    (block.callees if named in self._starts else block.constants).append(named)

    def _cases(self, instructions: list[Instruction], index: int) -> Iterator[int]:
        """The targets in the table that this jump goes through, if it is that of a `switch`."""
        inside = {each.address for each in instructions[1:] if each.name != "int3"}
        last = instructions[max(0, index - _TABLE_INSTRUCTIONS) : index + 1]
        loads = {e: a for e in instructions if e.name == "lea" and (a := e.relative)}
        tables = [(int(a, 0), "<Q", 0) for e in last for a in _ABSOLUTE_TABLE.findall(e.operands)]
        used = " ".join(each.operands for each in last)
        tables += [
            (table, "<i", table)
            for each, table in reversed(loads.items())
            if each.address < last[-1].address and each.operands.partition(",")[0] in used
        ]
        for table, form, base in tables:
            size = struct.calcsize(form)
            # No table says how long it is, but the next constant ends it.
            later = (each - table for each in loads.values() if each > table)
            data = self.binary.constant_at(table, min([size * _MOST_CASES, *later]))
            count = 0
            for (entry,) in struct.iter_unpack(form, data[: len(data) // size * size]):
                if base + entry in inside:
                    yield base + entry
                elif base + entry not in self._starts:  # nor in the function's cold part
                    break
                count += 1
            if count:
                return

    def _cut_after_final_calls(self) -> None:
        """What follows a call of `exit` is some other path's code."""
        for target, callers in self._calls.items():
            is_final = target in self.functions and target not in self._returning
            if is_final or _NEVER_RETURNS.match(self.binary.name_at(target)):
                for block in callers:
                    block.successors, block.is_branch, block.is_switch = [], False, False

    def _keep_own_functions(self) -> None:
        names, image = self.binary.function_names, self.binary.image
        # A trap in a sanitizer's runtime could strike inside the handler of traps.
        is_picky = self._instrumented or own_code.holds_sanitizer(image)
        self.functions = {
            start: blocks
            for start, blocks in self.functions.items()
            if (start in self._instrumented or not is_picky)
            and not INSTRUMENTATION.match(names.get(start, ""))
        }
        self.blocks = {
            a: each for a, each in self.blocks.items() if each.function in self.functions
        }
        for block in self.blocks.values():
            block.callees = [each for each in block.callees if each in self.functions]
