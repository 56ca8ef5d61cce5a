"""The protocol's part in a batch: guessing a case's requests, and reading its raw replies.

A guess is what the dialogue sends when it hears no reply. The real dialogue then gets the replies.
If it would have done anything but send the same bytes, the case is played again, step by step.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, NoReturn

from backtalk._model.case import Case, Send, Transfer
from backtalk._model.errors import SetupError
from backtalk._model.protocol import Dialogue
from backtalk._target.client.client import Bookmark, Client
from backtalk._target.executors.player import Player
from backtalk._target.server.process import ServerProcess

# A socket takes this much at once.
_MAX_REQUEST_BYTES = 32 << 10
# A label is kept out once it spoils more than about a quarter of its cases.
_BLAME, _MISFIT_SCORE, _MAX_SCORE, _MAX_MISFITS = 32, 96, 160, 1024
_TEARDOWN = "(teardown)"


class Script(NamedTuple):
    labels: list[str]
    requests: list[bytes]
    """One for each `Send`. A `Transfer` sends nothing, as a batch opens no side channel."""
    dialogue: Dialogue | None
    """If the case is one request, the dialogue that has sent it. That was no guess."""


class Diverged(Exception):
    """The replies are not those that the case would have got."""

    def __init__(self, label: str = "", is_in_next: bool = False) -> None:
        self.label = label
        """Of the request after which the client would have done more, or sent something else."""
        self.is_in_next = is_in_next


def script_of(steps: Case, bookmark: Bookmark) -> Script | None:
    """None if the steps need more than the one connection."""
    dialogue, labels, requests = bookmark.dialogue.copy(), [], []
    for step in steps:
        if step.connection:
            return None
        if type(step) is Send:
            if (message := step.message).has_echoes:
                message = message.with_echoes([each.received for each in bookmark.exchanges])
            try:
                label, data = dialogue.send(message)
            except SetupError:  # a user's callback may count on a reply
                return None
            if dialogue.side_requests or len(data) > _MAX_REQUEST_BYTES:
                return None
            labels.append(label)
            requests.append(data)
        elif type(step) is not Transfer:
            return None
    return Script(labels, requests, dialogue if len(steps) == len(requests) == 1 else None)


class Misfits:
    """Learns which requests often spoil their case, such as PASV, to keep them out of batches."""

    def __init__(self) -> None:
        self._anywhere: dict[str, int] = {}
        self._before_another: dict[str, int] = {}

    def blame(self, reason: Diverged) -> None:
        scores = self._before_another if reason.is_in_next else self._anywhere
        if reason.label and (reason.label in scores or len(scores) < _MAX_MISFITS):
            scores[reason.label] = min(_MAX_SCORE, scores.get(reason.label, 0) + _BLAME)

    def blame_end(self, script: Script, has_teardown: bool) -> None:
        self.blame(Diverged(_TEARDOWN if has_teardown else "".join(script.labels[-1:])))

    def admit(self, script: Script, has_teardown: bool) -> bool:
        labels = [*script.labels, _TEARDOWN] if has_teardown else script.labels
        return _admit(self._anywhere, labels) and _admit(self._before_another, script.labels[:-1])


def _admit(scores: dict[str, int], labels: list[str]) -> bool:
    """A label's score falls with each case that has it: slowly while those are kept out."""
    is_admitted = True
    for label in scores.keys() & labels if scores else ():
        is_low = scores[label] < _MISFIT_SCORE
        scores[label] -= _BLAME // 4 if is_low else 1
        if scores[label] <= 0:
            del scores[label]
        is_admitted &= is_low
    return is_admitted


class _SocketlessClient(Client):
    def take_sent(self, dialogue: Dialogue, label: str, request: bytes) -> None:
        """In place of `prepare`."""
        self.dialogue, self._label = dialogue, label
        plain = self._request = dialogue.readable(request)
        self._plain_request = None if plain is request else plain

    def begin_tls(self) -> NoReturn:
        raise Diverged(self._label)

    def _open_side_channels(self) -> NoReturn:
        raise Diverged(self._label)


class ReplyReader(Player):
    """Plays steps against the replies that a batch has kept."""

    client: _SocketlessClient

    def __init__(self, server: ServerProcess) -> None:
        super().__init__(server.protocol, _SocketlessClient(server.protocol, server.addresses))
        self._reply_timeout = server.reply_timeout
        self._turns: Iterator[tuple[bytes, bytes]] = iter(())
        self._turns_until_end = 0

    @property
    def owes_reply(self) -> bool:
        dialogue = self.client.dialogue
        return self.client.is_open and dialogue.awaits_reply and not dialogue.awaits_upload

    def read(
        self,
        steps: Case,
        bookmark: Bookmark,
        script: Script,
        replies: Sequence[bytes],
        was_closed: bool,
    ) -> None:
        """If the connection `was_closed`, that was after the last of the replies."""
        client = self.client
        client.is_open = client.can_send = True
        self._turns = zip(script.requests, replies, strict=False)
        self._skipped, self._turns_until_end = 0, len(replies) if was_closed else -1
        try:
            if script.dialogue and replies:
                client.exchanges = list(bookmark.exchanges)
                client.take_sent(script.dialogue, script.labels[0], script.requests[0])
                client.record(script.labels[0], self._send(script.requests[0]))
            else:
                client.return_to(bookmark)
                self.play(steps)
        except Diverged:
            client.take_received()
            raise

    def _send(self, data: bytes) -> bytes:
        client = self.client
        request, reply = next(self._turns)
        if data != request:
            raise Diverged(client.exchanges[-1].label, is_in_next=True)
        if reply:
            client.take_reply(reply)
        self._turns_until_end -= 1
        if not self._turns_until_end:
            client.is_open = client.can_send = False
        elif self.owes_reply and not self._reply_timeout.lets_pass(client.request_kind):
            raise Diverged(client.request_kind[0])
        return data

    def _needs_sockets(self, *_: object, **__: object) -> NoReturn:
        raise Diverged

    new_client = connect = await_pushes = _await_reply = _needs_sockets
    _after_connecting = _leave = _connect_as_new_client = _needs_sockets
