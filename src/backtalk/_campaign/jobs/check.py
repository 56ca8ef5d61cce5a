"""Playing the seeds and reporting how the server can be fuzzed."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from backtalk._campaign.calibrate import accepted, calibrate, seed_notices
from backtalk._campaign.findings.confirm import INVENTED, Confirmer
from backtalk._campaign.findings.faults import FAULTS
from backtalk._campaign.findings.verify_fix import FEWEST_TRIES, needs_met_by
from backtalk._campaign.job import Link
from backtalk._campaign.jobs.replay import telling_fault
from backtalk._campaign.one_way import confirm_one_way
from backtalk._campaign.random_streams import drawing_from
from backtalk._model.case import Case
from backtalk._model.events import Entry, Finding, Notice, Reach
from backtalk._model.outcome import Outcome, Verdict
from backtalk._model.recording import Exact, Origin
from backtalk._model.roles import Executor
from backtalk._model.settings.target import Target
from backtalk._target.client.connection import Address
from backtalk._target.interface import Server

if TYPE_CHECKING:
    from backtalk._search.feedback.coverage import Coverage

_STABILITY_RERUNS = 4


@dataclass(frozen=True)
class PlayedSeed:
    entry: Entry
    outcome: Outcome
    finding: Finding | None
    doubt: str = ""
    """Why it shows nothing that this case passes, and what to do."""


@dataclass(frozen=True, kw_only=True)
class CheckReport:
    target: Target
    seeds: list[PlayedSeed]
    """The seeds, and then those of a corpus's other cases that did not pass."""
    corpus_cases: int
    """How many other cases were played."""
    corpus_passed: int
    address: Address
    executor: str
    edges: int
    coverage: tuple[Reach, ...]
    stability: float
    unstable_functions: list[str]
    """Those with most varying edges first."""
    setting: dict[str, str]
    """How the server is confined and changed, by topic."""

    @property
    def exit_status(self) -> int:
        if any(each.finding and not each.finding.ignored for each in self.seeds):
            return 1
        not_run = any(each.outcome.verdict is Verdict.COULD_NOT_RUN for each in self.seeds)
        return 2 if not_run or any(each.doubt for each in self.seeds) else 0


@dataclass(frozen=True)
class CheckJob:
    seeds: list[Entry]
    mutants: list[Entry] = field(default_factory=list)
    """The other cases of a corpus."""
    exact: Mapping[int, Exact] = field(default_factory=dict)

    def run(self, server: Server, link: Link) -> CheckReport:
        calibrated = calibrate(server, self.seeds, link.emit)
        # Not twice: on a server that lives on, the second run would meet what the first has left.
        known = dict(calibrated.played)
        played = [
            (seed, known.get(seed.case) or server.play(seed.case)) for seed in calibrated.seeds
        ]
        for notice in seed_notices(server, calibrated, played):
            link.emit(notice)
        server.watch_edges()
        executor = server.executor(calibrated.seeds, link.emit, by_clock=True)
        if calibrated.is_one_way:
            link.emit(confirm_one_way(server, executor, calibrated.played))
        coverage, failed = _rerun(executor, played, server.has_traps)
        runs = [(each, _run_mutant(executor, each, coverage)) for each in self.mutants]
        executor.stop()
        seeds = [_judged(server, seed, failed.get(seed.case, run), link) for seed, run in played]
        unmet = self._unmet_needs(server)
        seeds = [_lacking(each, unmet) for each in self._with_doubts(server, seeds)]
        mutants = (_lacking(self._judged_mutant(server, *each, link), unmet) for each in runs)
        not_passed = [e for e in mutants if e.doubt or e.finding or _could_not_run(e.outcome)]
        return CheckReport(
            target=server.target,
            seeds=seeds + not_passed,
            corpus_cases=len(runs),
            corpus_passed=len(runs) - len(not_passed),
            address=server.address,
            executor=executor.name,
            edges=coverage.edge_count,
            coverage=server.reach(coverage.edges),
            stability=coverage.stability,
            unstable_functions=server.functions_at(coverage.varying_edges),
            setting=server.setting(executor.name),
        )

    def _doubt(self, server: Server, played: PlayedSeed) -> str:
        if played.finding or not (exact := self.exact.get(played.entry.id)):
            return ""
        run = played.outcome
        if exact.origin is Origin.FINDING:  # the faulty request may now get any answer
            run = replace(run, exchanges=run.exchanges[: len(exact.case)])
        if (now := accepted(server.protocol, [run])) >= (then := exact.accepted):
            return ""
        return (
            f"the server accepts {now} of its requests, and accepted {then} when it was written."
            " If that is as it should be, remove the line `accepted` from the file"
        )

    def _unmet_needs(self, server: Server) -> dict[int, list[str]]:
        needs = {id: exact.needs for id, exact in self.exact.items() if exact.needs}
        met = needs_met_by(server.target, server.instrumentation()) if needs else set()
        return {id: [each for each in own if each not in met] for id, own in needs.items()}

    def _with_doubts(self, server: Server, seeds: list[PlayedSeed]) -> list[PlayedSeed]:
        """One seed may use a command that is gone. If all fare worse, the set-up is wrong."""
        counted = [e for e in seeds if (x := self.exact.get(e.entry.id)) and x.accepted]
        if not all(self._doubt(server, each) for each in counted):
            return seeds
        return [replace(each, doubt=self._doubt(server, each)) for each in seeds]

    def _judged_mutant(self, server: Server, entry: Entry, run: Outcome, link: Link) -> PlayedSeed:
        exact = self.exact[entry.id]
        if exact.origin is Origin.FINDING and run.verdict not in FAULTS:
            with drawing_from(server, exact.stream or server.random_key):
                run = _try_afresh(server, entry.case, has_stream=bool(exact.stream))
                played = _judged(server, entry, run, link)
        else:
            played = _judged(server, entry, run, link)
        return replace(played, doubt=self._doubt(server, played))


