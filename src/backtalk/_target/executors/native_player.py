"""A `LocalPlayer` that sends, waits and reads in C, with native/client/exchange.c.

That covers the usual step: the server is one task, and blocks in a call in which it was idle
before. Whatever else happens is handed back to `LocalPlayer`, which goes on from there.
"""

import ctypes
from functools import cache
from time import monotonic

from backtalk._native import client_library
from backtalk._target.client.client import Bookmark
from backtalk._target.client.connection import READ_BYTES
from backtalk._target.executors.local_player import LocalPlayer
from backtalk._target.executors.scripts import Diverged
from backtalk._target.server.process import ServerProcess

_HAS_MORE, _CUT_SHORT, _FLAG_BITS = 1, 2, 2
_MAX_WAKINGS = 8


class Look(ctypes.Structure):
    _fields_ = (
        ("call_fd", ctypes.c_int32),
        ("last_id_fd", ctypes.c_int32),
        ("call", ctypes.c_char * 256),
        ("last_id", ctypes.c_char * 64),
    )


class Wire(ctypes.Structure):
    _anonymous_ = ("look",)
    _fields_ = (
        ("look", Look),
        ("output_fd", ctypes.c_int32),
        ("is_tcp", ctypes.c_int32),
        ("sent", ctypes.c_uint64),
        ("reply", ctypes.c_char * READ_BYTES),
    )


@cache
def _only_wire() -> tuple[Wire, int, memoryview]:
    """With its address and its reply. It holds nothing from one exchange to the next."""
    wire = Wire()
    return wire, ctypes.addressof(wire), memoryview(wire).cast("B")[Wire.reply.offset :]


class NativePlayer(LocalPlayer):
    def __init__(self, server: ServerProcess, bookmark: Bookmark) -> None:
        super().__init__(server, bookmark)
        self._exchange = client_library().exchange
        self._wire, self._wire_address, self._reply = _only_wire()
        self._wire.last_id_fd, self._wire.output_fd = server.tasks.last_id_fd, server.output.fd
        self._wire.is_tcp = bool(server.addresses[0].port)
        self.under_way: tuple[bytes, bytes] | None = None
        """The next request, if a batch has sent it already, with what it has read of the reply."""

    def _send(self, data: bytes) -> bytes:
        if self.under_way:
            (request, reply), self.under_way = self.under_way, None
            if data != request:
                raise Diverged(self.client.exchanges[-1].label, is_in_next=True)
            if reply:
                self.client.take_reply(reply)
            super()._await_reply()
            return data
        if self.client.has_datagrams or (sent := self._send_and_await(data)) is None:
            return super()._send(data)
        if sent == len(data):
            return data
        super()._await_reply()
        if not sent or self.is_over:
            return data[:sent]
        return data[:sent] + super()._send(data[sent:])

    def _await_reply(self) -> None:
        if self._send_and_await(b"") is None:
            super()._await_reply()

    def _send_and_await(self, data: bytes) -> int | None:
        """How many bytes went; the reply is awaited if all did. None if nothing was done."""
        client, tasks, wire = self.client, self._server.tasks, self._wire
        if len(tasks.watched) != 1 or self._server.polling:
            return None
        (task,) = tasks.watched.values()
        if (call_fd := task.call_fd()) is None:
            return None
        wire.call_fd, size = call_fd, len(data)
        for _ in range(_MAX_WAKINGS):
            stream = client.stream_fd
            result = self._exchange(self._wire_address, stream, data, len(data))
            if result == _CUT_SHORT:
                return int(wire.sent)
            data, woken = b"", False
            if received := result >> _FLAG_BITS:
                woken = client.take_reply(self._reply[:received].tobytes())
            is_idle = (
                task.known_waits.get(wire.call) is False and wire.last_id == tasks.last_id_text
            )
            if not is_idle or monotonic() >= self._limits.next_look:
                break
            task.awaits_lock = False
            if result & _HAS_MORE or stream < 0 or client.side.is_open:
                woken = woken or self._collect()
            if not woken:
                if not self._owes_reply():
                    return size
                break
        super()._await_reply()
        return size
