"""`backtalk explain`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table
from rich.text import Text

from backtalk._cli.options import (
    PERMISSIONS_AGAIN,
    Folder,
    Json,
    ShowSecrets,
    SourceRoot,
    with_option_groups,
)
from backtalk._cli.views.console import console, notice_text, show_notice
from backtalk._cli.views.status import show_json
from backtalk._commands import explain as explaining
from backtalk._commands.explain import MOST_BLOCKERS, BlockerText, Explanation
from backtalk._commands.options import Options
from backtalk._model.events import Event, Notice, Phase
from backtalk._model.settings.options import Given, named
from backtalk._model.text import printable

_Top = Annotated[
    int, typer.Option(metavar="N", min=1, max=MOST_BLOCKERS, help="How many branches to list.")
]


@with_option_groups
def explain(
    *,
    folder: Folder,
    given: Annotated[Given, named("command") + PERMISSIONS_AGAIN],
    top: _Top = 10,
    source_root: SourceRoot = None,
    as_json: Json = False,
    show_secrets: ShowSecrets = False,
) -> None:
    with console(stderr=True).status("Starting") as progress:

        def on_event(event: Event) -> None:
            show_notice(event)
            if isinstance(event, Phase):
                progress.update(Text(printable(f"{event.name} {event.detail}")))

        explanation = explaining.explain(
            folder,
            given.get("command", ()),
            Options(given).permissions(),
            most=top,
            source_root=source_root,
            show_secrets=show_secrets,
            on_event=on_event,
        )
    if as_json:
        show_json(explaining.as_json(explanation))
    else:
        _show(explanation, folder)


def _show(explanation: Explanation, folder: Path) -> None:
    out, survey = console(), explanation.survey
    if explanation.summary:
        out.print(explanation.summary)
    if survey.limit:
        out.print(notice_text(Notice(survey.limit)))
    if explanation.blockers:
        out.print("\nThe branches with most unreached code behind them:", style="bold")
    elif survey.files:
        out.print("\nNo branch that the cases reach has unreached code behind it.")
    for rank, each in enumerate(explanation.blockers, 1):
        out.print()
        _show_blocker(rank, each)
    if explanation.handlers:
        out.print("\nFunctions that never run, and that no branch leads to:", style="bold")
        _show_rows([("  -", each.text) for each in explanation.handlers])
    if explanation.at_start:
        out.print("\nDecided as the server starts, by its options or configuration:", style="bold")
    for each in explanation.at_start:
        _show_rows([("  -", f"{each.where}: {each.behind}")])
    if explanation.advice:
        out.print("\nWhat would help:", style="bold")
        _show_rows([("  -", printable(each.text)) for each in explanation.advice])
    elif not survey.files:
        out.print("The replies show no login or request that is always refused.")
    if survey.files:
        command = printable(f"backtalk report {shlex.quote(str(folder))}")
        out.print(f"\nSee all files and functions: {command}")


def _show_blocker(rank: int, text: BlockerText) -> None:
    console().print(Text(f"{rank:>2}. {text.where}", "bold"))
    source = {"source": text.source} if text.source else {}
    _show_rows([(f"    {name:<7}", value) for name, value in (source | text.fields).items()])


def _show_rows(rows: list[tuple[str, str]]) -> None:
    """In a terminal, long values wrap below themselves. In a log, each stays one line."""
    if not (out := console()).is_terminal:
        out.print("\n".join(map(" ".join, rows)))
        return
    table = Table.grid(padding=(0, 1))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    out.print(table, soft_wrap=False)
