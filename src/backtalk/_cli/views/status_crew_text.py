"""What the screen and `status` say of a campaign that has several workers."""

import shlex

from backtalk._cli.views.console import status_fields
from backtalk._model.events import Status
from backtalk._model.settings.workers import Crew


def fields_with_workers(status: Status) -> dict[str, str]:
    return status_fields(status) | ({} if status.workers == 1 else {"workers": str(status.workers)})


def role_fields(crew: Crew) -> dict[str, str]:
    fields = {
        "also build": ", ".join(map(shlex.join, crew.builds)),
        "also method": ", ".join(crew.methods),
    }
    return {name: value for name, value in fields.items() if value}
