"""`backtalk aflnet`: AFLNet's command line in, and its output folder out."""

from pathlib import Path
from typing import Annotated

from backtalk._cli.aflnet_flags import AflnetOptions, OtherFlags
from backtalk._cli.commands.fuzz import end_campaign
from backtalk._cli.options import ConfigFile, with_option_groups
from backtalk._cli.views.console import show_notice
from backtalk._cli.views.live import following
from backtalk._commands.aflnet import run
from backtalk._commands.config import Config
from backtalk._commands.options import Options
from backtalk._model.events import Notice
from backtalk._model.settings.options import CAMPAIGN, TARGET, Given

PARSING = {"allow_interspersed_args": False, "help_option_names": ["--help"]}
"""As in AFLNet, the first word that is no option begins the server's command, and -h is taken."""

_RESUME = (Path("-"),)


@with_option_groups
def aflnet(
    flags: AflnetOptions,
    others: OtherFlags,
    given: Annotated[Given, TARGET + CAMPAIGN],
    config: ConfigFile = None,
) -> None:
    resuming, notices = given.get("seeds") == _RESUME, _notices(flags, others, given)
    options = Options(flags.added_to(given, resuming), Config.find(config))
    folder = options.campaign().output
    title = options.inputs.target.name or str(folder)
    for notice in notices:
        show_notice(notice)
    with following(title) as observer:
        run(options, resuming, observer)
    end_campaign(folder)


def _notices(flags: AflnetOptions, others: OtherFlags, given: Given) -> list[Notice]:
    notices = list(map(Notice, others.warnings()))
    if flags.megabytes == "none":
        notices.append(Notice("-m none is not needed: only --max-memory bounds what a case adds."))
    if flags.local_port and (flags.address or "").lower().startswith("tcp"):
        notices.append(Notice("-l has no effect over TCP, where replies come on the connection."))
    if given.get("seeds") == _RESUME and "dictionaries" in given:
        notices.append(Notice("-x is not read again: the campaign keeps its dictionary."))
    if "--data" in given.get("command", ()):
        text = "--data stands in the server's command, so it goes to the server."
        notices.append(Notice(f"{text} backtalk's own options go before that.", warning=True))
    return notices
