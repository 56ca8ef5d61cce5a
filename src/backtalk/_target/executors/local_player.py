"""Playing a case on a server that backtalk has started. A reply ends when the server is idle."""

import os
import select
import time
from collections.abc import Hashable
from contextlib import suppress
from time import monotonic

from backtalk._model.case import Closing
from backtalk._model.outcome import (
    ANSWERED,
    OK,
    RECONNECT_LABEL,
    Ending,
    Features,
    Frame,
    Outcome,
    Verdict,
)
from backtalk._target.client.client import UNBLOCKING_BYTES, Bookmark, Client
from backtalk._target.client.reply_timeouts import LONG_WAIT_S, SHORTEST_WAIT_S
from backtalk._target.executors.player import Player
from backtalk._target.server.limits import (
    CaseLimits,
    abandoned_sockets,
    is_still_locked_up,
    sample_stacks,
)
from backtalk._target.server.proc.idleness import (
    BUSY,
    EXACT_IS_FAST,
    HIDDEN,
    IDLE,
    SLEEPING,
    Activity,
    Stopwatch,
)
from backtalk._target.server.proc.polling import Polling
from backtalk._target.server.proc.sockets import is_neglected
from backtalk._target.server.process import MAX_WAKE_UPS, ServerLost, ServerProcess

# Where idleness cannot be seen: the kernel hides it, or the server polls.
_LEAST_WAITS_S = {HIDDEN: 0.05, BUSY: SHORTEST_WAIT_S}

# Servers hash a client's port and echo it, so it stays the same. The sandbox never assigns it.
UDP_PORT = 20999
_QUICK_LOOKS = 16
_SPIN_S = 0.002
_MAX_TIMEOUTS = 10
# The CPU time in which a server that polls is taken to have seen all that was sent.
_POLLING_TURN_S = 0.0005
# Of the timeout, between looks at a deadlock. They add up to all of it.
_LOCK_CHECK_SHARES = (1 / 64, 1 / 16, 1 / 4, 43 / 64)


class Silence:
    """One wait for a reply that is due from an idle server. Its times are a Stopwatch's."""

    def __init__(
        self, server: ServerProcess, request: Hashable, activity: Activity, now_s: float
    ) -> None:
        self._server = server
        self._reply_timeout = reply_timeout = server.reply_timeout
        self._request = request
        self._began, self._began_s = monotonic(), now_s
        self._wait_s = max(reply_timeout.wait_s, _LEAST_WAITS_S.get(activity, 0))
        self._pauses_ms = (
            list(server.baseline.pauses_ms().values()) if reply_timeout.is_learning else []
        )
        self._is_extended = False
        self._counts_before: bytes | None = None
        """Set for a wait that other runs of the case will not make."""

    def is_final(self, now_s: float) -> bool:
        waited_s = now_s - self._began_s
        if waited_s < self._wait_s:
            return False
        if self._is_extended:
            self._reply_timeout.silences.note_wait(self._request, waited_s, was_answered=False)
            # What the server's timers ran meanwhile would pass for new and unstable coverage.
            if self._counts_before is not None:
                self._server.memory.set_counts(self._counts_before)
        elif (longer_s := self._longer_wait_s()) > waited_s:
            self._wait_s, self._is_extended = longer_s, True
            return False
        self._reply_timeout.note_silence()
        return True

    def note_reply(self) -> None:
        after_s = monotonic() - self._began
        self._reply_timeout.note_reply(after_s, self._pauses_ms)
        if self._is_extended:
            self._reply_timeout.silences.note_wait(self._request, after_s, was_answered=True)

    def _longer_wait_s(self) -> float:
        """The trial of a finding always gets some wait, and a long one in a replay."""
        server, silences = self._server, self._reply_timeout.silences
        is_trial = server.is_untouched
        is_long = silences.is_to_check(self._request) or (
            is_trial and self._reply_timeout.is_learning
        )
        learned_s = silences.deadline_s(self._request, at_any_cost=is_trial)
        if not (is_long or is_trial) or (timer_s := server.pending_timer_s()) is None:
            return learned_s
        if not (is_trial or learned_s):
            self._counts_before = server.memory.counts()
        return max(learned_s, timer_s + LONG_WAIT_S if is_long else SHORTEST_WAIT_S)


