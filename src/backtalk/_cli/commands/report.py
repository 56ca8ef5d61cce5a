"""The `report` and `export` commands."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from backtalk._cli.options import common
from backtalk._cli.views.console import console, status_fields
from backtalk._cli.views.status import search_fields
from backtalk._model.errors import SetupError
from backtalk._model.text import printable
from backtalk._report.destination import require_unused_folder, save
from backtalk._report.exports import FILE_FORMATS, FOLDER_FORMATS
from backtalk._report.masked_reader import MaskedReader
from backtalk._report.sarif import usual_root

_STANDARD_OUTPUT = Path("-")
_FORMATS = ", ".join([*FILE_FORMATS, *FOLDER_FORMATS])

_Page = Annotated[
    Path | None,
    typer.Option("-o", "--output", metavar="FILE", help="- prints it. Default: DIR/report.html."),
]
_Format = Annotated[str, typer.Option("--format", metavar="NAME", help=f"One of {_FORMATS}.")]
_Destination = Annotated[
    Path | None,
    typer.Option("-o", "--output", metavar="PATH", help="Where to write. Default: print it."),
]
_SourceRoot = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        help="What sarif's paths are relative to. Default: the checkout that you are in.",
    ),
]


def report(
    folder: common.Folder, output: _Page = None, show_secrets: common.ShowSecrets = False
) -> None:
    """Write a campaign's findings, state machine and progress as one HTML file."""
    # Its libraries take a second to load, which no other command should pay.
    from backtalk._report.html import as_page

    with MaskedReader(folder, show_secrets) as store:
        page = as_page(store, status_fields(store.status()), search_fields(store))
    _deliver(page.encode(), output or folder / "report.html", folder)


def export(
    folder: common.Folder,
    format: _Format,
    output: _Destination = None,
    source_root: _SourceRoot = None,
    show_secrets: common.ShowSecrets = False,
) -> None:
    """Write a campaign in another tool's format, whether it is running or not."""
    name, output = format.lower(), output or _STANDARD_OUTPUT
    if name not in FILE_FORMATS and name not in FOLDER_FORMATS:
        raise SetupError(f"There is no format named {format!r}.", f"Give one of: {_FORMATS}.")
    # A folder's files are for replaying, as transcripts are.
    with MaskedReader(folder, show_secrets or name in FOLDER_FORMATS) as store:
        if name in FILE_FORMATS:
            _deliver(FILE_FORMATS[name](store, source_root or usual_root()), output, folder)
            return
        if output == _STANDARD_OUTPUT:
            raise SetupError(f"The format {name} is a folder.", "Give -o a new or empty folder.")
        require_unused_folder(output, folder)
        FOLDER_FORMATS[name](store, output)
    _tell_written(output)


def _deliver(content: bytes, path: Path, campaign: Path) -> None:
    if path != _STANDARD_OUTPUT:
        save(content, path, campaign)
        _tell_written(path)
        return
    # On a closed pipe Typer would exit with 1, which claims a finding.
    with suppress(BrokenPipeError), open(os.dup(sys.stdout.fileno()), "wb") as out:
        out.write(content)


def _tell_written(path: Path) -> None:
    console(stderr=True).print(f"Wrote {printable(str(path))}.")
