"""The buffers and calls of native/client/batch.c, which plays many cases with no Python between."""

import ctypes
import select
import socket
import struct
from array import array
from collections.abc import Sequence
from ctypes import c_char, c_char_p, c_int32, c_void_p
from enum import IntEnum
from itertools import accumulate

from backtalk._model.outcome import Features
from backtalk._native import client_library
from backtalk._target.client.client import Client
from backtalk._target.executors.fork_server import RestingChild
from backtalk._target.executors.native_player import Look
from backtalk._target.executors.scripts import Script
from backtalk._target.sandbox.file_reset import UsualFile
from backtalk._target.server.proc import syscalls
from backtalk._target.server.proc.idleness import IDLE
from backtalk._target.server.process import ServerProcess

_MAX_WAITS, _MAX_WATCHED = 16, 11
_REPLIES_ROOM, _FEATURES_ROOM = 1 << 20, 1 << 19
_RESULT = struct.Struct("9i")
_WAITS_FOR_INPUT = syscalls.ON_ONE_DESCRIPTOR | syscalls.MULTIPLEXERS


class Stop(IntEnum):
    """See batch.c."""

    DONE = 1
    HAS_CHORES = 2
    UNREWOUND = 3
    IN_STEP = 4
    SPOILT = 5
    SERVER_LOST = 6


_NEW, _KEPT = 1, 2
STAYED, HUNG_UP, CLOSED, EXITED = range(4)


Result = tuple[list[bytes], int, int, float, bytes, Features]
"""A case's replies, ending, wait status, seconds, output and features."""


class _Wait(ctypes.Structure):
    _fields_ = (("head", c_char * 64), ("tail", c_char * 64))


class _Watched(ctypes.Structure):
    _fields_ = (("fd", c_int32), ("events", ctypes.c_short), ("revents", ctypes.c_short))


class _UsualFile(ctypes.Structure):
    _fields_ = (
        *((name, c_int32) for name in ("fd", "watch")),
        ("content", c_char_p),
        ("size", ctypes.c_int64),
        ("times", ctypes.c_int64 * 4),
        ("events_size", ctypes.c_int64),
        ("events", ctypes.c_uint8 * 4096),
    )


class _Batch(ctypes.Structure):
    _fields_ = (
        ("look", Look),
        ("waits", _Wait * _MAX_WAITS),
        ("last_id", c_char * 64),
        ("end_signals", ctypes.c_uint64 * 32),
        ("watched", _Watched * _MAX_WATCHED),
        *((name, c_int32) for name in ("wait_count", "watched_count", "child", "channel")),
        *((name, c_int32) for name in ("reconnects", "has_chores", "connection")),
        ("server", ctypes.c_uint32 * 7),
        ("usual_file", _UsualFile),
        ("shared", c_void_p),
        *((name, c_char_p) for name in ("counts", "cleanup")),
        ("earlier", c_void_p),
        *((name, c_char_p) for name in ("scripts", "requests", "request_ends")),
        *((name, c_void_p) for name in ("results", "replies", "reply_ends", "features")),
        *((name, c_int32) for name in ("map_size", "script_count", "replies_room")),
        *((name, c_int32) for name in ("features_room", "next", "replies_used", "features_used")),
    )


def _zeros(kind: str, count: int) -> tuple[memoryview, int]:
    """With their address."""
    items = array(kind, [0]) * count
    return memoryview(items), items.buffer_info()[0]