class LocalPlayer(Player):
    def __init__(
        self, server: ServerProcess, bookmark: Bookmark | None = None, udp_port: int = UDP_PORT
    ) -> None:
        self._server = server
        super().__init__(server.protocol, client := self.new_client(udp_port, bookmark))
        self._timeout_s = server.timeout_s
        self._limits = CaseLimits(server)
        self._hung: Ending | None = None
        self._hang_stacks: list[tuple[Frame, ...]] | None = None
        self._output_before_sampling = b""
        self._ending = ANSWERED
        self._overslept = self._hung_up = self._unasked = False
        if (bookmark is None or bookmark.is_open) and not client.connect():
            raise ServerLost(f"the server refused a connection to {server.addresses[0]}")
        self._first_connection = client.connection
        if bookmark and bookmark.listening_at:
            client.side.open(bookmark.listening_at)

    def new_client(self, own_port: int, bookmark: Bookmark | None = None) -> Client:
        server = self._server
        client = Client(server.protocol, server.addresses, own_port, bookmark)
        client.foreign_fd = server.output.fd
        client.poller.register(client.foreign_fd, select.POLLIN)
        client.side.is_sandboxed = server.target.sandbox
        return client

    def connect(self) -> bool:
        return not self._has_failed() and self.client.connect()

    def await_pushes(self) -> None:
        self._unasked = True
        self._await_reply()
        self._unasked = False

    def close_connection(self, how: Closing) -> None:
        if self._hung:
            self.client.close()
        else:
            super().close_connection(how)

    @property
    def is_over(self) -> bool:
        """No request can follow, though a step may yet reconnect to a server that has hung up."""
        return self._has_failed() or not self._can_send

    @property
    def is_healthy(self) -> bool:
        """So far there is neither a crash nor a hang."""
        return not (self._hung or self._server.memory.has_crash)

    @property
    def is_spinning(self) -> bool:
        return self._hung is Ending.SPINNING

    def _has_failed(self) -> bool:
        server = self._server
        return bool(
            self._stopped or self._hung or server.memory.has_crash or not server.tasks.watched
        )

    def bookmark(self) -> Bookmark | None:
        """None where a new connection could not take over from this one."""
        return None if self.is_over or self._clients else self.client.bookmark()

    def hang_up(self, cleanup: bytes = b"") -> Features:
        """Close, let the server clean up, and return the coverage of the whole conversation.

        `cleanup` has the counts of what a frozen master would run at the session's end.
        The teardown adds edges but changes no count, so a case that lacks it shows nothing else.
        """
        memory = self._server.memory
        self._stopped, self._ending = self.is_over, self._ending_so_far()
        if cleanup and self._ending is Ending.EXITED:
            memory.add_counts(cleanup)
        before = memory.counts()
        if self._clients:
            self._leave_all_but_one()
        self._leave(for_good=True)
        if cleanup:
            memory.add_counts(cleanup)
        memory.put_back_counts(before)
        features = memory.features()
        self._server.service.look()
        if self._server.detects_leaks and not self._hung:
            self._server.look_for_leaks()
        return features

    def stay(self) -> Features | None:
        """In place of `hang_up`, for a server that is to be reset under the open connection.

        None unless the server is one task that waits for this, the case's only connection.
        """
        server, client = self._server, self.client
        if (
            self._clients
            or not client.can_send
            or client.connection is not self._first_connection
            or len(server.tasks.watched) != 1
            or self._has_failed()
            or server.tasks.has_lock_waiter()
        ):
            return None
        if not self._owes_reply():
            self._ending = ANSWERED
        elif server.baseline.is_locked_up():
            return None
        else:
            self._ending = Ending.SILENT
        server.service.look()
        return server.memory.features()

    def return_to(self, bookmark: Bookmark) -> None:
        """After `stay`: get ready to play another case from the bookmark."""
        self.client.return_to(bookmark)
        self._limits.begin_anew()
        self._skipped = 0

    def outcome(self, features: Features) -> Outcome:
        """The verdict, once the server's processes have been ended or are idle."""
        server, client = self._server, self.client
        crash = server.take_crash()
        output = server.output.take(not (crash or self._hung or server.polling))
        if self._hang_stacks is not None:  # what came after is the sampling's doing
            crash, output = None, self._output_before_sampling
        ending, key_log = self._ending, client.key_log()
        outcome = Outcome(
            OK, client.exchanges, features, self._stopped, crash, output, ending, key_log
        )
        if crash:
            outcome.verdict, outcome.ending = Verdict.CRASH, ANSWERED
        elif self._hung:
            outcome.verdict, outcome.ending = Verdict.HANG, self._hung
            outcome.hang_stacks = tuple(self._hang_stacks or ())
        elif status := server.service.exit_status:
            outcome.verdict, outcome.exit_status = Verdict.FAILURE, status
            outcome.exit_stack = server.memory.take_exit_stack(server.service.process)
        if outcome.verdict is not OK:
            outcome.is_final = True
        return server.judge(outcome)

    def _ending_so_far(self) -> Ending:
        if not self._server.tasks.watched:
            return Ending.EXITED
        if self._overslept:
            return Ending.ASLEEP
        if not self.client.is_open:
            return Ending.CLOSED
        return Ending.SILENT if self._owes_reply() else ANSWERED

    def _leave(self, for_good: bool = False) -> None:
        server, client = self._server, self.client
        abandoned = None
        if client.connection and not self._hung and self._owes_reply():
            abandoned = abandoned_sockets(server, client.connection)
            if server.polling and client.has_datagrams:
                with suppress(OSError):  # to see whether it still reads
                    client.send(b"")
        self._hung_up = for_good
        if client.side.is_connected:
            self._close_side_channels()
        client.close()
        if not self._hung:
            self._await_reply()
        if not self._hung and (abandoned or server.tasks.has_lock_waiter()):
            self._look_for_deadlock(abandoned)

    def _close_side_channels(self) -> None:
        """Before the main connection, or chance would decide which end the server sees first."""
        for _ in range(_QUICK_LOOKS):
            if self._hung or not self.client.side.is_connected:
                break
            self.client.side.close()
            self._await_reply()

    def _look_for_deadlock(self, abandoned: set[int] | None) -> None:
        """A timer may yet release it, so where there is one, the deadlock must last the timeout."""
        server = self._server
        for share in _LOCK_CHECK_SHARES:
            if self._hung or not is_still_locked_up(server, abandoned):
                return
            if server.pending_timer_s() is None:
                break
            time.sleep(share * self._timeout_s)
            self._await_reply()
        if not self._hung and is_still_locked_up(server, abandoned):
            self._hung = Ending.BLOCKED

    def _connect_as_new_client(self) -> bool:
        if self.connect():
            return True
        if not self._hung:
            self.record_skipped()
            self.client.record(RECONNECT_LABEL, b"")
        return False

    def _after_connecting(self, expects_greeting: bool) -> None:
        if self._protocol.is_in_tls:
            # Not before the server waits for the hello, or chance would decide how it reads that.
            self._unasked = True
            self._await_reply()
            self.client.begin_tls()
        self._unasked = not expects_greeting
        self._await_reply()
        self._unasked = False

    def _send(self, data: bytes) -> bytes:
        client, sent = self.client, 0
        while True:
            try:
                sent += client.send(data[sent:])
            except OSError:  # closed, or idle with its buffer full
                self._await_reply()
                break
            self._await_reply()
            if sent == len(data) or client.has_datagrams or self.is_over:
                break
        return data[:sent]

    def _await_reply(self) -> None:
        """Wait until the server has nothing more to do, taking in all that it sends."""
        tasks = self._server.tasks
        if self._server.polling and self._await_polled_reply():
            return
        silence = None
        for _ in range(_QUICK_LOOKS):
            os.sched_yield()
            activity = tasks.scan()
            if exceeded := self._limits.exceeded(activity):
                self._hung = exceeded
                return
            if activity <= IDLE and not self._collect():
                if not self._owes_reply():
                    return
                if EXACT_IS_FAST and not self._server.reply_timeout.pauses_ms:  # one look is enough
                    silence = Silence(self._server, self.client.request_kind, activity, 0)
                    if silence.is_final(0):
                        return
                break
            if activity is SLEEPING:
                break
        self._await_reply_slowly(silence)

    def _owes_reply(self) -> bool:
        client, dialogue = self.client, self.client.dialogue
        if not client.is_open or self._hung_up:
            return False
        if dialogue.awaits_reply and not (dialogue.awaits_upload or self._unasked):
            return True
        return client.tunnel is not None and client.is_shaking_hands

    def _await_reply_slowly(self, silence: Silence | None) -> None:
        server, tasks = self._server, self._server.tasks
        stopwatch = Stopwatch(tasks)
        wake_ups, is_housekeeping = 0, False
        while True:
            waited_s = stopwatch.waited_s  # from before the scan, or a timer could slip between
            stopwatch.note(activity := tasks.scan(exact=True))
            woken, owed = self._collect(), self._owes_reply()
            if exceeded := self._limits.exceeded(activity):
                self._hung = exceeded
                return
            if woken or activity is BUSY:
                if self._has_overrun(stopwatch, woken):
                    return
            elif (activity is SLEEPING and not is_housekeeping) or (
                owed and server.pausing_tasks()
            ):
                if wake_ups < MAX_WAKE_UPS and server.wake_sleepers():
                    wake_ups += 1
                    os.sched_yield()
                    continue
                longest_s = server.teardown_sleep_s if self._hung_up else self._timeout_s
                has_waited = waited_s > longest_s
                if wake_ups == MAX_WAKE_UPS and not is_housekeeping:
                    is_housekeeping = server.housekeeping.explains_sleep(has_waited, self._hung_up)
                    if is_housekeeping:
                        continue
                if has_waited if self._hung_up else not owed:
                    return
                if waited_s > self._timeout_s:
                    self._stopped = self._overslept = True
                    return
            elif not owed:
                if silence:
                    silence.note_reply()
                return
            else:
                silence = silence or Silence(server, self.client.request_kind, activity, waited_s)
                if silence.is_final(waited_s):
                    return
            if stopwatch.wall_s > _SPIN_S:
                self.client.poller.poll(1)
            else:
                os.sched_yield()

    def _has_overrun(self, stopwatch: Stopwatch, is_sending: bool) -> bool:
        """Judged by CPU time, so that neither a starved machine nor a slow disk makes a hang."""
        if stopwatch.wall_s <= self._timeout_s:
            return False
        is_endless = stopwatch.waited_s > _MAX_TIMEOUTS * self._timeout_s
        if stopwatch.cpu_s > self._timeout_s or (is_endless and is_sending):
            self._note_spinning()
        elif is_endless:
            self._stopped = self._overslept = True
        return is_endless or bool(self._hung)

    def _await_polled_reply(self) -> bool:
        """By framing and a deadline. False if the server is not polling now, and will be idle."""
        server, client = self._server, self.client
        stopwatch, heard_s = Stopwatch(server.tasks), 0.0
        silence: Silence | None = None
        has_others = self._has_other_clients
        polls_on = server.polling is Polling.ALWAYS or client.side.is_connected or has_others
        while (client.is_open or polls_on) and not server.memory.has_crash:
            os.sched_yield()
            stopwatch.note(activity := server.tasks.scan())
            if exceeded := self._limits.exceeded(activity):
                self._hung = exceeded
                return True
            if activity is not BUSY:
                return False
            spent_s = stopwatch.total_s
            # If it does not notice that the client has left, its loop is not the one that polls.
            have_left = not (client.connection or has_others)
            if self._collect() or (have_left and is_neglected(server.addresses[0])):
                heard_s = spent_s
                if self._has_overrun(stopwatch, is_sending=True):
                    return True
            elif self._owes_reply():
                silence = silence or Silence(server, client.request_kind, activity, heard_s)
                if silence.is_final(spent_s):
                    return True
            elif spent_s - heard_s > self._polling_turn_s():
                if silence:
                    silence.note_reply()
                return True
        return False

    def _polling_turn_s(self) -> float:
        """A server that has closed the connection may be on its way out."""
        has_closed = self.client.connection and not self.client.is_open
        return SHORTEST_WAIT_S if has_closed else _POLLING_TURN_S

    def _note_spinning(self) -> None:
        self._hung = Ending.SPINNING
        if not self._server.memory.has_crash:
            self._output_before_sampling = self._server.output.take()
            self._hang_stacks = sample_stacks(self._server, self._collect)

    def _collect(self) -> bool:
        """Read what is waiting. True if that may have given the server more to do."""
        client, output, woken = self.client, self._server.output, False
        for _ in range(_QUICK_LOOKS):
            if woken or not (ready := client.poller.poll(0)):
                return woken
            for fd, _ in ready:
                if fd == output.fd:
                    woken |= output.drain() >= UNBLOCKING_BYTES
                else:
                    woken |= client.on_readable(fd)
        return True