def _lacking(played: PlayedSeed, unmet: Mapping[int, list[str]]) -> PlayedSeed:
    if played.finding or not (needs := unmet.get(played.entry.id)):
        return played
    doubt = f"its fault shows only with {' and '.join(needs)}, which this run lacks."
    return replace(played, doubt=f"{doubt} Add that, or remove the line `needs` from the file")


def _could_not_run(outcome: Outcome) -> bool:
    return outcome.verdict is Verdict.COULD_NOT_RUN


def _run_mutant(executor: Executor, entry: Entry, coverage: "Coverage") -> Outcome:
    if _could_not_run(outcome := executor.run(entry.case)):  # the case before may be to blame
        executor.stop()
        outcome = executor.run(entry.case)
    coverage.add(outcome.features)
    return outcome


def _try_afresh(server: Server, case: Case, has_stream: bool) -> Outcome:
    """As often as `replay` tries a finding, since a bug may come only by chance."""
    tries = [server.reference(server.determinism_settings)] if has_stream else []
    tries += [server.reference()] * FEWEST_TRIES
    with server.learning(server.target.timeout_s):
        for reference in tries:
            if (outcome := reference.run(case)).verdict is not Verdict.OK:
                break
    return outcome


def _judged(server: Server, seed: Entry, outcome: Outcome, link: Link) -> PlayedSeed:
    if outcome.verdict not in FAULTS:
        return PlayedSeed(seed, outcome, None)
    fault = telling_fault(server, outcome, seed.case, server.determinism_settings)
    if not fault.ignored and Confirmer(server).is_invented(fault):
        link.emit(Notice(f"In the seed {seed.name}, {fault.title} {INVENTED}", warning=True))
        return PlayedSeed(seed, outcome, None)
    return PlayedSeed(seed, outcome, fault)


def _rerun(
    executor: Executor, played: list[tuple[Entry, Outcome]], has_traps: bool
) -> tuple["Coverage", dict[Case, Outcome]]:
    """The seeds' coverage, and the outcomes of those that fail now though they did not at first."""
    from backtalk._search.feedback.coverage import Coverage

    coverage, failed = Coverage(), {}
    for seed, first in played:
        if first.verdict is not Verdict.OK or not (first.features or has_traps):
            continue
        runs = [executor.run(seed.case) for _ in range(1 + _STABILITY_RERUNS)]
        coverage.add(runs[0].features)
        for run in runs:
            coverage.compare(runs[0].features, run.features)
            if run.verdict in FAULTS:
                failed[seed.case] = run
    if not coverage.edge_count:  # an instrumented server whose seeds all fail still has edges
        for seed, first in played:
            coverage.add((executor.run(seed.case) if has_traps else first).features)
    return coverage, failed
