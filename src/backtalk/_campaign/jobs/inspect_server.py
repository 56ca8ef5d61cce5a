"""Short looks at a server, to settle what the user has left open before a campaign is made."""

from collections.abc import Sequence
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING

from backtalk._campaign.job import Link
from backtalk._model.case import Case
from backtalk._model.outcome import Outcome
from backtalk._model.settings.target import Transport

if TYPE_CHECKING:
    from backtalk._target.interface import Server

_LONGEST_S = 15.0
_LATE_REPLY_S = 0.25


@dataclass(frozen=True)
class Greeting:
    data: bytes
    port: int
    transport: Transport | None
    """None if the server takes both on that port."""


@dataclass(frozen=True)
class GreetingJob:
    def run(self, server: "Server", link: Link) -> Greeting:
        with server.learning(_LATE_REPLY_S):
            outcome = server.play(())
        data = b"".join(exchange.received for exchange in outcome.exchanges)
        transport = None if server.takes_both_transports else server.address.transport
        return Greeting(data, server.address.port, transport)


@dataclass(frozen=True)
class RehearsalJob:
    """Plays cases with the server's own randomness and clock, as far as time allows."""

    cases: Sequence[Case]

    def run(self, server: "Server", link: Link) -> list[Outcome]:
        deadline = monotonic() + _LONGEST_S
        with server.learning(_LATE_REPLY_S):
            return [
                server.play(case, untouched=True) for case in self.cases if monotonic() < deadline
            ]
