"""Putting the sandbox's writable files back between cases. inotify says which have changed.

Files are restored in place, because a forked server holds them open. Checkpoints form a stack: the
untouched copy, then the fork point, then a snapshot.
"""

import errno
import os
import select
import stat
import struct
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import NamedTuple

from backtalk._model.errors import SetupError
from backtalk._target.sandbox.libc import checked, libc
from backtalk._target.sandbox.logs import Logs
from backtalk._target.sandbox.overlays import is_socket_or_pipe

_MODIFY, _ATTRIB, _CLOSE_WRITE = 0x2, 0x4, 0x8
_MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x40, 0x80, 0x100, 0x200
_OVERFLOW, _IGNORED, _DONT_FOLLOW = 0x4000, 0x8000, 0x2000000
# A write through mmap raises no event of its own; closing the file does.
_WRITTEN = _MODIFY | _CLOSE_WRITE
_FOLDER_EVENTS = _ATTRIB | _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE | _DONT_FOLLOW
_FILE_EVENTS = _ATTRIB | _WRITTEN | _DONT_FOLLOW
_EVENT = struct.Struct("iIII")
_READ_BYTES = 4096
_MAX_DECODED = 256
_LONGEST_EVENT_BYTES = _EVENT.size + 256

LIVE = "live"
_MAX_DEPTH = 200
# Holes are looked for only in files that are large enough for them to matter.
_DENSE_BYTES = 1 << 20
_USUAL_FILE_BYTES = 64 << 10


class ChangeLog:
    """Each file has a watch of its own, which also sees writes through other names for it."""

    def __init__(self, root_fd: int) -> None:
        self._root = f"/proc/self/fd/{root_fd}/"
        self._paths: dict[int, set[str]] = {}
        self._decoded: dict[bytes, dict[str, bool]] = {}
        self.fd = _within_limits(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._poller = select.poll()
        self._poller.register(self.fd, select.POLLIN)
        self._events = b""

    def watch(self, path: str, is_folder: bool) -> None:
        events = _FOLDER_EVENTS if is_folder else _FILE_EVENTS
        watch = libc.inotify_add_watch(self.fd, os.fsencode(self._root + path), events)
        self._paths.setdefault(_within_limits(watch), set()).add(path)
        self._decoded.clear()

    def watch_of(self, path: str) -> int:
        """-1 unless one watch has this path, and no other."""
        watches = [watch for watch, paths in self._paths.items() if path in paths]
        return watches[0] if len(watches) == 1 and len(self._paths[watches[0]]) == 1 else -1

    def add(self, events: bytes) -> None:
        """Those that someone else has read from `fd`."""
        self._events += events

    def take(self) -> Mapping[str, bool]:
        touched, self._events = self.peek(), b""
        return touched

    def peek(self) -> Mapping[str, bool]:
        """The paths touched since the last `take`, each with whether its content may differ."""
        events = self._events
        # Asking first is quicker than the exception of a read that finds nothing.
        while self._poller.poll(0):
            events += (chunk := os.read(self.fd, _READ_BYTES))
            if len(chunk) <= _READ_BYTES - _LONGEST_EVENT_BYTES:
                break
        self._events = events
        # Most cases cause the same few events.
        touched = self._decoded.get(events)
        if touched is None:
            if len(self._decoded) > _MAX_DECODED:
                self._decoded.clear()
            touched = self._decode(events)
            if len(events) < _READ_BYTES:
                self._decoded[events] = touched
        return touched

    def _decode(self, events: bytes) -> dict[str, bool]:
        touched: dict[str, bool] = {}
        position = 0
        while position < len(events):
            watch, mask, _, name_size = _EVENT.unpack_from(events, position)
            position += _EVENT.size + name_size
            if mask & _OVERFLOW:
                touched.update(dict.fromkeys(set().union(*self._paths.values()), True))
            elif mask & _IGNORED:
                self._paths.pop(watch, None)
            for path in self._paths.get(watch, ()):
                touched[path] = touched.get(path, False) or bool(mask & _WRITTEN)
                if name_size:
                    name = os.fsdecode(events[position - name_size : position].rstrip(b"\0"))
                    touched.setdefault(f"{path}/{name}", False)
        return touched


def _within_limits(result: int) -> int:
    try:
        return checked(result)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EMFILE):
            raise
        raise SetupError(
            "The kernel refuses to watch any more files, so they could not be reset between cases.",
            "Give --data smaller folders, or raise the sysctls fs.inotify.max_user_watches and"
            " fs.inotify.max_user_instances.",
        ) from None


class _Saved(NamedTuple):
    mode: int
    times_ns: tuple[int, int]
    backup_offset: int = 0
    size: int = 0
    link: str = ""
    names: frozenset[str] = frozenset()


