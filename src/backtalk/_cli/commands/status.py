"""`backtalk status` and `findings`."""

from backtalk._cli.options import Folder, Json, ShowSecrets
from backtalk._cli.views import status as views
from backtalk._commands.status import read_overview


def status(folder: Folder, as_json: Json = False, show_secrets: ShowSecrets = False) -> None:
    overview = read_overview(folder, show_secrets)
    if as_json:
        views.show_json(views.status_json(overview))
    else:
        views.show_status(overview)


def findings(folder: Folder, as_json: Json = False, show_secrets: ShowSecrets = False) -> None:
    overview = read_overview(folder, show_secrets)
    if as_json:
        views.show_json(list(map(views.finding_json, overview.findings)))
    else:
        views.show_findings(overview, with_requests=True)
