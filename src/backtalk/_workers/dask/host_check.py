"""Whether a host has what the coordinator's has: backtalk, the server, and the means to run it."""

import hashlib
import os
import shutil
import socket
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from backtalk._campaign.jobs.inspect_server import GreetingJob
from backtalk._model.errors import SetupError
from backtalk._model.settings.target import Target
from backtalk._model.settings.workers import Command
from backtalk._workers.dask import host
from backtalk._workers.process import run_job

_SAME_BACKTALK = "Install the same backtalk as here into its Python, and restart that Dask worker."
_SAME_PATHS = "Copy or mount it there, at the same path as here."
_SANITIZER_VARIABLES = "ASAN_OPTIONS", "LSAN_OPTIONS", "MSAN_OPTIONS", "UBSAN_OPTIONS"
_COMPARED_VARIABLES = *_SANITIZER_VARIABLES, "LD_PRELOAD", "AFL_PRELOAD"


def identify() -> tuple[str, str]:
    """This host's name, and its backtalk. Other versions call this, so it must stay as it is."""
    return socket.gethostname(), _own_version()


def not_importable(error: ImportError) -> SetupError:
    problems = {
        "backtalk": "It has no backtalk.",
        __package__: "It has another version of backtalk.",
    }
    problem = problems.get(error.name or "", f"Its backtalk cannot be imported: {error}.")
    return SetupError(problem, _SAME_BACKTALK)


def require_same_version(theirs: str) -> None:
    if theirs != (ours := _own_version()):
        raise SetupError(f"It has backtalk {theirs}, and this is {ours}.", _SAME_BACKTALK)


@cache
def _own_version() -> str:
    """The version with a digest of the source, because different commits share a version number."""
    digest = hashlib.sha256()
    for file in sorted(Path(__file__).parents[2].rglob("*.py")):
        digest.update(file.read_bytes())
    try:
        number = version("backtalk")
    except PackageNotFoundError:
        number = "of no version"
    return f"{number} (source {digest.hexdigest()[:8]})"


@dataclass(frozen=True)
class Inventory:
    programs: dict[str, str]
    """The SHA-256 of each, by its name in the command."""
    other_files: dict[str, str]
    """Likewise, for the arguments that name a file."""
    variables: dict[str, str]

    def doubts_about(self, other: "Inventory") -> list[str]:
        """The names of the files and variables that differ. Raises if a program differs."""
        for name, digest in self.programs.items():
            if other.programs[name] != digest:
                raise SetupError(
                    f"Its {name} is another build: the SHA-256 begins {other.programs[name][:12]}"
                    f" there, and {digest[:12]} here.",
                    "Copy the same binary to every host.",
                )
        ours, theirs = self.other_files | self.variables, other.other_files | other.variables
        return [name for name, value in ours.items() if theirs.get(name) != value]


def inventory(target: Target, builds: Sequence[Command]) -> Inventory:
    if not os.path.isdir(target.directory):
        raise SetupError(f"It lacks the working directory {target.directory}.", _SAME_PATHS)
    for folder in target.data:
        if not os.path.isdir(folder):
            raise SetupError(f"It lacks the folder of --data {folder}.", _SAME_PATHS)
    programs, others = {}, {}
    for program, *arguments in (target.command, *builds):
        path = target.directory / program if "/" in program else shutil.which(program)
        if not (digest := path and _digest(Path(path))):
            raise SetupError(
                f"It has no readable {path}." if path else f"It has no {program} on its PATH.",
                _SAME_PATHS,
            )
        programs[program] = digest
        for name in (argument.rpartition("=")[2] for argument in arguments):
            if digest := _digest(target.directory / name):
                others[name] = digest
    return Inventory(programs, others, {name: os.getenv(name, "") for name in _COMPARED_VARIABLES})


def _digest(path: Path) -> str:
    """The file's SHA-256. Empty if it is not a readable file."""
    try:
        return _digest_as_of(path, path.stat().st_ctime_ns) if path.is_file() else ""
    except OSError:
        return ""


@lru_cache(64)
def _digest_as_of(path: Path, changed_ns: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def try_out(
    key: Hashable, target: Target, builds: Sequence[Command], wanted: Inventory, leave_out: Path
) -> list[str]:
    """Start the server once, so that a host's own troubles are told from the campaign's.

    Returns what differs here, but does not rule this host out.
    """
    host.evict(key)
    doubts = wanted.doubts_about(inventory(target, builds))
    run_job(target, GreetingJob(), lambda event: None, leave_out=leave_out)
    return doubts
