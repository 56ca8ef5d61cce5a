"""The files of a campaign folder: writing them without following links, and the writer's lock."""

import errno
import fcntl
import os
import stat
import struct
from contextlib import ExitStack, suppress
from pathlib import Path, PurePath

from backtalk._model.errors import SetupError
from backtalk._store.schema import LOCK

# Locks of this kind can be asked about without being taken, so a reader never turns a writer away.
_FLOCK = struct.Struct("hhqqi4x")
_WHOLE_FILE = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)


def write_file(folder: Path, name: str | PurePath, content: bytes, mode: int = 0o666) -> None:
    """Write `folder / name` in one step, and make the folders on the way. Raises OSError.

    A link that has the file's name is replaced. A link in place of a folder is an error.
    """
    *parents, last = PurePath(name).parts
    if ".." in (*parents, last) or PurePath(name).is_absolute():
        raise OSError(errno.EINVAL, f"{name} lies outside the folder")
    unfinished = f".{last}"
    with ExitStack() as stack:
        stack.callback(os.close, here := os.open(folder, os.O_PATH | os.O_DIRECTORY))
        for parent in parents:
            with suppress(FileExistsError):
                os.mkdir(parent, dir_fd=here)
            stack.callback(
                os.close, here := os.open(parent, os.O_PATH | os.O_NOFOLLOW, dir_fd=here)
            )
            if stat.S_ISLNK(os.fstat(here).st_mode):
                raise OSError(errno.ELOOP, f"{parent} is a symbolic link, which is not followed")
        with suppress(FileNotFoundError):
            os.unlink(unfinished, dir_fd=here)
        fd = os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=here)
        with open(fd, "wb") as file:
            file.write(content)
        os.replace(unfinished, last, src_dir_fd=here, dst_dir_fd=here)


def require_plain_file(path: Path, *, for_writing: bool) -> None:
    """Refuse a file that leads out of its folder. It may be absent."""
    try:
        status = path.lstat()
    except FileNotFoundError:
        return
    if not stat.S_ISREG(status.st_mode):
        kind = "a symbolic link" if stat.S_ISLNK(status.st_mode) else "not a plain file"
    elif for_writing and status.st_nlink > 1:
        kind = "a hard link"
    else:
        return
    raise SetupError(
        f"{path} is {kind}, so using it could change something outside the campaign's folder.",
        "Remove it. If you made it yourself, put a copy of the file in its place.",
    )


def take_lock(folder: Path) -> int:
    require_plain_file(folder / LOCK, for_writing=False)  # it is locked, and never written
    fd = os.open(folder / LOCK, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    try:
        fcntl.fcntl(fd, fcntl.F_OFD_SETLK, _WHOLE_FILE)
    except (BlockingIOError, PermissionError):
        os.close(fd)
        raise SetupError(
            f"Another backtalk is running the campaign in {folder}.",
            f"Stop that one first, or watch it with `backtalk status {folder}`.",
        ) from None
    return fd


def is_locked(folder: Path) -> bool:
    try:
        with open(os.open(folder / LOCK, os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            holder = fcntl.fcntl(file, fcntl.F_OFD_GETLK, _WHOLE_FILE)
    except OSError:
        return False
    return bool(_FLOCK.unpack(holder)[0] != fcntl.F_UNLCK)
