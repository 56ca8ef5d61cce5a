"""Choosing the folders that a sandboxed server gets throw-away copies of, and copying them."""

import os
import shutil
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from backtalk._model.errors import SetupError
from backtalk._model.settings.target import Target

LeaveOut = Callable[[Path], bool]
Entry = tuple[Path, os.stat_result]

_SMALL_BYTES, _SMALL_ENTRIES = 32 << 20, 2000
_MAX_DATA_BYTES, _MAX_DATA_ENTRIES = 2 << 30, 20_000
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")
_GONE = FileNotFoundError, NotADirectoryError


class Copies:
    """Make it before entering the sandbox, where root cannot read the files of other users."""

    def __init__(self, target: Target, leave_out: LeaveOut) -> None:
        self._data = target.data
        self._entries = _folders_to_copy(target.directory.resolve(), target.data, leave_out)
        self.unreadable: list[Path] = []
        """What is missing from the copy of the working directory."""
        self._read_ahead: dict[Path, str | tuple[int, int]] = {}
        """Each link's destination, or where in the stash a file's content lies."""
        self._closed = {
            path
            for entries in self._entries.values()
            for path, status in entries
            if stat.S_ISDIR(status.st_mode) and not _is_open(path)
        }
        self._stash = os.memfd_create("copies")
        for entries in self._entries.values():
            if os.geteuid() == 0 and any(_is_private(status) for _, status in entries):
                self._take_in(entries)

    @property
    def sizes(self) -> dict[Path, int]:
        """Each outermost folder, with its size in bytes."""
        return {
            folder: sum(status.st_size for _, status in entries)
            for folder, entries in self._entries.items()
        }

    def close(self) -> None:
        os.close(self._stash)

    def _take_in(self, entries: Sequence[Entry]) -> None:
        with open(self._stash, "ab", closefd=False) as stash:
            for path, status in entries:
                try:
                    if stat.S_ISLNK(status.st_mode):
                        self._read_ahead[path] = os.readlink(path)
                    elif stat.S_ISREG(status.st_mode):
                        start = stash.tell()
                        _append(path, status, stash.write)
                        self._read_ahead[path] = start, stash.tell()
                except OSError:
                    continue  # the copying meets it again

    def copy(self, folder: Path, destination: Path) -> None:
        """With modes and times. Only a --data folder must be whole."""
        copied = []
        for path, status in self._entries[folder]:
            copy = destination / path.relative_to(folder)
            try:
                if self._copy_entry(path, status, copy):
                    copied.append((copy, status))
            except _GONE:
                continue
            except PermissionError:
                self._note_unreadable(path)
        for copy, status in copied:
            if not stat.S_ISLNK(status.st_mode):
                copy.chmod(stat.S_IMODE(status.st_mode))
            os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)

    def _copy_entry(self, path: Path, status: os.stat_result, copy: Path) -> bool:
        known = self._read_ahead.get(path)
        if isinstance(known, str):
            copy.symlink_to(known)
        elif known:
            start, end = known
            with copy.open("wb") as file:
                while start < end:
                    start += os.sendfile(file.fileno(), self._stash, start, end - start)
        elif stat.S_ISDIR(status.st_mode):
            if path in self._closed:
                raise PermissionError
            copy.mkdir(exist_ok=True)
        elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            shutil.copyfile(path, copy, follow_symlinks=False)
        elif stat.S_ISFIFO(status.st_mode):
            os.mkfifo(copy)
        else:
            return False  # a socket leads to a process of the host
        return True

    def _note_unreadable(self, path: Path) -> None:
        if any(path.is_relative_to(each) or each.is_relative_to(path) for each in self._data):
            raise SetupError(
                f"Cannot copy {path} into the sandbox: your user may not read it.",
                "Run backtalk as its owner or as root, or give --data a copy that you can read.",
            )
        self.unreadable.append(path)


def _is_private(status: os.stat_result) -> bool:
    """Whether root needs its privileges to read this."""
    needed = stat.S_IROTH | stat.S_IXOTH * stat.S_ISDIR(status.st_mode)
    return status.st_uid != 0 and (status.st_mode & status.st_mode >> 3 & needed) != needed


def _append(path: Path, status: os.stat_result, write: Callable[[bytes], object]) -> None:
    """Its owner may meanwhile have put a link or a pipe in the place of the file."""
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        if not os.path.samestat(status, os.fstat(file.fileno())):
            raise FileNotFoundError
        while chunk := file.read(1 << 20):
            write(chunk)


def _folders_to_copy(
    directory: Path, data: Sequence[Path], leave_out: LeaveOut
) -> dict[Path, list[Entry]]:
    found = {}
    for folder in data:
        entries = _listed(folder, leave_out, _MAX_DATA_BYTES, _MAX_DATA_ENTRIES)
        if entries is None:
            raise SetupError(
                f"--data {folder} is too large to copy into memory, or is a system folder.",
                f"Name only the folders that the server writes to, each within"
                f" {_MAX_DATA_BYTES >> 30} GiB and {_MAX_DATA_ENTRIES:,} files."
                " It can read all others anyway.",
            )
        found[folder] = entries
    if (entries := _listed(directory, leave_out, _SMALL_BYTES, _SMALL_ENTRIES)) is not None:
        found[directory] = entries
    return {path: each for path, each in found.items() if not found.keys() & set(path.parents)}


def _listed(
    root: Path, leave_out: LeaveOut, max_bytes: int, max_entries: int
) -> list[Entry] | None:
    """None if it is too large."""
    in_kernel_folder = any(map(root.is_relative_to, _KERNEL_FOLDERS))
    if root == root.parent or (in_kernel_folder and not root.is_relative_to("/dev/shm")):
        return None
    entries, total = list[Entry](), 0
    for path, status in _walk(root, leave_out):
        total += status.st_size
        if total > max_bytes or len(entries) > max_entries:
            return None
        entries.append((path, status))
    return entries


def _walk(root: Path, leave_out: LeaveOut) -> Iterator[Entry]:
    """Yield `root` and all below it, parents first. What cannot be listed looks empty."""
    pending = [root]
    while pending:
        path = pending.pop()
        try:
            status = path.lstat()
        except OSError:
            continue
        is_folder = stat.S_ISDIR(status.st_mode)
        if is_folder and path != root and leave_out(path):
            continue
        yield path, status
        with suppress(OSError):
            if is_folder and _is_open(path):
                pending += sorted(path.iterdir(), reverse=True)


def _is_open(folder: Path) -> bool:
    return os.access(folder, os.R_OK | os.X_OK)
