"""What went wrong in an outcome, and whether it goes wrong again on a fresh server."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace

from backtalk._campaign.pulse import vigour
from backtalk._campaign.subject import Subject
from backtalk._execute.symbols import symbolize
from backtalk._model.case import Case, Reconnect
from backtalk._model.outcome import RECONNECT_LABEL, Exchange, Outcome, Verdict
from backtalk._model.records import Finding, Kind
from backtalk._triage.frames import Stack
from backtalk._triage.grouping import is_same_bug, symptom_of
from backtalk._triage.reports import LEAK, read_report, with_names
from backtalk._triage.titles import (
    is_outage,
    kind_of,
    name_crash,
    request_title,
    wedge_title,
)

FAULTS = frozenset({Verdict.CRASH, Verdict.HANG, Verdict.FAILURE})


def describe(
    outcome: Outcome, case: Case, labels: Set[str] | None = None, traced: Stack = ()
) -> Finding:
    """Of the requests' labels, only those in `labels` may stand in the title.

    `traced` is gdb's stack, for a crash that left none.
    """
    fault = Finding(
        kind=kind_of(outcome),
        title="",
        case=case[: outcome.steps_run],
        exchanges=tuple(outcome.exchanges),
        output=outcome.output,
    )
    if not outcome.crash:
        return replace(fault, title=request_title(outcome, labels))
    report = read_report(outcome.output, symbolize)
    stack = traced or symbolize(outcome.crash.frames)
    title, stack = name_crash(outcome.crash.signal, stack, report)
    return replace(
        fault,
        kind=Kind.LEAK if title.startswith(LEAK) else Kind.CRASH,
        title=title,
        stack=stack,
        origin=report.origin,
        output=with_names(outcome.output, symbolize),
    )


def describe_wedge(case: Case, probe: Case, answers: Sequence[Exchange]) -> Finding:
    """`answers` are what the probe got once the case had been played."""
    title = wedge_title(answers)
    return Finding(kind=Kind.WEDGE, title=title, case=case, exchanges=tuple(answers), probe=probe)


def is_same_fault(fault: Finding, finding: Finding) -> bool:
    """Outside gdb, all that a static server shows of a crash is its symptom."""
    return is_same_bug(fault, finding) or (not fault.stack and fault.title == symptom_of(finding))


@dataclass(frozen=True)
class Retried:
    outcome: Outcome
    fault: Finding | None
    is_same: bool = False


class Retrial:
    """Plays cases on fresh servers, to see whether they end as a finding did."""

    def __init__(
        self, subject: Subject, finding: Finding, keeping: Set[str], labels: Set[str] | None = None
    ) -> None:
        self._protocol = subject.protocol
        self._finding = finding
        self._labels = labels
        self._executor = subject.reference(keeping)
        self._when_well: Outcome | None = None

    def repeats(self, case: Case) -> bool:
        return self.run(case).is_same

    def run(self, case: Case) -> Retried:
        finding = self._finding
        if finding.kind == Kind.WEDGE:
            return self._run_with_probe(case, finding.probe or ())
        outcome = self._executor.run(case)
        if outcome.verdict not in FAULTS:
            return Retried(outcome, None)
        fault = describe(outcome, case, self._labels)
        # From outside, one cannot tell just when a server died, nor always how.
        same_outage = finding.probe is not None and is_outage(outcome)
        return Retried(outcome, fault, same_outage or is_same_fault(fault, finding))

    def _run_with_probe(self, case: Case, probe: Case) -> Retried:
        self._when_well = self._when_well or self._executor.run(probe)
        whole = (*case, Reconnect(), *probe)
        outcome = self._executor.run(whole)
        if outcome.verdict in FAULTS:
            return Retried(outcome, describe(outcome, whole, self._labels))
        starts = [n for n, each in enumerate(outcome.exchanges) if each.label == RECONNECT_LABEL]
        if len(starts) < whole.count(Reconnect()):
            return Retried(outcome, None)
        answers = outcome.exchanges[starts[-1] :]
        if vigour(self._protocol, answers) >= vigour(self._protocol, self._when_well.exchanges):
            return Retried(outcome, None)
        fault = describe_wedge(case, probe, answers)
        return Retried(outcome, replace(fault, exchanges=tuple(outcome.exchanges)), is_same=True)
