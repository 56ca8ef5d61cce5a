"""Runs boofuzz on a server on loopback, and writes out each conversation that it sends.

boofuzz_peer.py starts this with the Python of boofuzz's own environment. boofuzz takes fields in
order, and would spend a short run on the first. So each field gets an equal share of the time.
"""

import pickle
import socket
import sys
import time
from contextlib import redirect_stdout, suppress
from typing import Any

import boofuzz  # type: ignore[import-not-found]

# Some requests get no reply. A late one costs no coverage, as all that was sent is played again.
_REPLY_TIMEOUT_S = 0.02
_NEVER = 1 << 30


class TimeIsUp(BaseException):
    """boofuzz has no limit of time, and catches every ordinary exception."""


class Recorded(boofuzz.TCPSocketConnection):  # type: ignore[misc]
    def __init__(self, port: int, is_greeted: bool) -> None:
        super().__init__("127.0.0.1", port, send_timeout=1, recv_timeout=_REPLY_TIMEOUT_S)
        self._is_greeted = is_greeted
        self.deadline = 0.0
        self.conversations: list[list[bytes]] = []

    def open(self) -> None:
        if time.monotonic() > self.deadline:
            raise TimeIsUp
        super().open()
        self._sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.conversations.append([])
        if self._is_greeted:
            self.recv(4096)

    def send(self, data: bytes) -> int:
        self.conversations[-1].append(data)
        return int(super().send(data))


def _request(name: str, segments: list[Any], fuzzed: str, is_text: bool) -> Any:  # noqa: ANN401
    """Only what a length measures is a block, as boofuzz is slow to render blocks."""
    measured = [value[0] for kind, _, value in segments if kind == "length"]
    keys: list[str] = []
    boofuzz.s_initialize(name)
    for kind, key, value in segments:
        if kind == "open":
            keys.append(key)
            if key in measured:
                boofuzz.s_block_start(f"block{measured.index(key)}")
        elif kind == "close":
            if keys.pop() in measured:
                boofuzz.s_block_end()
        elif kind == "length":
            block = f"block{measured.index(value[0])}"
            boofuzz.s_size(block, length=value[1], endian=">", fuzzable=key == fuzzed)
        elif key != fuzzed:
            boofuzz.s_static(value)
        elif is_text:
            boofuzz.s_string(value.decode())
        elif len(value) in (1, 2):
            boofuzz.s_bit_field(int.from_bytes(value, "big"), 8 * len(value), endian=">")
        else:
            boofuzz.s_bytes(value)
    return boofuzz.s_get(name)


def _session(connection: Recorded) -> Any:  # noqa: ANN401
    """With no sleeps, logs or limit on crashes."""
    return boofuzz.Session(
        target=boofuzz.Target(connection=connection),
        receive_data_after_fuzz=True,
        ignore_connection_reset=True,
        ignore_connection_aborted=True,
        crash_threshold_request=_NEVER,
        crash_threshold_element=_NEVER,
        restart_sleep_time=0,
        web_port=None,
        keep_web_open=False,
        fuzz_loggers=[],
        db_filename=":memory:",
        fuzz_db_keep_only_n_pass_cases=1,
    )


def fuzz(plan: dict[str, Any]) -> list[list[bytes]]:
    connection, started = Recorded(plan["port"], is_greeted=plan["is_text"]), time.monotonic()
    for number, (path, key) in enumerate(plan["targets"], 1):
        connection.deadline = started + plan["seconds"] * number / len(plan["targets"])
        if time.monotonic() > connection.deadline:
            continue
        session, earlier = _session(connection), list[Any]()
        for name in path:
            request = _request(f"{name}{number}", plan["messages"][name], key, plan["is_text"])
            session.connect(*earlier, request)
            earlier = [request]
        with suppress(TimeIsUp):
            session.fuzz(max_depth=1)
    return [each for each in connection.conversations if each]


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        sent = fuzz(pickle.load(sys.stdin.buffer))
    pickle.dump(sent, sys.stdout.buffer)
