"""Merging the findings and the figures of several workers into those of one campaign."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from backtalk._model.events import Answered, Count, Finding, Progress, Reach, Status, Transition
from backtalk._model.outcome import Features, State
from backtalk._model.settings.workers import Command
from backtalk._model.worker_messages import Covered, KeptCase
from backtalk._search.feedback.state_machine import MAX_LABELS
from backtalk._triage.grouping import find_same_bug, fingerprint_of, is_ignored, with_variants

Pair = tuple[State, State]


class MergedFindings:
    def __init__(
        self, known: Iterable[Finding], ignore: Sequence[str], emit: Callable[[Finding], None]
    ) -> None:
        self._emit = emit
        self.by_id: dict[int, Finding] = {}
        self.confirmed_count = 0
        """Of the findings that count, since this run began."""
        self._hit_again: set[int] = set()
        self._unowned: defaultdict[Command, list[int]] = defaultdict(list)
        for finding in known:
            self.by_id[finding.id] = finding
            if is_ignored(finding.title, ignore) != finding.ignored:
                self._keep(replace(finding, ignored=not finding.ignored))
        self.release(self.by_id)

    def add(self, fault: Finding, hits: int, now_s: float) -> tuple[Finding, bool]:
        """The finding that a worker's new fault is, and whether nobody had met it."""
        if known := find_same_bug(self.by_id.values(), fault):
            return self.hit(known.id, hits), False
        id = max(self.by_id, default=0) + 1
        return self._keep(replace(fault, id=id, hits=hits, found_s=now_s)), True

    def hit(self, id: int, hits: int) -> Finding:
        if hits:
            self.by_id[id] = replace(self.by_id[id], hits=self.by_id[id].hits + hits)
            self._hit_again.add(id)
        return self.by_id[id]

    def improve(self, id: int, tried: Finding) -> bool:
        """Take the result of a worker's triage, unless another has got as far.

        Variants are taken from any worker.
        """
        known = self.by_id[id]
        if tried.triage_stage <= known.triage_stage:
            if (varied := with_variants(known, tried.variants)) == known:
                return False
            self._keep(varied)
            return True
        tried = with_variants(tried, known.variants)
        self.confirmed_count += tried.stands and not known.reproduced
        self._keep(replace(tried, id=id, hits=known.hits, found_s=known.found_s))
        return True

    def _keep(self, finding: Finding) -> Finding:
        """A fingerprint is settled with the confirmation, as shrinking must not change it."""
        known = self.by_id.get(finding.id)
        if known and (known.reproduced, known.attempts) == (finding.reproduced, finding.attempts):
            fingerprint = known.fingerprint
        else:
            taken = {each.fingerprint for each in self.by_id.values() if each.id != finding.id}
            fingerprint = fingerprint_of(finding, taken)
        self.by_id[finding.id] = finding = replace(finding, fingerprint=fingerprint)
        self._emit(finding)
        return finding

    def release(self, ids: Iterable[int]) -> None:
        """Their worker is gone. What it left undone falls to the next on the same build."""
        for id in ids:
            self._unowned[self.by_id[id].build].append(id)

    def take_unowned(self, build: Command) -> list[Finding]:
        findings = (self.by_id[id] for id in self._unowned.pop(build, ()))
        return [each for each in findings if each.needs_triage]

    def emit_hit_counts(self) -> None:
        while self._hit_again:
            self._emit(self.by_id[self._hit_again.pop()])


class MergedProgress:
    """Edges are those of the campaign's own server, as another build numbers them otherwise."""

    def __init__(self, earlier: Status) -> None:
        self._earlier = earlier
        self._execs = self.fuzzing_execs = self._mutants = self._invalid = 0
        """In this run."""
        self._executor = earlier.executor
        self._coverage: tuple[Reach, ...] = ()
        self._most_edges = 0
        self.is_loaded = False
        """A worker has played every seed and kept case on the campaign's own server."""
        self._loaded = 0
        self._features: defaultdict[Command, set[int]] = defaultdict(set)
        self._edges: set[int] = set()
        self._varying: set[int] = set()
        self._states: set[State] = set()
        self._labels: dict[Pair, set[str]] = {}
        self._changed: set[Pair] = set()
        self._counts: Counter[Count] = Counter()
        self._replies: dict[int, Answered] = {}
        self._saved: dict[str, bytes] = {}

    @property
    def edge_count(self) -> int:
        return len(self._edges)

    def is_new(self, kept: KeptCase, build: Command) -> bool:
        """Whether it shows anything that no worker had. From now on, all of it is known."""
        pairs = [pair for pair in kept.transitions if pair not in self._labels]
        for pair in pairs:
            self._add_transition(Transition(*pair, ()))
        return self._add_features(kept.features, build) or bool(pairs)

    def cover(self, covered: Covered, build: Command) -> None:
        self._add_features(covered.features, build)
        if not build:
            self._varying.update(covered.varying_edges)

    def _add_features(self, features: Features, build: Command) -> bool:
        new = set(array("I", features)) - self._features[build]
        self._features[build] |= new
        if not build:
            self._edges.update(word >> 3 for word in new)
        return bool(new)

    def _add_transition(self, transition: Transition) -> None:
        pair = transition.source, transition.target
        self._states.add(transition.target)
        labels = self._labels.setdefault(pair, set())
        if new := sorted(set(transition.labels) - labels)[: MAX_LABELS - len(labels)]:
            labels.update(new)
            self._changed.add(pair)

    def add(self, progress: Progress, before: Status, build: Command) -> None:
        """`before` is the same worker's last status."""
        status = progress.status
        self._execs += status.execs - before.execs
        self.fuzzing_execs += status.fuzzing_execs - before.fuzzing_execs
        self._mutants += status.mutants - before.mutants
        self._invalid += status.invalid - before.invalid
        if not build:
            self._executor = status.executor
            if status.edges >= self._most_edges:
                self._coverage, self._most_edges = status.coverage, status.edges
            self._loaded = max(self._loaded, status.loaded)
            self.is_loaded |= status.phase == "fuzzing"
        for transition in progress.transitions:
            self._add_transition(transition)
        self._counts.update(progress.counts)
        self._replies.update(progress.replies)
        self._saved.update(progress.saved)

    def take(self, known: Status) -> Progress:
        """All since the last call. `known` has the figures that no worker can know."""
        earlier = self._earlier
        # Until the corpus is loaded, the last run's figures are the truer ones.
        floor = Status() if self.is_loaded else earlier
        touched = len(self._edges) + len(self._varying - self._edges)
        status = replace(
            known,
            execs=earlier.execs + self._execs,
            fuzzing_execs=self.fuzzing_execs,
            loaded=self._loaded,
            edges=max(floor.edges, len(self._edges)),
            coverage=floor.coverage or self._coverage,
            states=max(floor.states, len(self._states)),
            transitions=max(floor.transitions, len(self._labels)),
            stability=min(earlier.stability, 1 - len(self._varying) / max(1, touched)),
            executor=self._executor,
            phase="fuzzing" if self.is_loaded else "loading",
            mutants=earlier.mutants + self._mutants,
            invalid=earlier.invalid + self._invalid,
        )
        changes = [Transition(*pair, tuple(sorted(self._labels[pair]))) for pair in self._changed]
        progress = Progress(status, changes, self._counts, self._replies, self._saved)
        self._changed, self._counts, self._replies, self._saved = set(), Counter(), {}, {}
        return progress