class UsualFile(NamedTuple):
    """One that the server writes in every case, such as a scoreboard."""

    saved: _Saved
    fd: int
    content: bytes
    watch: int


@dataclass
class _Checkpoint:
    backup_size: int
    replaced: dict[str, tuple[_Saved, int] | None] = field(default_factory=dict)
    """What the checkpoint below had at each path that differs, with its inode."""
    held: set[int] = field(default_factory=set)
    """The inodes that the parked server has open or stands in."""
    linked: set[int] = field(default_factory=set)
    """Those that have a second name out of the server's reach, and so outlive a deletion."""
    intact: bool = True


class View(NamedTuple):
    scratch_fd: int
    """A tmpfs, out of the server's reach, that holds every writable folder under `LIVE`."""
    host: Path
    """The host's files, with nothing mounted over them. Its sockets and pipes lead nowhere."""
    copied: tuple[Path, ...]
    hidden: tuple[Path, ...]
    shared: set[Path]
    unreadable: tuple[Path, ...]


class HostFiles:
    """Without a sandbox the files are the host's own, and are left as they are."""

    copied: tuple[Path, ...] = ()
    """The host's folders that the server has throw-away copies of."""
    hidden: tuple[Path, ...] = ()
    """Those that look empty to it, as their sockets and pipes could not be cut off."""
    unreadable: tuple[Path, ...] = ()
    """What is missing from the copy of the working directory, as the user may not read it."""
    changes_fd = -1
    """Can be read when a file has changed since the last `restore`."""
    usual: UsualFile | None = None

    def add_changes(self, events: bytes) -> None:
        """Those that were read from `changes_fd`."""

    def cuts_off(self, path: str) -> bool:
        """Whether the host has a socket or a pipe here, which the server cannot reach."""
        return False

    def take_logged(self) -> Iterable[bytes]:
        """What each of the server's log files has gained since the last call."""
        return ()

    def checkpoint(self, held: Iterable[os.stat_result]) -> None:
        """Make the present state the one that `restore` returns to.

        Raises OSError if it is too large or too deep to save; it must then be rolled back.
        """

    def restore(self) -> bool:
        """Undo all changes. False if a server parked at the last checkpoint cannot see it all."""
        return True

    def roll_back(self, depth: int) -> bool:
        """Keep only so many checkpoints, and `restore`."""
        return True


