"""Background tasks that begin to sleep in a loop only once a request has set them going."""

from contextlib import suppress

from backtalk._target.server.proc.idleness import Task, Tasks


class Housekeeping:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._candidates: set[int] = set()
        self._loops: set[int] = set()
        """The stack pointers of the sleeps that have proved endless, over all starts."""

    def begin(self, acceptor: Task | None) -> None:
        """Call when a new server is ready. The acceptor, and any later task, serves clients."""
        self._candidates = self._tasks.watched.keys() - {acceptor.id} if acceptor else set()

    def explains_sleep(self, has_waited: bool, client_has_left: bool) -> bool:
        """Call when waking has not helped. True if every sleeper is in an endless loop.

        A loop is known for one once a case `has_waited` for it as long as it may. While there
        is a client, the loop may be serving it, and so is woken again after the next request.
        """
        if not (self._candidates and (has_waited or self._loops)):
            return False
        sleepers, places = self._tasks.sleepers(), set()
        for task in sleepers:
            with suppress(OSError):
                if task.id not in self._candidates or not (call := task.blocked_call()):
                    return False
                places.add(call.stack_pointer)
        if not (places and (has_waited or places <= self._loops)):
            return False
        self._loops |= places
        for task in sleepers:
            task.sleeps_in_background = client_has_left
        return True
