"""The program behind a worker: a watchdog that makes the sandbox, and a child that does the job.

The watchdog only waits. When the user's process or the child ends, however that happens, it kills
everything below it. If the watchdog itself is killed, the kernel kills the child, which as process
1 takes the whole sandbox with it. What the restart command of a remote server starts belongs to
the user, and is left running.
"""

import gc
import os
import select
import signal
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection

from backtalk._model.errors import SetupError
from backtalk._model.settings.target import Target
from backtalk._model.worker_messages import Report, Update
from backtalk._store.schema import is_campaign
from backtalk._target.coverage import block_cache
from backtalk._target.sandbox import libc
from backtalk._target.sandbox.copies import Copies
from backtalk._target.sandbox.cores import take_core
from backtalk._target.sandbox.file_reset import HostFiles, ScratchFiles
from backtalk._target.sandbox.mounts import build_view
from backtalk._target.sandbox.namespaces import (
    close_other_ways_out,
    enter_namespaces,
    limit_capabilities,
)
from backtalk._target.server.proc.idleness import descendants
from backtalk._workers.process import Assignment, Done, Failed


class _Link:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._updates: list[Update] = []
        self._must_stop = False

    def emit(self, event: Report) -> None:
        _send(self.connection, event)

    def stop_requested(self) -> bool:
        while not self._must_stop and self.connection.poll():
            if update := self.connection.recv():
                self._updates.append(update)
            else:
                self._must_stop = True
        return self._must_stop

    def take_updates(self) -> list[Update]:
        updates, self._updates = self._updates, []
        return updates


def main(connection: Connection) -> None:
    # The watchdog ends when the user's process does, and not before.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    assignment: Assignment = connection.recv()
    owns_server = assignment.target.remote is None
    core_lock = take_core() if owns_server else None
    copies = None
    try:
        if assignment.target.sandbox:
            copies = Copies(
                assignment.target, lambda f: f == assignment.leave_out or is_campaign(f)
            )
            enter_namespaces(assignment.target.uid)
    except SetupError as error:
        connection.recv_bytes()
        connection.send(Failed(error))
        return
    libc.prctl(libc.PR_SET_CHILD_SUBREAPER, owns_server)
    child_ended, child_lives = os.pipe()
    if (child := os.fork()) == 0:
        try:
            libc.prctl(libc.PR_SET_PDEATHSIG, signal.SIGKILL)
            libc.prctl(libc.PR_SET_CHILD_SUBREAPER, owns_server)
            _work(assignment, connection, copies)
        finally:
            os._exit(0)
    os.close(child_lives)
    if copies:
        copies.close()
    ends = select.poll()
    ends.register(connection, select.POLLRDHUP)
    ends.register(child_ended, select.POLLIN)
    ends.poll()
    # Not by a search of /proc: in a sandbox that is the child's, whose ids mean others here.
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    if not assignment.target.sandbox:
        _kill_descendants()
    if core_lock:
        core_lock.close()


def _work(assignment: Assignment, connection: Connection, copies: Copies | None) -> None:
    message: Done | Failed
    try:
        # Only now, as NumPy may start threads, and before the sandbox can hide any module.
        from backtalk._protocols.registry import protocol_of
        from backtalk._target.executors.remote import RemoteEndpoint
        from backtalk._target.local import LocalServer
        from backtalk._target.remote import RemoteServer
        from backtalk._target.server.process import ServerProcess

        sys.path[:] = assignment.import_path
        job, target = connection.recv(), assignment.target
        files = _enter_sandbox(target, copies) if copies else HostFiles()
        protocol, environment = protocol_of(target), assignment.environment
        server = (
            RemoteServer(RemoteEndpoint(target, target.remote, protocol, environment))
            if target.remote
            else LocalServer(ServerProcess(target, protocol, files, environment))
        )
        # Cases make many objects but few cycles, and each collection empties the caches.
        gc.freeze()
        gc.set_threshold(20_000)
        message = Done(job.run(server, _Link(connection)))
    except SetupError as error:
        message = Failed(error)
    except Exception:
        message = Failed(RuntimeError(f"in the worker:\n{traceback.format_exc()}"))
    _send(connection, message)


def _send(connection: Connection, message: object) -> None:
    while block_cache.unsent:
        connection.send(block_cache.unsent.pop())
    connection.send(message)


def _enter_sandbox(target: Target, copies: Copies) -> ScratchFiles:
    view = build_view(target, copies)
    copies.close()
    close_other_ways_out()
    limit_capabilities()
    return ScratchFiles(view)


def _kill_descendants() -> None:
    with suppress(ChildProcessError):
        while True:
            for task in descendants(os.getpid()):
                with suppress(ProcessLookupError):
                    os.kill(task, signal.SIGKILL)
            os.wait()


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        descriptor = int(sys.argv[1])
        os.set_inheritable(descriptor, False)
        main(Connection(descriptor))
