"""What happened when a case was run: the exchanges, the verdict, and the stack of a fault."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import NamedTuple, Self

from backtalk._model.case import Closing

_PRINTED = re.compile(r"(?:(.+) \()?(?:(.+):(\d+)|(.+)\+(0x[0-9a-f]+))\)?", re.S)

State = str
START: State = "start"
"""The state before the server has said anything."""

GREETING_LABEL = "(connect)"
TRANSFER_LABEL = "(data)"
RECONNECT_LABEL = "(reconnect)"
CONNECT_LABEL = "(open)"
CLOSING_LABELS = {how: f"({how})" for how in Closing}
SKIPPED_LABEL = "(skipped)"
"""Of a step whose connection was not open, if a later step was played."""
CONNECTION_LABELS = frozenset({RECONNECT_LABEL, CONNECT_LABEL, *CLOSING_LABELS.values()})
"""Of the steps that open or end a connection."""

Features = bytes
"""Native 32-bit words in ascending order, each `edge << 3 | hit bucket`."""

KnownEdges = Callable[[range], bytes]
"""Gives one byte for each edge of a range, which is 0 unless the search has seen that edge."""


class Location(NamedTuple):
    """One frame of a stack. What is not known is empty, or 0."""

    module: str = ""
    """The name of the program or library, without its folder."""
    offset: int = 0
    function: str = ""
    file: str = ""
    """As the compiler recorded it, so mostly an absolute path on the machine that built it."""
    line: int = 0

    @property
    def name(self) -> str:
        if self.function or not self.file:
            return self.function or self._address
        return f"{self.file.rpartition('/')[2]}:{self.line}"

    @property
    def _address(self) -> str:
        return f"{self.module}+{self.offset:#x}"

    def __str__(self) -> str:
        where = f"{self.file}:{self.line}" if self.file else self._address
        return f"{self.function} ({where})" if self.function else where

    @classmethod
    def parse(cls, printed: str) -> Self:
        if not (match := _PRINTED.fullmatch(printed)):
            return cls(function=printed)
        function, file, line, module, offset = match.groups("")
        return cls(module, int(offset or "0", 16), function, file, int(line or 0))


class Verdict(StrEnum):
    OK = "ok"
    CRASH = "crash"
    HANG = "hang"
    FAILURE = "failure"
    """It failed with no fatal signal, as by an exception, an exit status or a user's rule."""
    COULD_NOT_RUN = "could not run"


class Ending(StrEnum):
    """What the server was doing when the case ended, unless it had crashed."""

    ANSWERED = "answered"
    SILENT = "silent"
    """It waits for more input, though a reply is due."""
    CLOSED = "closed"
    """It ended the connection, and lives on."""
    EXITED = "exited"
    """All its processes ended, with no fatal signal."""
    ASLEEP = "asleep"
    """It sleeps for longer than the timeout."""
    SPINNING = "spinning"
    BLOCKED = "blocked"
    """It waits for something that no client can bring about, as in a deadlock."""
    OUT_OF_MEMORY = "out of memory"
    TOO_MANY_TASKS = "too many tasks"


# For the path of every case, where looking a member up on its class shows in the rate.
OK, ANSWERED = Verdict.OK, Ending.ANSWERED


class Push(NamedTuple):
    """What the server sent to a client during another client's step."""

    connection: int
    received: bytes


class Exchange(NamedTuple):
    """One step as it went over the wire, and all that came back until the server was idle."""

    label: str
    sent: bytes
    received: bytes
    states: tuple[State, ...]
    """Those of what was pushed, and then those of the step's own replies."""
    connection: int = 0
    pushed: tuple[Push, ...] = ()


class Operands(IntEnum):
    """In the order of native/shared.h."""

    BYTES = 0
    SEARCH = 1
    """The second is looked for in the first."""
    NUMBERS = 2
    """Little-endian."""
    CONSTANT = 3
    """Numbers, of which the second is fixed in the code."""


Comparison = tuple[int, bytes, bytes]
"""One of `Operands`, and the first bytes of the two things that the server compared."""


class Frame(NamedTuple):
    module: str
    offset: int


class Crash(NamedTuple):
    signal: int
    frames: tuple[Frame, ...]


class Failure(NamedTuple):
    """What a server's output or replies show to have gone wrong."""

    kind: str
    symptom: str
    """Such as `KeyError`, `data race` or `state 500`."""
    stack: tuple[Location, ...] = ()
    """The frames of the server's own code, innermost first."""
    origin: str = ""
    """Of a race, the other access."""


@dataclass(slots=True)
class Outcome:
    verdict: Verdict
    exchanges: list[Exchange]
    """The greeting, then one for each step that was reached."""
    features: Features = b""
    is_final: bool = False
    """The server hung up or stopped answering, so no further step could have run."""
    crash: Crash | None = None
    output: bytes = b""
    """The end of what the server printed, or why the case could not run."""
    ending: Ending = Ending.ANSWERED
    """SPINNING and the endings after it go with the verdict HANG."""
    key_log: tuple[str, ...] = ()
    """The secrets of its TLS connections, as lines of an SSLKEYLOGFILE."""
    exit_status: int = 0
    """If the service is gone and should not be, its status, or minus the signal that ended it."""
    hang_stacks: tuple[tuple[Frame, ...], ...] = ()
    """Samples of the stack of a task that hangs, each with its innermost frame first."""
    exit_stack: tuple[Frame, ...] = ()
    """Where the service called `exit` with that status, if it did."""
    failures: tuple[Failure, ...] = ()
    """Each is a finding of its own."""
    has_teardown: bool = True
    """If not, the server was reset before it saw the client leave, and some edges are missing."""
    _path: list[State] | None = field(default=None, init=False, repr=False, compare=False)

    @property
    def path(self) -> list[State]:
        """Made once, as several parts of the search read it after each case."""
        if self._path is None:
            self._path = [state for exchange in self.exchanges for state in exchange.states]
        return self._path

    @property
    def steps_run(self) -> int:
        return max(0, len(self.exchanges) - 1)

    def transitions(self) -> Iterator[tuple[State, str, State]]:
        """Each (state, request label, next state) along the path."""
        previous = START
        for exchange in self.exchanges:
            for state in exchange.states:
                yield previous, exchange.label, state
                previous = state
