"""The contract between a worker and the work that it is given."""

from typing import Protocol, TypeVar

from backtalk._model.events import Event
from backtalk._model.worker_messages import News, Report
from backtalk._target.server.process import ServerProcess

Result = TypeVar("Result", covariant=True)


class Link(Protocol):
    """The way to the process that the user started."""

    def emit(self, event: Event) -> None: ...

    def stop_requested(self) -> bool: ...


class PeerLink(Link, Protocol):
    """That of one worker among several."""

    def emit(self, event: Report) -> None: ...

    def take_news(self) -> list[News]:
        """What had come when `stop_requested` was last asked."""


class Job(Protocol[Result]):
    def run(self, server: ServerProcess, link: Link) -> Result:
        """A job that is given a target with `remote` must take `AnyServer`."""
