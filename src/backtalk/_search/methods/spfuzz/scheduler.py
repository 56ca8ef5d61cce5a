"""SPFuzz's choice of a message, its preamble and a level. docs/methods/spfuzz.md explains."""

from random import Random

from backtalk._model.case import Case
from backtalk._model.outcome import Outcome, State
from backtalk._model.roles import Choice, Seed
from backtalk._search.methods.spfuzz.levels import Level, Round, Weights
from backtalk._search.methods.spfuzz.scheduler_repertoire import Repertoire


class SpfuzzScheduler:
    def __init__(self, weights: Weights, repertoire: Repertoire) -> None:
        self._weights, self._repertoire = weights, repertoire
        self._parent: int | None = None
        self._replies: dict[Case, tuple[tuple[State, ...], ...]] = {}

    def add(self, seed: Seed, origin: Choice | None) -> None:
        # A path is no entry of the corpus, so the first seed stands as the parent of all mutants.
        self._parent = seed.id if self._parent is None else self._parent
        if seed.initial:
            self._repertoire.learn(seed)

    def choose(self, rng: Random) -> Choice:
        description, request = self._weights.description, self._weights.request(rng)
        level = self._weights.level(request, rng)
        if level is Level.SEQUENCE:
            case = self._repertoire.sequence(rng.choice(description.paths))
            start = rng.randint(0, len(case))
        else:
            preamble = rng.choice(description.preambles[request.name])
            case = self._repertoire.sequence((*preamble, request.name))
            start = len(case) - len(self._repertoire.steps(request.name))
        seed = Seed(self._parent or 0, case, self._replies.get(case[:start], ()), is_final=False)
        return Round(seed, start, request.name, level=level)

    def update(self, choice: Choice, outcome: Outcome) -> None:
        """The weights do not learn. But the loop tells a wedged server by a prefix's replies."""
        seed, start = choice.seed, choice.start
        if not seed.replies and outcome.steps_run >= start:
            seed.replies = tuple(each.states for each in outcome.exchanges[: start + 1])
            self._replies[seed.case[:start]] = seed.replies
