"""The state machine that a campaign has learned: its DOT form, and its layout in the report.

A server's machine is nearly complete: after the login, almost any reply can follow any other.
So only a tree is drawn, of the busiest route to each state, and each state has one place for
the label of an arrow that ends there. The page shows a state's other arrows when it is pointed at.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import networkx

from backtalk._model.outcome import START, State
from backtalk._model.text import printable
from backtalk._store.reader import CampaignReader, statistics_of

_NAME_LENGTH = 60
_LABELS_ON_EDGE = 4
# Graphviz reads no string of more than 16 KiB.
_TOOLTIP_LENGTH = 1000

MOST_STATES = 100
MOST_EXITS = 12

# The page sets both in a monospaced font, so that widths can be told without one.
_NAME_CHARACTER, _LABEL_CHARACTER = 7.3, 6.1
_BOX_NAME_LENGTH, _LABEL_LENGTH = 24, 18
_SHORTEST_LABEL, _USUAL_LABEL_LENGTH = 6, 11
_BOX_HEIGHT, _ROW, _BEND, _PADDING, _MARGIN = 32, 40, 34, 7, 24
_STEP_COST = 0.5
"""Added for each step, so that of two routes about as busy the shorter wins."""


class GraphEdge(NamedTuple):
    """A transition, with the mutants that took it."""

    source: State
    target: State
    labels: tuple[str, ...]
    visits: int


class Machine(NamedTuple):
    visits: dict[State, int | None]
    """The start, then the busiest first. None where they were not counted."""
    transitions: list[GraphEdge]
    """The busiest first."""


def machine_of(store: CampaignReader) -> Machine:
    statistics = statistics_of(store.counts())
    transitions = [
        GraphEdge(*each, statistics.transition_visits.get(each[:2], 0))
        for each in store.transitions()
    ]
    transitions.sort(key=lambda edge: -edge.visits)
    counted = {state: figures["visits"] for state, figures in statistics.states.items()}
    states = {START, *counted, *(state for edge in transitions for state in edge[:2])}
    ranked = sorted(states, key=lambda state: (state != START, -counted.get(state, 0), state))
    return Machine({state: counted.get(state) or None for state in ranked}, transitions)


def shortened(text: str, length: int) -> str:
    text = printable(text)
    return text if len(text) <= length else f"{text[: length - 1]}…"


def as_dot(machine: Machine) -> str:
    # Numbers, as two names may look alike once they are escaped and cut.
    ids = {state: f"s{number}" for number, state in enumerate(machine.visits)}
    lines = ["digraph states {", "  rankdir=LR;", "  node [shape=box, style=rounded];"]
    for state, visits in machine.visits.items():
        name = shortened(state, _NAME_LENGTH)
        if visits is None:
            lines.append(f"  {ids[state]} [label={_quoted(name)}];")
        else:
            lines.append(f"  {ids[state]} [label={_quoted(name, f'{visits:,}')}, visits={visits}];")
    for source, target, labels, visits in machine.transitions:
        label = _quoted(_first_labels(labels), f"{visits:,}")
        tooltip = _quoted(shortened(", ".join(labels), _TOOLTIP_LENGTH))
        attributes = f"label={label}, tooltip={tooltip}, visits={visits}"
        lines.append(f"  {ids[source]} -> {ids[target]} [{attributes}];")
    return "\n".join([*lines, "}\n"])


def _first_labels(labels: Sequence[str]) -> str:
    more = len(labels) - _LABELS_ON_EDGE
    first = ", ".join(shortened(label, _NAME_LENGTH) for label in labels[:_LABELS_ON_EDGE])
    return f"{first} +{more}" if more > 0 else first


def _quoted(*lines: str) -> str:
    """Graphviz expands entities, and escapes such as `\\N`, even inside quotes."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(line.translate(escapes) for line in lines) + '"'


class Arrow(NamedTuple):
    edge: GraphEdge
    path: str
    weight: float
    x: float
    y: float
    """Where its two lines of labels end, one above it and one below."""
    labels: tuple[str, str]


@dataclass
class Box:
    state: State
    name: str
    visits: str
    x: float = 0
    y: float = 0
    """The middle of its left side."""
    width: float = 0
    label_length: int = 0
    height: float = _BOX_HEIGHT
    exits: list[Arrow] = field(default_factory=list)


class Drawing(NamedTuple):
    width: float
    height: float
    boxes: list[Box]
    routes: list[Arrow]


