"""`backtalk status` and `findings`."""

from backtalk._cli import (
    options,
    views,
)
from backtalk._store.reader import CampaignReader


def status(folder: options.Folder, as_json: options.Json = False) -> None:
    """Show a campaign's figures, whether it is running or not."""
    with CampaignReader(folder) as store:
        if as_json:
            views.show_json(views.status_json(store))
        else:
            views.show_status(store)


def findings(folder: options.Folder, as_json: options.Json = False) -> None:
    """List a campaign's findings, whether it is running or not."""
    with CampaignReader(folder) as store:
        if as_json:
            views.show_json(list(map(views.finding_json, store.findings())))
        else:
            views.show_findings(store, with_requests=True)
