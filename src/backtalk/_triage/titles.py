"""A fault's title: its kind, and the innermost frame in the server's own code."""

import re
import signal
from collections.abc import Sequence, Set
from itertools import takewhile

from backtalk._model.events import Kind
from backtalk._model.outcome import Ending, Exchange, Failure, Outcome, State, Verdict
from backtalk._triage.crash_reports import (
    ASSERTION,
    STACK_OVERFLOW,
    STACK_SMASHING,
    UNDEFINED,
    Report,
)
from backtalk._triage.frames import (
    Stack,
    from_recursion,
    is_runtime,
    own_frames,
    past_fatal_wrappers,
)

MUTATED_REQUEST = "a mutated request"
MEMORY_ERROR, UNINITIALIZED = "memory error", "use-of-uninitialized-value"
_ANY_HANG = Kind.HANG, "hang"
_STALLS = {
    Ending.SPINNING: _ANY_HANG,
    Ending.SILENT: (Kind.HANG, "server stops answering"),
    Ending.BLOCKED: (Kind.DEADLOCK, "blocked for ever"),
    Ending.OUT_OF_MEMORY: (Kind.MEMORY, "memory limit passed"),
    Ending.TOO_MANY_TASKS: (Kind.TASKS, "task limit passed"),
}
# The runtime's frames name the fault even if its report is lost.
_RUNTIME_SYMPTOMS = {
    re.compile(r"__assert_fail"): ASSERTION,
    re.compile(r"__stack_chk_fail"): STACK_SMASHING,
    re.compile(r"__asan|libasan"): MEMORY_ERROR,
    re.compile(r"__ubsan|libubsan"): UNDEFINED,
    re.compile(r"__msan"): UNINITIALIZED,
}
# A server brings these about on purpose, perhaps in one function for all its checks.
_DELIBERATE = "SIGABRT", "SIGTRAP", "SIGILL"
_LINE = re.compile(r" \([^()]*:\d+\)$")


def name_crash(signal_number: int, stack: Stack, report: Report) -> tuple[str, Stack]:
    """The title, and the stack from the frame that it names. `stack` is that of the signal."""
    is_abort, own = signal_number == signal.SIGABRT, own_frames(stack)
    symptom = signal.Signals(signal_number).name
    if is_abort:  # a real report always ends in SIGABRT; with another signal it is just text
        symptom = report.kind or _symptom_in(tuple(takewhile(is_runtime, stack))) or symptom
        own = report.stack or own or report.place
    if symptom in (STACK_OVERFLOW, "SIGSEGV") and (cycle := from_recursion(own)):
        symptom, own = STACK_OVERFLOW, cycle
    if symptom in _DELIBERATE:
        own = past_fatal_wrappers(own)
    return f"{symptom} in {own[0].name}" if own else symptom, own


def placed_title(symptom: str, stack: Stack) -> str:
    """Such as `KeyError in checkout (app.py:33)`."""
    if not stack:
        return symptom
    top = stack[0]
    if not top.file:
        return f"{symptom} in {top.name}"
    file = top.file.rpartition("/")[2]
    return f"{symptom} in {top.function or file} ({file}:{top.line})"


def without_line(title: str) -> str:
    """What is left of a title when the source is edited."""
    return _LINE.sub("", title)


def failure_title(failure: Failure, outcome: Outcome, labels: Set[str] | None) -> str:
    if failure.kind == Kind.OUTPUT:
        return f"output matches {failure.symptom}"
    if failure.kind == Kind.STATE:
        label = next(each.label for each in outcome.exchanges if failure.symptom in each.states)
        return f"state {failure.symptom} after {_known(label, labels)}"
    return placed_title(failure.symptom, failure.stack)


def _symptom_in(runtime: Stack) -> str:
    names = " ".join(f"{each.module} {each.function}" for each in runtime)
    return next((kind for sign, kind in _RUNTIME_SYMPTOMS.items() if sign.search(names)), "")


def is_outage(outcome: Outcome) -> bool:
    """A fault seen only from outside: the server no longer answers its probe."""
    if outcome.verdict is Verdict.CRASH:
        return outcome.crash is None
    return outcome.verdict is Verdict.HANG and outcome.ending is Ending.SILENT


def kind_of(outcome: Outcome) -> Kind:
    if outcome.verdict is Verdict.CRASH:
        return Kind.CRASH
    if outcome.verdict is Verdict.FAILURE:
        return Kind.EXIT
    return _STALLS.get(outcome.ending, _ANY_HANG)[0]


def ending_title(outcome: Outcome, stack: Stack, labels: Set[str] | None) -> str:
    """For a server that has stalled or is gone. Without a stack, it names the request."""
    is_down = outcome.verdict is Verdict.CRASH
    symptom = "server down" if is_down else _STALLS.get(outcome.ending, _ANY_HANG)[1]
    if outcome.verdict is Verdict.FAILURE:
        symptom = _exit_symptom(outcome.exit_status)
    if stack:
        return f"{symptom} in {stack[0].name}"
    return f"{symptom} after {last_request(outcome, labels)}"


def _exit_symptom(status: int) -> str:
    if status >= 0:
        return f"exit status {status}"
    names = (each.name for each in signal.Signals if each == -status)
    return f"ended by {next(names, f'signal {-status}')}"


def last_request(outcome: Outcome, labels: Set[str] | None) -> str:
    exchanges = list(outcome.exchanges)
    # Datagrams can still be sent to a server that an earlier one has ended.
    while is_outage(outcome) and len(exchanges) > 2 and not exchanges[-2].received:
        exchanges.pop()
    return _known(exchanges[-1].label, labels)


def _known(label: str, labels: Set[str] | None) -> str:
    # Where any word is a label, each mutated one would make a finding of its own.
    return label if labels is None or label in labels else MUTATED_REQUEST


def wedge_title(answers: Sequence[Exchange]) -> str:
    states = [state for each in answers for state in each.states]
    return f"wedged: a seed's start now gets {listed_states(states) or 'no reply'}"


def listed_states(states: Sequence[State]) -> str:
    return (", " if any(" " in state for state in states) else " ").join(states)