class Batch:
    def __init__(self, server: ServerProcess) -> None:
        self._server = server
        self._play = client_library().play_batch
        self._batch = batch = _Batch(shared=server.memory.address, replies_room=_REPLIES_ROOM)
        self._replies, batch.replies = _zeros("B", _REPLIES_ROOM)
        batch.map_size = -1
        self._first_steps: list[int] = []
        self._known_waits = 0
        self._address = ctypes.addressof(batch)
        self._usual: UsualFile | None = None
        self._usual_file = batch.usual_file
        self._usual_file.fd = -1
        batch.look.last_id_fd = server.tasks.last_id_fd
        # Only in a sandbox is there a descriptor that tells of each new line in a log.
        batch.has_chores = server.files.changes_fd < 0
        for each in batch.watched:
            each.events = select.POLLIN
        batch.watched[0].fd, batch.watched[1].fd = server.output.fd, server.files.changes_fd

    @property
    def played(self) -> int:
        """How many scripts have been begun."""
        return int(self._batch.next)

    @property
    def has_kept_connection(self) -> bool:
        return bool(self._batch.connection == _KEPT)

    @property
    def has_whole_map(self) -> bool:
        """If not, the server has begun to use more of the map, and the results lack that part."""
        return bool(self._batch.map_size == self._server.memory.used_bytes())

    def load(self, scripts: Sequence[tuple[Script, bool]], counts: bytes, cleanup: bytes) -> None:
        """Each script comes with whether its case has a teardown."""
        batch, size = self._batch, self._server.memory.used_bytes()
        if batch.map_size != size:
            batch.map_size, batch.features_room = size, size + _FEATURES_ROOM
            self._earlier, batch.earlier = _zeros("B", size)
            self._features, batch.features = _zeros("I", batch.features_room)
        batch.counts = counts.ljust(size, b"\0")
        batch.cleanup = cleanup.ljust(size, b"\0") if cleanup else None
        requests: list[bytes] = []
        heads: list[int] = []
        for script, has_teardown in scripts:
            heads += len(requests), len(script.requests), has_teardown
            requests += script.requests
        self._first_steps = heads[::3]
        batch.scripts, batch.requests = array("i", heads).tobytes(), b"".join(requests)
        batch.request_ends = array("i", accumulate(map(len, requests), initial=0)).tobytes()
        self._results, batch.results = _zeros("B", _RESULT.size * len(scripts))
        self._reply_ends, batch.reply_ends = _zeros("i", len(requests))
        batch.script_count = len(scripts)
        batch.next = batch.replies_used = batch.features_used = 0

    def attach(self, client: Client, child: RestingChild, is_kept: bool) -> None:
        """Unless the child has kept the client's connection, that is a new one."""
        batch = self._batch
        batch.connection, batch.last_id = (
            _KEPT if is_kept else _NEW,
            self._server.tasks.last_id_text,
        )
        batch.child, batch.look.call_fd, batch.channel = child.id, child.call_fd, child.channel
        for index, fd in enumerate((client.stream_fd, *client.side.listener_fds), 2):
            batch.watched[index].fd, batch.watched_count = fd, index + 1
        if not self._known_waits and client.connection:
            batch.reconnects = self._server.protocol.reconnects
            ctypes.memmove(batch.end_signals, child.end_signals, len(child.end_signals))
            address = _sockaddr(client.connection.socket)
            ctypes.memmove(batch.server, address, len(address))

    def play(self) -> int:
        """Go on to the next `Stop`."""
        files, file = self._server.files, self._usual_file
        if (usual := files.usual) is not self._usual:
            self._usual, file.fd = usual, usual.fd if usual else -1
            if usual:
                file.watch, file.content, file.size = usual.watch, usual.content, usual.saved.size
                file.times[:] = [part for ns in usual.saved.times_ns for part in divmod(ns, 10**9)]
        stop: int = self._play(self._address)
        if size := file.events_size:
            file.events_size = 0
            files.add_changes(ctypes.string_at(file.events, size))
        return stop

    def result(self, index: int) -> Result:
        steps, ending, status, duration_us, start, *ranges = _RESULT.unpack_from(
            self._results, index * _RESULT.size
        )
        first, data, replies = self._first_steps[index], self._replies, []
        for end in self._reply_ends[first : first + steps]:
            replies.append(data[start:end].tobytes())
            start = end
        output = data[ranges[0] : ranges[1]].tobytes()
        features = self._features[ranges[2] : ranges[3]].tobytes()
        return replies, ending, status, duration_us / 1e6, output, features

    def learn_wait(self) -> bool:
        """Take the call that the server is in for idleness from now on, if it waits for input."""
        server, batch = self._server, self._batch
        if server.tasks.scan() is not IDLE or len(server.tasks.watched) != 1:
            return False
        fields = batch.look.call.split()
        if len(fields) != 9 or (number := int(fields[0])) not in _WAITS_FOR_INPUT:
            return False
        # The call, its descriptor or their number, and its place. Buffers and timeouts may vary.
        head = b" ".join(fields[: 3 if number in syscalls.POLLS else 2]) + b" "
        tail = b" %b %b\n" % tuple(fields[-2:])
        (task,) = server.tasks.watched.values()
        if (
            batch.look.call not in task.known_waits
            or any((e.head, e.tail) == (head, tail) for e in batch.waits[: batch.wait_count])
            or server.baseline.is_locked_up()
        ):
            return False
        batch.waits[self._known_waits % _MAX_WAITS] = _Wait(head, tail)
        self._known_waits += 1
        batch.wait_count = min(self._known_waits, _MAX_WAITS)
        return True

    def forget_server(self) -> None:
        self._known_waits = self._batch.wait_count = 0


def _sockaddr(connection: socket.SocketType) -> bytes:
    host, port, *_ = connection.getpeername()
    family = connection.family
    flow = bytes(4) if family == socket.AF_INET6 else b""
    head = struct.pack("H", family) + struct.pack("!H", port)
    return head + flow + socket.inet_pton(family, host)
