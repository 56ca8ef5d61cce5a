"""`compare`: running and measuring the trials that a comparison lacks, and reading the results."""

import math
import multiprocessing
import os
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, wait
from pathlib import Path
from time import monotonic
from typing import NamedTuple, cast

from backtalk._campaign.jobs.replay import RegressionJob
from backtalk._commands import coverage as measuring
from backtalk._commands.fuzz import fuzz
from backtalk._commands.observer import Observer
from backtalk._commands.prepare import checked
from backtalk._model.errors import SetupError
from backtalk._model.events import Entry, Event, Finding, Notice, Progress
from backtalk._model.settings.permissions import Permissions
from backtalk._model.settings.search import Search
from backtalk._model.settings.target import Inputs, Limits, Target
from backtalk._report.compare import summary
from backtalk._report.compare.aflnet import AflnetOutput
from backtalk._report.compare.folder import ComparisonFolder, TrialPath
from backtalk._report.compare.summary import Comparison as Comparison
from backtalk._report.compare.summary import Figure as Figure
from backtalk._report.compare.summary import Figures as Figures
from backtalk._report.compare.summary import Spread as Spread
from backtalk._report.compare.summary import require_scipy
from backtalk._report.compare.trial import MAIN_MEASURE as MAIN_MEASURE
from backtalk._report.compare.trial import Curve, Found, Reading, Trial, reading_times
from backtalk._report.destination import save
from backtalk._target.sandbox import libc
from backtalk._triage.grouping import fingerprint_of, is_same_bug
from backtalk._workers.process import run_job

# A server that never lets a finding be tried must not hold up the other trials.
_LONGEST_CONFIRMING_S = 60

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


def compare(plan: Plan, notify: Callable[[Notice], None]) -> Comparison:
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


def save_plot(comparison: Comparison, file: Path, folder: Path) -> None:
    if not comparison.over_time:
        raise SetupError("There is no coverage to draw.", "Give --coverage a coverage build.")
    # Matplotlib is slow to import.
    from backtalk._report.compare.plot import plot

    save(plot(comparison, file.suffix[1:].lower()), file, folder)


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

    def _complete(self, slot: TrialPath, configuration: Configuration | None = None) -> None:
        if slot.is_finished and not any(self._lacks(slot.read())):
            return
        with slot.claim() as is_ours:
            if is_ours and configuration and not slot.is_finished:
                self.notify(Notice(f"Running trial {slot} for {self.seconds:g} s."))
                inputs, search = configuration.inputs, configuration.search
                _run_trial(slot, inputs, search, self.seconds, self.plan.enough_findings)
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

    def _measure(self, slot: TrialPath) -> None:
        def on_event(event: Event) -> None:
            if isinstance(event, Notice) and event.warning:
                self.notify(replace(event, text=f"In trial {slot}: {event.text}"))

        server, build = self._lacks(trial := slot.read())
        if server:
            self.notify(Notice(f"Playing the crashes and hangs of trial {slot}."))
            bugs = aflnet_findings(slot, server, on_event)
            trial = replace(
                trial, findings=[Found(e.fingerprint, e.title, e.found_s) for e in bugs]
            )
            slot.save(trial)
        if build:
            self.notify(Notice(f"Measuring the coverage of trial {slot}."))
            times = reading_times(trial, self.seconds)
            slot.save(replace(trial, curve=_curve_of(slot, build, times, on_event)))


class _Clock:
    """Ends a trial by the wall clock, once its findings are confirmed. None need be shrunk."""

    def __init__(self, seconds: float, enough_findings: int | None) -> None:
        self._started, self._seconds = monotonic(), seconds
        self._enough_findings = enough_findings
        self._findings: dict[int, Finding] = {}
        self.lead_in_s = math.inf

    def on_event(self, event: Event) -> None:
        if isinstance(event, Progress):  # a report comes a little late, and never early
            lag_s = monotonic() - self._started - event.status.elapsed_s
            self.lead_in_s = min(self.lead_in_s, lag_s)
        elif isinstance(event, Finding):
            self._findings[event.id] = event

    def should_stop(self) -> bool:
        if self.lead_in_s == math.inf:  # or a server that never starts would pass for a poor trial
            return False
        findings, overtime_s = self._findings.values(), monotonic() - self._started - self._seconds
        if self._enough_findings and sum(e.stands for e in findings) >= self._enough_findings:
            return True
        is_confirming = any(not (each.attempts or each.ignored or each.stands) for each in findings)
        return overtime_s >= (_LONGEST_CONFIRMING_S if is_confirming else 0)


def _run_trial(
    slot: TrialPath, inputs: Inputs, search: Search, seconds: float, enough_findings: int | None
) -> None:
    """A trial's number is its random seed."""
    draft, clock = slot.new_draft(), _Clock(seconds, enough_findings)
    observer = Observer(clock.on_event, clock.should_stop)
    fuzz(inputs, draft, Limits(seconds=seconds), slot.number, observer, search)
    slot.finish(draft, seconds, clock.lead_in_s)


def _curve_of(
    slot: TrialPath, build: Target, times: list[float], on_event: Callable[[Event], None]
) -> Curve:
    corpus = measuring.load_corpus(slot.path, Inputs(build), on_event, Permissions.of(build))
    lead_in_s = slot.lead_in_s
    # The seeds stay at time 0.
    cases = [e._replace(found_s=e.found_s and e.found_s + lead_in_s) for e in corpus.cases]
    target = replace(corpus.target, executor=build.executor)
    coverage = measuring.measure_at(measuring.CasesToMeasure(target, cases), times, on_event)
    shares = [(moment.time_s, coverage.named(moment.totals)) for moment in coverage.series]
    return Curve(
        {name: share.total for name, share in shares[-1][1].items()},
        [Reading(at, {name: s.covered for name, s in each.items()}) for at, each in shares],
    )


def aflnet_findings(
    slot: TrialPath, server: Target, on_event: Callable[[Event], None]
) -> list[Finding]:
    """What AFLNet's crashes and hangs do to a fresh server, grouped as a campaign would."""
    corpus = measuring.load_aflnet_files(AflnetOutput.read(slot.path).faults(), server, on_event)
    entries = [Entry(id, e.case, found_s=e.found_s) for id, e in enumerate(corpus.cases)]
    bugs: list[Finding] = []
    for entry, fault in run_job(corpus.target, RegressionJob([], entries), on_event).failing_cases:
        if not (fault.ignored or any(is_same_bug(each, fault) for each in bugs)):
            fingerprint = fingerprint_of(fault, {each.fingerprint for each in bugs})
            bugs.append(replace(fault, fingerprint=fingerprint, found_s=entry.found_s))
    return bugs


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
