"""The executor that forks the server after a prefix of the case, such as a login."""

from dataclasses import dataclass

from backtalk._model.case import Case, has_several_connections
from backtalk._model.outcome import OK, Ending, Features, Outcome, State, Verdict
from backtalk._target.client.client import Bookmark
from backtalk._target.executors.ahead import Ahead
from backtalk._target.executors.fork import ForkExecutor, as_part_of_server
from backtalk._target.executors.fork_server import CannotFork, ForkServer
from backtalk._target.executors.local_player import LocalPlayer
from backtalk._target.executors.native_player import NativePlayer
from backtalk._target.server.proc.idleness import EXACT_IS_FAST
from backtalk._target.server.proc.sockets import Waiter, find_waiter, server_ends, sockets_at
from backtalk._target.server.process import ServerLost

_MAX_ENDINGS = 64
_MAX_REAL_FAULTS = 10_000


@dataclass(kw_only=True)
class _Snapshot:
    length: int
    bookmark: Bookmark
    counts: bytes
    cleanup: bytes
    """The counts of what a frozen master would run when the session ends."""
    parked: ForkServer
    fork_point: ForkServer
    player: LocalPlayer
    """Kept open, so that no later connection gets the port that the parked server still has."""
    has_frozen_parts: bool
    is_whole: bool
    """Each child is a whole server. Otherwise it serves one connection, and takes no other."""
    suits_batches: bool
    staying: LocalPlayer | None = None
    """The player whose connection the resting child has kept."""

    def finish(self, player: LocalPlayer, steps: Case, may_stay: bool) -> Outcome:
        """Play the rest of a case, and end it."""
        try:
            player.play(steps)
            if may_stay and (features := player.stay()) is not None:
                return self._end_without_teardown(player, features)
            features = player.hang_up(self.cleanup)
        except BaseException:
            player.close()
            raise
        self.parked.end_child(player.is_healthy)
        return as_part_of_server(player.outcome(features), self.has_frozen_parts)

    def _end_without_teardown(self, player: LocalPlayer, features: Features) -> Outcome:
        is_kept = self.parked.end_child(is_healthy=True, keeps_connection=True)
        outcome = player.outcome(features)
        outcome.has_teardown = False
        client = player.client
        client.side.close(sparing=self.bookmark.listening_at)
        # A timer may have made the server send more, just before it was stopped.
        if is_kept and outcome.verdict is OK and not client.poller.poll(0):
            self.staying = player
        else:
            player.close()
        return outcome

    def close_kept_connection(self) -> None:
        if player := self.staying:
            self.staying = None
            player.close()


