"""What is left of a conversation when the capture lacks some of it. Nothing is ever spliced."""

from dataclasses import replace

from backtalk._model.protocol import Protocol
from backtalk._model.recording import Recording, Turn
from backtalk._model.settings.target import Transport
from backtalk._seeds.load_framing import requests_in, whole_length
from backtalk._seeds.pcap.conversations import Conversation
from backtalk._seeds.pcap.tcp import Piece

_WHOLE_PACKETS = "Capture whole packets with `tcpdump -s 0`."


def salvaged(
    conversation: Conversation, name: str, protocol: Protocol | None, file_is_cut: bool
) -> tuple[Recording, list[str]]:
    """What is whole, and a warning for each side that lost something."""
    if conversation.transport is Transport.UDP:
        whole = [piece for piece in conversation.pieces if not piece.lost]
        lost = len(conversation.pieces) - len(whole)
        warning = (
            f"{name}: left out {lost:,} of {len(conversation.pieces):,} datagrams, as a short"
            f" snap length or a missing fragment cut them. {_WHOLE_PACKETS}"
        )
        return replace(conversation, pieces=whole).recording(name), [warning] * bool(lost)
    kept, client_hole, server_hole = _up_to_holes(conversation)
    recording, warnings = replace(conversation, pieces=kept).recording(name), []
    if client_hole or file_is_cut:
        recording = _without_partial_request(recording, protocol, bool(client_hole))
    if client_hole:
        warnings.append(_warning(name, client_hole, "client", "The conversation ends before that."))
    if server_hole:
        warnings.append(_warning(name, server_hole, "server", "Replies end where they break off."))
    return recording, warnings


def _up_to_holes(conversation: Conversation) -> tuple[list[Piece], Piece | None, Piece | None]:
    """Later requests build on a lost one, but are sound after a lost reply."""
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
            turns += [Turn(True, turn.data[:room])] * bool(room)
            break
        turns.append(turn)
        room -= len(turn.data) * turn.from_client
    return replace(recording, turns=tuple(turns))


def _warning(name: str, hole: Piece, side: str, result: str) -> str:
    if hole.was_snapped:
        return f"{name}: a short snap length cut what the {side} sent. {result} {_WHOLE_PACKETS}"
    return f"{name}: there is a gap of {hole.lost:,} bytes in what the {side} sent. {result}"
