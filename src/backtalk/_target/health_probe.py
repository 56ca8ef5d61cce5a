"""Telling a healthy server from a wedged one, by its replies to the starts of seeds."""

from collections.abc import Sequence
from itertools import takewhile
from operator import attrgetter
from typing import NamedTuple

from backtalk._model.case import Case
from backtalk._model.connections import ends_half_closed
from backtalk._model.outcome import (
    CONNECT_LABEL,
    RECONNECT_LABEL,
    Exchange,
    Outcome,
    State,
    Verdict,
)
from backtalk._model.protocol import Protocol

_MAX_PROBES = 3
_PROBE_STEPS = 2
_OPENINGS = CONNECT_LABEL, RECONNECT_LABEL
_UNIFORM_CASES = 16
_LONGEST_GAP_IF_ODD, _LONGEST_GAP = 64, 500
# A forked server seldom wedges, and each probe costs it two snapshots.
_LONGER_IF_FORKED = 4
_STATES = attrgetter("states")

Replies = Sequence[tuple[State, ...]]


def health_score(protocol: Protocol, exchanges: Sequence[Exchange]) -> tuple[int, bool]:
    """How many requests were accepted, and whether any was answered."""
    accepted = sum(any(map(protocol.accepts, each.states)) for each in exchanges)
    return accepted, any(each.states for each in exchanges)


def replies_of(exchanges: Sequence[Exchange]) -> Replies:
    return tuple(map(_STATES, exchanges))


class Probe(NamedTuple):
    case: Case
    healthy_replies: Replies
    healthy_score: tuple[int, bool]
    logs_in: bool


def probes_from(protocol: Protocol, played: Sequence[tuple[Case, Outcome]]) -> list[Probe]:
    """Seeds up to their logins, the best first. Later requests depend on what cases have left."""
    probes: dict[Case, Probe] = {}
    for case, outcome in played:
        steps = outcome.exchanges[1 : None if outcome.verdict is Verdict.OK else -1]
        steps = list(takewhile(lambda each: each.label not in _OPENINGS, steps))
        logins = [n for n, each in enumerate(steps, 1) if each.label in protocol.login_labels]
        length = max(logins, default=min(_PROBE_STEPS, len(steps)))
        if ends_half_closed(case[: len(steps)]) and not any(e.states for e in steps[:-1]):
            length = len(steps)
        start, answers = case[:length], outcome.exchanges[: length + 1]
        score = health_score(protocol, answers)
        probes.setdefault(start, Probe(start, replies_of(answers), score, bool(logins)))
    ranked = sorted(probes.values(), key=lambda probe: probe.healthy_score, reverse=True)
    return [probe for probe in ranked if probe.healthy_score[1]][:_MAX_PROBES] or ranked[:1]


class ProbeSchedule:
    """Says when to probe: soon once replies turn strange or uniform, and otherwise now and then."""

    def __init__(self, is_forked: bool = False) -> None:
        self._stretch = _LONGER_IF_FORKED if is_forked else 1
        self._cases = self._alike = 0
        self._states: set[State] = set()
        self._gap_if_odd = 1

    def is_due_after(self, outcome: Outcome, expected: Replies) -> bool:
        """`expected` are the replies that the case's first steps have had before."""
        exchanges = outcome.exchanges
        states = set(outcome.path)
        self._alike = self._alike + 1 if states == self._states else 0
        self._states = states
        self._cases += 1
        is_strange = tuple(map(_STATES, exchanges[: len(expected)])) != tuple(expected)
        if is_strange or self._alike >= _UNIFORM_CASES or not exchanges:
            if self._cases < self._gap_if_odd:
                return False
            # Some servers are odd by nature, and must not be probed after every case.
            self._gap_if_odd = min(2 * self._gap_if_odd, _LONGEST_GAP_IF_ODD * self._stretch)
        elif self._cases < _LONGEST_GAP * self._stretch:
            return False
        else:
            self._gap_if_odd = 1
        self._cases = 0
        return True
