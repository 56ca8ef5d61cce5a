"""SPFuzz's choice of a message, of the correct sequence that leads to it, and of a level."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from random import Random

from backtalk._model.case import Case, Message, Send
from backtalk._model.errors import SetupError
from backtalk._model.outcome import Outcome, State
from backtalk._model.protocol import Protocol
from backtalk._model.roles import Choice, Seed
from backtalk._protocols.describe.description import Description, description_of, steps_of
from backtalk._protocols.describe.matching import Matcher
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
        self._levels = {
            request: {
                Level.HEAD: sum(slot.is_head for slot in request.slots) * (not content_only),
                Level.CONTENT: _CONTENT_WEIGHT * sum(not slot.is_head for slot in request.slots),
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


class CorrectSequences:
    def __init__(self, protocol: Protocol, description: Description) -> None:
        self._protocol, self._description = protocol, description
        self.matcher = Matcher(description)
        self._steps = {name: steps_of(protocol, description, name) for name in description.requests}
        self._logins = {name for name, s in self._steps.items() if self._login_label(s[0].message)}
        self._login: Case = ()
        self._login_labels = 0
        self._recorded: set[str] = set()

    def learn(self, seed: Seed) -> None:
        """Take the requests that the server accepted in place of the described ones."""
        accepted = [
            index
            for index, (step, states) in enumerate(zip(seed.case, seed.replies[1:], strict=False))
            if type(step) is Send and states and self._protocol.accepts(states[-1])
        ]
        logins = {self._login_label(seed.case[n].message): n for n in accepted}
        logins.pop("", None)
        is_best = len(logins) > self._login_labels
        recorded: dict[str, Message] = {}
        for index in accepted:
            message = self.matcher.fielded(seed.case[index].message)
            if message and (request := self._description.request_of(message)):
                recorded[request.name] = message
        for name, message in recorded.items():
            if name not in self._recorded or (is_best and name in self._logins):
                self._steps[name] = Send(message), *self._steps[name][1:]
        self._recorded |= recorded.keys()
        if is_best:
            self._login_labels = len(logins)
            login = seed.case[: max(logins.values()) + 1]
            # A login that is the description's own must not stand in for its other paths.
            described = set(map(self._description.render, self._logins))
            is_own = all(login[n].message.with_defaults() in described for n in logins.values())
            self._login = () if is_own else login

    def steps(self, name: str) -> Case:
        return self._steps[name]

    def sequence(self, path: Sequence[str]) -> Case:
        """A path that goes beyond the login begins with the user's, however that was done."""
        last = max((n for n, name in enumerate(path) if name in self._logins), default=len(path))
        if self._login and last < len(path) - 1:
            return self._login + self.sequence(path[last + 1 :])
        return tuple(step for name in path for step in self._steps[name])

    def _login_label(self, message: Message) -> str:
        labels = self._protocol.login_labels
        label = self._protocol.start().send(message)[0] if labels else ""
        return label if label in labels else ""


class SpfuzzScheduler:
    def __init__(self, weights: Weights, sequences: CorrectSequences) -> None:
        self._weights, self._sequences = weights, sequences
        self._parent: int | None = None
        self._replies: dict[Case, tuple[tuple[State, ...], ...]] = {}

    def add(self, seed: Seed, origin: Choice | None) -> None:
        # A path is no entry of the corpus, so the first seed stands as the parent of all mutants.
        self._parent = seed.id if self._parent is None else self._parent
        if seed.initial:
            self._sequences.learn(seed)

    def choose(self, rng: Random) -> Choice:
        description, request = self._weights.description, self._weights.request(rng)
        level = self._weights.level(request, rng)
        if level is Level.SEQUENCE:
            case = self._sequences.sequence(rng.choice(description.paths))
            start = rng.randint(0, len(case))
        else:
            preamble = rng.choice(description.preambles[request.name])
            case = self._sequences.sequence((*preamble, request.name))
            start = len(case) - len(self._sequences.steps(request.name))
        seed = Seed(self._parent or 0, case, self._replies.get(case[:start], ()), is_final=False)
        return Round(seed, start, request.name, level=level)

    def update(self, choice: Choice, outcome: Outcome) -> None:
        """The weights do not learn. But the loop tells a wedged server by a prefix's replies."""
        seed, start = choice.seed, choice.start
        if not seed.replies and outcome.steps_run >= start:
            seed.replies = tuple(each.states for each in outcome.exchanges[: start + 1])
            self._replies[seed.case[:start]] = seed.replies
