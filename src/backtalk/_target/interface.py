"""The server under test, as the jobs see it. They never ask who started it."""

import typing
from collections.abc import Callable, Collection, Sequence, Set
from contextlib import AbstractContextManager

from backtalk._model.case import Case
from backtalk._model.events import Entry, Notice, Reach
from backtalk._model.outcome import Outcome
from backtalk._model.protocol import Protocol
from backtalk._model.roles import Executor
from backtalk._model.settings.target import Target
from backtalk._target.client.connection import Address
from backtalk._target.server.process import ServerProcess
from backtalk._triage.frames import Stack


class Server(typing.Protocol):
    target: Target
    protocol: Protocol
    can_restart: bool
    determinism_settings: frozenset[str]
    """The fields of `target` that are on, and that fix what the server would leave to chance."""
    random_key: int
    """Chooses the fixed random bytes of the servers that are started from now on."""

    @property
    def process(self) -> ServerProcess | None:
        """The processes that backtalk has started. None for a server that was running already."""

    @property
    def address(self) -> Address:
        """Known once a case has been played."""

    @property
    def takes_both_transports(self) -> bool: ...

    def learning(self, longest_s: float) -> AbstractContextManager[None]:
        """Meanwhile, wait up to so long for replies, and learn how long they take."""

    def play(self, case: Case, untouched: bool = False) -> Outcome:
        """Run a case in the surest way, without regard to speed."""

    def executor(
        self, seeds: Sequence[Entry], notify: Callable[[Notice], None], by_clock: bool = False
    ) -> Executor:
        """The one to fuzz with. Only `by_clock` may the choice depend on measured times."""

    @property
    def has_traps(self) -> bool:
        """Whether some of its coverage comes from traps. Known once there is an executor."""

    def reach(self, edges: Collection[int]) -> tuple[Reach, ...]:
        """How many of these edges each source of coverage has."""

    def reference(self, keeping: Set[str] = frozenset()) -> Executor:
        """Where a finding is tried: on a fresh server, keeping only these settings on."""

    def trace(self, case: Case, keeping: Set[str]) -> Stack:
        """gdb's stack at the crash that this case brings about there, if that can be had."""

    def serve(self, client: Callable[[Address], None], until_rest: bool) -> Outcome | None:
        """How a fresh server fares with another client than ours. None if that cannot be tried."""

    def instrumentation(self) -> frozenset[str]:
        """The sanitizers that the server is built with, such as "ASan", and perhaps `PRELOADED`."""

    def sandbox_refusal(self) -> tuple[str, str] | None:
        """What the server was refused while cases were played, and the fix."""

    def other_endpoints(self) -> str:
        """Advice on where else the server listens, if anywhere."""

    def observations(self, outcomes: Sequence[Outcome]) -> list[Notice]:
        """What a user should know, from the first seeds' outcomes."""

    def setting(self, executor: str) -> dict[str, str]:
        """How the server is confined and changed, by topic."""

    def watch_edges(self) -> None:
        """Note where edges lie, in the executors that are made from now on."""

    def functions_at(self, edges: Sequence[int]) -> list[str]:
        """The functions that hold these edges, those with most first."""
