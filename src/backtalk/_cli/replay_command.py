"""`backtalk replay`: one finding, all of them, or one under gdb."""

from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from backtalk._api import operations
from backtalk._campaign.replay import Regression, Standing, changed_reply, standing_of
from backtalk._cli import options
from backtalk._cli.played_views import show_replay
from backtalk._cli.text import console
from backtalk._model.errors import SetupError
from backtalk._model.wording import counted, printable

_STYLES = {Standing.FIXED: "green", Standing.FAILS: "red", Standing.FAILS_OTHERWISE: "red"}


def replay(
    folder: options.Folder,
    id: Annotated[
        str | None, typer.Argument(metavar="ID", help="A finding's number.", show_default=False)
    ] = None,
    command: options.Command = None,
    every: Annotated[
        bool, typer.Option("--all", help="Play every finding, and say which are fixed.")
    ] = False,
    corpus: Annotated[
        bool, typer.Option("--corpus", help="Play every kept case, as a regression suite.")
    ] = False,
    gdb: Annotated[bool, typer.Option("--gdb", help="Stop at the fault, in gdb.")] = False,
    allow_remote: Annotated[
        bool,
        typer.Option("--allow-remote", help="Permit the campaign's address outside loopback."),
    ] = False,
) -> None:
    """Play a finding on a fresh server, or on another build. Exits with 1 if it reproduces."""
    words = [*[id or ""] * (id is not None), *(command or ())]
    number = int(words.pop(0)) if id and id.isdecimal() else None
    _require_one_choice(folder, number, every or corpus, gdb)
    if number is None:
        regression = operations.replay_all(folder, words, allow_remote, every, corpus)
        _show_regression(regression, every)
        raise typer.Exit(regression.has_failed)
    if gdb:
        if not (was_held := operations.debug(folder, number, words)):
            console().print("Not reproduced: the server neither crashed nor hung.")
        raise typer.Exit(was_held)
    finding, replayed = operations.replay(folder, number, words, allow_remote)
    show_replay(finding, replayed)
    raise typer.Exit(bool(replayed.fault))


def _require_one_choice(folder: Path, number: int | None, many: bool, gdb: bool) -> None:
    if number is None and (gdb or not many):
        raise SetupError(
            "No finding's number was given.",
            f"Give one from `backtalk findings {folder}`{'' if gdb else ', or --all'}.",
        )
    if number is not None and many:
        raise SetupError(
            "--all and --corpus do not go with a finding's number.", "Leave out one or the other."
        )


def _show_regression(regression: Regression, with_findings: bool) -> None:
    out, fixed = console(), 0
    for finding, replayed in regression.findings:
        standing, detail = standing_of(finding, replayed), " (ignored)" * finding.ignored
        fixed += standing is Standing.FIXED
        if replayed.fault and standing is Standing.FAILS_OTHERWISE:
            detail = f": now {replayed.fault.title}" + " (ignored)" * replayed.fault.ignored
        elif standing is Standing.UNREACHED and (then := changed_reply(finding, replayed.outcome)):
            detail = f": no fault, but the reply to {then.label} has changed"
        label = f"{standing:<17}", _STYLES.get(standing, "yellow")
        out.print(Text.assemble(f"{finding.id:>3}  ", label, printable(finding.title + detail)))
    if with_findings:
        out.print(f"Fixed: {fixed} of {counted(len(regression.findings), 'finding')}.")
    for entry, fault in regression.failing_cases:
        name = f"Case {entry.id}" + f" ({entry.name})" * bool(entry.name)
        out.print(printable(f"{name}: {fault.title}" + " (ignored)" * fault.ignored), style="red")
    if played := regression.cases_played:
        passed = played - len(regression.failing_cases)
        out.print(f"Passed: {passed:,} of the corpus's {counted(played, 'case')}.")
