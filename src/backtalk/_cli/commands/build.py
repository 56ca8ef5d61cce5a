"""`backtalk build`."""

import signal
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from backtalk._cli.toolchains.environment import build_environment
from backtalk._cli.toolchains.wrapper import MARKER
from backtalk._cli.views.console import show_notice
from backtalk._model.errors import SetupError
from backtalk._model.events import Notice

PARSING = {"allow_interspersed_args": False}

_NO_COVERAGE = (
    "Nothing was compiled with coverage. The usual causes:",
    "If all was up to date, clean the tree first, as with `make clean`.",
    "If the folder was configured before, it keeps its compiler. Run configure, cmake or meson"
    " under `backtalk build` too, in a new folder.",
    "If the Makefile sets CC, override it: `backtalk build -- make CC=backtalk-cc`.",
)


def build(
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="The build, such as `make`.")
    ],
    asan: Annotated[bool, typer.Option("--asan", help="Add AddressSanitizer too.")] = False,
    cover: Annotated[
        list[str] | None,
        typer.Option(
            "--cover",
            metavar="PATTERN",
            help="Also cover these packages of Go's standard library, such as 'encoding/*'."
            " Repeatable.",
        ),
    ] = None,
) -> None:
    with TemporaryDirectory(prefix="backtalk-build-") as scratch:
        marker = Path(scratch, ".compiled")
        environment = build_environment(Path(scratch), asan, cover or ()) | {MARKER: str(marker)}
        status = _run(command, environment)
        if status == 0 and not marker.exists():
            show_notice(Notice(_NO_COVERAGE[0], warning=True))
            for cause in _NO_COVERAGE[1:]:
                show_notice(Notice(cause))
    raise typer.Exit(status if status >= 0 else 128 - status)


def _run(command: list[str], environment: dict[str, str]) -> int:
    try:
        # An outer make passes its job server down as open files.
        process = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        raise SetupError(
            f"Cannot run {command[0]}: {error.strerror}.",
            "Give a program and its arguments. Put variables before `backtalk`, and run several"
            " commands as `backtalk build -- sh -c './configure && make'`.",
        ) from None
    # Ctrl-C reaches the build too, which may need time to remove half-written files.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda number, _: process.send_signal(number))
    return process.wait()
