"""What a worker reports, and a campaign folder keeps."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from backtalk._model.case import Case
from backtalk._model.outcome import (
    CONNECTION_LABELS,
    SKIPPED_LABEL,
    TRANSFER_LABEL,
    Exchange,
    Location,
    State,
)


@dataclass(frozen=True)
class Entry:
    """A case in the corpus."""

    id: int
    case: Case
    parent: int | None = None
    """The entry that it was mutated from; None for the user's seeds."""
    name: str = ""
    found_s: float = 0.0
    worker: int = 0
    """Which of several workers found it. No number is used twice. 0 for a sole worker."""
    random_key: int = 0
    """Chooses the random bytes that the server had when the case was found."""


class Kind(StrEnum):
    CRASH = "crash"
    HANG = "hang"
    DEADLOCK = "deadlock"
    MEMORY = "memory"
    TASKS = "tasks"
    WEDGE = "wedge"
    LEAK = "leak"
    RACE = "race"
    EXCEPTION = "exception"
    EXIT = "exit"
    OUTPUT = "output"
    STATE = "state"


class Original(NamedTuple):
    """A finding's conversation before it was shrunk."""

    case: Case
    exchanges: tuple[Exchange, ...]


class Reproducer(NamedTuple):
    source: str = ""
    """A Python program. Empty where none can be made."""
    remark: str = ""
    """Why there is none, or what to know about it."""


@dataclass(frozen=True, kw_only=True)
class Finding:
    id: int = 0
    kind: str
    title: str
    case: Case
    exchanges: tuple[Exchange, ...]
    stack: tuple[Location, ...] = ()
    """From the innermost frame of the server's own code, outwards."""
    origin: str = ""
    """Where a sanitizer says that the memory was freed, allocated or declared. For a hang in a
    stripped program, where its loop is called from."""
    fingerprint: str = ""
    """Unique in a campaign, and alike for the same bug in others. No path or line goes into it."""
    output: bytes = b""
    found_s: float = 0.0
    reproduced: int = 0
    attempts: int = 0
    """Runs on a freshly started server."""
    hits: int = 1
    needs: tuple[str, ...] = ()
    """The changes to the server without which it did not reproduce, as fields of `Target`."""
    probe: Case | None = None
    """For a fault that shows only in the next conversation: the start of a seed."""
    original: Original | None = None
    """None if it was not made smaller."""
    reproducer: Reproducer | None = None
    """None until its triage is complete."""
    ignored: bool = False
    build: tuple[str, ...] = ()
    """The command of the build that showed it, unless that is the campaign's own server."""
    random_key: int = 0
    """Chooses the random bytes that the server had when it failed."""
    variants: tuple["Finding", ...] = ()
    """Confirmed faults that were taken for the same bug, but came by another request or stack."""

    @property
    def triage_stage(self) -> tuple[bool, bool, bool]:
        """Greater for a later one."""
        return self.reproduced > 0, self.reproducer is not None, self.attempts > 0

    @property
    def needs_triage(self) -> bool:
        return not self.ignored and (not self.attempts or (self.stands and not self.reproducer))

    @property
    def stands(self) -> bool:
        """It reproduced, or it left the server unfit to be tried again, and is not ignored."""
        is_real = self.reproduced > 0 or (self.probe is not None and not self.attempts)
        return is_real and not self.ignored

    @property
    def requests(self) -> list[bytes]:
        return requests_of(self.exchanges)


def requests_of(exchanges: Sequence[Exchange]) -> list[bytes]:
    """What was sent, but for uploads on side channels."""
    unsent = TRANSFER_LABEL, SKIPPED_LABEL, *CONNECTION_LABELS
    return [each.sent for each in exchanges[1:] if each.label not in unsent]


class Transition(NamedTuple):
    source: State
    target: State
    labels: tuple[str, ...]


