"""One writer for each campaign. The kernel frees the lock however its holder ends."""

import fcntl
import os
import struct
from pathlib import Path

from backtalk._model.errors import SetupError
from backtalk._store.files import require_plain_file
from backtalk._store.schema import LOCK

# Locks of this kind can be asked about without being taken, so a reader never turns a writer away.
_FLOCK = struct.Struct("hhqqi4x")
_WHOLE_FILE = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)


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
