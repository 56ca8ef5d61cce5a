"""Recognising the protocol from seeds, a greeting and a port."""

from collections.abc import Sequence

from backtalk._model.protocol import Protocol
from backtalk._model.recording import Boundaries, Recording
from backtalk._model.settings.target import Transport
from backtalk._protocols.registry import BUILTIN_NAMES, builtin_protocol

_SAMPLE_SIZE = 16
_OPENING_BYTES = 1 << 16


def recognise(
    recordings: Sequence[Recording],
    greeting: bytes = b"",
    port: int | None = None,
    transport: Transport | None = None,
    among: Sequence[Protocol] = (),
) -> list[Protocol]:
    """The protocols that fit best, each on its transport. Several mean that it is unclear."""
    sample = recordings[:: -(-len(recordings) // _SAMPLE_SIZE) or 1]
    scores = {
        variant: _score(variant, sample, greeting, port)
        for protocol in among or map(builtin_protocol, BUILTIN_NAMES)
        for variant in map(protocol.over, protocol.transports)
        if transport in (None, variant.transport)
    }
    best = max(scores.values(), default=0)
    found: dict[str, Protocol] = {}
    for variant, score in scores.items():
        if score == best > 0:
            found.setdefault(variant.name, variant)
    return list(found.values())


def _score(
    protocol: Protocol, recordings: Sequence[Recording], greeting: bytes, port: int | None
) -> float:
    on_port = port in protocol.usual_ports
    if recordings:
        scores = [_score_recording(protocol, each, greeting, on_port) for each in recordings]
        return sum(scores) / len(scores)
    if greeting:
        return 1 + on_port if protocol.recognises_greeting(greeting) else 0
    return on_port and not protocol.server_speaks_first


def _score_recording(
    protocol: Protocol, recording: Recording, greeting: bytes, on_port: bool
) -> int:
    if recording.transport not in (None, protocol.transport) or not recording.turns:
        return 0
    opening = next((turn.data for turn in recording.turns if turn.from_client), b"")
    opening = opening[:_OPENING_BYTES]
    if recording.boundaries is Boundaries.TYPED:
        opening = next(iter(protocol.frame_typed(opening)), b"")
    if not recording.turns[0].from_client:
        greeting = greeting or recording.turns[0].data
    named = recording.protocol.lower() == protocol.name
    asks = bool(opening) and protocol.recognises_request(opening)
    greets = bool(greeting) and protocol.recognises_greeting(greeting)
    on_port |= recording.port in protocol.usual_ports
    # Many in-house protocols borrow a port or a greeting, so neither is enough alone.
    if not (named or asks or (greets and on_port)):
        return 0
    return 8 * named + 4 * asks + 2 * greets + on_port
