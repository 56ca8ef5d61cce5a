"""Reading the operands of chosen instructions, with native/preload/coverage/probes.c."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from typing import NamedTuple

from backtalk._target.coverage.trapped_code import TrappedCode
from backtalk._target.server.shared_memory import MAX_PROBES, SharedMemory, comparisons_in

REGISTERS = (
    *("r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15"),
    *("rdi", "rsi", "rbp", "rbx", "rdx", "rax", "rcx", "rsp", "rip"),
)
"""In the order of a signal's context."""


class Reading(IntEnum):
    """In the order of native/shared.h."""

    VALUE = 0
    MEMORY = 1
    TEXT = 2


class Operand(NamedTuple):
    """`base + scaled * scale + displacement`, or what is at that address."""

    reading: Reading
    size: int
    base: str = ""
    scaled: str = ""
    scale: int = 0
    displacement: int = 0


class Probe(NamedTuple):
    address: int
    size: int
    """Of the instruction."""
    operands: tuple[Operand, Operand]
    limit: str = ""
    """The register that holds the size of both operands."""


class Probes:
    def __init__(self, memory: SharedMemory, probes: Sequence[tuple[TrappedCode, Probe]]) -> None:
        self._memory, self._probes = memory, probes[:MAX_PROBES]
        self._slots = memory.control.probes.probes[: len(self._probes)]
        for slot, (copy, probe) in zip(self._slots, self._probes, strict=True):
            offset = probe.address - copy.code.address
            slot.first_edge, slot.limit = copy.edges.start, _number(probe.limit)
            slot.offsets[:] = offset, offset + probe.size
            slot.first_bytes[:] = [copy.code.content[each] for each in slot.offsets]
            for side, (reading, size, base, index, scale, displacement) in enumerate(
                probe.operands
            ):
                if base == "rip":  # it is past the trap's one byte, and not past the instruction
                    displacement += probe.size - 1
                numbers = _number(base), _number(index)
                slot.operands[side] = displacement, *numbers, scale, size, reading

    @contextmanager
    def armed(self) -> Iterator[None]:
        """Enter and leave while the server is stopped."""
        memory, before = self._memory, self._memory.on_reset

        def arm() -> None:
            if before:
                before()
            for slot, (copy, _) in zip(self._slots, self._probes, strict=True):
                copy.set_trap(slot.offsets[0])

        memory.on_reset, memory.control.probes.count = arm, len(self._slots)
        try:
            yield
        finally:
            memory.on_reset, memory.control.probes.count = before, 0
            for copy, _ in self._probes:
                copy.disarm()

    def take(self) -> list[list[tuple[bytes, bytes]]]:
        """For each probe, the first operands that it has seen since the last call."""
        seen = [[pair[1:] for pair in comparisons_in(slot)] for slot in self._slots]
        for slot in self._slots:
            slot.count = 0
        return seen


def _number(register: str) -> int:
    return REGISTERS.index(register) if register else -1
