"""Following a campaign on standard error: a live screen on a terminal, and lines elsewhere."""

import signal
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from threading import Event as Flag
from time import monotonic

from rich.console import Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from backtalk._cli.views.console import (
    console,
    coverage_field,
    forecast_field,
    notice_text,
    species_of,
)
from backtalk._cli.views.status import fields_with_workers
from backtalk._commands.observer import Observer
from backtalk._model.events import Event, Finding, Notice, Phase, Progress, Status
from backtalk._model.text import confirmation, counted, duration, printable

_FIELD_COLUMNS = (
    ("time", "execs", "rate", "executor"),
    ("corpus", "states", "transitions", "stability"),
    ("findings", "workers"),
)
_WIDTH, _NAME_WIDTH = 80, 15
_BARS, _PLAIN_BARS = "▁▂▃▄▅▆▇█", "_.-=#"
_TREND_WIDTH = 30
_RECENT_REPORTS = 20
_REDRAW_EVERY_S = 0.1
# Lines come ever more rarely, so that a month's log has a few hundred.
_SHORTEST_GAP_S, _GAP_SHARE = 5.0, 0.05
# A line that is due waits so long for fresh figures.
_LATE_S = 1.0


class _Screen:
    def __init__(self, title: str, hint: str) -> None:
        self._title, self._hint = title, hint
        self._console = console(stderr=True)
        self._recent: deque[Status] = deque(maxlen=_RECENT_REPORTS)
        self._progress: Progress | None = None
        self._phase = Phase("starting", "reading the seeds, and starting the server")
        self._announced: set[tuple[int, bool]] = set()
        self._started = self._drawn = monotonic()
        self._next_line = self._started + _SHORTEST_GAP_S
        self.live: Live | None = None
        if self._console.is_terminal and not self._console.is_dumb_terminal:
            self.live = Live(
                self._panel(), console=self._console, auto_refresh=False, transient=True
            )

    def on_event(self, event: Event) -> None:
        # A closed terminal or a full log must not cost the campaign anything.
        with suppress(OSError):
            if isinstance(event, Notice):
                self._console.print(notice_text(event))
            elif isinstance(event, Finding) and event.attempts:
                self._announce(event)
            elif isinstance(event, Phase):
                is_news, self._phase = event.name != self._phase.name, event
                if is_news or monotonic() > self._drawn + _REDRAW_EVERY_S:
                    self._show()
            elif isinstance(event, Progress):
                if not self._progress:
                    self._phase, self._next_line = Phase(), monotonic() + 1
                self._progress = event
                self._recent.append(event.status)
                self._show()

    def on_wait(self) -> None:
        """A slow start or a long case sends no event, and a log must not fall silent over it."""
        if not self.live and monotonic() > self._next_line + _LATE_S:
            with suppress(OSError):
                self._show()

    def _announce(self, finding: Finding) -> None:
        if (key := (finding.id, finding.reproduced > 0)) not in self._announced:
            self._announced.add(key)
            self._console.print(
                Text(f"finding {finding.id}:", "bold red"),
                f"{printable(finding.title)} (at {duration(finding.found_s)},"
                f" {confirmation(finding)})",
            )

    def _show(self) -> None:
        self._drawn = now = monotonic()
        if self.live:
            self.live.update(self._panel(), refresh=True)
        elif now >= self._next_line:
            self._next_line = now + max(_SHORTEST_GAP_S, _GAP_SHARE * (now - self._started))
            self._console.print(self._line())

    def _current_phase(self) -> Phase:
        if self._phase.name or not self._progress:
            return self._phase
        status, left_s = self._progress.status, self._progress.left_s
        if status.phase == "loading":
            return Phase("loading", f"{status.loaded:,} of {counted(status.to_load, 'case')}")
        return Phase(status.phase, "" if left_s is None else f"{duration(left_s)} left")

    def _line(self) -> str:
        name, detail = self._current_phase()
        if not (progress := self._progress):
            return f"{name} {detail}"
        fields = fields_with_workers(progress.status)
        fields |= forecast_field(progress.status, progress.forecast)
        if name != "fuzzing":
            fields = {name: detail} | fields
        elif progress.left_s is not None:
            fields["left"] = duration(progress.left_s)
        return "  ".join(map(" ".join, fields.items()))

    def _panel(self) -> Panel:
        name, detail = self._current_phase()
        parts: list[RenderableType] = [Text.assemble((name, "bold cyan"), f"  {detail}")]
        if self._progress:
            parts += ["", self._figures(self._progress.status), "", self._coverage(self._progress)]
        return Panel(
            Group(*parts),
            title=Text(f"backtalk: {printable(self._title, 50)}"),
            subtitle=self._hint,
            width=min(_WIDTH, self._console.width),
        )

    def _figures(self, status: Status) -> Table:
        fields, oldest = fields_with_workers(status), self._recent[0]
        if status.elapsed_s - oldest.elapsed_s > 1:
            rate = (status.execs - oldest.execs) / (status.elapsed_s - oldest.elapsed_s)
            fields["rate"] = f"{rate:,.0f}/s"
        grid = _grid()
        for row in range(len(_FIELD_COLUMNS[0])):
            cells = []
            for name in (name for column in _FIELD_COLUMNS for name in column[row : row + 1]):
                if name in fields:
                    alarming = name == "findings" and status.findings
                    value = Text(fields[name].ljust(11), "bold red" if alarming else "bold")
                    cells += [Text(name, "dim"), value]
            grid.add_row(*cells)
        return grid

    def _coverage(self, progress: Progress) -> Table:
        status, forecast = progress.status, progress.forecast
        figures, last = fields_with_workers(status), f"last new {species_of(status)}"
        fields = coverage_field(status.coverage) or {"edges": figures["edges"]}
        if trend := forecast.trend:
            bars = _PLAIN_BARS if self._console.options.ascii_only else _BARS
            fields["trend"] = f"{_sparkline(trend, bars)}  {trend[0]:,} to {trend[-1]:,}"
        fields |= {last: figures[last]} | forecast_field(status, forecast)
        grid = _grid()
        for name, value in fields.items():
            grid.add_row(Text(name, "dim"), Text(value, "bold"))
        return grid


def _grid() -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(min_width=_NAME_WIDTH - 2)
    return grid


def _sparkline(values: Sequence[int], bars: str) -> str:
    low, rise = values[0], max(1, values[-1] - values[0])
    shown = (values[n * (len(values) - 1) // (_TREND_WIDTH - 1)] for n in range(_TREND_WIDTH))
    return "".join(bars[(value - low) * (len(bars) - 1) // rise] for value in shown)


@contextmanager
def stop_on_signals() -> Iterator[Callable[[], bool]]:
    """Catch the signals that ask a program to end. Yields a test of whether one has come."""
    stop = Flag()
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # nohup asks that a hang-up be ignored.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, lambda *_: stop.set()))
        yield stop.is_set


@contextmanager
def following(title: str, hint: str = "Ctrl-C stops and saves") -> Iterator[Observer]:
    """Show a campaign's progress, and stop it in good order at a signal."""
    screen = _Screen(title, hint)
    with stop_on_signals() as should_stop, ExitStack() as stack:
        if screen.live:
            stack.enter_context(screen.live).refresh()

        def on_wait() -> bool:
            screen.on_wait()
            return should_stop()

        yield Observer(screen.on_event, on_wait)
