"""Recognising a server that polls its sockets in a loop, and so is never idle."""

import time
from contextlib import suppress
from enum import IntEnum

from backtalk._model.settings.target import Transport
from backtalk._target.client.connection import Address, connect
from backtalk._target.server.proc.idleness import Stopwatch, Tasks
from backtalk._target.server.proc.sockets import is_neglected

_WINDOW_S, _LOOK_EVERY_S = 0.25, 0.01
_MINOR_FAULTS = 7


class Polling(IntEnum):
    NEVER = 0
    WITH_CLIENT = 1
    """It blocks only while it has no client."""
    ALWAYS = 2


class BusyStart:
    """Tells a server that polls from one that is still loading, though both listen and are busy.

    One that polls takes no new memory, and notices a client that comes and goes.
    """

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._next_look_s = _WINDOW_S
        self._faults = -1
        self._has_noticed = False
        self.had_client = False

    def is_due(self, cpu_s: float) -> bool:
        if is_due := cpu_s >= self._next_look_s:
            self._next_look_s = cpu_s + _WINDOW_S
        return is_due

    def polls(self, address: Address) -> bool:
        """Call whenever a look is due."""
        stats = [task.stat() for task in self._tasks.watched.values()]
        faults = sum(int(each[_MINOR_FAULTS]) for each in stats if len(each) > _MINOR_FAULTS)
        is_steady, self._faults = faults == self._faults, faults
        if self._has_noticed:
            return is_steady
        if self.had_client:
            self._has_noticed = not is_neglected(address)
        elif is_steady:
            self.had_client = _come_and_go(address)
        return False


def notices_a_client(address: Address, tasks: Tasks) -> bool:
    """True of a server that sleeps between polls, and not of one that sleeps while it loads."""
    stopwatch = Stopwatch(tasks)
    _come_and_go(address)
    while stopwatch.total_s < _WINDOW_S and tasks.watched:
        time.sleep(_LOOK_EVERY_S)
        stopwatch.note(tasks.scan())
        if not is_neglected(address):
            return True
    return False


def _come_and_go(address: Address) -> bool:
    if not (connection := connect(address)):
        return False
    if address.transport is Transport.UDP:
        with suppress(OSError):
            connection.send(b"")
    connection.close()
    return True
