"""Following a campaign on standard error: a live screen on a terminal, and lines elsewhere."""

import signal
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import Event as Flag

from rich.live import Live
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from backtalk._cli.views.console import console, notice_text
from backtalk._cli.views.status import fields_with_workers
from backtalk._commands.observer import Observer
from backtalk._model.events import Event, Finding, Notice, Progress, Status
from backtalk._model.text import confirmation, counted, duration, printable

_FIELD_COLUMNS = (
    ("time", "execs", "rate", "executor"),
    ("edges", "states", "transitions", "stability"),
    ("findings", "corpus", "last find", "workers"),
)
_RECENT_REPORTS = 20
# Lines come ever more rarely, so that a month's log has a few hundred.
_SHORTEST_GAP_S, _GAP_SHARE = 5.0, 0.05


class _Screen:
    def __init__(self, title: str) -> None:
        self._title = title
        self._console = console(stderr=True)
        self._recent: deque[Status] = deque(maxlen=_RECENT_REPORTS)
        self._announced: set[tuple[int, bool]] = set()
        self._first_s: float | None = None
        self._next_line_s = 0.0
        self.live: Live | None = None
        if self._console.is_terminal and not self._console.is_dumb_terminal:
            waiting = Text("Starting the server and playing the seeds...", "dim")
            self.live = Live(waiting, console=self._console, auto_refresh=False, transient=True)

    def on_event(self, event: Event) -> None:
        # A closed terminal or a full log must not cost the campaign anything.
        with suppress(OSError):
            if isinstance(event, Notice):
                self._console.print(notice_text(event))
            elif isinstance(event, Finding) and event.attempts:
                self._announce(event)
            elif isinstance(event, Progress):
                self._show(event.status)

    def _announce(self, finding: Finding) -> None:
        if (key := (finding.id, finding.reproduced > 0)) not in self._announced:
            self._announced.add(key)
            self._console.print(
                Text(f"finding {finding.id}:", "bold red"),
                f"{printable(finding.title)} (at {duration(finding.found_s)},"
                f" {confirmation(finding)})",
            )

    def _show(self, status: Status) -> None:
        self._recent.append(status)
        if self.live:
            self.live.update(self._panel(status), refresh=True)
            return
        if self._first_s is None:
            self._first_s, self._next_line_s = status.elapsed_s, status.elapsed_s + 1
        if status.elapsed_s >= self._next_line_s:
            gap_s = max(_SHORTEST_GAP_S, _GAP_SHARE * (status.elapsed_s - self._first_s))
            self._next_line_s = status.elapsed_s + gap_s
            fields = fields_with_workers(status)
            if status.phase == "loading":
                fields = {"loading": _loading(status)} | fields
            self._console.print("  ".join(map(" ".join, fields.items())))

    def _panel(self, status: Status) -> Panel:
        fields, oldest = fields_with_workers(status), self._recent[0]
        if status.elapsed_s - oldest.elapsed_s > 1:
            rate = (status.execs - oldest.execs) / (status.elapsed_s - oldest.elapsed_s)
            fields["rate"] = f"{rate:,.0f}/s"
        grid = Table.grid(padding=(0, 2))
        for row in range(len(_FIELD_COLUMNS[0])):
            cells = []
            for name in (column[row] for column in _FIELD_COLUMNS if column[row] in fields):
                alarming = name == "findings" and status.findings
                value = Text(fields[name].ljust(10), "bold red" if alarming else "bold")
                cells += [Text(name, "dim"), value]
            grid.add_row(*cells)
        title = Text(f"backtalk: {status.phase} {printable(self._title, 50)}")
        subtitle = "Ctrl-C stops and saves"
        if status.phase == "loading":
            subtitle = f"{_loading(status)} played; {subtitle}"
        return Panel(grid, title=title, subtitle=subtitle, expand=False)


def _loading(status: Status) -> str:
    return f"{status.loaded:,} of {counted(status.to_load, 'case')}"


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
def following(title: str) -> Iterator[Observer]:
    """Show a campaign's progress, and stop it in good order at a signal."""
    screen = _Screen(title)
    with stop_on_signals() as should_stop, ExitStack() as stack:
        if screen.live:
            stack.enter_context(screen.live).refresh()
        yield Observer(screen.on_event, should_stop)
