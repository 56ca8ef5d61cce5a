"""The server's state machine, as inferred from the replies to the corpus."""

from itertools import pairwise

from backtalk._model.events import Transition
from backtalk._model.outcome import START, Outcome, State

# Where any word is a label, mutation would add labels without end.
MAX_LABELS = 64


class StateMachine:
    def __init__(self) -> None:
        self._labels: dict[tuple[State, State], set[str]] = {}
        self._changed: set[tuple[State, State]] = set()
        self._states: set[State] = set()

    @property
    def state_count(self) -> int:
        return len(self._states)

    @property
    def transition_count(self) -> int:
        return len(self._labels)

    def has_state(self, state: State) -> bool:
        return state in self._states

    def has_new_state(self, outcome: Outcome) -> bool:
        return not self._states.issuperset(outcome.path)

    def has_transition(self, pair: tuple[State, State]) -> bool:
        return pair in self._labels

    def new_transitions(self, outcome: Outcome) -> set[tuple[State, State]]:
        return set(pairwise([START, *outcome.path])).difference(self._labels)

    def add(self, outcome: Outcome) -> None:
        for source, label, target in outcome.transitions():
            self._states.add(target)
            labels = self._labels.setdefault((source, target), set())
            if label not in labels and len(labels) < MAX_LABELS:
                labels.add(label)
                self._changed.add((source, target))

    def take_changes(self) -> list[Transition]:
        changed, self._changed = self._changed, set()
        return [Transition(*pair, tuple(sorted(self._labels[pair]))) for pair in sorted(changed)]
