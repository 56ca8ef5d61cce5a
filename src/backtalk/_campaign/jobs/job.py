"""The contract between a worker and the work that it is given.

The user's process imports a job's module only to make the job. So that it starts quickly, a job
imports what is slow to load (NumPy, the search) when it runs.
"""

from typing import TYPE_CHECKING, Protocol, TypeVar

from backtalk._model.events import Event
from backtalk._model.worker_messages import News, Report

if TYPE_CHECKING:
    from backtalk._target.interface import Server

Result = TypeVar("Result", covariant=True)


class Link(Protocol):
    """A worker's connection to the process that the user started."""

    def emit(self, event: Event) -> None: ...

    def stop_requested(self) -> bool: ...


class PeerLink(Link, Protocol):
    """The link of a worker in a campaign that has several."""

    def emit(self, event: Report) -> None: ...

    def take_news(self) -> list[News]:
        """What had arrived when `stop_requested` was last called."""


class Job(Protocol[Result]):
    def run(self, server: "Server", link: Link) -> Result: ...
