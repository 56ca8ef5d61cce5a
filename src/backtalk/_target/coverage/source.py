"""A source of coverage: one way in which a server's code counts into the shared map."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection
from enum import IntEnum
from fnmatch import fnmatchcase
from typing import NamedTuple

from backtalk._model.outcome import Location
from backtalk._target.server.process import ServerProcess
from backtalk._target.server.shared_memory import MAP_BYTES, MAX_MODULES

_PATH_BYTES = 487


class SourceId(IntEnum):
    """In the order of native/shared.h."""

    COMPILED = 0
    TRAPS = 1
    PYTHON = 2


class Range(NamedTuple):
    """The part of the map that one module has claimed. See native/ranges.h."""

    edges: range
    total: int
    """How many of its edges exist in the code. 0 if that is not known."""
    path: str
    header_address: int


class Source(ABC):
    id: SourceId
    name: str
    """As `check` and `status` show it."""
    unit: str
    """What one byte of its ranges stands for, in the singular."""

    def __init__(self, server: ServerProcess) -> None:
        self._server = server

    @abstractmethod
    def prepare(self, environment: dict[str, str], is_on: bool) -> None:
        """Called before each start of the server, with the environment that it will get.

        A source is off when a finding is confirmed, and under --no-tracing. It must then leave
        the server as it is.
        """

    @abstractmethod
    def locate(self, edges: Collection[int]) -> dict[int, Location]:
        """Leaves out the edges whose place is unknown. It may start the server, and stop it."""

    def ranges(self) -> list[Range]:
        """Those that the server's processes have claimed so far, over all its starts."""
        control = self._server.memory.control
        return [
            Range(
                range(module.offset, module.offset + module.size),
                notes.total,
                os.fsdecode(module.path),
                module.header_address,
            )
            for module, notes in zip(
                control.modules[: control.module_count], control.module_notes, strict=False
            )
            if notes.source == self.id
        ]

    def claim(self, path: str, size: int, not_below: int = 0) -> range:
        """Claim a range from the worker's side, while the server is idle. Empty if all is taken."""
        control = self._server.memory.control
        index, offset = control.module_count, max(control.map_allocated, not_below)
        if index == MAX_MODULES or offset + size > MAP_BYTES:
            return range(0)
        module = control.modules[index]
        module.offset, module.size, module.path = offset, size, os.fsencode(path)[:_PATH_BYTES]
        control.module_notes[index] = self.id, size
        control.map_allocated, control.module_count = offset + size, index + 1
        return range(offset, offset + size)

    def total(self) -> int:
        """How many units the code that was loaded so far has. 0 if that is not known."""
        totals = [each.total for each in self.ranges()]
        return sum(totals) if all(totals) else 0

    def is_chosen(self, *names: str) -> bool:
        """Whether --cover names a module that has these names, such as its path and file name."""
        patterns = self._server.target.cover
        return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)
