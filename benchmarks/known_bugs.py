"""Telling which known bug a finding is, by playing it on later builds, and how soon it came."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from backtalk._campaign.jobs.replay import ReplayJob
from backtalk._commands.prepare import checked
from backtalk._model.errors import SetupError
from backtalk._model.events import Finding, Kind
from backtalk._model.settings.target import Target
from backtalk._workers.process import run_job
from benchmarks.cells import Cell
from benchmarks.results import Bug, Result, Results
from benchmarks.subjects import TITLES
from benchmarks.tables import markdown, spread


def identified(
    finding: Finding, time_s: float, target: Target, later: Sequence[tuple[str, Path]]
) -> Bug:
    bug = Bug(finding.fingerprint, finding.title, finding.kind, time_s)
    if not finding.attempts:  # AFLNet's, which has just failed on a fresh server
        finding = replace(finding, attempts=1, reproduced=1)
    for name, program in later:
        build = checked(replace(target, command=(str(program), *target.command[1:])))
        try:
            replayed = run_job(build, ReplayJob(replace(finding, variants=())), lambda event: None)
        except SetupError as error:
            return bug._replace(fixed_by=name, doubt=error.problem)
        if not replayed.fault:
            # A server that no longer crashes may not answer either, which leaves a doubt.
            return bug._replace(fixed_by=name, doubt=replayed.doubt.partition(". ")[0])
    return bug


@dataclass(frozen=True)
class BugTable:
    """A row for each bug, and a column for each fuzzer."""

    cells: Sequence[Cell]
    """All of one server."""

    def render(self, results: Results) -> Iterator[str]:
        columns = {cell: trials for cell in self.cells if (trials := results.of(cell))}
        if not columns:
            return
        alike: dict[str, list[Bug]] = {}
        every = (bug for trials in columns.values() for each in trials for bug in each.bugs)
        for bug in sorted(every, key=lambda each: each.time_s):
            alike.setdefault(bug.fingerprint, []).append(bug)
        rows = [
            (bugs[0].title, _fixes(bugs), *(_seconds(key, each) for each in columns.values()))
            for key, bugs in alike.items()
        ]
        counts = (", ".join(str(_long_fixed(e)) for e in trials) for trials in columns.values())
        rates = (spread([e.execs_at(e.seconds) / e.seconds for e in t]) for t in columns.values())
        rows += [("Long-fixed crashes in each trial", "", *counts), ("execs/s", "", *rates)]
        labels = (f"{e.label}, {e.scaled(results.scale).length}" for e in columns)
        yield f"{TITLES[self.cells[0].server]}: seconds to each bug."
        yield markdown(("Bug", "Fixed by", *labels), rows)


def _fixes(bugs: Sequence[Bug]) -> str:
    """Each trial has a case of its own, so they may differ."""
    names = (f"{e.fixed_by}? ({e.doubt})" if e.doubt else e.fixed_by for e in bugs)
    return " or ".join(sorted({name or "none of those given" for name in names}))


def _seconds(fingerprint: str, trials: Sequence[Result]) -> str:
    times = [
        min((bug.time_s for bug in each.bugs if bug.fingerprint == fingerprint), default=math.inf)
        for each in trials
    ]
    return spread(times, ".1f")


def _long_fixed(trial: Result) -> int:
    return sum(e.kind == Kind.CRASH and bool(e.fixed_by) and not e.doubt for e in trial.bugs)
