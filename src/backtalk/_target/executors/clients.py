"""Playing a case that has several connections, or that ends one itself.

Each connection has a `Client` of its own. The player knows only the one whose turn it is, and what
the server sends to the others is read here, after each step.
"""

import typing
from collections.abc import Iterator

from backtalk._model.case import (
    Closing,
    Connect,
    Disconnect,
    Message,
    Reference,
    Send,
    Step,
    Transfer,
)
from backtalk._model.connections import replies_of
from backtalk._model.outcome import CLOSING_LABELS, CONNECT_LABEL, Push, State
from backtalk._target.client.client import Client

# A server that never stops pushing is left to it, and the next step goes on.
_MAX_READS = 64


class Stage(typing.Protocol):
    """What is needed of a player. Each method acts on its `client`."""

    client: Client

    def new_client(self, own_port: int) -> Client: ...
    def connect(self) -> bool: ...
    def greet(self, label: str) -> None: ...
    def play_message(self, step: Send | Transfer) -> None: ...
    def skip(self) -> None: ...
    def record_skipped(self) -> None: ...
    def close_connection(self, how: Closing) -> None: ...
    def await_pushes(self) -> None: ...


class Clients:
    def __init__(self, player: Stage) -> None:
        self._player = player
        self._by_number = {0: player.client}
        """Oldest first."""
        self._exchanges = player.client.exchanges
        self._lowest_port = player.client.own_port

    def others(self) -> Iterator[Client]:
        """Those that have a connection, and whose turn it is not."""
        current = self._player.client
        return (e for e in self._by_number.values() if e.connection and e is not current)

    def play(self, step: Step) -> None:
        player, count = self._player, len(self._exchanges)
        client = self._by_number.get(step.connection)
        if type(step) is Connect:
            self._open(step.connection)
        elif client is None:
            player.skip()
        elif type(step) is Disconnect:
            self._end(client, step.how)
        elif isinstance(step, Send | Transfer):
            player.client = client
            player.play_message(step.with_message(self._filled(step.message)))
        if len(self._exchanges) > count:
            self._read_pushes(step.connection)

    def _open(self, number: int) -> None:
        player = self._player
        player.record_skipped()
        if old := self._by_number.pop(number, None):
            player.client = old
            player.close_connection(Closing.CLOSE)
        self._lowest_port = max(0, self._lowest_port - 1)
        new = self._by_number[number] = player.new_client(self._lowest_port)
        new.exchanges = self._exchanges
        if old:
            new.inherit_key_log(old)
        player.client = new
        # A server may refuse a second client, and still serve the first.
        if player.connect():
            player.greet(CONNECT_LABEL)
        else:
            new.record(CONNECT_LABEL, b"")

    def _end(self, client: Client, how: Closing) -> None:
        player = self._player
        if not (client.can_send if how is Closing.HALF_CLOSE else client.connection):
            player.skip()
            return
        player.record_skipped()
        player.client = client
        player.close_connection(how)
        client.record(CLOSING_LABELS[how], b"")

    def _filled(self, message: Message) -> Message:
        """An echo looks at all clients' replies. A reference that has no value takes another's."""
        if message.has_echoes:
            message = message.with_echoes([r for e in self._exchanges for r in replies_of(e)])
        if Reference not in map(type, message.segments):
            return message
        issued: dict[str, bytes] = {}
        for client in self._by_number.values():
            issued |= client.dialogue.issued()
        return Message(
            tuple(
                Reference(e.name, issued[e.name])
                if type(e) is Reference and e.name in issued
                else e
                for e in message.segments
            )
        )

    def _read_pushes(self, number: int) -> None:
        """Add to the step's exchange all that any client has received since it was recorded."""
        player = self._player
        if any(self.others()):
            player.await_pushes()
        for _ in range(_MAX_READS):
            if not sum(each.read_waiting() for each in self.others()):
                break
            player.await_pushes()
        pushed, pushed_states = [], list[State]()
        for other, client in self._by_number.items():
            if other != number:
                received, states = client.take_received()
                pushed += [Push(other, received)] if received else []
                pushed_states += states
        received, states = player.client.take_received()
        last = self._exchanges[-1]
        # The request's own reply stays last, as that is what judges the request.
        self._exchanges[-1] = last._replace(
            received=last.received + received,
            states=(*pushed_states, *last.states, *states),
            connection=number,
            pushed=tuple(pushed),
        )

    def leave_last(self) -> None:
        """Close one connection at a time, oldest first, and make the newest the player's.

        So a server that serves one client at a time comes to each, and a client that only waits
        for another's lock is not taken for a deadlock.
        """
        player = self._player
        *earlier, last = sorted(self._by_number.values(), key=lambda e: bool(e.connection))
        for client in earlier:
            player.client = client
            if client.connection:
                player.close_connection(Closing.CLOSE)
                for each in self.others():
                    each.read_waiting()  # closing on unread bytes would reset the connection
            client.close()
            last.inherit_key_log(client)
        player.client, last.own_port = last, self._lowest_port
        last.take_received()

    def close(self) -> None:
        for client in self._by_number.values():
            client.close()
