"""Seeing the failures that end in no fatal signal."""

from dataclasses import replace

from backtalk._model.outcome import Outcome, Verdict
from backtalk._model.target import Target


class Failures:
    def __init__(self, target: Target) -> None:
        self._states = frozenset(target.fail_on_state)

    def judge(self, outcome: Outcome) -> Outcome:
        """The outcome of a whole case, with the verdict FAILURE if it shows one."""
        if outcome.verdict is Verdict.OK and self._states and self._states & set(outcome.path):
            return replace(outcome, verdict=Verdict.FAILURE, is_final=True)
        return outcome
