"""`demo`: fuzzing the bundled example server, exactly as a user's would be."""

from itertools import count
from pathlib import Path

from backtalk._commands.fuzz import fuzz
from backtalk._commands.observer import Observer
from backtalk._model.settings.target import Inputs, Limits, Target
from backtalk._native import installed_file

PLANTED_FAULTS = 3
"""The demo stops once it has this many findings."""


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
    fuzz(Inputs(target, (installed_file("notes-seeds"),)), folder, limits, random_seed, observer)
