"""Playing the upcoming cases in one batch, ahead of their turns.

Each turn of the server leaves the processor's caches cold, and Python then runs several times
slower. So Python prepares many cases, C plays them, and Python reads all their replies.
"""

import os
import typing
from collections.abc import Sequence
from itertools import islice
from time import perf_counter

from backtalk._model.case import Case, Send
from backtalk._model.outcome import ANSWERED, OK, Ending, Outcome
from backtalk._target.client.client import Bookmark
from backtalk._target.executors.batches import CLOSED, EXITED, STAYED, Batch, Stop
from backtalk._target.executors.fork_server import ForkServer
from backtalk._target.executors.local_player import LocalPlayer
from backtalk._target.executors.native_player import NativePlayer
from backtalk._target.executors.scripts import Diverged, Misfits, ReplyReader, Script, script_of
from backtalk._target.server.process import ServerLost, ServerProcess
from backtalk._target.server.upcoming import Upcoming

# The loop must get to its limits and its findings.
_LONGEST_BATCH_S = 0.1


class Stage(typing.Protocol):
    """What is needed of a snapshot."""

    length: int
    bookmark: Bookmark
    counts: bytes
    cleanup: bytes
    parked: ForkServer
    has_frozen_parts: bool
    staying: LocalPlayer | None

    def finish(self, player: LocalPlayer, steps: Case, may_stay: bool) -> Outcome: ...


