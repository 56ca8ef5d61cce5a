"""Running cases for the loop: reporting each fault, and restarting a server that is wedged."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace

from backtalk._campaign.calibrate import Calibrated, shown
from backtalk._campaign.findings.confirm import joined
from backtalk._campaign.findings.faults import FAULTS, describe_wedge
from backtalk._campaign.findings.queue import FindingQueue
from backtalk._model.case import Case
from backtalk._model.errors import SetupError
from backtalk._model.events import Event, Finding, Kind, Notice
from backtalk._model.outcome import (
    RECONNECT_LABEL,
    TRANSFER_LABEL,
    Ending,
    Exchange,
    Outcome,
    Verdict,
)
from backtalk._model.settings.target import ExecutorKind
from backtalk._target.health_probe import Probe, ProbeSchedule, Replies, health_score, probes_from
from backtalk._target.interface import Server
from backtalk._target.local import LocalServer
from backtalk._triage.titles import is_outage, last_request

_TEXTS = {
    Ending.EXITED: (
        "The server exits cleanly after {}. That is no finding, but see whether a client"
        " should be able to stop it."
    ),
    Ending.SILENT: "The server stays silent after {}: no finding.",
    Ending.ASLEEP: "The server sleeps past --timeout after {}: no finding.",
}

_HISTORY_CASES = 2048
# What a finding holds until the search has found the cases that matter.
_SAVED_CASES = 32
_MAX_FAILURES_IN_A_ROW = 20
# A reply that came late, or a slot that is freed late, must not pass for a wedge.
_PROBE_PAUSES_S = (0, 0.1)


class Warnings:
    def __init__(self, calibrated: Calibrated, notify: Callable[[Notice], None]) -> None:
        self._labels = calibrated.labels
        self._notify = notify
        self._said: set[object] = set()
        # A server that serves one client and exits is meant to.
        endings = {outcome.ending for _, outcome in calibrated.played}
        self._usual = endings if endings == {Ending.EXITED} else set()

    def once(self, topic: object, notice: Notice) -> None:
        if topic not in self._said:
            self._said.add(topic)
            self._notify(notice)

    def note(self, outcome: Outcome) -> None:
        ending = outcome.ending
        if ending in _TEXTS and ending not in self._usual and ending not in self._said:
            last, exits = outcome.exchanges[-1], ending is Ending.EXITED
            if not exits and (last.label == TRANSFER_LABEL or not last.sent):
                return
            # An earlier request that is unfinished may have swallowed this one.
            earlier = outcome.exchanges[1:-1]
            if ending is Ending.SILENT and any(e.sent and not e.received for e in earlier):
                return
            request = last_request(outcome, self._labels)
            text = _TEXTS[ending].format(request + f", as in {shown(last.sent)}" * bool(last.sent))
            self.once((ending, request) if exits else ending, Notice(text, warning=exits))


class CannotRecover(Exception):
    """The server cannot be made well again, so the campaign ends."""


class Supervisor:
    def __init__(
        self,
        server: Server,
        calibrated: Calibrated,
        known: Iterable[Finding],
        emit: Callable[[Event], None],
        elapsed_s: Callable[[], float],
    ) -> None:
        self._server = server
        self._calibrated = calibrated
        self._emit = emit
        self._elapsed_s = elapsed_s
        self.executor = server.executor([seed.case for seed in calibrated.seeds], emit)
        self.findings = FindingQueue(server, self.executor, known, calibrated.labels, emit)
        self._probes = probes_from(server.protocol, calibrated.played)
        self._probe_schedule = self._new_probe_schedule()
        self._warnings = Warnings(calibrated, emit)
        self._history: deque[tuple[Case, Outcome]] = deque(maxlen=_HISTORY_CASES)
        self._failures = 0
        self._sampled_faults = {c: o for c, o in calibrated.played if o.verdict in FAULTS}
        """Those of the calibration that have not come again."""

    def _new_probe_schedule(self) -> ProbeSchedule:
        return ProbeSchedule(self.executor.name in (ExecutorKind.FORK, ExecutorKind.SNAPSHOT))

    def begin(self) -> None:
        if not self._server.can_restart:
            # No later run can show again what a seed has done to it.
            for case, outcome in self._calibrated.played:
                self._note(case, outcome)
        self._probes = self._first_probes = list(map(self._repeatable, self._probes))

    def report_sampled_faults(self) -> None:
        """Call once the seeds are loaded. One that failed only at first may do so by chance."""
        for case, outcome in list(self._sampled_faults.items()):
            self._restart()
            self._note(case, outcome)

    def use_random_key(self, key: int) -> None:
        if (
            key == self._server.random_key
            or "fix_randomness" not in self._server.determinism_settings
        ):
            return
        self._server.random_key = key
        self._restart()
        # A request that these random bytes have the server refuse is no sign of a wedge.
        self._probes = [
            probe._replace(
                healthy_score=min(probe.healthy_score, self._health_score(self._play(probe.case)))
            )
            for probe in self._first_probes
        ]

    def _repeatable(self, probe: Probe) -> Probe:
        """Expect no more than a second run gets: a request that creates a thing succeeds once."""
        if probe.logs_in or self._health_score(self._play(probe.case)) >= probe.healthy_score:
            return probe
        self._restart()  # or the seeds may have wedged it
        self._play(probe.case)
        again = self._health_score(self._play(probe.case))
        return probe._replace(healthy_score=min(probe.healthy_score, again)) if again[0] else probe

    def _health_score(self, outcome: Outcome) -> tuple[int, bool]:
        return health_score(self._server.protocol, outcome.exchanges)

    def triage(self, should_stop: Callable[[], bool]) -> None:
        if self.findings.work(should_stop):
            self._history.clear()

    def _restart(self) -> None:
        self.executor.stop()
        self._history.clear()

    def run(self, case: Case, prefix: int = 0, expected: Replies = ()) -> Outcome:
        """A case that met a wedged server could not run, whatever it was told."""
        outcome = self._play(case, prefix)
        if outcome.verdict in FAULTS:
            return outcome
        if self._probe_schedule.is_due_after(outcome, expected) and not self._is_healthy():
            outcome = replace(outcome, verdict=Verdict.COULD_NOT_RUN, output=b"it keeps wedging")
        if outcome.verdict is Verdict.OK:
            self._failures = 0
            self._warnings.note(outcome)
            return outcome
        self._failures += 1
        if self._failures == _MAX_FAILURES_IN_A_ROW:
            raise SetupError(
                f"Cases can no longer be run: {outcome.output.decode()}.",
                "See what `backtalk check` says of this server, then go on with --resume.",
            )
        return outcome

    def may_learn(self, has_new_replies: bool) -> bool:
        """Ask before the last outcome is kept. A server that is forked seldom needs the probe."""
        lives_on = self.executor.name == ExecutorKind.RECONNECT
        return not (lives_on or has_new_replies) or self._is_healthy()

    def _is_healthy(self) -> bool:
        """Probe the server. If it is wedged, report that and restart it."""
        if self.executor.name == ExecutorKind.RESTART:
            return True
        history = list(self._history)
        symptom = self._symptom()
        if symptom is None:
            return True
        if symptom.verdict is Verdict.OK and history:
            self._unwedge(history, symptom)
        elif symptom.verdict not in FAULTS:
            self._restart()
        return False

    def _symptom(self) -> Outcome | None:
        """What the best probe got, unless some probe got its due."""
        outcomes = []
        for pause_s in _PROBE_PAUSES_S:
            if pause_s:
                time.sleep(pause_s)
            for probe in self._probes:
                outcomes.append(outcome := self._play(probe.case))
                if outcome.verdict in FAULTS:
                    return outcome
                if self._health_score(outcome) >= probe.healthy_score:
                    return None
        return outcomes[0]

    def _unwedge(self, history: list[tuple[Case, Outcome]], symptom: Outcome) -> None:
        if isinstance(self._server, LocalServer):  # a rebuild under its feet is no finding
            self._server.require_same_build()
        case, exchanges = _as_one([*history[-_SAVED_CASES:], ((), symptom)])
        fault = describe_wedge(case[:-1], self._probes[0].case, symptom.exchanges)
        finding = self._report(replace(fault, exchanges=exchanges), history)
        self._restart()
        if self._symptom() is not None:
            self._give_up(f"A restart does not cure the server of finding {finding.id}.")
        text = f"The server was wedged (finding {finding.id}). It is restarted whenever it is."
        self._warnings.once(text, Notice(text, warning=True))

    def _play(self, case: Case, prefix: int = 0) -> Outcome:
        outcome = self.executor.run(case, prefix)
        if is_outage(outcome) and not outcome.steps_run and self._history:
            # It was down before this case began, which therefore has yet to run.
            last, its_outcome = self._history.pop()
            self._note(last, replace(outcome, exchanges=its_outcome.exchanges))
            outcome = self.executor.run(case, prefix)
        self._note(case, outcome)
        return outcome

    def _note(self, case: Case, outcome: Outcome) -> None:
        if outcome.verdict is Verdict.COULD_NOT_RUN:
            return
        # Without the coverage, which would take megabytes.
        self._history.append((case, Outcome(outcome.verdict, outcome.exchanges)))
        if outcome.verdict is Verdict.OK:
            return
        self._sampled_faults.pop(case, None)
        fault, history = self.findings.describe(outcome, case), list(self._history)
        if is_outage(outcome):
            saved, exchanges = _as_one(history[-_SAVED_CASES:])
            probe = self._probes[0].case
            fault = replace(fault, case=saved, exchanges=exchanges, probe=probe)
        elif not self._server.can_restart:  # it cannot be confirmed, and the reply is proof enough
            fault = replace(fault, reproduced=1, attempts=1)
        self._report(
            fault, history if self.executor.name == ExecutorKind.RECONNECT else history[-1:]
        )

    def _report(self, fault: Finding, history: list[tuple[Case, Outcome]]) -> Finding:
        self._history.clear()
        self._probe_schedule = self._new_probe_schedule()
        cases = [case[: outcome.steps_run] for case, outcome in history]
        finding = self.findings.report(replace(fault, found_s=self._elapsed_s()), cases)
        # After a reply that --fail-on-state names, the server is still up.
        if not self._server.can_restart and fault.kind != Kind.STATE:
            self._give_up(
                f"Finding {finding.id} ({finding.title}) holds the last cases. With"
                " --restart-command, backtalk would find those that matter, and go on."
            )
        return finding

    def _give_up(self, reason: str) -> None:
        text = f"{reason} The campaign stops here: bring the server back, then use --resume."
        self._emit(Notice(text, warning=True))
        raise CannotRecover


def _as_one(history: list[tuple[Case, Outcome]]) -> tuple[Case, tuple[Exchange, ...]]:
    exchanges: list[Exchange] = []
    for _, outcome in history:
        greeting, *rest = outcome.exchanges
        exchanges += [greeting._replace(label=RECONNECT_LABEL) if exchanges else greeting, *rest]
    return joined([case[: outcome.steps_run] for case, outcome in history]), tuple(exchanges)
