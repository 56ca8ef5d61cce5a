"""The state machine that a campaign has learned, and its DOT form."""

from collections.abc import Sequence
from typing import NamedTuple

from backtalk._model.outcome import START, State
from backtalk._model.text import printable
from backtalk._store.reader import CampaignReader
from backtalk._store.reader_statistics import statistics_of

_NAME_LENGTH = 60
_LABELS_ON_EDGE = 4
# Graphviz reads no string of more than 16 KiB.
_TOOLTIP_LENGTH = 1000


class Way(NamedTuple):
    """A transition, with the mutants that took it."""

    source: State
    target: State
    labels: tuple[str, ...]
    visits: int


class Machine(NamedTuple):
    visits: dict[State, int | None]
    """The start, then the busiest first. None where they were not counted."""
    ways: list[Way]
    """The busiest first."""


def machine_of(store: CampaignReader) -> Machine:
    statistics = statistics_of(store.counts())
    ways = [
        Way(*each, statistics.transition_visits.get(each[:2], 0)) for each in store.transitions()
    ]
    ways.sort(key=lambda way: -way.visits)
    counted = {state: figures["visits"] for state, figures in statistics.states.items()}
    states = {START, *counted, *(state for way in ways for state in way[:2])}
    ranked = sorted(states, key=lambda state: (state != START, -counted.get(state, 0), state))
    return Machine({state: counted.get(state) or None for state in ranked}, ways)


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
    for source, target, labels, visits in machine.ways:
        label = _quoted(_first_labels(labels), f"{visits:,}")
        tooltip = _quoted(shortened(", ".join(labels), _TOOLTIP_LENGTH))
        attributes = f"label={label}, tooltip={tooltip}, visits={visits}"
        lines.append(f"  {ids[source]} -> {ids[target]} [{attributes}];")
    return "\n".join([*lines, "}\n"])


def _first_labels(labels: Sequence[str]) -> str:
    more = len(labels) - _LABELS_ON_EDGE
    first = ", ".join(shortened(label, _NAME_LENGTH) for label in labels[:_LABELS_ON_EDGE])
    return first + f" +{more}" * (more > 0)


def _quoted(*lines: str) -> str:
    """Graphviz expands entities, and escapes such as `\\N`, even inside quotes."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(line.translate(escapes) for line in lines) + '"'
