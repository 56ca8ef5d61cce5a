"""One client and one server, and which of the two is which."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache

from backtalk._model.protocol import Protocol
from backtalk._model.recording import Boundaries, Recording, Turn
from backtalk._model.settings.target import Transport
from backtalk._protocols.detect import recognise
from backtalk._protocols.registry import BUILTIN_NAMES, builtin_protocol
from backtalk._seeds.load_framing import joined
from backtalk._seeds.pcap.packets import Endpoint
from backtalk._seeds.pcap.tcp import Piece

_FIRST_USER_PORT, _FIRST_EPHEMERAL_PORT = 1024, 32768


@dataclass(frozen=True)
class Conversation:
    transport: Transport
    client: Endpoint
    server: Endpoint
    pieces: Sequence[Piece]
    is_guessed: bool = False
    """Nothing but the port numbers or who spoke first says which is the server."""

    def __str__(self) -> str:
        return f"{self.client} to {self.server}"

    def swapped(self) -> "Conversation":
        return replace(self, client=self.server, server=self.client)

    def recording(self, name: str = "") -> Recording:
        turns = [Turn(piece.sender == self.client, piece.data) for piece in self.pieces]
        if self.transport is Transport.UDP:
            return Recording(name, (*turns,), Boundaries.REQUESTS, self.transport, self.server.port)
        return Recording(
            name, (*joined(turns),), Boundaries.STREAM, self.transport, self.server.port
        )

    def speaks(self, protocol: Protocol | None = None) -> list[Protocol]:
        """The protocols that it plainly is, of the built-in ones or just this one."""
        return recognise([self.recording()], among=[protocol] if protocol else ())


def oriented(
    conversation: Conversation, protocol: Protocol | None, server_ports: Collection[int]
) -> Conversation:
    """Turned the right way round, when no handshake shows it. It is given first speaker first."""
    both = conversation, conversation.swapped()
    own_ports = protocol.usual_ports if protocol else ()
    for fits in (
        lambda way: way.server.port in server_ports,
        lambda way: bool(protocol and way.speaks(protocol)),
        lambda way: way.server.port in own_ports,
        lambda way: bool(way.speaks()),
        lambda way: way.server.port in _usual_ports(),
        lambda way: way.server.port < _FIRST_USER_PORT,
    ):
        if len(fitting := list(filter(fits, both))) == 1:
            return fitting[0]
    client, server = conversation.client.port, conversation.server.port
    if conversation.transport is Transport.TCP:
        return replace(both[client < server], is_guessed=True)
    if server < _FIRST_EPHEMERAL_PORT <= client:
        return conversation
    return replace(both[client < _FIRST_EPHEMERAL_PORT <= server], is_guessed=True)


@cache
def _usual_ports() -> frozenset[int]:
    return frozenset(port for name in BUILTIN_NAMES for port in builtin_protocol(name).usual_ports)
