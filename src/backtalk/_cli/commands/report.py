"""`backtalk report` and `export`."""

from pathlib import Path
from typing import Annotated

import typer

from backtalk._cli.options import Folder, ShowSecrets, SourceRoot
from backtalk._cli.views.console import console, status_fields
from backtalk._cli.views.status import search_fields
from backtalk._commands import report as reporting
from backtalk._commands.report import FORMATS, STANDARD_OUTPUT
from backtalk._model.text import printable

_Page = Annotated[
    Path | None,
    typer.Option("-o", "--output", metavar="FILE", help="- prints it. Default: DIR/report.html."),
]
_Format = Annotated[str, typer.Option("--format", metavar="NAME", help=f"One of {FORMATS}.")]
_Destination = Annotated[
    Path | None,
    typer.Option("-o", "--output", metavar="PATH", help="Where to write. Default: print it."),
]
_SarifRoot = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        help="What sarif's paths are relative to. Default: the checkout that you are in.",
    ),
]


def report(
    folder: Folder,
    output: _Page = None,
    source_root: SourceRoot = None,
    show_secrets: ShowSecrets = False,
) -> None:
    output = output or folder / "report.html"
    reporting.report(
        folder,
        output,
        source_root,
        show_secrets,
        lambda each: (status_fields(each.status), search_fields(each)),
    )
    _tell_written(output)


def export(
    folder: Folder,
    format: _Format,
    output: _Destination = None,
    source_root: _SarifRoot = None,
    show_secrets: ShowSecrets = False,
) -> None:
    output = output or STANDARD_OUTPUT
    reporting.export(folder, format, output, source_root, show_secrets)
    _tell_written(output)


def _tell_written(path: Path) -> None:
    if path != STANDARD_OUTPUT:
        console(stderr=True).print(f"Wrote {printable(str(path))}.")
