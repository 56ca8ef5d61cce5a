"""Cutting a recording into the requests of a protocol."""

from collections import deque
from collections.abc import Sequence
from itertools import accumulate, groupby

from backtalk._model.protocol import Protocol
from backtalk._model.recording import Boundaries, Recording, Turn
from backtalk._seeds.connections import for_each_client


def framed(recording: Recording, protocol: Protocol) -> list[Turn]:
    """One client turn for each request, with the server's turns in their places between them."""

    def decoded(turns: list[Turn]) -> list[Turn]:
        return [Turn(*each) for each in protocol.decoded([(t.from_client, t.data) for t in turns])]

    if recording.exact:
        return list(recording.turns)
    return for_each_client(_cut(recording, protocol), decoded)


def _cut(recording: Recording, protocol: Protocol) -> list[Turn]:
    if recording.boundaries is Boundaries.REQUESTS:
        return list(recording.turns)
    if recording.boundaries is Boundaries.TYPED:
        whole = b"".join(requests_in(recording.turns))
        return [Turn(True, request) for request in protocol.frame_typed(whole)]
    return for_each_client(
        recording.turns, lambda turns: _framed_stream(joined(turns), protocol), recuts=True
    )


def requests_in(turns: Sequence[Turn]) -> list[bytes]:
    return [turn.data for turn in turns if turn.from_client]


def joined(turns: Sequence[Turn]) -> list[Turn]:
    """One turn for all that a side said before the other spoke. A lost reply is an empty turn."""
    spoken = (turn for turn in turns if turn.data or not turn.from_client)
    runs = groupby(spoken, key=lambda turn: turn.from_client)
    return [Turn(from_client, b"".join(turn.data for turn in run)) for from_client, run in runs]


def _framed_stream(turns: list[Turn], protocol: Protocol) -> list[Turn]:
    """A reply that came in the middle of a request is put after it, and a greeting before it."""
    stream = b"".join(requests_in(turns))
    sent = accumulate(len(turn.data) if turn.from_client else 0 for turn in turns)
    replies = deque((at, t.data) for at, t in zip(sent, turns, strict=True) if not t.from_client)
    ends = _request_ends(stream, [at for at, _ in replies], protocol)
    result, start = [], 0
    if replies and ends and replies[0][0] < ends[0] and protocol.recognises_greeting(replies[0][1]):
        replies[0] = 0, replies[0][1]
    for end in (0, *ends):
        if end > start:
            result.append(Turn(True, stream[start:end]))
        said = []
        while replies and replies[0][0] <= end:
            said.append(replies.popleft()[1])
        if any(said):
            result.append(Turn(False, b"".join(said)))
        start = end
    return result


def _request_ends(stream: bytes, replies_at: list[int], protocol: Protocol) -> list[int]:
    """Where the protocol finds no end, as `raw` never does, a request ends at the next reply."""
    ends = _ends(stream, protocol)
    last_start = ends[-2] if len(ends) > 1 else 0
    inside_last = [at for at in replies_at if last_start < at < len(stream)]
    if inside_last and whole_length(stream, protocol) < len(stream):
        ends[-1:-1] = inside_last
    return ends


def whole_length(stream: bytes, protocol: Protocol) -> int:
    """How many bytes are complete requests. Such a request keeps its end when more data follows."""
    return max((end for end in _ends(stream + stream, protocol) if end <= len(stream)), default=0)


def _ends(stream: bytes, protocol: Protocol) -> list[int]:
    return list(accumulate(map(len, protocol.frame(stream)))) if stream else []
