"""Playing some seeds before all else, to stop early if a campaign could learn nothing."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from backtalk._campaign.calibrate_diagnosis import accepted, answers, no_replies, refusal_notices
from backtalk._campaign.findings.faults import FAULTS
from backtalk._model.case import Case
from backtalk._model.events import Entry, Notice
from backtalk._model.outcome import GREETING_LABEL, RECONNECT_LABEL, TRANSFER_LABEL, Outcome
from backtalk._model.protocol import Protocol
from backtalk._target.interface import Subject

_SAMPLE_SIZE = 4


@dataclass(frozen=True)
class Calibrated:
    seeds: list[Entry]
    """In the spelling that this server takes."""
    played: list[tuple[Case, Outcome]]
    """A sample of them."""
    labels: frozenset[str]
    """Those of well-formed requests."""


def calibrate(subject: Subject, seeds: list[Entry], notify: Callable[[Notice], None]) -> Calibrated:
    protocol, outcomes = subject.protocol, _play_sample(subject, seeds)
    respelt = [replace(seed, case=protocol.respell(seed.case)) for seed in seeds]
    requests = sum(outcome.steps_run for outcome in outcomes)
    if respelt != seeds and accepted(protocol, outcomes) < requests:
        other_outcomes = _play_sample(subject, respelt)
        if accepted(protocol, other_outcomes) > accepted(protocol, outcomes):
            notify(Notice("The server accepts more requests that end in LF, so CR is left out."))
            seeds, outcomes = respelt, other_outcomes
    if not (answers(outcomes) or FAULTS & {outcome.verdict for outcome in outcomes}):
        raise no_replies(subject, outcomes[0])
    for notice in subject.observations(outcomes) + refusal_notices(subject, outcomes):
        notify(notice)
    played = list(zip(_sample(seeds), outcomes, strict=True))
    return Calibrated(seeds, played, _labels(protocol, seeds))


def _sample(seeds: list[Entry]) -> list[Case]:
    return [seed.case for seed in seeds[:: -(-len(seeds) // _SAMPLE_SIZE)]]


def _play_sample(subject: Subject, seeds: list[Entry]) -> list[Outcome]:
    with subject.learning(subject.target.timeout_s):
        return list(map(subject.play, _sample(seeds)))


def _labels(protocol: Protocol, seeds: list[Entry]) -> frozenset[str]:
    cases = [*(seed.case for seed in seeds), protocol.case_of(protocol.sample_requests)]
    labels = {protocol.start().send(step.message)[0] for case in cases for step in case}
    return frozenset({*labels, GREETING_LABEL, TRANSFER_LABEL, RECONNECT_LABEL})
