"""Playing findings, and the corpus, on a fresh server."""

import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property

from backtalk._campaign.findings.confirm import REAL_BYTES, Confirmer
from backtalk._campaign.findings.faults import FAULTS, Retester, describe_all
from backtalk._campaign.findings.verify_fix import (
    FEWEST_TRIES,
    doubt_about,
    lacking_sanitizer,
    may_go_unanswered,
    tries_for,
    unchanged_error,
)
from backtalk._campaign.job import Link
from backtalk._campaign.one_way import is_still_one_way
from backtalk._campaign.random_streams import drawing_from
from backtalk._model.case import Case
from backtalk._model.errors import SetupError
from backtalk._model.events import Entry, Finding, Kind
from backtalk._model.outcome import Ending, Outcome, Verdict
from backtalk._target.executors.gdb import held_at_fault
from backtalk._target.executors.restart import could_not_run
from backtalk._target.health_probe import Replies
from backtalk._target.interface import Server
from backtalk._target.local import PRELOADED
from backtalk._target.server.process import ServerLost, Start
from backtalk._triage.grouping import is_ignored, is_same_in_any_build
from backtalk._triage.titles import MUTATED_REQUEST, is_outage, wedge_title


class FixStatus(StrEnum):
    """The worst first."""

    FAILS = "still fails"
    FAILS_OTHERWISE = "fails otherwise"
    CANNOT_TELL = "cannot tell"
    UNCONFIRMED = "unconfirmed"
    """It does not fail, and never did on a fresh server."""
    FIXED = "fixed"


@dataclass(frozen=True)
class Replayed:
    standing: FixStatus
    outcome: Outcome
    fault: Finding | None = None
    doubt: str = ""
    """Why it cannot be told."""
    tries: int = 0
    """Over all of the finding's cases."""

    @property
    def exit_status(self) -> int:
        return 1 if self.fault else 2 if self.doubt else 0


@dataclass(frozen=True)
class ReplayJob:
    finding: Finding
    silent_seeds: Sequence[Entry] = ()
    """Some seeds, if the campaign's server answered none."""

    def run(self, server: Server, link: Link) -> Replayed:
        return _Player(server, self.silent_seeds).replay(self.finding)


class _Player:
    def __init__(self, server: Server, silent_seeds: Sequence[Entry]) -> None:
        self._server, self._silent_seeds = server, silent_seeds

    @cached_property
    def is_one_way(self) -> bool:
        """Raises SetupError for a server that is silent only because it reads nothing."""
        return is_still_one_way(self._server, self._silent_seeds)

    @cached_property
    def _instrumentation(self) -> frozenset[str]:
        return self._server.instrumentation()

    def replay(self, finding: Finding) -> Replayed:
        # It is known to outlive its clients, even if the bug is that an empty one ends it.
        if finding.kind == Kind.EXIT and self._server.process:
            self._server.process.service.goes_on = True
        results = []
        for each in (finding, *finding.variants):
            with (
                self._server.learning(self._server.target.timeout_s),
                drawing_from(self._server, each.random_key),
            ):
                results.append(self._replay_case(each))
            if results[-1].standing is FixStatus.FAILS:
                break
        worst = min(results, key=lambda each: list(FixStatus).index(each.standing))
        return replace(worst, tries=sum(each.tries for each in results))

    def _replay_case(self, finding: Finding) -> Replayed:
        server = self._server
        if finding.probe is not None:  # to learn what a living server answers
            answers = server.play(finding.probe).exchanges
            if not server.can_restart and wedge_title(answers) == finding.title:
                raise SetupError(
                    "The server is still wedged, so playing the finding would show nothing.",
                    "Restart it first.",
                )
        labels = set[str]() if finding.title.endswith(MUTATED_REQUEST) else None
        settings, shown = self._settings_for_tries(finding), None
        retesters = {e: Retester(server, finding, e, labels, any_build=True) for e in {*settings}}
        for tries, keeping in enumerate(settings, 1):
            run = retesters[keeping].run(finding.case)
            outcome = run.outcome
            if run.fault:
                fault, is_same = _marked(server, run.fault), run.is_same or is_outage(outcome)
                if not is_same or (outcome.crash and not outcome.crash.frames):
                    fault = telling_fault(server, outcome, finding.case, keeping)
                    is_same = is_same_in_any_build(fault, finding)
                if is_same:
                    return Replayed(FixStatus.FAILS, outcome, fault, tries=tries)
                if not fault.ignored:
                    return Replayed(FixStatus.FAILS_OTHERWISE, outcome, fault, tries=tries)
            _require_played(finding.case, any(each.states for each in finding.exchanges), outcome)
            # One try that reaches the faulty request will do, as reaching it may be by chance.
            if not shown or shown[1]:
                shown = outcome, self._doubt(finding, outcome)
            if shown[1] and tries == FEWEST_TRIES:
                break
        assert shown
        outcome, doubt = shown
        if finding.attempts and not finding.reproduced:
            return Replayed(FixStatus.UNCONFIRMED, outcome, tries=tries)
        standing = FixStatus.CANNOT_TELL if doubt else FixStatus.FIXED
        return Replayed(standing, outcome, doubt=doubt, tries=tries)

    def _settings_for_tries(self, finding: Finding) -> list[frozenset[str]]:
        """The determinism settings of each try. A rare fault first gets its own random bytes."""
        determinism_settings = self._server.determinism_settings
        first = needs = determinism_settings.intersection(finding.needs)
        if (
            "fix_randomness" in determinism_settings - needs
            and not 0 < finding.reproduced == finding.attempts
        ):
            first = needs | REAL_BYTES
        return [first, *[needs - {"fix_randomness"}] * (tries_for(finding) - 1)]

    def _doubt(self, finding: Finding, outcome: Outcome) -> str:
        if not (finding.attempts or finding.stands or finding.ignored):
            return "it has never been tried on a fresh server of the build that showed it"
        protocol, transport = self._server.protocol, self._server.address.transport
        # Without our library in every process, a child could have crashed unseen.
        sees_all = PRELOADED in self._instrumentation
        is_usual = self.is_one_way and outcome.ending is Ending.SILENT
        may_drop = sees_all and (is_usual or may_go_unanswered(protocol, transport, outcome))
        return (
            lacking_sanitizer(finding, self._instrumentation)
            or doubt_about(finding, outcome, may_drop)
            or unchanged_error(finding, outcome, protocol)
        )


