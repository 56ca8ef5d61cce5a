"""Dropping the mutants that a learned model takes for invalid, and auditing what it drops."""

import typing
from collections import Counter
from collections.abc import Mapping, Sequence
from random import Random
from typing import NamedTuple

from backtalk._model.case import Case
from backtalk._model.outcome import Outcome, Verdict
from backtalk._model.roles import Choice, Persistent

_BATCH, _BATCH_UNTIL_TRAINED = 128, 8


class Model(Persistent, typing.Protocol):
    passes_per_audit: int

    @property
    def is_trained(self) -> bool: ...

    def train_if_due(self, choice: Choice, rng: Random) -> int:
        """Returns the number of training steps since the last call."""

    def passes(self, choice: Choice, mutants: Sequence[Case]) -> list[int]:
        """The indexes of those to send: at least one, so that no state is left without labels."""

    def learn(
        self, choice: Choice, mutant: Case, outcome: Outcome, *, valid: bool, weight: int
    ) -> None:
        """`weight` is how many mutants this one stands for."""


class _Judged(NamedTuple):
    mutant: Case
    """Kept alive, so that no other case can get the same `id()`."""
    passed: bool
    weight: int


class LearnedFilter:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._judged: dict[int, _Judged] = {}
        self._passes_since_audit = self._rejects_since_audit = 0
        self._counts: Counter[str] = Counter()

    @property
    def batch_size(self) -> int:
        return _BATCH if self._model.is_trained else _BATCH_UNTIL_TRAINED

    def select(self, choice: Choice, mutants: Sequence[Case], rng: Random) -> Sequence[int]:
        self._counts["training_steps"] += self._model.train_if_due(choice, rng)
        self._judged = {}
        if not (self._model.is_trained and mutants):
            return range(len(mutants))

        passed = self._model.passes(choice, mutants)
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
        count = min(len(rejects), self._passes_since_audit // self._model.passes_per_audit)
        if not count:
            return {}
        self._passes_since_audit %= self._model.passes_per_audit
        weight, self._rejects_since_audit = divmod(self._rejects_since_audit, count)
        return dict.fromkeys(rng.sample(rejects, count), weight)

    def learn(
        self, choice: Choice, mutant: Case, outcome: Outcome, *, valid: bool, new: bool
    ) -> None:
        if outcome.verdict is Verdict.COULD_NOT_RUN:
            return
        label = valid or new or outcome.verdict in (Verdict.CRASH, Verdict.FAILURE)
        judged = self._judged.pop(id(mutant), None)
        if judged:
            self._count(judged, label, new)
        weight = judged.weight if judged else 1
        self._model.learn(choice, mutant, outcome, valid=label, weight=weight)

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
        return self._model.save()

    def restore(self, data: bytes) -> None:
        self._model.restore(data)
