"""What SPFuzz's scheduler tells its mutator, and the weights that both draw by."""

from dataclasses import dataclass
from enum import StrEnum
from random import Random

from backtalk._model.errors import SetupError
from backtalk._model.protocol import Protocol
from backtalk._model.roles import Choice
from backtalk._protocols.describe.description import Description, description_of
from backtalk._protocols.describe.request import Request

_CONTENT_WEIGHT, _SEQUENCE_WEIGHT = 2, 1


class Level(StrEnum):
    HEAD = "head"
    CONTENT = "content"
    SEQUENCE = "sequence"


@dataclass(frozen=True, slots=True)
class Round(Choice):
    """The case is a correct sequence, and the level is applied at `start`."""

    level: Level = Level.SEQUENCE


class Weights:
    def __init__(self, protocol: Protocol, content_only: bool) -> None:
        if (description := description_of(protocol)) is None:
            raise SetupError(
                f"SPFuzz needs a description, and backtalk has none of {protocol.name}.",
                "Give one with --spec, or choose another --method.",
            )
        self.description: Description = description
        self.content_only = content_only
        self._levels = {
            request: {
                Level.HEAD: sum(slot.is_head for slot in request.slots) * (not content_only),
                Level.CONTENT: _CONTENT_WEIGHT * any(not slot.is_head for slot in request.slots),
                Level.SEQUENCE: _SEQUENCE_WEIGHT * (not content_only),
            }
            for request in description.requests.values()
        }
        self._requests = [each for each in self._levels if each.weight and self.can_mutate(each)]
        self._weights = [each.weight for each in self._requests]
        if not self._requests:
            raise SetupError(
                "Only content is to be mutated, and no described message has any.",
                "Put a fuzzable field in a CONTENT block, or mutate at all three levels.",
            )

    def can_mutate(self, request: Request) -> bool:
        return any(self._levels[request].values())

    def request(self, rng: Random) -> Request:
        return rng.choices(self._requests, self._weights)[0]

    def level(self, request: Request, rng: Random) -> Level:
        weights = self._levels[request]
        return rng.choices(list(weights), list(weights.values()))[0]
