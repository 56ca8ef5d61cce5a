"""Reading what a server has added to its log files in the sandbox."""

import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache

_LOG_NAME = re.compile(r"(?<![a-z])(log(s|file)?|(std)?(err|out)|errors?|crash)(?![a-z])", re.I)
_MOST_BYTES = 2 << 20
_MOST_FILES, _MOST_DEPTH, _MOST_FOLLOWED = 64, 4, 4


class Logs:
    """A log is a file with a name such as `x.log` or `log/x`, or a text file that has grown."""

    def __init__(
        self,
        root_fd: int,
        saved_size: Callable[[str, int], int | None],
        is_copy: Callable[[bytes], bool],
    ) -> None:
        """`saved_size` gives the size at the last checkpoint of the file with a path and inode.

        `is_copy` tells whether some file had just this content then.
        """
        self._is_copy = is_copy
        self._root = root_fd
        self._saved_size = saved_size
        self.read_to: dict[int, int] = {}
        """By inode. To be cleared whenever the files are saved or put back."""
        self.followed: dict[int, int] = {}
        """A descriptor of each new log, by inode. A server that lives on keeps writing to one
        that it opened in an earlier case, although that was deleted when the files were put back.
        """

    def forget(self) -> None:
        """Call when the server is parked or ended."""
        self.read_to.clear()
        while self.followed:
            os.close(self.followed.popitem()[1])

    def take(self, touched: Iterable[str]) -> Iterator[bytes]:
        """What each log among these paths has gained since the last call."""
        for fd in self.followed.values():
            if os.fstat(fd).st_size > os.lseek(fd, 0, os.SEEK_CUR):
                yield os.read(fd, _MOST_BYTES)
        pending = [(path, 0) for path in touched]
        for path, depth in pending:
            with suppress(OSError):  # it is gone, or the server has locked us out
                status = os.stat(path, dir_fd=self._root, follow_symlinks=False)
                if stat.S_ISREG(status.st_mode) and status.st_ino not in self.followed:
                    yield self._gained(path, status)
                elif (
                    stat.S_ISDIR(status.st_mode)
                    and depth < _MOST_DEPTH
                    and self._saved_size(path, status.st_ino) is None  # so it is not watched
                ):
                    names = os.listdir(f"/proc/self/fd/{self._root}/{path}")[:_MOST_FILES]
                    room = max(0, _MOST_FILES**2 - len(pending))
                    pending += [(f"{path}/{name}", depth + 1) for name in names[:room]]

    def _gained(self, path: str, status: os.stat_result) -> bytes:
        start = self.read_to.get(status.st_ino)
        if start is None:
            start = self._saved_size(path, status.st_ino)
        self.read_to[status.st_ino] = end = status.st_size
        is_named = _has_log_name(path)
        if end <= (start or 0) or (start is None and not is_named):
            return b""
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=self._root)
        if start is None:
            if len(self.followed) == _MOST_FOLLOWED:
                os.close(self.followed.pop(next(reversed(self.followed))))
            self.followed[status.st_ino] = fd
            data = os.read(fd, _MOST_BYTES)
            return b"" if self._is_copy(data) else data  # a client may copy an old log
        try:
            # A server that lives on writes behind a hole, as its log is cut back after each case.
            start = os.lseek(fd, max(start, end - _MOST_BYTES), os.SEEK_DATA)
            data = os.pread(fd, max(0, end - start), start).lstrip(b"\0")
        finally:
            os.close(fd)
        return data if is_named or b"\0" not in data else b""


@lru_cache(maxsize=256)
def _has_log_name(path: str) -> bool:
    return bool(_LOG_NAME.search(path))