class SnapshotExecutor:
    """A case whose prefix allows no snapshot runs whole, on a fork."""

    name = "snapshot"
    forks_server = skips_prefix = True
    keeps_server = False

    def __init__(self, fork: ForkExecutor) -> None:
        self._fork = fork
        self._server = fork.server
        self._wanted: Case | None = None
        self._snapshot: _Snapshot | None = None
        self._lacks_edges = False
        """The snapshot's counts may lack known edges of its prefix."""
        self._master_cleanup: bytes | None = None
        self._endings: dict[tuple[str, tuple[State, ...]], Ending] = {}
        self._real_faults: set[int] = set()
        self.rewinds = self._server.target.rewind and not self._server.target.detect_leaks
        self.is_fast = True
        """Otherwise each case takes the plain path: a new connection, and every step in Python."""
        self.ahead: Ahead | None = None
        self._takes_no_clients: Case | None = None
        """The last prefix whose snapshot could not serve a case with several connections."""
        self.cases_resumed = 0
        self.obstacle = "no seed has a point at which the server only waits for a request"

    def run(self, case: Case, prefix: int = 0) -> Outcome:
        wanted = case[:prefix]
        if wanted == self._takes_no_clients and has_several_connections(case[prefix:]):
            return self.run_whole(case)
        try:
            if (
                wanted != self._wanted
                or (self._lacks_edges and not self._server.known_edges)
                or (self._snapshot and not self._server.files.restore())
            ):
                self._drop()
                self._wanted, self._lacks_edges = wanted, bool(self._server.known_edges)
                self._snapshot = self._take(wanted)
            if snapshot := self._snapshot:
                if snapshot.is_whole:
                    return self._resume(snapshot, case)
                if not has_several_connections(case[snapshot.length :]):
                    return self._with_true_ending(case, snapshot, self._resume(snapshot, case))
                self._drop()
                self._takes_no_clients = wanted
        except (CannotFork, ServerLost) as reason:
            self.obstacle = str(reason)
            self.stop()
            self._wanted = wanted
        return self._fork.run(case)

    def run_whole(self, case: Case) -> Outcome:
        self._drop()
        return self._fork.run(case)

    def _resume(self, snapshot: _Snapshot, case: Case) -> Outcome:
        outcome = self._play_in_batch(snapshot, case) or self._play(snapshot, case, self.rewinds)
        self.cases_resumed += 1
        if outcome.verdict is OK or not self.rewinds:
            return outcome
        # A new kind of fault counts only if a child that is never rewound shows it too.
        if _fault_key(outcome) in self._real_faults:
            return outcome
        if not self._server.files.restore():
            raise ServerLost("a case has removed a folder that the server stands in")
        outcome = self._play(snapshot, case, may_rewind=False)
        if outcome.verdict is not Verdict.OK and len(self._real_faults) < _MAX_REAL_FAULTS:
            self._real_faults.add(_fault_key(outcome))
        return outcome

    def _with_true_ending(self, case: Case, snapshot: _Snapshot, outcome: Outcome) -> Outcome:
        """A child has only the session's thread, so the end of that looks like the server's."""
        if outcome.ending is Ending.EXITED and outcome.exchanges:
            last = outcome.exchanges[-1]
            key = last.label, last.states
            if key not in self._endings and len(self._endings) < _MAX_ENDINGS:
                self._endings[key] = self.run_whole(case).ending
            if self._endings.get(key) is not Ending.EXITED:
                outcome.ending = Ending.CLOSED
        return outcome

    def _play_in_batch(self, snapshot: _Snapshot, case: Case) -> Outcome | None:
        """None if the case is not an upcoming one, or does not suit a batch."""
        server = self._server
        if not (upcoming := server.upcoming) or (first := upcoming[0]).case is not case:
            return None
        is_on = snapshot.suits_batches and self.is_fast and self.rewinds
        if not first.is_tried and is_on and snapshot.parked.resting_child():
            self.ahead = self.ahead or Ahead(server)
            self.ahead.play(snapshot, upcoming)
        outcome, first.outcome = first.outcome, None
        if outcome:
            server.service.recall(first.worker_status)
        return outcome

    def _play(self, snapshot: _Snapshot, case: Case, may_rewind: bool) -> Outcome:
        may_stay = may_rewind and self._server.may_skip_teardown and self.is_fast
        player = self._begin(snapshot, may_rewind)
        return snapshot.finish(player, case[snapshot.length :], may_stay)

    def _begin(self, snapshot: _Snapshot, may_rewind: bool) -> LocalPlayer:
        self._server.memory.reset(snapshot.counts)
        is_fast = self.is_fast and may_rewind == self.rewinds
        if is_fast and (player := snapshot.staying):
            player.return_to(snapshot.bookmark)
            snapshot.parked.go_on()
            snapshot.staying = None
            return player
        snapshot.close_kept_connection()
        kind = NativePlayer if is_fast and EXACT_IS_FAST else LocalPlayer
        player = kind(self._server, snapshot.bookmark)
        try:
            snapshot.parked.fork(_stream_port(player), may_rewind)
        except BaseException:
            player.close()
            raise
        return player

    def _take(self, prefix: Case) -> _Snapshot | None:
        """Snapshot after the prefix, or after as much of it as leaves only the connection open."""
        fork_point, player = self._fork.begin()
        try:
            longest = 0 if self._bookmark(player) else None
            for length, step in enumerate(prefix, 1):
                player.play((step,))
                longest = length if self._bookmark(player) else longest
            bookmark = self._bookmark(player)
            if bookmark and (waiter := self._find_waiter(player)):
                if self._master_cleanup is not None or len(self._server.tasks.processes()) == 1:
                    return self._park(len(prefix), bookmark, waiter, fork_point, player)
                self._master_cleanup = self._measure_master_cleanup(waiter, fork_point)
            elif bookmark:
                longest = None
        except CannotFork as reason:
            self.obstacle, longest = str(reason), None
        except BaseException:
            player.close()
            raise
        self._end(player, fork_point)
        return None if longest is None else self._take(prefix[:longest])

    def _bookmark(self, player: LocalPlayer) -> Bookmark | None:
        """Only a stream's session can be told from the rest of a server that has several tasks."""
        is_session = _stream_port(player) and not self._server.protocol.reconnects
        return player.bookmark() if is_session or self._is_one_task() else None

    def _is_one_task(self) -> bool:
        return len(self._server.tasks.watched) == 1

    def _park(
        self,
        length: int,
        bookmark: Bookmark,
        waiter: Waiter,
        fork_point: ForkServer,
        player: LocalPlayer,
    ) -> _Snapshot:
        server, is_whole = self._server, self._is_one_task()
        so_far = Outcome(Verdict.OK, player.client.exchanges, output=server.output.take())
        if server.failures.judge(so_far).verdict is not Verdict.OK:
            raise CannotFork("the server fails before the point at which it would be forked")
        has_master = len(server.tasks.processes()) > 1
        counts = server.memory.counts()
        listener = fork_point.listener if _stream_port(player) else None
        parked = ForkServer(server, self._fork.fork_socket, waiter, listener)
        parked.hold()
        # Each case binds the same ports anew.
        player.client.side.close()
        if listener is None:
            player.close()
        server.output.take()
        is_plain = not (bookmark.tunnel or server.protocol.encrypts or server.protocol.is_in_tls)
        is_tcp = listener is not None and bookmark.is_open and not server.addresses[0].path
        return _Snapshot(
            length=length,
            bookmark=bookmark,
            counts=counts,
            cleanup=(has_master and self._master_cleanup) or b"",
            parked=parked,
            fork_point=fork_point,
            player=player,
            has_frozen_parts=has_master or self._fork.has_helpers,
            is_whole=is_whole,
            suits_batches=EXACT_IS_FAST and is_plain and is_tcp and not server.polling,
        )

    def _find_waiter(self, player: LocalPlayer) -> Waiter | None:
        connection = player.client.connection
        self._server.await_rest()  # reading from a Unix socket wakes a peer that is reading too
        try:
            if connection and _stream_port(player):
                inodes = server_ends(connection)
            else:
                inodes = sockets_at(self._server.addresses[0])
            return find_waiter(self._server.tasks.processes(), inodes)
        except OSError as error:
            raise CannotFork(f"the server's state cannot be read ({error.strerror})") from None

    def _measure_master_cleanup(self, waiter: Waiter, fork_point: ForkServer) -> bytes:
        """What a master process runs when a session's process ends.

        It is frozen under a snapshot, so each case is credited with this, to keep maps comparable.
        """
        server = self._server
        server.memory.reset()
        ForkServer(server, self._fork.fork_socket, waiter, fork_point.listener).close()
        server.await_idle()
        return server.memory.counts()

    def _end(self, player: LocalPlayer, fork_point: ForkServer) -> None:
        fork_point.end_child()
        player.close()
        self._server.take_crash()
        self._server.output.take()

    def _drop(self) -> None:
        snapshot, self._snapshot, self._wanted = self._snapshot, None, None
        if snapshot:
            self._end(snapshot.player, snapshot.fork_point)
            snapshot.parked.close()
            snapshot.close_kept_connection()

    def stop(self) -> None:
        if self.ahead:
            self.ahead.forget_server()
        self._drop()
        self._fork.stop()


def _fault_key(outcome: Outcome) -> int:
    """Outcomes with the same key show the same fault."""
    if outcome.verdict is Verdict.FAILURE:
        return hash((outcome.exit_status, outcome.output, frozenset(outcome.path)))
    return hash((outcome.crash, outcome.ending))


def _stream_port(player: LocalPlayer) -> int:
    """The client's port, if it has a stream open. A Unix socket has none, and any will do."""
    connection = player.client.connection
    if connection is None or player.client.has_datagrams:
        return 0
    return 1 if connection.address.path else int(connection.socket.getsockname()[1])
