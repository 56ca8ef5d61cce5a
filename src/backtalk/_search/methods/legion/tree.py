"""AFLNetLegion's tree, in which a node stands for a whole sequence of replies.

The UCT formula, which selects among the nodes, is in scheduler.py.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from backtalk._model.outcome import START, State
from backtalk._model.roles import Seed

MAX_DEPTH = 200
MAX_NODES = 200_000


@dataclass(eq=False, slots=True, kw_only=True)
class Arm:
    """Something that UCT can select."""

    selections: int = 0
    discoveries: int = 0


@dataclass(eq=False, slots=True)
class Prefix(Arm):
    """A seed, and how many of its steps lead to a node."""

    seed: Seed
    length: int
    node: "Node"
    runs: int = 0
    strays: int = 0
    """The runs in which its replies were other than the node's."""


@dataclass(eq=False, slots=True)
class Simulation(Arm):
    """A simulation node: selecting it means fuzzing from its parent."""

    prefixes: list[Prefix] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Node(Arm):
    """One reply. If no request's replies end here, the node is redundant and is only passed."""

    state: State
    parent: "Node | None"
    children: list["Node"] = field(default_factory=list)
    simulation: Simulation | None = None
    """None while no seed leads to this node."""
    selectable: bool = False
    """It or a node below it has seeds."""

    def child(self, state: State) -> "Node | None":
        return next((each for each in self.children if each.state == state), None)

    def arms(self) -> list["Node | Simulation"]:
        arms: list[Node | Simulation] = [each for each in self.children if each.selectable]
        return [*arms, self.simulation] if self.simulation else arms


@dataclass
class Trace:
    """A seed's way through the tree."""

    nodes: list[Node]
    ends: list[tuple[Node, int]]
    """Each node at which a request's replies end, with the number of steps that lead to it."""
    known_ends: int | None = None
    """How many of `ends` come before the first reply that was new to the tree, if any was."""


class Tree:
    def __init__(self, max_nodes: int = MAX_NODES) -> None:
        self.root = Node(START, None)
        self.size = 1
        self._max_nodes = max_nodes

    def extend(self, replies: tuple[tuple[State, ...], ...]) -> Trace:
        """Follow the replies, and make the nodes that are missing while there is room."""
        node = self.root
        trace = Trace([node], [(node, 0)])
        for length, states in enumerate(replies):
            for state in states:
                if len(trace.nodes) > MAX_DEPTH:
                    return trace
                if not (child := node.child(state)):
                    if trace.known_ends is None:
                        trace.known_ends = len(trace.ends)
                    if self.size >= self._max_nodes:
                        return trace
                    node.children.append(child := Node(state, node))
                    self.size += 1
                trace.nodes.append(node := child)
            if states:
                trace.ends.append((node, length))
        return trace

    def attach(self, prefix: Prefix) -> None:
        node = prefix.node
        node.simulation = node.simulation or Simulation()
        node.simulation.prefixes.append(prefix)
        _update_selectable(node)

    def detach(self, prefix: Prefix) -> None:
        node = prefix.node
        if node.simulation and prefix in node.simulation.prefixes:
            node.simulation.prefixes.remove(prefix)
            if not node.simulation.prefixes:
                node.simulation = None
                _update_selectable(node)

    def rows(self) -> Iterator[list[object]]:
        """The counters of each node that has any, parents first."""
        pending, index = [(-1, self.root)], 0
        while pending:
            parent, node = pending.pop()
            row: list[object] = [parent, node.state, node.selections, node.discoveries]
            if simulation := node.simulation:
                seeds = [(p.seed.id, p.selections, p.discoveries) for p in simulation.prefixes]
                row += [simulation.selections, simulation.discoveries, seeds]
            yield row
            pending += [(index, c) for c in node.children if c.selections or c.discoveries]
            index += 1

    def restore(self, rows: list[Any]) -> None:
        """Rows for nodes and seeds that are no longer in the tree are passed over."""
        nodes: list[Node | None] = []
        for parent, state, selections, discoveries, *simulated in rows:
            node = (above := nodes[parent]) and above.child(state) if nodes else self.root
            nodes.append(node)
            if node:
                _set_counters(node, selections, discoveries)
            if node and node.simulation and simulated:
                _set_counters(node.simulation, *simulated[:2])
                counters = {id: rest for id, *rest in simulated[2]}
                for prefix in node.simulation.prefixes:
                    _set_counters(prefix, *counters.get(prefix.seed.id, (0, 0)))


def _set_counters(arm: Arm, selections: int, discoveries: int) -> None:
    arm.selections, arm.discoveries = max(0, int(selections)), int(discoveries)


def _update_selectable(node: Node | None) -> None:
    while node:
        selectable = bool(node.simulation) or any(each.selectable for each in node.children)
        if selectable == node.selectable:
            return
        node.selectable, node = selectable, node.parent
