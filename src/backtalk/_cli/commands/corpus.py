"""`backtalk corpus`."""

import os
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from backtalk._cli.options import PERMISSIONS_AGAIN, with_option_groups
from backtalk._cli.views.console import console, notice_text
from backtalk._cli.views.live import following
from backtalk._commands.corpus import CorpusSummary, write_corpus
from backtalk._commands.options import Options
from backtalk._model.events import Notice
from backtalk._model.settings.options import Given
from backtalk._model.text import counted, printable

_Words = Annotated[
    list[str],
    typer.Argument(
        metavar="DIR... [-- SERVER]",
        help="The campaigns' folders. The cases are played on the first one's server, or on the"
        " command after `--`.",
    ),
]
_Output = Annotated[
    Path,
    typer.Option("-o", "--output", metavar="FOLDER", help="A new corpus, or one to update."),
]


@with_option_groups
def corpus(
    words: _Words, given: Annotated[Given, PERMISSIONS_AGAIN], output: _Output = Path("corpus")
) -> None:
    count = _number_of_folders(words)
    folders, permissions = list(map(Path, words[:count])), Options(given).permissions()
    with following(f"a corpus in {output}", "Ctrl-C stops") as observer:
        summary = write_corpus(folders, output, words[count:], permissions, observer)
    _show(summary, output)


def _number_of_folders(words: list[str]) -> int:
    if "--" in sys.argv:  # Typer drops it
        after = len(sys.argv) - 1 - sys.argv.index("--")
        if after < len(words):
            return len(words) - after
    return next((n for n, word in enumerate(words) if n and _is_program(word)), len(words))


def _is_program(word: str) -> bool:
    return not os.path.isdir(word) and bool(shutil.which(word))


def _show(summary: CorpusSummary, output: Path) -> None:
    out, reached = console(), counted(summary.states, "state")
    if summary.edges:
        reached = f"{counted(summary.edges, 'edge')} and {reached}"
        reached += f" (the campaign had {counted(summary.campaign_edges, 'edge')})"
    out.print(f"Kept {summary.kept:,} of {counted(summary.considered, 'case')}: {reached}.")
    if summary.findings:
        out.print(f"Beside them: {counted(summary.findings, 'case')} of findings.")
    changes = f"{counted(summary.added, 'file')} added, {summary.removed:,} removed"
    out.print(printable(f"{output}: {changes}."))
    if summary.with_credentials:
        text = f"There are credentials in {counted(summary.with_credentials, 'file')}."
        advice = "Commit the corpus only if they are those of a throw-away account."
        console(stderr=True).print(notice_text(Notice(f"{text} {advice}", warning=True)))
