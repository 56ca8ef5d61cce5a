"""Running boofuzz inside backtalk's sandbox, on the messages that SPFuzz is given."""

import os
import pickle
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from backtalk._campaign.job import Link
from backtalk._model.case import Case, Close, Length, Message, Open, Reference, Send, Transfer
from backtalk._model.errors import SetupError
from backtalk._protocols.describe.description import Description, description_of
from backtalk._protocols.describe.fields import HeadClass
from backtalk._protocols.registry import protocol_of
from backtalk._target.local import LocalServer
from backtalk._target.server.process import Start
from backtalk._workers.process import run_job
from testbed.servers import Subject

_TIME_TO_STOP_S = 60
# boofuzz does no cryptography, so it gets each message as far into the handshake as it can come.
_TLS_PATHS = (
    ("HELLO",),
    *(("HELLO", each) for each in ("CERTIFICATE", "KEY_EXCHANGE", "WARNING", "HEARTBEAT", "DATA")),
    ("HELLO", "KEY_EXCHANGE", "CERTIFICATE_VERIFY"),
    ("HELLO", "KEY_EXCHANGE", "CHANGE_CIPHER"),
    ("HELLO", "KEY_EXCHANGE", "CHANGE_CIPHER", "FINISHED"),
)


def cases_sent(python: Path, subject: Subject, seconds: float) -> list[Case]:
    """With the uploads that backtalk would add."""
    protocol = protocol_of(subject.target)
    description = description_of(protocol)
    assert description
    is_tls = protocol.name == "tls"
    paths = _TLS_PATHS if is_tls else [(*e[0], name) for name, e in description.preambles.items()]
    plan = {
        "seconds": seconds,
        "is_text": not is_tls,
        "messages": {name: list(_flat(description, name)) for name in description.requests},
        "targets": [(path, key) for path in paths for key in _fuzzed(description, path[-1])],
    }
    return [
        (
            *(Send(Message.of(each)) for each in requests),
            *(step for step in protocol.case_of(requests[-1:]) if type(step) is Transfer),
        )
        for requests in run_job(subject.target, _Job(python, plan), lambda event: None)
    ]


def _fuzzed(description: Description, name: str) -> list[str]:
    """A command's name only if it has no other field, as a server refuses the others unread."""
    slots = description.requests[name].slots
    others = [slot for slot in slots if slot.field.head is not HeadClass.COMMAND]
    return [slot.key for slot in others or slots]


def _flat(description: Description, name: str) -> Iterator[tuple[Any, ...]]:
    """The message's segments as plain values, each with the field that it is the value of."""
    key = ""
    for segment in description.message(name).segments:
        match segment:
            case Open(field):
                yield "open", (key := field), None
            case Close():
                yield "close", (key := ""), None
            case Length(field, _, width):
                yield "length", key, (field, width)
            case Reference(_, value) | (bytes() as value):
                yield "bytes", key, value


@dataclass(frozen=True)
class _Job:
    python: Path
    plan: dict[str, Any]

    def run(self, server: LocalServer, link: Link) -> list[list[bytes]]:
        server.process.start(Start(untouched=True))
        # A worker's own policy would delay a fuzzer that wakes from timers.
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
        done = subprocess.run(
            [self.python, "-I", Path(__file__).with_name("boofuzz_script.py")],
            input=pickle.dumps(self.plan | {"port": server.process.port}),
            cwd="/dev/shm",
            capture_output=True,
            timeout=self.plan["seconds"] + _TIME_TO_STOP_S,
        )
        if done.returncode:
            raise SetupError("boofuzz stopped early.", "See its output.", done.stderr)
        return list(pickle.loads(done.stdout))
