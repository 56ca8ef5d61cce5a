"""Telling which known bug a finding is, by playing it on later releases."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from backtalk._campaign.jobs.replay import ReplayJob
from backtalk._commands.compare import aflnet_findings
from backtalk._commands.prepare import checked
from backtalk._model.events import Finding
from backtalk._model.settings.target import Target
from backtalk._report.compare.folder import ComparisonFolder, TrialPath
from backtalk._report.compare.trial import Trial
from backtalk._store.reader import CampaignReader
from backtalk._store.schema import is_campaign
from backtalk._workers.process import run_job
from benchmarks import tables
from benchmarks.parts import OPTIONS
from benchmarks.peers import target_of
from benchmarks.saved import Saved
from benchmarks.subjects import Builds


def print_table(title: str, result: tables.Json, folder: ComparisonFolder, builds: Builds) -> None:
    """A row for each finding: the first release without it, and how soon each fuzzer made it."""
    seconds, saved = result["time_s"], Saved(folder.path / "fixes.json")
    slots = {name: folder.finished(name) for name in result["configurations"]}
    every = [slot for each in slots.values() for slot in each]
    trials = [[t for s in each if (t := s.read()).lasted(seconds)] for each in slots.values()]
    rows, long_fixed = [], set()
    for finding in result["findings"]:
        fingerprint, fixed_by = finding["fingerprint"], "none of those given"
        for release, program in builds.fixed:
            replay = partial(_replay, fingerprint, every, builds, program)
            if not (verdict := saved.row(f"{fingerprint} on {release}", replay))["fails"]:
                # A server that no longer crashes may not answer either, which leaves a doubt.
                fixed_by = f"{release} ({verdict['doubt']})" if verdict["doubt"] else release
                long_fixed.add(fingerprint)
                break
        cells = (_cell(fingerprint, each, seconds) for each in trials)
        rows.append([finding["title"], fixed_by, *cells])
    counts = (", ".join(str(_count(t, long_fixed, seconds)) for t in each) for each in trials)
    rows.append(["Fixed findings in each trial", "", *counts])
    labels = (f"`{name}`" if name in OPTIONS else name for name in slots)
    tables.print_table((f"{title}: seconds, of {seconds:g}", "Fixed by", *labels), rows)


def _count(trial: Trial, fingerprints: set[str], seconds: float) -> int:
    return sum(e.fingerprint in fingerprints and e.time_s <= seconds for e in trial.findings or ())


def _cell(fingerprint: str, trials: Sequence[Trial], seconds: float) -> str:
    """The medians of time and of executions, which depend less on the machine."""
    found = [
        (each.time_s, _execs_at(trial, each.time_s))
        for trial in trials
        for each in trial.findings or ()
        if each.fingerprint == fingerprint and each.time_s <= seconds
    ]
    if not found:
        return "never"
    missed = [(math.inf, math.inf)] * (len(trials) - len(found))
    time_s, execs = map(median, zip(*found, *missed, strict=True))
    text = f"{time_s:.1f}, {execs:,.0f} execs" if math.isfinite(time_s) else f">{seconds:g}"
    return f"{text} ({len(found)} of {len(trials)})" if missed else text


def _execs_at(trial: Trial, time_s: float) -> float:
    times, execs, _ = zip((0, 0, 0), *trial.speeds, strict=True)
    return float(np.interp(time_s, times, execs))


def _replay(
    fingerprint: str, slots: Sequence[TrialPath], builds: Builds, program: Path
) -> tables.Json:
    """The case of the first trial that made this finding stands for all."""
    slot = next(s for s in slots for e in s.read().findings or () if e.fingerprint == fingerprint)
    with tempfile.TemporaryDirectory() as scratch:
        subject = builds.set_up(Path(scratch), builds.fuzzed)
        target = checked(target_of(subject))
        finding = next(e for e in _findings(slot, target) if e.fingerprint == fingerprint)
        later = checked(replace(target, command=(str(program), *subject.command[1:])))
        replayed = run_job(later, ReplayJob(replace(finding, variants=())), lambda event: None)
    return {"fails": replayed.fault is not None, "doubt": replayed.doubt.partition(". ")[0]}


def _findings(slot: TrialPath, target: Target) -> Iterator[Finding]:
    if is_campaign(slot.path):
        with CampaignReader(slot.path) as store:
            yield from store.findings()
    else:  # each has just failed on a fresh server
        for each in aflnet_findings(slot, target, lambda event: None):
            yield replace(each, attempts=1, reproduced=1)
