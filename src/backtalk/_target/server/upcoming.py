"""The cases that the loop is about to run, so that an executor can play several at once."""

from collections.abc import Iterable
from dataclasses import dataclass

from backtalk._model.case import Case
from backtalk._model.outcome import Outcome

TEARDOWN_EVERY = 15
"""One mutant in so many is sure to run the server's teardown."""


@dataclass(slots=True)
class Upcoming:
    case: Case
    has_teardown: bool
    is_tried: bool = False
    """If it still has no outcome, it does not suit a batch, and is played when its turn comes."""
    outcome: Outcome | None = None
    worker_status: int = 0
    ahead_s: float = 0
    """How much longer it took than its own turn, which is negative if it played others too."""


def upcoming_of(cases: Iterable[Case], earlier: int = 0) -> list[Upcoming]:
    """For mutants that come after so many `earlier` ones."""
    return [Upcoming(case, n % TEARDOWN_EVERY == 0) for n, case in enumerate(cases, earlier + 1)]
