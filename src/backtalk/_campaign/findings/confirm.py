"""Confirming a fault on fresh servers, and finding the earlier cases that it needs."""

from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from backtalk._campaign.findings.faults import Retester, RetestResult, joined
from backtalk._campaign.random_streams import drawing_from
from backtalk._model.case import Case
from backtalk._model.events import Finding, Kind
from backtalk._model.outcome import Outcome
from backtalk._target.interface import Server
from backtalk._triage.titles import is_outage

# Each trial costs a restart, which on a device may be a reboot.
_MAX_TRIALS = 60
_GROWTH = 4

_QUICK_ATTEMPTS, _SLOW_ATTEMPTS = 5, 3
_SLOW_KINDS = Kind.HANG, Kind.DEADLOCK, Kind.MEMORY, Kind.TASKS
_ROUNDS_FOR_A_REAL_SERVER = 4
REAL_BYTES = frozenset({"fix_randomness", "own_seeds"})
"""Fixed random bytes, which a real server can draw. Only a seed made of the time is replaced."""
INVENTED = (
    "comes only with the fixed clock or the replaced srand seed that backtalk gives the server."
    " No fresh server without them failed, so it does not count."
)


def needed_cases(history: Sequence[Case], fails: Callable[[Case], bool]) -> list[Case] | None:
    """A few of the cases, in order, that make a fresh server fail. None if even all do not."""
    length = 1
    while not fails(joined(history[-length:])):
        if length >= len(history):
            return None
        length *= _GROWTH
    return _cut_down(list(history[-length:]), fails)


def _cut_down(cases: list[Case], fails: Callable[[Case], bool]) -> list[Case]:
    """Leave out ever smaller runs of cases, as in Zeller and Hildebrandt's delta debugging."""
    size, trials = len(cases), 0
    while size > 1:
        size, end = -(-min(size, len(cases)) // 2), len(cases)
        while end > 0 and trials < _MAX_TRIALS:
            start = max(0, end - size)
            if rest := cases[:start] + cases[end:]:
                trials += 1
                cases = rest if fails(joined(rest)) else cases
            end = start
    return cases


class Confirmation(NamedTuple):
    finding: Finding
    """As fresh servers showed it."""
    others: list[tuple[Outcome, Finding]]
    """The other faults that they showed."""
    is_invented: bool
    """It repeats, but only under a change of ours that no real server meets."""


class Confirmer:
    def __init__(self, server: Server, labels: Set[str] | None = None) -> None:
        self._server = server
        self._labels = labels

    def confirm(self, finding: Finding, history: Sequence[Case]) -> Confirmation:
        # A fault that only a probe showed may have been any recent case's doing.
        runs = self.attempt(finding, finding.case, set()) if finding.probe is None else []
        keeping: Set[str] = set()
        is_invented = False
        if not any(run.is_same for run in runs) and (found := self._search(finding, history)):
            case, keeping = found
            is_invented = not self._can_really_happen(finding, case, keeping)
            runs = runs if is_invented else self.attempt(finding, case, keeping)
        tried = as_seen(finding, runs)
        if tried.reproduced:
            needs = (*sorted(keeping), *["fake_ids"] * self._server.target.fake_ids)
            tried = replace(tried, needs=needs)
        others = []
        for run in runs:
            if run.fault and not run.is_same:
                probe = finding.probe if is_outage(run.outcome) else None
                other = replace(run.fault, found_s=finding.found_s, probe=probe)
                others.append((run.outcome, other))
        return Confirmation(tried, others, is_invented)

    def is_invented(self, fault: Finding) -> bool:
        """Whether this fault comes only with backtalk's fixed clock or replaced srand seed."""
        case, keeping = fault.case, self._server.determinism_settings
        if self._can_really_happen(fault, case, keeping):
            return False
        return self._retester(fault, keeping).repeats(case)

    def _can_really_happen(self, finding: Finding, case: Case, keeping: Set[str]) -> bool:
        """Try a real server's conditions: first with the same random bytes, then with others.

        With its own seeds, a server's fixed clock begins at the same time but keeps the real pace.
        """
        if not keeping:
            return True
        retester = self._retester(finding, {*keeping, "own_seeds"})
        for number in range(_ROUNDS_FOR_A_REAL_SERVER * _attempts(finding)):
            with drawing_from(self._server, self._server.random_key + number):
                if retester.repeats(case):
                    return True
        return False

    def attempt(self, finding: Finding, case: Case, keeping: Set[str]) -> list[RetestResult]:
        retester = self._retester(finding, keeping)
        return [retester.run(case) for _ in range(_attempts(finding))]

    def _retester(self, finding: Finding, keeping: Set[str]) -> Retester:
        return Retester(self._server, finding, keeping, self._labels)

    def _search(self, finding: Finding, history: Sequence[Case]) -> tuple[Case, Set[str]] | None:
        """Which earlier cases, and which determinism settings, the fault needs."""
        keeping = self._server.determinism_settings
        cases = needed_cases(history, self._retester(finding, keeping).repeats)
        if cases is None:
            return None
        case = joined(cases)
        for name in sorted(keeping):
            # Twice, as a fault that is left to chance may come once by luck.
            if all(map(self._retester(finding, keeping - {name}).repeats, (case, case))):
                keeping -= {name}
        return case, keeping


def _attempts(finding: Finding) -> int:
    is_slow = finding.kind in _SLOW_KINDS or finding.probe is not None
    return _SLOW_ATTEMPTS if is_slow else _QUICK_ATTEMPTS


def as_seen(finding: Finding, runs: Sequence[RetestResult]) -> Finding:
    """With the counts of these runs, and all that the first of them to fail alike has shown."""
    again = [run.fault for run in runs if run.fault and run.is_same]
    tried = replace(finding, attempts=len(runs) or 1, reproduced=len(again))
    if not again:
        return tried
    seen = next((each for each in again if each.title == finding.title), again[0])
    tried = replace(tried, case=seen.case, exchanges=seen.exchanges, output=seen.output)
    # Without gdb, a static server shows less than is known already.
    if len(seen.stack) < min(2, len(finding.stack)):
        return tried
    return replace(tried, kind=seen.kind, title=seen.title, stack=seen.stack, origin=seen.origin)
