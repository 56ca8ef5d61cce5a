"""Finding the source files that a campaign names, and showing only those that it may.

A folder may come from someone else, and name any file of this machine. So a report shows a file
only if the user names its folder, or the campaign proves by a digest that it has seen the file.
"""

import hashlib
import json
import os
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePosixPath

import msgspec

from backtalk._model.errors import SetupError
from backtalk._model.events import Finding
from backtalk._model.text import printable
from backtalk._store.files import require_plain_file, write_file

# Outside a checkout, the root may be a whole home folder.
_MOST_FOLDERS = 20_000
_MOST_BYTES = 16 << 20
_LINE_CHARACTERS = 300
_HEAD_LINES = 6
_NOTED = "sources.json"
_SUFFIXES = {
    *(".c", ".h", ".cc", ".cpp", ".cxx", ".c++", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".ipp"),
    *(".l", ".y", ".rs", ".go", ".zig", ".py", ".js", ".mjs", ".cjs", ".ts", ".java", ".kt"),
}

Functions = Collection[tuple[str, int]]
"""The names and first lines of those in a file, which tell it from others of its name."""
SeenFiles = dict[str, tuple[str, str]]
"""For each path that a compiler recorded, where the file was found, and its SHA-256."""


def usual_root() -> Path:
    """The top of the git checkout around the current folder, or else that folder."""
    here = Path.cwd()
    return next((each for each in (here, *here.parents) if os.path.exists(each / ".git")), here)


class Checkout:
    """Finds below a folder the files that a stack names."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def path_of(self, recorded: str, functions: Functions = ()) -> PurePosixPath | None:
        """`recorded` is as the compiler saw it, perhaps in another folder or another machine."""
        if not recorded or "\0" in recorded:
            return None
        path = PurePosixPath(os.path.normpath(recorded))
        for spelling in (os.path.abspath(self._root), os.path.realpath(self._root)):
            if path.is_relative_to(spelling):
                return path.relative_to(spelling)
        parts = tuple(part for part in path.parts if part not in (path.anchor, ".."))
        for start in range(len(parts)):
            if os.path.isfile(self._root.joinpath(*parts[start:])):
                return PurePosixPath(*parts[start:])
        if path.is_absolute():
            return None
        # A recursive make records paths from the folder that it was in.
        fitting = [each for each in self._by_name[path.name] if each.parts[-len(parts) :] == parts]
        if len(fitting) > 1:
            scores = {each: _defined_in(self._root / each, functions) for each in fitting}
            fitting = [each for each in fitting if scores[each] == max(scores.values())]
        return fitting[0] if len(fitting) == 1 else None

    @cached_property
    def _by_name(self) -> dict[str, list[PurePosixPath]]:
        paths = defaultdict(list)
        for folder, folders, names in islice(os.walk(self._root), _MOST_FOLDERS):
            folders[:] = [name for name in folders if not name.startswith(".")]
            below = PurePosixPath(os.path.relpath(folder, self._root))
            for name in names:
                paths[name].append(below / name)
        return paths


def _defined_in(path: Path, functions: Functions) -> int:
    lines = ((functions and _read(path)) or b"").decode(errors="replace").split("\n")
    heads = ((name, lines[max(0, line - _HEAD_LINES) : line]) for name, line in functions)
    return sum(name in "".join(head) for name, head in heads)


def require_root(root: Path | None) -> None:
    if root and not os.path.isdir(root):
        raise SetupError(f"There is no folder {root}.", "Give --source-root the source's folder.")


def look_up(recorded: Mapping[str, Functions], root: Path) -> SeenFiles:
    """Below `root`, and nowhere else."""
    checkout = Checkout(root)
    return _digests({n: _below(root, checkout.path_of(n, own)) for n, own in recorded.items()})


def where_compiled(recorded: Iterable[str], directory: Path) -> SeenFiles:
    """Only for paths from a server that this user is running, in `directory`."""
    return _digests({name: directory / name for name in recorded})


def _digests(paths: Mapping[str, Path | None]) -> SeenFiles:
    return {
        name: (str(path), hashlib.sha256(content).hexdigest())
        for name, path in paths.items()
        if path and (content := _read(path)) is not None
    }


def _below(root: Path, relative: PurePosixPath | None) -> Path | None:
    path = Path(os.path.realpath(root / (relative or "")))
    return path if path.is_relative_to(os.path.realpath(root)) else None


def _read(path: Path) -> bytes | None:
    with suppress(OSError, ValueError):
        real = Path(os.path.realpath(path))
        if (
            real.suffix.lower() in _SUFFIXES
            and real.is_file()
            and real.stat().st_size < _MOST_BYTES
        ):
            return real.read_bytes()
    return None


def note_sources(folder: Path, finding: Finding, directory: Path) -> None:
    """As the user's own run finds it. Without this, a report only lacks some source lines."""
    seen = where_compiled({each.file for each in finding.stack}, directory)
    noted = noted_sources(folder)
    own = noted.setdefault(finding.id, {})
    if seen.keys() - own.keys():
        noted[finding.id] = seen | own  # the user may be editing them by now
        with suppress(OSError):
            write_file(folder, _NOTED, json.dumps(noted).encode())


def noted_sources(folder: Path) -> dict[int, SeenFiles]:
    """By finding."""
    with suppress(OSError, ValueError, RecursionError, SetupError, msgspec.ValidationError):
        require_plain_file(folder / _NOTED, for_writing=False)
        stored = json.loads((folder / _NOTED).read_bytes())
        return msgspec.convert(stored, dict[int, SeenFiles], str_keys=True)
    return {}


class SourceFiles:
    def __init__(self, seen: SeenFiles, mask: Callable[[bytes], bytes]) -> None:
        self._seen, self._mask = seen, mask
        self._lines: dict[str, list[bytes]] = {}

    def _all_lines(self, recorded: str) -> list[bytes]:
        if recorded not in self._lines:
            path, digest = self._seen.get(recorded, ("", ""))
            content = _read(Path(path)) or b""
            is_same = hashlib.sha256(content).hexdigest() == digest
            self._lines[recorded] = content.removeprefix(BOM_UTF8).splitlines() * is_same
        return self._lines[recorded]

    def lines(self, recorded: str, wanted: Iterable[int] | None = None) -> dict[int, str]:
        """By number, as far as the file has them. Each is printable, and masked."""
        lines = self._all_lines(recorded)
        numbers = [each for each in wanted or range(len(lines) + 1) if 0 < each <= len(lines)]
        masked = self._mask(b"\n".join(lines[each - 1] for each in numbers)).split(b"\n")
        return {
            number: printable(line.expandtabs(4).rstrip(), _LINE_CHARACTERS)
            for number, line in zip(numbers, masked, strict=False)
        }


def short_paths(paths: Iterable[str]) -> Mapping[str, str]:
    """For each, its file name, with as many folders as tell it from the others."""
    parts = {path: PurePosixPath(path).parts for path in paths if path}
    short: dict[str, str] = {}
    for length in range(1, 1 + max(map(len, parts.values()), default=0)):
        sharing = defaultdict[tuple[str, ...], list[str]](list)
        for path in parts.keys() - short.keys():
            sharing[parts[path][-length:]].append(path)
        short |= {own[0]: str(PurePosixPath(*end)) for end, own in sharing.items() if len(own) == 1}
    return {path: short.get(path, path) for path in parts}
