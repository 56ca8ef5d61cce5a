"""The `backtalk` command and its help. It exits with 1 for a finding, and 2 for an error."""

import sys
import traceback
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from textwrap import wrap
from typing import Annotated, Any, TextIO

import typer
from rich.text import Text
from typer.core import TyperCommand, TyperGroup, TyperOption

from backtalk._cli.views.console import console
from backtalk._model.errors import SetupError
from backtalk._model.text import output_lines, printable, without_ci_commands

_WIDEST_FLAGS = 24
_Row = tuple[str, str]

_COULD_NOT_RUN = 2
# Each command's function in commands/, and its summary. So --help imports none of them.
_COMMANDS = {
    "demo": ("fuzz.demo", "Fuzz the bundled example server until its planted faults are found."),
    "build": ("build.build", "Run a build of C, C++, Go or Rust, and add coverage to it."),
    "check": ("fuzz.check", "Start the server, play the seeds, show each exchange, and diagnose."),
    "init": ("fuzz.init", "Check a server, and write what is learned into a new backtalk.toml."),
    "fuzz": ("fuzz.fuzz", "Run a campaign until Ctrl-C, --time or --execs, or go on with one."),
    "status": ("status.status", "Show a campaign's figures, whether it is running or not."),
    "findings": ("status.findings", "List a campaign's findings, whether it is running or not."),
    "replay": (
        "replay.replay",
        "Play a finding again. Exits with 1 if it reproduces, and 2 if that is unclear.",
    ),
    "explain": (
        "explain.explain",
        "Show which branches keep a campaign from more code, and what would help.",
    ),
    "report": (
        "report.report",
        "Write a campaign's findings, coverage and progress as one HTML file.",
    ),
    "export": (
        "report.export",
        "Write a campaign in another tool's format, whether it is running or not.",
    ),
    "corpus": (
        "corpus.corpus",
        "Write the fewest cases that keep a campaign's coverage, as transcripts to commit.",
    ),
    "record": (
        "seeds.record",
        "Stand between a real client and your server, and save each conversation.",
    ),
    "import": ("seeds.import_", "Write captures or other seeds as transcripts that you can edit."),
    "show": ("seeds.show", "Print the conversations in captures or other seeds."),
    "coverage": (
        "coverage.coverage",
        "Play a corpus on a coverage build, and show how much of the program it reaches.",
    ),
    "compare": (
        "compare.compare",
        "Run trials of several configurations for equal times, and test how they differ.",
    ),
    "aflnet": (
        "aflnet.aflnet",
        "Run AFLNet's command line, and leave its output layout in -o. With -i-, resume.",
    ),
}


def _row(option: TyperOption) -> _Row:
    flags, text = ", ".join(sorted(option.opts, key=len)), option.help or ""
    if option.secondary_opts:
        text += f" Opposite: {option.secondary_opts[0]}."
    if not option.is_flag:
        flags += f" {option.metavar or str(option.name).upper()}"
    if option.required:
        text += " Required."
    elif not (option.is_flag or option.default is None or "Default" in text):
        text += f" Default: {option.default}."
    return flags, text


def _write(formatter: Any, title: str, rows: list[_Row], width: int) -> None:  # noqa: ANN401
    """Click's own lists cut a command's summary short, and break flags at their hyphens."""
    formatter.write(f"\n{title}:\n")
    for name, text in rows:
        lines = wrap(text, max(20, formatter.width - width - 4), break_on_hyphens=False) or [""]
        for number, line in enumerate(lines):
            formatter.write(f"  {'' if number else name:<{width}}  {line}\n")


class _Command(TyperCommand):
    # Click's classes are not named, as newer Typers have their own private copies.
    def collect_usage_pieces(self, ctx: Any) -> list[str]:  # noqa: ANN401
        arguments = [each for each in self.get_params(ctx) if not isinstance(each, TyperOption)]
        names = [(each.metavar or str(each.name).upper(), each.required) for each in arguments]
        return ["[OPTIONS]", *(name if required else f"[{name}]" for name, required in names)]

    def format_options(self, ctx: Any, formatter: Any) -> None:  # noqa: ANN401
        sections = defaultdict[str, list[_Row]](list, {"Arguments": [], "Options": []})
        for each in self.get_params(ctx):
            if not isinstance(each, TyperOption):
                sections["Arguments"].append((each.metavar or "", getattr(each, "help", "") or ""))
            elif not each.hidden:
                sections[each.rich_help_panel or "Options"].append(_row(each))
        for title, rows in sections.items():
            if rows:
                _write(formatter, title, rows, _WIDEST_FLAGS)


class _Commands(Mapping[str, Any]):
    """Each is imported only when it is wanted, as importing all takes most of a second."""

    def __getitem__(self, name: str) -> Any:  # noqa: ANN401
        place, summary = _COMMANDS[name]
        file, function = place.split(".")
        module = import_module(f"backtalk._cli.commands.{file}")
        app = typer.Typer(add_completion=False, rich_markup_mode=None)
        parsing = getattr(module, "PARSING", None)
        declare = app.command(name, cls=_Command, help=summary, context_settings=parsing)
        declare(getattr(module, function))
        return typer.main.get_command(app)

    def __iter__(self) -> Iterator[str]:
        return iter(_COMMANDS)

    def __len__(self) -> int:
        return len(_COMMANDS)


class _Backtalk(TyperGroup):
    def __init__(self, **settings: Any) -> None:  # noqa: ANN401
        super().__init__(**settings)
        self.commands = _Commands()  # type: ignore[assignment]

    def format_commands(self, ctx: Any, formatter: Any) -> None:  # noqa: ANN401
        rows = [(name, summary) for name, (_, summary) in _COMMANDS.items()]
        _write(formatter, "Commands", rows, max(map(len, _COMMANDS)))


app = typer.Typer(
    cls=_Backtalk,
    rich_markup_mode=None,
    help="A stateful, coverage-guided fuzzer for network servers.",
    epilog="Exit status: 0 nothing found, 1 a finding, 2 could not run.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"backtalk {version('backtalk')}")
        raise typer.Exit


@app.callback()
def _common(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def _show_error(error: SetupError) -> None:
    err = console(stderr=True)
    err.print(Text.assemble(("error: ", "bold red"), printable(error.problem)))
    if lines := output_lines(error.server_output, 20):
        err.print("The server's output:\n" + "\n".join(f"  {line}" for line in lines))
    err.print(Text.assemble(("fix: ", "bold"), printable(error.fix)))


def _guard(stream: TextIO) -> None:
    """Defuse lines that CI would take for commands. Only here is it known where a line begins."""
    write = stream.write
    stream.write = lambda text: write(without_ci_commands(text))  # type: ignore[method-assign]


def main() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        _guard(stream)
    try:
        app(prog_name="backtalk")
    except Exception as error:
        # Python's own status for an exception, 1, would claim a finding.
        with suppress(OSError):
            if isinstance(error, SetupError):
                _show_error(error)
            elif isinstance(error, OSError):
                _show_error(SetupError(f"{error}.", "Put that right, and run the command again."))
            else:
                traceback.print_exc()
                print("error: This is a fault in backtalk itself.", file=sys.stderr)
        sys.exit(_COULD_NOT_RUN)
