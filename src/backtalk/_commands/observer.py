"""How a running command talks to its user, and hides credentials in what it says."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

from backtalk._model.errors import SetupError
from backtalk._model.events import Event, Finding, Notice
from backtalk._triage.masking import Mask


@dataclass(frozen=True)
class Observer:
    on_event: Callable[[Event], None] = lambda event: None
    should_stop: Callable[[], bool] = lambda: False

    def masked(self, mask: Mask) -> Self:
        def on_event(event: Event) -> None:
            if isinstance(event, Notice):
                event = replace(event, text=mask.text(event.text))
            elif isinstance(event, Finding):
                event = replace(event, title=mask.title(event))
            self.on_event(event)

        return replace(self, on_event=on_event)


@contextmanager
def masked_errors(mask: Mask) -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        problem, fix = mask.text(error.problem), mask.text(error.fix)
        raise SetupError(problem, fix, mask.data(error.server_output)) from None
