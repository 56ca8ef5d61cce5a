"""One conversation in a capture: which side is the server, and what is left if packets are lost."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import inf

from backtalk._model.protocol import Protocol
from backtalk._model.recording import Boundaries, Event, Recording, Turn
from backtalk._model.settings.target import Transport
from backtalk._protocols.detect import count_recognised, recognise
from backtalk._protocols.registry import BUILTIN_NAMES, builtin_protocol
from backtalk._seeds.framing import joined, requests_in, whole_length
from backtalk._seeds.pcap.packets import Endpoint
from backtalk._seeds.pcap.tcp import Piece
from backtalk._seeds.pcap.udp import is_group
from backtalk._seeds.runs import Timeline

_FIRST_USER_PORT, _FIRST_EPHEMERAL_PORT = 1024, 32768
_STATUS = re.compile(rb"[1-5]\d\d[ -]|(?:[+-]|\* )?(?:OK|ERR|ERROR)\b")

_WHOLE_PACKETS = "Capture whole packets with `tcpdump -s 0`."


@dataclass(frozen=True)
class CapturedConversation:
    transport: Transport
    client: Endpoint
    server: Endpoint
    pieces: Sequence[Piece]
    is_guessed: bool = False
    """Nothing but the port numbers or who spoke first says which is the server."""
    is_cut: bool = False
    """Its later packets were not read."""
    began_s: float = 0
    ended_s: float = inf
    client_left: tuple[float, Event] | None = None

    def __str__(self) -> str:
        return f"{self.client} to {self.server}"

    @property
    def has_request(self) -> bool:
        return any(piece.sender == self.client for piece in self.pieces)

    def swapped(self) -> "CapturedConversation":
        return replace(self, client=self.server, server=self.client, client_left=None)

    def recording(self, name: str = "") -> Recording:
        turns = [Turn(piece.sender == self.client, piece.data) for piece in self.pieces]
        if self.transport is Transport.UDP:
            boundaries = Boundaries.REQUESTS
        else:
            turns, boundaries = joined(turns), Boundaries.STREAM
        return Recording(name, tuple(turns), boundaries, self.transport, self.server.port)

    def speaks(self, protocol: Protocol | None = None) -> list[Protocol]:
        """The protocols that recognise it, among the built-in ones or only the given one."""
        return recognise([self.recording()], among=[protocol] if protocol else ())


def oriented(
    conversation: CapturedConversation, protocol: Protocol | None, server_ports: Collection[int]
) -> CapturedConversation:
    """Decide which side is the server, without a handshake. The first speaker comes as client."""
    both = conversation, conversation.swapped()
    own_ports = protocol.usual_ports if protocol else ()
    for fit in (
        lambda way: way.server.port in server_ports,
        lambda way: _fit_of_requests(way, protocol) if protocol else 0,
        lambda way: way.server.port in own_ports,
        lambda way: _fit_of_requests(way, None),
        _has_only_statuses,
        lambda way: way.server.port in _usual_ports(),
        lambda way: way.server.port < _FIRST_USER_PORT,
    ):
        one, other = map(fit, both)
        if one != other:
            return both[one < other]
    client, server = conversation.client.port, conversation.server.port
    if conversation.transport is Transport.TCP:
        return replace(both[client < server], is_guessed=True)
    if server < _FIRST_EPHEMERAL_PORT <= client:
        return conversation
    return replace(both[client < _FIRST_EPHEMERAL_PORT <= server], is_guessed=True)


def _fit_of_requests(way: CapturedConversation, protocol: Protocol | None) -> int:
    """A server may make requests too, as SIP's does, but its client makes more."""
    recording = way.recording()
    return max((1 + count_recognised(each, recording) for each in way.speaks(protocol)), default=0)


def _has_only_statuses(way: CapturedConversation) -> bool:
    replies = [turn.data for turn in way.recording().turns if turn.data and not turn.from_client]
    return bool(replies) and all(map(_STATUS.match, replies))


