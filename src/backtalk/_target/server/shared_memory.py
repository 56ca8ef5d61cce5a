"""The coverage map and the records that a server writes to."""

import ctypes
import mmap
import os
from dataclasses import dataclass

from backtalk._model.outcome import Crash, Features, Frame
from backtalk._native import map_library
from backtalk._target.sandbox.libc import checked, libc
from backtalk._target.server.shared_memory_shared_layout import MAP_BYTES, Comparisons, Control

_IPC_PRIVATE, _IPC_RMID, _SHM_INFO = 0, 0, 14
_SHM_NORESERVE = 0o10000
_RESIDENT = bytes(value & 1 for value in range(256))


@dataclass(frozen=True)
class Refusals:
    """The first few things of each kind that the sandbox did not let the server do."""

    paths: tuple[str, ...] = ()
    """Absolute paths that it could not write to, as they are read-only."""
    uids: tuple[int, ...] = ()
    """Ids that it failed to switch to. Many servers try 0, and go on without."""
    gids: tuple[int, ...] = ()
    peers: tuple[str, ...] = ()
    """Absolute paths of the Unix sockets and named pipes at which it found nobody."""


class _Usage(ctypes.Structure):
    _fields_ = (
        ("segments", ctypes.c_int),
        ("pages", ctypes.c_ulong),
        ("resident_pages", ctypes.c_ulong),
        ("others", ctypes.c_ulong * 3),
    )


class SharedMemory:
    """The map is far larger than any server needs, and only its touched part is ever read.

    So its size need not be asked of the server, which fails for wrapper scripts and plug-ins.
    """

    def __init__(self) -> None:
        size = ctypes.c_size_t(MAP_BYTES + ctypes.sizeof(Control))
        self.id = checked(libc.shmget(_IPC_PRIVATE, size, 0o600 | _SHM_NORESERVE))
        libc.shmat.restype = ctypes.c_ssize_t
        try:
            self._address = checked(libc.shmat(self.id, None, 0))
        finally:
            # Linux still lets servers attach, and frees it with its last user, however that ends.
            libc.shmctl(self.id, _IPC_RMID, None)
        self.control = Control.from_address(self._address + MAP_BYTES)
        self._map = memoryview((ctypes.c_char * MAP_BYTES).from_address(self._address)).cast("B")
        self._crash = self.control.crash
        self._collect = map_library().collect_features
        self._usage = _Usage()
        self._usage_pointer = ctypes.byref(self._usage)
        self._resident_pages = -1
        self._used_bytes = 0
        self._features = ctypes.create_string_buffer(0)
        self._features_view = memoryview(self._features)

    def environment(self) -> dict[str, str]:
        return {
            "BACKTALK_SHM_ID": str(self.id),
            "__AFL_SHM_ID": str(self.id),
            "AFL_MAP_SIZE": str(MAP_BYTES),
        }

    def reset(self, counts: bytes = b"") -> None:
        """Start a case's map from these raw counts."""
        self._map[: len(counts)] = counts
        if (rest := self._measure() - len(counts)) > 0:
            ctypes.memset(self._address + len(counts), 0, rest)
        self._crash.signal = 0
        if self.control.logs_comparisons:
            self.forget_comparisons()

    def forget_comparisons(self) -> None:
        ctypes.memset(ctypes.byref(self.control.comparisons), 0, Comparisons.records.offset)

    def counts(self) -> bytes:
        return ctypes.string_at(self._address, self._measure())

    def features(self) -> Features:
        used_bytes = self._measure()
        count = self._collect(self._address, used_bytes, self._features)
        return self._features_view[: 4 * count].tobytes()

    @property
    def has_crash(self) -> bool:
        return bool(self._crash.signal)

    def crash(self) -> Crash | None:
        if not self._crash.signal:
            return None
        return Crash(self._crash.signal, _frames_of(self._crash))

    def take_exit_stack(self, process: int) -> tuple[Frame, ...]:
        """Where this process called `exit`, if it was the last to do so with a status."""
        record = self.control.last_exit
        is_its, record.signal = record.signal == process, 0
        return _frames_of(record) if is_its else ()

    def refusals(self) -> Refusals:
        """Since the server was last started. They outlast it."""
        record = self.control.refusals
        writes: list[str] = []
        peers: list[str] = []
        for key, path in zip(record.path_hashes, record.paths, strict=True):
            if path.value:  # refusals.c sets the key's top bit for a write
                (writes if key >> 31 else peers).append(os.path.normpath(os.fsdecode(path.value)))
        return Refusals(
            paths=tuple(dict.fromkeys(writes)),
            peers=tuple(dict.fromkeys(peers)),
            uids=tuple(number - 1 for number in record.users if number not in (0, os.getuid() + 1)),
            gids=tuple(
                number - 1 for number in record.groups if number not in (0, os.getgid() + 1)
            ),
        )

    def forget_refusals(self) -> None:
        record = self.control.refusals
        ctypes.memset(ctypes.byref(record), 0, ctypes.sizeof(record))

    def _measure(self) -> int:
        """How much of the map is in use. One cheap call tells whether that can have grown."""
        known = libc.shmctl(0, _SHM_INFO, self._usage_pointer) >= 0
        if not known or self._usage.resident_pages != self._resident_pages:
            self._resident_pages = self._usage.resident_pages
            pages = ctypes.create_string_buffer(MAP_BYTES // mmap.PAGESIZE)
            checked(libc.mincore(ctypes.c_void_p(self._address), MAP_BYTES, pages))
            used_bytes = (pages.raw.translate(_RESIDENT).rfind(1) + 1) * mmap.PAGESIZE
            if used_bytes > self._used_bytes:
                self._used_bytes = used_bytes
                self._features = ctypes.create_string_buffer(4 * used_bytes)
                self._features_view = memoryview(self._features)
        return self._used_bytes


def _frames_of(record: ctypes.Structure) -> tuple[Frame, ...]:
    frames = record.frames[: record.frame_count]
    return tuple(Frame(os.fsdecode(each.module), each.offset) for each in frames)
