"""One finding for each bug, whichever workers meet it, and one worker to confirm and shrink it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from backtalk._model.events import Finding
from backtalk._model.settings.workers import Command
from backtalk._triage.grouping import find_same_bug, fingerprint_of, is_ignored
from backtalk._triage.grouping_variants import with_variants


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

    def claim(self, fault: Finding, hits: int, now_s: float) -> tuple[Finding, bool]:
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
