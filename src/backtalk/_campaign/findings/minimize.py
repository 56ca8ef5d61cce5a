"""Making a confirmed finding fit for a bug report: as short as it goes, and with a reproducer."""

from collections.abc import Callable, Iterator, Set
from dataclasses import replace
from time import monotonic

from backtalk._campaign.findings.confirm import Confirmer, as_seen
from backtalk._campaign.findings.faults import Retester, RetestResult, describe
from backtalk._campaign.findings.reproducer.build import reproducer_of
from backtalk._model.case import Case
from backtalk._model.events import Finding, Kind, Original, Phase
from backtalk._model.roles import Executor
from backtalk._model.text import counted
from backtalk._target.interface import Server
from backtalk._triage.grouping import is_same_bug, route_of, symptom_of
from backtalk._triage.shrinking import Enough, Margins, shrink, size_of

# On a device, each restart may be a reboot.
_REMOTE_TRIALS = 20
_LOCAL_TRIALS = 600
_VARIANT_TRIALS, _VARIANT_S = 40, 2.0
_PROGRESS_EVERY_S = 0.25


class Minimizer:
    """Shrinks one finding, in as many calls as it takes.

    Each call begins again, but remembers every trial, so it goes on where the last one stopped.
    """

    def __init__(
        self,
        server: Server,
        finding: Finding,
        labels: Set[str],
        notify: Callable[[Phase], None],
        executor: Executor | None = None,
    ) -> None:
        """`executor` is the campaign's. If it forks, a crash is first shrunk on that."""
        self._server = server
        self._finding = finding
        self._labels = labels
        self._notify = notify
        self._keeping = server.determinism_settings.intersection(finding.needs)
        is_plain_crash = finding.kind == Kind.CRASH and finding.stack and finding.probe is None
        self._forking = executor if executor and executor.forks_server and is_plain_crash else None
        self._still_fails: dict[tuple[Case, Executor | None], bool] = {}
        self._attempts: dict[Case, list[RetestResult]] = {}
        self._is_cut_short = False
        self.spent_s = 0.0

    def run(self, seconds: float, is_last: bool, should_stop: Callable[[], bool]) -> Finding | None:
        """The finding with its reproducer, or None if it is unfinished.

        The last call settles for the smallest case so far, unless it is asked to stop.
        """
        server, finding, began = self._server, self._finding, monotonic()
        runs: list[RetestResult] = []
        for margins, executor in self._ways_to_shrink():
            try:
                case = self._shrink(margins, executor, began + seconds, should_stop)
            finally:
                if executor:
                    executor.stop()
            if should_stop() or (self._is_cut_short and not is_last):
                self.spent_s += monotonic() - began
                return None
            if case == finding.case:
                if executor:  # the fault may not come on a fork at all
                    continue
                break
            smaller = as_seen(finding, attempts := self._attempt(case))
            if _is_as_good(server, smaller, finding, attempts[0]):
                finding = replace(smaller, original=Original(finding.case, finding.exchanges))
                runs = attempts
                break
        # A token that the server issues anew each time shows only when two runs are compared.
        ends_a_request = finding.kind in (Kind.CRASH, Kind.EXCEPTION, Kind.EXIT)
        if ends_a_request and not (runs or server.target.remote):
            runs = self._attempt(finding.case)
        others = [run.outcome.exchanges for run in runs if run.is_same]
        others = [each for each in others if tuple(each) != finding.exchanges] or others[1:]
        reproducer = reproducer_of(server, finding, [finding.exchanges, *others])
        return replace(finding, reproducer=reproducer)

    def _attempt(self, case: Case) -> list[RetestResult]:
        if case not in self._attempts:
            confirmer = Confirmer(self._server, self._labels)
            self._attempts[case] = confirmer.attempt(self._finding, case, self._keeping)
        return self._attempts[case]

    def _ways_to_shrink(self) -> Iterator[tuple[Margins, Executor | None]]:
        """Each trial runs on that executor, or else on a fresh server."""
        server = self._server
        if self._forking:
            yield server.protocol.margins, self._forking
        if server.can_restart:
            yield server.protocol.margins, None
        if not server.target.remote:
            # The shortest overflow may change only part of a pointer, and then fails by chance.
            yield _whole_request, None

    def _shrink(
        self,
        margins: Margins,
        executor: Executor | None,
        deadline: float,
        should_stop: Callable[[], bool],
    ) -> Case:
        server, finding = self._server, self._finding
        # Many shorter cases fail to log in, and a server would make them wait for that.
        keeping = self._keeping | {"shorten_sleeps"}
        retester = Retester(server, finding, keeping, self._labels, executor=executor)
        titles = finding.title, symptom_of(finding)
        smallest, next_progress = finding.case, 0.0
        self._is_cut_short = False

        def holds(case: Case) -> bool:
            nonlocal smallest, next_progress
            if (trial := (case, executor)) not in self._still_fails:
                if (now := monotonic()) > next_progress:
                    next_progress = now + _PROGRESS_EVERY_S
                    self._show_progress(smallest)
                if now > deadline or should_stop():
                    self._is_cut_short = True
                    raise Enough
                run = retester.run(case)
                self._still_fails[trial] = bool(
                    run.fault and run.is_same and run.fault.title in titles
                )
            if self._still_fails[trial]:
                smallest = case
            return self._still_fails[trial]

        trials = _REMOTE_TRIALS if server.target.remote else _LOCAL_TRIALS
        return shrink(finding.case, holds, margins, trials)

    def _show_progress(self, smallest: Case) -> None:
        steps, size = size_of(smallest)
        reached = f"{counted(steps, 'step')} and {counted(size, 'byte')}"
        trials = counted(len(self._still_fails), "trial")
        self._notify(Phase(f"shrinking finding {self._finding.id}", f"{reached} after {trials}"))


def _whole_request(request: bytes) -> tuple[int, int]:
    return len(request), 0


def with_fewer_steps(server: Server, variant: Finding, labels: Set[str]) -> Finding:
    """Drop needless steps: a fix that changes the reply to one would make replay "cannot tell"."""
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
