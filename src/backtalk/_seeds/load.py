"""From the user's recordings, or from a description, to the cases that a campaign starts with."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby
from pathlib import Path

from backtalk._model.case import Case
from backtalk._model.errors import SetupError
from backtalk._model.events import Entry, Notice
from backtalk._model.protocol import Protocol
from backtalk._model.recording import Boundaries, Recording, Turn
from backtalk._protocols.describe.description import Description
from backtalk._protocols.describe.dialogue import description_of, steps_of
from backtalk._protocols.describe.matching import Matcher
from backtalk._protocols.describe.request import flattened
from backtalk._seeds.formats import read_recordings
from backtalk._seeds.wanted import Wanted

_MAX_REQUESTS = 10_000


def framed(recording: Recording, protocol: Protocol) -> list[Turn]:
    """One client turn a request, with the server's turns in their places between them."""
    if recording.boundaries is Boundaries.REQUESTS:
        return list(recording.turns)
    if recording.boundaries is Boundaries.TYPED:
        whole = b"".join(requests_in(recording.turns))
        return [Turn(True, request) for request in protocol.frame_typed(whole)]
    return _framed_stream(joined(recording.turns), protocol)


def requests_in(turns: Sequence[Turn]) -> list[bytes]:
    return [turn.data for turn in turns if turn.from_client]


def joined(turns: Sequence[Turn]) -> list[Turn]:
    """One turn for all that a side said before the other spoke. A lost reply is an empty turn."""
    spoken = (turn for turn in turns if turn.data or not turn.from_client)
    runs = groupby(spoken, key=lambda turn: turn.from_client)
    return [Turn(from_client, b"".join(turn.data for turn in run)) for from_client, run in runs]


def _framed_stream(turns: list[Turn], protocol: Protocol) -> list[Turn]:
    """What the server says in the middle of a request follows it, unless that is a greeting."""
    stream = b"".join(requests_in(turns))
    sent = accumulate(len(turn.data) * turn.from_client for turn in turns)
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
    """What the protocol finds no end for, which for `raw` is all, ends where the server spoke."""
    ends = _ends(stream, protocol)
    last_start = ends[-2] if len(ends) > 1 else 0
    inside_last = [at for at in replies_at if last_start < at < len(stream)]
    if inside_last and whole_length(stream, protocol) < len(stream):
        ends[-1:-1] = inside_last
    return ends


def whole_length(stream: bytes, protocol: Protocol) -> int:
    """How much of the stream is whole requests: those end in the same place when more follows."""
    return max((end for end in _ends(stream + stream, protocol) if end <= len(stream)), default=0)


def _ends(stream: bytes, protocol: Protocol) -> list[int]:
    return list(accumulate(map(len, protocol.frame(stream)))) if stream else []


@dataclass(frozen=True)
class Seed:
    name: str
    turns: tuple[Turn, ...]
    """Each of the client's is one request."""
    case: Case


def load_seeds(
    path: Path | None,
    protocol: Protocol,
    notify: Callable[[Notice], None],
    port: int | None = None,
) -> list[Entry]:
    """The user's seeds, or without a path the protocol's own."""
    if path is None:
        return entries_of(builtin_seeds(protocol))
    wanted = Wanted(port=port, transport=protocol.transport, protocol=protocol)
    return entries_of(seeds_of(read_recordings(path, wanted, notify), protocol, notify))


def entries_of(seeds: Sequence[Seed]) -> list[Entry]:
    return [Entry(number, seed.case, name=seed.name) for number, seed in enumerate(seeds, 1)]


def builtin_seeds(protocol: Protocol) -> list[Seed]:
    if not protocol.seeds:
        raise SetupError(
            f"The {protocol.name} protocol has no seeds.",
            "Give -i a capture, a transcript or a raw seed, or a folder of them.",
        )
    return [
        Seed(f"built-in {number}", tuple(Turn(True, r) for r in each), protocol.case_of(each))
        for number, each in enumerate(protocol.seeds, 1)
    ]


def seeds_of(
    recordings: Sequence[Recording], protocol: Protocol, notify: Callable[[Notice], None]
) -> list[Seed]:
    """Conversations with the same requests become one seed, which has replies if any had."""
    seeds: dict[tuple[bytes, ...], Seed] = {}
    for recording in _on_transport(recordings, protocol, notify):
        turns = tuple(framed(recording, protocol))
        requests = tuple(requests_in(turns))
        if len(requests) > _MAX_REQUESTS:
            raise SetupError(
                f"{recording.name} holds more than {_MAX_REQUESTS:,} requests.",
                "Split it into several seeds; short ones are fuzzed faster.",
            )
        earlier = seeds.get(requests)
        if requests and (earlier is None or len(earlier.turns) == len(requests) < len(turns)):
            seeds[requests] = Seed(recording.name, turns, protocol.case_of(requests))
    if not seeds:
        raise SetupError(
            f"There are no {protocol.name} requests in {recordings[0].name}.",
            "Give -p the protocol that the seeds speak.",
        )
    if other := next(
        (r for r in recordings if r.protocol not in ("", protocol.name.lower())), None
    ):
        notify(Notice(f"{other.name} is marked {other.protocol}, not {protocol.name}.", True))
    return list(seeds.values())


def _on_transport(
    recordings: Sequence[Recording], protocol: Protocol, notify: Callable[[Notice], None]
) -> Sequence[Recording]:
    fitting = [each for each in recordings if each.transport in (None, protocol.transport)]
    if count := len(recordings) - len(fitting):
        fate = "are left out" if fitting else "are sent as they are"
        text = f"{count:,} of the seeds were not recorded over {protocol.transport}, and {fate}."
        notify(Notice(f"{text} --udp or --tcp chooses the transport.", warning=True))
    return fitting or recordings


def path_recordings(description: Description) -> list[Recording]:
    """The graph's paths, in its order, as if a client had been heard to take them."""
    return [
        Recording(
            " > ".join(path),
            tuple(Turn(True, description.render(name)) for name in path),
            Boundaries.REQUESTS,
        )
        for path in description.paths
    ]


def path_seeds(protocol: Protocol, description: Description) -> list[Seed]:
    steps = {
        name: [
            type(step)(flattened(description, step.message))
            for step in steps_of(protocol, description, name)
        ]
        for name in description.requests
    }
    return [
        Seed(recording.name, recording.turns, tuple(step for name in path for step in steps[name]))
        for path, recording in zip(description.paths, path_recordings(description), strict=True)
    ]


def with_fields(seeds: Sequence[Seed], protocol: Protocol) -> list[Seed]:
    """So that the description's dependencies hold in recorded requests too."""
    description = description_of(protocol)
    if not (description and description.has_links):
        return list(seeds)
    matcher = Matcher(description)
    return [replace(seed, case=matcher.linked(seed.case)) for seed in seeds]
