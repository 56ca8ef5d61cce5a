"""The roles in the fuzzing loop. The loop never asks which implementation it holds."""

import typing
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from random import Random

from backtalk._model.case import Case
from backtalk._model.outcome import START, Comparison, Outcome, State

PROBE = "probe"
"""The `last_mutation` of a mutant whose comparisons are to be logged."""
BOUNDARY = "boundary"
"""Stands for the `last_mutation` of a case that a `Choice` has planned."""


@dataclass(eq=False, slots=True)
class Seed:
    """A case in the corpus."""

    id: int
    case: Case
    replies: tuple[tuple[State, ...], ...]
    """The states of the greeting, then those of each step. Tree search needs them all."""
    is_final: bool
    """Nothing can follow the last step."""
    initial: bool = False
    has_new_edges: bool = False
    favoured: bool = False
    """Part of a small set of cheap seeds that covers every edge seen."""
    outdone: bool = False
    """Each of its edges has a cheaper seed, so it will never be favoured again."""
    new_edges: Sequence[int] = ()
    """Those that no seed before it had."""
    heard: bytes = b""
    """If there are any, the start of the server's last reply, or of each one to a user's seed."""
    labels: Sequence[str] = ()
    """If there are any or it is a user's seed, what its exchanges are called, as in `replies`."""


@dataclass(frozen=True, slots=True)
class Choice:
    """Keep `seed.case[:start]`, and mutate from there."""

    seed: Seed
    start: int
    target: Hashable = None
    """What the scheduler aimed at (a state, a tree node). Only the scheduler reads it."""
    end: int | None = None
    """For a mutator of regions: mutate `seed.case[start:end]`. By default, one request."""
    stop: int | None = None
    """For a mutator of regions: keep `seed.case[end:stop]`."""
    planned: tuple[Case, ...] = ()
    """If there are any, the round runs these in order, and the mutator is not asked."""

    @property
    def state(self) -> State:
        """The last that the prefix reaches."""
        prefix = self.seed.replies[: self.start + 1]
        return next((states[-1] for states in reversed(prefix) if states), START)


class Scheduler(typing.Protocol):
    """Chooses where to mutate. Reads no clock and does no I/O.

    Every call names its choice, so results may arrive late or out of order.
    """

    def add(self, seed: Seed, origin: Choice | None) -> None:
        """Take a new seed, and credit the choice whose mutant it is."""

    def choose(self, rng: Random) -> Choice:
        """Begin a round."""

    def update(self, choice: Choice, outcome: Outcome) -> None:
        """Count one execution of a round, whether or not its case is kept."""


class Mutator(typing.Protocol):
    last_mutation: str
    """Names what made the last mutant. One of a few words, for the statistics."""

    def add(self, seed: Seed) -> None:
        """Take a new seed as material for other cases."""

    def mutate(self, choice: Choice, rng: Random) -> Case: ...


@typing.runtime_checkable
class Adaptive(typing.Protocol):
    """A part that shares its time among its ways of working by what they yield."""

    def credit(self, choice: Choice, mutation: str, gain: float, cost: float) -> None:
        """Count a mutant. A case with new edges gains 1. Only the ratios of costs matter."""


class ComparisonLearner(typing.Protocol):
    """A mutator that makes probes."""

    def study(
        self, choice: Choice, probe: Case, comparisons: Sequence[Comparison], rng: Random
    ) -> None: ...


class Filter(typing.Protocol):
    """Drops mutants that are not worth an execution. A campaign may have none."""

    @property
    def batch_size(self) -> int:
        """How many mutants it wants at once."""

    def select(self, choice: Choice, mutants: Sequence[Case], rng: Random) -> Sequence[int]:
        """The indexes of those to run. The round or the campaign may end before all have run."""

    def learn(
        self, choice: Choice, mutant: Case, outcome: Outcome, *, valid: bool, new: bool
    ) -> None:
        """Take the result of a selected mutant. `new`: it seems worth keeping."""

    def take_counts(self) -> Mapping[str, int]:
        """What to add to the campaign's counters since the last call, by figure."""


@typing.runtime_checkable
class Persistent(typing.Protocol):
    """A part whose state outlives a run. JSON or npz, never pickle: folders get passed around."""

    def save(self) -> bytes: ...

    def restore(self, data: bytes) -> None:
        """Called once the corpus has been added again, with no origins, and perhaps new replies.

        Raises ValueError, TypeError or LookupError for data that does not fit.
        """


class Executor(typing.Protocol):
    """Runs cases. Read its properties when they are needed: `auto` may change them in a run."""

    name: str
    """For people to read. Code asks the properties below."""
    keeps_server: bool
    """The server lives on between cases, so an earlier case may affect a later one."""
    forks_server: bool
    """Each case runs in a fork. If neither this nor `keeps_server` holds, in a new server."""
    skips_prefix: bool
    """A prefix is played once, and costs nothing in the cases that follow."""

    def run(self, case: Case, prefix: int = 0) -> Outcome:
        """Run a case on a reset server.

        `prefix` is a hint that the next cases will begin with the same so many steps. It never
        changes the outcome.
        """

    def stop(self) -> None:
        """End the server. The next `run` starts it again."""
