"""The executor that takes the fastest of the others whose outcomes agree with `restart`."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress

from backtalk._model.case import Case
from backtalk._model.errors import SetupError
from backtalk._model.events import Entry, Notice
from backtalk._model.outcome import Ending, Outcome, Verdict
from backtalk._model.roles import Executor
from backtalk._model.settings.target import ExecutorKind
from backtalk._target.executors.costs import Costs
from backtalk._target.executors.fast_path import fast_path_objection
from backtalk._target.executors.fork import ForkExecutor
from backtalk._target.executors.fork_server import CannotFork
from backtalk._target.executors.reconnect import ReconnectExecutor
from backtalk._target.executors.restart import RestartExecutor
from backtalk._target.executors.snapshot import SnapshotExecutor
from backtalk._target.executors.validate import Agreement, behaviour
from backtalk._target.server.process import ServerProcess

_MAX_FAILED_RECHECKS = 3
_RECHECK_EVERY = 50_000
_MAX_CHECKED_PREFIXES = 50_000
_FAST_ENOUGH_S = 0.002
# Mutants cost `reconnect` several times what seeds do, in restarts and probes. Where even the
# seeds leave a trace in the coverage, it also loses stability, and reruns many false finds.
_LEAST_GAIN, _LEAST_GAIN_IF_EDGES_DIFFER = 3, 15
# The share of the seeds' edges in which an executor may differ, if only `restart` is left.
_LOSS_BEFORE_RESTART = 0.001
# So many forks' worth of time may go to its first starts, before it must have paid off.
_HEAD_START_CASES = 300


class AutoExecutor:
    """If --executor names one, that one is kept, unless its forks answer nothing."""

    def __init__(
        self,
        server: ServerProcess,
        seeds: Sequence[Entry],
        notify: Callable[[Notice], None],
        recheck_every: int = _RECHECK_EVERY,
        by_clock: bool = False,
    ) -> None:
        """Without `by_clock`, no time is measured, so that each run makes the same choice."""
        self._server = server
        self._service = server.service
        self._harmless_exits = {0}
        self._adjustments = server.adjustments
        self._checked_key = server.adjustments.random_key
        self._notify = notify
        self._recheck_every = recheck_every
        self._runs = self._failed_rechecks = 0
        self._prefix_agrees: dict[int, bool] = {}
        self._last_prefix: tuple[Case, bool] | None = None
        self._forking_s = self._saved_s = 0.0
        """While `reconnect` is used for its speed: a forked case's cost, and the gain so far."""

        restart, fork = RestartExecutor(server), ForkExecutor(server)
        self._snapshot = SnapshotExecutor(fork)
        self._reconnect, self._restart = ReconnectExecutor(server), restart
        self._candidates: list[Executor] = [self._snapshot, fork, self._reconnect, restart]
        kind = server.target.executor
        if kind is not ExecutorKind.AUTO:
            self._candidates = [
                candidate for candidate in self._candidates if candidate.name == kind
            ]
        self._adopt_first()
        if kind is ExecutorKind.RESTART:
            return
        self._agreement = Agreement(restart, seeds)
        self._costs = Costs(server, self._agreement.harmless_cases, by_clock)
        if kind is ExecutorKind.AUTO:
            self._choose()
        else:
            self._check_chosen()

    def _adopt_first(self) -> None:
        first = self._candidates[0]
        self.name, self.keeps_server = first.name, first.keeps_server
        self.forks_server, self.skips_prefix = first.forks_server, first.skips_prefix

    def run(self, case: Case, prefix: int = 0) -> Outcome:
        outcome = self._run(case, prefix)
        if not self.forks_server:
            return outcome
        # A fork has only one thread, so it may be waiting for one that a real server has.
        if outcome.ending is Ending.BLOCKED:
            return self._run_on_new_server(case)
        # A master that is not frozen may give up when one of its workers fails.
        status = self._service.worker_status
        if status not in self._harmless_exits and outcome.verdict is Verdict.OK:
            outcome = self._run_on_new_server(case)
            if not outcome.exit_status:
                self._harmless_exits.add(status)
        return outcome

    def _run_on_new_server(self, case: Case) -> Outcome:
        self.stop()
        return self._restart.run(case)

    def _run(self, case: Case, prefix: int) -> Outcome:
        self._runs += 1
        try:
            if len(self._candidates) > 1 and self._runs % self._recheck_every == 0:
                with self._server.all_edges():
                    self._recheck()
            if len(self._candidates) > 1 and self._candidates[0] is self._snapshot:
                return self._run_on_checked_prefix(case, prefix)
            if self._forking_s:
                return self._run_while_faster(case, prefix)
            return self._candidates[0].run(case, prefix)
        except CannotFork as reason:
            if len(self._candidates) == 1:
                raise self._unusable(reason) from None
            self._reject(str(reason))
            return self._run(case, prefix)

    def stop(self) -> None:
        self._candidates[0].stop()

    def _run_while_faster(self, case: Case, prefix: int) -> Outcome:
        # Before the case, as the caller asks afterwards whether the server has been kept.
        if self._saved_s < 0:
            self._reject("it has turned out slower than forking")
            return self._run(case, prefix)
        outcome, cost_s = self._costs.run(self._reconnect, case, prefix)
        self._saved_s += self._forking_s - cost_s
        return outcome

    def _run_on_checked_prefix(self, case: Case, prefix: int) -> Outcome:
        """The seeds do not cover every prefix, so the first case of each is also run whole."""
        steps = case[:prefix]
        if not self._last_prefix or self._last_prefix[0] != steps:
            if len(self._prefix_agrees) > _MAX_CHECKED_PREFIXES:
                self._prefix_agrees.clear()
            key = hash(steps)
            if key not in self._prefix_agrees:
                whole = self._snapshot.run_whole(case)
                self._prefix_agrees[key] = behaviour(whole) == behaviour(
                    self._snapshot.run(case, prefix)
                )
                return whole
            self._last_prefix = steps, self._prefix_agrees[key]
        if self._last_prefix[1]:
            return self._snapshot.run(case, prefix)
        return self._snapshot.run_whole(case)

    def _objection(self, candidate: Executor) -> str | None:
        """Why it disagrees with `restart`, if it does. Raises CannotFork if it cannot run."""
        objection = self._agreement.objection(candidate)
        if candidate is self._snapshot and not self._snapshot.cases_resumed:
            raise CannotFork(self._snapshot.obstacle)
        if objection and candidate is self._snapshot and self._snapshot.rewinds:
            return self._objection_without_rewinding(objection)
        return objection

    def _objection_without_rewinding(self, objection: str) -> str | None:
        snapshot, agreement = self._snapshot, self._agreement
        snapshot.stop()
        snapshot.rewinds = False
        # One pass first, as the cause is seldom the rewinding, and the full trial is slow.
        if agreement.differences(snapshot).behaviour:
            return objection
        off_if_rewound = agreement.edges_off.get(snapshot.name, math.inf)
        if agreement.objection(snapshot):
            snapshot.rewinds = off_if_rewound <= agreement.edges_off.get(snapshot.name, 0)
            return objection
        # By now more is known of what varies by chance.
        snapshot.rewinds = True
        if lasting := agreement.objection(snapshot):
            snapshot.stop()
            snapshot.rewinds = False
            self._notify(Notice(f"Forking for each case, because with rewinding {lasting}."))
        return None

    def _choose(self) -> None:
        objections = []
        for candidate in self._candidates[:-1]:
            try:
                objection = self._objection(candidate)
            except CannotFork as reason:
                objection = str(reason)
                self._agreement.edges_off.pop(candidate.name, None)
            if objection is None:
                break
            objections.append(objection)
            candidate.stop()
        if not (passed := self._candidates[len(objections)]).forks_server:
            # Take a faster one that differs in no more edges than reconnect, or in next to none.
            off = self._agreement.edges_off
            most = off.get(passed.name, _LOSS_BEFORE_RESTART * self._agreement.edge_count)
            ahead = (e is passed or off.get(e.name, math.inf) <= most for e in self._candidates)
            passed.stop()
            del objections[list(ahead).index(True) :]
        for objection in objections:
            self._reject(objection)
        # A later case finds out anew, if it is the forks that have failed.
        with suppress(CannotFork):
            self._check_fast_path()
            if self.forks_server and self._reconnect in self._candidates:
                self._reconnect_if_faster()

    def _check_fast_path(self) -> None:
        snapshot, cases = self._snapshot, self._agreement.harmless_cases
        if not (self._candidates[0] is snapshot and snapshot.is_fast):
            return
        if objection := fast_path_objection(self._server, snapshot, cases):
            snapshot.is_fast = False
            text = "Making a new connection for each case, because on one that is kept"
            self._notify(Notice(f"{text} {objection}."))

    def _reconnect_if_faster(self) -> None:
        """No other can be: `fork` saves nothing over `snapshot`, nor `restart` over any."""
        forking, reconnect = self._candidates[0], self._reconnect
        if (forking_s := self._costs.case_s(forking)) < _FAST_ENOUGH_S:
            return
        forking.stop()
        try:
            if (gain := forking_s / self._costs.case_s(reconnect)) < _LEAST_GAIN:
                return
            objection = self._agreement.objection(reconnect)
        finally:
            reconnect.stop()
        self._candidates.remove(reconnect)
        if objection:
            text = "Not using the reconnect executor, which is faster, because"
            self._notify(Notice(f"{text} {objection}."))
            return
        if self._agreement.edges_off[reconnect.name] and gain < _LEAST_GAIN_IF_EDGES_DIFFER:
            self._candidates.insert(-1, reconnect)
            return
        self._candidates.insert(0, reconnect)
        self._forking_s, self._saved_s = forking_s, _HEAD_START_CASES * forking_s
        self._adopt_first()
        text = f"Not using the {forking.name} executor, because reconnect plays the seeds"
        advice = f"--executor {forking.name} keeps cases apart better"
        self._notify(Notice(f"{text} {gain:.0f} times as fast. {advice}."))

    def _check_chosen(self) -> None:
        try:
            objection = self._objection(chosen := self._candidates[0])
            # A server that lives on may fall silent through a wedge, which is a finding.
            if objection and chosen.forks_server and self._agreement.is_silenced_by(chosen):
                raise self._unusable(objection)
        except CannotFork as reason:
            raise self._unusable(reason) from None
        if objection:
            text = f"The {self.name} executor disagrees with restart: {objection}."
            self._notify(
                Notice(f"{text} Leave --executor out to get one that agrees.", warning=True)
            )
        else:
            with suppress(CannotFork):
                self._check_fast_path()

    def _unusable(self, reason: CannotFork | str) -> SetupError:
        return SetupError(
            f"The {self.name} executor cannot be used, because {reason}.",
            "Leave --executor out, and the fastest one that works is taken.",
        )

    def _recheck(self) -> None:
        """Compare the running server with the seeds, to find state that has leaked since."""
        found = self._agreement.differences(self._candidates[0])
        key, self._checked_key = self._checked_key, self._adjustments.random_key
        # With other random bytes than at the last check, a seed may rightly fare otherwise.
        is_leak = found.behaviour and key == self._checked_key
        # Edges alone also drift as a parked server's timers fall due, which a new start cures.
        self._failed_rechecks = self._failed_rechecks + 1 if is_leak else 0
        self._snapshot.rewinds &= self._failed_rechecks < _MAX_FAILED_RECHECKS - 1
        if self._failed_rechecks == _MAX_FAILED_RECHECKS:
            self._reject(f"state leaks from case to case: {found.behaviour}")
        if found.behaviour:
            self._choose()
        elif found.edges:
            self.stop()

    def _reject(self, reason: str) -> None:
        candidate = self._candidates.pop(0)
        candidate.stop()
        self._adopt_first()
        self._failed_rechecks, self._forking_s = 0, 0.0
        self._notify(Notice(f"Not using the {candidate.name} executor, because {reason}."))
