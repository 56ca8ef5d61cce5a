"""`backtalk demo`, `check`, `init` and `fuzz`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from backtalk._cli.options import ConfigFile, ShowSecrets, with_option_groups
from backtalk._cli.views import status
from backtalk._cli.views.console import console, notice_text
from backtalk._cli.views.live import following
from backtalk._cli.views.replay import show_check
from backtalk._commands import check as checking
from backtalk._commands import demo as demonstration
from backtalk._commands import fuzz as fuzzing
from backtalk._commands import init as initialising
from backtalk._commands.config import Config
from backtalk._commands.observer import Observer
from backtalk._commands.options import Options
from backtalk._commands.status import read_overview
from backtalk._model.errors import SetupError
from backtalk._model.events import Event, Finding, Notice
from backtalk._model.settings.options import CAMPAIGN, CLUSTER, SETTINGS, TARGET, Given, named

_DEMO_SECONDS = 120
_DEMO = (
    replace(SETTINGS["output"], default="backtalk-demo"),
    replace(SETTINGS["seconds"], default=_DEMO_SECONDS),
    *named("random_seed", "sandbox"),
)


@with_option_groups
def demo(given: Annotated[Given, _DEMO]) -> None:
    folder = given.get("output") or demonstration.unused_folder()
    seconds, sandbox = given.get("seconds", _DEMO_SECONDS), given.get("sandbox", True)
    with following("the example server") as observer:
        demonstration.demo(folder, seconds, given.get("random_seed"), sandbox, observer)
    overview = read_overview(folder, show_secrets=True)
    status.show_summary(overview)
    found = sum(finding.reproduced > 0 for finding in overview.findings)
    console().print(f"Found {found} of the {demonstration.PLANTED_FAULTS} planted faults.")
    status.show_findings(overview, with_requests=True)
    raise typer.Exit(found < demonstration.PLANTED_FAULTS)


@with_option_groups
def check(
    given: Annotated[Given, TARGET], show_secrets: ShowSecrets = False, config: ConfigFile = None
) -> None:
    raise typer.Exit(_check(Options(given, Config.find(config)), show_secrets).exit_status)


@with_option_groups
def init(given: Annotated[Given, TARGET], show_secrets: ShowSecrets = False) -> None:
    initialising.require_no_config()
    report = _check(Options(given), show_secrets)
    if report.exit_status == 2:
        raise SetupError(
            "No file was written, as the seeds could not be played.",
            "Put right what is said above.",
        )
    file = initialising.write_config(given, report)
    console().print(f"\nWrote {file}. From this folder, `backtalk fuzz` now needs no options.")
    if initialising.holds_secrets(given):
        text = f"{file} holds the values of --login or --env, so only you may read it."
        console().print(notice_text(Notice(f"{text} Commit no real password.", warning=True)))
    raise typer.Exit(report.exit_status)


def _check(options: Options, show_secrets: bool) -> checking.CheckReport:
    events = list[Event]()
    try:
        report = checking.check(options.inputs, Observer(events.append), show_secrets)
        show_check(report)
    finally:  # a note may explain the error, as that of a protocol which was only guessed
        for event in events:
            if isinstance(event, Notice):
                console().print(notice_text(event))
    return report


@with_option_groups
def fuzz(
    given: Annotated[Given, TARGET + CAMPAIGN + CLUSTER],
    resume: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Go on with this campaign.")
    ] = None,
    show_secrets: ShowSecrets = False,
    config: ConfigFile = None,
) -> None:
    options = Options(given, Config.find(config))
    earlier: list[Finding] = []
    if resume:
        with following(str(resume)) as observer:
            earlier = fuzzing.resume(resume, options, options.permissions(), observer, show_secrets)
    else:
        with following(options.inputs.target.name) as observer:
            fuzzing.start(options, observer, show_secrets)
    end_campaign(resume or options.campaign().output, show_secrets, earlier)


def end_campaign(folder: Path, show_secrets: bool = False, earlier: Sequence[Finding] = ()) -> None:
    """`earlier` are the findings as they were before this run."""
    overview = read_overview(folder, show_secrets)
    status.show_summary(overview)
    status.show_findings(overview)
    status.show_not_hit_again(overview, earlier)
    raise typer.Exit(fuzzing.exit_status(folder))
