"""Where the state machine's boxes and arrows go, in pixels.

A server's machine is nearly complete: after the login, almost any reply can follow any other.
So only a tree is drawn, of the busiest route to each state, and each state has one place for
the label of an arrow that ends there. The page shows a state's other arrows when it is pointed at.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import networkx

from backtalk._model.outcome import START, State
from backtalk._report.state_graph import Machine, Way, shortened

MOST_STATES = 100
MOST_EXITS = 12

# The page sets both in a monospaced font, so that widths can be told without one.
_NAME_CHARACTER, _LABEL_CHARACTER = 7.3, 6.1
_NAME_LENGTH, _LABEL_LENGTH = 24, 18
_SHORTEST_LABEL, _USUAL_LABEL_LENGTH = 6, 11
_BOX_HEIGHT, _ROW, _BEND, _PADDING, _MARGIN = 32, 40, 34, 7, 24
_STEP_COST = 0.5
"""Added for each step, so that of two routes about as busy the shorter wins."""


class Arrow(NamedTuple):
    way: Way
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
        state: Box(state, shortened(state, _NAME_LENGTH), _brief(machine.visits[state]))
        for state in tree
    }
    _place(tree, boxes)
    most = max((way.visits for way in machine.ways), default=0)
    routes = []
    for way in machine.ways:
        if way.source in boxes and way.target in boxes:
            arrow = _arrow(way, boxes[way.source], boxes[way.target], most)
            if tree.has_edge(way.source, way.target):
                routes.append(arrow)
            if len(exits := boxes[way.source].exits) < MOST_EXITS:
                exits.append(arrow)
    width = max(box.x + box.width for box in boxes.values()) + _MARGIN
    height = max(box.y for box in boxes.values()) + _ROW
    return Drawing(width, height, list(boxes.values()), routes)


def _busiest_routes(machine: Machine) -> "networkx.DiGraph[State]":
    """Rare steps cost most, so that a route goes through the login and not round it."""
    most = max((way.visits for way in machine.ways), default=0)
    graph: networkx.DiGraph[State] = networkx.DiGraph()
    graph.add_node(START)
    for source, target, _, visits in machine.ways:
        graph.add_edge(source, target, weight=_STEP_COST + math.log((most + 1) / (visits + 1)))
    routes = networkx.single_source_dijkstra_path(graph, START)
    tree: networkx.DiGraph[State] = networkx.DiGraph()
    for state in machine.visits:
        if state in routes and len({*tree, *routes[state]} - {START}) <= MOST_STATES:
            networkx.add_path(tree, routes[state])
    for way in machine.ways:
        if tree.has_edge(way.source, way.target):
            tree.nodes[way.target]["labels"] = way.labels
    return tree


def _place(tree: "networkx.DiGraph[State]", boxes: dict[State, Box]) -> None:
    """In columns. These list children in the order of their parents, so no two routes cross."""
    columns = dict(enumerate(networkx.bfs_layers(tree, START)))
    places = networkx.multipartite_layout(tree, subset_key=columns)
    top, bottom = (pick(y for _, y in places.values()) for pick in (min, max))
    rows = max(map(len, columns.values()))
    x = float(_MARGIN)
    for depth, states in columns.items():
        column = [boxes[state] for state in states]
        label_length = max(_room_for(tree.nodes[state].get("labels", ())) for state in states)
        x += (_BEND + _run(label_length)) * bool(depth)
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


def _arrow(way: Way, source: Box, target: Box, most_visits: int) -> Arrow:
    x1, y1, y2 = source.x + source.width, source.y, target.y
    x2 = target.x - _run(target.label_length)
    reach = max(_BEND / 2, min(abs(x2 - x1) / 2, 2 * _BEND))
    # An arrow back along its own row would hide behind the boxes.
    lift = _ROW * (x2 < x1 and abs(y2 - y1) < _ROW)
    bend = f"{x1 + reach},{y1 - lift} {x2 - reach},{y2 - lift} {x2},{y2}"
    weight = 0.8 + 1.7 * math.log1p(way.visits) / math.log(most_visits + 2)
    path = f"M{x1},{y1} C{bend} H{target.x - _PADDING}"
    labels = _two_lines(way.labels, target.label_length)
    return Arrow(way, path, round(weight, 1), target.x - _PADDING - 3, y2, labels)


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
    return [f"+{count}"] * (count > 0)


def _brief(visits: int | None) -> str:
    if visits is None:
        return ""
    for suffix, size in (("G", 10**9), ("M", 10**6), ("k", 10**3)):
        if visits >= size:
            return f"{visits / size:.{int(visits < 10 * size)}f}{suffix}"
    return str(visits)
