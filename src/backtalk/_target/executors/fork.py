"""The executor that forks the server where it first waits for a client."""

from backtalk._model.case import Case
from backtalk._model.outcome import Ending, Outcome
from backtalk._target.executors.fork_server import CannotFork, ForkServer, ForkServerSocket
from backtalk._target.executors.local_player import LocalPlayer
from backtalk._target.executors.restart import could_not_run
from backtalk._target.server.proc.idleness import BlockedCall, Task
from backtalk._target.server.proc.sockets import find_waiter, sockets_at
from backtalk._target.server.proc.syscalls import CHILD_WAITS, is_deaf
from backtalk._target.server.process import ServerLost, ServerProcess, Start

_TRIES = 3


class ForkExecutor:
    """`run` raises CannotFork for a server that cannot be forked."""

    name = "fork"
    forks_server = True
    keeps_server = skips_prefix = False

    def __init__(self, server: ServerProcess) -> None:
        self.server = server
        self.fork_socket = ForkServerSocket()
        self._parked: ForkServer | None = None
        self.has_helpers = False
        """Other processes of the server are frozen, and a fork's end is not the server's."""

    def run(self, case: Case, prefix: int = 0) -> Outcome:
        try:
            parked, player = self.begin()
        except ServerLost as reason:
            return could_not_run(reason)
        player.play(case)
        features = player.hang_up()
        parked.end_child()
        return as_part_of_server(player.outcome(features), self.has_helpers)

    def begin(self) -> tuple[ForkServer, LocalPlayer]:
        """Fork a child, connect to it and read its greeting."""
        for _ in range(_TRIES - 1):
            try:
                return self._begin()
            except ServerLost:
                continue
        return self._begin()

    def _begin(self) -> tuple[ForkServer, LocalPlayer]:
        server = self.server
        try:
            # A case that removed the folder which the server stands in has spoilt it for good.
            if self._parked is None or not server.files.roll_back(depth=1):
                self._parked = self._start()
            server.memory.reset()
            self._parked.fork()
            player = LocalPlayer(server)
        except (ServerLost, CannotFork):
            self.stop()
            raise
        player.greet()
        return self._parked, player

    def _start(self) -> ForkServer:
        self.stop()
        server = self.server
        server.start(Start(park_socket=self.fork_socket.name))
        if server.acceptor is None:
            raise CannotFork("the server is never seen to block on its listening socket")
        others = server.tasks.processes()
        others.pop(server.acceptor.process, None)
        listeners = sockets_at(server.addresses[0])
        if not all(_can_be_frozen(*each, listeners) for each in others.items()):
            raise CannotFork("the server has helper processes that may take part in a conversation")
        # A wrapper script only waits for the server to end.
        self.has_helpers = any(
            call is None or call.number not in CHILD_WAITS
            for threads in others.values()
            for call in map(_call_of, threads)
        )
        parked = ForkServer(server, self.fork_socket, server.acceptor)
        parked.hold()
        return parked

    def stop(self) -> None:
        self.server.stop()
        if self._parked:
            self._parked.close()
            self._parked = None


def as_part_of_server(outcome: Outcome, has_frozen_parts: bool) -> Outcome:
    if has_frozen_parts and outcome.ending is Ending.EXITED:
        outcome.ending = Ending.CLOSED
    return outcome


def _can_be_frozen(process: int, threads: list[Task], listeners: set[int]) -> bool:
    """True of a wrapper script, a master, a timer, and a worker that waits for clients too."""
    if all(call and is_deaf(call.number, call.arguments) for call in map(_call_of, threads)):
        return True
    try:
        return bool(find_waiter({process: threads}, listeners))
    except OSError:
        return False


def _call_of(task: Task) -> BlockedCall | None:
    try:
        return task.blocked_call()
    except OSError:
        return None
