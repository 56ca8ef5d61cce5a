"""Hiding credentials in what a running command tells its user."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from backtalk._campaign.jobs.check import CheckReport
from backtalk._campaign.jobs.replay import Regression, Replayed
from backtalk._model.errors import SetupError
from backtalk._model.events import Event, Finding, Notice
from backtalk._triage.masking import Mask


def masked_events(mask: Mask, on_event: Callable[[Event], None]) -> Callable[[Event], None]:
    def pass_on(event: Event) -> None:
        if isinstance(event, Notice):
            event = replace(event, text=mask.text(event.text))
        elif isinstance(event, Finding):
            event = replace(event, title=mask.title(event))
        on_event(event)

    return pass_on


@contextmanager
def masked_errors(mask: Mask) -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        problem, fix = mask.text(error.problem), mask.text(error.fix)
        raise SetupError(problem, fix, mask.data(error.server_output)) from None


def masked_check(mask: Mask, report: CheckReport) -> CheckReport:
    seeds = [
        replace(e, outcome=mask.outcome(e.outcome), finding=e.finding and mask.finding(e.finding))
        for e in report.seeds
    ]
    return replace(report, seeds=seeds)


def masked_replay(mask: Mask, finding: Finding, replayed: Replayed) -> tuple[Finding, Replayed]:
    outcome, fault = mask.outcome(replayed.outcome), replayed.fault and mask.finding(replayed.fault)
    return mask.finding(finding), replace(
        replayed, outcome=outcome, fault=fault, doubt=mask.text(replayed.doubt)
    )


def masked_regression(mask: Mask, regression: Regression) -> Regression:
    return replace(
        regression,
        findings=[masked_replay(mask, *each) for each in regression.findings],
        failing_cases=[(entry, mask.finding(fault)) for entry, fault in regression.failing_cases],
    )
