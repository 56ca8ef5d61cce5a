"""The options of `fuzz` that say where a campaign goes, how long it runs, and on how many cores."""

import os
import shlex
from dataclasses import dataclass
from typing import Annotated

import typer

from backtalk._cli.options import common
from backtalk._model.errors import SetupError
from backtalk._model.settings.search import Method
from backtalk._model.settings.target import Limits
from backtalk._model.settings.workers import AUTO_JOBS, WorkerSettings

_WORKERS = "Several workers"
JOBS_WANTED = 'a number of workers from 1 up, or "auto"'


def parse_jobs(value: object) -> int:
    text = str(value).strip().lower()
    if text == "auto":
        return AUTO_JOBS
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise typer.BadParameter(f"{value!r} is not {JOBS_WANTED}.")
    return int(text)


_JOBS = typer.Option(
    "-j",
    "--jobs",
    parser=parse_jobs,
    metavar="N|auto",
    help="Run N workers, or one on each core.",
    rich_help_panel=_WORKERS,
)
_ALSO_BUILD = typer.Option(
    metavar="PROGRAM",
    help="One worker checks every new case on this build, say with ASan, and fuzzes it too."
    " In quotes, a whole command.",
    rich_help_panel=_WORKERS,
)
_ALSO_METHOD = typer.Option(
    metavar="NAME",
    help="One worker runs this method.",
    case_sensitive=False,
    rich_help_panel=_WORKERS,
)


@dataclass(frozen=True, kw_only=True)
class CampaignOptions:
    output: common.Output = None
    time: common.Time = None
    execs: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Stop after N test cases.")
    ] = None
    stop_on_finding: Annotated[
        bool | None, typer.Option("--stop-on-finding", help="Stop at the first new finding.")
    ] = None
    seed: common.RandomSeed = None
    jobs: Annotated[int | None, _JOBS] = None
    also_build: Annotated[list[str] | None, _ALSO_BUILD] = None
    also_method: Annotated[list[Method] | None, _ALSO_METHOD] = None

    @property
    def limits(self) -> Limits:
        findings = 1 if self.stop_on_finding else None
        return Limits(seconds=self.time, execs=self.execs, findings=findings)

    @property
    def workers(self) -> WorkerSettings:
        builds = tuple(map(_command, self.also_build or ()))
        return WorkerSettings(jobs=self.jobs, builds=builds, methods=tuple(self.also_method or ()))


def _command(text: str) -> tuple[str, ...]:
    try:
        words = [text] if os.path.isfile(text) else shlex.split(text)
    except ValueError:
        words = []
    if not (words and words[0]):
        raise SetupError(
            f"--also-build {text!r} is not a program or a command.",
            "Write it as you would in a shell: ./server-asan, or './server-asan -c test.conf'.",
        )
    return tuple(words)
