"""Seeds from a description, and a description's fields in recorded seeds."""

from collections.abc import Sequence
from dataclasses import replace

from backtalk._model.protocol import Protocol
from backtalk._model.recording import Boundaries, Recording, Turn
from backtalk._protocols.describe.description import Description
from backtalk._protocols.describe.dialogue import description_of, steps_of
from backtalk._protocols.describe.matching import Matcher
from backtalk._protocols.describe.request_editing import flattened
from backtalk._seeds.load import Seed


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
