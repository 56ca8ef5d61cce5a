"""The paper's model, which sees only which bytes of a request were changed."""

import json
import math
from collections.abc import Sequence
from random import Random

import numpy as np

from backtalk._model.case import Case
from backtalk._model.outcome import Outcome, State
from backtalk._model.roles import Choice
from backtalk._search.methods.satfuzz.filter import qrnn
from backtalk._search.methods.satfuzz.filter.learner import Learner, TrainingSample
from backtalk._search.methods.satfuzz.filter.representation import represented

_MOST_STATES = 16
_OF_EACH_CLASS_FOR_A_STATE = 128


class ChangesModel:
    """One QRNN for all states, and later one for each of the first states."""

    passes_per_audit = 9

    def __init__(self, hidden_size: int) -> None:
        self._hidden_size = hidden_size
        self._shared = Learner()
        self._by_state: dict[State, Learner] = {}

    @property
    def is_trained(self) -> bool:
        return self._shared.is_trained

    def train_if_due(self, choice: Choice, rng: Random) -> int:
        if not self._shared.weights:
            generator = np.random.default_rng(rng.getrandbits(64))
            self._shared.begin(qrnn.initial_weights(self._hidden_size, generator))
        return self._learner_for(choice.state).train_if_due(rng)

    def passes(self, choice: Choice, mutants: Sequence[Case]) -> list[int]:
        learner = self._learner_for(choice.state)
        patterns = [each.pattern for each in represented(choice, mutants)]
        scores = qrnn.scores(learner.weights, patterns)
        passed = [index for index, score in enumerate(scores) if score >= learner.threshold]
        return passed or [scores.index(max(scores))]

    def _learner_for(self, state: State) -> Learner:
        own, shared = self._by_state.get(state), self._shared
        if own is None:
            return shared
        if not own.weights and shared.is_trained and own.samples.has(_OF_EACH_CLASS_FOR_A_STATE):
            own.begin(shared.weights, shared.steps, shared.threshold)
        return own if own.weights else shared

    def learn(
        self, choice: Choice, mutant: Case, outcome: Outcome, *, valid: bool, weight: int
    ) -> None:
        sample = TrainingSample(*represented(choice, [mutant])[0], valid, weight)
        state = choice.state
        if state not in self._by_state and len(self._by_state) < _MOST_STATES:
            self._by_state[state] = Learner()
        own = self._by_state.get(state)
        if own and not own.weights:
            own.samples.add(sample)
        (own if own and own.weights else self._shared).learn(sample)

    def save(self) -> bytes:
        """The models, without their samples."""
        learners = [(None, self._shared), *self._by_state.items()]
        rows = [
            [state, each.steps, each.threshold, [array.tolist() for array in each.weights]]
            for state, each in learners
            if each.weights
        ]
        return json.dumps(rows).encode()

    def restore(self, data: bytes) -> None:
        blank = qrnn.initial_weights(self._hidden_size, np.random.default_rng(0))
        learners = {}
        for state, steps, threshold, lists in json.loads(data):
            with np.errstate(over="raise"):
                weights = [np.array(each, np.float32) for each in lists]
            fit = [each.shape for each in weights] == [each.shape for each in blank]
            finite = all(np.isfinite(each).all() for each in weights)
            fit &= isinstance(state, State | None)
            if not (fit and finite and steps >= 0 and threshold < math.inf):
                raise ValueError("These are not the weights of this model.")
            learners[state] = Learner()
            learners[state].begin(weights, int(steps), float(threshold))
        self._shared = learners.pop(None, Learner())
        self._by_state = learners
