"""Which files a server has changed, from inotify, so that a reset never scans the rest."""

import errno
import os
import select
import struct
from collections.abc import Mapping

from backtalk._model.errors import SetupError
from backtalk._target.sandbox.libc import checked, libc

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


class ChangeLog:
    """Each file has a watch of its own, which also sees writes through other names for it."""

    def __init__(self, root_fd: int) -> None:
        self._root = f"/proc/self/fd/{root_fd}/"
        self._paths: dict[int, set[str]] = {}
        self._decoded: dict[bytes, dict[str, bool]] = {}
        self._fd = _within_limits(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._poller = select.poll()
        self._poller.register(self._fd, select.POLLIN)

    def watch(self, path: str, is_folder: bool) -> None:
        events = _FOLDER_EVENTS if is_folder else _FILE_EVENTS
        watch = libc.inotify_add_watch(self._fd, os.fsencode(self._root + path), events)
        self._paths.setdefault(_within_limits(watch), set()).add(path)
        self._decoded.clear()

    def take(self) -> Mapping[str, bool]:
        """The paths touched since the last call, each with whether its content may differ."""
        events = b""
        # Asking first is quicker than the exception of a read that finds nothing.
        while self._poller.poll(0):
            events += (chunk := os.read(self._fd, _READ_BYTES))
            if len(chunk) <= _READ_BYTES - _LONGEST_EVENT_BYTES:
                break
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
