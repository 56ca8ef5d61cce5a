"""Playing a corpus with a trap on every block, and then watching the branches that block it."""

import platform
from bisect import bisect_left
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from backtalk._campaign.job import Link
from backtalk._model.events import Entry, Notice, Phase
from backtalk._model.outcome import Outcome, Verdict
from backtalk._model.text import counted
from backtalk._report.coverage.explain.binary import Binary
from backtalk._report.coverage.explain.conditions import Test
from backtalk._report.coverage.explain.flow import Flow
from backtalk._report.coverage.explain.native import NativeReach
from backtalk._report.coverage.explain.python import PythonReach
from backtalk._report.coverage.explain.ranking import Branch, Gate, Reach, ranked
from backtalk._report.coverage.explain.survey import Blocker, Survey
from backtalk._report.coverage.traced import start_up_edges
from backtalk._search.feedback.coverage import edges_of
from backtalk._target.coverage.basic_blocks import Code, read_code
from backtalk._target.coverage.probes import Probes
from backtalk._target.local import LocalServer
from backtalk._target.server.shared_memory import MAP_BYTES

MOST_BLOCKERS = 50
_MOST_AT_START = 3
_SAMPLE_CASES = 3
_MOST_PROBED_CASES = 2000
_PROGRESS_EVERY = 50
_KEPT_REPLY_BYTES = 400
_UNTRACEABLE = (
    "No branch can be named, because backtalk traces only Python, and dynamically linked x86-64"
    " programs in languages such as C, C++ and Rust. It does not trace Go, or a program with"
    " clang's sanitizers but no coverage."
)
_DISTURBED = "No branch can be named, because traps change what this server does."
_NO_LINES = (
    "Code without debug information is counted in blocks. For source lines, build with -g, or"
    " install the package's debug symbols."
)


@dataclass(frozen=True)
class SurveyJob:
    entries: Sequence[Entry]
    most_blockers: int

    def run(self, server: LocalServer, link: Link) -> Survey:
        # So that the first case to reach a block is the easiest to read. A new key costs a restart.
        entries = sorted(self.entries, key=lambda e: (e.random_key, e.parent is not None, _size(e)))
        flows: dict[Path, Flow] = {}
        server.coverage.traps.choose_blocks = partial(_own_blocks, flows)
        link.emit(Phase("Reading the program"))
        with server.learning(server.target.timeout_s):
            for entry in entries[:_SAMPLE_CASES]:
                server.play(entry.case)
        if not (server.coverage.traps.has_modules() or server.coverage.python.ranges()):
            here = "" if platform.machine() == "x86_64" else f" This is {platform.machine()}."
            return Survey(cases=len(entries), limit=_UNTRACEABLE + here)
        return _Surveyor(server, entries, flows, link).survey(self.most_blockers)


def _size(entry: Entry) -> tuple[int, int]:
    return len(entry.case), sum(len(step.message.with_defaults()) for step in entry.case)


def _own_blocks(flows: dict[Path, Flow], path: Path, image: bytes) -> Code | None:
    if not (code := read_code(image)):
        return None
    flows[path] = Flow(Binary(path, image), code)
    return flows[path].code()


def _top(
    gates: list[tuple[int, Gate[Branch]]], most: int, credited: set[Hashable]
) -> list[tuple[int, Branch]]:
    """Each with its edge."""
    branches = ranked([gate for _, gate in gates], credited)
    return [(gates[index][0], branch) for index, branch in islice(branches, most)]


