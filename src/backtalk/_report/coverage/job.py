"""Playing cases on a server, and collecting its counters."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from backtalk._campaign.job import Link
from backtalk._model.case import Case
from backtalk._model.errors import SetupError
from backtalk._model.events import Entry, Notice
from backtalk._model.outcome import Ending, Outcome, Verdict
from backtalk._model.settings.target import ExecutorKind
from backtalk._report.coverage.counters import CounterKind, Counters, Sums, Template
from backtalk._report.coverage.traced import Traced, trace
from backtalk._target.executors.fork import ForkExecutor
from backtalk._target.executors.fork_server import CannotFork
from backtalk._target.executors.local_player import LocalPlayer
from backtalk._target.executors.restart import RestartExecutor
from backtalk._target.executors.validate import Agreement
from backtalk._target.interface import Server
from backtalk._target.local import LocalServer
from backtalk._target.server.process import ServerLost, ServerProcess, Start

_SAMPLE_CASES = 3


@dataclass(frozen=True)
class Counted:
    modules: dict[Path, CounterKind]
    templates: list[Template]
    sums: list[Sums]
    """After each batch, with all that came before."""

    def __getstate__(self) -> dict[str, Any]:
        """As bytes, since NumPy's own pickles are not admitted from a worker."""
        return vars(self) | {"sums": [each.tobytes() for each in self.sums]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, sums=[np.frombuffer(each, np.uint64) for each in state["sums"]])


@dataclass(frozen=True)
class CountJob:
    batches: Sequence[Sequence[Case]]
    random_keys: Sequence[int] = ()
    """The random stream of each case, through all the batches. By default the first stream."""
    may_trace: bool = False
    """Whether a server that is no coverage build is measured too."""

    def run(self, server: Server, link: Link) -> Counted | Traced:
        assert isinstance(server, LocalServer), "coverage is refused with --connect"
        process = server.process
        counters = Counters(process)
        sample = list(islice(chain.from_iterable(self.batches), _SAMPLE_CASES))
        with server.learning(server.target.timeout_s):
            for case in sample:
                server.play(case)
        if self.may_trace and not counters.modules():
            counters.switch_off()
            traced, verdicts = trace(server, sample, self.batches, self.random_keys, link.emit)
            _report(verdicts, link)
            return traced
        if not counters.modules():
            raise SetupError(
                f"{server.target.name} has no coverage counters.",
                "Give a build made with --coverage after `--`, or with clang's"
                " -fprofile-instr-generate -fcoverage-mapping. Do not strip it or link it"
                " statically.",
            )
        executor = _CountingExecutor(process, counters, link)
        executor.try_forking(sample)
        counters.clear()
        sums, verdicts = list[Sums](), list[Verdict]()
        keys = iter(self.random_keys)
        for batch in self.batches:
            for case in batch:
                executor.use_random_key(next(keys, 0))
                verdicts.append(executor.play(case))
            sums.append(counters.sums())
        process.stop()
        _report(verdicts, link)
        return _collected(counters, sums, link)


class _CountingExecutor:
    """Like the fork and restart executors, but it reads each process's counters before the kill."""

    def __init__(self, server: ServerProcess, counters: Counters, link: Link) -> None:
        self._server, self._counters, self._link = server, counters, link
        self._fork: ForkExecutor | None = None

    def try_forking(self, sample: list[Case]) -> None:
        if self._server.target.executor is ExecutorKind.RESTART:
            return
        entries = [Entry(id, case) for id, case in enumerate(sample, 1)]
        self._fork = fork = ForkExecutor(self._server)
        try:
            if objection := Agreement(RestartExecutor(self._server), entries).objection(fork):
                raise CannotFork(objection)
        except CannotFork as obstacle:
            self._stop_forking(obstacle)
        fork.stop()

    def _stop_forking(self, obstacle: CannotFork) -> None:
        self._fork = None
        self._link.emit(Notice(f"Starting the server anew for each case, because {obstacle}."))

    def use_random_key(self, key: int) -> None:
        if key != self._server.adjustments.random_key:
            self._server.adjustments.random_key = key
            if self._fork:
                self._fork.stop()  # the server reads the key when it starts

    def play(self, case: Case) -> Verdict:
        try:
            if self._fork:
                fork_server, player = self._fork.begin()
                outcome = self._converse(player, case)
                fork_server.end_child()
                # A fork has only one thread, so it may be waiting for one that a real server has.
                if outcome.ending is not Ending.BLOCKED:
                    return outcome.verdict
                self._fork.stop()
            self._server.start(Start())
            player = LocalPlayer(self._server)
            player.greet()
            return self._converse(player, case).verdict
        except ServerLost:
            return Verdict.COULD_NOT_RUN
        except CannotFork as obstacle:
            self._stop_forking(obstacle)
            return self.play(case)

    def _converse(self, player: LocalPlayer, case: Case) -> Outcome:
        player.play(case)
        features = player.hang_up()
        self._counters.read_living()
        return player.outcome(features)


def _report(verdicts: list[Verdict], link: Link) -> None:
    for verdict, fate in (
        (Verdict.CRASH, "crashed the server"),
        (Verdict.HANG, "hung the server"),
        (Verdict.FAILURE, "made the server fail"),
        (Verdict.COULD_NOT_RUN, "could not be played"),
    ):
        if count := verdicts.count(verdict):
            link.emit(Notice(f"{count:,} of {len(verdicts):,} cases {fate}.", warning=True))


def _collected(counters: Counters, sums: list[Sums], link: Link) -> Counted:
    modules, templates = counters.modules(), counters.templates()
    written = set[Path]().union(*map(counters.modules_in, templates))
    if not written:
        raise SetupError(
            f"The coverage runtime in {next(iter(modules))} wrote no file.",
            "Build it with gcc 9 or clang 11, or a later one.",
        )
    for path in sorted(modules.keys() - written):
        link.emit(Notice(f"{path} is left out, as it could not be loaded again.", warning=True))
    return Counted({path: modules[path] for path in modules if path in written}, templates, sums)
