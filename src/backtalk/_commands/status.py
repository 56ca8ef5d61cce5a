"""`status` and `findings`: what is shown of a stored campaign, with its credentials masked."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from backtalk._commands.outlook import growth_of, with_last_edge
from backtalk._model.events import Finding, Forecast, Notice, Status, Transition
from backtalk._report.finding_folder import folder_of
from backtalk._report.finding_folder import shrinkage as shrinkage
from backtalk._report.masked_reader import MaskedReader
from backtalk._store.codec import Settings
from backtalk._store.reader import CampaignReader, Statistics, statistics_of


@dataclass(frozen=True, kw_only=True)
class Overview:
    folder: Path
    is_running: bool
    is_untested: bool
    """Whether the latest run is short of its first mutant."""
    settings: Settings
    status: Status
    forecast: Forecast
    statistics: Statistics
    transitions: list[Transition]
    findings: list[Finding]
    notices: list[Notice]

    @classmethod
    def of(cls, store: CampaignReader) -> Self:
        growth = growth_of(store.timeline())
        return cls(
            folder=store.folder,
            is_running=store.is_running,
            is_untested=store.is_untested(),
            settings=store.settings(),
            status=with_last_edge(store.status(), growth),
            forecast=growth.forecast(),
            statistics=statistics_of(store.counts()),
            transitions=store.transitions(),
            findings=store.findings(),
            notices=store.notices(),
        )

    def folder_of(self, finding: Finding) -> Path:
        return folder_of(self.folder, finding)


def read_overview(folder: Path, show_secrets: bool = False) -> Overview:
    with MaskedReader(folder, show_secrets) as store:
        return Overview.of(store)


def read_status(folder: Path) -> tuple[Status, bool]:
    """The figures alone, which is cheap enough to poll, and whether the campaign is running."""
    with CampaignReader(folder) as store:
        return store.status(), store.is_running