class _Surveyor:
    def __init__(
        self, server: LocalServer, entries: list[Entry], flows: dict[Path, Flow], link: Link
    ) -> None:
        self._server, self._entries, self._flows, self._link = server, entries, flows, link
        self._traps = server.coverage.traps
        self._executor = server.executor(entries[:_SAMPLE_CASES], lambda notice: None)
        self._executor.stop()
        self._is_known = np.zeros(MAP_BYTES, np.uint8)
        """A known block has no trap, so most cases run at full speed."""
        server.process.known_edges = lambda own: self._is_known[own.start : own.stop].tobytes()

    def survey(self, most: int) -> Survey:
        first = self._first_cases()
        reached = first.keys() | start_up_edges(self._server)
        self._traps.counts_start = False
        self._link.emit(Phase("Ranking the branches"))
        modules: list[Reach] = [PythonReach(self._server.coverage.python.places(), reached)]
        for path, copy in self._traps.trapped().items() if self._traps.is_enabled else ():
            modules.append(NativeReach(self._flows[path], copy.edges.start, reached))
        files = tuple(file for module in modules for file in module.files())
        gates = [each for module in modules for each in module.branches()]
        credited = set[Hashable]()
        top = _top([each for each in gates if each[0] in first], most, credited)
        handlers = ranked([each for module in modules for each in module.handlers()], credited)
        largest = tuple(handler for _, handler in islice(handlers, most))
        # No request can change what the server does at its start, so those come last.
        top += _top([each for each in gates if each[0] not in first], _MOST_AT_START, credited)
        nearest = [first.get(edge) for edge, _ in top]
        self._watch([branch.test for _, branch in top if branch.test], nearest)
        with_cases = self._with_cases(top, nearest)
        in_blocks = sum(each.total for each in files if each.unit == "block")
        limit = _NO_LINES * (2 * in_blocks > sum(each.total for each in files))
        return Survey(
            cases=len(self._entries),
            files=files,
            blockers=tuple(with_cases),
            handlers=largest,
            limit=limit if files else _DISTURBED,
        )

    def _play(self, entry: Entry, steps: int | None = None) -> Outcome:
        if entry.random_key != self._server.random_key:
            self._server.random_key = entry.random_key
            self._executor.stop()  # the server reads the key when it starts
        return self._executor.run(entry.case[:steps])

    def _play_all(self, entries: Sequence[Entry], phase: str) -> Iterator[tuple[Entry, Outcome]]:
        for number, entry in enumerate(entries):
            if number % _PROGRESS_EVERY == 0:
                self._link.emit(Phase(phase, f"{number:,} of {len(entries):,}"))
            yield entry, self._play(entry)
        self._executor.stop()

    def _first_cases(self) -> dict[int, Entry]:
        """For each edge that any case reaches."""
        first, unplayed = dict[int, Entry](), 0
        for entry, outcome in self._play_all(self._entries, "Playing the cases"):
            edges = edges_of(outcome.features)
            first |= dict.fromkeys(edges[self._is_known[edges] == 0].tolist(), entry)
            self._is_known[edges] = 1
            unplayed += outcome.verdict is Verdict.COULD_NOT_RUN
        if unplayed:
            self._link.emit(Notice(f"{counted(unplayed, 'case')} could not be played.", True))
        return first

    def _watch(self, tests: list[Test], nearest: list[Entry | None]) -> None:
        if not tests:
            return
        copies, stride = self._traps.trapped(), 1 + len(self._entries) // _MOST_PROBED_CASES
        wanted = {each.id for each in (*self._entries[::stride], *nearest) if each}
        entries = [each for each in self._entries if each.id in wanted]
        memory = self._server.process.memory
        probes = Probes(memory, [(copies[each.binary.path], each.probe) for each in tests])
        with probes.armed():
            for _, outcome in self._play_all(entries, "Watching the branches"):
                sent = b"".join(each.sent for each in outcome.exchanges).lower()
                for test, pairs in zip(tests, probes.take(), strict=True):
                    test.add(pairs, sent)

    def _with_cases(
        self, top: list[tuple[int, Branch]], nearest: list[Entry | None]
    ) -> list[Blocker]:
        """Each with the shortest start of its nearest case that reaches it."""
        self._link.emit(Phase("Finding the nearest requests"))
        self._is_known[[edge for edge, _ in top]] = 0
        played: dict[tuple[int, int], Outcome] = {}

        def play(entry: Entry, steps: int) -> Outcome:
            if (entry.id, steps) not in played:
                played[entry.id, steps] = self._play(entry, steps)
            return played[entry.id, steps]

        def completed(edge: int, branch: Branch, entry: Entry | None) -> Blocker:
            blocker = replace(
                branch.blocker, condition=branch.test.result() if branch.test else None
            )
            if entry is None:
                return blocker
            lengths = range(len(entry.case))
            steps = bisect_left(
                lengths, True, key=lambda n: edge in edges_of(play(entry, n).features)
            )
            exchanges = tuple(
                each._replace(received=each.received[:_KEPT_REPLY_BYTES], pushed=())
                for each in play(entry, steps).exchanges
            )
            return replace(blocker, case_id=entry.id, exchanges=exchanges)

        found = [completed(*each, entry) for each, entry in zip(top, nearest, strict=True)]
        self._executor.stop()
        return found
