"""A server that is running already. It implements `Server`."""

from collections.abc import Callable, Collection, Sequence, Set
from contextlib import AbstractContextManager

from backtalk._model.case import Case
from backtalk._model.events import Entry, Notice, Reach
from backtalk._model.outcome import Outcome
from backtalk._model.roles import Executor
from backtalk._model.settings.target import Transport
from backtalk._target.client.connection import Address, is_loopback
from backtalk._target.executors.remote import RemoteEndpoint, RemoteExecutor
from backtalk._triage.frames import Stack

_UNCONFINED = (
    "This server is in no sandbox. Mutated requests can change or delete whatever it may write to,"
    " and make it connect or send to any address (FTP's PORT, SIP's Via, mail or DNS relaying)."
    " Give it throw-away data, and a network with no way out."
)


class RemoteServer:
    determinism_settings = frozenset[str]()
    process = None
    random_key = 0
    takes_both_transports = has_traps = False

    def __init__(self, server: RemoteEndpoint) -> None:
        self.endpoint = server
        self.target = server.target
        self.protocol = server.protocol
        self.address = server.address
        self.can_restart = bool(server.remote.restart_command)

    def learning(self, longest_s: float) -> AbstractContextManager[None]:
        return self.endpoint.deadlines.learning(longest_s)

    def play(self, case: Case, untouched: bool = False) -> Outcome:
        return self.endpoint.run(case, then_probe=True)

    def executor(
        self, seeds: Sequence[Entry], notify: Callable[[Notice], None], by_clock: bool = False
    ) -> Executor:
        return RemoteExecutor(self.endpoint)

    def reach(self, edges: Collection[int]) -> tuple[Reach, ...]:
        return ()

    def reference(self, keeping: Set[str] = frozenset()) -> Executor:
        return RemoteExecutor(self.endpoint, afresh=True)

    def trace(self, case: Case, keeping: Set[str]) -> Stack:
        return ()

    def serve(self, client: Callable[[Address], None], until_rest: bool) -> Outcome | None:
        return None

    def instrumentation(self) -> frozenset[str]:
        return frozenset()

    def sandbox_refusal(self) -> tuple[str, str] | None:
        return None

    def other_endpoints(self) -> str:
        if self.address.transport is Transport.UDP:
            return "Or correct --connect: over UDP, a missing host is just as silent."
        return ""

    def observations(self, outcomes: Sequence[Outcome]) -> list[Notice]:
        notices = [Notice(_UNCONFINED, warning=True)]
        if self.endpoint.remote.max_rate is None and not is_loopback(self.address.host):
            text = f"At most {self.endpoint.rate:g} cases a second are sent; --rate changes that."
            notices.append(Notice(text))
        return notices

    def setting(self, executor: str) -> dict[str, str]:
        server, remote = self.endpoint, self.endpoint.remote
        deadline_ms = server.deadlines.reply_s * 1000
        return {
            "sandbox": "none, as backtalk did not start the server",
            "rate": f"at most {server.rate:g} cases a second (--rate)",
            "replies": f"end by their framing, or after {deadline_ms:.0f} ms of silence",
            "probe": remote.probe_command or "the start of a seed (--probe-command)",
            "restart": remote.restart_command
            or "none, so a campaign stops when the server dies (--restart-command)",
        }

    def watch_edges(self) -> None:
        pass

    def functions_at(self, edges: Sequence[int]) -> list[str]:
        return []
