"""`backtalk replay`: one finding, all of them, or one under gdb."""

from pathlib import Path
from typing import Annotated

import typer

from backtalk._cli.options import PERMISSIONS_AGAIN, Folder, ShowSecrets, with_option_groups
from backtalk._cli.views.console import console
from backtalk._cli.views.replay import show_regression, show_replay
from backtalk._commands import replay as replaying
from backtalk._commands.options import Options
from backtalk._model.errors import SetupError
from backtalk._model.settings.options import Given, named


@with_option_groups
def replay(
    *,
    folder: Folder,
    id: Annotated[
        str | None, typer.Argument(metavar="ID", help="A finding's number.", show_default=False)
    ] = None,
    given: Annotated[Given, named("command") + PERMISSIONS_AGAIN],
    every: Annotated[
        bool, typer.Option("--all", help="Play every finding, and say which are fixed.")
    ] = False,
    corpus: Annotated[
        bool, typer.Option("--corpus", help="Play every kept case, as a regression suite.")
    ] = False,
    gdb: Annotated[bool, typer.Option("--gdb", help="Stop at the fault, in gdb.")] = False,
    show_secrets: ShowSecrets = False,
) -> None:
    words, number = given.get("command", ()), None
    if id and id.isdecimal():
        number = int(id)
    elif id is not None:  # without a number, Typer takes the command's first word for one
        words = (id, *words)
    _require_one_choice(folder, number, every or corpus, gdb)
    permissions = Options(given).permissions()
    if number is None:
        regression = replaying.replay_all(
            folder, words, permissions, findings=every, corpus=corpus, show_secrets=show_secrets
        )
        show_regression(regression, every)
        raise typer.Exit(regression.exit_status)
    if gdb:
        if not (was_held := replaying.debug(folder, number, words, permissions)):
            console().print("Not reproduced: the server neither crashed nor hung.")
        raise typer.Exit(was_held)
    finding, replayed = replaying.replay(folder, number, words, permissions, show_secrets)
    show_replay(finding, replayed)
    raise typer.Exit(replayed.exit_status)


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
