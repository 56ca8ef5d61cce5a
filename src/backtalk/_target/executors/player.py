"""One case against a server whose idleness cannot be seen: replies end by framing or deadline."""

import select
from collections.abc import Callable, Iterable
from time import monotonic

from backtalk._model.case import Case, Message, Reconnect, Send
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

# A server that never stops sending is left after so many timeouts.
_LONGEST_REPLY_TIMEOUTS = 2


class _DialOnly(SideChannel):
    """Another host cannot reach our loopback, and nothing else is ever listened on."""

    def open(self, requests: Iterable[Listen | Dial]) -> None:
        super().open(each for each in requests if isinstance(each, Dial))


class RemoteConversation:
    def __init__(
        self,
        protocol: Protocol,
        address: Address,
        deadlines: Deadlines,
        before_connecting: Callable[[], None],
    ) -> None:
        self._reconnects, self._is_in_tls = protocol.reconnects, protocol.is_in_tls
        self._may_greet = isinstance(protocol, Custom)
        self._deadlines = deadlines
        self._before_connecting = before_connecting
        self._client = client = Client(protocol, [address])
        if not is_loopback(address.host):
            client.side = _DialOnly(client.poller, address)
        client.connect_timeout_s = client.side.connect_timeout_s = deadlines.timeout_s
        self.could_not_connect = False
        self.is_unanswered = False
        """The last request was owed a reply, and got none."""

    def run(self, case: Case) -> Outcome:
        """The verdict is always OK, as only a probe can tell more."""
        client = self._client
        try:
            self._begin(GREETING_LABEL)
            self._play(case)
            is_closed = not (client.is_open or self._reconnects) or self.could_not_connect
            ending = Ending.SILENT if self.is_unanswered else Ending.ANSWERED
            outcome = Outcome(Verdict.OK, client.exchanges, is_final=is_closed)
            outcome.ending = ending if client.is_open else Ending.CLOSED
            outcome.key_log = client.key_log()
            return outcome
        finally:
            client.close()

    def _play(self, case: Case) -> None:
        client, skipped = self._client, 0
        for step in case:
            if self.could_not_connect:
                return
            if type(step) is Reconnect:
                client.close()
                client.begin_anew()
                self._begin(RECONNECT_LABEL, skipped)
                skipped = 0
            elif not (client.is_open or self._go_on()):
                skipped += 1
            elif type(step) is Send:
                label, data = client.prepare(step.message)
                self._end_exchange(label, self._send(data))
            else:
                self._upload(step.message)

    def _connect(self) -> bool:
        self.could_not_connect = not self._client.connect()
        if self._is_in_tls:
            self._client.begin_tls()
        return not self.could_not_connect

    def _begin(self, label: str, skipped: int = 0) -> None:
        self._before_connecting()
        if self._connect():
            self._client.exchanges += [Exchange(SKIPPED_LABEL, b"", b"", ())] * skipped
            if not self._client.has_datagrams:
                self._await_greeting()
            self._end_exchange(label, b"", may_be_due=not self._client.has_datagrams)

    def _await_greeting(self) -> None:
        """It comes whatever the case holds, but late from a server that is busy with the last."""
        client, deadlines = self._client, self._deadlines
        is_due = client.dialogue.awaits_reply or client.is_shaking_hands
        if is_due or (self._may_greet and deadlines.greets is not False):
            has_come = bool(client.poller.poll(deadlines.timeout_s * 1000))
            if deadlines.greets is None:
                deadlines.greets = has_come

    def _go_on(self) -> bool:
        if not self._reconnects:
            return False
        self._client.disconnect()
        self._client.dialogue.reconnected()
        return self._connect()

    def _send(self, data: bytes) -> bytes:
        client, sent = self._client, 0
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
        return data[:sent]

    def _upload(self, message: Message) -> None:
        client = self._client
        if client.dialogue.awaits_upload and client.side.is_connected:
            client.dialogue.awaits_upload = False
            self._end_exchange(TRANSFER_LABEL, client.side.upload(message.with_defaults()))
        else:
            client.record(TRANSFER_LABEL, b"")

    def _end_exchange(self, label: str, sent: bytes, may_be_due: bool = True) -> None:
        client, deadlines = self._client, self._deadlines
        give_up = monotonic() + _LONGEST_REPLY_TIMEOUTS * deadlines.timeout_s
        is_due = may_be_due and client.dialogue.awaits_reply
        while client.is_open and (since := monotonic()) < give_up:
            dialogue = client.dialogue
            is_due = may_be_due and dialogue.awaits_reply and not dialogue.awaits_upload
            is_due |= client.is_shaking_hands
            if not (self._await_reply() if is_due else self._read(deadlines.linger_s)):
                if is_due:
                    deadlines.note_silence()
                break
            deadlines.note_arrival(monotonic() - since, is_due)
        client.record(label, sent)
        self.is_unanswered = (is_due or not client.is_open) and not client.exchanges[-1].states

    def _await_reply(self) -> bool:
        """Some silences are waited out, as other requests than the seeds' may take longer."""
        deadlines, began = self._deadlines, monotonic()
        if self._read(deadlines.reply_s):
            return True
        silences, request = deadlines.silences, self._client.request_kind
        checked_s = deadlines.reply_s + LONG_WAIT_S if silences.is_to_check(request) else 0
        longer_s = max(checked_s, silences.deadline_s(request, at_any_cost=False))
        if (left_s := min(longer_s, deadlines.timeout_s) - deadlines.reply_s) <= 0:
            return False
        has_come = self._read(left_s)
        silences.note_wait(request, monotonic() - began, has_come)
        return has_come

    def _read(self, wait_s: float) -> bool:
        ready = self._client.poller.poll(wait_s * 1000)
        for fd, _ in ready:
            self._client.on_readable(fd)
        return bool(ready)
