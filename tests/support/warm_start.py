"""Starting backtalk and its workers as forks of a process that has imported them already.

Importing is most of the cost of a short campaign. A fork is a process like any other, but all
forks hash strings alike, and have the common modules from the start. A test that would miss its
fault for either reason has the mark `cold_start`.

Run as a program, this file is the process that is forked. So it imports nothing from tests/.
"""

import fcntl
import gc
import os
import resource
import signal
import socket
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from multiprocessing.connection import Connection
from tempfile import TemporaryFile
from types import SimpleNamespace

from backtalk._workers import process

_COMMON_MODULES = (
    "backtalk._cli.main",
    "backtalk._cli.commands.fuzz",
    "backtalk._cli.commands.replay",
    "backtalk._cli.commands.status",
    "backtalk._commands.check",
    "backtalk._commands.fuzz",
    "backtalk._commands.replay",
    "backtalk._workers.main",
    "backtalk._campaign.loop",
    "backtalk._protocols.builtin.lines",
    "backtalk._target.coverage.trap_checks",
    "backtalk._target.executors.auto",
    "backtalk._target.executors.remote",
    "backtalk._target.local",
    "backtalk._target.remote",
    "pytest",  # for a worker that calls a function of a test module
)
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
_LIMITS = [limit for name, limit in vars(resource).items() if name.startswith("RLIMIT_")]
_MAX_DESCRIPTORS = 16
_CHANNEL = 3
"""The descriptor by which a forked command asks for its workers."""


def _conditions():
    """What a new process would take from this one. A test that changes it gets no fork."""
    environment = os.environ | _ONE_THREAD | {"PYTEST_CURRENT_TEST": ""}
    return environment, list(map(resource.getrlimit, _LIMITS)), os.sched_getaffinity(0)


class _Fork:
    def __init__(self, connection):
        self._connection = connection
        self.pid = connection.recv()

    def wait(self, timeout=None):
        with self._connection:
            if not self._connection.poll(timeout):
                os.kill(self.pid, signal.SIGKILL)
                raise subprocess.TimeoutExpired("backtalk", timeout)
            return self._connection.recv()


class _Starter:
    is_wanted = False
    _usual_conditions = _channel = _template = None

    def install(self):
        self._usual_conditions = _conditions()
        process.subprocess = SimpleNamespace(Popen=self._start_worker, DEVNULL=subprocess.DEVNULL)

    def adopt(self, channel):
        self._channel, self.is_wanted = channel, True
        self.install()

    def close(self):
        if self._template:
            self._channel.close()
            self._template.kill()
            self._template.wait()

    @property
    def applies(self):
        return self.is_wanted and _conditions() == self._usual_conditions

    def run(self, command, cwd, timeout):
        """As `subprocess.run` would run the `backtalk` script, with its output as text."""
        with TemporaryFile("w+") as out, TemporaryFile("w+") as errors:
            descriptors = {0: 0, 1: out.fileno(), 2: errors.fileno()}
            descriptors[_CHANNEL] = self._open_channel().fileno()
            status = self._fork(command, cwd, os.environ, descriptors).wait(timeout)
            out.seek(0)
            errors.seek(0)
            return subprocess.CompletedProcess(command, status, out.read(), errors.read())

    def _start_worker(self, command, **options):
        if not self.applies:
            return subprocess.Popen(command, **options)
        with open(os.devnull, "r+") as nowhere:
            descriptors = {0: nowhere.fileno(), 1: nowhere.fileno(), 2: 2}
            descriptors |= {each: each for each in options["pass_fds"]}
            return self._fork(command, ".", options["env"], descriptors)

    def _open_channel(self):
        if not self._channel:
            self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                self._template = subprocess.Popen(
                    [sys.executable, "-P", __file__, str(theirs.fileno())],
                    pass_fds=[theirs.fileno()],
                    env=os.environ | _ONE_THREAD,
                )
        return self._channel

    def _fork(self, command, cwd, environment, descriptors):
        """`descriptors` has each of ours, under the number by which the fork is to have it."""
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._open_channel(), [b"."], [theirs.fileno(), *descriptors.values()])
        connection = Connection(ours.detach())
        connection.send((command, os.path.abspath(cwd), dict(environment), list(descriptors)))
        return _Fork(connection)


starter = _Starter()


def _fork_on_request(channel):
    """Returns in each fork, with the descriptors that were sent for it."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with channel:
        while descriptors := socket.recv_fds(channel, 1, _MAX_DESCRIPTORS)[1]:
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return descriptors
            for each in descriptors:
                os.close(each)
    sys.exit()


def _go_on_in_a_child(connection, descriptors):
    """The parent stays, to say how the child has ended."""
    if child := os.fork():
        try:
            for each in descriptors:
                os.close(each)
            connection.send(child)
            connection.send(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        finally:
            os._exit(0)


def _renumber(descriptors, numbers):
    moved = [fcntl.fcntl(each, fcntl.F_DUPFD, max(numbers) + 1) for each in descriptors]
    for each in descriptors:
        os.close(each)
    for each, number in zip(moved, numbers, strict=True):
        os.dup2(each, number)
        os.close(each)


def _import_what_is_common():
    for name in _COMMON_MODULES:
        import_module(name)

    def parse(number: int):
        """Typer imports more when it first reads a value."""

    app = import_module("typer").Typer()
    app.command()(parse)
    app(["1"], standalone_mode=False)


def _take_order(first, *descriptors):
    with Connection(first) as connection:
        command, cwd, environment, numbers = connection.recv()
        _go_on_in_a_child(connection, descriptors)
    _renumber(descriptors, numbers)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    return command


def _serve():
    _import_what_is_common()
    gc.freeze()
    command = _take_order(*_fork_on_request(socket.socket(fileno=int(sys.argv[1]))))
    if command[0] == sys.executable:
        os.setsid()
        sys.argv = command[command.index("-m") + 1 :]
        module = sys.argv[0]
    else:
        os.set_inheritable(_CHANNEL, False)
        starter.adopt(socket.socket(fileno=_CHANNEL))
        sys.argv, module = command, "backtalk.__main__"
    exec(find_spec(module).loader.get_code(module), {"__name__": "__main__"})


if __name__ == "__main__":
    _serve()
