"""Starting and ending the server. A worker runs one at a time, whichever executor asks."""

import os
import resource
import select
import signal
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from backtalk._model.errors import SetupError
from backtalk._model.outcome import OK, Crash, KnownEdges, Outcome
from backtalk._model.protocol import Protocol
from backtalk._model.settings.target import Target
from backtalk._target.client.connection import Address
from backtalk._target.client.reply_timeouts import ReplyTimeout
from backtalk._target.sandbox import libc
from backtalk._target.sandbox.file_reset import HostFiles
from backtalk._target.server import leaks, startup_errors
from backtalk._target.server.environment import (
    PRELOAD,
    PRELOAD_SIGNAL,
    Adjustments,
    server_environment,
)
from backtalk._target.server.failures import Failures, OutputPipe
from backtalk._target.server.proc.exits import Exits, Service
from backtalk._target.server.proc.housekeeping import Housekeeping
from backtalk._target.server.proc.idle_baseline import IdleBaseline
from backtalk._target.server.proc.idleness import BUSY, GONE, KERNEL, Stopwatch, Task, Tasks
from backtalk._target.server.proc.polling import BusyStart, Polling, notices_a_client
from backtalk._target.server.proc.sockets import (
    Socket,
    Waiter,
    addresses_of,
    choose_listener,
    find_waiter,
    listeners_of,
    sockets_at,
)
from backtalk._target.server.proc.syscalls import SIGNAL_WAITS
from backtalk._target.server.python_packages import own_package_paths
from backtalk._target.server.rebuilds import Build
from backtalk._target.server.sanitizer_reports import ReportFiles
from backtalk._target.server.shared_memory import Refusals, SharedMemory
from backtalk._target.server.upcoming import Upcoming

FATAL_SIGNALS = frozenset(
    signal.Signals[f"SIG{name}"] for name in ("SEGV", "BUS", "ILL", "FPE", "ABRT", "TRAP", "SYS")
)
# How long a listening server may rest before we stop expecting more of its start-up.
_GRACE_S = 2.0
# More than this, and the server is polling or watching the clock: waking it gains nothing.
MAX_WAKE_UPS = 32
# How long a sleep that cannot be cut short may hold up the end of each case.
_TEARDOWN_SLEEP_S = 0.02
# For the tasks that a server has before the first case.
_SPARE_TASKS = 2048


class ServerLost(Exception):
    """The case could not be started. That is no fault of the case."""


@dataclass(frozen=True, kw_only=True)
class Start:
    park_socket: str = ""
    """The socket that a server which is to be forked connects to."""
    untouched: bool = False
    """Change nothing in its behaviour, as when a finding is confirmed."""
    keeping: frozenset[str] = frozenset()
    """The switches of the target, by name, that stay on although it is `untouched`."""
    before_exec: Callable[[], None] | None = None
    """Called in the server's first process."""
    any_transport: bool = False
    """Take a listener of the other transport if there is none of the protocol's."""


