"""The coverage of a Python server, which python_agent.py counts from inside it."""

import ctypes
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from backtalk._model.outcome import Location
from backtalk._target.coverage.source import Source, SourceId
from backtalk._target.server.python_packages import own_packages

_AGENT = Path(__file__).with_name("python_agent.py")


class Place(NamedTuple):
    """What one counter stands for."""

    file: str
    line: int
    is_statement: bool
    function_line: int
    """0 outside any function."""
    function: str
    decision_line: int
    """If it begins a branch: the line of the `if`, the loop or the `match`. Otherwise 0."""

    @classmethod
    def parse(cls, file: str, row: str) -> "Place":
        line, is_statement, function_line, function, decision_line, *_ = *row.split(), "0"
        return cls(
            file, int(line), is_statement == "1", int(function_line), function, int(decision_line)
        )


class Python(Source):
    id, name, unit = SourceId.PYTHON, "Python", "block"

    @cached_property
    def _patterns(self) -> list[str]:
        target = self._server.target
        return [*target.cover, *sorted(own_packages(target))]

    def prepare(self, environment: dict[str, str], is_on: bool) -> None:
        if is_on:
            environment["BACKTALK_PYTHON"] = str(_AGENT)
            environment["BACKTALK_COVER"] = "\n".join(self._patterns)

    def places(self) -> dict[int, Place]:
        """For each edge of the files that the server has loaded so far."""
        store = self._server.memory.control.python_store
        entries = {each.key: each for each in store.entries[: store.count] if each.size}
        found: dict[int, Place] = {}
        for module in self.ranges():
            if entry := entries.get(module.edges.start):
                rows = ctypes.string_at(ctypes.byref(store.bytes, entry.offset), entry.size)
                places = (Place.parse(module.path, row) for row in rows.decode().splitlines())
                found.update(zip(module.edges, places, strict=True))
        return found

    def locate(self, edges: Collection[int]) -> dict[int, Location]:
        places = self.places()
        return {
            edge: Location(function=place.function, file=place.file, line=place.line)
            for edge in edges
            if (place := places.get(edge))
        }
