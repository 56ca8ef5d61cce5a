"""All the sources of coverage of one server. They share its map, each with ranges of its own."""

from bisect import bisect_left
from collections.abc import Collection

from backtalk._model.events import Reach
from backtalk._model.outcome import Location
from backtalk._target.coverage.compiled import Compiled
from backtalk._target.coverage.python import Python
from backtalk._target.coverage.source import Source
from backtalk._target.coverage.traps import Traps
from backtalk._target.server.process import ServerProcess, Start


class Sources:
    def __init__(self, server: ServerProcess) -> None:
        self._is_tracing = server.target.tracing
        self._compiled = Compiled(server)
        self.traps = Traps(server)
        self.python = Python(server)
        self._added: list[Source] = [self.traps, self.python]
        server.prepare_coverage = self._prepare

    def _prepare(self, environment: dict[str, str], how: Start) -> None:
        for source in self._added:
            source.prepare(environment, self._is_tracing and not how.untouched)

    def split(self, edges: Collection[int]) -> dict[Source, set[int]]:
        """Each source that has any of these edges, with those that it has."""
        ascending, found = sorted(edges), dict[Source, set[int]]()
        for source in self._added:
            found[source] = set()
            for own, *_ in source.ranges():
                first, end = bisect_left(ascending, own.start), bisect_left(ascending, own.stop)
                found[source].update(ascending[first:end])
        rest = set(ascending).difference(*found.values())
        # AFL++'s runtime claims no range.
        return {source: own for source, own in ({self._compiled: rest} | found).items() if own}

    def reach(self, edges: Collection[int]) -> tuple[Reach, ...]:
        return tuple(
            Reach(source.name, source.unit, len(own), source.total())
            for source, own in self.split(edges).items()
        )

    def locate(self, edges: Collection[int]) -> dict[int, Location]:
        """Leaves out the edges whose place is unknown. It may start the server, and stop it."""
        found: dict[int, Location] = {}
        for source, own in self.split(edges).items():
            found |= source.locate(own)
        return found
