"""The memory shared with a server: coverage map, crash record, comparisons. See native/shared.h."""

import ctypes
import mmap
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from ctypes import (
    Structure,
    c_char,
    c_int8,
    c_int32,
    c_int64,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
)
from struct import Struct
from typing import Any, NamedTuple

from backtalk._model.outcome import Comparison, Crash, Features, Frame
from backtalk._native import map_library
from backtalk._target.sandbox.libc import checked, libc

MAP_BYTES = 16 << 20
MAX_MODULES = 1024
_MAX_REFUSALS = 8
_IDENTITY_WORDS = 38
OPERAND_BYTES = 32
COMPARISON_BYTES = 3 + 2 * OPERAND_BYTES
MAX_COMPARISONS = 8192
MAX_PROBES, _PROBE_RECORDS = 128, 16

_IPC_PRIVATE, _IPC_RMID, _SHM_INFO = 0, 0, 14
_SHM_NORESERVE = 0o10000
_RESIDENT = bytes(value & 1 for value in range(256))


class _Frame(Structure):
    _fields_ = (("offset", c_uint64), ("module", c_char * 504))


class _Crash(Structure):
    _fields_ = (("signal", c_int32), ("frame_count", c_uint32), ("frames", _Frame * 32))


class _Module(Structure):
    _fields_ = (
        ("key", c_uint64),
        ("offset", c_uint32),
        ("size", c_uint32),
        ("header_address", c_uint64),
        ("path", c_char * 488),
    )


class _ModuleNotes(Structure):
    _fields_ = (("source", c_uint32), ("total", c_uint32))


class _Determinism(Structure):
    _fields_ = (
        ("fix_randomness", c_uint16),
        ("own_seeds", c_uint16),
        ("fix_clock", c_uint32),
        ("fix_ports", c_uint32),
        ("ports_given", c_uint32),
        ("random_position", c_uint64),
        ("wall_origin_ns", c_int64),
        ("elapsed_ns", c_int64),
        ("real_origin_ns", c_int64),
        ("max_lag_ns", c_int64),
    )


class _Period(Structure):
    _fields_ = (("first_stamp_ns", c_int64), ("elapsed_ns", c_int64))


class _FileTimes(Structure):
    _fields_ = (
        ("first_stamp_ns", c_int64),
        ("period_count", c_uint32),
        ("periods_seen", c_uint32),
        ("trial_waits", c_uint32),
        ("periods", _Period * 1024),
        ("chosen_ns", c_int64 * 4096),
    )


class _Refusals(Structure):
    _fields_ = (
        ("users", c_uint32 * _MAX_REFUSALS),
        ("groups", c_uint32 * _MAX_REFUSALS),
        ("path_hashes", c_uint32 * _MAX_REFUSALS),
        ("paths", c_char * 1023 * _MAX_REFUSALS),
    )


class Comparisons(Structure):
    _fields_ = (
        ("count", c_uint32),
        ("seen", c_uint8 * (1 << 15)),
        ("site_counts", c_uint8 * (1 << 14)),
        ("records", c_uint8 * (COMPARISON_BYTES * MAX_COMPARISONS)),
    )


class _PythonEntry(Structure):
    _fields_ = (("key", c_uint64), ("offset", c_uint32), ("size", c_uint32))


class _PythonStore(Structure):
    _fields_ = (
        ("count", c_uint64),
        ("used", c_uint64),
        ("entries", _PythonEntry * 4096),
        ("bytes", c_uint8 * (8 << 20)),
    )


class _ListedModule(Structure):
    _fields_ = (
        ("code_address", c_uint64),
        ("code_bytes", c_uint32),
        ("block_count", c_uint32),
        ("first_edge", c_uint32),
        ("segment", c_uint32),
        ("path", c_char * 500),
        ("program", c_char * 500),
    )


class _Traps(Structure):
    _fields_ = (
        ("is_on", c_uint32),
        ("needs_worker", c_uint32),
        ("count", c_uint32),
        ("keys", c_uint64 * MAX_MODULES),
        ("modules", _ListedModule * MAX_MODULES),
    )


class _ProbeOperand(Structure):
    _fields_ = (
        ("displacement", c_int64),
        ("base", c_int8),
        ("index", c_int8),
        ("scale", c_uint8),
        ("size", c_uint8),
        ("kind", c_uint8),
    )


class _Probe(Structure):
    _fields_ = (
        ("operands", _ProbeOperand * 2),
        ("first_edge", c_uint32),
        ("offsets", c_uint32 * 2),
        ("count", c_uint32),
        ("first_bytes", c_uint8 * 2),
        ("limit", c_int8),
        ("records", c_uint8 * (COMPARISON_BYTES * _PROBE_RECORDS)),
    )


class _Probes(Structure):
    _fields_ = (("count", c_uint32), ("probes", _Probe * MAX_PROBES))


class Control(Structure):
    """All that follows the map."""

    _fields_ = (
        ("determinism", _Determinism),
        ("resting", c_int32),
        ("logs_comparisons", c_uint32),
        ("crash", _Crash),
        ("refusals", _Refusals),
        ("records_places", c_uint32),
        ("module_lock", c_uint32),
        ("module_count", c_uint32),
        ("map_allocated", c_uint32),
        ("modules", _Module * MAX_MODULES),
        ("places", c_uint32 * MAP_BYTES),
        ("identity_count", c_uint32),
        ("identities", c_uint64 * _IDENTITY_WORDS * 256),
        ("comparisons", Comparisons),
        ("file_times", _FileTimes),
        ("variables", c_uint8 * (1 << 16)),
        ("last_exit", _Crash),
        ("module_notes", _ModuleNotes * MAX_MODULES),
        ("traps", _Traps),
        ("python_store", _PythonStore),
        ("probes", _Probes),
        ("least_stamp_ns", c_int64),
    )


