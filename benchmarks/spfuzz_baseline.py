"""Running boofuzz inside backtalk's sandbox, and turning what it sent into cases."""

import json
import os
import pickle
import subprocess
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from backtalk._campaign.job import Link
from backtalk._model.case import Case, Message, Send, Transfer
from backtalk._model.errors import SetupError
from backtalk._protocols.builtin.ftp import PROTOCOL as FTP
from backtalk._target.local import LocalServer
from backtalk._target.server.process import Start
from testbed.examples import CACHE

BOOFUZZ = CACHE / "boofuzz/bin/python"
_TIME_TO_STOP_S = 120


@dataclass(frozen=True)
class Sent:
    """boofuzz's conversations, compressed, as some hold megabytes."""

    conversations: list[bytes]

    def __len__(self) -> int:
        return len(self.conversations)

    def __iter__(self) -> Iterator[Case]:
        for conversation in self.conversations:
            requests = pickle.loads(zlib.decompress(conversation))
            uploads = [step for step in FTP.case_of(requests[-1:]) if type(step) is Transfer]
            yield *(Send(Message.of(each)) for each in requests), *uploads


@dataclass(frozen=True)
class BoofuzzJob:
    commands: dict[str, tuple[str, str]]
    seconds: float

    def run(self, server: LocalServer, link: Link) -> tuple[list[bytes], int]:
        """What it sent, and how many cases mutate one field each."""
        output = Path("/dev/shm/sent")
        server.process.start(Start(untouched=True))
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
        options = json.dumps([server.process.port, self.seconds, str(output), self.commands])
        result = subprocess.run(
            [BOOFUZZ, "-I", Path(__file__).with_name("spfuzz_boofuzz.py"), options],
            cwd=output.parent,
            capture_output=True,
            timeout=self.seconds + _TIME_TO_STOP_S,
        )
        if not output.exists():
            raise SetupError("boofuzz stopped early.", "See its output.", result.stderr)
        return pickle.loads(output.read_bytes()), int(result.stdout.split()[0])