def drawing_of(machine: Machine) -> Drawing:
    tree = _busiest_routes(machine)
    boxes = {
        state: Box(state, shortened(state, _BOX_NAME_LENGTH), _brief(machine.visits[state]))
        for state in tree
    }
    _place(tree, boxes)
    most = max((edge.visits for edge in machine.transitions), default=0)
    routes = []
    for edge in machine.transitions:
        if edge.source in boxes and edge.target in boxes:
            arrow = _arrow(edge, boxes[edge.source], boxes[edge.target], most)
            if tree.has_edge(edge.source, edge.target):
                routes.append(arrow)
            if len(exits := boxes[edge.source].exits) < MOST_EXITS:
                exits.append(arrow)
    width = max(box.x + box.width for box in boxes.values()) + _MARGIN
    height = max(box.y for box in boxes.values()) + _ROW
    return Drawing(width, height, list(boxes.values()), routes)


def _busiest_routes(machine: Machine) -> "networkx.DiGraph[State]":
    """Rare steps cost most, so that a route goes through the login and not round it."""
    most = max((edge.visits for edge in machine.transitions), default=0)
    graph: networkx.DiGraph[State] = networkx.DiGraph()
    graph.add_node(START)
    for source, target, _, visits in machine.transitions:
        graph.add_edge(source, target, weight=_STEP_COST + math.log((most + 1) / (visits + 1)))
    routes = networkx.single_source_dijkstra_path(graph, START)
    tree: networkx.DiGraph[State] = networkx.DiGraph()
    for state in machine.visits:
        if state in routes and len({*tree, *routes[state]} - {START}) <= MOST_STATES:
            networkx.add_path(tree, routes[state])
    for edge in machine.transitions:
        if tree.has_edge(edge.source, edge.target):
            tree.nodes[edge.target]["labels"] = edge.labels
    return tree


def _place(tree: "networkx.DiGraph[State]", boxes: dict[State, Box]) -> None:
    """In columns. Children are in the order of their parents, so no two routes cross."""
    columns = dict(enumerate(networkx.bfs_layers(tree, START)))
    places = networkx.multipartite_layout(tree, subset_key=columns)
    top, bottom = (pick(y for _, y in places.values()) for pick in (min, max))
    rows = max(map(len, columns.values()))
    x = float(_MARGIN)
    for depth, states in columns.items():
        column = [boxes[state] for state in states]
        label_length = max(_room_for(tree.nodes[state].get("labels", ())) for state in states)
        x += _BEND + _run(label_length) if depth else 0
        width = max(max(len(box.name), len(box.visits)) for box in column) * _NAME_CHARACTER
        for box in column:
            share = (places[box.state][1] - top) / (bottom - top) if rows > 1 else 0
            box.x, box.y = round(x), round(_ROW * (1 + share * (rows - 1)))
            box.width, box.label_length = round(width + 2 * _PADDING), label_length
        x += column[0].width


def _room_for(labels: tuple[str, ...]) -> int:
    usual = min(_USUAL_LABEL_LENGTH, len(" ".join(labels)))
    return min(_LABEL_LENGTH, max(_SHORTEST_LABEL, usual, *map(len, labels)))


def _run(label_length: int) -> int:
    """The straight end of an arrow, which carries its labels."""
    return round(label_length * _LABEL_CHARACTER + 2 * _PADDING)


def _arrow(edge: GraphEdge, source: Box, target: Box, most_visits: int) -> Arrow:
    x1, y1, y2 = source.x + source.width, source.y, target.y
    x2 = target.x - _run(target.label_length)
    reach = max(_BEND / 2, min(abs(x2 - x1) / 2, 2 * _BEND))
    # An arrow back along its own row would hide behind the boxes.
    lift = _ROW if x2 < x1 and abs(y2 - y1) < _ROW else 0
    bend = f"{x1 + reach},{y1 - lift} {x2 - reach},{y2 - lift} {x2},{y2}"
    weight = 0.8 + 1.7 * math.log1p(edge.visits) / math.log(most_visits + 2)
    path = f"M{x1},{y1} C{bend} H{target.x - _PADDING}"
    labels = _two_lines(edge.labels, target.label_length)
    return Arrow(edge, path, round(weight, 1), target.x - _PADDING - 3, y2, labels)


def _two_lines(labels: tuple[str, ...], length: int) -> tuple[str, str]:
    """As many whole labels as fit, and the number of those that do not."""
    # Names in brackets stand for no request in particular.
    left = [shortened(each, length) for each in sorted(labels, key=lambda each: each[:1] == "(")]
    first, second = left[:1], list[str]()
    del left[:1]
    while left and len(" ".join([*first, left[0]])) <= length:
        first.append(left.pop(0))
    while left and len(" ".join([*second, left[0], *_more(len(left) - 1)])) <= length:
        second.append(left.pop(0))
    return ",".join(first), " ".join([",".join(second), *_more(len(left))]).strip()


def _more(count: int) -> list[str]:
    return [f"+{count}"] if count > 0 else []


def _brief(visits: int | None) -> str:
    if visits is None:
        return ""
    for suffix, size in (("G", 10**9), ("M", 10**6), ("k", 10**3)):
        if visits >= size:
            return f"{visits / size:.{int(visits < 10 * size)}f}{suffix}"
    return str(visits)
