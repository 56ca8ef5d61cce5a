"""Noticing that the server's code has changed on disk since it was first started."""

import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from backtalk._model.errors import SetupError
from backtalk._model.settings.target import Target
from backtalk._native import installed_file

_MAPPED_CODE = re.compile(rb"^\S+ ..x. \S+ \S+ \d+ +(/.*?)(?: \(deleted\))?$", re.M)
_SCRIPT_SUFFIXES = frozenset({".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php", ".lua"})
_OTHER_SUFFIXES = frozenset({".sh", ".jar", ".so", ".dll"})
# The system's updates replace files whole, and must not end a long campaign.
_SYSTEM_FOLDERS = ("/usr/lib/", "/usr/lib64/", "/lib/", "/lib64/")
_MAX_FOLDERS, _MAX_SOURCES = 50, 300


class Rebuilt(SetupError):
    """The server's code has changed on disk, so no new worker would fare better."""


class Build:
    """The sandbox's copies are left out: no rebuild reaches them."""

    def __init__(self, target: Target, packages: Iterable[Path] = ()) -> None:
        """This runs nothing, as the user's own process makes one from a stored command too."""
        self._target = target
        self._began_ns = time.time_ns()
        self._versions: dict[str, tuple[int, int] | None] = {}
        self._add(_named_code(target, packages))

    def add_loaded(self, processes: Iterable[int]) -> None:
        """Watch the programs, libraries and plug-ins that these processes have loaded."""
        own_folder = str(installed_file("").resolve())
        for process in processes:
            with suppress(OSError):
                maps = Path(f"/proc/{process}/maps").read_bytes()
                paths = map(os.fsdecode, _MAPPED_CODE.findall(maps))
                self._add(p for p in paths if not p.startswith((own_folder, *_SYSTEM_FOLDERS)))

    def check(self) -> None:
        """Raises Rebuilt if any of it has changed."""
        for path, version in self._versions.items():
            if _version_of(path) != version:
                raise Rebuilt(
                    f"The server was rebuilt while backtalk ran it: {path} has changed.",
                    "Nothing that the new build did has been counted. When it is ready, run"
                    " backtalk again: a campaign is saved, and goes on with --resume.",
                )

    def _add(self, paths: Iterable[str]) -> None:
        for path in set(paths) - self._versions.keys():
            with suppress(OSError):
                if self._is_out_of_reach(path):
                    self._versions[path] = _version_of(path)

    def _is_out_of_reach(self, path: str) -> bool:
        """Whether a change to this file cannot be the server's own doing."""
        if self._target.sandbox:
            return bool(os.statvfs(path).f_flag & os.ST_RDONLY)
        return os.stat(path).st_ctime_ns < self._began_ns  # and not code that it has unpacked


def _version_of(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _named_code(target: Target, packages: Iterable[Path]) -> Iterator[str]:
    """The program, the code among its arguments, and the modules of its script or package."""
    program, *arguments = target.command
    yield str(target.directory / (program if "/" in program else shutil.which(program) or program))
    for path in (target.directory / each for each in arguments):
        is_script = path.suffix in _SCRIPT_SUFFIXES
        is_code = is_script or path.suffix in _OTHER_SUFFIXES or os.access(path, os.X_OK)
        if is_code and os.path.isfile(path):
            yield str(path)
            if is_script:
                yield from islice(_sources_in(path.parent, path.suffix), _MAX_SOURCES)
    for path in packages:
        yield from islice(_sources_in(path, ".py"), _MAX_SOURCES) if path.is_dir() else [str(path)]


def _sources_in(top: Path, suffix: str) -> Iterator[str]:
    for folder, below, names in islice(os.walk(top), _MAX_FOLDERS):
        below[:] = sorted(n for n in below if not n.startswith((".", "node_modules", "venv")))
        yield from (os.path.join(folder, name) for name in names if name.endswith(suffix))
