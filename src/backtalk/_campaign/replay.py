"""Playing findings, and the corpus, on a fresh server."""

import re
from collections.abc import Set
from dataclasses import dataclass, replace
from enum import StrEnum

from backtalk._campaign.faults import FAULTS, Retrial, describe
from backtalk._campaign.job import AnyServer, Link
from backtalk._campaign.subject import Subject, subject_of
from backtalk._execute.debugger import held_at_fault
from backtalk._execute.restart import could_not_run
from backtalk._execute.server import Server, ServerLost, Start
from backtalk._model.case import Case
from backtalk._model.errors import SetupError
from backtalk._model.outcome import Exchange, Outcome, Verdict
from backtalk._model.records import Entry, Finding
from backtalk._triage.grouping import is_ignored
from backtalk._triage.titles import MUTATED_REQUEST, is_outage, wedge_title

# A finding that showed only now and then needs more than one try to be called fixed.
_TRIES_IF_UNSTEADY = 10


@dataclass(frozen=True)
class Replayed:
    outcome: Outcome
    fault: Finding | None


@dataclass(frozen=True)
class ReplayJob:
    finding: Finding

    def run(self, server: AnyServer, link: Link) -> Replayed:
        subject, finding = subject_of(server), self.finding
        keeping = subject.steadiers.intersection(finding.needs)
        labels = set[str]() if finding.title.endswith(MUTATED_REQUEST) else None
        retrial = Retrial(subject, finding, keeping, labels)
        with subject.learning(subject.target.timeout_s):
            if finding.probe is not None:  # to learn what a living server answers
                answers = subject.play(finding.probe).exchanges
                if not subject.can_restart and wedge_title(answers) == finding.title:
                    raise SetupError(
                        "The server is still wedged, so playing the finding would show nothing.",
                        "Restart it first.",
                    )
            for _ in range(_tries(finding) if subject.can_restart else 1):
                if (run := retrial.run(finding.case)).fault:
                    fault = _described(subject, run.outcome, finding.case, keeping, run.fault)
                    return Replayed(run.outcome, fault)
        _require_played(finding.case, any(each.states for each in finding.exchanges), run.outcome)
        return Replayed(run.outcome, None)


def _tries(finding: Finding) -> int:
    return 1 if 0 < finding.attempts == finding.reproduced else _TRIES_IF_UNSTEADY


def _described(
    subject: Subject, outcome: Outcome, case: Case, keeping: Set[str], fault: Finding | None = None
) -> Finding:
    if outcome.crash and not outcome.crash.frames:
        fault = describe(outcome, case, traced=subject.trace(case, keeping))
    fault = fault or describe(outcome, case)
    return replace(fault, ignored=is_ignored(fault.title, subject.target.ignore))


def _require_played(case: Case, answered_then: bool, outcome: Outcome) -> None:
    """A server that is set up wrongly must not pass for one that is fixed."""
    if outcome.verdict is Verdict.COULD_NOT_RUN:
        reason, output = outcome.output.decode(), b""
    elif (answered_then and not outcome.path) or (case and not outcome.steps_run):
        reason, output = "the server did not answer", outcome.output
    else:
        return
    raise SetupError(
        f"The case could not be played: {reason}.",
        "See what `backtalk check` says of this server.",
        output,
    )


class Standing(StrEnum):
    FIXED = "fixed"
    FAILS = "still fails"
    FAILS_OTHERWISE = "fails otherwise"
    UNREACHED = "not reached"
    """It does not fail, but answers differently on the way."""
    UNCONFIRMED = "unconfirmed"
    """It does not fail, and never did on a fresh server."""


def changed_reply(finding: Finding, outcome: Outcome) -> Exchange | None:
    """The first exchange before the fault that now ends in other states."""
    pairs = zip(finding.exchanges[:-1], outcome.exchanges, strict=False)
    return next((then for then, now in pairs if then.states != now.states), None)


def standing_of(finding: Finding, replayed: Replayed) -> Standing:
    if fault := replayed.fault:
        # Not by the stack: in another build, the lines have moved.
        is_same = fault.title == finding.title or is_outage(replayed.outcome)
        return Standing.FAILS if is_same else Standing.FAILS_OTHERWISE
    if finding.attempts and not finding.reproduced:
        return Standing.UNCONFIRMED
    return Standing.UNREACHED if changed_reply(finding, replayed.outcome) else Standing.FIXED


@dataclass(frozen=True)
class Regression:
    findings: list[tuple[Finding, Replayed]]
    cases_played: int
    failing_cases: list[tuple[Entry, Finding]]

    @property
    def exit_status(self) -> int:
        faults = [replayed.fault for _, replayed in self.findings]
        faults += [fault for _, fault in self.failing_cases]
        return int(any(fault and not fault.ignored for fault in faults))


@dataclass(frozen=True)
class RegressionJob:
    findings: list[Finding]
    corpus: list[Entry]

    def run(self, server: AnyServer, link: Link) -> Regression:
        replays = [(each, ReplayJob(each).run(server, link)) for each in self.findings]
        subject, failing = subject_of(server), []
        with subject.learning(subject.target.timeout_s):
            for entry in self.corpus:
                outcome = subject.play(entry.case)
                if outcome.verdict in FAULTS:
                    fault = _described(subject, outcome, entry.case, subject.steadiers)
                    failing.append((entry, fault))
                elif outcome.verdict is Verdict.COULD_NOT_RUN:
                    _require_played(entry.case, False, outcome)
        return Regression(replays, len(self.corpus), failing)


@dataclass(frozen=True)
class DebugJob:
    """Hands the server to gdb at its fault. The result says whether there was one."""

    finding: Finding
    streams: tuple[int, int]

    def run(self, server: Server, link: Link) -> bool:
        finding = self.finding
        start = Start(untouched=True, keeping=frozenset(finding.needs))
        commands = ["backtrace 32"]
        # An abort stops deep in the C library.
        if finding.stack and re.fullmatch(r"[\w:]+", name := finding.stack[0].function):
            commands.append(f"frame function {name}")
        options = [word for each in commands for word in ("-ex", each)]
        for _ in range(_tries(finding)):
            try:
                with held_at_fault(server, start, finding.case, options, self.streams) as session:
                    session.run()
            except ServerLost as reason:
                _require_played(finding.case, False, could_not_run(reason))
            if session.held:
                return True
        return False
