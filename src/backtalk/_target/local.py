"""A server that backtalk starts. It implements `Server`."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence, Set
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from backtalk._model.case import Case
from backtalk._model.errors import SetupError
from backtalk._model.events import Entry, Notice, Reach
from backtalk._model.outcome import Outcome, Verdict
from backtalk._model.roles import Executor
from backtalk._model.settings.target import ExecutorKind
from backtalk._target.client.connection import Address
from backtalk._target.coverage.advice import advice_for
from backtalk._target.coverage.sources import Sources
from backtalk._target.executors import gdb
from backtalk._target.executors.restart import RestartExecutor
from backtalk._target.server import startup_errors
from backtalk._target.server.addr2line import symbolize
from backtalk._target.server.proc.descriptors import pipes_in_use
from backtalk._target.server.process import ServerLost, ServerProcess, Start, has_preload
from backtalk._triage.crash_reports import read_stack
from backtalk._triage.frames import Stack

_CHANGES = {
    "shorten_sleeps": ("sleeps", "skipped during a case", "--keep-sleeps"),
    "fix_randomness": ("randomness", "the same bytes and addresses each time", "--keep-randomness"),
    "fix_clock": ("clock", "the same time in each case", "--keep-clock"),
    "fake_ids": ("ids", "it believes that it is root, and can be any user", "omit --fake-ids"),
}
PRELOADED = "preloaded"
"""Every process of the server has our library, so none can crash unseen."""
# What shows a sanitizer, among a process's libraries or in its program.
_SANITIZER_SIGNS = {
    "ASan": (b"/libasan.", b"clang_rt.asan", b"__asan_report_load"),
    "MSan": (b"__msan_warning",),
    "TSan": (b"/libtsan.", b"clang_rt.tsan", b"__tsan_read"),
    "UBSan": (b"/libubsan.", b"clang_rt.ubsan"),
}
# Every runtime of clang's holds UBSan's handlers. Only code that calls them describes its types.
_UBSAN_TYPE = re.compile(rb"(?:[\0\1]\0[\0-\x80]\0|\xff\xff\0\0)'[ -&(-~]+'\0")


def _sanitizers_in(content: bytes) -> set[str]:
    found = {name for name, signs in _SANITIZER_SIGNS.items() if any(s in content for s in signs)}
    if b"__ubsan_handle_" in content and _UBSAN_TYPE.search(content):
        found.add("UBSan")
    return found


class LocalServer:
    can_restart = True

    def __init__(self, process: ServerProcess) -> None:
        self.process = process
        self.target = process.target
        self.protocol = process.protocol
        self.determinism_settings = frozenset(
            name for name in ("fix_randomness", "fix_clock") if getattr(self.target, name)
        )
        self.coverage = Sources(process)
        self._pipes: list[str] = []

    @property
    def random_key(self) -> int:
        return self.process.adjustments.random_key

    @random_key.setter
    def random_key(self, key: int) -> None:
        self.process.adjustments.random_key = key

    @property
    def address(self) -> Address:
        return self.process.addresses[0]

    @property
    def takes_both_transports(self) -> bool:
        process = self.process
        return len({each.transport for each in process.listeners if each.port == process.port}) > 1

    def learning(self, longest_s: float) -> AbstractContextManager[None]:
        return self.process.reply_timeout.learning(longest_s)

    def play(self, case: Case, untouched: bool = False) -> Outcome:
        # While the protocol is not known, neither is its transport.
        start = Start(untouched=untouched, any_transport=self.target.transport is None)
        tasks = self.process.tasks
        tasks.before_kill = lambda: self._pipes.extend(pipes_in_use(tasks))
        try:
            return RestartExecutor(self.process, start).run(case)
        except startup_errors.DidNotStart as error:
            if not (refused := self.sandbox_refusal()):
                raise
            problem, fix = f"{error.problem} {refused[0]}", refused[1]
            raise SetupError(problem, fix + startup_errors.OR_ELSE, error.server_output) from None
        finally:
            tasks.before_kill = None

    def sandbox_refusal(self) -> tuple[str, str] | None:
        refusals, files = self.process.refusals(), self.process.files
        peers = dict.fromkeys([*refusals.peers, *self._pipes])
        return startup_errors.refused(self.target, refusals, list(filter(files.cuts_off, peers)))

    def executor(
        self, seeds: Sequence[Entry], notify: Callable[[Notice], None], by_clock: bool = False
    ) -> Executor:
        # Imported late, as it loads NumPy, which the jobs that only replay do without.
        from backtalk._target.coverage.trap_checks import TrapCheckingExecutor
        from backtalk._target.executors.auto import AutoExecutor

        if self.coverage.traps.has_modules():
            return TrapCheckingExecutor(self.process, self.coverage.traps, seeds, notify, by_clock)
        return AutoExecutor(self.process, seeds, notify, by_clock=by_clock)

    @property
    def has_traps(self) -> bool:
        return self.coverage.traps.is_enabled

    def reach(self, edges: Collection[int]) -> tuple[Reach, ...]:
        return self.coverage.reach(edges)

    def reference(self, keeping: Set[str] = frozenset()) -> Executor:
        return RestartExecutor(self.process, Start(untouched=True, keeping=frozenset(keeping)))

    def trace(self, case: Case, keeping: Set[str]) -> Stack:
        start = Start(untouched=True, keeping=frozenset(keeping))
        text = gdb.backtrace(self.process, start, case) if gdb.has_gdb() else ""
        program = self.target.name
        return tuple(e._replace(module=e.module or program) for e in read_stack(text, symbolize))

    def serve(self, client: Callable[[Address], None], until_rest: bool) -> Outcome | None:
        process = self.process
        try:
            process.start(Start(untouched=True))
            for address in process.addresses:
                with suppress(OSError):
                    client(address)
                    break
            if until_rest:
                process.await_rest()
            crash = process.take_crash()
            verdict = Verdict.CRASH if crash else Verdict.OK
            return Outcome(verdict, [], crash=crash, output=process.output.take())
        except ServerLost:
            return None
        finally:
            process.stop()

    def instrumentation(self) -> frozenset[str]:
        process, found = self.process, set()
        with suppress(ServerLost):
            process.start(Start(untouched=True))
            processes = process.tasks.processes()
            if all(map(has_preload, processes)):
                found.add(PRELOADED)
            for file in (
                Path(f"/proc/{id}/{name}") for id in processes for name in ("maps", "exe")
            ):
                with suppress(OSError):
                    found |= _sanitizers_in(file.read_bytes())
        process.stop()
        return frozenset(found)

    def other_endpoints(self) -> str:
        ports = self._other_ports()
        return f"Or give --port one of its other ports: {ports}." if ports else ""

    def _other_ports(self) -> str:
        process = self.process
        ports = {
            each.port for each in process.listeners if each.transport is self.address.transport
        }
        return ", ".join(map(str, sorted(ports - {0, process.port})))

    def observations(self, outcomes: Sequence[Outcome]) -> list[Notice]:
        process, target, notices = self.process, self.target, []
        if not (target.port or target.socket) and (others := self._other_ports()):
            notices.append(Notice(f"Using port {process.port}; --port chooses another ({others})."))
        writable = any(map(target.directory.is_relative_to, process.files.copied))
        if target.sandbox and not (writable or target.data):
            text = f"{target.directory} is too large to copy, so the server can only read it."
            notices.append(Notice(f"{text} Give --data each folder that it writes to.", True))
        if missing := process.files.unreadable:
            more = f" and {len(missing) - 1:,} more" if missing[1:] else ""
            text = f"Your user may not read {missing[0]}{more}, so the server does not see that."
            fix = "If the server needs it, run backtalk as its owner or as root."
            notices.append(Notice(f"{text} {fix}", warning=True))
        if process.polling:
            text = "The server polls and never blocks, so a reply ends by its framing, or after"
            wait_ms = process.reply_timeout.wait_s * 1000
            notices.append(
                Notice(f"{text} {wait_ms:.0f} ms. That is slow: let it block if you can.")
            )
        elif process.reply_timeout.wait_s:
            text = "The server answers from a timer, so an unanswered request costs"
            fix = "If it holds replies back to limit flooding, turn that off."
            notices.append(Notice(f"{text} {process.reply_timeout.wait_s * 1000:.0f} ms. {fix}"))
        if not (self.coverage.traps.has_modules() or any(each.features for each in outcomes)):
            notices.append(Notice(advice_for(process), warning=True))
        return notices

    def setting(self, executor: str) -> dict[str, str]:
        target = self.target
        fields = {"sandbox": "off: the server has your real files and network"}
        if target.sandbox:
            copies = [f"{folder} (a copy)" for folder in self.process.files.copied]
            fields["sandbox"] = f"loopback only, user id {os.getuid()}"
            fields["writable"] = ", ".join([*copies, "/tmp, /run, /dev/shm, /var/log, /var/spool"])
            if target.share:
                fields["shared"] = ", ".join(map(str, target.share))
            if hidden := ", ".join(map(str, self.process.files.hidden)):
                fields["hidden"] = f"{hidden}, which no overlay can show (--share shows a folder)"
        if executor in (ExecutorKind.FORK, ExecutorKind.SNAPSHOT):
            fields["forking"] = "each case runs in a fork of the server (off: --executor restart)"
        for name, (topic, change, switch) in _CHANGES.items():
            if getattr(target, name):
                fields[topic] = f"{change} (off: {switch})"
        fields["limits"] = (
            f"{target.timeout_s:g} s a request (--timeout), {target.max_memory_mb:,} MB"
            f" (--max-memory) and {target.max_tasks:,} tasks (--max-tasks) a case"
        )
        return fields

    def watch_edges(self) -> None:
        self.process.memory.control.records_places = True

    def functions_at(self, edges: Sequence[int]) -> list[str]:
        places = self.coverage.locate(edges).values()
        return [name for name, _ in Counter(p.function for p in places).most_common() if name]
