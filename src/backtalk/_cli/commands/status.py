"""`backtalk status` and `findings`."""

from backtalk._cli.options import common
from backtalk._cli.views import status as views
from backtalk._report.masked_reader import MaskedReader


def status(
    folder: common.Folder, as_json: common.Json = False, show_secrets: common.ShowSecrets = False
) -> None:
    """Show a campaign's figures, whether it is running or not."""
    with MaskedReader(folder, show_secrets) as store:
        if as_json:
            views.show_json(views.status_json(store))
        else:
            views.show_status(store)


def findings(
    folder: common.Folder, as_json: common.Json = False, show_secrets: common.ShowSecrets = False
) -> None:
    """List a campaign's findings, whether it is running or not."""
    with MaskedReader(folder, show_secrets) as store:
        if as_json:
            views.show_json(list(map(views.finding_json, store.findings())))
        else:
            views.show_findings(store, with_requests=True)
