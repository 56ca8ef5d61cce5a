"""Turning faults into findings, one for each bug, within a share of the campaign's time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import replace
from time import monotonic

from backtalk._campaign.findings.confirm import INVENTED, Confirmer
from backtalk._campaign.findings.faults import (
    Fault,
    Retester,
    conversations,
    describe,
    describe_all,
    describe_from_outside,
    steps_played,
)
from backtalk._campaign.findings.minimize import Minimizer, with_fewer_steps
from backtalk._campaign.random_streams import drawing_from
from backtalk._model.case import Case
from backtalk._model.events import Event, Finding, Kind, Notice, Phase
from backtalk._model.outcome import Outcome, Verdict
from backtalk._model.roles import Executor
from backtalk._model.settings.workers import Command
from backtalk._model.worker_messages import FIRST_PROVISIONAL_ID, FindingAssignment
from backtalk._target.interface import Server
from backtalk._triage.frames import Stack
from backtalk._triage.grouping import (
    Route,
    adds_variety,
    find_same_bug,
    fingerprint_of,
    is_ignored,
    is_same_in_any_build,
    may_have_moved,
    route_of,
    with_variants,
)
from backtalk._triage.titles import is_outage, last_request

# Another case of the same bug may reproduce where the first did not.
_CASES_TO_TRY = 5
_SHARE, _HEAD_START_S = 0.2, 5.0
# A campaign's first seconds find the most, so shrinking gets few of them.
_HEAD_START_TO_SHRINK_S = 1.0
_LONGEST_SHRINKING_S = 30.0
# Fuzzing goes on between slices of shrinking. Each slice costs a restart of the fuzzed server.
_SLICE_S = 2.0
# The time for triage after a run's limit: a share of --time, within these bounds.
_SHARE_AT_THE_END, _LEAST_AT_THE_END_S, _MOST_AT_THE_END_S = 0.1, 10.0, 60.0
# Each try at a hang takes the whole timeout, so shrinking one always takes all that it may.
_SHARE_FOR_HANGS = 0.05
_VARIANTS_TO_TRY = 12
_TRIES_TO_RELOCATE = 5
# Of triage's time, so that variants never keep a new finding waiting.
_SHARE_FOR_VARIANTS = 0.5


class FindingQueue:
    def __init__(
        self,
        server: Server,
        executor: Executor,
        known: Iterable[Finding],
        labels: Set[str],
        emit: Callable[[Event], None],
    ) -> None:
        self._server = server
        self._executor = executor
        self._labels = labels
        self._emit = emit
        self._confirmer = Confirmer(server, labels)
        self._by_id = {finding.id: finding for finding in known}
        self._last_id = max(self._by_id, default=0)
        self._from_earlier_runs = set(self._by_id)
        """Those whose lines may be out of date, as the source may have been edited since."""
        self._build: Command = ()
        self._unassigned: dict[int, Sequence[Case]] = {}
        """The history of each fault that another worker may have met first."""
        self._hit_again: set[int] = set()
        self._to_confirm: deque[tuple[Finding, Sequence[Case]]] = deque()
        self._to_minimize: deque[int] = deque()
        self._minimizer: Minimizer | None = None
        """That of the first finding in `_to_minimize`, once it has begun."""
        self._hangs_put_off: deque[int] = deque()
        self._hangs_begun = 0
        self._variants: deque[tuple[Finding, Sequence[Case]]] = deque()
        self._routes_tried: dict[int, set[Route]] = {}
        self._traced: dict[object, tuple[int, Stack]] = {}
        self._started, self._spent_s = monotonic(), 0.0
        self._finish_by: float | None = None
        for finding in list(self._by_id.values()):
            self._resume(finding)
        self.confirmed_count = 0
        """Of the findings that count, since this run began."""

    def __len__(self) -> int:
        return len(self._by_id)

    @property
    def any_stands(self) -> bool:
        return any(each.stands for each in self._by_id.values())

    @property
    def has_work(self) -> bool:
        return bool(self._to_confirm or self._to_minimize or self._hangs_put_off or self._variants)

    def share(self, build: Command) -> None:
        """From now on the coordinator assigns each new fault, so only one worker triages it."""
        self._last_id, self._build = FIRST_PROVISIONAL_ID, build

    @property
    def _is_shared(self) -> bool:
        return self._last_id >= FIRST_PROVISIONAL_ID

    @property
    def awaits_assignments(self) -> bool:
        return bool(self._unassigned)

    def take_assignment(self, assignment: FindingAssignment) -> Finding:
        """Returns the finding as it is now known here."""
        provisional_id, finding, is_mine = assignment
        history = self._unassigned.pop(provisional_id, None)
        fault = None if history is None else self._by_id.pop(provisional_id)
        known = self._by_id.get(finding.id)
        if known:
            later = max(finding, known, key=lambda each: each.triage_stage)
            finding = with_variants(later, (*known.variants, *finding.variants))
        self._by_id[finding.id] = finding
        # A variant that was queued meanwhile still has the provisional id.
        self._variants = deque(
            (replace(variant, id=finding.id) if variant.id == provisional_id else variant, cases)
            for variant, cases in self._variants
        )
        if is_mine:
            self._queue(finding, history or conversations(finding.case))
        elif fault and history:
            self._try_again(finding, fault, history)
        return finding

    def _resume(self, finding: Finding) -> None:
        """Queue what an interrupted run left undone."""
        if self._ignores(finding) != finding.ignored:
            self._keep(finding := replace(finding, ignored=not finding.ignored))
        self._queue(finding, conversations(finding.case))

    def _ignores(self, finding: Finding) -> bool:
        return is_ignored(finding.title, self._server.target.ignore)

    def _queue(self, finding: Finding, history: Sequence[Case]) -> None:
        if finding.ignored or finding.build != self._build:
            return
        if not finding.attempts and self._server.can_restart:
            self._to_confirm.append((finding, history))
        elif finding.stands and finding.reproducer is None:
            is_hang = finding.kind == Kind.HANG
            (self._hangs_put_off if is_hang else self._to_minimize).append(finding.id)

    def add(self, fault: Fault, found_s: float) -> Finding:
        """Name the fault, and store it as a new finding or count it towards a known one."""
        with drawing_from(self._server, fault.random_key):
            if fault.outcome.verdict is Verdict.OK or is_outage(fault.outcome):
                described = describe_from_outside(fault, self._labels)
            else:
                described = self._describe(fault.outcome, fault.case)
                if not self._server.can_restart:  # it cannot be confirmed, and the reply is proof
                    described = replace(described, reproduced=1, attempts=1)
            return self._report(replace(described, found_s=found_s), steps_played(fault.history))

    def _describe(self, outcome: Outcome, case: Case) -> Finding:
        """A crash that left no stack is run again under gdb, unless one like it lately was."""
        if not outcome.crash or outcome.crash.frames:
            # A new fault goes first, or a race that comes in every case would hide the others.
            faults = describe_all(outcome, case, self._labels)
            return next((each for each in faults if not self._known_as(each)), faults[0])
        likeness = outcome.crash.signal, last_request(outcome, self._labels), *outcome.path[-1:]
        count, stack = self._traced.get(likeness, (0, ()))
        if not count or (count.bit_count() == 1 and self._has_time()):
            with self._timed():
                stack = self._server.trace(case, self._server.determinism_settings) or stack
        self._traced[likeness] = count + 1, stack
        return describe(outcome, case, self._labels, stack)

    def _report(self, fault: Finding, history: Sequence[Case]) -> Finding:
        """`history` is all that the server had been sent, up to and with the case that failed."""
        fault = replace(fault, build=self._build, random_key=self._server.random_key)
        # With no restart there is no telling whether two deaths are one, so each keeps its cases.
        is_death = not self._server.can_restart and fault.kind != Kind.STATE
        if not (is_death or self._known_as(fault)):
            self._relocate_near(fault)
        if not (known := self._known_as(fault)) or is_death:
            self._last_id += 1
            # Stored before it is confirmed, which takes time in which the campaign may be killed.
            new = self._keep(replace(fault, id=self._last_id, ignored=self._ignores(fault)))
            if self._is_shared:
                self._unassigned[new.id] = history
            else:
                self.confirmed_count += new.stands
                self._queue(new, history)
            return new
        known = self._by_id[known.id] = replace(known, hits=known.hits + 1)
        self._hit_again.add(known.id)
        self._try_again(known, fault, history)
        return known

    def _relocate_near(self, fault: Finding) -> None:
        """Play the earlier runs' findings in the fault's function, to learn where they are now."""
        for id in sorted(self._from_earlier_runs):
            known = self._by_id[id]
            if known.build == self._build and may_have_moved(known, fault):
                self._from_earlier_runs.remove(id)
                if now := self._in_this_build(known):
                    self._keep(
                        replace(
                            known,
                            title=now.title,
                            stack=now.stack,
                            origin=now.origin,
                            output=now.output,
                        )
                    )

    def _in_this_build(self, known: Finding) -> Finding | None:
        keeping = self._server.determinism_settings
        retester = Retester(self._server, known, keeping, self._labels, any_build=True)
        with self._timed(), drawing_from(self._server, known.random_key):
            runs = (retester.run(known.case) for _ in range(_TRIES_TO_RELOCATE))
            run = next((each for each in runs if each.is_same), None)
        if not (run and run.fault):
            return None
        fault = run.fault if run.fault.stack else self._describe(run.outcome, known.case)
        return fault if fault.stack and is_same_in_any_build(fault, known) else None

    def _try_again(self, known: Finding, fault: Finding, history: Sequence[Case]) -> None:
        if not self._server.can_restart:
            return
        is_queued = self._is_shared and not known.attempts
        if not (known.reproduced or known.ignored or is_queued) and known.hits <= _CASES_TO_TRY:
            self._to_confirm.append((replace(fault, id=known.id), history))
        else:
            self._offer_variant(known, fault, history)

    def _offer_variant(self, known: Finding, fault: Finding, history: Sequence[Case]) -> None:
        # Faults that only a probe shows all look alike, so they have no variants.
        if known.ignored or known.probe is not None or known.build != self._build:
            return
        route, tried = route_of(fault), self._routes_tried.setdefault(known.id, set())
        if route not in tried and len(tried) < _VARIANTS_TO_TRY and adds_variety(known, fault):
            tried.add(route)
            self._variants.append((replace(fault, id=known.id), history))

    def _known_as(self, fault: Finding) -> Finding | None:
        return find_same_bug(self._by_id.values(), fault)

    def emit_hit_counts(self) -> None:
        while self._hit_again:
            self._emit(self._by_id[self._hit_again.pop()])

    def _keep(self, finding: Finding) -> Finding:
        if not finding.fingerprint:
            taken = {each.fingerprint for each in self._by_id.values() if each.id != finding.id}
            finding = replace(finding, fingerprint=fingerprint_of(finding, taken))
        self._by_id[finding.id] = finding
        self._emit(finding)
        return finding

    def _has_time(self, share: float = 1.0) -> bool:
        return self._spent_s < share * (_HEAD_START_S + _SHARE * (monotonic() - self._started))

    def _has_time_to_shrink(self) -> bool:
        return self._spent_s < _HEAD_START_TO_SHRINK_S + _SHARE * (monotonic() - self._started)

    def _has_time_for_a_hang(self) -> bool:
        earned_s = _SHARE_FOR_HANGS * (monotonic() - self._started)
        return earned_s >= (self._hangs_begun + 1) * _LONGEST_SHRINKING_S

    @contextmanager
    def _timed(self) -> Iterator[None]:
        began = monotonic()
        self._executor.stop()
        yield
        self._spent_s += monotonic() - began

    @contextmanager
    def _working_on(self, verb: str, finding: Finding) -> Iterator[None]:
        self._emit(Phase(f"{verb} finding {finding.id}"))
        with self._timed(), drawing_from(self._server, finding.random_key):
            yield
        self._emit(Phase())

    def work(self, should_stop: Callable[[], bool]) -> bool:
        """Do as much as triage's share of time allows. True if the server was stopped for it."""
        has_worked = False
        if self._hangs_put_off and self._has_time_for_a_hang():
            self._hangs_begun += 1
            self._to_minimize.append(self._hangs_put_off.popleft())
        while self._to_confirm and self._has_time() and not should_stop():
            has_worked = True
            self._confirm_next()
        while self._to_minimize and self._has_time_to_shrink() and not should_stop():
            has_worked = True
            if not self._minimize_next(_SLICE_S, False, should_stop):
                break
        while self._variants and self._has_time(_SHARE_FOR_VARIANTS) and not should_stop():
            self._try_variant(*self._variants.popleft())
            has_worked = True
        return has_worked

    def finish(self, limit_s: float | None, should_stop: Callable[[], bool]) -> None:
        """At the end of a run, whose --time was `limit_s`.

        Every finding is confirmed and gets a reproducer. Shrinking and variants share a deadline.
        """
        if self._finish_by is None:
            share_s = _SHARE_AT_THE_END * limit_s if limit_s else _MOST_AT_THE_END_S
            seconds = min(_MOST_AT_THE_END_S, max(_LEAST_AT_THE_END_S, share_s))
            self._finish_by = monotonic() + seconds
            pending = {each.id for each, _ in self._to_confirm}
            if len(pending.union(self._to_minimize, self._hangs_put_off)) > 1 and not should_stop():
                text = "Findings are still to be confirmed or shrunk."
                self._emit(Notice(f"{text} Ctrl-C leaves that to --resume."))
        while not should_stop():
            self._to_minimize += self._hangs_put_off
            self._hangs_put_off.clear()
            left_s = self._finish_by - monotonic()
            if self._to_confirm:
                self._confirm_next()
            elif self._to_minimize:
                sharers = len(self._to_minimize) + bool(self._variants)
                self._minimize_next(left_s / sharers, True, should_stop)
            elif self._variants and left_s > 0:
                self._try_variant(*self._variants.popleft())
            else:
                return

    def _confirm_next(self) -> None:
        candidate, history = self._to_confirm.popleft()
        with self._working_on("confirming", candidate):
            self._confirm(candidate, history)

    def _minimize_next(
        self, seconds: float, is_last: bool, should_stop: Callable[[], bool]
    ) -> bool:
        """True if that finding is finished."""
        known = self._by_id[self._to_minimize[0]]
        minimizer = self._minimizer or Minimizer(
            self._server, known, self._labels, self._emit, self._executor
        )
        left_s = _LONGEST_SHRINKING_S - minimizer.spent_s
        with self._working_on("shrinking", known):
            done = minimizer.run(min(seconds, left_s), is_last or left_s <= seconds, should_stop)
        self._minimizer = None if done else minimizer
        if done:
            self._to_minimize.popleft()
            done = self._keep(replace(done, hits=known.hits, variants=known.variants))
            # Shrinking may have led from one bug to another that is grouped with it.
            self._offer_variant(done, replace(known, variants=()), [known.case])
        return bool(done)

    def _try_variant(self, fault: Finding, history: Sequence[Case]) -> None:
        known = self._by_id[fault.id]
        if not adds_variety(known, fault):
            return
        with self._working_on("trying a variant of", fault):
            tried = self._confirmer.confirm(fault, history).finding
            if not tried.reproduced:
                return
            if known.attempts and not known.reproduced:  # then this is the case to show
                self._to_confirm.append((tried, [tried.case]))
                return
            variant = with_fewer_steps(self._server, tried, self._labels)
        self._keep(with_variants(known, [variant]))

    def _confirm(self, candidate: Finding, history: Sequence[Case]) -> None:
        known = self._by_id[candidate.id]
        if known.reproduced:
            self._offer_variant(known, candidate, history)
            return
        tried, others, is_invented = self._confirmer.confirm(candidate, history)
        if tried.reproduced or not known.attempts:
            tried = replace(tried, hits=known.hits, variants=known.variants, fingerprint="")
            tried = self._keep(replace(tried, ignored=self._ignores(tried)))
            self.confirmed_count += tried.stands
            self._queue(tried, history)
        if is_invented and not known.attempts:
            self._emit(Notice(f"Finding {known.id} {INVENTED}"))
        # A fresh server may fail in another way, and that is a finding of its own.
        for outcome, fault in others:
            if outcome.crash and not outcome.crash.frames:
                fault = replace(self._describe(outcome, fault.case), found_s=fault.found_s)
            if not self._known_as(fault):
                self._report(fault, [fault.case])
