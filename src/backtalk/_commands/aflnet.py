"""`aflnet`: running a campaign while its folder is kept in AFLNet's layout too."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields, replace
from pathlib import Path
from time import monotonic

from backtalk._commands import fuzz
from backtalk._commands.observer import Observer
from backtalk._commands.options import Options
from backtalk._model.errors import SetupError
from backtalk._model.events import Event, Progress
from backtalk._model.settings.options import CLUSTER, LIMITS, SEARCH, WORKERS, only, without
from backtalk._model.settings.target import Target
from backtalk._report.aflnet import AflnetFolder
from backtalk._store.reader import CampaignReader
from backtalk._store.schema import is_campaign

_SHORTEST_GAP_S, _MOST_TIME_SHARE = 5.0, 0.02


def run(options: Options, resuming: bool, observer: Observer) -> None:
    folder = options.campaign().output
    _require_fit(folder, options.inputs.target, resuming)
    with _laying_out(folder, observer) as observer:
        if resuming:
            changes = only(options.values, LIMITS + WORKERS) | only(options.given, SEARCH)
            fuzz.resume(folder, Options(changes), options.target_permissions(), observer)
        else:
            config = replace(options.config, values=without(options.config.values, CLUSTER))
            fuzz.start(replace(options, config=config), observer)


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