class Refusals(NamedTuple):
    """The first few things of each kind that the sandbox did not let the server do."""

    paths: tuple[str, ...] = ()
    """Absolute paths that it could not write to, as they are read-only."""
    uids: tuple[int, ...] = ()
    """Ids that it failed to switch to. Many servers try 0, and go on without."""
    gids: tuple[int, ...] = ()
    peers: tuple[str, ...] = ()
    """Absolute paths of the Unix sockets and named pipes at which it found nobody."""

    def joined(self, later: "Refusals") -> "Refusals":
        pairs: Iterable[tuple[Any, Any]] = zip(self, later, strict=True)
        return Refusals(*(tuple(dict.fromkeys(a + b))[:_MAX_REFUSALS] for a, b in pairs))


class _Usage(ctypes.Structure):
    _fields_ = (
        ("segments", ctypes.c_int),
        ("pages", ctypes.c_ulong),
        ("resident_pages", ctypes.c_ulong),
        ("others", ctypes.c_ulong * 3),
    )


OWN_SEGMENTS: set[int] = set()
"""The ids of the shared memory that the worker has made. None of it is the server's state."""


def new_segment(size: int, mode: int) -> tuple[int, int]:
    """Its id, and its address in this process."""
    id = checked(libc.shmget(_IPC_PRIVATE, ctypes.c_size_t(size), mode | _SHM_NORESERVE))
    OWN_SEGMENTS.add(id)
    libc.shmat.restype = ctypes.c_ssize_t
    try:
        return id, checked(libc.shmat(id, None, 0))
    finally:
        # Linux still lets servers attach, and frees it with its last user, however that ends.
        libc.shmctl(id, _IPC_RMID, None)


class SharedMemory:
    """The map is far larger than any server needs, and only its touched part is ever read.

    So its size need not be asked of the server, which fails for wrapper scripts and plug-ins.
    """

    def __init__(self) -> None:
        self.id, self.address = new_segment(MAP_BYTES + ctypes.sizeof(Control), mode=0o600)
        self.on_reset: Callable[[], None] | None = None
        self.control = Control.from_address(self.address + MAP_BYTES)
        self._map = memoryview((ctypes.c_char * MAP_BYTES).from_address(self.address)).cast("B")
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
        if self.on_reset:
            self.on_reset()
        self.set_counts(counts)
        self._crash.signal = 0
        if self.control.logs_comparisons:
            self.forget_comparisons()

    def forget_comparisons(self) -> None:
        ctypes.memset(ctypes.byref(self.control.comparisons), 0, Comparisons.records.offset)

    def counts(self) -> bytes:
        return ctypes.string_at(self.address, self.used_bytes())

    def set_counts(self, counts: bytes) -> None:
        self._map[: len(counts)] = counts
        if (rest := self.used_bytes() - len(counts)) > 0:
            ctypes.memset(self.address + len(counts), 0, rest)

    def add_counts(self, more: bytes) -> None:
        map_library().add_counts(self.address, more, len(more))

    def put_back_counts(self, earlier: bytes) -> None:
        """Of all that has run since, only the edges that were not hit before still show."""
        map_library().put_back_counts(self.address, earlier, len(earlier))

    def features(self) -> Features:
        used_bytes = self.used_bytes()
        count = self._collect(self.address, used_bytes, self._features)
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

    def used_bytes(self) -> int:
        """How much of the map is in use. One cheap call tells whether that can have grown."""
        known = libc.shmctl(0, _SHM_INFO, self._usage_pointer) >= 0
        if not known or self._usage.resident_pages != self._resident_pages:
            self._resident_pages = self._usage.resident_pages
            pages = ctypes.create_string_buffer(MAP_BYTES // mmap.PAGESIZE)
            checked(libc.mincore(ctypes.c_void_p(self.address), MAP_BYTES, pages))
            used_bytes = (pages.raw.translate(_RESIDENT).rfind(1) + 1) * mmap.PAGESIZE
            if used_bytes > self._used_bytes:
                self._used_bytes = used_bytes
                self._features = ctypes.create_string_buffer(4 * used_bytes)
                self._features_view = memoryview(self._features)
        return self._used_bytes


def _frames_of(record: ctypes.Structure) -> tuple[Frame, ...]:
    frames = record.frames[: record.frame_count]
    return tuple(Frame(os.fsdecode(each.module), each.offset) for each in frames)


_RECORD = Struct(f"3B{OPERAND_BYTES}s{OPERAND_BYTES}s")


@contextmanager
def logged_comparisons(memory: SharedMemory) -> Iterator[list[Comparison]]:
    """The list is filled on leaving, from the last case that ran, less a snapshot's prefix."""
    found: list[Comparison] = []
    control = memory.control
    memory.forget_comparisons()
    control.logs_comparisons = True
    try:
        yield found
    finally:
        control.logs_comparisons = False
    found += comparisons_in(control.comparisons)


def comparisons_in(log: Structure) -> list[Comparison]:
    """`log` has `records`, and their `count`."""
    size = min(log.count * _RECORD.size, len(log.records))
    records = _RECORD.iter_unpack(ctypes.string_at(log.records, size))
    return [(kind, a[:a_size], b[:b_size]) for kind, a_size, b_size, a, b in records]
