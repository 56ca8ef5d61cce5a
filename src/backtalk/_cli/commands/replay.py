"""`backtalk replay`: one finding, all of them, or one under gdb."""

from pathlib import Path
from typing import Annotated

import typer

from backtalk._cli.options import common
from backtalk._cli.options.groups import with_option_groups
from backtalk._cli.options.permissions import PermissionOptions, permissions_of
from backtalk._cli.views.console import console
from backtalk._cli.views.replay import show_regression, show_replay
from backtalk._commands import operations
from backtalk._commands.masked_output import masked_errors, masked_regression, masked_replay
from backtalk._model.errors import SetupError
from backtalk._report.masked_reader import mask_of
from backtalk._store.reader import CampaignReader


@with_option_groups
def replay(
    folder: common.Folder,
    again: PermissionOptions,
    id: Annotated[
        str | None, typer.Argument(metavar="ID", help="A finding's number.", show_default=False)
    ] = None,
    command: common.Command = None,
    every: Annotated[
        bool, typer.Option("--all", help="Play every finding, and say which are fixed.")
    ] = False,
    corpus: Annotated[
        bool, typer.Option("--corpus", help="Play every kept case, as a regression suite.")
    ] = False,
    gdb: Annotated[bool, typer.Option("--gdb", help="Stop at the fault, in gdb.")] = False,
    show_secrets: common.ShowSecrets = False,
) -> None:
    """Play a finding on a fresh server, or on another build.

    Exits with 1 if it reproduces, and 2 if that cannot be told.
    """
    words = [*[id or ""] * (id is not None), *(command or ())]
    number = int(words.pop(0)) if id and id.isdecimal() else None
    _require_one_choice(folder, number, every or corpus, gdb)
    permissions = permissions_of(again)
    with CampaignReader(folder) as store:
        mask = mask_of(store, show_secrets)
    if number is None:
        with masked_errors(mask):
            regression = operations.replay_all(folder, words, permissions, every, corpus)
        show_regression(masked_regression(mask, regression), every)
        raise typer.Exit(regression.exit_status)
    if gdb:
        if not (was_held := operations.debug(folder, number, words, permissions)):
            console().print("Not reproduced: the server neither crashed nor hung.")
        raise typer.Exit(was_held)
    with masked_errors(mask):
        finding, replayed = operations.replay(folder, number, words, permissions)
    show_replay(*masked_replay(mask, finding, replayed))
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
