"""What it takes to show that a bug is gone. docs/reference/findings.md states these rules."""

import re
from collections.abc import Set
from itertools import takewhile

from backtalk._model.events import Finding, Kind
from backtalk._model.outcome import RECONNECT_LABEL, Ending, Outcome, Verdict
from backtalk._target.local import PRELOADED
from backtalk._triage.titles import listed_states

# Ten tries miss a bug that fires half the time once in 1,024.
FEWEST_TRIES, _MOST_TRIES = 10, 100
_CHANCE_TO_MISS = 0.01
_REPORT = re.compile(
    rb"(?:ERROR|WARNING): (Address|Memory)Sanitizer: (?!SEGV|BUS|FPE|ILL|ABRT|TRAP|stack-overflow)"
    rb"|:\d+: (runtime error): "
)
_SANITIZERS = {b"Address": "ASan", b"Memory": "MSan", b"runtime error": "UBSan"}
_WITHOUT_REPLY = {
    Ending.CLOSED: "hangs up",
    Ending.SILENT: "stays silent",
    Ending.EXITED: "exits",
    Ending.ASLEEP: "sleeps past --timeout",
}


def tries_for(finding: Finding) -> int:
    """So many that a bug which is still there would most likely show.

    After r faults in a runs, the next run has none with probability (a - r + 1) / (a + 2), by
    Laplace's rule of succession. Each try without a fault counts as one more run.
    """
    if not finding.reproduced:
        return FEWEST_TRIES
    # Another build may draw its random bytes in another order, so their stream proves nothing.
    faults = 0 if "fix_randomness" in finding.needs else finding.reproduced
    tries, chance = 0, 1.0
    while tries < FEWEST_TRIES or (chance > _CHANCE_TO_MISS and tries < _MOST_TRIES):
        runs = finding.attempts + tries
        tries, chance = tries + 1, chance * (runs - faults + 1) / (runs + 2)
    return tries


def lacking_sanitizer(finding: Finding, instrumentation: Set[str]) -> str:
    """Why this build could have the bug and not show it, or nothing."""
    needed = "TSan" if finding.kind == Kind.RACE else ""
    if finding.kind == Kind.CRASH and (report := _REPORT.search(finding.output)):
        needed = _SANITIZERS[report[1] or report[2]]
    if needed and needed not in instrumentation:
        return f"it was found by {needed}, which this build lacks"
    return ""


def doubt_about(finding: Finding, outcome: Outcome, may_drop: bool) -> str:
    """Why a run without the fault shows nothing, or nothing if it counts.

    `may_drop` says that the server's way of dropping a request cannot hide a crash from us.
    """
    if not finding.exchanges:
        return ""
    *before, faulty = finding.exchanges
    if finding.probe is not None:  # later conversations may have met a server that was failing
        before = list(takewhile(lambda each: each.label != RECONNECT_LABEL, before))
    for then, now in zip(before, outcome.exchanges, strict=False):
        if then.states != now.states:
            got, had = (listed_states(each.states) or "no reply" for each in (now, then))
            return f"the faulty request is never reached: {then.label} now gets {got}, not {had}"
    if outcome.steps_run < len(finding.case):
        last = outcome.exchanges[-1].label
        return f"the faulty request is never reached: the conversation ends after {last}"
    # A probe has shown that the server lives on. A leak or a race leaves the replies as they are.
    is_as_then = finding.kind in (Kind.LEAK, Kind.RACE, Kind.OUTPUT) and not faulty.received
    if outcome.exchanges[-1].received or finding.probe is not None or is_as_then:
        return ""
    if outcome.verdict is not Verdict.OK:
        return f"{faulty.label} gets no reply: an ignored fault is in the way"
    # To a client, an exception that is no longer logged looks just the same.
    if outcome.ending is Ending.ANSWERED or (may_drop and finding.kind != Kind.EXCEPTION):
        return ""
    return (
        f"{faulty.label} gets no reply: the server {_WITHOUT_REPLY.get(outcome.ending, 'stalls')}"
    )


def drops_openly(outcome: Outcome, has_datagrams: bool, instrumentation: Set[str]) -> bool:
    """A fix may hang up, or ignore a datagram. So does a child whose crash we cannot see."""
    drops = outcome.ending is Ending.CLOSED or (has_datagrams and outcome.ending is Ending.SILENT)
    return drops and PRELOADED in instrumentation
