"""Cutting a case that reached new code down to what it needs for that."""

from collections.abc import Callable, Sequence

from backtalk._model.case import Case
from backtalk._model.outcome import Outcome, Verdict
from backtalk._search.feedback.coverage import Words, edges_of, holds
from backtalk._triage.shrinking import Enough, Margins, shrink, size_of

_MAX_TRIALS = 12
_SPARE_BYTES = 16


class Trimmer:
    def __init__(
        self, seeds: Sequence[Case], margins: Margins, run: Callable[[Case, int], Outcome]
    ) -> None:
        self._margins = margins
        self._run = run
        steps, size = size_of(tuple(step for case in seeds for step in case))
        # Taking bytes out of a request of the usual size mostly fails, and gains little.
        self._usual_bytes = _SPARE_BYTES + 2 * size // max(1, steps)

    def trim(self, case: Case, prefix: int, outcome: Outcome, edges: Words) -> tuple[Case, Outcome]:
        """A case as short as is soon found that has the same prefix, and reaches these edges."""
        best = case, outcome
        # A request that is refused sooner is a worse start for others, whatever it reaches.
        replies = {exchange.states for exchange in outcome.exchanges}

        def is_enough(rest: Case) -> bool:
            nonlocal best
            steps, size = size_of(best[0][prefix:])
            if len(rest) == steps and size <= steps * self._usual_bytes:
                raise Enough
            if not rest:
                return False
            trial = self._run(shorter := case[:prefix] + rest, prefix)
            is_as_good = (
                trial.verdict is Verdict.OK
                and trial.steps_run == len(shorter)
                and replies.issuperset(exchange.states for exchange in trial.exchanges)
                and bool(holds(edges_of(trial.features), edges).all())
            )
            if is_as_good:
                best = shorter, trial
            return is_as_good

        if len(edges):
            shrink(case[prefix:], is_enough, self._margins, _MAX_TRIALS)
        return best
