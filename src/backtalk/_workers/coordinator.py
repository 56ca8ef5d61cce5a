"""Making one campaign of several workers' reports. It does no I/O, so any pool can carry it.

The cost of a batch follows its own size and its answer's, and not the corpus or the workers.
"""

import math
import re
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from random import Random
from time import monotonic
from typing import NamedTuple, Protocol

from backtalk._campaign.jobs.fuzz import FuzzJob
from backtalk._model.deadline import Deadline
from backtalk._model.events import CALIBRATING, Entry, Event, Notice, Phase, Progress, Status
from backtalk._model.settings.target import Limits, Target
from backtalk._model.settings.workers import Command, Role
from backtalk._model.worker_messages import (
    FIRST_PROVISIONAL_ID,
    Batch,
    Covered,
    FindingAssignment,
    FindingUpdate,
    Instruction,
    KeptCase,
    ReadPosition,
    Report,
    SharedCase,
    Update,
    WorkerRole,
)
from backtalk._workers.merge import MergedFindings, MergedProgress

_MOST_AT_ONCE = 512
# Beyond this the oldest are dropped, and a worker that joins late runs those cases itself.
_MOST_OUTCOME_BYTES = 128 << 20

_REPORT_EVERY_S = 0.25


class _SharingLog:
    """The cases and findings to pass on, in order. Each worker reads at its own pace."""

    def __init__(self) -> None:
        self._items: list[tuple[int, SharedCase | int]] = []
        self._with_outcome: deque[tuple[int, int, SharedCase]] = deque()
        self._outcome_bytes = 0

    def __len__(self) -> int:
        return len(self._items)

    def add_finding(self, sender: int, id: int) -> None:
        self._items.append((sender, id))

    def add_case(self, sender: int, case: SharedCase) -> None:
        self._with_outcome.append((len(self._items), sender, case))
        self._items.append((sender, case))
        self._outcome_bytes += len(case.outcome)
        while self._outcome_bytes > _MOST_OUTCOME_BYTES:
            index, finder, oldest = self._with_outcome.popleft()
            self._outcome_bytes -= len(oldest.outcome)
            self._items[index] = finder, oldest._replace(outcome=b"")

    def read(self, reader: int, position: int) -> tuple[list[SharedCase | int], int]:
        """The others' cases and the ids of their findings, and the position after those."""
        items = self._items[position : position + _MOST_AT_ONCE]
        return [each for sender, each in items if sender != reader], position + len(items)


class WorkerSpec(NamedTuple):
    """All that is needed to start a worker."""

    worker: int
    target: Target
    job: FuzzJob

    @property
    def build(self) -> Command:
        """Empty unless it runs an --also-build."""
        return self.job.role.build if self.job.role else ()


class WorkerPool(Protocol):
    def run(
        self, coordinator: "Coordinator", should_stop: Callable[[], bool], leave_out: Path
    ) -> None:
        """Keep workers going until they have finished, or `should_stop`. None outlives the call."""


@dataclass
class _Member:
    number: int
    role: Role
    role_index: int | None
    """None for a spare worker, which joined when every role was taken."""
    received: int = 0
    status: Status = field(default_factory=Status)
    entry_ids: dict[int, int] = field(default_factory=dict)
    """Campaign ids by the worker's ids. A dropped case maps to its nearest kept ancestor."""
    dropped: set[int] = field(default_factory=set)
    finding_ids: dict[int, int] = field(default_factory=dict)
    owned: set[int] = field(default_factory=set)
    assignments: list[FindingAssignment] = field(default_factory=list)


