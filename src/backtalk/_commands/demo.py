"""Fuzzing the bundled example server, exactly as a user's would be."""

from itertools import count
from pathlib import Path

from backtalk._commands.operations import Observer, fuzz
from backtalk._commands.prepare import Inputs
from backtalk._model.settings.target import Limits, Target
from backtalk._native import installed_file

PLANTED_FAULTS = 3
"""Only says when to stop."""


def unused_folder() -> Path:
    names = (Path("backtalk-demo" + (f"-{n}" if n > 1 else "")) for n in count(1))
    return next(path for path in names if not path.exists())


def demo(
    folder: Path, seconds: float, random_seed: int | None, sandbox: bool, observer: Observer
) -> None:
    server = installed_file("notes-server")
    target = Target(
        command=(str(server),), directory=server.parent, protocol="lines", sandbox=sandbox
    )
    limits = Limits(seconds=seconds, findings=PLANTED_FAULTS)
    fuzz(Inputs(target, installed_file("notes-seeds")), folder, limits, random_seed, observer)
