"""Which of the exceptions that a server prints are its bugs. docs/findings.md gives the rules."""

import re
import signal
from collections.abc import Iterator

from backtalk._model.outcome import Failure, Outcome
from backtalk._model.records import Kind
from backtalk._triage.frames import Stack, from_cycle, past_fatal_wrappers
from backtalk._triage.tracebacks import Caught, Traceback, read_tracebacks

_HANG_UP_NAME = re.compile(
    r"Connection(Reset|Aborted|Closed)|BrokenPipe|Disconnect|IncompleteRead|CancelledError"
    r"|SSL(EOF|ZeroReturn)|ClosedChannel|ClientAbort|EOFException"
)
_HANG_UP_MESSAGE = re.compile(
    r"broken pipe|connection (reset|lost)|endpoint is not connected|kind: UnexpectedEof", re.I
)
# A framework parses a body only when the handler reads it, so its refusal passes through that.
_BAD_REQUEST_NAME = re.compile(r"protocol|http_?exception", re.I)
# Nobody raises these to turn input down: the language does, when code is wrong.
_MISTAKE = re.compile(
    r"(Type|Attribute|Name|UnboundLocal|Index|Key|ZeroDivision|Assertion|Recursion|Range|Reference"
    r"|StackOverflow)Error|(NullPointer|\w*IndexOutOfBounds|Arithmetic|ClassCast|NegativeArraySize"
    r"|ConcurrentModification)Exception"
)
_OVERFLOW = re.compile(r"RecursionError|StackOverflowError|stack overflow|.*Maximum call stack")


def read_exceptions(text: str, outcome: Outcome) -> Iterator[tuple[int, Failure]]:
    """Each with its position in `text`, which is the outcome's output."""
    tracebacks = [each for each in read_tracebacks(text) if not _is_echo(each, outcome)]
    if outcome.crash:
        # Go and Rust end a panic with this signal, whose stack is only the runtime's.
        is_abort = outcome.crash.signal == signal.SIGABRT
        tracebacks = [each for each in tracebacks if is_abort and each.caught is Caught.PANICKED]
    has_died = outcome.crash or outcome.exit_status
    bugs = [each for each in tracebacks if _is_a_bug(each)]
    if has_died and tracebacks and not bugs and _is_last_word(tracebacks[-1], text):
        bugs = tracebacks[-1:]
    for each in bugs:
        yield each.start, Failure(Kind.EXCEPTION, _symptom_of(each), _stack_of(each))


def is_echo(symptom: str, stack: Stack, outcome: Outcome) -> bool:
    """Whether a report may be the text of a request, which the server has only logged.

    Single words are compared, as the server may have decoded the text around them.
    """
    sent = b"".join(each.sent for each in outcome.exchanges)
    names = [(each.file or each.module).rpartition("/")[2] for each in stack[:1]]
    return all(word.encode(errors="surrogateescape") in sent for word in (*symptom.split(), *names))


def _is_echo(traceback: Traceback, outcome: Outcome) -> bool:
    return is_echo(_symptom_of(traceback), traceback.own or traceback.stack, outcome)


def _is_a_bug(traceback: Traceback) -> bool:
    name = traceback.name
    if _HANG_UP_NAME.search(name) or _HANG_UP_MESSAGE.search(traceback.message):
        return False
    if traceback.caught is Caught.PANICKED:
        return True
    if traceback.is_from_package and _BAD_REQUEST_NAME.search(name):
        return False
    if _MISTAKE.fullmatch(name):
        return bool(traceback.own) or traceback.is_from_package
    return bool(traceback.own) and traceback.caught is Caught.BY_LIBRARY


def _is_last_word(traceback: Traceback, text: str) -> bool:
    """Whether the server died of it, rather than logging it and exiting for another reason."""
    return traceback.caught is not Caught.UNKNOWN or "\nNode.js v" in text[traceback.start :]


def _symptom_of(traceback: Traceback) -> str:
    return traceback.name.rpartition(".")[2]


def _stack_of(traceback: Traceback) -> Stack:
    stack = traceback.own or traceback.stack
    if _OVERFLOW.match(f"{traceback.name}{traceback.message}"):
        # One frame, as it is chance where in the cycle the stack ran out.
        return (from_cycle(stack) or stack)[:1]
    return past_fatal_wrappers(stack)
