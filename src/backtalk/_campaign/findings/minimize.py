"""Making a confirmed finding fit for a bug report: as short as it goes, and with a reproducer."""

from collections.abc import Callable, Iterator, Set
from dataclasses import replace
from time import monotonic

from backtalk._campaign.findings.confirm import Confirmer, as_seen
from backtalk._campaign.findings.faults import Retester, RetestResult, describe
from backtalk._campaign.findings.reproducer.build import reproducer_of
from backtalk._model.case import Case
from backtalk._model.events import Finding, Kind, Original
from backtalk._target.interface import Server
from backtalk._triage.grouping import is_same_bug, route_of, symptom_of
from backtalk._triage.shrinking import Enough, Margins, shrink

LONGEST_SHRINKING_S = 30.0
# On a device, each restart may be a reboot.
_REMOTE_TRIALS = 20
_LOCAL_TRIALS = 600
_VARIANT_TRIALS, _VARIANT_S = 40, 2.0


def minimized(
    server: Server,
    finding: Finding,
    labels: Set[str],
    seconds: float,
    should_stop: Callable[[], bool],
) -> Finding | None:
    """None if it was asked to stop."""
    keeping = server.determinism_settings.intersection(finding.needs)
    runs: list[RetestResult] = []
    if server.can_restart:
        confirmer, deadline = Confirmer(server, labels), monotonic() + seconds
        for margins in _ways_to_shrink(server):
            case = _shrunk(server, finding, labels, margins, deadline, should_stop)
            if should_stop():
                return None
            if case == finding.case:
                break
            runs = confirmer.attempt(finding, case, keeping)
            smaller = as_seen(finding, runs)
            if _is_as_good(server, smaller, finding, runs[0]):
                finding = replace(smaller, original=Original(finding.case, finding.exchanges))
                break
            runs = []
        # What the server issues anew each time shows only between runs.
        ends_a_request = finding.kind in (Kind.CRASH, Kind.EXCEPTION, Kind.EXIT)
        if ends_a_request and not (runs or server.target.remote):
            runs = confirmer.attempt(finding, finding.case, keeping)
    others = [run.outcome.exchanges for run in runs if run.is_same]
    others = [each for each in others if tuple(each) != finding.exchanges] or others[1:]
    return replace(finding, reproducer=reproducer_of(server, finding, [finding.exchanges, *others]))


def _ways_to_shrink(server: Server) -> Iterator[Margins]:
    yield server.protocol.margins
    if not server.target.remote:
        # The shortest overflow may change only part of a pointer, and then fails by chance.
        yield _whole_request


def _whole_request(request: bytes) -> tuple[int, int]:
    return len(request), 0


def with_fewer_steps(server: Server, variant: Finding, labels: Set[str]) -> Finding:
    """Or a fix that changes the reply to a needless step would leave the fault unreached."""
    keeping = server.determinism_settings.intersection(variant.needs)
    retester, deadline = Retester(server, variant, keeping, labels), monotonic() + _VARIANT_S
    label, stack = route_of(variant)

    def holds(case: Case) -> bool:
        nonlocal variant
        if monotonic() > deadline:
            raise Enough
        run = retester.run(case)
        # Outside gdb, a static server shows no stack.
        if not (run.fault and run.is_same and route_of(run.fault) in ((label, stack), (label, ()))):
            return False
        variant = replace(variant, case=run.fault.case, exchanges=run.fault.exchanges)
        return True

    shrink(variant.case, holds, _whole_request, _VARIANT_TRIALS)
    return variant


def _shrunk(
    server: Server,
    finding: Finding,
    labels: Set[str],
    margins: Margins,
    deadline: float,
    should_stop: Callable[[], bool],
) -> Case:
    # Many a shorter case fails to log in, for which a server would make it wait.
    keeping = server.determinism_settings.intersection(finding.needs) | {"shorten_sleeps"}
    retester = Retester(server, finding, keeping, labels)
    titles = finding.title, symptom_of(finding)

    def holds(case: Case) -> bool:
        if monotonic() > deadline or should_stop():
            raise Enough
        run = retester.run(case)
        return run.fault is not None and run.is_same and run.fault.title in titles

    trials = _REMOTE_TRIALS if server.target.remote else _LOCAL_TRIALS
    return shrink(finding.case, holds, margins, trials)


def _is_as_good(server: Server, smaller: Finding, finding: Finding, run: RetestResult) -> bool:
    was_reliable = finding.reproduced == finding.attempts
    needed = smaller.attempts if was_reliable else finding.reproduced // 2 + 1
    if smaller.reproduced < needed or smaller.title != finding.title:
        return False
    if not (finding.stack and run.outcome.crash) or run.outcome.crash.frames:
        return True
    # While it was shrunk, any crash with the same signal had to pass for this one.
    stack = server.trace(smaller.case, server.determinism_settings.intersection(finding.needs))
    return is_same_bug(describe(run.outcome, smaller.case, traced=stack), finding)
