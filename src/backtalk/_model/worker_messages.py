"""What passes between the workers of one campaign and their coordinator."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from backtalk._model.events import Entry, Event, Finding
from backtalk._model.outcome import Features, State
from backtalk._model.settings.workers import Command

FIRST_PROVISIONAL_ID = 10**12
"""A worker numbers its own cases and findings from here. The coordinator gives the lasting ids."""


@dataclass(frozen=True)
class WorkerRole:
    """What one of several workers does."""

    build: Command = ()
    is_first: bool = False
    """What would be alike from every worker, or can be stored only once, comes from this one."""
    stream_seeds: tuple[int, int] = (0, 0)
    """The campaign's random seed and earlier executions, which choose the server's random bytes."""


@dataclass(frozen=True)
class KeptCase:
    """A case that a worker has kept."""

    entry: Entry
    outcome: bytes
    """Packed, for workers on the same build, which then need not run the case."""
    features: Features = b""
    """Only those that were new to the worker."""
    transitions: frozenset[tuple[State, State]] = frozenset()
    """Likewise."""


@dataclass(frozen=True)
class Covered:
    """What a worker has newly seen, apart from the cases that it has kept."""

    features: Features = b""
    varying_edges: Sequence[int] = ()


@dataclass(frozen=True)
class FindingUpdate:
    id: int
    hits: int
    """Since its last update."""
    finding: Finding | None = None
    """If it is new, or more is known of it."""


Report = Event | KeptCase | Covered | FindingUpdate


class SharedCase(NamedTuple):
    """Another worker's case."""

    entry: Entry
    build: Command
    outcome: bytes
    """Empty if it is no longer kept."""


class FindingAssignment(NamedTuple):
    """Which finding a worker's fault is, and whether to confirm and shrink it."""

    provisional_id: int
    """The id by which the worker knows it, if it does."""
    finding: Finding
    is_yours: bool


class Instruction(StrEnum):
    """What the coordinator wants a worker to do."""

    FUZZ = "fuzz"
    CHECK = "check"
    """For a worker on another build: only run the cases that are still to come."""
    FINISH = "finish"
    """Complete the findings, and end."""


class ReadPosition(NamedTuple):
    """How far a worker has read."""

    shared: int = 0
    assignments: int = 0


@dataclass(frozen=True)
class Batch:
    """A worker's reports, on their way to the coordinator."""

    worker: int
    start: int
    """How many of the worker's reports come before these."""
    reports: Sequence[Report]
    cursor: ReadPosition


@dataclass(frozen=True)
class Update:
    """The answer to a batch. If either is lost, the next batch asks again."""

    received: int
    """How many of the worker's reports have been taken, and need not be sent again."""
    since: ReadPosition
    cursor: ReadPosition
    shared: Sequence[SharedCase | Finding] = ()
    assignments: Sequence[FindingAssignment] = ()
    instruction: Instruction = Instruction.FUZZ
