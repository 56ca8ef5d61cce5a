"""A campaign's counters, arranged for reports."""

from collections.abc import Mapping
from dataclasses import dataclass

from backtalk._model.events import Count, Topic
from backtalk._model.outcome import State

Figures = dict[str, int]

_STATE_FIGURES = "visits", "selections", "finds"
_MUTATION_FIGURES = "execs", "invalid", "finds"


@dataclass(frozen=True)
class Statistics:
    states: dict[State, Figures]
    transition_visits: dict[tuple[str, ...], int]
    mutations: dict[str, Figures]
    filter: Figures
    """Empty unless a filter has run."""


def statistics_of(counts: Mapping[Count, int]) -> Statistics:
    result = Statistics({}, {}, {}, {})
    for (topic, subject, figure), value in counts.items():
        match topic:
            case Topic.STATE:
                row = result.states.setdefault(subject[0], dict.fromkeys(_STATE_FIGURES, 0))
                row[figure] = value
            case Topic.MUTATION:
                row = result.mutations.setdefault(subject[0], dict.fromkeys(_MUTATION_FIGURES, 0))
                row[figure] = value
            case Topic.TRANSITION:
                result.transition_visits[subject] = value
            case Topic.FILTER:
                result.filter[figure] = value
    return result
