"""A worker's side of a campaign that has several: what it reports, and what it receives."""

import pickle
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from backtalk._campaign.corpus import Corpus
from backtalk._campaign.findings.queue import FindingQueue
from backtalk._campaign.job import Link, PeerLink
from backtalk._model.events import Entry, Event, Finding, Notice, Progress
from backtalk._model.outcome import Features, Outcome
from backtalk._model.worker_messages import (
    FIRST_PROVISIONAL_ID,
    Covered,
    FindingAssignment,
    FindingUpdate,
    Instruction,
    KeptCase,
    SharedCase,
    WorkerRole,
)
from backtalk._search.feedback.coverage import words_of

Arrival = tuple[Entry, Outcome | None]
_WAIT_S = 0.05
_LONG_BACKLOG = 100


class SoleWorker:
    """The loop's link to the rest of the campaign, where it is the only worker."""

    is_over = False

    def __init__(self, link: Link, entries: list[Entry]) -> None:
        self.first_id = max(entry.id for entry in entries) + 1
        self._link = link

    def emit(self, event: Event) -> None:
        self._link.emit(event)

    def stop_requested(self) -> bool:
        return self._link.stop_requested()

    def begin(self, findings: FindingQueue) -> None:
        self._findings = findings

    def loaded(self, outcome: Outcome) -> None:
        """A case that is stored already has joined the corpus."""

    def found(self, entry: Entry, outcome: Outcome) -> None:
        """A new case is about to join the corpus."""
        self.emit(entry)

    def arrivals(self, should_stop: Callable[[], bool]) -> Iterator[Arrival]:
        """The others' new cases. One that has no outcome must be run here."""
        return iter(())

    def finish(self, limit_s: float | None) -> None:
        self._findings.finish(limit_s, self.stop_requested)


class PeerWorker(SoleWorker):
    def __init__(
        self, link: PeerLink, entries: list[Entry], role: WorkerRole, corpus: Corpus
    ) -> None:
        super().__init__(link, entries)
        self._first_shared_id, self.first_id = self.first_id, FIRST_PROVISIONAL_ID
        self._peer_link = link
        self._role = role
        self._corpus = corpus
        self._instruction = Instruction.FUZZ
        self._cases: deque[SharedCase] = deque()
        self._assignments: deque[FindingAssignment] = deque()
        self._reported: dict[int, Finding] = {}
        self._reported_features = np.zeros(0, np.bool_)
        self._reported_varying: set[int] = set()

    def begin(self, findings: FindingQueue) -> None:
        super().begin(findings)
        findings.share(self._role.build)

    def emit(self, event: Event) -> None:
        if isinstance(event, Finding):
            self._report_finding(event)
        elif isinstance(event, Progress):
            self._report_progress(event)
        elif self._role.is_first or not isinstance(event, Entry):
            self._peer_link.emit(event)

    def _report_finding(self, finding: Finding) -> None:
        reported, self._reported[finding.id] = self._reported.get(finding.id), finding
        has_changed = not reported or replace(reported, hits=finding.hits) != finding
        hits = finding.hits - (reported.hits if reported else 0)
        self._peer_link.emit(FindingUpdate(finding.id, hits, finding if has_changed else None))

    def _report_progress(self, progress: Progress) -> None:
        if varying := set(self._corpus.coverage.varying_edges) - self._reported_varying:
            self._reported_varying |= varying
            self._peer_link.emit(Covered(varying_edges=list(varying)))
        is_first = self._role.is_first
        replies = {
            id: answered
            for id, answered in progress.replies.items()
            if id >= FIRST_PROVISIONAL_ID or (is_first and id < self._first_shared_id)
        }
        saved = progress.saved if is_first else {}
        self._peer_link.emit(replace(progress, replies=replies, saved=saved))

    def stop_requested(self) -> bool:
        must_stop = self._peer_link.stop_requested()
        for update in self._peer_link.take_updates():
            for each in update.shared:
                if isinstance(each, SharedCase):
                    self._cases.append(each)
                else:
                    self._assignments.append(FindingAssignment(each.id, each, is_yours=False))
            self._assignments += update.assignments
            if (
                self._role.build
                and self._instruction is Instruction.FUZZ
                and update.instruction is not Instruction.FUZZ
            ):
                self._report_backlog()
            self._instruction = update.instruction
        self._update_is_over()
        return must_stop

    def _report_backlog(self) -> None:
        if len(self._cases) >= _LONG_BACKLOG:
            text = f"{len(self._cases):,} cases are still to be run on this build."
            self._peer_link.emit(Notice(f"{text} Ctrl-C leaves that to --resume."))

    def _update_is_over(self) -> None:
        self.is_over = self._instruction is Instruction.FINISH and not (
            self._role.build and self._cases
        )

    def loaded(self, outcome: Outcome) -> None:
        if features := self._take_unreported(outcome.features):
            self._peer_link.emit(Covered(features))

    def found(self, entry: Entry, outcome: Outcome) -> None:
        transitions = frozenset(self._corpus.machine.new_transitions(outcome))
        self._peer_link.emit(
            KeptCase(entry, _packed(outcome), self._take_unreported(outcome.features), transitions)
        )

    def _take_unreported(self, features: Features) -> Features:
        words = words_of(features)
        if len(words) and (missing := int(words[-1]) + 1 - len(self._reported_features)) > 0:
            self._reported_features = np.pad(self._reported_features, (0, missing))
        new = words[~self._reported_features[words]]
        self._reported_features[new] = True
        return new.tobytes()

    def arrivals(self, should_stop: Callable[[], bool]) -> Iterator[Arrival]:
        while True:
            self._take_assignments()
            while self._cases and not (should_stop() or self.is_over):
                entry, build, packed = self._cases[0]
                # Another build's edges have other numbers, and its faults may be others.
                outcome = _unpacked(packed) if packed and build == self._role.build else None
                if outcome:
                    self._take_unreported(outcome.features)
                yield entry, outcome
                self._cases.popleft()
            self._update_is_over()
            if self._instruction is not Instruction.CHECK or should_stop():
                return
            time.sleep(_WAIT_S)

    def _take_assignments(self) -> None:
        """Only between cases, and never while a finding is being worked on."""
        self._findings.emit_hit_counts()
        while self._assignments:
            assignment = self._assignments.popleft()
            self._reported[assignment.finding.id] = self._findings.take_assignment(assignment)

    def finish(self, limit_s: float | None) -> None:
        while not self.stop_requested():
            self._take_assignments()
            super().finish(limit_s)
            if not (self._findings.awaits_assignments or self._assignments):
                return
            time.sleep(_WAIT_S)


def peers_of(
    link: Link, entries: list[Entry], role: WorkerRole | None, corpus: Corpus
) -> SoleWorker:
    return (
        PeerWorker(cast(PeerLink, link), entries, role, corpus)
        if role
        else SoleWorker(link, entries)
    )


def _packed(outcome: Outcome) -> bytes:
    """The features ascend, so the steps between them are small, and compress well."""
    steps = np.diff(words_of(outcome.features), prepend=np.uint32(0))
    return zlib.compress(pickle.dumps(replace(outcome, features=steps.tobytes(), output=b"")), 1)


def _unpacked(packed: bytes) -> Outcome:
    outcome: Outcome = pickle.loads(zlib.decompress(packed))
    outcome.features = np.cumsum(words_of(outcome.features), dtype=np.uint32).tobytes()
    return outcome
