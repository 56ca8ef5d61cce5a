"""`backtalk status` and `findings`."""

from backtalk._campaign.masked_reader import MaskedReader
from backtalk._cli import (
    options,
    views,
)


def status(
    folder: options.Folder, as_json: options.Json = False, show_secrets: options.ShowSecrets = False
) -> None:
    """Show a campaign's figures, whether it is running or not."""
    with MaskedReader(folder, show_secrets) as store:
        if as_json:
            views.show_json(views.status_json(store))
        else:
            views.show_status(store)


def findings(
    folder: options.Folder, as_json: options.Json = False, show_secrets: options.ShowSecrets = False
) -> None:
    """List a campaign's findings, whether it is running or not."""
    with MaskedReader(folder, show_secrets) as store:
        if as_json:
            views.show_json(list(map(views.finding_json, store.findings())))
        else:
            views.show_findings(store, with_requests=True)
