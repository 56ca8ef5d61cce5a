"""`backtalk demo`, `check` and `fuzz`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from backtalk._api import demo as demonstration
from backtalk._api import operations
from backtalk._api.campaigns import exit_status_of
from backtalk._api.showing import masked_check
from backtalk._campaign.masked_reader import MaskedReader
from backtalk._cli import (
    options,
    views,
)
from backtalk._cli.campaign_options import CampaignOptions
from backtalk._cli.cluster_options import ClusterOptions, pool_for
from backtalk._cli.config import Config, ConfigFile
from backtalk._cli.groups import given_flags, with_option_groups
from backtalk._cli.inputs import inputs_of
from backtalk._cli.permission_options import PERMISSION_FLAGS, permissions_of
from backtalk._cli.played_views import show_check
from backtalk._cli.screen import following
from backtalk._cli.search_options import SearchOptions
from backtalk._cli.target_options import TargetOptions
from backtalk._cli.text import console, notice_text
from backtalk._model.errors import SetupError
from backtalk._model.records import Event, Notice
from backtalk._store.reader import CampaignReader

_LIMIT_FLAGS = {"--time", "--execs", "--stop-on-finding"}
_CREW_FLAGS = {"--jobs", "--also-build", "--also-method"}
_RESUME_FLAGS = {*_LIMIT_FLAGS, *_CREW_FLAGS, *PERMISSION_FLAGS, "--ignore"}


def demo(
    output: options.Output = None,
    time: options.Time = 120,
    seed: options.RandomSeed = None,
    no_sandbox: options.NoSandbox = None,
) -> None:
    """Fuzz the bundled example server until its planted faults are found."""
    folder = output or demonstration.unused_folder()
    with following("the example server") as observer:
        demonstration.demo(folder, time or 0, seed, not no_sandbox, observer)
    with CampaignReader(folder) as store:
        views.show_summary(store)
        found = sum(finding.reproduced > 0 for finding in store.findings())
        console().print(f"Found {found} of the {demonstration.PLANTED_FAULTS} planted faults.")
        views.show_findings(store, with_requests=True)
    raise typer.Exit(found < demonstration.PLANTED_FAULTS)


@with_option_groups
def check(
    target: TargetOptions, show_secrets: options.ShowSecrets = False, config: ConfigFile = None
) -> None:
    """Start the server, play the seeds, show each exchange, and diagnose."""
    inputs, events = inputs_of(target, Config.find(config)), list[Event]()
    report, mask = operations.check(inputs, operations.Observer(events.append), show_secrets)
    show_check(masked_check(mask, report))
    for event in events:
        if isinstance(event, Notice):
            console().print(notice_text(event))
    raise typer.Exit(report.exit_status)


@with_option_groups
def fuzz(
    target: TargetOptions,
    campaign: CampaignOptions,
    search: SearchOptions,
    cluster: ClusterOptions,
    resume: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Go on with this campaign.")
    ] = None,
    show_secrets: options.ShowSecrets = False,
    config: ConfigFile = None,
) -> None:
    """Run a campaign, in backtalk-out unless -o is given, until Ctrl-C, --time or --execs."""
    file = Config.find(config)
    pool = pool_for(cluster, campaign.jobs, file.fill(cluster), file.fill(campaign).jobs)
    if resume:
        folder = resume
        _refuse_with_resume([*given_flags(target), *given_flags(campaign)])
        crew = campaign.crew
        # Or a run that the file bounds would go on for ever.
        if not _LIMIT_FLAGS.intersection(given_flags(campaign)):
            campaign = file.fill(campaign)
        with following(str(folder)) as observer:
            operations.resume(
                folder,
                campaign.limits,
                observer,
                permissions_of(target),
                search.applied_to,
                target.ignore or (),
                crew=crew,
                pool=pool,
                show_secrets=show_secrets,
            )
    else:
        inputs, campaign = inputs_of(target, file), file.fill(campaign)
        campaign = replace(campaign, jobs=None) if pool else campaign
        chosen = search.over(file.fill(SearchOptions()))
        folder = campaign.output or Path("backtalk-out")
        with following(inputs.target.name) as observer:
            operations.fuzz(
                inputs,
                folder,
                campaign.limits,
                campaign.seed,
                observer,
                chosen,
                crew=campaign.crew,
                pool=pool,
                show_secrets=show_secrets,
            )
    with MaskedReader(folder, show_secrets) as store:
        views.show_summary(store)
        views.show_findings(store)
        raise typer.Exit(exit_status_of(store))


def _refuse_with_resume(flags: list[str]) -> None:
    for flag in flags:
        if flag not in _RESUME_FLAGS:
            raise SetupError(
                f"--resume uses the campaign's own settings, so {flag} cannot be given with it.",
                "Give only limits such as --time, -j, and search options, or start a new campaign.",
            )