class ScratchFiles(HostFiles):
    def __init__(self, view: View) -> None:
        scratch_fd, self._host, self.copied, self.hidden, self._shared, self.unreadable = view
        self._root = scratch_fd
        self._device = os.fstat(scratch_fd).st_dev
        self._changes = ChangeLog(scratch_fd)
        self.changes_fd = self._changes.fd
        self._backup = os.open("backup", os.O_RDWR | os.O_CREAT, 0o600, dir_fd=scratch_fd)
        self._backup_size = 0
        self._saved: dict[str, _Saved] = {}
        self._inodes: dict[str, int] = {}
        self._stack = [_Checkpoint(0)]
        self._trash_numbers = count()
        self._logs = Logs(scratch_fd, self._saved_size, self._is_copy)
        self._save(LIVE, written=True)

    def cuts_off(self, path: str) -> bool:
        real = Path(os.path.realpath(path))
        if os.path.exists(real) and self._shared & {real, *real.parents}:
            return False
        try:
            return is_socket_or_pipe((self._host / real.relative_to("/")).stat().st_mode)
        except OSError:
            return False

    def add_changes(self, events: bytes) -> None:
        self._changes.add(events)

    def take_logged(self) -> Iterable[bytes]:
        touched = self._changes.peek()
        return self._logs.take(touched) if touched or self._logs.followed else ()

    def _saved_size(self, path: str, inode: int) -> int | None:
        """A file that was only renamed, as when a log is rotated, is not new."""
        if self._inodes.get(path) != inode:
            touched = self._changes.peek()
            path = next((each for each in touched if self._inodes.get(each) == inode), "")
        return self._saved[path].size if path else None

    def _is_copy(self, content: bytes) -> bool:
        return any(
            each.size == len(content)
            and os.pread(self._backup, each.size, each.backup_offset) == content
            for each in self._saved.values()
        )

    def checkpoint(self, held: Iterable[os.stat_result]) -> None:
        self._forget_usual_file()
        self._logs.forget()
        top = _Checkpoint(self._backup_size)
        self._stack.append(top)
        touched = [each for each in sorted(self._changes.take().items()) if each[0] in self._saved]
        # First, so that rolling back still undoes everything if saving fails part of the way.
        top.replaced = {path: (self._saved[path], self._inodes[path]) for path, _ in touched}
        for path, written in touched:
            if path in self._saved:
                self._save(path, written)
        top.held |= {status.st_ino for status in held if status.st_dev == self._device}
        if not top.held:
            return
        for path, inode in self._inodes.items():
            if inode in top.held and not stat.S_ISDIR(self._saved[path].mode):
                with suppress(FileExistsError):
                    os.link(path, f"held-{inode}", src_dir_fd=self._root, dst_dir_fd=self._root)
                    top.linked.add(inode)
        self._changes.take()

    def restore(self) -> bool:
        touched = self._changes.take()
        self._logs.read_to.clear()
        if not touched or (len(touched) == 1 and self._restore_usual_file(*touched)):
            return self._stack[-1].intact
        return self._restore_all(touched)

    def _restore_usual_file(self, path: str) -> bool:
        saved = self._saved.get(path)
        if not (saved and stat.S_ISREG(saved.mode) and saved.size <= _USUAL_FILE_BYTES):
            return False
        if self.usual is None or self.usual.saved is not saved:
            self._forget_usual_file()
            fd = os.open(path, os.O_WRONLY | os.O_NOFOLLOW, dir_fd=self._root)
            content = os.pread(self._backup, saved.size, saved.backup_offset)
            self.usual = UsualFile(saved, fd, content, self._changes.watch_of(path))
        _, fd, content, _ = self.usual
        status = os.fstat(fd)
        if status.st_mode != saved.mode or status.st_ino != self._inodes[path]:
            return False
        if status.st_size != saved.size:
            os.ftruncate(fd, saved.size)
        os.pwrite(fd, content, 0)
        os.utime(fd, ns=saved.times_ns)
        self._changes.take()
        return True

    def _forget_usual_file(self) -> None:
        if self.usual:
            os.close(self.usual.fd)
            self.usual = None

    def roll_back(self, depth: int) -> bool:
        self._forget_usual_file()
        self._logs.forget()
        touched = dict(self._changes.take())
        while len(self._stack) > depth + 1:
            top = self._stack.pop()
            for path, earlier in top.replaced.items():
                touched[path] = True
                if earlier:
                    self._saved[path], self._inodes[path] = earlier
                else:
                    self._saved.pop(path, None)
                    self._inodes.pop(path, None)
            for inode in top.linked:
                os.unlink(f"held-{inode}", dir_fd=self._root)
            self._backup_size = top.backup_size
        os.ftruncate(self._backup, self._backup_size)
        return self._restore_all(touched)

    def _status(self, path: str) -> os.stat_result | None:
        try:
            return os.stat(path, dir_fd=self._root, follow_symlinks=False)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def _list(self, path: str) -> frozenset[str]:
        return frozenset(os.listdir(f"/proc/self/fd/{self._root}/{path}"))

    def _save(self, path: str, written: bool) -> None:
        """Record what is at `path`, and whatever has appeared in it or gone from it."""
        if path.count("/") > _MAX_DEPTH:
            raise OSError(errno.ENAMETOOLONG, "folders are nested too deeply")
        status, old = self._status(path), self._saved.get(path)
        if old and (status is None or status.st_ino != self._inodes[path]):
            self._forget(path)
            old = None
        if status is None:
            return
        self._stack[-1].replaced.setdefault(path, (old, status.st_ino) if old else None)
        saved = _Saved(status.st_mode, (status.st_atime_ns, status.st_mtime_ns))
        if stat.S_ISDIR(status.st_mode):
            saved = saved._replace(names=self._list(path))
            for name in saved.names ^ (old.names if old else frozenset()):
                self._save(f"{path}/{name}", written=True)
        elif stat.S_ISLNK(status.st_mode):
            saved = saved._replace(link=os.readlink(path, dir_fd=self._root))
        elif old and not written:
            saved = saved._replace(backup_offset=old.backup_offset, size=old.size)
        elif stat.S_ISREG(status.st_mode):
            saved = saved._replace(backup_offset=self._backup_size, size=status.st_size)
            fd = os.open(path, os.O_RDONLY, dir_fd=self._root)
            try:
                _copy(fd, 0, self._backup, self._backup_size, status.st_size)
                self._backup_size += status.st_size
            finally:
                os.close(fd)
        # A bound socket, or a file with several names, cannot be made anew from its content.
        if stat.S_ISSOCK(status.st_mode) or (stat.S_ISREG(status.st_mode) and status.st_nlink > 1):
            self._stack[-1].held.add(status.st_ino)
        self._saved[path] = saved
        if not old:
            self._adopt(path, status)

    def _forget(self, path: str) -> None:
        saved = self._saved.pop(path)
        self._stack[-1].replaced.setdefault(path, (saved, self._inodes.pop(path)))
        for name in saved.names:
            self._forget(f"{path}/{name}")

    def _adopt(self, path: str, status: os.stat_result) -> None:
        self._inodes[path] = status.st_ino
        self._changes.watch(path, stat.S_ISDIR(status.st_mode))

    def _restore_all(self, touched: Mapping[str, bool]) -> bool:
        if touched:
            # Sorted, so that a folder is itself again before anything is done inside it.
            postponed = [path for path in sorted(touched) if not self._try(path, touched[path])]
            for path in postponed:
                self._restore(path, written=True)
            for path in touched:
                if (saved := self._saved.get(path)) and stat.S_ISDIR(saved.mode):
                    self._restore_times(path, saved)
            self._changes.take()
        return self._stack[-1].intact

    def _try(self, path: str, written: bool) -> bool:
        """False if the case has filled the disk, and its other files must go first."""
        parent = self._saved.get(path.rpartition("/")[0])
        try:
            if path == LIVE or (parent and stat.S_ISDIR(parent.mode)):
                self._restore(path, written)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            return False
        return True

    def _restore(self, path: str, written: bool) -> None:
        saved, status = self._saved.get(path), self._status(path)
        if status and not (
            saved
            and status.st_ino == self._inodes.get(path)
            and stat.S_IFMT(status.st_mode) == stat.S_IFMT(saved.mode)
        ):
            self._remove(path, status)
            status = None
        if saved is None:
            return
        if status is None:
            status, written = self._create(path, saved), True
        if written and stat.S_ISREG(saved.mode):
            self._rewrite(path, saved)
        elif written and stat.S_ISDIR(saved.mode):
            for name in sorted(saved.names ^ self._list(path)):
                self._restore(f"{path}/{name}", written=True)
        if status.st_mode != saved.mode:
            os.chmod(path, stat.S_IMODE(saved.mode), dir_fd=self._root)
        self._restore_times(path, saved)

    def _restore_times(self, path: str, saved: _Saved) -> None:
        os.utime(path, ns=saved.times_ns, dir_fd=self._root, follow_symlinks=False)

    def _rewrite(self, path: str, saved: _Saved) -> None:
        fd = os.open(path, os.O_WRONLY | os.O_NOFOLLOW, dir_fd=self._root)
        try:
            if saved.size > _DENSE_BYTES:
                os.ftruncate(fd, 0)
            os.ftruncate(fd, saved.size)
            _copy(self._backup, saved.backup_offset, fd, 0, saved.size)
        finally:
            os.close(fd)

    def _create(self, path: str, saved: _Saved) -> os.stat_result:
        inode, root = self._inodes.get(path), self._root
        if any(inode in each.linked for each in self._stack):
            os.link(f"held-{inode}", path, src_dir_fd=root, dst_dir_fd=root)
        else:
            for each in self._stack:
                each.intact &= inode not in each.held
            if stat.S_ISDIR(saved.mode):
                os.mkdir(path, dir_fd=root)
            elif saved.link:
                os.symlink(saved.link, path, dir_fd=root)
            else:
                os.mknod(path, saved.mode, dir_fd=root)
        status = os.stat(path, dir_fd=root, follow_symlinks=False)
        self._adopt(path, status)
        return status

    def _remove(self, path: str, status: os.stat_result) -> None:
        """Without recursion or long paths, as a case can nest folders to any depth."""
        if not stat.S_ISDIR(status.st_mode):
            os.unlink(path, dir_fd=self._root)
            return
        pending = [self._move_to_trash(path)]
        while pending:
            folder = pending.pop()
            for name in self._list(folder):
                try:
                    os.unlink(f"{folder}/{name}", dir_fd=self._root)
                except IsADirectoryError:
                    pending.append(self._move_to_trash(f"{folder}/{name}"))
            os.rmdir(folder, dir_fd=self._root)

    def _move_to_trash(self, path: str) -> str:
        name = f"trash-{next(self._trash_numbers)}"
        os.rename(path, name, src_dir_fd=self._root, dst_dir_fd=self._root)
        return name


def _copy(source: int, source_offset: int, destination: int, offset: int, size: int) -> None:
    position, end = source_offset, source_offset + size
    while position < end:
        data_end = end
        if size > _DENSE_BYTES:
            try:
                position = os.lseek(source, position, os.SEEK_DATA)
            except OSError:  # only a hole is left
                return
            data_end = min(end, os.lseek(source, position, os.SEEK_HOLE))
        count, shift = max(0, data_end - position), offset - source_offset
        if not (
            copied := os.copy_file_range(source, destination, count, position, position + shift)
        ):
            return
        position += copied
