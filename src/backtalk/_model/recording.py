"""A conversation as a file holds it, before it is framed by a protocol."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from backtalk._model.settings.target import Transport


class Turn(NamedTuple):
    from_client: bool
    data: bytes


class Boundaries(Enum):
    """What one turn of the client's is."""

    REQUESTS = auto()
    """One request: a datagram, or a transcript's or a replayable file's message."""
    STREAM = auto()
    """All that the client sent before the server spoke again, byte for byte."""
    TYPED = auto()
    """A whole raw file, which an editor may have saved."""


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
