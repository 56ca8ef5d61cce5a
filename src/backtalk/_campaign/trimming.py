"""Cutting a case that reached new code down to what it needs for that."""

from collections.abc import Callable

from backtalk._feedback.coverage import Words, edges_of, holds
from backtalk._model.case import Case
from backtalk._model.outcome import Outcome, Verdict
from backtalk._triage.shrinking import Margins, shrink, size_of

_MAX_TRIALS = 16
_SHORT_BYTES = 40


def trimmed(
    case: Case,
    prefix: int,
    outcome: Outcome,
    edges: Words,
    run: Callable[[Case], Outcome],
    margins: Margins,
) -> tuple[Case, Outcome]:
    """The prefix stays, as under a snapshot it costs nothing, and a change would cost another."""
    steps, size = size_of(case[prefix:])
    if not len(edges) or (steps <= 1 and size <= _SHORT_BYTES):
        return case, outcome
    best = case, outcome
    # A request that is refused sooner is a worse start for others, whatever it reaches.
    replies = {exchange.states for exchange in outcome.exchanges}

    def is_enough(rest: Case) -> bool:
        nonlocal best
        if not rest:
            return False
        trial = run(shorter := case[:prefix] + rest)
        is_as_good = (
            trial.verdict is Verdict.OK
            and trial.steps_run == len(shorter)
            and replies.issuperset(exchange.states for exchange in trial.exchanges)
            and bool(holds(edges_of(trial.features), edges).all())
        )
        if is_as_good:
            best = shorter, trial
        return is_as_good

    shrink(case[prefix:], is_enough, margins, _MAX_TRIALS)
    return best
