"""The executor that gives each case a new connection to a server that lives on."""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from backtalk._model.case import Case
from backtalk._model.outcome import GREETING_LABEL, OK, Ending, Exchange, Outcome, Verdict
from backtalk._target.executors.fork_server import CannotFork
from backtalk._target.executors.local_player import UDP_PORT, LocalPlayer
from backtalk._target.executors.restart import could_not_run
from backtalk._target.server.proc.descriptors import Descriptor, held_files, open_descriptors
from backtalk._target.server.process import ServerLost, ServerProcess, Start

# Bounds both how far the server's state drifts, and the cases that a finding can depend on.
CASES_FOR_EACH_START = 1000
_MAX_LEFTOVER_TASKS = 32
# Shared. The kernel lists memory that has no file as a deleted one.
_MAPPED_FILE = re.compile(r"^\S+ r(.).s [^/\n]*(/.*)(?<! \(deleted\))$", re.M)


def _writes_to_mapped_file(process: int, descriptors: list[Descriptor]) -> bool:
    """LMDB and bbolt map their file read-only, and write to it through a descriptor."""
    written = {
        each.name
        for each in descriptors
        if os.lstat(f"/proc/{process}/fd/{each.fd}").st_mode & stat.S_IWUSR
    }
    maps = os.fsdecode(Path(f"/proc/{process}/maps").read_bytes())
    return any(access == "w" or path in written for access, path in _MAPPED_FILE.findall(maps))


class ReconnectExecutor:
    """Files are put back between cases, but what the server keeps in memory is not."""

    name = "reconnect"
    keeps_server = True
    forks_server = skips_prefix = False

    def __init__(self, server: ServerProcess) -> None:
        self._server = server
        self._is_running = False
        self._cases_run = 0
        self._udp_port = UDP_PORT
        self._max_tasks = 0
        self._keeps_files = False
        """It has mapped one, as databases do. Putting that back would corrupt its memory."""

    def run(self, case: Case, prefix: int = 0) -> Outcome:
        try:
            if self._is_running:
                if outcome := self._late_fault():
                    return outcome
                try:
                    if self._keeps_files or self._server.files.restore():
                        return self._play(case)
                except ServerLost:
                    pass  # a new server may take the client
            self._start()
            return self._play(case)
        except ServerLost as reason:
            self.stop()
            return could_not_run(reason)

    def stop(self) -> None:
        self._is_running = False
        self._server.stop()

    def _start(self) -> None:
        server = self._server
        self._is_running, self._cases_run, self._udp_port = False, 0, UDP_PORT
        server.start(Start())
        held: list[os.stat_result] = []
        for process in server.tasks.processes():
            with suppress(OSError):
                held += held_files(process, descriptors := open_descriptors(process))
                self._keeps_files |= _writes_to_mapped_file(process, descriptors)
        try:
            server.files.checkpoint(held)
        except OSError as error:
            self.stop()
            raise CannotFork(f"the server's files cannot be saved ({error.strerror})") from None
        self._max_tasks = len(server.tasks.watched) + _MAX_LEFTOVER_TASKS
        self._is_running = True

    def _play(self, case: Case) -> Outcome:
        server = self._server
        server.memory.reset()
        player = LocalPlayer(server, udp_port=self._udp_port)
        player.greet()
        player.play(case)
        outcome = player.outcome(player.hang_up())
        self._cases_run += 1
        # As after a step that reconnects, so that the cases can be replayed as one.
        self._udp_port = player.client.own_port - 1
        if outcome.verdict is not OK or not self._can_go_on(outcome):
            self.stop()
        return outcome

    def _late_fault(self) -> Outcome | None:
        """A fault that came after the last case had ended, as the outcome of an empty case."""
        server = self._server
        if server.output.has_more() and server.output.drain():
            server.await_rest()  # it may be in the middle of a report
        crash = server.take_crash()
        server.service.look()
        exit_status = 0 if crash else server.service.exit_status
        output = server.output.take(drained=not (crash or exit_status))
        if not (crash or exit_status or output):
            return None
        verdict = Verdict.CRASH if crash else Verdict.FAILURE if exit_status else Verdict.OK
        nothing = Exchange(GREETING_LABEL, b"", b"", ())
        outcome = Outcome(verdict, [nothing], b"", True, crash, output, exit_status=exit_status)
        if (outcome := server.judge(outcome)).verdict is Verdict.OK:
            return None
        self.stop()
        return outcome

    def _can_go_on(self, outcome: Outcome) -> bool:
        server = self._server
        if (
            outcome.ending is Ending.ASLEEP
            or self._cases_run >= CASES_FOR_EACH_START
            or self._udp_port < UDP_PORT // 2
            or not 0 < len(server.tasks.watched) <= self._max_tasks
        ):
            return False
        # A server that still waits for the last client's data connection would not hear the next.
        is_silent = outcome.ending is Ending.SILENT
        if is_silent and server.acceptor and server.baseline.calls_not_at_rest():
            return server.awaits_clients()
        return True