class Coordinator:
    def __init__(
        self,
        target: Target,
        job: FuzzJob,
        roles: Sequence[Role],
        emit: Callable[[Event], None],
        clock: Callable[[], float] = monotonic,
    ) -> None:
        """`job` is what a single worker would be given. `emit` gets what it would send."""
        self.target = target
        self.limits = job.limits
        self.other_builds = sum(bool(role.build) for role in roles)
        self._job = job
        self.roles = roles
        self._emit = emit
        self._clock = clock
        self._started = self._next_report = clock()
        self._deadline = Deadline(job.limits)
        self._phases: dict[int, Phase] = {}
        """Of the workers that are not fuzzing, oldest first."""
        self._active_s = job.earlier.elapsed_s
        self.has_begun = self._is_ended = False
        self._members: dict[int, _Member] = {}
        self._present: set[int] = set()
        self._on_own_build: set[int] = set()
        self._by_role: dict[int, _Member] = {}
        self._most_present = 0
        self._last_number = max(entry.worker for entry in job.entries)
        self._last_id = max(entry.id for entry in job.entries)
        self._last_find_s, self._last_edge_s = job.earlier.last_find_s, job.earlier.last_edge_s
        self._cases = {entry.case for entry in job.entries}
        self._entry_count = len(job.entries)
        self._said: set[str] = set()
        self._progress = MergedProgress(job.earlier)
        self._findings = MergedFindings(job.findings, target.ignore, emit)
        self._log = _SharingLog()
        for id in self._findings.by_id:
            self._log.add_finding(0, id)

    @property
    def is_over(self) -> bool:
        """A limit is reached, and the workers are being told to finish."""
        return (
            self._is_ended
            or self._has_enough_findings()
            or self._progress.fuzzing_execs >= (self.limits.execs or math.inf)
            or self._clock() >= self._deadline.at
        )

    def _has_enough_findings(self) -> bool:
        return self._findings.confirmed_count >= (self.limits.findings or math.inf)

    @property
    def vacant_roles(self) -> list[Role]:
        return [role for index, role in enumerate(self.roles) if index not in self._by_role]

    def is_spare(self, worker: int) -> bool:
        """Whether it joined when every role was taken."""
        return self._members[worker].role_index is None

    def end(self) -> None:
        """End the campaign, as if a limit were reached."""
        self._is_ended = True

    def join(self, execs: int | None = None) -> WorkerSpec:
        """A new worker, in the first role that is vacant. It stops by itself after `execs`."""
        self._last_number = number = self._last_number + 1
        role_index = next((n for n in range(len(self.roles)) if n not in self._by_role), None)
        role = self.roles[role_index or 0]
        self._arrive(self._members.setdefault(number, _Member(number, role, role_index)))
        job = self._job
        job = replace(
            job,
            findings=[],
            earlier=Status(),
            limits=Limits() if role.build else Limits(seconds=job.limits.seconds, execs=execs),
            random_seed=Random(f"{job.random_seed}/{job.earlier.execs}/{number}").getrandbits(64),
            search=role.search,
            saved=job.saved if role.search == job.search else {},
            role=WorkerRole(role.build, role_index == 0, (job.random_seed, job.earlier.execs)),
        )
        target = replace(self.target, command=role.build or self.target.command)
        return WorkerSpec(number, target, job)

    def _arrive(self, member: _Member) -> None:
        self._present.add(member.number)
        self._most_present = max(self._most_present, len(self._present))
        if not member.role.build:
            self._on_own_build.add(member.number)
        if member.role_index is not None:
            self._by_role.setdefault(member.role_index, member)

    def leave(self, worker: int) -> None:
        """The worker has ended, or is out of reach. If it sends another batch, it rejoins."""
        member = self._members[worker]
        self._present.discard(worker)
        self._on_own_build.discard(worker)
        if member.role_index is not None and self._by_role.get(member.role_index) is member:
            del self._by_role[member.role_index]
        self._findings.release(member.owned)
        member.owned = set()
        self._take_phase(Phase(), member)

    def exchange(self, batch: Batch) -> Update:
        """Take those reports that have not come before, and answer with what the worker lacks."""
        member = self._members[batch.worker]
        self._arrive(member)
        if batch.start <= member.received:
            for report in batch.reports[member.received - batch.start :]:
                member.received += 1
                self._take(report, member)
        for finding in self._findings.take_unowned(member.role.build):
            self._assign(member, FindingAssignment(finding.id, finding, is_yours=True))
        return self._update_for(member, batch.cursor)

    def _update_for(self, member: _Member, since: ReadPosition) -> Update:
        items, position = self._log.read(member.number, since.shared)
        shared = [e if isinstance(e, SharedCase) else self._findings.by_id[e] for e in items]
        cursor = ReadPosition(position, len(member.assignments))
        instruction = Instruction.FINISH if self.is_over else Instruction.FUZZ
        if instruction is Instruction.FINISH and member.role.build:
            is_loading = member.status.phase != "fuzzing"
            more_may_come = is_loading or self._on_own_build or cursor.shared < len(self._log)
            if more_may_come and not self._has_enough_findings():
                instruction = Instruction.CHECK
        assignments = member.assignments[since.assignments :]
        return Update(member.received, since, cursor, shared, assignments, instruction)

    def _take(self, report: Report, member: _Member) -> None:
        match report:
            case KeptCase():
                self._take_case(report, member)
            case Covered():
                self._progress.cover(report, member.role.build)
            case FindingUpdate():
                self._take_finding(report, member)
            case Progress():
                self._take_progress(report, member)
            case Notice():
                self._take_notice(report, member)
            case Phase():
                self._take_phase(report, member)
            case Entry():
                self._emit(report)

    def _take_case(self, kept: KeptCase, member: _Member) -> None:
        entry, build = kept.entry, member.role.build
        parent = member.entry_ids.get(entry.parent or 0, entry.parent or 0)
        edges_before = self._progress.edge_count
        # A case that names no new edge or transition is dropped only if it is a duplicate.
        is_new = self._progress.is_new(kept, build) or not (kept.features or kept.transitions)
        if not is_new or entry.case in self._cases:
            member.entry_ids[entry.id] = parent
            member.dropped.add(entry.id)
            return
        self._last_id = member.entry_ids[entry.id] = self._last_id + 1
        self._last_find_s = self._active_s = self._elapsed_s()
        if self._progress.edge_count > edges_before or not edges_before:
            self._last_edge_s = self._last_find_s
            self._deadline.note_new_edge(self._clock())
        self._entry_count += 1
        self._cases.add(entry.case)
        entry = replace(
            entry, id=self._last_id, parent=parent, found_s=self._last_find_s, worker=member.number
        )
        self._emit(entry)
        self._log.add_case(member.number, SharedCase(entry, build, kept.outcome))

    def _take_finding(self, update: FindingUpdate, member: _Member) -> None:
        id, fault = member.finding_ids.get(update.id, update.id), update.finding
        if fault and id >= FIRST_PROVISIONAL_ID:
            finding, is_new = self._findings.add(fault, update.hits, self._elapsed_s())
            member.finding_ids[id] = finding.id
            self._assign(member, FindingAssignment(id, finding, is_yours=is_new))
            if is_new:
                self._log.add_finding(member.number, finding.id)
            return
        self._findings.hit(id, update.hits)
        if fault and self._findings.improve(id, fault):
            member.owned.add(id)
            self._log.add_finding(member.number, id)

    def _assign(self, member: _Member, assignment: FindingAssignment) -> None:
        member.assignments.append(assignment)
        if assignment.is_yours:
            member.owned.add(assignment.finding.id)

    def _take_progress(self, progress: Progress, member: _Member) -> None:
        replies = {
            member.entry_ids.get(id, id): answered
            for id, answered in progress.replies.items()
            if id not in member.dropped
        }
        self._progress.add(replace(progress, replies=replies), member.status, member.role.build)
        member.status, self._active_s = progress.status, self._elapsed_s()
        # Not before each role is seen to work, so that a wrong command leaves no campaign behind.
        if not self.has_begun and all(e.status.phase != "starting" for e in self._by_role.values()):
            self.has_begun = True
        if self.has_begun and self._progress.is_loaded:
            self._deadline.begin(self._clock())

    def _take_phase(self, phase: Phase, member: _Member) -> None:
        """One worker's is shown. That a latecomer calibrates says nothing of the campaign."""
        if phase.name == CALIBRATING:
            if not self.has_begun:
                self._emit(phase)
        elif phase.name:
            self._phases[member.number] = phase
            self._emit(next(iter(self._phases.values())))
        elif self._phases.pop(member.number, None):
            self._emit(next(iter(self._phases.values()), phase))

    def _take_notice(self, notice: Notice, member: _Member) -> None:
        ids = member.finding_ids
        text = re.sub(r"\d{13}", lambda id: str(ids.get(int(id[0]), id[0])), notice.text)
        if member.role.build and text not in self._said:
            text = f"{member.role.build[0]}: {text}"
        self.notify(replace(notice, text=text))

    def notify(self, notice: Notice) -> None:
        """Tell the user, once."""
        if notice.text not in self._said:
            self._said.add(notice.text)
            self._emit(notice)

    def _elapsed_s(self) -> float:
        return self._job.earlier.elapsed_s + self._clock() - self._started

    def report(self, last: bool = False) -> None:
        """Emit the status of the whole, if it is due. A pool calls this often."""
        if not self.has_begun or not (last or self._clock() >= self._next_report):
            return
        self._next_report = self._clock() + _REPORT_EVERY_S
        self._findings.emit_hit_counts()
        # The findings' last triage is not part of the campaign's time.
        if not (last or self.is_over):
            self._active_s = self._elapsed_s()
        known = Status(
            elapsed_s=self._active_s,
            corpus=self._entry_count,
            to_load=len(self._job.entries),
            findings=len(self._findings.by_id),
            last_find_s=self._last_find_s,
            last_edge_s=self._last_edge_s,
            workers=self._most_present if last or self.is_over else len(self._present),
        )
        self._emit(self._progress.take(known))
