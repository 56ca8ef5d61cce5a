"""Which exceptions that a server prints are its bugs. See docs/reference/findings.md."""

import re
import signal
from collections.abc import Iterator, Set
from itertools import dropwhile

from backtalk._model.events import Kind
from backtalk._model.outcome import Failure, Outcome
from backtalk._triage.frames import Stack, from_cycle
from backtalk._triage.tracebacks import Caught, Traceback, read_tracebacks

_HANG_UP_NAME = re.compile(
    r"Connection(Reset|Aborted|Closed)|BrokenPipe|Disconnect|IncompleteRead|CancelledError"
    r"|SSL(EOF|ZeroReturn)|ClosedChannel|ClientAbort|EOFException|TimeoutError|SocketTimeout"
)
_HANG_UP_MESSAGE = re.compile(
    r"broken pipe|connection (reset|lost)|endpoint is not connected|kind: UnexpectedEof", re.I
)
_PROTOCOL_ERROR = re.compile(r"protocol|http_?exception", re.I)
_READER = re.compile(r"_?(read|recv|receive)")
# The language raises these when code is wrong. Servers do not use them to refuse input.
_PROGRAMMING_ERROR = re.compile(
    r"(Type|Attribute|Name|UnboundLocal|Index|Key|ZeroDivision|Assertion|Recursion|Range|Reference"
    r"|StackOverflow)Error|(NullPointer|\w*IndexOutOfBounds|Arithmetic|ClassCast|NegativeArraySize"
    r"|ConcurrentModification)Exception"
)
# The panics that one panic in Rust causes in other threads.
_FOLLOW_UP_PANIC = re.compile(
    r"PoisonError|poisoned|JoinError|Any \{|RecvError|SendError|cannot unwind|in a destructor"
)
# Fewer names than for an abort, since here `abort_upload` may well fail by mistake.
_WRAPPER = re.compile(r"(fatal\w*|\b(die|panicf?|must|bail|unreachable))$", re.I)
_OVERFLOW = re.compile(r"RecursionError|StackOverflowError|stack overflow|.*Maximum call stack")


def read_exceptions(
    text: str, outcome: Outcome, own_packages: Set[str]
) -> Iterator[tuple[int, Failure]]:
    """The exceptions that are bugs, each with its position in `text`, the outcome's output."""
    tracebacks = [
        each for each in read_tracebacks(text, own_packages) if not _is_echo(each, outcome)
    ]
    if outcome.crash:
        # Go and Rust end a panic with this signal, whose stack is only the runtime's.
        is_abort = outcome.crash.signal == signal.SIGABRT
        tracebacks = [each for each in tracebacks if is_abort and each.caught is Caught.PANICKED]
    has_died = outcome.crash or outcome.exit_status
    bugs = [each for each in tracebacks if _is_a_bug(each)]
    if has_died and tracebacks and not bugs and tracebacks[-1].may_be_fatal:
        bugs = tracebacks[-1:]
    for each in bugs[:1] + [each for each in bugs[1:] if not _FOLLOW_UP_PANIC.search(each.message)]:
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
    if _PROGRAMMING_ERROR.fullmatch(name):
        return bool(traceback.own) or traceback.is_from_package
    is_uncaught = bool(traceback.own) and traceback.caught is Caught.BY_LIBRARY
    return is_uncaught and not _is_refusal(traceback)


def _is_refusal(traceback: Traceback) -> bool:
    """Whether a framework refused the request.

    A framework parses a body only when the handler reads it, so the handler is in the stack.
    """
    return traceback.is_from_package and bool(
        _PROTOCOL_ERROR.search(traceback.name) or _READER.match(traceback.stack[0].function)
    )


def _symptom_of(traceback: Traceback) -> str:
    return traceback.name.rpartition(".")[2]


def _stack_of(traceback: Traceback) -> Stack:
    stack = traceback.own or traceback.stack
    if _OVERFLOW.match(f"{traceback.name}{traceback.message}"):
        # One frame, as it is chance where in the cycle the stack ran out.
        return (from_cycle(stack) or stack)[:1]
    return tuple(dropwhile(lambda each: _WRAPPER.search(each.function), stack)) or stack
