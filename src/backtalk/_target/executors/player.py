"""Playing the steps of one case. Local and remote servers differ in how a reply's end is known."""

import select
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from time import monotonic

from backtalk._model.case import WITH_MESSAGE, Case, Closing, Message, Reconnect, Send, Transfer
from backtalk._model.outcome import (
    GREETING_LABEL,
    RECONNECT_LABEL,
    SKIPPED_LABEL,
    TRANSFER_LABEL,
    Ending,
    Exchange,
    Outcome,
    Verdict,
)
from backtalk._model.protocol import Dial, Listen, Protocol
from backtalk._protocols.custom.protocol import Custom
from backtalk._target.client.client import Client
from backtalk._target.client.connection import Address, is_loopback
from backtalk._target.client.reply_timeouts import LONG_WAIT_S, Deadlines
from backtalk._target.client.side_channel import SideChannel
from backtalk._target.executors.clients import Clients

_SKIPPED = Exchange(SKIPPED_LABEL, b"", b"", ())
# A server that never stops sending is left after so many timeouts.
_LONGEST_REPLY_TIMEOUTS = 2


class Player(ABC):
    """The step loop. It drives a `Client`, which never waits, and leaves waiting to a subclass."""

    def __init__(self, protocol: Protocol, client: Client) -> None:
        self.client = client
        """The one whose turn it is. All of a case's clients share one list of exchanges."""
        self._clients: Clients | None = None
        """None until a step opens or ends a connection, and again after one that reconnects."""
        self._protocol = protocol
        self._stopped = False
        """No further step can be played."""
        self._skipped = 0

    def greet(self, label: str = GREETING_LABEL) -> None:
        """Take in what the server sends on a new connection."""
        self._after_connecting(expects_greeting=not self.client.has_datagrams)
        self.client.record(label, b"")

    def play(self, steps: Case) -> None:
        for step in steps:
            if self._has_failed():
                return
            if type(step) in WITH_MESSAGE and not (step.connection or self._clients):
                self.play_message(step)  # type: ignore[arg-type]
            elif type(step) is Reconnect:
                self._reconnect()
            else:
                self._clients = self._clients or Clients(self)
                self._clients.play(step)

    def play_message(self, step: Send | Transfer) -> None:
        client = self.client
        if not (client.can_send or self._continue_on_new_connection()):
            self._skipped += 1
            return
        if self._skipped:
            self.record_skipped()
        if type(step) is Send:
            label, data = client.prepare(step.message)
            client.record(label, self._send(data))
        else:
            client.record(TRANSFER_LABEL, self._upload(step.message))
        if not client.is_open and self._protocol.reconnects:
            client.disconnect()  # at once, or the server would linger over the connection
            self._await_reply()

    def skip(self) -> None:
        self._skipped += 1

    def record_skipped(self) -> None:
        """Steps that were skipped are part of the outcome only if a later step is played."""
        self.client.exchanges += [_SKIPPED] * self._skipped
        self._skipped = 0

    def close_connection(self, how: Closing) -> None:
        client = self.client
        if how is Closing.HALF_CLOSE:
            client.half_close()
        else:
            if how is Closing.RESET and client.connection:
                client.connection.reset_on_close()
            self._close_side_channels()
            client.close()
        self._await_reply()

    def close(self) -> None:
        (self._clients or self.client).close()

    @property
    def _has_other_clients(self) -> bool:
        return self._clients is not None and any(self._clients.others())

    @property
    def _can_send(self) -> bool:
        """On some connection, and with no step that opens one."""
        if self.client.can_send or self._protocol.reconnects:
            return True
        return self._clients is not None and any(e.can_send for e in self._clients.others())

    def _leave_all_but_one(self) -> None:
        if self._clients:
            self._clients.leave_last()
            self._clients = None

    def _reconnect(self) -> None:
        self._leave_all_but_one()
        self._leave()
        self.client.begin_anew()
        if self._connect_as_new_client():
            self.record_skipped()
            self.greet(RECONNECT_LABEL)
        else:
            self._stopped = True

    def _continue_on_new_connection(self) -> bool:
        """For protocols such as HTTP, in which a dialogue outlives its connection."""
        if not self._protocol.reconnects:
            return False
        self.client.disconnect()
        if not self.client.connect():
            self._stopped = True
            return False
        self.client.dialogue.reconnected()
        self._after_connecting(expects_greeting=False)
        return True

    def _upload(self, message: Message) -> bytes:
        client = self.client
        if not (client.dialogue.awaits_upload and client.side.is_connected):
            return b""
        client.dialogue.awaits_upload = False
        sent = client.side.upload(message.with_defaults())
        self._await_reply()
        return sent

    def _has_failed(self) -> bool:
        return self._stopped

    def _close_side_channels(self) -> None:
        self.client.side.close()

    @abstractmethod
    def new_client(self, own_port: int) -> Client:
        """A further client of the same server, which has not connected yet."""

    @abstractmethod
    def connect(self) -> bool: ...

    @abstractmethod
    def await_pushes(self) -> None:
        """Give the server time to send to the other clients. It owes this one nothing."""

    @abstractmethod
    def _await_reply(self) -> None:
        """Take in what the server sends, until its reply has ended."""

    @abstractmethod
    def _send(self, data: bytes) -> bytes:
        """Send a request and await its reply. Returns the part that was really sent."""

    @abstractmethod
    def _after_connecting(self, expects_greeting: bool) -> None:
        """Begin TLS if the protocol needs it, and await what the server sends first."""

    @abstractmethod
    def _leave(self) -> None:
        """Close all of the client's sockets."""

    @abstractmethod
    def _connect_as_new_client(self) -> bool: ...


