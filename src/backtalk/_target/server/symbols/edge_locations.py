"""Function names and source lines for edges, to say where instability comes from."""

import os
from collections.abc import Collection

from backtalk._model.outcome import Frame
from backtalk._model.outcome_stack import Location
from backtalk._target.server.process import Server, ServerLost, Start
from backtalk._target.server.symbols.addr2line import locate
from backtalk._target.server.symbols.edge_locations_afl_guards import afl_edges


def record_places(server: Server) -> None:
    """Have `backtalk-cc` builds note where each edge is, from the server's next start on."""
    server.memory.control.records_places = True


def locate_edges(server: Server, edges: Collection[int]) -> dict[int, Location]:
    """Those whose place is unknown are left out. This may start the server, and stop it again."""
    frames = _recorded(server, edges)
    if unknown := set(edges) - set(frames):
        frames |= _from_afl_guards(server, unknown)
    locations = locate(frames.values())
    return {edge: locations[frame][0] for edge, frame in frames.items()}


def _recorded(server: Server, edges: Collection[int]) -> dict[int, Frame]:
    control = server.memory.control
    return {
        edge: Frame(os.fsdecode(module.path), module.header_address + control.places[edge])
        for module in control.modules[: control.module_count]
        for edge in edges
        if module.path and 0 <= edge - module.offset < module.size and control.places[edge]
    }


def _from_afl_guards(server: Server, edges: Collection[int]) -> dict[int, Frame]:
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
