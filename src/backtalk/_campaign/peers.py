"""A worker's side of a campaign that has several: what it tells the others, and takes from them."""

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
from backtalk._campaign.jobs.job import Link, PeerLink
from backtalk._model.events import Entry, Event, Finding, Notice, Progress
from backtalk._model.outcome import Features, Outcome
from backtalk._model.worker_messages import (
    FIRST_PROVISIONAL_ID,
    Covered,
    FindingAssignment,
    FindingUpdate,
    KeptCase,
    Order,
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
        self._team = link
        self._role = role
        self._corpus = corpus
        self._order = Order.FUZZ
        self._cases: deque[SharedCase] = deque()
        self._about_findings: deque[Finding | FindingAssignment] = deque()
        self._told: dict[int, Finding] = {}
        self._told_features = np.zeros(0, np.bool_)
        self._told_varying: set[int] = set()

    def begin(self, findings: FindingQueue) -> None:
        super().begin(findings)
        findings.share(self._role.build)

    def emit(self, event: Event) -> None:
        if isinstance(event, Finding):
            self._tell_of(event)
        elif isinstance(event, Progress):
            self._tell_progress(event)
        elif self._role.is_first or not isinstance(event, Entry):
            self._team.emit(event)

    def _tell_of(self, finding: Finding) -> None:
        told, self._told[finding.id] = self._told.get(finding.id), finding
        is_news = not told or replace(told, hits=finding.hits) != finding
        hits = finding.hits - (told.hits if told else 0)
        self._team.emit(FindingUpdate(finding.id, hits, finding if is_news else None))

    def _tell_progress(self, progress: Progress) -> None:
        if varying := set(self._corpus.coverage.varying_edges) - self._told_varying:
            self._told_varying |= varying
            self._team.emit(Covered(varying_edges=list(varying)))
        is_first = self._role.is_first
        replies = {
            id: answered
            for id, answered in progress.replies.items()
            if id >= FIRST_PROVISIONAL_ID or (is_first and id < self._first_shared_id)
        }
        saved = progress.saved if is_first else {}
        self._team.emit(replace(progress, replies=replies, saved=saved))

    def stop_requested(self) -> bool:
        must_stop = self._team.stop_requested()
        for news in self._team.take_news():
            for each in (*news.shared, *news.assignments):
                if isinstance(each, SharedCase):
                    self._cases.append(each)
                else:
                    self._about_findings.append(each)
            if self._role.build and self._order is Order.FUZZ and news.order is not Order.FUZZ:
                self._tell_of_backlog()
            self._order = news.order
        self._see_if_over()
        return must_stop

    def _tell_of_backlog(self) -> None:
        if len(self._cases) >= _LONG_BACKLOG:
            text = f"{len(self._cases):,} cases are still to be run on this build."
            self._team.emit(Notice(f"{text} Ctrl-C leaves that to --resume."))

    def _see_if_over(self) -> None:
        self.is_over = self._order is Order.FINISH and not (self._role.build and self._cases)

    def loaded(self, outcome: Outcome) -> None:
        if features := self._untold(outcome.features):
            self._team.emit(Covered(features))

    def found(self, entry: Entry, outcome: Outcome) -> None:
        transitions = frozenset(self._corpus.machine.new_transitions(outcome))
        self._team.emit(
            KeptCase(entry, _packed(outcome), self._untold(outcome.features), transitions)
        )

    def _untold(self, features: Features) -> Features:
        words = words_of(features)
        if len(words) and (missing := int(words[-1]) + 1 - len(self._told_features)) > 0:
            self._told_features = np.pad(self._told_features, (0, missing))
        new = words[~self._told_features[words]]
        self._told_features[new] = True
        return new.tobytes()

    def arrivals(self, should_stop: Callable[[], bool]) -> Iterator[Arrival]:
        while True:
            self._hear_of_findings()
            while self._cases and not (should_stop() or self.is_over):
                entry, build, packed = self._cases[0]
                # Another build's edges have other numbers, and its faults may be others.
                outcome = _unpacked(packed) if packed and build == self._role.build else None
                if outcome:
                    self._untold(outcome.features)
                yield entry, outcome
                self._cases.popleft()
            self._see_if_over()
            if self._order is not Order.CHECK or should_stop():
                return
            time.sleep(_WAIT_S)

    def _hear_of_findings(self) -> None:
        """Only between cases, and never while a finding is being worked on."""
        self._findings.emit_hit_counts()
        while self._about_findings:
            news = self._about_findings.popleft()
            assignment = (
                news
                if isinstance(news, FindingAssignment)
                else FindingAssignment(news.id, news, is_yours=False)
            )
            self._told[assignment.finding.id] = self._findings.take_assignment(assignment)

    def finish(self, limit_s: float | None) -> None:
        while not self.stop_requested():
            self._hear_of_findings()
            super().finish(limit_s)
            if not (self._findings.awaits_assignments or self._about_findings):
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