def settled(conversations: Sequence[CapturedConversation]) -> list[CapturedConversation]:
    """Replace guesses by what the other conversations show of the same endpoints."""
    servers = {each.server for each in conversations if not each.is_guessed}
    result = []
    for each in conversations:
        if each.is_guessed and (each.client in servers) != (each.server in servers):
            # Members answer to the group too, so what is no request there is taken for a reply.
            is_backwards = each.client in servers or is_group(each.server)
            each = replace(each.swapped() if is_backwards else each, is_guessed=False)
        result.append(each)
    return result


@cache
def _usual_ports() -> frozenset[int]:
    return frozenset(port for name in BUILTIN_NAMES for port in builtin_protocol(name).usual_ports)


def salvaged(
    conversation: CapturedConversation, name: str, protocol: Protocol | None, file_is_cut: bool
) -> tuple[Recording, list[str]]:
    """The part of a conversation that is complete, and a warning for each side that lost data."""
    if conversation.transport is Transport.UDP:
        whole = [piece for piece in conversation.pieces if not piece.lost]
        lost = len(conversation.pieces) - len(whole)
        warning = (
            f"{name}: left out {lost:,} of {len(conversation.pieces):,} datagrams, as a short"
            f" snap length or a missing fragment cut them. {_WHOLE_PACKETS}"
        )
        return replace(conversation, pieces=whole).recording(name), [warning] if lost else []
    kept, client_hole, server_hole = _up_to_holes(conversation)
    recording, warnings = replace(conversation, pieces=kept).recording(name), []
    if client_hole or file_is_cut:
        recording = _without_partial_request(recording, protocol, bool(client_hole))
    if client_hole:
        warnings.append(_warning(name, client_hole, "client", "The conversation ends before that."))
    if server_hole:
        warnings.append(_warning(name, server_hole, "server", "Replies end where they break off."))
    return recording, warnings


def timeline_of(conversation: CapturedConversation, recording: Recording) -> Timeline:
    """When each part of what was salvaged was said."""
    if conversation.transport is Transport.UDP:
        pieces = [piece for piece in conversation.pieces if not piece.lost]
    else:
        pieces = [piece for piece in _up_to_holes(conversation)[0] if piece.data]
    turns, room = [], sum(map(len, requests_in(recording.turns)))
    for piece in pieces:
        from_client = piece.sender == conversation.client
        if from_client and piece.data and not room:
            break
        data = piece.data[:room] if from_client else piece.data
        room -= len(data) * from_client
        turns.append((piece.time_s, Turn(from_client, data)))
    ending = conversation.client_left, conversation.ended_s
    return Timeline(recording, conversation.began_s, turns, *ending)


def _up_to_holes(
    conversation: CapturedConversation,
) -> tuple[list[Piece], Piece | None, Piece | None]:
    """The pieces to keep, and each side's first hole. Only a lost request ends the conversation."""
    kept: list[Piece] = []
    server_hole, is_in_broken_reply = None, False
    for piece in conversation.pieces:
        if piece.sender == conversation.client:
            if piece.lost:
                return kept, piece, server_hole
            is_in_broken_reply = False
        if not is_in_broken_reply:
            kept.append(piece)
        if piece.lost:
            server_hole, is_in_broken_reply = server_hole or piece, True
    return kept, None, server_hole


def _without_partial_request(
    recording: Recording, protocol: Protocol | None, more_was_sent: bool
) -> Recording:
    stream = b"".join(requests_in(recording.turns))
    room = whole_length(stream, protocol) if protocol else 0
    if not room:
        # With no framing to go by, a reply shows that a request was whole.
        is_open = more_was_sent and recording.turns and recording.turns[-1].from_client
        return replace(recording, turns=recording.turns[:-1]) if is_open else recording
    turns = []
    for turn in recording.turns:
        if turn.from_client and len(turn.data) > room:
            if room:
                turns.append(Turn(True, turn.data[:room]))
            break
        turns.append(turn)
        if turn.from_client:
            room -= len(turn.data)
    return replace(recording, turns=tuple(turns))


def _warning(name: str, hole: Piece, side: str, result: str) -> str:
    if hole.was_snapped:
        return f"{name}: a short snap length cut what the {side} sent. {result} {_WHOLE_PACKETS}"
    return f"{name}: there is a gap of {hole.lost:,} bytes in what the {side} sent. {result}"
