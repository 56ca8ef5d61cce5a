"""Playing the seeds and reporting how the server can be fuzzed."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from backtalk._campaign.calibrate import calibrate, seed_notices
from backtalk._campaign.findings.confirm import INVENTED, Confirmer
from backtalk._campaign.findings.faults import FAULTS
from backtalk._campaign.job import Link
from backtalk._campaign.jobs.replay import telling_fault
from backtalk._model.case import Case
from backtalk._model.events import Entry, Finding, Notice, Reach
from backtalk._model.outcome import Outcome, Verdict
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


@dataclass(frozen=True, kw_only=True)
class CheckReport:
    target: Target
    seeds: list[PlayedSeed]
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
        return 2 if any(each.outcome.verdict is Verdict.COULD_NOT_RUN for each in self.seeds) else 0


@dataclass(frozen=True)
class CheckJob:
    seeds: list[Entry]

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
        executor = server.executor(calibrated.seeds, link.emit)
        coverage, failed = _rerun(executor, played, server.has_traps)
        executor.stop()
        seeds = [_judged(server, seed, failed.get(seed.case, run), link) for seed, run in played]
        return CheckReport(
            target=server.target,
            seeds=seeds,
            address=server.address,
            executor=executor.name,
            edges=coverage.edge_count,
            coverage=server.reach(coverage.edges),
            stability=coverage.stability,
            unstable_functions=server.functions_at(coverage.varying_edges),
            setting=server.setting(executor.name),
        )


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
