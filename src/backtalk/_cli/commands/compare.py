"""`backtalk compare`."""

import os
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from backtalk._cli.options import ConfigFile, Json, duration_in, with_option_groups
from backtalk._cli.views import compare as compare_views
from backtalk._cli.views import status
from backtalk._cli.views.console import show_notice
from backtalk._commands import compare as comparing
from backtalk._commands.compare import Configuration
from backtalk._commands.config import Config
from backtalk._commands.coverage import require_writable
from backtalk._commands.options import Options
from backtalk._model.errors import SetupError
from backtalk._model.events import Notice
from backtalk._model.settings.options import SEARCH, TARGET, Given
from backtalk._model.settings.search import Method
from backtalk._model.settings.target import Target

_PLOT_KINDS = ".png", ".svg", ".pdf"


def _option(metavar: str, help: str, *flags: str, **more: Any) -> object:  # noqa: ANN401
    return typer.Option(*flags, metavar=metavar, help=help, **more)


_Folder = Annotated[Path, typer.Argument(metavar="DIR", help="Where the trials are kept.")]
_RUN = _option(
    "NAME[=OPTIONS]",
    "A configuration to run: a method, or a name with options of `fuzz`; repeatable.",
)
_ADD = _option("NAME=FOLDER", "Take in a campaign or AFLNet's output as a trial; repeatable.")
_TRIALS = _option("N", "How many trials each --run is to have.", min=1, max=10_000)
_TIME = _option(
    "T",
    "How long a trial is, and where longer ones are read. Default: 60s; without --run, the"
    " shortest trial's length.",
    "--time",
    parser=duration_in,
)
_COVERAGE = _option("CMD", "A coverage build: its program, or its whole command line in quotes.")
_UNTIL = _option("N", "End a trial early, once it has N findings.", min=1)
_JOBS = _option("N", "Run N trials at once, each on a core of its own.", "-j", "--jobs", min=1)
_BASELINE = _option("NAME", "What the others are tested against. Default: the first.")
_ONLY = _option("NAME", "Show only this configuration; repeatable.")
_PLOT = _option("FILE", f"Draw coverage over time, as {', '.join(_PLOT_KINDS)}.")


@with_option_groups
def compare(
    folder: _Folder,
    given: Annotated[Given, TARGET],
    run: Annotated[list[str] | None, _RUN] = None,
    add: Annotated[list[str] | None, _ADD] = None,
    trials: Annotated[int, _TRIALS] = 5,
    time: Annotated[float | None, _TIME] = None,
    coverage: Annotated[str | None, _COVERAGE] = None,
    until_findings: Annotated[int | None, _UNTIL] = None,
    jobs: Annotated[int, _JOBS] = 1,
    baseline: Annotated[str | None, _BASELINE] = None,
    only: Annotated[list[str] | None, _ONLY] = None,
    plot: Annotated[Path | None, _PLOT] = None,
    as_json: Json = False,
    config: ConfigFile = None,
) -> None:
    common = Options(given, Config.find(config))
    server = common.inputs.target
    if plot:
        _require_drawable(plot)
    plan = comparing.Plan(
        folder=folder,
        configurations=configurations_of(run or [], common),
        added=list(map(_added, add or ())),
        trials=trials,
        seconds=time,
        enough_findings=until_findings,
        jobs=jobs,
        server=server if server.command else None,
        coverage_build=None if coverage is None else _coverage_build(coverage, server),
        only=only or (),
        baseline=baseline or "",
    )
    comparison = comparing.compare(plan, show_notice)
    for remark in comparison.warnings:
        show_notice(Notice(remark, warning=True))
    if as_json:
        status.show_json(compare_views.as_json(comparison))
    else:
        compare_views.show(comparison)
    if plot:
        comparing.save_plot(comparison, plot, folder)


def _require_drawable(file: Path) -> None:
    if file.suffix.lower() not in _PLOT_KINDS:
        raise SetupError(f"Cannot draw {file}.", f"End its name with {' or '.join(_PLOT_KINDS)}.")
    require_writable(file)


def _words(text: str, flag: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise SetupError(f"Cannot read {flag} {text}: {error}.", "Quote as in a shell.") from None


def _added(text: str) -> tuple[str, Path]:
    name, _, path = text.partition("=")
    if not path:
        raise SetupError(f"--add {text} lacks a name or a folder.", "Write --add AFLNet=out-1.")
    return name, Path(path).expanduser()


def _coverage_build(text: str, server: Target) -> Target:
    if not (words := _words(text, "--coverage")):
        raise SetupError("--coverage is empty.", "Give it a coverage build's program.")
    program, *arguments = [text] if os.path.isfile(text) else words
    # A path on the command line is from here, wherever a config file has the server run.
    program = os.path.abspath(os.path.expanduser(program)) if "/" in program else program
    if "/" in program and not os.path.isfile(program):
        raise SetupError(f"There is no {program}.", "Give --coverage a coverage build's program.")
    return replace(server, command=(program, *(arguments or server.command[1:])))


def configurations_of(runs: list[str], common: Options) -> list[Configuration]:
    configurations: dict[str, Configuration] = {}
    for text in runs:
        name, is_spelt_out, written = (each.strip() for each in text.partition("="))
        if not is_spelt_out and name not in list(Method):
            raise SetupError(
                f"--run {text} is no method, and has no options.",
                f"Give one of {', '.join(Method)}, or a name with options, as in"
                " --run 'plain=--no-frontier'.",
            )
        written = written if is_spelt_out else f"--method {name}"
        options = replace(common, given=common.given | _parsed(name, written))
        if name in configurations:
            raise SetupError(f"--run gives {name} twice.", "Give each a name of its own.")
        configurations[name] = Configuration(name, written, options.inputs, options.search())
    return list(configurations.values())


def _parsed(name: str, written: str) -> Given:
    parsed, app = [], typer.Typer(add_completion=False)

    @app.command(add_help_option=False)
    @with_option_groups
    def _take(given: Annotated[Given, TARGET + SEARCH]) -> None:
        parsed.append(given)

    words = _words(written, f"--run {name}=")
    fix = "Give it options of `fuzz` for the search or the server; compare sets the others."
    try:
        typer.main.get_command(app).main(words, standalone_mode=False)
    except SetupError as error:
        raise replace(error, problem=f"In --run {name}: {error.problem}") from None
    except Exception as error:
        # Click's class is not named, as newer Typers have their own private copies.
        if not hasattr(error, "format_message"):
            raise
        raise SetupError(f"In --run {name}: {error.format_message()}", fix) from None
    if (command := parsed[0].get("command")) and "--" not in words:
        raise SetupError(f"In --run {name}, {command[0]} is no option.", fix)
    return parsed[0]
