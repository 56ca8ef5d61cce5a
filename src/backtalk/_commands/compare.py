"""Running and measuring the trials that a comparison lacks, and reading them all."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import NamedTuple, cast

from backtalk._commands import compare_trials
from backtalk._commands.operations import checked
from backtalk._commands.prepare import Inputs
from backtalk._model.errors import SetupError
from backtalk._model.events import Event, Notice
from backtalk._model.settings.search import Search
from backtalk._model.settings.target import Target
from backtalk._report.compare import summary
from backtalk._report.compare.folder import ComparisonFolder, Slot
from backtalk._report.compare.summary_statistics import require_scipy
from backtalk._report.compare.trial import Trial, reading_times
from backtalk._target.sandbox import libc

_USUAL_SECONDS = 60.0


class Configuration(NamedTuple):
    name: str
    options: str
    """As the user wrote them."""
    inputs: Inputs
    search: Search


@dataclass(frozen=True, kw_only=True)
class Plan:
    folder: Path
    configurations: Sequence[Configuration] = ()
    """Those to run."""
    added: Sequence[tuple[str, Path]] = ()
    trials: int = 5
    seconds: float | None = None
    enough_findings: int | None = None
    jobs: int = 1
    server: Target | None = None
    """To play AFLNet's crashes on."""
    coverage_build: Target | None = None
    only: Sequence[str] = ()
    baseline: str = ""


def compare(plan: Plan, notify: Callable[[Notice], None]) -> summary.Comparison:
    require_scipy()
    _require_possible(plan)
    folder = ComparisonFolder(plan.folder)
    for each in plan.configurations:
        folder.declare(each.name, each.options)
    for name, path in plan.added:
        folder.add(name, path)
    names = _names(plan, folder)
    seconds = plan.seconds or _USUAL_SECONDS
    if not (plan.seconds or plan.configurations):
        seconds = max(1, min(slot.read().seconds for n in names for slot in folder.finished(n)))
    work = _Work(plan, folder, names, seconds, notify)
    if plan.jobs > 1:
        _on_cores(work.do, sorted(os.sched_getaffinity(0))[: plan.jobs])
    else:
        work.do()
    every = {name: [slot.read() for slot in folder.finished(name)] for name in names}
    if not any(every.values()):
        raise SetupError("The trials are all being run by another process.", "Wait for them.")
    return summary.compare(every, seconds, plan.baseline)


def _require_possible(plan: Plan) -> None:
    targets = [checked(each.inputs.target) for each in plan.configurations]
    targets += [checked(plan.coverage_build)] if plan.coverage_build else []
    if plan.jobs > (cores := len(os.sched_getaffinity(0))):
        raise SetupError(
            f"-j {plan.jobs} needs a core for each trial, and only {cores} may be used.",
            f"Give -j {cores} at most.",
        )
    if plan.jobs > 1 and not all(each.sandbox for each in targets):
        raise SetupError(
            "Outside the sandbox, trials that run at once would share one port.", "Leave out -j."
        )


def _names(plan: Plan, folder: ComparisonFolder) -> list[str]:
    names = list(dict.fromkeys([*(each.name for each in plan.configurations), *folder.names()]))
    if not names:
        raise SetupError(
            f"There is no trial in {plan.folder}.",
            "Say what to compare, as in --run auto --run aflnet, or --add a finished trial.",
        )
    for name in plan.only:
        if name not in names:
            raise SetupError(
                f"{plan.folder} has no trial of {name}.", f"Give --only any of: {', '.join(names)}."
            )
    names = list(dict.fromkeys(plan.only)) or names
    if plan.baseline and plan.baseline not in names:
        raise SetupError(
            f"The baseline {plan.baseline} is not among those compared.",
            f"Give --baseline one of: {', '.join(names)}.",
        )
    return names


@dataclass(frozen=True)
class _Work:
    """Any number of processes may do this at once: each passes over what another has claimed."""

    plan: Plan
    folder: ComparisonFolder
    names: Sequence[str]
    seconds: float
    notify: Callable[[Notice], None]

    def do(self) -> None:
        plan = self.plan
        columns = [
            self.folder.slots(c.name, plan.trials, self.seconds) for c in plan.configurations
        ]
        # In turns, so that a machine that drifts, or an early stop, treats all alike.
        for turn in zip(*columns, strict=True):
            for slot, configuration in zip(turn, plan.configurations, strict=True):
                self._complete(slot, configuration)
        for name in self.names:
            for slot in self.folder.finished(name):
                self._complete(slot)

    def _complete(self, slot: Slot, configuration: Configuration | None = None) -> None:
        if slot.is_finished and not any(self._lacks(slot.read())):
            return
        with slot.claim() as is_ours:
            if is_ours and configuration and not slot.is_finished:
                self.notify(Notice(f"Running trial {slot} for {self.seconds:g} s."))
                inputs, search = configuration.inputs, configuration.search
                compare_trials.run(slot, inputs, search, self.seconds, self.plan.enough_findings)
            if is_ours:
                self._measure(slot)

    def _lacks(self, trial: Trial) -> tuple[Target | None, Target | None]:
        """The servers that its crashes, and its corpus, are still to be played on."""
        if not trial.lasted(self.seconds):
            return None, None
        has_coverage = trial.curve and trial.curve.at(self.seconds)
        return (
            self.plan.server if trial.findings is None else None,
            None if has_coverage else self.plan.coverage_build,
        )

    def _measure(self, slot: Slot) -> None:
        def on_event(event: Event) -> None:
            if isinstance(event, Notice) and event.warning:
                self.notify(replace(event, text=f"In trial {slot}: {event.text}"))

        server, build = self._lacks(trial := slot.read())
        if server:
            self.notify(Notice(f"Playing the crashes and hangs of trial {slot}."))
            trial = replace(trial, findings=compare_trials.aflnet_findings(slot, server, on_event))
            slot.save(trial)
        if build:
            self.notify(Notice(f"Measuring the coverage of trial {slot}."))
            times = reading_times(trial, self.seconds)
            slot.save(replace(trial, curve=compare_trials.curve_of(slot, build, times, on_event)))


def _on_cores(work: Callable[[], None], cores: Sequence[int]) -> None:
    """In processes, so that measuring one trial never holds up another's store."""
    context, running = multiprocessing.get_context("fork"), {}
    try:
        for core in cores:
            result, theirs = context.Pipe(duplex=False)
            with theirs:
                running[result] = context.Process(target=_on_core, args=(work, core, theirs))
                running[result].start()
        while running:
            for result in cast(list[Connection], wait(running)):
                try:
                    error = result.recv()
                except EOFError:
                    error = SetupError("A trial's process has died.", "Run the command again.")
                if error:
                    raise error
                running.pop(result).join()
    finally:
        for process in running.values():
            process.kill()
            process.join()


def _on_core(work: Callable[[], None], core: int, result: Connection) -> None:
    libc.prctl(libc.PR_SET_PDEATHSIG, signal.SIGKILL)
    os.sched_setaffinity(0, {core})
    with suppress(KeyboardInterrupt):
        try:
            work()
            result.send(None)
        except (SetupError, OSError) as error:
            result.send(error)
