"""What went wrong in an outcome, and whether it goes wrong again on a fresh server."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import NamedTuple

from backtalk._model.case import Case, Reconnect, Step
from backtalk._model.events import Finding, Kind
from backtalk._model.outcome import RECONNECT_LABEL, Crash, Exchange, Frame, Outcome, Verdict
from backtalk._model.roles import Executor
from backtalk._target.health_probe import health_score, replies_of
from backtalk._target.interface import Server
from backtalk._target.server.addr2line import symbolize
from backtalk._target.wedges import is_wedge
from backtalk._triage.crash_reports import LEAK, UNCAUGHT, read_report, with_names
from backtalk._triage.frames import (
    Stack,
    call_of_loop,
    if_named,
    looping_frames,
    own_frames,
    past_fatal_wrappers,
)
from backtalk._triage.grouping import is_same_bug, is_same_in_any_build, symptom_of
from backtalk._triage.titles import (
    ending_title,
    failure_title,
    is_outage,
    kind_of,
    name_crash,
    wedge_title,
)

FAULTS = frozenset({Verdict.CRASH, Verdict.HANG, Verdict.FAILURE})
_CRASH_KINDS = {LEAK: Kind.LEAK, UNCAUGHT: Kind.EXCEPTION}
# What a wedge or an outage holds until triage has found the cases that matter.
_SAVED_CASES = 32

History = Sequence[tuple[Case, Outcome]]


class Fault(NamedTuple):
    """A failure that a campaign has met, before it is named and grouped into a finding."""

    case: Case
    outcome: Outcome
    """For a wedge, this is what the probe got, and its verdict is OK."""
    history: History
    """The cases that may have brought it about. The last is the one that failed."""
    probe: Case
    random_key: int


def joined(cases: Sequence[Case]) -> Case:
    """One case that plays these in turn, each on a new connection."""
    return tuple(step for case in cases for step in (Reconnect(), *case))[1:]


def conversations(case: Case) -> list[Case]:
    """The inverse of `joined`."""
    parts: list[list[Step]] = [[]]
    for step in case:
        if isinstance(step, Reconnect):
            parts.append([])
        else:
            parts[-1].append(step)
    return list(map(tuple, parts))


def steps_played(history: History) -> list[Case]:
    return [case[: outcome.steps_run] for case, outcome in history]


def describe_from_outside(fault: Fault, labels: Set[str]) -> Finding:
    """For a wedge or an outage. Only the probe shows those, so the finding holds the last cases."""
    recent = list(fault.history[-_SAVED_CASES:])
    case = joined(steps_played(recent))
    if fault.outcome.verdict is Verdict.OK:
        finding = describe_wedge(case, fault.probe, fault.outcome.exchanges)
        recent.append((fault.probe, fault.outcome))
    else:
        finding = describe(fault.outcome, fault.case, labels)
    exchanges: list[Exchange] = []
    for _, outcome in recent:
        greeting, *rest = outcome.exchanges
        exchanges += [greeting._replace(label=RECONNECT_LABEL) if exchanges else greeting, *rest]
    return replace(finding, case=case, exchanges=tuple(exchanges), probe=fault.probe)


def describe(
    outcome: Outcome, case: Case, labels: Set[str] | None = None, traced: Stack = ()
) -> Finding:
    return describe_all(outcome, case, labels, traced)[0]


def describe_all(
    outcome: Outcome, case: Case, labels: Set[str] | None = None, traced: Stack = ()
) -> list[Finding]:
    """Each fault that the outcome shows. There are several only where the server goes on.

    Of the requests' labels, only those in `labels` may stand in a title. `traced` is gdb's stack,
    for a crash that left none.
    """
    fault = Finding(
        kind=kind_of(outcome),
        title="",
        case=case[: outcome.steps_run],
        exchanges=tuple(outcome.exchanges),
        output=outcome.output,
    )
    if outcome.crash:
        return [_as_crash(fault, outcome.crash, traced)]
    faults = [
        replace(
            fault,
            kind=each.kind,
            title=failure_title(each, outcome, labels),
            stack=each.stack,
            origin=each.origin,
            output=with_names(fault.output, symbolize) if each.kind == Kind.RACE else fault.output,
        )
        for each in outcome.failures
    ]
    # An exception is the cause of the exit or the stall that follows it.
    is_explained = any(each.kind == Kind.EXCEPTION for each in faults)
    if is_explained or (faults and outcome.verdict is Verdict.FAILURE and not outcome.exit_status):
        return faults
    stack, origin = _place_without_signal(outcome)
    title = ending_title(outcome, stack, labels)
    return [replace(fault, title=title, stack=stack, origin=origin), *faults]


def _place_without_signal(outcome: Outcome) -> tuple[Stack, str]:
    """The stack, or for a loop in a stripped program, the text of `Finding.origin`."""
    if outcome.verdict is Verdict.FAILURE:
        return past_fatal_wrappers(if_named(own_frames(symbolize(outcome.exit_stack)))), ""
    symbolize(tuple(frame for each in outcome.hang_stacks for frame in each))  # in one call
    samples = list(map(symbolize, outcome.hang_stacks))
    if (stack := looping_frames(samples)) or not (call := call_of_loop(samples)):
        return stack, ""
    return (), f"in a loop that is called from {call.name}"


def _as_crash(fault: Finding, crash: Crash, traced: Stack) -> Finding:
    # A sanitizer names a plug-in by the path that it was loaded by, which may be relative.
    paths = {PurePath(each.module).name: each.module for each in crash.frames}

    def named(frames: tuple[Frame, ...]) -> Stack:
        return symbolize(
            tuple(Frame(paths.get(PurePath(path).name, path), offset) for path, offset in frames)
        )

    report = read_report(fault.output, named)
    title, stack = name_crash(crash.signal, traced or symbolize(crash.frames), report)
    return replace(
        fault,
        kind=_CRASH_KINDS.get(title.partition(" in ")[0], Kind.CRASH),
        title=title,
        stack=stack,
        origin=report.origin,
        output=with_names(fault.output, named),
    )


def describe_wedge(case: Case, probe: Case, answers: Sequence[Exchange]) -> Finding:
    """`answers` are what the probe got once the case had been played."""
    title = wedge_title(answers)
    return Finding(kind=Kind.WEDGE, title=title, case=case, exchanges=tuple(answers), probe=probe)


def _last_conversation(case: Case, outcome: Outcome) -> Sequence[Exchange]:
    """Of a case with several. Empty if it was not reached."""
    starts = [n for n, each in enumerate(outcome.exchanges) if each.label == RECONNECT_LABEL]
    return outcome.exchanges[starts[-1] :] if len(starts) >= case.count(Reconnect()) else ()


def is_same_fault(fault: Finding, finding: Finding) -> bool:
    """Outside gdb, all that a static server shows of a crash is its symptom."""
    return is_same_bug(fault, finding) or (not fault.stack and fault.title == symptom_of(finding))


@dataclass(frozen=True)
class RetestResult:
    outcome: Outcome
    fault: Finding | None
    is_same: bool = False


class Retester:
    """Plays cases on fresh servers, to see whether they end as a finding did."""

    def __init__(
        self,
        server: Server,
        finding: Finding,
        keeping: Set[str],
        labels: Set[str] | None = None,
        any_build: bool = False,
        executor: Executor | None = None,
    ) -> None:
        """`any_build` says that the server may have been edited since it showed the finding.

        An `executor` takes the place of the fresh servers.
        """
        self._is_same = is_same_in_any_build if any_build else is_same_fault
        self._protocol = server.protocol
        self._finding = finding
        self._labels = labels
        self._executor = executor or server.reference(keeping)
        self._when_healthy: Outcome | None = None

    def repeats(self, case: Case) -> bool:
        return self.run(case).is_same

    def run(self, case: Case) -> RetestResult:
        finding = self._finding
        if finding.kind == Kind.WEDGE:
            return self._run_with_probe(case, finding.probe or ())
        outcome = self._executor.run(case)
        if outcome.verdict not in FAULTS:
            return RetestResult(outcome, None)
        faults = describe_all(outcome, case, self._labels)
        same = next((each for each in faults if self._is_same(each, finding)), None)
        # From outside, one cannot tell just when a server died, nor always how.
        same_outage = finding.probe is not None and is_outage(outcome)
        return RetestResult(outcome, same or faults[0], same_outage or same is not None)

    def _run_with_probe(self, case: Case, probe: Case) -> RetestResult:
        self._when_healthy = self._when_healthy or self._executor.run(probe)
        whole = (*case, Reconnect(), *probe)
        outcome = self._executor.run(whole)
        if outcome.verdict in FAULTS:
            return RetestResult(outcome, describe(outcome, whole, self._labels))

        def play(other: Case) -> Sequence[Exchange]:
            again = (*case, Reconnect(), *other)
            return _last_conversation(again, self._executor.run(again))

        protocol, healthy = self._protocol, self._when_healthy.exchanges
        answers = _last_conversation(whole, outcome)
        if not (
            answers
            and health_score(protocol, answers) < health_score(protocol, healthy)
            and is_wedge(protocol, probe, replies_of(healthy), answers, play)
        ):
            return RetestResult(outcome, None)
        fault = describe_wedge(case, probe, answers)
        return RetestResult(
            outcome, replace(fault, exchanges=tuple(outcome.exchanges)), is_same=True
        )