class Ahead:
    def __init__(self, server: ServerProcess) -> None:
        self._server = server
        self._batch = Batch(server)
        self._reader = ReplyReader(server)
        self._misfits = Misfits()
        self._upcoming: Sequence[Upcoming] = ()
        self._scripts: list[tuple[Upcoming, Script]] = []
        self._outputs: dict[int, bytes] = {}
        self._unusual: set[int] = set()
        """The scripts that C has not played to their end."""
        self.cases_played = 0

    def play(self, stage: Stage, upcoming: Sequence[Upcoming]) -> None:
        """Give outcomes to as many as suit a batch. The files are as the snapshot has them."""
        began, batch = perf_counter(), self._batch
        self._upcoming, self._outputs, self._unusual = upcoming, {}, set()
        self._scripts = scripts = [
            (each, script)
            for each in upcoming
            if not each.is_tried and (script := self._script(stage, each))
        ]
        if not scripts:
            return
        batch.load([(s, each.has_teardown) for each, s in scripts], stage.counts, stage.cleanup)
        self._server.memory.reset(stage.counts)
        while (
            batch.played < len(scripts)
            and self._play_on(stage)
            and perf_counter() - began < _LONGEST_BATCH_S
        ):
            continue
        played = [each for each, _ in scripts[: batch.played]]
        is_whole = batch.has_whole_map
        for index, each in enumerate(played):
            each.is_tried = True
            if not is_whole:
                each.outcome = None
            elif index not in self._unusual:
                self._read(stage, index)
        total_s = perf_counter() - began
        shared_s = (total_s - sum(each.ahead_s for each in played)) / max(1, len(played))
        for each in played:
            each.ahead_s += shared_s
        upcoming[0].ahead_s -= total_s

    def forget_server(self) -> None:
        """It may have been wedged, and so nothing that it has answered counts."""
        self._batch.forget_server()
        for each in self._upcoming:
            each.outcome = None

    def _script(self, stage: Stage, upcoming: Upcoming) -> Script | None:
        script = script_of(upcoming.case[stage.length :], stage.bookmark)
        if script and self._misfits.admit(script, upcoming.has_teardown):
            return script
        upcoming.is_tried = True
        return None

    def _play_on(self, stage: Stage) -> bool:
        """Up to the next case that needs Python. False if the batch must end."""
        server, batch = self._server, self._batch
        if not (child := stage.parked.resting_child()):
            return False
        kept, stage.staying = stage.staying, None
        player = kept if isinstance(kept, NativePlayer) else NativePlayer(server, stage.bookmark)
        try:
            batch.attach(player.client, child, is_kept=player is kept)
            while (stop := batch.play()) == Stop.HAS_CHORES:
                self._outputs[batch.played - 1] = server.output.take()
                self._reset(stage)
            if stop == Stop.SERVER_LOST:
                raise ServerLost("the parked server takes no more clients")
            if stop != Stop.DONE:
                return self._take_over(stage, player, stop)
            if batch.has_kept_connection:
                stage.staying = player
            return False
        finally:
            if stage.staying is not player:
                player.close()

    def _reset(self, stage: Stage) -> None:
        if not self._server.files.restore():
            raise ServerLost("a case has removed a folder that the server stands in")
        if on_reset := self._server.memory.on_reset:
            on_reset()

    def _take_over(self, stage: Stage, player: NativePlayer, stop: int) -> bool:
        server, index = self._server, self._batch.played - 1
        upcoming, script = self._scripts[index]
        replies, _, _, duration_s, _, _ = self._batch.result(index)
        began = perf_counter()
        stage.parked.take_over()
        is_learned = self._batch.learn_wait()
        if stop == Stop.IN_STEP:
            try:
                upcoming.outcome = self._go_on(stage, player, upcoming, script, replies)
                upcoming.worker_status = server.service.worker_status
            except Diverged as reason:
                self._misfits.blame(reason)
        elif stop == Stop.SPOILT and not is_learned:
            self._misfits.blame_end(script, upcoming.has_teardown)
        has_crashed = False
        if upcoming.outcome is None:
            stage.parked.end_child(is_healthy=stop != Stop.UNREWOUND and player.is_healthy)
            has_crashed = server.take_crash() is not None
            self._outputs[index] = server.output.take()
        if stop != Stop.UNREWOUND or has_crashed:
            self._unusual.add(index)
        upcoming.ahead_s += duration_s + perf_counter() - began
        self._reset(stage)
        return upcoming.outcome is None or upcoming.outcome.verdict is OK

    def _go_on(
        self,
        stage: Stage,
        player: NativePlayer,
        upcoming: Upcoming,
        script: Script,
        replies: list[bytes],
    ) -> Outcome:
        """Step by step, from the request at which C has stopped."""
        case, last_reply = upcoming.case, replies.pop()
        sends = (
            (n, each) for n, each in enumerate(case) if n >= stage.length and type(each) is Send
        )
        (position, step), bookmark = next(islice(sends, len(replies), None)), stage.bookmark
        if position > stage.length:
            self._reader.read(case[stage.length : position], bookmark, script, replies, False)
            if not (later := self._reader.client.bookmark()):
                raise Diverged
            bookmark = later
        player.return_to(bookmark)
        player.under_way = script.requests[len(replies)], last_reply
        player.play_message(step)  # even if the server has failed since
        return stage.finish(player, case[position + 1 :], may_stay=not upcoming.has_teardown)

    def _read(self, stage: Stage, index: int) -> None:
        server, reader = self._server, self._reader
        upcoming, script = self._scripts[index]
        replies, ending, wait_status, duration_s, output, features = self._batch.result(index)
        upcoming.ahead_s += duration_s
        if wait_status and stage.parked.is_main:  # the service is gone
            return
        is_closed = ending >= CLOSED
        try:
            reader.read(upcoming.case[stage.length :], stage.bookmark, script, replies, is_closed)
        except Diverged as reason:
            self._misfits.blame(reason)
            return
        outcome = Outcome(OK, reader.client.exchanges, features, is_closed)
        outcome.has_teardown, outcome.key_log = ending != STAYED, reader.client.key_log()
        if is_closed:
            has_exited = ending == EXITED and not stage.has_frozen_parts
            outcome.ending = Ending.EXITED if has_exited else Ending.CLOSED
        else:
            outcome.ending = Ending.SILENT if reader.owes_reply else ANSWERED
        outcome.output = self._outputs.get(index, b"") + output
        upcoming.outcome = server.judge(outcome)
        upcoming.worker_status = wait_status and os.waitstatus_to_exitcode(wait_status)
        self.cases_played += 1
