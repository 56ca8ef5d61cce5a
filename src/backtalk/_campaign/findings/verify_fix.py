"""What it takes to show that a bug is gone. docs/reference/findings.md states these rules."""

import re
from collections.abc import Sequence, Set
from itertools import takewhile

from backtalk._model.case import Closing, Message
from backtalk._model.events import Finding, Kind
from backtalk._model.outcome import (
    CLOSING_LABELS,
    CONNECT_LABEL,
    RECONNECT_LABEL,
    TRANSFER_LABEL,
    Ending,
    Exchange,
    Outcome,
    Verdict,
)
from backtalk._model.protocol import WITHHELD_LABEL, Protocol
from backtalk._model.recording import Need
from backtalk._model.settings.target import Target, Transport
from backtalk._triage.crash_reports import UNDEFINED
from backtalk._triage.grouping import symptom_of
from backtalk._triage.titles import MEMORY_ERROR, UNINITIALIZED, listed_states

# Ten tries miss a bug that fires half the time once in 1,024.
FEWEST_TRIES, _MOST_TRIES = 10, 100
_CHANCE_TO_MISS = 0.01
_REPORT = re.compile(
    rb"(?:ERROR|WARNING): (Address|Memory)Sanitizer: (?!SEGV|BUS|FPE|ILL|ABRT|TRAP|stack-overflow)"
    rb"|:\d+: (runtime error): "
)
_SANITIZERS = {b"Address": "ASan", b"Memory": "MSan", b"runtime error": "UBSan"}
# A crash whose report was lost has its symptom from the sanitizer's frames in its stack.
_SANITIZERS_BY_SYMPTOM = {MEMORY_ERROR: "ASan", UNINITIALIZED: "MSan", UNDEFINED: "UBSan"}
_OPTIONS: dict[str, Need] = {
    Kind.LEAK: Need.DETECT_LEAKS,
    Kind.OUTPUT: Need.FAIL_ON_OUTPUT,
    Kind.STATE: Need.FAIL_ON_STATE,
}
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


def _sanitizer_of(finding: Finding) -> str | None:
    if finding.kind == Kind.CRASH and (report := _REPORT.search(finding.output)):
        return _SANITIZERS[report[1] or report[2]]
    return "TSan" if finding.kind == Kind.RACE else _SANITIZERS_BY_SYMPTOM.get(symptom_of(finding))


def lacking_sanitizer(finding: Finding, instrumentation: Set[str]) -> str:
    """Why this build could have the bug and not show it, or nothing."""
    if (needed := _sanitizer_of(finding)) and needed not in instrumentation:
        return f"it was found by {needed}, which this build lacks"
    return ""


def needs_of(finding: Finding, protocol: Protocol) -> tuple[Need, ...]:
    """For a test that has only the finding's case, and not its campaign's options."""
    sandbox = Need.SANDBOX if protocol.has_commands(finding.exchanges) else None
    randomness = Need.FIXED_RANDOMNESS if "fix_randomness" in finding.needs else None
    needs = _sanitizer_of(finding), _OPTIONS.get(finding.kind), sandbox, randomness
    return tuple(Need(each) for each in needs if each)


def stream_of(finding: Finding) -> int:
    """The key of its random bytes, or 0 if it has come with any that were tried."""
    is_steady = 0 < finding.reproduced == finding.attempts and "fix_randomness" not in finding.needs
    return 0 if is_steady else finding.random_key


def needs_met_by(target: Target, instrumentation: Set[str]) -> set[str]:
    options = {
        Need.DETECT_LEAKS: target.detect_leaks,
        Need.FAIL_ON_OUTPUT: target.fail_on_output,
        Need.FAIL_ON_STATE: target.fail_on_state,
        Need.SANDBOX: target.sandbox,
        Need.FIXED_RANDOMNESS: target.fix_randomness and not target.remote,
    }
    return {*instrumentation, *(need for need, given in options.items() if given)}


def doubt_about(finding: Finding, outcome: Outcome, may_drop: bool) -> str:
    """Why a run without the fault shows nothing, or nothing if it counts.

    `may_drop` says that a correct server may leave the last request unanswered as this one did,
    and that no crash could have been hidden from us.
    """
    if "fix_clock" in finding.needs and "fix_randomness" not in finding.needs:
        return "it may come only at the time of day at which it was found"
    if not finding.exchanges:
        return ""
    pairs = zip(finding.exchanges, outcome.exchanges, strict=False)
    if any(then.label != now.label == WITHHELD_LABEL for then, now in pairs):
        return "it holds a mutated command, which is sent only to a server in the sandbox"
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
    never_had_reply = finding.kind in (Kind.LEAK, Kind.RACE, Kind.OUTPUT) and not faulty.received
    if outcome.exchanges[-1].received or finding.probe is not None or never_had_reply:
        return ""
    if outcome.verdict is not Verdict.OK:
        return f"{faulty.label} gets no reply: an ignored fault is in the way"
    # To a client, an exception that is no longer logged looks just the same.
    if outcome.ending is Ending.ANSWERED or (may_drop and finding.kind != Kind.EXCEPTION):
        return ""
    return (
        f"{faulty.label} gets no reply: the server {_WITHOUT_REPLY.get(outcome.ending, 'stalls')}."
        " Have it answer with an error, or check the fix yourself and set the finding aside with"
        " `backtalk fuzz --resume DIR --ignore TITLE`"
    )


def unchanged_error(finding: Finding, outcome: Outcome, protocol: Protocol) -> str:
    """Why an exception may only have gone from the log, or nothing."""
    if finding.kind != Kind.EXCEPTION or not finding.exchanges:
        return ""
    then, now = finding.exchanges[-1], outcome.exchanges[-1]
    errors = [state for state in now.states if state in protocol.failure_states]
    # In FTP and SMTP, a proper refusal may have the same code, with other words.
    first_lines = {each.received.partition(b"\n")[0] for each in (then, now) if protocol.is_text}
    if not errors or now.states != then.states or len(first_lines) > 1:
        return ""
    return (
        f"{now.label} still gets {errors[0]}, as it did with the exception. See that the server"
        " logs its exceptions, and have it refuse the request with another error"
    )


def may_go_unanswered(protocol: Protocol, transport: Transport, outcome: Outcome) -> bool:
    """Whether the protocol lets a correct server end the case in this way, with no reply."""
    if outcome.ending is Ending.CLOSED:
        return protocol.closes_on_bad_request or not _is_reply_due(protocol, outcome.exchanges)
    return outcome.ending is Ending.SILENT and transport is Transport.UDP


def _is_reply_due(protocol: Protocol, exchanges: Sequence[Exchange]) -> bool:
    if protocol.encrypts:  # the exchanges are not what went over the wire
        return True
    dialogue, last = protocol.start(), exchanges[-1]
    if last.label in (CLOSING_LABELS[Closing.CLOSE], CLOSING_LABELS[Closing.RESET]):
        return False
    for each in (each for each in exchanges if each.connection == last.connection):
        if each.label in (RECONNECT_LABEL, CONNECT_LABEL):
            dialogue = protocol.start()
        elif each.sent and each.label != TRANSFER_LABEL:
            dialogue.send(Message.of(each.sent))
        dialogue.receive(each.received)
    return len(exchanges) == 1 or dialogue.awaits_reply
