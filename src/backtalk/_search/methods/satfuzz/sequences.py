"""SATFuzz's test sequences: the shortest prefix to each state, and their table as XML."""

from collections import defaultdict
from collections.abc import Iterable
from random import Random
from xml.etree import ElementTree

from backtalk._model.outcome import State
from backtalk._model.protocol import Protocol
from backtalk._model.roles import Choice, Seed
from backtalk._model.settings.search import Search, SeedSelector
from backtalk._model.text import printable
from backtalk._search.methods.aflnet.selectors import first_visit
from backtalk._search.methods.satfuzz.priorities import Priorities
from backtalk._search.schedule.states import Candidate, SeedPool

MAX_SUFFIX = 8


def suffix_of(candidate: Candidate) -> tuple[tuple[State, ...], ...]:
    """The replies to each request after the one that is mutated."""
    first = candidate.positions[0] + 2
    return candidate.seed.replies[first : first + MAX_SUFFIX]


def high_share(candidate: Candidate, priorities: Priorities) -> float:
    suffix = suffix_of(candidate)
    high = sum(priorities.is_high(states[-1]) for states in suffix if states)
    return high / len(suffix) if suffix else 0.0


class SequencePool(SeedPool):
    """Holds only the seeds with the shortest prefix."""

    def __init__(self, priorities: Priorities, selector: SeedSelector) -> None:
        super().__init__()
        self._priorities = priorities
        self._selector = selector
        self._best: list[Candidate] = []
        self._ranked_with = priorities.promoted

    def add(self, candidate: Candidate) -> None:
        if self._candidates:
            shortest = self._candidates[0].positions[0]
            if candidate.positions[0] > shortest:
                return
            if candidate.positions[0] < shortest:
                self._candidates, self._best = [], []
        self._rank_anew_if_stale()
        super().add(candidate)
        self._compete(candidate)

    def best(self) -> list[Candidate]:
        """Those that tie for the first rank."""
        self._rank_anew_if_stale()
        return self._best

    def _rank_anew_if_stale(self) -> None:
        if self._ranked_with != self._priorities.promoted:
            self._ranked_with, self._best = self._priorities.promoted, []
            for candidate in self._candidates:
                self._compete(candidate)

    def choose(self, state: State, rng: Random) -> Choice:
        if self._selector is SeedSelector.RANDOM_SUFFIX:
            candidate = rng.choice(self._candidates)
        else:
            candidate = self._next_of(self.best())
        start = candidate.positions[0]
        return Choice(candidate.seed, start, state, end=start + 1, stop=start + 1 + MAX_SUFFIX)

    def _compete(self, candidate: Candidate) -> None:
        rank = self._rank(candidate)
        if not self._best or rank < (leading := self._rank(self._best[0])):
            self._best = [candidate]
        elif rank == leading:
            self._best.append(candidate)

    def _rank(self, candidate: Candidate) -> tuple[float, bool, int]:
        share = high_share(candidate, self._priorities)
        size = sum(len(step.message.with_defaults()) for step in candidate.seed.case)
        # By size alone, a byte or two of noise would soon be all that is mutated.
        answers = candidate.seed.replies[candidate.positions[0] + 1 :][:1]
        refused = not any(map(self._priorities.are_accepting, answers))
        return share if self._selector is SeedSelector.WORST_SUFFIX else -share, refused, size


def sequence_table_xml(
    seeds: Iterable[Seed], protocol: Protocol, search: Search, server: str
) -> bytes:
    """For each state, its shortest prefix and fittest suffix. Any method's corpus will do."""
    priorities = Priorities(protocol, search.priorities)
    pools: dict[State, SequencePool] = defaultdict(
        lambda: SequencePool(priorities, SeedSelector.FITTEST_SUFFIX)
    )
    for seed in seeds:
        priorities.add(seed)
        for state, positions in first_visit(seed).items():
            pools[state].add(Candidate(seed, positions, found_here=False))
    root = ElementTree.Element(
        "TestFile", server=printable(server), protocol=printable(protocol.name)
    )
    for state, pool in pools.items():
        best = pool.best()[0]
        fields = {
            "StatusCode": printable(state),
            "Priority": "high" if priorities.is_high(state) else "low",
            "GuidingMesNum": best.positions[0],
            "BackMesNum": len(suffix_of(best)),
            "HiPriMesPro": f"{high_share(best, priorities):.3f}",
            "OptimSeqName": f"id:{best.seed.id:06}",
        }
        element = ElementTree.SubElement(root, "State")
        for name, value in fields.items():
            ElementTree.SubElement(element, name).text = str(value)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"
