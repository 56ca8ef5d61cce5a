"""A conversation as a file holds it, and what is known of the conversations that are wanted."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from backtalk._model.case import Case
from backtalk._model.errors import SetupError
from backtalk._model.protocol import Protocol
from backtalk._model.settings.target import Transport


class Event(StrEnum):
    """What a client does to a connection."""

    OPEN = "open"
    CLOSE = "close"
    HALF_CLOSE = "half-close"
    RESET = "reset"
    RECONNECT = "reconnect"
    """All connections are closed, and connection 0 is opened anew."""


class Turn(NamedTuple):
    from_client: bool
    data: bytes
    connection: int = 0
    """Connection 0 is open from the start. Any other needs an event that opens it."""
    event: Event | None = None
    """A turn with an event is no message: it has no data, and `from_client` is false."""

    @classmethod
    def of_event(cls, event: Event, connection: int = 0) -> "Turn":
        return cls(False, b"", connection, event)


class Boundaries(Enum):
    """What one turn of the client's is."""

    REQUESTS = auto()
    """One request: a datagram, or a transcript's or a replayable file's message."""
    STREAM = auto()
    """All that the client sent before the server spoke again, byte for byte."""
    TYPED = auto()
    """A whole raw file, which an editor may have saved."""


class Origin(StrEnum):
    """Where the case in an exact transcript comes from."""

    SEED = "seed"
    CASE = "case"
    """The fuzzer made it, and kept it for what it reached."""
    FINDING = "finding"


class Need(StrEnum):
    """Without it, a finding's case passes even on a server that has the bug."""

    ASAN = "ASan"
    MSAN = "MSan"
    UBSAN = "UBSan"
    TSAN = "TSan"
    DETECT_LEAKS = "--detect-leaks"
    FAIL_ON_OUTPUT = "--fail-on-output"
    FAIL_ON_STATE = "--fail-on-state"
    SANDBOX = "sandbox"
    FIXED_RANDOMNESS = "fixed-randomness"


@dataclass(frozen=True)
class Exact:
    """A case as a campaign had it, which is sent with no framing and no learning."""

    case: Case
    origin: Origin = Origin.SEED
    tls: bool = False
    accepted: int = 0
    """How many of its requests the server accepted. Of a finding, those before the faulty one."""
    rules: str = ""
    """The `protocol_source` of a protocol that is not built in, and is not Python."""
    login: str = field(default="", repr=False)
    remark: str = ""
    """Written as a comment, and so never read."""
    needs: tuple[Need, ...] = ()
    stream: int = 0
    """In a finding that does not come with all random bytes, the key of some that it came with."""


@dataclass(frozen=True)
class Recording:
    name: str
    turns: tuple[Turn, ...]
    boundaries: Boundaries
    transport: Transport | None = None
    port: int | None = None
    """The server's."""
    protocol: str = ""
    """Where the file names one."""
    exact: Exact | None = None
    """Then `turns` only show the case, with the default of each value that is computed."""


@dataclass(frozen=True, kw_only=True)
class Wanted:
    port: int | None = None
    transport: Transport | None = None
    protocol: Protocol | None = None
    only_this_port: bool = False
    """Otherwise `port` is the live server's, and the recorded one may have had another."""
    live_port: Callable[[], int | None] = lambda: None
    """Starts the server to see its port, so it is asked only when there is a choice to make."""
    is_sampled: bool = False
    """For a campaign: of a capture with more than that can use, take a part."""
    run_gap_s: float | None = None
    """If given, a capture's connections stay together, until none has been open for so long."""


class NothingWanted(SetupError):
    """A capture holds no wanted conversation. In a folder, another file may."""
