"""The coverage that was compiled into a server, by backtalk-cc or by AFL++."""

from collections.abc import Collection

from backtalk._model.outcome import Frame, Location
from backtalk._target.coverage.source import Source, SourceId
from backtalk._target.server.addr2line import locate
from backtalk._target.server.process import ServerLost, Start


class Compiled(Source):
    id, name, unit = SourceId.COMPILED, "compiled in", "edge"

    def prepare(self, environment: dict[str, str], is_on: bool) -> None:
        """It is part of the server, and so is always on."""

    def locate(self, edges: Collection[int]) -> dict[int, Location]:
        frames = self._recorded(edges)
        if unknown := set(edges) - set(frames):
            frames |= self._from_afl_guards(unknown)
        locations = locate(frames.values())
        return {edge: locations[frame][0] for edge, frame in frames.items()}

    def _recorded(self, edges: Collection[int]) -> dict[int, Frame]:
        places = self._server.memory.control.places
        return {
            edge: Frame(module.path, module.header_address + places[edge])
            for module in self.ranges()
            for edge in edges
            if module.path and edge in module.edges and places[edge]
        }

    def _from_afl_guards(self, edges: Collection[int]) -> dict[int, Frame]:
        # Imported late, as it loads NumPy.
        from backtalk._target.coverage.afl_guards import afl_edges

        server = self._server
        try:
            server.start(Start())
            answers = [afl_edges(process, edges) for process in server.tasks.processes()]
        except ServerLost:
            return {}
        finally:
            server.stop()
        # Different programs of one server use the same numbers, which then say nothing.
        places = {edge: {each[edge] for each in answers if edge in each} for edge in edges}
        return {edge: frames.pop() for edge, frames in places.items() if len(frames) == 1}
