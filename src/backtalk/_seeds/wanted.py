"""What is known of the server whose conversations are looked for."""

from collections.abc import Callable
from dataclasses import dataclass

from backtalk._model.errors import SetupError
from backtalk._model.protocol import Protocol
from backtalk._model.settings.target import Transport


@dataclass(frozen=True, kw_only=True)
class Wanted:
    port: int | None = None
    transport: Transport | None = None
    protocol: Protocol | None = None
    only_this_port: bool = False
    """Otherwise `port` is the live server's, and the recorded one may have had another."""
    live_port: Callable[[], int | None] = lambda: None
    """Starts the server to see its port, so it is asked only when there is a choice to make."""


class NothingWanted(SetupError):
    """A capture holds none of those. In a folder, another file may."""
