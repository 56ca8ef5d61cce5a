"""Recognising the protocol from whole conversations, a greeting and a port."""

from collections.abc import Sequence
from functools import cache

from backtalk._model.case import Message
from backtalk._model.protocol import Protocol
from backtalk._model.recording import Boundaries, Recording
from backtalk._model.settings.target import Transport
from backtalk._protocols.registry import BUILTIN_NAMES, builtin_protocol
from backtalk._protocols.wire.lines import OTHER_LABEL

_SAMPLE_SIZE = 16
_TURNS, _REQUESTS = 64, 32
_TURN_BYTES, _FRAMED_BYTES = 1 << 16, 1 << 13
# Any text protocol has a few of another's verbs, such as LIST and QUIT.
_LEAST_KNOWN_VERBS = 2 / 3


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
        return round(sum(scores) / len(scores), 6)
    if greeting:
        return 1 + on_port if protocol.recognises_greeting(greeting) else 0
    return on_port and not protocol.server_speaks_first


def _score_recording(
    protocol: Protocol, recording: Recording, greeting: bytes, on_port: bool
) -> float:
    if recording.transport not in (None, protocol.transport) or not recording.turns:
        return 0
    if not recording.turns[0].from_client:
        greeting = greeting or recording.turns[0].data
    requests = _first_requests(protocol, recording)
    recognised = [protocol.recognises_request(each) for each in requests] or [False]
    share = sum(recognised) / len(recognised)
    named = recording.protocol.lower() == protocol.name
    greets = bool(greeting) and protocol.recognises_greeting(greeting)
    on_port |= recording.port in protocol.usual_ports
    if not (named or share or greets or on_port):
        return 0
    verbs = _share_of_known_verbs(protocol, requests)
    # Many in-house protocols borrow a port, a greeting or a request, so none is enough alone.
    signs = sum(map(bool, (share, greets, on_port, verbs)))
    if not (named or recognised[0] or share > 1 / 2 or signs > 1):
        return 0
    by_client = 4 * recognised[0] + 2 * share + 3 * verbs
    by_server = 3 * greets + 2 * _has_accepting_reply(protocol, recording)
    return 16 * named + by_client + by_server + on_port


def count_recognised(protocol: Protocol, recording: Recording) -> int:
    """How many of the first requests are plainly this protocol's."""
    return sum(map(protocol.recognises_request, _first_requests(protocol, recording)))


def _first_requests(protocol: Protocol, recording: Recording) -> list[bytes]:
    said = [turn.data[:_TURN_BYTES] for turn in recording.turns[:_TURNS] if turn.from_client]
    if recording.boundaries is Boundaries.TYPED:
        said = protocol.frame_typed(b"".join(said))
    elif recording.boundaries is Boundaries.STREAM and protocol.is_text:
        said = protocol.frame(b"".join(said)[:_FRAMED_BYTES])
    return [each for each in said[:_REQUESTS] if each]


def _share_of_known_verbs(protocol: Protocol, requests: Sequence[bytes]) -> float:
    """0 unless most of the requests have a verb that the protocol's own samples have."""
    if not (protocol.is_text and requests and protocol.name in BUILTIN_NAMES):
        return 0
    known = _known_verbs(protocol.name)
    share = sum(_verb(protocol, each) in known for each in requests) / len(requests)
    return share if share >= _LEAST_KNOWN_VERBS else 0


@cache
def _known_verbs(name: str) -> frozenset[str]:
    protocol = builtin_protocol(name)
    samples = [*protocol.sample_requests, *(each for seed in protocol.seeds for each in seed)]
    return frozenset(_verb(protocol, each) for each in samples) - {OTHER_LABEL}


def _verb(protocol: Protocol, request: bytes) -> str:
    return protocol.new_dialogue().send(Message.of(request))[0]


def _has_accepting_reply(protocol: Protocol, recording: Recording) -> bool:
    """Tells apart text protocols whose requests look alike. Any bytes may pass for a binary one."""
    if not protocol.is_text:
        return False
    dialogue, has_asked = protocol.new_dialogue(), False
    for turn in recording.turns[:_TURNS]:
        data = turn.data[:_FRAMED_BYTES]
        if turn.from_client:
            dialogue.send(Message.of(data))
            has_asked = True
        elif any(map(protocol.accepts, dialogue.receive(data))) and has_asked:
            return True
    return False
