"""The contract between a worker and the work that it is given.

The user's process imports a job's module only to make the job. So that it starts quickly, a job
imports what is slow to load (NumPy, the search) when it runs.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol, TypeVar

from backtalk._model.events import Entry, Event, Finding, Status
from backtalk._model.settings.search import Search
from backtalk._model.settings.target import Limits
from backtalk._model.worker_messages import Report, Update, WorkerRole

if TYPE_CHECKING:
    from backtalk._model import protocol
    from backtalk._search.methods.build import Parts
    from backtalk._target.local import LocalServer

Result = TypeVar("Result", covariant=True)


class Link(Protocol):
    """A worker's connection to the process that the user started."""

    def emit(self, event: Event) -> None: ...

    def stop_requested(self) -> bool: ...


class PeerLink(Link, Protocol):
    """The link of a worker in a campaign that has several."""

    def emit(self, event: Report) -> None: ...

    def take_updates(self) -> list[Update]:
        """What had arrived when `stop_requested` was last called."""


class Job(Protocol[Result]):
    def run(self, server: "LocalServer", link: Link) -> Result:
        """A job that also works with --connect takes any `Server`."""


@dataclass(frozen=True, kw_only=True)
class FuzzPlan:
    """What the fuzzing loop begins with."""

    entries: list[Entry]
    """The user's seeds, and whatever an earlier run kept."""
    dictionary: tuple[bytes, ...] = ()
    findings: list[Finding] = field(default_factory=list)
    earlier: Status = field(default_factory=Status)
    limits: Limits
    random_seed: int
    search: Search = field(default_factory=Search)
    saved: Mapping[str, bytes] = field(default_factory=dict)
    """The state of the search's parts, from an earlier run."""
    build: "Callable[[Search, protocol.Protocol, Sequence[bytes]], Parts] | None" = None
    """Makes the search's parts. By default, `build_parts`."""
    round_s: float = 2.0
    """A seed that makes the server slow must not hold up the others for longer."""
    role: WorkerRole | None = None
    """None for a campaign's only worker."""
