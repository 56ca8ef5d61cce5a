"""Runs boofuzz on an FTP server on loopback, and writes down each conversation that it sends.

spfuzz.py starts this in backtalk's sandbox, with the Python of boofuzz's own environment. boofuzz
takes fields in order, and would spend a short run on the first command's name. So each command gets
an equal share of the time, for its argument.
"""

import json
import pickle
import socket
import sys
import time
import zlib
from contextlib import suppress
from typing import Any

import boofuzz  # type: ignore[import-not-found]

# Some requests get no reply. A late one costs no coverage, as all that was sent is played again.
_REPLY_TIMEOUT_S = 0.02
_NEVER = 1 << 30


class TimeIsUp(BaseException):
    """boofuzz has no limit of time, and catches every ordinary exception."""


class Recorded(boofuzz.TCPSocketConnection):  # type: ignore[misc]
    def __init__(self, port: int, deadline: float, conversations: list[list[bytes]]) -> None:
        super().__init__("127.0.0.1", port, send_timeout=1, recv_timeout=_REPLY_TIMEOUT_S)
        self._deadline, self._conversations = deadline, conversations

    def open(self) -> None:
        if time.monotonic() > self._deadline:
            raise TimeIsUp
        super().open()
        self._sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._conversations.append([])
        self.recv(4096)  # the greeting

    def send(self, data: bytes) -> int:
        self._conversations[-1].append(data)
        return int(super().send(data))


def quick_session(connection: Recorded) -> Any:  # noqa: ANN401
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


def _fuzz(verb: str, commands: dict[str, Any], connection: Recorded) -> int:
    """Returns how many cases this command would have needed."""
    session = quick_session(connection)
    path, earlier = [verb], None
    while after := commands[path[0]][1]:
        path.insert(0, after)
    for each in path:
        fields = (
            boofuzz.Static("name", each + " "),
            boofuzz.String("argument", commands[each][0], fuzzable=each == verb),
            boofuzz.Static("end", "\r\n"),
        )
        request = boofuzz.Request(each, children=fields)
        session.connect(*([request] if earlier is None else [earlier, request]))
        earlier = request
    needed = int(session.num_mutations(max_depth=1))
    with suppress(TimeIsUp):
        session.fuzz(max_depth=1)
    return needed


def main(port: int, seconds: float, output: str, commands: dict[str, Any]) -> None:
    started, needed, conversations = time.monotonic(), 0, list[list[bytes]]()
    for number, verb in enumerate(commands, 1):
        deadline = started + seconds * number / len(commands)
        needed += _fuzz(verb, commands, Recorded(port, deadline, conversations))
    print(needed, flush=True)
    with open(output, "wb") as file:
        pickle.dump([zlib.compress(pickle.dumps(each), 1) for each in conversations if each], file)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
