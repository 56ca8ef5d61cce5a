"""Choosing and copying the folders that a sandboxed server may write to."""

import os
import shutil
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from backtalk._model.errors import SetupError

LeaveOut = Callable[[Path], bool]

SMALL_BYTES, SMALL_ENTRIES = 32 << 20, 2000
_MAX_DATA_BYTES, _MAX_DATA_ENTRIES = 2 << 30, 20_000
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")


def folders_to_copy(
    directory: Path, data: tuple[Path, ...], leave_out: LeaveOut
) -> dict[Path, int]:
    """Each outermost folder to copy, with its size in bytes."""
    sizes = {}
    for folder in data:
        size = _size_within(folder, leave_out, _MAX_DATA_BYTES, _MAX_DATA_ENTRIES)
        if size is None:
            raise SetupError(
                f"--data {folder} is too large to copy into memory, or is a system folder.",
                f"Name only the folders that the server writes to, each within"
                f" {_MAX_DATA_BYTES >> 30} GiB and {_MAX_DATA_ENTRIES:,} files."
                " It can read all others anyway.",
            )
        sizes[folder] = size
    if (size := _size_within(directory, leave_out, SMALL_BYTES, SMALL_ENTRIES)) is not None:
        sizes[directory] = size
    return {path: size for path, size in sizes.items() if not sizes.keys() & set(path.parents)}


def _size_within(root: Path, leave_out: LeaveOut, max_bytes: int, max_entries: int) -> int | None:
    in_kernel_folder = any(map(root.is_relative_to, _KERNEL_FOLDERS))
    if root == root.parent or (in_kernel_folder and not root.is_relative_to("/dev/shm")):
        return None
    total = 0
    for count, (_, status) in enumerate(_walk(root, leave_out)):
        total += status.st_size
        if total > max_bytes or count > max_entries:
            return None
    return total


def _walk(root: Path, leave_out: LeaveOut) -> Iterator[tuple[Path, os.stat_result]]:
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
        if is_folder and os.access(path, os.R_OK):
            pending += sorted(path.iterdir(), reverse=True)


def copy_folder(source: Path, destination: Path, leave_out: LeaveOut, required: bool) -> None:
    """Copy with modes and times. Unless `required`, what the caller cannot read is left out."""
    copied = []
    for path, status in _walk(source, leave_out):
        copy = destination / path.relative_to(source)
        try:
            if stat.S_ISDIR(status.st_mode):
                os.close(os.open(path, os.O_RDONLY))
                copy.mkdir(exist_ok=True)
            elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                shutil.copyfile(path, copy, follow_symlinks=False)
            elif stat.S_ISFIFO(status.st_mode):
                os.mkfifo(copy)
            else:
                continue  # a socket leads to a process of the host
        except (PermissionError, FileNotFoundError) as error:
            if not required:
                continue
            raise SetupError(
                f"Cannot copy {path} into the sandbox: {error.strerror}.",
                "Make it readable to your user (root's privileges do not reach into the"
                " sandbox), or give --data a copy that is.",
            ) from None
        copied.append((copy, status))
    for copy, status in copied:
        if not stat.S_ISLNK(status.st_mode):
            copy.chmod(stat.S_IMODE(status.st_mode))
        os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)
