"""The `backtalk` command. Exit status: 0 nothing found, 1 a finding, 2 could not run."""

import sys
import traceback
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from backtalk._api import demo as demonstration
from backtalk._api import operations
from backtalk._cli import (
    aflnet_command,
    compare_command,
    coverage_command,
    options,
    replay_command,
    report_commands,
    seed_commands,
    views,
)
from backtalk._cli.campaign_options import CampaignOptions
from backtalk._cli.cluster_options import ClusterOptions, pool_for
from backtalk._cli.config import Config, ConfigFile
from backtalk._cli.groups import given_flags, with_option_groups
from backtalk._cli.help import App
from backtalk._cli.inputs import inputs_of
from backtalk._cli.screen import following
from backtalk._cli.search_options import SearchOptions
from backtalk._cli.target_options import TargetOptions
from backtalk._cli.text import console, notice_text
from backtalk._model.errors import SetupError
from backtalk._model.records import Event, Notice
from backtalk._model.wording import output_lines, printable
from backtalk._store.reader import CampaignReader
from backtalk._triage.grouping import is_ignored

_FOUND, _COULD_NOT_RUN = 1, 2
_LIMIT_FLAGS = {"--time", "--execs", "--stop-on-finding"}
_CREW_FLAGS = {"--jobs", "--also-build", "--also-method"}
_RESUME_FLAGS = {*_LIMIT_FLAGS, *_CREW_FLAGS, "--allow-remote", "--ignore"}

app = App(
    help="A stateful, coverage-guided fuzzer for network servers.",
    epilog="Exit status: 0 nothing found, 1 a finding, 2 could not run.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"backtalk {version('backtalk')}")
        raise typer.Exit


@app.callback()
def _common(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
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


@app.command()
@with_option_groups
def check(target: TargetOptions, config: ConfigFile = None) -> None:
    """Start the server, play the seeds, show each exchange, and diagnose."""
    inputs, events = inputs_of(target, Config.find(config)), list[Event]()
    report = operations.check(inputs, operations.Observer(events.append))
    views.show_check(report)
    for event in events:
        if isinstance(event, Notice):
            console().print(notice_text(event))
    titles = [played.finding.title for played in report.seeds if played.finding]
    raise typer.Exit(_FOUND * any(not is_ignored(title, inputs.target.ignore) for title in titles))


@app.command()
@with_option_groups
def fuzz(
    target: TargetOptions,
    campaign: CampaignOptions,
    search: SearchOptions,
    cluster: ClusterOptions,
    resume: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Go on with this campaign.")
    ] = None,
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
            allow_remote = bool(target.allow_remote)
            operations.resume(
                folder,
                campaign.limits,
                observer,
                allow_remote,
                search.applied_to,
                target.ignore or (),
                crew=crew,
                pool=pool,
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
            )
    with CampaignReader(folder) as store:
        views.show_summary(store)
        views.show_findings(store)
        raise typer.Exit(_exit_status(store))


@app.command()
def status(folder: options.Folder, as_json: options.Json = False) -> None:
    """Show a campaign's figures, whether it is running or not."""
    with CampaignReader(folder) as store:
        if as_json:
            views.show_json(views.status_json(store))
        else:
            views.show_status(store)


@app.command()
def findings(folder: options.Folder, as_json: options.Json = False) -> None:
    """List a campaign's findings, whether it is running or not."""
    with CampaignReader(folder) as store:
        if as_json:
            views.show_json(list(map(views.finding_json, store.findings())))
        else:
            views.show_findings(store, with_requests=True)


app.command()(replay_command.replay)
app.command()(report_commands.report)
app.command()(report_commands.export)
app.command()(seed_commands.record)
app.command("import")(seed_commands.import_)
app.command()(seed_commands.show)
app.command()(coverage_command.coverage)
app.command()(compare_command.compare)
app.command(context_settings=aflnet_command.PARSING)(aflnet_command.aflnet)


def _refuse_with_resume(flags: list[str]) -> None:
    for flag in flags:
        if flag not in _RESUME_FLAGS:
            raise SetupError(
                f"--resume uses the campaign's own settings, so {flag} cannot be given with it.",
                "Give only limits such as --time, -j, and search options, or start a new campaign.",
            )


def _exit_status(store: CampaignReader) -> int:
    return _FOUND * any(finding.stands for finding in store.findings())


def _show_error(error: SetupError) -> None:
    err = console(stderr=True)
    err.print(Text.assemble(("error: ", "bold red"), printable(error.problem)))
    if lines := output_lines(error.server_output, 20):
        err.print("The server's output:\n" + "\n".join(f"  {line}" for line in lines))
    err.print(Text.assemble(("fix: ", "bold"), printable(error.fix)))


def main() -> None:
    try:
        app(prog_name="backtalk")
    except Exception as error:
        # Python's own status for an exception, 1, would claim a finding.
        with suppress(OSError):
            if isinstance(error, SetupError):
                _show_error(error)
            elif isinstance(error, OSError):
                _show_error(SetupError(f"{error}.", "Put that right, and run the command again."))
            else:
                traceback.print_exc()
                print("error: This is a fault in backtalk itself.", file=sys.stderr)
        sys.exit(_COULD_NOT_RUN)