class ServerProcess:
    def __init__(
        self, target: Target, protocol: Protocol, files: HostFiles, environment: Mapping[str, str]
    ) -> None:
        self.target = target
        self.protocol = protocol
        self.files = files
        self.memory = SharedMemory()
        self.adjustments = Adjustments(target, self.memory)
        self.failures = Failures(target)
        self.output = OutputPipe(self.failures.may_show)
        self.report_files = ReportFiles(self.output.write_fd, target.sandbox)
        self.output.logs = files.take_logged, self.report_files.take
        self.tasks = Tasks(own_namespace=target.sandbox)
        self.service = Service(self.tasks)

        self.listeners: list[Socket] = []
        """Of both transports, and Unix sockets too."""
        self.addresses: tuple[Address, ...] = ()
        """Where to try the chosen listener. They differ only in host or path."""
        self.port = 0
        self.acceptor: Waiter | None = None
        """Where the server waits for a client, if that can be seen."""
        self.baseline = IdleBaseline(self.tasks)
        self.housekeeping = Housekeeping(self.tasks)
        self.reply_timeout = ReplyTimeout()
        self.polling: Polling | None = None
        """Whether the server polls. None until it has been seen busy for too long."""
        self.build = Build(target, own_package_paths(target))
        self.programs: set[str] = set()
        """The executables that accept clients, and that are started to greet each one."""
        self.prepare_coverage: Callable[[dict[str, str], Start], None] = lambda *_: None
        """Called before each start, and may add to the server's environment."""
        self.known_edges: KnownEdges | None = None
        """While this is set, the edges that it knows may be missing from an outcome."""
        self.may_skip_teardown = False
        """While this is set, a case may end before the server has seen the client leave."""
        self.upcoming: Sequence[Upcoming] = ()
        """The case that is being run, and those that follow it on the same prefix."""
        self.is_untouched = False
        self.timeout_s = target.timeout_s
        self.teardown_sleep_s = _TEARDOWN_SLEEP_S

        self._environment = {**environment, **dict(target.env)}
        # At the end of its input, a server with a console would quit or spin.
        self._silent_input, self._never_written = os.pipe()
        self._root: subprocess.Popen[bytes] | None = None
        self._earlier_refusals = Refusals()
        self._fatal_signal = 0
        self._exits = Exits()
        self._shows_acceptor = self._may_try_client = True
        self._has_started = self._has_no_port = self._loads_late = False
        self._shortens_sleeps = self.detects_leaks = False
        _set_resource_limits(target)

    def start(self, how: Start) -> None:
        """Return once the server is blocked, waiting for a client."""
        self.stop()
        self.build.check()
        self.is_untouched = how.untouched
        keeps_sleeps = how.untouched and "shorten_sleeps" not in how.keeping
        self.teardown_sleep_s = self.target.timeout_s if keeps_sleeps else _TEARDOWN_SLEEP_S
        self._shortens_sleeps = self.target.shorten_sleeps and not keeps_sleeps
        # LeakSanitizer stops a process by tracing it, which it cannot under a debugger.
        self.detects_leaks = self.target.detect_leaks and not how.before_exec
        self.memory.reset()
        self.output.take()
        reads_output = bool(self.target.fail_on_output)
        environment = server_environment(self._environment, self.detects_leaks, reads_output)
        environment |= self.memory.environment()
        if how.park_socket or self._shortens_sleeps or self.detects_leaks:
            environment["BACKTALK_PARK_SOCKET"] = how.park_socket
        if how.park_socket:
            environment.setdefault("LD_BIND_NOW", "1")  # once, instead of in every child
        self.prepare_coverage(environment, how)
        self._earlier_refusals = self.refusals()
        self.memory.forget_refusals()
        self.report_files.before_start(environment)
        self.adjustments.before_start(environment, how.untouched, how.keeping)
        command, directory = self.target.command, self.target.directory
        try:
            self._root = subprocess.Popen(
                command,
                cwd=directory,
                env=environment,
                stdin=self._silent_input,
                stdout=self.output.write_fd,
                stderr=self.output.write_fd,
                process_group=0,
                preexec_fn=how.before_exec,
            )
        except OSError as error:
            self.build.check()
            raise startup_errors.cannot_execute(self.target, error) from None
        try:
            if not self._await_listening(how.any_transport):
                self._may_try_client = False
                self.start(how)
                return
        except SetupError as error:
            self.stop()
            self.build.check()
            if self._has_started:  # so its set-up is right, and the next start may succeed
                raise ServerLost(error.problem.rstrip(".")) from None
            raise
        if not self._has_started and self.report_files.become_needed(self.tasks.processes()):
            self.start(how)
            return
        if self.detects_leaks:
            if not self._has_started:
                leaks.require_sanitizer(self.tasks)
            leaks.order(self.tasks, leaks.BEGIN_COUNTING)
            self.await_rest()
        if not self._has_started:
            self.build.add_loaded(self.tasks.processes())
            if self.acceptor:
                self.note_programs([self.acceptor.task.id])
        self._has_started = True
        self.adjustments.when_ready()
        self.tasks.ignore_sleepers(may_poll=bool(self.polling))
        self.housekeeping.begin(self.acceptor.task if self.acceptor else None)
        self.baseline = IdleBaseline(self.tasks)
        self._watch_exits()
        self.output.take()

    def note_programs(self, tasks: Iterable[int]) -> None:
        self.programs.update(os.path.realpath(f"/proc/{each}/exe") for each in tasks)

    def _await_listening(self, any_transport: bool) -> bool:
        """False if it must be started anew, as it has had a client to see whether it polls."""
        stopwatch, busy_start = Stopwatch(self.tasks), BusyStart(self.tasks)
        listening_since_s = None
        while True:
            os.sched_yield()
            stopwatch.note(activity := self.tasks.scan())
            if activity is GONE and not busy_start.had_client:
                self.reap()
                status = self._root.returncode if self._root else None
                raise startup_errors.exited(self.target, status, self.output.take())
            now_s = stopwatch.total_s
            overdue = now_s > self.target.startup_s
            may_be_ready = activity is not BUSY or self.polling is Polling.ALWAYS
            if may_be_ready and busy_start.had_client:
                return False
            if may_be_ready or overdue:
                self.listeners = listeners_of(self.tasks, self.target.sandbox)
                listening_since_s = (listening_since_s or now_s) if self.listeners else None
                has_had_grace = now_s - (listening_since_s or now_s) > _GRACE_S
                may_load = has_had_grace and self._shows_acceptor and not overdue
                overdue |= has_had_grace and not self._loads_late
                if may_be_ready and self._is_ready(overdue, any_transport):
                    if self.acceptor or self._loads_late or not may_load:
                        return True
                    # Either its wait cannot be seen, or it has not got that far yet.
                    self._loads_late = self._was_loading()
                    self._shows_acceptor = self._loads_late
                    return False
            elif not self._choose_listener(any_transport):
                listening_since_s = None  # its other sockets may come long before the one for us
            is_due = self._may_try_client and not may_be_ready and busy_start.is_due(now_s)
            if is_due and now_s > _GRACE_S:
                self._note_whether_it_has_a_port()
            if (is_due or overdue) and self._polls(busy_start, overdue, any_transport):
                self.polling = Polling.ALWAYS
                return False
            if overdue:
                raise startup_errors.not_ready(self.target, self.listeners, self.output.take())
            if select.select([self.output.fd], [], [], min(stopwatch.wall_s / 20, 0.01))[0]:
                self.output.drain()

    def _was_loading(self) -> bool:
        """Of a server that listens, but is not seen to wait there. It is given a client."""
        if not notices_a_client(self.addresses[0], self.tasks):
            return True
        self.await_rest()  # it may have finished just now
        with suppress(OSError):
            return bool(find_waiter(self.tasks.processes(), sockets_at(self.addresses[0])))
        return False

    def _polls(self, busy_start: BusyStart, overdue: bool, any_transport: bool) -> bool:
        self.listeners = listeners_of(self.tasks, self.target.sandbox)
        if self._has_started or not (listener := self._choose_listener(any_transport)):
            return False
        if not busy_start.polls(addresses_of(listener, self.target, None)[0]):
            return False
        # Beside a thread that waits for clients, a busy one is mostly just warming up.
        with suppress(OSError):
            return overdue or not find_waiter(self.tasks.processes(), {listener.inode})
        return overdue

    def _choose_listener(self, any_transport: bool) -> Socket | None:
        usual = [each for each in self.listeners if each.transport is self.protocol.transport]
        for listeners in (usual, self.listeners if any_transport else []):
            if self._has_no_port and listeners:
                return listeners[0]
            if listener := choose_listener(listeners, self.target, self.protocol.usual_ports):
                return listener
        return None

    def _note_whether_it_has_a_port(self) -> None:
        """Call late, since many a server opens a Unix socket for its operator before its port."""
        if self.listeners and not (self.target.port or self.target.socket or self._has_started):
            self._has_no_port = not any(each.port for each in self.listeners)

    def _is_ready(self, overdue: bool, any_transport: bool) -> bool:
        if overdue:
            self._note_whether_it_has_a_port()
        listener = self._choose_listener(any_transport)
        if listener is None:
            return False
        try:
            self.acceptor = find_waiter(self.tasks.processes(), {listener.inode})
            if self.polling is Polling.ALWAYS:  # one of its threads may block, but no fork works
                self.acceptor, overdue = None, True
        except OSError:
            self.acceptor, overdue = None, True
        process = self.acceptor.process if self.acceptor else None
        self.addresses, self.port = addresses_of(listener, self.target, process), listener.port
        if overdue and not self.acceptor:
            self._shows_acceptor = False
        if self.acceptor is None and self._shows_acceptor:
            return False
        self.service.begin(listener.inode)
        return True

    def _watch_exits(self) -> None:
        """Where the preload is missing, a crash in a child shows only in how that ends."""
        processes = self.tasks.processes()
        if not all(map(has_preload, processes)):
            self.tasks.on_new = self._exits.watch
            for process in processes:
                self._exits.watch(process)
        elif self._root and self.service.process != self._root.pid:
            self._exits.watch(self.service.process)

    @contextmanager
    def all_edges(self) -> Iterator[None]:
        """Meanwhile, outcomes have all their edges, which may be slower."""
        before = self.known_edges, self.may_skip_teardown, self.upcoming
        self.known_edges, self.may_skip_teardown, self.upcoming = None, False, ()
        try:
            yield
        finally:
            self.known_edges, self.may_skip_teardown, self.upcoming = before

    def refusals(self) -> Refusals:
        """What the sandbox has refused the server, over all its starts."""
        return self._earlier_refusals.joined(self.memory.refusals())

    def awaits_clients(self) -> bool:
        """Whether it listens, and waits there if it did so at the start."""
        listeners = sockets_at(self.addresses[0])
        with suppress(OSError):
            if self.acceptor:
                return bool(find_waiter(self.tasks.processes(), listeners))
        return bool(listeners)

    def await_rest(self) -> None:
        """Wait for the server to finish work that no client has asked for, up to ten timeouts."""
        if self.polling is not Polling.ALWAYS or self.memory.has_crash:
            self.comes_to_rest(10 * self.target.timeout_s)

    def comes_to_rest(self, within_s: float) -> bool:
        stopwatch = None
        while (activity := self.tasks.scan()) is BUSY:
            stopwatch = stopwatch or Stopwatch(self.tasks)
            stopwatch.note(activity)
            if stopwatch.wall_s > within_s and stopwatch.total_s > within_s:
                return False
            os.sched_yield()
        return True

    def await_idle(self) -> None:
        """Like `await_rest`, but also through the sleeps that can be cut short."""
        self.await_rest()
        for _ in range(MAX_WAKE_UPS):
            if not self.wake_sleepers(was_sleeping=False):
                return
            self.await_rest()

    def pending_timer_s(self) -> float | None:
        """None if only a client can wake the server. See `IdleBaseline.pending_timer_s`."""
        timer_s = self.baseline.pending_timer_s(self.timeout_s)
        return timer_s if self.target.sandbox else timer_s or 0  # it may await another service

    def pausing_tasks(self) -> list[Task]:
        """Those in a `poll` after which this server is known to answer."""
        known = self.reply_timeout.pauses_ms
        return (
            [task for task, ms in self.baseline.pauses_ms().items() if ms in known] if known else []
        )

    def wake_sleepers(self, was_sleeping: bool = True) -> bool:
        """Cut short the sleeps that a case is waiting out. True if the server may now go on."""
        if not self._shortens_sleeps:
            return False
        sleepers = self.tasks.sleepers() + self.pausing_tasks()
        # A sleep that has just ended by itself must not pass for one that cannot be ended.
        woken = was_sleeping and not sleepers
        if sleepers:
            self.adjustments.advance_stamps()
        for task in sleepers:
            with suppress(OSError):
                if (call := task.blocked_call()) is None:
                    woken = True
                elif call.number not in SIGNAL_WAITS and task.catches(PRELOAD_SIGNAL):
                    process = task.status("Tgid")
                    libc.queue_signal(process, task.id, PRELOAD_SIGNAL, call.stack_pointer)
                    woken = True
        return woken

    def look_for_leaks(self) -> None:
        """A process that has any reports them, and aborts."""
        if not self.memory.has_crash:
            leaks.order(self.tasks, leaks.LOOK_FOR_LEAKS)
            self.await_rest()

    def note_exit(self, process: int, wait_status: int) -> None:
        self.service.note_exit(process, wait_status)
        # For the processes that the preload cannot enter, such as static binaries.
        if os.WIFSIGNALED(wait_status) and os.WTERMSIG(wait_status) in FATAL_SIGNALS:
            self._fatal_signal = self._fatal_signal or os.WTERMSIG(wait_status)

    def reap(self) -> None:
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                self.note_exit(*ended)
                if self._root and ended[0] == self._root.pid:
                    self._root.returncode = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            pass

    def take_crash(self) -> Crash | None:
        """The crash since the memory was reset. One that left no record is given only once."""
        self.reap()
        for ended in self._exits.take():
            self.note_exit(*ended)
        if self._root and self._root.returncode:
            self.service.note_wrapper_exit(self._root.returncode)
        number, self._fatal_signal = self._fatal_signal, 0
        return self.memory.crash() or (Crash(number, ()) if number else None)

    def judge(self, outcome: Outcome) -> Outcome:
        """The final verdict. Raises SetupError for a fault that may have come of a rebuild."""
        outcome = self.failures.judge(outcome)
        if outcome.verdict is not OK:
            self.build.check()
        return outcome

    def stop(self) -> None:
        self.tasks.on_new = None
        self.tasks.kill(depth=0)
        self.take_crash()
        self.files.roll_back(depth=0)
        self.report_files.after_stop()


def has_preload(process: int) -> bool:
    try:
        return PRELOAD.encode() in Path(f"/proc/{process}/maps").read_bytes()
    except OSError:
        return False


def _set_resource_limits(target: Target) -> None:
    # A limit of 1 is the one value that also keeps core dumps from a crash reporter.
    _lower_limit(resource.RLIMIT_CORE, 1)
    # For a fork loop that outruns the worker. Older kernels count the user's other processes too.
    if target.sandbox and KERNEL >= (5, 14):
        _lower_limit(resource.RLIMIT_NPROC, target.max_tasks + _SPARE_TASKS)


def _lower_limit(kind: int, value: int) -> None:
    hard_limit = resource.getrlimit(kind)[1]
    is_unlimited = hard_limit == resource.RLIM_INFINITY
    resource.setrlimit(kind, (value if is_unlimited else min(value, hard_limit), hard_limit))
