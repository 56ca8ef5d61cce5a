"""`check`: playing the seeds, to see whether a campaign would work."""

from dataclasses import replace

from backtalk._campaign.jobs.check import CheckJob
from backtalk._campaign.jobs.check import CheckReport as CheckReport
from backtalk._campaign.jobs.check import PlayedSeed as PlayedSeed
from backtalk._commands.observer import Observer, masked_errors
from backtalk._commands.prepare import prepare_masked
from backtalk._model.settings.target import Inputs
from backtalk._workers.process import run_job


def check(inputs: Inputs, observer: Observer, show_secrets: bool) -> CheckReport:
    (target, seeds, _, exact), mask = prepare_masked(inputs, observer, show_secrets)
    given = [entry for entry in seeds if entry.parent is None]
    mutants = [entry for entry in seeds if entry.parent is not None and entry.id in exact]
    with masked_errors(mask):
        report = run_job(target, CheckJob(given, mutants, exact), observer.masked(mask).on_event)
    played = [
        replace(e, outcome=mask.outcome(e.outcome), finding=e.finding and mask.finding(e.finding))
        for e in report.seeds
    ]
    return replace(report, seeds=played)
