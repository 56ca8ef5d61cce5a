"""`report` and `export`: a campaign as a page, or in another tool's format."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from backtalk._commands.status import Overview
from backtalk._model.errors import SetupError
from backtalk._report.destination import require_unused_folder, save
from backtalk._report.exports import FILE_FORMATS, FOLDER_FORMATS
from backtalk._report.masked_reader import MaskedReader
from backtalk._report.source_files import require_root, usual_root

STANDARD_OUTPUT = Path("-")
FORMATS = ", ".join([*FILE_FORMATS, *FOLDER_FORMATS])

_Fields = dict[str, str]


def report(
    folder: Path,
    output: Path,
    source_root: Path | None,
    show_secrets: bool,
    fields_of: Callable[[Overview], tuple[_Fields, _Fields]],
) -> None:
    """`fields_of` words the campaign's figures and its search, as the terminal shows them."""
    # Its libraries take a second to load, which `export` should not pay.
    from backtalk._report.html import as_page

    require_root(source_root)
    with MaskedReader(folder, show_secrets) as store:
        page = as_page(store, *fields_of(Overview.of(store)), source_root)
    _deliver(page.encode(), output, folder)


def export(
    folder: Path, format: str, output: Path, source_root: Path | None, show_secrets: bool
) -> None:
    name = format.lower()
    if name not in FILE_FORMATS and name not in FOLDER_FORMATS:
        raise SetupError(f"There is no format named {format!r}.", f"Give one of: {FORMATS}.")
    # A folder's files are for replaying, so they are never masked.
    with MaskedReader(folder, show_secrets or name in FOLDER_FORMATS) as store:
        if name in FILE_FORMATS:
            _deliver(FILE_FORMATS[name](store, source_root or usual_root()), output, folder)
            return
        if output == STANDARD_OUTPUT:
            raise SetupError(f"The format {name} is a folder.", "Give -o a new or empty folder.")
        require_unused_folder(output, folder)
        FOLDER_FORMATS[name](store, output)


def _deliver(content: bytes, path: Path, campaign: Path) -> None:
    if path != STANDARD_OUTPUT:
        save(content, path, campaign)
        return
    # On a closed pipe Typer would exit with 1, which claims a finding.
    with suppress(BrokenPipeError), open(os.dup(sys.stdout.fileno()), "wb") as out:
        out.write(content)
