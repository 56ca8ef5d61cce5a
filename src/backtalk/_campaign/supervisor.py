"""Running cases for the loop: collecting faults, and restarting a server that is wedged."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from backtalk._campaign.calibrate import Calibrated, shown
from backtalk._campaign.findings.faults import FAULTS, Fault, History
from backtalk._campaign.one_way import confirm_one_way
from backtalk._model.case import Case
from backtalk._model.connections import ends_half_closed
from backtalk._model.errors import SetupError
from backtalk._model.events import Finding, Kind, Notice
from backtalk._model.outcome import (
    CONNECTION_LABELS,
    TRANSFER_LABEL,
    Ending,
    Outcome,
    Verdict,
)
from backtalk._target.health_probe import (
    Probe,
    ProbeSchedule,
    Replies,
    health_score,
    probes_from,
    replies_of,
)
from backtalk._target.interface import Server
from backtalk._target.wedges import is_wedge
from backtalk._triage.titles import is_outage, last_request, listed_states

_ENDING_NOTICES = {
    Ending.EXITED: (
        "The server exits cleanly after {}. That is no finding, but see whether a client"
        " should be able to stop it."
    ),
    Ending.SILENT: "The server stays silent after {}. That is no finding.",
    Ending.ASLEEP: "The server sleeps past --timeout after {}. That is no finding.",
}

_HISTORY_CASES = 2048
_MAX_FAILURES_IN_A_ROW = 20
# A reply that came late, or a slot that is freed late, must not pass for a wedge.
_PROBE_PAUSES_S = (0, 0.1)
# A probe costs a snapshot, and the next case another. So probes take about a twentieth of the time.
_PAUSE_PER_PROBE = 40


class _Notices:
    """Tells the user, once each, of behaviour that is odd but is no finding."""

    def __init__(self, calibrated: Calibrated, notify: Callable[[Notice], None]) -> None:
        self._labels = calibrated.labels
        self._notify = notify
        self._said: set[object] = set()
        self._half_closes = all(ends_half_closed(case) for case, _ in calibrated.played)
        # A server that serves one client and exits is meant to.
        endings = {outcome.ending for _, outcome in calibrated.played}
        self._usual = endings if endings == {Ending.EXITED} else set()
        if calibrated.is_one_way:
            self._usual.add(Ending.SILENT)

    def once(self, topic: object, notice: Notice) -> None:
        if topic not in self._said:
            self._said.add(topic)
            self._notify(notice)

    def note(self, outcome: Outcome) -> None:
        ending = outcome.ending
        if ending in _ENDING_NOTICES and ending not in self._usual and ending not in self._said:
            last, exits = outcome.exchanges[-1], ending is Ending.EXITED
            if not exits and (last.label == TRANSFER_LABEL or not last.sent):
                return
            # A server may serve only one client, or one at a time.
            if any(e.label in CONNECTION_LABELS for e in ([last] if exits else outcome.exchanges)):
                return
            if ending is Ending.SILENT and self._half_closes:
                return
            # An earlier request that is unfinished may have swallowed this one.
            earlier = outcome.exchanges[1:-1]
            if ending is Ending.SILENT and any(e.sent and not e.received for e in earlier):
                return
            request = last_request(outcome, self._labels)
            example = f", as in {shown(last.sent)}" if last.sent else ""
            text = _ENDING_NOTICES[ending].format(request + example)
            self.once((ending, request) if exits else ending, Notice(text, warning=exits))


class CannotRecover(Exception):
    """The server cannot be brought back, so the campaign ends."""


class Supervisor:
    """Runs cases, and probes the server's health between them.

    It makes no findings. Each fault goes into `faults`. The loop takes it from there before the
    next mutant, and calls `recover` with the finding that it became.
    """

    def __init__(
        self,
        server: Server,
        calibrated: Calibrated,
        notify: Callable[[Notice], None],
        by_clock: bool = False,
    ) -> None:
        self._server = server
        self._calibrated = calibrated
        self._notify = notify
        self.executor = server.executor(calibrated.seeds, notify, by_clock)
        if calibrated.is_one_way:
            notify(confirm_one_way(server, self.executor, calibrated.played))
        self.faults: deque[Fault] = deque()
        self._probes = self._first_probes = probes_from(server.protocol, calibrated.played)
        self._probe_schedule = ProbeSchedule(self.executor.forks_server)
        self._by_clock, self._next_probe = by_clock, 0.0
        self._notices = _Notices(calibrated, notify)
        self._history: deque[tuple[Case, Outcome]] = deque(maxlen=_HISTORY_CASES)
        self._failures = 0
        self._calibration_faults = {c: o for c, o in calibrated.played if o.verdict in FAULTS}
        """Those that have not come again since."""

    def adopt_calibration(self) -> None:
        """A server that cannot be restarted still bears what the calibration did to it."""
        if not self._server.can_restart:
            for case, outcome in self._calibrated.played:
                self._record(case, outcome)

    def tune_probes(self) -> None:
        self._probes = self._first_probes = list(map(self._repeatable, self._probes))

    def collect_calibration_faults(self) -> None:
        """Call once the seeds are loaded. A seed that failed only at first may fail by chance."""
        for case, outcome in list(self._calibration_faults.items()):
            self.restart()
            self._record(case, outcome)

    def use_random_key(self, key: int) -> None:
        server = self._server
        if key == server.random_key or "fix_randomness" not in server.determinism_settings:
            return
        server.random_key = key
        self.restart()
        # If the new random bytes make the server refuse a probe, that is no sign of a wedge.
        self._probes = self._as_they_fare(self._first_probes)

    def _repeatable(self, probe: Probe) -> Probe:
        """Expect no more than a second run gets: a request that creates a thing succeeds once."""
        if probe.logs_in or self._score(probe) >= probe.healthy_score or self._is_down:
            return probe
        self.restart()  # the seeds may have wedged the server
        self._play(probe.case)
        second = self._play(probe.case)
        lowered = self._lowered(probe, second)
        if lowered is probe or lowered.healthy_score[0] or not self._is_wedge(probe, second):
            return lowered
        return probe

    def _lowered(self, probe: Probe, now: Outcome) -> Probe:
        if (score := health_score(self._server.protocol, now.exchanges)) >= probe.healthy_score:
            return probe
        return probe._replace(healthy_replies=replies_of(now.exchanges), healthy_score=score)

    def _as_they_fare(self, probes: list[Probe]) -> list[Probe]:
        return [self._lowered(each, self._play(each.case)) for each in probes]

    def _score(self, probe: Probe) -> tuple[int, bool]:
        return health_score(self._server.protocol, self._play(probe.case).exchanges)

    def restart(self) -> None:
        """The next case gets a fresh server."""
        self.executor.stop()
        self._history.clear()

    def run(self, case: Case, prefix: int = 0, expected: Replies = ()) -> Outcome:
        """A case that met a wedged server counts as not run, whatever replies it got."""
        outcome = self._play(case, prefix)
        if outcome.verdict in FAULTS:
            return outcome
        if (
            self._probe_schedule.is_due_after(outcome, expected)
            and not self._passes_routine_probe()
        ):
            outcome = replace(outcome, verdict=Verdict.COULD_NOT_RUN, output=b"it keeps wedging")
        if outcome.verdict is Verdict.OK:
            self._failures = 0
            self._notices.note(outcome)
            return outcome
        self._failures += 1
        if self._failures == _MAX_FAILURES_IN_A_ROW:
            raise SetupError(
                f"Cases can no longer be run: {outcome.output.decode()}.",
                "See what `backtalk check` says of this server, then go on with --resume.",
            )
        return outcome

    def _passes_routine_probe(self) -> bool:
        """A fork can hardly be wedged, so a run that need not repeat spaces its probes by cost."""
        if not (self._by_clock and self.executor.skips_prefix):
            return self._is_healthy()
        if (began := time.monotonic()) < self._next_probe:
            return True
        if is_healthy := self._is_healthy():
            self._next_probe = began + _PAUSE_PER_PROBE * (time.monotonic() - began)
        return is_healthy

    def may_learn(self, has_new_replies: bool) -> bool:
        """Whether the last outcome may be kept. That of a wedged server may not."""
        return not (self.executor.keeps_server or has_new_replies) or self._is_healthy()

    def recover(self, finding: Finding) -> None:
        """Make sure that cases can run after this finding. Raises CannotRecover otherwise."""
        if not self._server.can_restart:
            # After a reply that --fail-on-state names, the server is still up.
            if finding.kind != Kind.STATE:
                self._give_up(
                    f"Finding {finding.id} ({finding.title}) holds the last cases. With"
                    " --restart-command, backtalk would find those that matter, and go on."
                )
        elif finding.kind == Kind.WEDGE:
            if self._symptom() is not None:
                self._give_up(f"A restart does not cure the server of finding {finding.id}.")
            text = f"The server was wedged (finding {finding.id}). It is restarted whenever it is."
            self._notices.once(text, Notice(text, warning=True))

    def _give_up(self, reason: str) -> None:
        text = f"{reason} The campaign stops here: bring the server back, then use --resume."
        self._notify(Notice(text, warning=True))
        raise CannotRecover

    @property
    def _is_down(self) -> bool:
        """Then no probe is played: a restart can take long, and the fault is not yet stored."""
        return bool(self.faults) and is_outage(self.faults[-1].outcome)

    def _is_healthy(self) -> bool:
        """Probe the server. One that fails is restarted, and is a fault if it is wedged."""
        if not (self.executor.keeps_server or self.executor.forks_server):
            return True
        if self._is_down:
            return False
        history = list(self._history)
        symptom = self._symptom()
        if symptom is None:
            return True
        if symptom.verdict is Verdict.OK and history:
            if self._server.process:  # a server that was rebuilt meanwhile is no finding
                self._server.process.build.check()
            if not self._is_wedge(self._probes[0], symptom):
                if not self._is_down:
                    self._undo_change(symptom)
                return False
            self._add_fault((), symptom, history)
        if symptom.verdict not in FAULTS:
            self.restart()
        return False

    def _is_wedge(self, probe: Probe, symptom: Outcome) -> bool:
        return is_wedge(
            self._server.protocol,
            probe.case,
            probe.healthy_replies,
            symptom.exchanges,
            lambda case: self._play(case).exchanges,
        )

    def _undo_change(self, symptom: Outcome) -> None:
        """Cases have changed what the seeds rely on, such as a password or a sequence number."""
        change = (
            f"After some cases, a seed's start gets {listed_states(symptom.path)}. The server"
            " still works, so that is no finding."
        )
        self.restart()
        if self._server.can_restart and (self._symptom() is None or self._is_down):
            self._notices.once("changed", Notice(f"{change} It is restarted whenever it is so."))
        elif self._probes[0].logs_in:
            raise SetupError(
                f"{change} But the seeds can no longer log in.",
                "Put the account back as it was, then go on with --resume. A --restart-command"
                " that does so would keep the campaign going.",
            )
        else:
            self._probes = self._first_probes = self._as_they_fare(self._probes)
            text = f"{change} It stays so, and the campaign may now reach less."
            self._notices.once("stays changed", Notice(text, warning=True))

    def _symptom(self) -> Outcome | None:
        """What the best probe got. None if any probe got the replies of a healthy server."""
        outcomes = []
        for pause_s in _PROBE_PAUSES_S:
            if pause_s:
                time.sleep(pause_s)
            for probe in self._probes:
                outcomes.append(outcome := self._play(probe.case))
                if outcome.verdict in FAULTS or self._is_down:
                    return outcome
                if health_score(self._server.protocol, outcome.exchanges) >= probe.healthy_score:
                    return None
        return outcomes[0]

    def _play(self, case: Case, prefix: int = 0) -> Outcome:
        outcome = self.executor.run(case, prefix)
        if is_outage(outcome) and not outcome.steps_run and self._history:
            # The server was down before this case began, so the case before it is to blame.
            case, earlier = self._history.pop()
            self._record(case, replace(outcome, exchanges=earlier.exchanges))
            return Outcome(Verdict.COULD_NOT_RUN, [], output=b"the server keeps going down")
        if outcome.verdict in FAULTS and (harmless := self._without_commands(case, outcome)):
            return harmless
        self._record(case, outcome)
        return outcome

    def _without_commands(self, case: Case, outcome: Outcome) -> Outcome | None:
        """The case's outcome if its fault is a command's own, as when `yes` never ends."""
        protocol, process = self._server.protocol, self._server.process
        if not protocol.has_commands(outcome.exchanges):
            return None
        # The server's own crash may well depend on what a command prints, or on how it ends.
        frames = outcome.crash.frames if outcome.crash else ()
        if process and any(each.module in process.programs for each in frames):
            return None
        self.restart()
        trial = self.executor.run(protocol.without_commands(case))
        has_shell = any(protocol.shell_sign in each.received for each in trial.exchanges)
        if trial.verdict is not Verdict.OK or not has_shell:
            return None
        self._calibration_faults.pop(case, None)
        text = "A command that the server ran for a case has failed or hung. That is no finding."
        self._notices.once(text, Notice(text))
        return replace(trial, features=b"")  # so that the case is not kept

    def _record(self, case: Case, outcome: Outcome) -> None:
        if outcome.verdict is Verdict.COULD_NOT_RUN:
            return
        # Without the coverage, which would take megabytes.
        self._history.append((case, Outcome(outcome.verdict, outcome.exchanges)))
        if outcome.verdict is not Verdict.OK:
            self._calibration_faults.pop(case, None)
            history = list(self._history)
            self._add_fault(case, outcome, history if self.executor.keeps_server else history[-1:])

    def _add_fault(self, case: Case, outcome: Outcome, history: History) -> None:
        self.faults.append(
            Fault(case, outcome, history, self._probes[0].case, self._server.random_key)
        )
        self._history.clear()
        self._probe_schedule = ProbeSchedule(self.executor.forks_server)
