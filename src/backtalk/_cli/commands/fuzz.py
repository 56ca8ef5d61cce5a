"""`backtalk demo`, `check` and `fuzz`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from backtalk._cli.config import Config, ConfigFile
from backtalk._cli.inputs import inputs_of
from backtalk._cli.options import common
from backtalk._cli.options.campaign import CampaignOptions
from backtalk._cli.options.cluster import ClusterOptions, pool_for
from backtalk._cli.options.groups import given_flags, with_option_groups
from backtalk._cli.options.permissions import PERMISSION_FLAGS, permissions_of
from backtalk._cli.options.search import SearchOptions
from backtalk._cli.options.target import TargetOptions
from backtalk._cli.views import status
from backtalk._cli.views.console import console, notice_text
from backtalk._cli.views.live import following
from backtalk._cli.views.replay import show_check
from backtalk._commands import demo as demonstration
from backtalk._commands import operations
from backtalk._commands.fuzz import exit_status_of
from backtalk._commands.masked_output import masked_check
from backtalk._model.errors import SetupError
from backtalk._model.events import Event, Notice
from backtalk._report.masked_reader import MaskedReader
from backtalk._store.reader import CampaignReader

_LIMIT_FLAGS = {"--time", "--execs", "--stop-on-finding"}
_WORKER_FLAGS = {"--jobs", "--also-build", "--also-method"}
_RESUME_FLAGS = {*_LIMIT_FLAGS, *_WORKER_FLAGS, *PERMISSION_FLAGS, "--ignore"}


def demo(
    output: common.Output = None,
    time: common.Time = 120,
    seed: common.RandomSeed = None,
    no_sandbox: common.NoSandbox = None,
) -> None:
    """Fuzz the bundled example server until its planted faults are found."""
    folder = output or demonstration.unused_folder()
    with following("the example server") as observer:
        demonstration.demo(folder, time or 0, seed, not no_sandbox, observer)
    with CampaignReader(folder) as store:
        status.show_summary(store)
        found = sum(finding.reproduced > 0 for finding in store.findings())
        console().print(f"Found {found} of the {demonstration.PLANTED_FAULTS} planted faults.")
        status.show_findings(store, with_requests=True)
    raise typer.Exit(found < demonstration.PLANTED_FAULTS)


@with_option_groups
def check(
    target: TargetOptions, show_secrets: common.ShowSecrets = False, config: ConfigFile = None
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
    show_secrets: common.ShowSecrets = False,
    config: ConfigFile = None,
) -> None:
    """Run a campaign, in backtalk-out unless -o is given, until Ctrl-C, --time or --execs."""
    file = Config.find(config)
    pool = pool_for(cluster, campaign.jobs, file.fill(cluster), file.fill(campaign).jobs)
    if resume:
        folder = resume
        _refuse_with_resume([*given_flags(target), *given_flags(campaign)])
        workers = campaign.workers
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
                workers=workers,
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
                workers=campaign.workers,
                pool=pool,
                show_secrets=show_secrets,
            )
    with MaskedReader(folder, show_secrets) as store:
        status.show_summary(store)
        status.show_findings(store)
        raise typer.Exit(exit_status_of(store))


def _refuse_with_resume(flags: list[str]) -> None:
    for flag in flags:
        if flag not in _RESUME_FLAGS:
            raise SetupError(
                f"--resume uses the campaign's own settings, so {flag} cannot be given with it.",
                "Give only limits such as --time, -j, and search options, or start a new campaign.",
            )
