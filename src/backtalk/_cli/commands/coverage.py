"""`backtalk coverage`."""

import os
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

from backtalk._cli.options import ConfigFile, Json, with_option_groups
from backtalk._cli.views import status
from backtalk._cli.views.console import console, show_notice
from backtalk._commands import coverage as measuring
from backtalk._commands.config import Config
from backtalk._commands.coverage import SourceCoverage
from backtalk._commands.options import Options
from backtalk._model.errors import SetupError
from backtalk._model.settings.options import TARGET, Given
from backtalk._model.text import counted, printable

_USUAL_STEPS = 10
_Source = Annotated[
    Path, typer.Argument(metavar="DIR", help="A campaign's folder, or a folder of seeds.")
]
_Lcov = Annotated[Path | None, typer.Option(metavar="FILE", help="Write an lcov tracefile.")]
_Csv = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Write coverage over time, as ProFuzzBench does."),
]
_Steps = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        min=1,
        max=1000,
        help=f"Measure over time, in N equal steps. Default with --csv: {_USUAL_STEPS}.",
    ),
]
_Unreached = Annotated[
    int, typer.Option(metavar="N", min=0, help="List the N largest functions never reached.")
]


@with_option_groups
def coverage(
    source: _Source,
    given: Annotated[Given, TARGET],
    as_json: Json = False,
    lcov: _Lcov = None,
    csv: _Csv = None,
    steps: _Steps = None,
    unreached: _Unreached = 10,
    config: ConfigFile = None,
) -> None:
    if "seeds" in given:
        raise SetupError("coverage takes no -i.", "Give the folder of seeds as DIR.")
    for file in filter(None, (lcov, csv)):
        measuring.require_writable(file)
    options = Options(given, Config.find(config))
    corpus = measuring.load_corpus(
        source, options.inputs, show_notice, options.target_permissions()
    )
    result = measuring.measure(corpus, steps or (_USUAL_STEPS if csv else 0), show_notice)
    measuring.save_files(result, source, lcov, csv)
    if as_json:
        status.show_json(measuring.as_json(result))
        return
    _show_totals(result)
    if steps:
        _show_series(result)
    _show_unreached(result, unreached)


def _table(*headings: str) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, justify="right" if heading else "left")
    return table


def _show_totals(result: SourceCoverage) -> None:
    cases, files = counted(result.series[-1].cases, "case"), counted(len(result.files), "file")
    console().print(f"Played {cases} on a program of {files}, counted by {result.tool}.\n")
    table = _table("", "covered", "total", "share")
    for name, share in result.named(result.totals).items():
        table.add_row(name, f"{share.covered:,}", f"{share.total:,}", f"{share.percent:.2f}%")
    console().print(table)


def _show_series(result: SourceCoverage) -> None:
    table = _table("seconds", "cases", *result.named(result.totals))
    for time_s, cases, totals in result.series:
        table.add_row(f"{time_s:,.1f}", f"{cases:,}", *(f"{each.covered:,}" for each in totals))
    console().print()
    console().print(table)


def _show_unreached(result: SourceCoverage, most: int) -> None:
    if not (missed := result.unreached()[:most]):
        return
    out = console()
    out.print(f"\nThe largest functions never reached, in {result.parts_name}:")
    root = os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path, _ in missed])
    width = max(len(function.name) for _, function in missed)
    for path, function in missed:
        place = os.path.relpath(path, root) + f":{function.line}" * bool(function.line)
        out.print(printable(f"{function.parts.total:>7,}  {function.name:<{width}}  {place}"))
