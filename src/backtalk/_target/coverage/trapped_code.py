"""A copy of one module's code in shared memory, which the server runs in place of its own."""

import ctypes

import numpy as np

from backtalk._model.outcome import KnownEdges
from backtalk._target.coverage.basic_blocks import INT3, Code
from backtalk._target.server.shared_memory import new_segment


class TrappedCode:
    """One write here arms or disarms a trap in all of the server's processes, parked ones too."""

    def __init__(self, code: Code, edges: range) -> None:
        self.code = code
        self.edges = edges
        self._offsets = code.blocks.astype(np.intp)
        self._first_bytes = np.frombuffer(code.content, np.uint8)[self._offsets]
        # As native/preload/coverage/traps.c reads it.
        self._original = code.content + code.blocks.tobytes() + self._first_bytes.tobytes()
        self.segment, self._address = new_segment(len(self._original), mode=0o700)
        memory = (ctypes.c_uint8 * len(code.content)).from_address(self._address)
        self._copy = np.ctypeslib.as_array(memory)
        self.disarm()

    def address_of(self, edge: int) -> int:
        return self.code.address + int(self.code.blocks[edge - self.edges.start])

    def disarm(self) -> None:
        """This also undoes whatever a faulty server has written here."""
        ctypes.memmove(self._address, self._original, len(self._original))

    def set_trap(self, offset: int) -> None:
        """At an instruction that need not begin a block."""
        self._copy[offset] = INT3

    def arm(self, known: KnownEdges | None) -> None:
        """Arm the trap of each block that is not known, and disarm the others."""
        is_known = np.frombuffer(known(self.edges), np.uint8) if known else False
        self._copy[self._offsets] = np.where(is_known, self._first_bytes, INT3)
