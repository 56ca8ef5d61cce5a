"""The terminal, and the words that several commands print on it."""

import os
from collections.abc import Sequence
from contextlib import suppress

from rich.console import Console
from rich.text import Text

from backtalk._model.events import Event, Forecast, Notice, Reach, Status
from backtalk._model.text import counted, duration, printable


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Go on without output. Rich would exit with 1, which claims a finding."""
        self.quiet = True
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), self.file.fileno())


def console(stderr: bool = False) -> Console:
    return _Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def notice_text(notice: Notice) -> Text:
    label = ("warning: ", "yellow") if notice.warning else ("note: ", "dim")
    return Text.assemble(label, printable(notice.text))


def show_notice(event: Event) -> None:
    """A closed terminal must not end the work that the notice is about."""
    if isinstance(event, Notice):
        with suppress(OSError):
            console(stderr=True).print(notice_text(event))


def coverage_field(coverage: Sequence[Reach]) -> dict[str, str]:
    def text(each: Reach) -> str:
        amount = counted(each.total or each.reached, each.unit)
        return f"{each.reached:,} of " * bool(each.total) + f"{amount} ({each.source})"

    return {"coverage": ", ".join(map(text, coverage))} if coverage else {}


def species_of(status: Status) -> str:
    """What the search's progress is counted in."""
    return "transition" if status.phase == "fuzzing" and not status.edges else "edge"


def forecast_field(status: Status, forecast: Forecast) -> dict[str, str]:
    if forecast.next_edge_s is None:
        return {}
    text = f"in about {duration(max(1, forecast.next_edge_s))}"
    if forecast.has_levelled_off:
        text += " (coverage has levelled off)"
    return {f"next {species_of(status)}": text}


def status_fields(status: Status) -> dict[str, str]:
    blind, quiet_s = species_of(status) != "edge", status.elapsed_s - status.last_edge_s
    return {
        "time": duration(status.elapsed_s),
        "execs": f"{status.execs:,}",
        "rate": f"{status.execs_per_sec:,.0f}/s",
        "edges": "none (not instrumented)" if blind else f"{status.edges:,}",
        "states": f"{status.states:,}",
        "transitions": f"{status.transitions:,}",
        "corpus": f"{status.corpus:,}",
        "stability": f"{status.stability:.1%}" if status.edges else "-",
        "findings": f"{status.findings:,}",
        f"last new {species_of(status)}": f"{duration(quiet_s)} ago"
        if status.last_edge_s
        else "none yet",
        "executor": status.executor or "-",
    }
