"""Running one trial of a comparison, and measuring it."""

import math
from collections.abc import Callable
from dataclasses import replace
from time import monotonic

from backtalk._campaign.jobs.replay import RegressionJob
from backtalk._commands import coverage as measuring
from backtalk._commands import operations
from backtalk._commands.prepare import Inputs
from backtalk._model.events import Entry, Event, Finding, Progress
from backtalk._model.settings.permissions import Permissions
from backtalk._model.settings.search import Search
from backtalk._model.settings.target import Limits, Target
from backtalk._report.compare.aflnet import AflnetOutput
from backtalk._report.compare.folder import Slot
from backtalk._report.compare.trial import Curve, Found, Reading
from backtalk._report.coverage.series import TimedCase
from backtalk._triage.grouping import fingerprint_of, is_same_bug
from backtalk._workers.process import run_job

# A server that never lets a finding be tried must not hold up the other trials.
_LONGEST_CONFIRMING_S = 60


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
        return overtime_s >= _LONGEST_CONFIRMING_S * is_confirming


def run(
    slot: Slot, inputs: Inputs, search: Search, seconds: float, enough_findings: int | None
) -> None:
    """A trial's number is its random seed."""
    draft, clock = slot.new_draft(), _Clock(seconds, enough_findings)
    observer = operations.Observer(clock.on_event, clock.should_stop)
    operations.fuzz(inputs, draft, Limits(seconds=seconds), slot.number, observer, search)
    slot.finish(draft, seconds, clock.lead_in_s)


def curve_of(
    slot: Slot, build: Target, times: list[float], on_event: Callable[[Event], None]
) -> Curve:
    corpus = measuring.load_corpus(slot.path, Inputs(build), on_event, Permissions.of(build))
    lead_in_s = slot.lead_in_s
    # The seeds stay at time 0.
    cases = [TimedCase(at and at + lead_in_s, case) for at, case in corpus.cases]
    target = replace(corpus.target, executor=build.executor)
    coverage = measuring.measure_at(measuring.Corpus(target, cases), times, on_event)
    shares = [(moment.time_s, coverage.named(moment.totals)) for moment in coverage.series]
    return Curve(
        {name: share.total for name, share in shares[-1][1].items()},
        [Reading(at, {name: s.covered for name, s in each.items()}) for at, each in shares],
    )


def aflnet_findings(slot: Slot, server: Target, on_event: Callable[[Event], None]) -> list[Found]:
    """What AFLNet's crashes and hangs do to a fresh server, grouped as a campaign would."""
    corpus = measuring.load_aflnet_files(AflnetOutput.read(slot.path).faults(), server, on_event)
    entries = [Entry(id, case, found_s=at) for id, (at, case) in enumerate(corpus.cases)]
    bugs: list[Finding] = []
    for entry, fault in run_job(corpus.target, RegressionJob([], entries), on_event).failing_cases:
        if not (fault.ignored or any(is_same_bug(each, fault) for each in bugs)):
            fingerprint = fingerprint_of(fault, {each.fingerprint for each in bugs})
            bugs.append(replace(fault, fingerprint=fingerprint, found_s=entry.found_s))
    return [Found(each.fingerprint, each.title, each.found_s) for each in bugs]
