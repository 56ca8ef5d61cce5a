"""From the user's recordings, or from a description, to the cases that a campaign starts with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from backtalk._model.case import Case
from backtalk._model.errors import SetupError
from backtalk._model.events import Entry, Notice
from backtalk._model.protocol import Protocol
from backtalk._model.recording import Boundaries, Exact, Origin, Recording, Turn
from backtalk._protocols.describe.description import (
    Description,
    description_of,
    flattened,
    steps_of,
)
from backtalk._protocols.describe.matching import Matcher
from backtalk._seeds.connections import case_of_turns, client_turns
from backtalk._seeds.framing import framed, requests_in

_MAX_REQUESTS = 10_000


@dataclass(frozen=True)
class LoadedSeed:
    name: str
    turns: tuple[Turn, ...]
    """Each turn of the client is one request."""
    case: Case
    exact: Exact | None = None

    @property
    def is_mutant(self) -> bool:
        return self.exact is not None and self.exact.origin is not Origin.SEED


def entries_of(seeds: Sequence[LoadedSeed]) -> list[Entry]:
    """A mutant gets a parent, as a seed costs reruns, a first turn and a sweep of each step."""
    first = next((number for number, seed in enumerate(seeds, 1) if not seed.is_mutant), None)
    return [
        Entry(number, seed.case, first if seed.is_mutant else None, seed.name)
        for number, seed in enumerate(seeds, 1)
    ]


def builtin_seeds(protocol: Protocol) -> list[LoadedSeed]:
    if not protocol.seeds:
        raise SetupError(
            f"The {protocol.name} protocol has no seeds.",
            "Give -i a capture, a transcript or a raw seed, or a folder of them.",
        )
    return [
        LoadedSeed(f"built-in {number}", tuple(Turn(True, r) for r in each), protocol.case_of(each))
        for number, each in enumerate(protocol.seeds, 1)
    ]


def seeds_of(
    recordings: Sequence[Recording], protocol: Protocol, notify: Callable[[Notice], None]
) -> list[LoadedSeed]:
    """Conversations with the same requests become one seed, which has replies if any had."""
    seeds: dict[object, LoadedSeed] = {}
    for recording in _on_transport(recordings, protocol, notify):
        if exact := recording.exact:
            seeds.setdefault(exact, LoadedSeed(recording.name, recording.turns, exact.case, exact))
            continue
        turns = tuple(framed(recording, protocol))
        requests = tuple(requests_in(turns))
        if len(requests) > _MAX_REQUESTS:
            raise SetupError(
                f"{recording.name} holds more than {_MAX_REQUESTS:,} requests.",
                "Split it into several seeds; short ones are fuzzed faster.",
            )
        earlier = seeds.get(played := client_turns(turns))
        if requests and (earlier is None or len(earlier.turns) == len(played) < len(turns)):
            seeds[played] = LoadedSeed(recording.name, turns, case_of_turns(turns, protocol))
    if not seeds:
        raise SetupError(
            f"There are no {protocol.name} requests in {recordings[0].name}.",
            "Give -p the protocol that the seeds speak.",
        )
    others = (each for each in recordings if each.protocol not in ("", protocol.name.lower()))
    if other := next(others, None):
        text = f"{other.name} is marked {other.protocol}, not {protocol.name}."
        notify(Notice(f"{text} Check that -p names the right protocol.", warning=True))
    return sorted(seeds.values(), key=lambda seed: seed.is_mutant)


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
    """The graph's paths, in its order, as recordings of a client."""
    return [
        Recording(
            " > ".join(path),
            tuple(Turn(True, description.render(name)) for name in path),
            Boundaries.REQUESTS,
        )
        for path in description.paths
    ]


def path_seeds(protocol: Protocol, description: Description) -> list[LoadedSeed]:
    steps = {
        name: [
            step.with_message(flattened(description, step.message))
            for step in steps_of(protocol, description, name)
        ]
        for name in description.requests
    }
    return [
        LoadedSeed(each.name, each.turns, tuple(step for name in path for step in steps[name]))
        for path, each in zip(description.paths, path_recordings(description), strict=True)
    ]


def with_fields(seeds: Sequence[LoadedSeed], protocol: Protocol) -> list[LoadedSeed]:
    """Match recorded requests to the description, so that its dependencies hold in them too."""
    description = description_of(protocol)
    if not (description and description.has_links):
        return list(seeds)
    matcher = Matcher(description)
    return [seed if seed.exact else replace(seed, case=matcher.linked(seed.case)) for seed in seeds]