def telling_fault(server: Server, outcome: Outcome, case: Case, keeping: Set[str]) -> Finding:
    """The first of an outcome's faults that is not ignored, if there is one."""
    traced = server.trace(case, keeping) if outcome.crash and not outcome.crash.frames else ()
    faults = [_marked(server, each) for each in describe_all(outcome, case, traced=traced)]
    return min(faults, key=lambda each: each.ignored)


def _marked(server: Server, fault: Finding) -> Finding:
    return replace(fault, ignored=is_ignored(fault.title, server.target.ignore))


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


@dataclass(frozen=True)
class Regression:
    findings: list[tuple[Finding, Replayed]]
    cases_played: int
    failing_cases: list[tuple[Entry, Finding]]
    doubt: str = ""
    """Why it shows nothing that the other cases pass."""

    @property
    def exit_status(self) -> int:
        faults = [replayed.fault for _, replayed in self.findings]
        faults += [fault for _, fault in self.failing_cases]
        if any(fault and not fault.ignored for fault in faults):
            return 1
        doubts = [replayed.doubt for finding, replayed in self.findings if not finding.ignored]
        return 2 if self.doubt or any(doubts) else 0


@dataclass(frozen=True)
class RegressionJob:
    findings: list[Finding]
    corpus: list[Entry]
    replies: Mapping[int, Replies] = field(default_factory=dict)
    """What the user's seeds got in the campaign, by id."""
    silent_seeds: Sequence[Entry] = ()

    def run(self, server: Server, link: Link) -> Regression:
        player, failing, played = _Player(server, self.silent_seeds), [], []
        replays = [(each, player.replay(each)) for each in self.findings]
        is_invented: dict[str, bool] = {}
        for entry in self.corpus:
            with (
                server.learning(server.target.timeout_s),
                drawing_from(server, entry.random_key),
            ):
                outcome = server.play(entry.case)
                if outcome.verdict in FAULTS:
                    fault = telling_fault(server, outcome, entry.case, server.determinism_settings)
                    if fault.title not in is_invented:
                        is_invented[fault.title] = Confirmer(server).is_invented(fault)
                    if not is_invented[fault.title]:
                        failing.append((entry, fault))
            if outcome.verdict is Verdict.COULD_NOT_RUN:
                _require_played(entry.case, False, outcome)
            if then := self.replies.get(entry.id):
                played.append((then, outcome))
        doubt = ""
        is_one_way = self.corpus and not failing and player.is_one_way
        if not is_one_way and all_fare_worse(server, played):
            doubt = "every seed gets fewer requests accepted than in the campaign"
        return Regression(replays, len(self.corpus), failing, doubt)


def all_fare_worse(server: Server, seeds: Sequence[tuple[Replies, Outcome]]) -> bool:
    """Whether each seed gets fewer requests accepted than it did, of those that got any."""
    fares_worse = [
        # A seed that failed in the campaign has replies only up to its fault.
        _accepted(server, [each.states for each in now.exchanges[: len(then)]]) < before
        for then, now in seeds
        if (before := _accepted(server, then))
    ]
    return bool(fares_worse) and all(fares_worse)


def _accepted(server: Server, replies: Replies) -> int:
    return sum(any(map(server.protocol.accepts, states)) for states in replies[1:])


@dataclass(frozen=True)
class DebugJob:
    """Hands the server to gdb at its fault. The result says whether there was one."""

    finding: Finding
    streams: tuple[int, int]

    def run(self, server: Server, link: Link) -> bool:
        finding, process = self.finding, server.process
        assert process, "--gdb is refused with --connect"
        start = Start(untouched=True, keeping=frozenset(finding.needs))
        commands = ["backtrace 32"]
        # An abort stops deep in the C library.
        if finding.stack and re.fullmatch(r"[\w:]+", name := finding.stack[0].function):
            commands.append(f"frame function {name}")
        options = [word for each in commands for word in ("-ex", each)]
        process.adjustments.random_key = finding.random_key
        is_steady = 0 < finding.attempts == finding.reproduced
        for _ in range(1 if is_steady else tries_for(finding)):
            try:
                with held_at_fault(process, start, finding.case, options, self.streams) as session:
                    session.run()
            except ServerLost as reason:
                _require_played(finding.case, False, could_not_run(reason))
            if session.held:
                return True
        return False