@dataclass(frozen=True)
class Reach:
    """How much of the server one source of coverage has seen."""

    source: str
    unit: str
    """What it counts, in the singular, such as "edge" or "block"."""
    reached: int
    total: int
    """0 if it is not known."""


@dataclass(frozen=True, kw_only=True)
class Status:
    execs: int = 0
    elapsed_s: float = 0.0
    """Over all runs of the campaign."""
    edges: int = 0
    coverage: tuple[Reach, ...] = ()
    """The same, by source. With several workers, it is that of the one which has most."""
    states: int = 0
    transitions: int = 0
    corpus: int = 0
    findings: int = 0
    stability: float = 1.0
    executor: str = ""
    last_find_s: float = 0.0
    """The value of `elapsed_s` when the corpus last grew."""
    last_edge_s: float = 0.0
    """Likewise, when a mutant last reached a new edge. With no edges, a new transition."""
    phase: str = "starting"
    mutants: int = 0
    """The executions that were a mutant's first: no seeds, and no reruns."""
    invalid: int = 0
    """The mutants that the server refused, or left unanswered."""
    workers: int = 1
    loaded: int = 0
    to_load: int = 0
    """The seeds and kept cases that this run began with, of which `loaded` have been played."""
    fuzzing_execs: int = 0
    """This run's executions since then. `--execs` counts these."""

    @property
    def invalid_rate(self) -> float | None:
        return self.invalid / self.mutants if self.mutants else None

    @property
    def execs_per_sec(self) -> float:
        return self.execs / self.elapsed_s if self.elapsed_s else 0.0


class Sample(NamedTuple):
    """A point of the timeline."""

    unix_time: float
    status: Status


class Topic(StrEnum):
    STATE = "state"
    TRANSITION = "transition"
    MUTATION = "mutation"
    FILTER = "filter"


class Count(NamedTuple):
    """Names a counter. Counters only ever add up, over runs and over workers."""

    topic: Topic
    subject: tuple[str, ...]
    """One name; a transition's two states; nothing for the filter."""
    figure: str


class Answered(NamedTuple):
    """What a corpus entry got when it was last played. See `Seed`."""

    states: tuple[tuple[State, ...], ...]
    is_final: bool
    requests: Sequence[bytes] = ()
    """As they were sent, with the values that their references had."""


@dataclass(frozen=True)
class Notice:
    text: str
    warning: bool = False


class Phase(NamedTuple):
    """What a worker is busy with in place of fuzzing. One with no name ends the last."""

    name: str = ""
    detail: str = ""


CALIBRATING = "calibrating"


@dataclass(frozen=True, kw_only=True)
class Forecast:
    trend: tuple[int, ...] = ()
    """The edges at equal steps over the campaign's time."""
    next_edge_s: float | None = None
    """The expected wait for a new edge. None while it is too early to tell."""
    has_levelled_off: bool = False


@dataclass(frozen=True)
class Progress:
    status: Status
    transitions: list[Transition] = field(default_factory=list)
    """Those that are new or have new labels."""
    counts: Mapping[Count, int] = field(default_factory=dict)
    """What to add, since the last report."""
    replies: Mapping[int, Answered] = field(default_factory=dict)
    """Of the entries that have joined the corpus since, by id."""
    saved: Mapping[str, bytes] = field(default_factory=dict)
    """The state of those parts of the search whose turn it was, by name."""
    forecast: Forecast = Forecast()
    left_s: float | None = None
    """Until a limit ends the run. The user's process adds this and the forecast."""

    def followed_by(self, later: "Progress") -> "Progress":
        """One report that says what the two do."""
        counts = Counter(self.counts)
        counts.update(later.counts)
        transitions = {each[:2]: each for each in (*self.transitions, *later.transitions)}
        replies, saved = {**self.replies, **later.replies}, {**self.saved, **later.saved}
        return Progress(later.status, list(transitions.values()), dict(counts), replies, saved)


Event = Entry | Finding | Notice | Phase | Progress
