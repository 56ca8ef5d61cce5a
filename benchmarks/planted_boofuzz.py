"""Runs boofuzz on a server that it restarts after each crash, and saves those as AFLNet would.

planted.py starts this in backtalk's sandbox, with the Python of boofuzz's own environment.
"""

import json
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import boofuzz  # type: ignore[import-not-found]
from spfuzz_boofuzz import Recorded, TimeIsUp, quick_session  # type: ignore[import-not-found]

# The server's longest line. Without a bound, most of boofuzz's time would go into megabytes.
_LONGEST_ARGUMENT = 500


class Watched(Recorded):  # type: ignore[misc]
    def __init__(self, command: list[str], port: int, seconds: float, crashes: Path) -> None:
        super().__init__(port, time.monotonic() + seconds, [])
        self._command, self._crashes = command, crashes
        self._start_server()

    @property
    def cases(self) -> int:
        return len(self._conversations)

    def _start_server(self) -> None:
        nowhere = subprocess.DEVNULL
        self._server = subprocess.Popen(self._command, stdout=nowhere, stderr=nowhere)
        while not self._greets():
            time.sleep(0.001)

    def _greets(self) -> bool:
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)) as probe:
            return bool(probe.recv(4096))
        return False

    def recv(self, max_bytes: int) -> bytes:
        with suppress(boofuzz.exception.BoofuzzError):
            if reply := super().recv(max_bytes):
                return bytes(reply)
        self._is_suspect = True
        return b""

    def open(self) -> None:
        if self._conversations and self._is_suspect and not self._greets():
            self._server.wait()
            requests = self._conversations[-1]
            saved = b"".join(len(each).to_bytes(4, sys.byteorder) + each for each in requests)
            (self._crashes / f"id:{self.cases:06}").write_bytes(saved)
            self._start_server()
        self._is_suspect = False
        super().open()


def _request(verb: str, argument: str) -> Any:  # noqa: ANN401
    fields = [boofuzz.Static("name", verb + " " * bool(argument))]
    fields += [boofuzz.String("argument", argument, max_len=_LONGEST_ARGUMENT)] * bool(argument)
    # A request that has nothing to mutate would never be sent.
    ends = boofuzz.Group("end", default_value="\r\n", values=["\n"])
    return boofuzz.Request(verb, children=(*fields, ends))


def main(
    command: list[str], port: int, seconds: float, output: str, commands: dict[str, Any]
) -> None:
    for name in ("replayable-queue", "replayable-crashes"):
        Path(output, name).mkdir(parents=True)
    started = time.time()
    connection = Watched(command, port, seconds, Path(output, "replayable-crashes"))
    session = quick_session(connection)
    requests = {verb: _request(verb, argument) for verb, (argument, _) in commands.items()}
    for verb, (_, earlier) in commands.items():
        for each in earlier:
            session.connect(*(requests[name] for name in (each, verb) if name))
    with suppress(TimeIsUp):
        session.fuzz()
    stats = {"start_time": started, "last_update": started + seconds, "stability": "100%"}
    stats["execs_done"] = connection.cases
    Path(output, "fuzzer_stats").write_text("".join(f"{k} : {v}\n" for k, v in stats.items()))


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