class _DialOnly(SideChannel):
    """Another host cannot reach our loopback, and nothing else is ever listened on."""

    def open(self, requests: Iterable[Listen | Dial]) -> None:
        super().open(each for each in requests if isinstance(each, Dial))


class RemotePlayer(Player):
    """For a server whose idleness cannot be seen: a reply ends by its framing or by a deadline."""

    def __init__(
        self,
        protocol: Protocol,
        address: Address,
        deadlines: Deadlines,
        before_connecting: Callable[[], None],
    ) -> None:
        self._protocol, self._address, self._deadlines = protocol, address, deadlines
        super().__init__(protocol, self.new_client(0))
        self._before_connecting = before_connecting
        self._was_due = False
        """A reply was still due when the last wait ended."""

    def new_client(self, own_port: int) -> Client:
        client = Client(self._protocol, [self._address], own_port)
        if not is_loopback(self._address.host):
            client.side = _DialOnly(client.poller, self._address)
        client.connect_timeout_s = client.side.connect_timeout_s = self._deadlines.timeout_s
        return client

    def run(self, case: Case) -> tuple[Outcome, bool]:
        """The outcome, and whether the server may be down. Only a probe can give a verdict."""
        try:
            if not self._connect_as_new_client():
                return Outcome(Verdict.OK, [], is_final=True, ending=Ending.CLOSED), True
            self.greet()
            self.play(case)
            client = self.client
            is_final = self._stopped or not self._can_send
            outcome = Outcome(Verdict.OK, client.exchanges, is_final=is_final)
            if not client.is_open:
                outcome.ending = Ending.CLOSED
            elif self._was_due and not client.exchanges[-1].states:
                outcome.ending = Ending.SILENT
            is_answered = outcome.ending is Ending.ANSWERED or bool(client.exchanges[-1].states)
            self._leave_all_but_one()
            outcome.key_log = self.client.key_log()
            return outcome, self._stopped or not is_answered
        finally:
            self.close()

    def _leave(self) -> None:
        self.client.close()

    def connect(self) -> bool:
        self._before_connecting()
        return self.client.connect()

    def _connect_as_new_client(self) -> bool:
        return self.connect()

    def await_pushes(self) -> None:
        self._read(self._deadlines.linger_s)

    def _after_connecting(self, expects_greeting: bool) -> None:
        if self._protocol.is_in_tls:
            self.client.begin_tls()
        # A server that serves one client at a time would make each such case wait in vain.
        if expects_greeting and not self._has_other_clients:
            self._await_greeting()
        if expects_greeting or self.client.has_datagrams:
            self._await_reply(may_be_due=expects_greeting)

    def _await_greeting(self) -> None:
        """It comes whatever the case holds, but late from a server that is busy with the last."""
        client, deadlines = self.client, self._deadlines
        is_due = client.dialogue.awaits_reply or client.is_shaking_hands
        if is_due or (isinstance(self._protocol, Custom) and deadlines.greets is not False):
            has_come = bool(client.poller.poll(deadlines.timeout_s * 1000))
            if deadlines.greets is None:
                deadlines.greets = has_come

    def _send(self, data: bytes) -> bytes:
        client, sent = self.client, 0
        deadline = monotonic() + self._deadlines.timeout_s
        while client.connection:
            try:
                sent += client.send(data[sent:])
            except BlockingIOError:
                pass
            except OSError:
                break
            if sent == len(data) or client.has_datagrams or monotonic() > deadline:
                break
            self._read(wait_s=0)  # it may be blocked on its own replies
            writable = select.poll()
            writable.register(client.connection.fd, select.POLLOUT)
            writable.poll(10)
        self._await_reply()
        return data[:sent]

    def _await_reply(self, may_be_due: bool = True) -> None:
        client, deadlines = self.client, self._deadlines
        give_up = monotonic() + _LONGEST_REPLY_TIMEOUTS * deadlines.timeout_s
        is_due = may_be_due and client.dialogue.awaits_reply
        while client.is_open and (since := monotonic()) < give_up:
            dialogue = client.dialogue
            is_due = may_be_due and dialogue.awaits_reply and not dialogue.awaits_upload
            is_due |= client.is_shaking_hands
            if not (self._read_due_reply() if is_due else self._read(deadlines.linger_s)):
                if is_due:
                    deadlines.note_silence()
                break
            deadlines.note_arrival(monotonic() - since, is_due)
        self._was_due = is_due

    def _read_due_reply(self) -> bool:
        """Some silences are waited out, as other requests than the seeds' may take longer."""
        deadlines, began = self._deadlines, monotonic()
        if self._read(deadlines.reply_s):
            return True
        silences, request = deadlines.silences, self.client.request_kind
        checked_s = deadlines.reply_s + LONG_WAIT_S if silences.is_to_check(request) else 0
        longer_s = max(checked_s, silences.deadline_s(request, at_any_cost=False))
        if (left_s := min(longer_s, deadlines.timeout_s) - deadlines.reply_s) <= 0:
            return False
        has_come = self._read(left_s)
        silences.note_wait(request, monotonic() - began, has_come)
        return has_come

    def _read(self, wait_s: float) -> bool:
        ready = self.client.poller.poll(wait_s * 1000)
        for fd, _ in ready:
            self.client.on_readable(fd)
        return bool(ready)
