"""`backtalk aflnet`: AFLNet's command line in, and its output folder out."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from pathlib import Path
from time import monotonic

import typer

from backtalk._cli.config import Config, ConfigFile
from backtalk._cli.inputs import inputs_of
from backtalk._cli.options.aflnet import AflnetOptions, OtherFlags
from backtalk._cli.options.campaign import CampaignOptions
from backtalk._cli.options.groups import with_option_groups
from backtalk._cli.options.permissions import permissions_in
from backtalk._cli.options.search import SearchOptions
from backtalk._cli.options.target import TargetOptions
from backtalk._cli.views import status
from backtalk._cli.views.console import console, notice_text
from backtalk._cli.views.live import following
from backtalk._commands import operations
from backtalk._commands.fuzz import exit_status_of
from backtalk._commands.operations import Observer
from backtalk._model.errors import SetupError
from backtalk._model.events import Event, Notice, Progress
from backtalk._model.settings.target import Target
from backtalk._report.aflnet import AflnetFolder
from backtalk._report.masked_reader import MaskedReader
from backtalk._store.reader import CampaignReader
from backtalk._store.schema import is_campaign

PARSING = {"allow_interspersed_args": False, "help_option_names": ["--help"]}
"""As in AFLNet, the first word that is no option begins the server's command, and -h is taken."""

_RESUME = Path("-")
_SHORTEST_GAP_S, _MOST_TIME_SHARE = 5.0, 0.02


@with_option_groups
def aflnet(
    flags: AflnetOptions,
    others: OtherFlags,
    target: TargetOptions,
    campaign: CampaignOptions,
    search: SearchOptions,
    config: ConfigFile = None,
) -> None:
    """Run AFLNet's command line, and leave its output layout in -o. With -i-, resume."""
    file, resuming = Config.find(config), target.seeds == _RESUME
    notices = _notices(flags, others, target)
    target, search = flags.in_target(target), flags.in_search(search, resuming)
    inputs, campaign = inputs_of(target, file), file.fill(campaign)
    folder = campaign.output or Path("backtalk-out")
    _require_fit(folder, inputs.target, resuming)
    for notice in notices:
        console(stderr=True).print(notice_text(notice))
    title = inputs.target.name or str(folder)
    # In this order, so that a second signal cannot end the last update.
    with following(title) as screen, _laying_out(folder, screen) as observer:
        if resuming:
            operations.resume(
                folder,
                campaign.limits,
                observer,
                permissions_in(inputs.target, file.fill(target)),
                search.applied_to,
                workers=campaign.workers,
            )
        else:
            chosen = search.over(file.fill(SearchOptions()))
            operations.fuzz(
                inputs,
                folder,
                campaign.limits,
                campaign.seed,
                observer,
                chosen,
                workers=campaign.workers,
            )
    with MaskedReader(folder) as store:
        status.show_summary(store)
        status.show_findings(store)
        raise typer.Exit(exit_status_of(store))


def _notices(flags: AflnetOptions, others: OtherFlags, target: TargetOptions) -> list[Notice]:
    notices = list(map(Notice, others.warnings()))
    if flags.megabytes == "none":
        notices.append(Notice("-m none is not needed: only --max-memory bounds what a case adds."))
    if target.seeds == _RESUME and target.dictionary:
        notices.append(Notice("-x is not read again: the campaign keeps its dictionary."))
    if "--data" in (target.command or ()):
        text = "--data stands in the server's command, so it goes to the server."
        notices.append(Notice(f"{text} backtalk's own options go before that.", warning=True))
    return notices


def _require_fit(folder: Path, given: Target, resuming: bool) -> None:
    if resuming and is_campaign(folder):
        with CampaignReader(folder) as store:
            _require_unchanged(store.settings().target, given, folder)
    elif is_campaign(folder):
        raise SetupError(
            f"{folder} already holds a campaign.",
            "Go on with it (-i-), or give -o another folder.",
        )
    elif resuming and os.path.exists(folder / "fuzzer_stats"):
        raise SetupError(
            f"{folder} has AFLNet's files, but no campaign of backtalk's to resume.",
            f"Start from its queue: -i {folder} -o NEW-FOLDER.",
        )


def _require_unchanged(stored: Target, given: Target, folder: Path) -> None:
    """AFLNet's users repeat the whole command line, and a change in it must not pass unheeded."""
    given = replace(given, data=tuple(each.resolve() for each in given.data))
    plain = Target(command=(), directory=given.directory, protocol="")
    settled_later = {"protocol_source", "remote"}
    for name in (field.name for field in fields(Target) if field.name not in settled_later):
        if getattr(given, name) not in (getattr(plain, name), getattr(stored, name)):
            raise SetupError(
                f"-i- uses the campaign's own settings, and this command line has another {name}.",
                f"Leave that out, or start from its corpus: -i {folder} -o NEW-FOLDER.",
            )


@contextmanager
def _laying_out(folder: Path, observer: Observer) -> Iterator[Observer]:
    """Keep AFLNet's files fresh at a small share of the time, and complete them at the end."""
    layout, due = AflnetFolder(folder), 0.0

    def on_event(event: Event) -> None:
        nonlocal due
        observer.on_event(event)
        if isinstance(event, Progress) and (began := monotonic()) >= due:
            # Trouble with these copies must not cost the campaign. The last update reports it.
            with suppress(OSError), CampaignReader(folder) as store:
                layout.update(store, os.getpid())
            due = began + max(_SHORTEST_GAP_S, (monotonic() - began) / _MOST_TIME_SHARE)

    def complete() -> None:
        with CampaignReader(folder) as store:
            layout.update(store)

    try:
        yield replace(observer, on_event=on_event)
    except SetupError:
        if due:
            with suppress(OSError, SetupError):
                complete()
        raise
    complete()
