"""Dropping the mutants that a learned model takes for invalid, and auditing what it drops."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from random import Random
from typing import NamedTuple

import numpy as np

from backtalk._model.case import Case
from backtalk._model.outcome import Outcome, State, Verdict
from backtalk._model.roles import Choice
from backtalk._search.methods.satfuzz.filter import qrnn
from backtalk._search.methods.satfuzz.filter.learner import Learner, TrainingSample
from backtalk._search.methods.satfuzz.filter.representation import represented

_BATCH, _BATCH_UNTIL_TRAINED = 128, 8
_PASSES_PER_AUDIT = 9
_MOST_STATES = 16
_OF_EACH_CLASS_FOR_A_STATE = 128


class _Judged(NamedTuple):
    mutant: Case
    """Kept alive, so that no other case can get the same `id()`."""
    passed: bool
    weight: int


class LearnedFilter:
    def __init__(self, hidden_size: int) -> None:
        self._hidden_size = hidden_size
        self._shared = Learner()
        self._by_state: dict[State, Learner] = {}
        self._judged: dict[int, _Judged] = {}
        self._passes_since_audit = self._rejects_since_audit = 0
        self._counts: Counter[str] = Counter()

    @property
    def batch_size(self) -> int:
        return _BATCH if self._shared.is_trained else _BATCH_UNTIL_TRAINED

    def select(self, choice: Choice, mutants: Sequence[Case], rng: Random) -> Sequence[int]:
        if not self._shared.weights:
            generator = np.random.default_rng(rng.getrandbits(64))
            self._shared.begin(qrnn.initial_weights(self._hidden_size, generator))
        learner = self._learner_for(choice.state)
        self._counts["training_steps"] += learner.train_if_due(rng)
        self._judged = {}
        if not (learner.is_trained and mutants):
            return range(len(mutants))

        patterns = [each.pattern for each in represented(choice, mutants)]
        scores = qrnn.scores(learner.weights, patterns)
        passed = [index for index, score in enumerate(scores) if score >= learner.threshold]
        # So that no round starves, and no state is left without labels.
        passed = passed or [scores.index(max(scores))]
        rejects = sorted(set(range(len(mutants))).difference(passed))
        audits = self._audits(rejects, rng)
        self._counts.update(judged=len(mutants), dropped=len(rejects) - len(audits))
        for index in (selected := sorted([*passed, *audits])):
            judged = _Judged(mutants[index], index not in audits, audits.get(index, 1))
            self._judged[id(judged.mutant)] = judged
        return selected

    def _audits(self, rejects: list[int], rng: Random) -> dict[int, int]:
        """Random rejects to send all the same, and how many rejects each stands for.

        Only passes that have run pay for them, so the limit holds wherever a round is cut short.
        """
        self._rejects_since_audit += len(rejects)
        count = min(len(rejects), self._passes_since_audit // _PASSES_PER_AUDIT)
        if not count:
            return {}
        self._passes_since_audit %= _PASSES_PER_AUDIT
        weight, self._rejects_since_audit = divmod(self._rejects_since_audit, count)
        return dict.fromkeys(rng.sample(rejects, count), weight)

    def _learner_for(self, state: State) -> Learner:
        own, shared = self._by_state.get(state), self._shared
        if own is None:
            return shared
        if not own.weights and shared.is_trained and own.samples.has(_OF_EACH_CLASS_FOR_A_STATE):
            own.begin(shared.weights, shared.steps, shared.threshold)
        return own if own.weights else shared

    def learn(
        self, choice: Choice, mutant: Case, outcome: Outcome, *, valid: bool, new: bool
    ) -> None:
        if outcome.verdict is Verdict.COULD_NOT_RUN:
            return
        label = valid or new or outcome.verdict in (Verdict.CRASH, Verdict.FAILURE)
        judged = self._judged.pop(id(mutant), None)
        if judged:
            self._count(judged, label, new)
        sample = TrainingSample(
            *represented(choice, [mutant])[0], label, judged.weight if judged else 1
        )
        state = choice.state
        if state not in self._by_state and len(self._by_state) < _MOST_STATES:
            self._by_state[state] = Learner()
        own = self._by_state.get(state)
        if own and not own.weights:
            own.samples.add(sample)
        (own if own and own.weights else self._shared).learn(sample)

    def _count(self, judged: _Judged, label: bool, new: bool) -> None:
        """Count a verdict. The model had not yet seen this mutant, so it is a held-out sample."""
        side = "passed" if judged.passed else "rejected"
        self._counts[f"{side}_{'valid' if label else 'invalid'}"] += judged.weight
        self._counts[f"{side}_new"] += judged.weight * new
        self._counts["audits"] += not judged.passed
        self._passes_since_audit += judged.passed

    def take_counts(self) -> Mapping[str, int]:
        counts, self._counts = self._counts, Counter()
        return counts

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
