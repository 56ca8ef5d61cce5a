"""Reading the reports of exceptions and panics that Python, Go, Rust, Node and the JVM print."""

import re
from collections.abc import Callable, Iterator, Set
from enum import IntEnum
from functools import partial
from itertools import pairwise
from posixpath import normpath
from typing import NamedTuple

from backtalk._model.outcome import Location
from backtalk._triage.frames import Stack

PANIC = "panic"


class Caught(IntEnum):
    """Who caught the exception, as far as the report tells."""

    UNKNOWN = 0
    """The server's own code may have caught it, and only logged it."""
    BY_LIBRARY = 1
    """It left the server's own code, and a framework or the runtime reported it."""
    PANICKED = 2
    """A panic in Go or Rust. It is a bug whoever caught it, as expected errors are returned."""


class Traceback(NamedTuple):
    start: int
    """Where it is in the text."""
    name: str
    """With its module, in Python."""
    message: str
    stack: Stack
    """Innermost first."""
    own: Stack
    """The frames that are neither the runtime's nor a library's."""
    caught: Caught
    may_be_fatal: bool = True
    """It has the form that the runtime prints when the process dies of it."""
    is_from_package: bool = False
    """It was raised in an installed package, and not one known to be the server's own."""


def _at(function: str, file: str, line: str) -> Location:
    return Location("", 0, function, file and normpath(file), int(line or 0))


def _without(stack: Stack, files: re.Pattern[str]) -> Stack:
    return tuple(each for each in stack if not files.search(each.file))


# Python

_PYTHON = re.compile(
    r"(?P<group>Exception Group )?Traceback \(most recent call last\):\n"
    r'(?P<frames>  File ".*\n(?:  .*\n)*+)(?P<name>[\w.<>]{1,200})(?P<message>:.*|$)',
    re.M,
)
_PYTHON_FRAME = re.compile(r'^  File "(.+)", line (\d{1,9}), in (.{1,200})$', re.M)
_PYTHON_MARGIN = re.compile(r"^ +\|(?: |$)", re.M)
_PYTHON_MAIN = "<module>", "_run_module_as_main"
_PYTHON_CHAIN = re.compile(r"\n\n(During handling of the above|The above exception was the direct)")
_PYTHON_PACKAGE = re.compile(r"/(?:site|dist)-packages/")
# Code that has no file is generated, as by dataclasses, and a compiled module names its source.
_PYTHON_LIBRARY = re.compile(
    rf"{_PYTHON_PACKAGE.pattern}|/lib(64)?/(python|pypy)3[\d.]*t?/|^<|\.(pyx|pxi|pxd)$"
)
_PYTHON_VENDORED = {"vendor", "_vendor"}
# These stacks begin in the server's own code, though it caught nothing.
_PYTHON_UNHANDLED = re.compile(r"was never retrieved|Unhandled exception in|Exception ignored")
_PYTHON_HEADING_CHARS = 2000


def _python(text: str, own_packages: Set[str]) -> Iterator[Traceback]:
    """A chain of exceptions gives only its last one. An exception group gives its members."""

    def is_own(frame: Location) -> bool:
        top_level, *below = _PYTHON_PACKAGE.split(frame.file)[-1].removesuffix(".py").split("/")
        is_installed = top_level in own_packages and not _PYTHON_VENDORED & set(below)
        return is_installed or not _PYTHON_LIBRARY.search(frame.file)

    whole, text = text, _PYTHON_MARGIN.sub("", text) if "Exception Group" in text else text
    end, is_unhandled = 0, False
    callers: Stack = ()
    for found in _PYTHON.finditer(text):
        before = text[max(end, found.start() - _PYTHON_HEADING_CHARS) : found.start()]
        if not _PYTHON_CHAIN.search(before):
            is_unhandled = bool(_PYTHON_UNHANDLED.search(before))
            callers = callers if before.endswith("------\n") else ()
        end = found.end()
        following = text.find("Traceback (", end)
        if following > 0 and _PYTHON_CHAIN.search(text, end, following):
            continue
        frames = _PYTHON_FRAME.findall(found["frames"])
        if not (stack := tuple(_at(name, file, line) for file, line, name in reversed(frames))):
            continue
        if found["group"]:
            callers = callers or stack
            continue
        # A traceback ends at the frame that caught the exception, or the group that holds it.
        catcher = (callers or stack)[-1]
        is_main = catcher.function in _PYTHON_MAIN
        has_left = is_unhandled or is_main or not is_own(catcher)
        yield Traceback(
            # The margins of a group are gone from `text`, so its positions are a little early.
            max(found.start(), whole.find("Traceback (", found.start())),
            found["name"].removeprefix("builtins."),
            found["message"],
            stack,
            tuple(filter(is_own, stack)),
            Caught.BY_LIBRARY if has_left else Caught.UNKNOWN,
            may_be_fatal=is_main,
            is_from_package=bool(_PYTHON_PACKAGE.search(stack[0].file)) and not is_own(stack[0]),
        )


# Go

_GOROUTINE = re.compile(r"^goroutine \d+ .*\[.*\]:\n((?:.+\n\t.+\n|\.\.\..*\n)++)", re.M)
_GO_FRAME = re.compile(r"^ *(?!created by )(\S.{0,400})\(.*\)\n\s+(.+?):(\d{1,9})\b", re.M)
_GO_HEADING = re.compile(r"^panic: .*|http2?: panic serving .*|^fatal error: ([a-z ]{1,60})", re.M)
_ZAP_FRAME = re.compile(r"^(\S{1,400})\n\t(.+):(\d{1,9})$", re.M)
_ZAP_PANIC = re.compile(rf"^(?=runtime\.gopanic\n)(?:{_ZAP_FRAME.pattern}\n?)++", re.M)
_GO_MODULE = re.compile(r"@v\d|(^|/)vendor/|^<autogenerated>|^_cgo_")
_GO_STANDARD = re.compile(
    r"^(runtime|internal|sync|reflect|net|io|os|bufio|bytes|strings|strconv|slices|sort|fmt|math"
    r"|regexp|time|encoding|crypto|container|text|html|mime)/"
)


def _go(text: str) -> Iterator[Traceback]:
    """The first goroutine after a heading is the one that failed."""
    end = 0
    for found in _GOROUTINE.finditer(text):
        heading, end = _GO_HEADING.search(text, end, found.start()), found.end()
        stack = go_stack(found[1])
        # Above the first panic are the deferred calls that recovered it, or panicked again.
        panics = [n for n, each in enumerate(stack) if each.function == PANIC]
        if not (heading or panics):
            continue
        stack = stack[panics[-1] :] if panics else stack
        name = (heading and heading[1]) or PANIC
        start, message = (heading.start(), heading[0]) if heading else (found.start(), "")
        yield Traceback(start, name.strip(), message, stack, own_go_frames(stack), Caught.PANICKED)


def _zap(text: str) -> Iterator[Traceback]:
    """The zap logger prints a stack in a form of its own, for a recovered panic too."""
    for found in _ZAP_PANIC.finditer(text):
        stack = tuple(_at(*frame) for frame in _ZAP_FRAME.findall(found[0]))
        yield Traceback(found.start(), PANIC, "", stack, own_go_frames(stack), Caught.PANICKED)


def go_stack(text: str) -> Stack:
    return tuple(_at(*frame) for frame in _GO_FRAME.findall(text))


def own_go_frames(stack: Stack) -> Stack:
    return _without(_without(stack, _GO_MODULE), _go_root(stack))


def _go_root(stack: Stack) -> re.Pattern[str]:
    """Matches the files of the standard library, wherever it was installed."""
    for each in stack:
        # There a file's folder is its package's path: /usr/lib/go/src/net/http/server.go.
        package = re.sub(r"\.[^/]*$", "", each.function).replace(PANIC, "runtime")
        root, is_there, _ = each.file.rpartition(f"/src/{package}/")
        if is_there and _GO_STANDARD.match(f"{package}/"):
            return re.compile("^" + re.escape(f"{root}/src/"))
    return _GO_STANDARD


# Rust

# Before 1.73 the message came first, in quotes.
_RUST = re.compile(
    r"thread '[^'\n]{0,200}' (?:\(\d+\) )?panicked at (?:'(?P<quoted>(?s:.){0,8000}?)', )?"
    r"(?P<file>[^\n']{1,400}?):(?P<line>\d{1,9}):\d+(?::\n(?P<message>.*))?$",
    re.M,
)
_RUST_BACKTRACE = re.compile(r"^stack backtrace:\n((?: +.*\n)++)", re.M)
_RUST_FRAME = re.compile(
    r"^ *\d+: +(?:0x\w+ - )?(.{1,400}?)(?:::h[0-9a-f]{16})?\n(?: +at (.+?):(\d{1,9})\b)?", re.M
)
_RUST_LIBRARY = re.compile(r"^/rustc/|/rustlib/|/rustc-[\d.]+|/\.?cargo/(registry|git)/|^library/")
_RUST_RUNTIME = re.compile(
    r"[<&]*(mut |dyn )?(core|std|alloc)(\[\w+\])?::|<[^:]* as (core|std|alloc)\b|<unknown>|[^:]*$"
    r"|__rust"
)


def _rust(text: str) -> Iterator[Traceback]:
    for found, following in pairwise([*_RUST.finditer(text), None]):
        assert found
        end = following.start() if following else len(text)
        backtrace = _RUST_BACKTRACE.search(text, found.end(), end)
        frames = _RUST_FRAME.findall(backtrace[1]) if backtrace else []
        stack = tuple(_at(name.replace("::{{closure}}", ""), *rest) for name, *rest in frames)
        own = tuple(
            each
            for each in _without(stack, _RUST_LIBRARY)
            if not _RUST_RUNTIME.match(each.function) or each.file.endswith(".rs")
        )
        # With no debug information the frames have no lines, but the message has.
        place = _at(own[0].function if own else "", found["file"], found["line"])
        if not (own and own[0].file) and not (own and _RUST_LIBRARY.search(place.file)):
            own = (place, *own[1:])
        message = found["quoted"] or found["message"] or ""
        yield Traceback(found.start(), PANIC, message, stack, own, Caught.PANICKED)


# Node and the JVM

_CALLS = re.compile(r"^(?:(?: {4}|\t)at .*\n)++", re.M)
_NODE_HEADING = re.compile(
    r"\b(?P<name>[A-Z]\w{0,80}(?:Error|Exception)|Error)(?: \[\w+\])?(:.*|$)", re.M
)
_NODE_POINTER = re.compile(r"^[ \t]*\^+\n\s*\Z", re.M)
_NODE_FRAME = re.compile(
    r"^ {4}at (?:async )?(?:(.{1,200}?)(?: \[as .*\])? \()?(?:file://)?(.+?):(\d{1,9}):\d+", re.M
)
_NODE_LIBRARY = re.compile(r"^node:|^internal/|^\w+\.js$|/node_modules/")
_JVM_HEADING = re.compile(
    r'(?P<uncaught>Exception in thread ".*" )?\b(?:[a-z]\w*\.)+(?P<name>[A-Z][\w$]{0,200})(:.*|$)',
    re.M,
)
_JVM_FRAME = re.compile(r"^\tat (?:[\w.@-]*/)*([^\s(]{1,400})\((?:(.+):(\d{1,9}))?", re.M)
_JVM_LIBRARY = re.compile(
    r"(javax?|jakarta|jdk|sun|com\.sun|kotlinx?|scala|clojure|io\.netty|org\.eclipse\.jetty)\."
)
_HEADING_CHARS = 4000


def _node_and_jvm(text: str) -> Iterator[Traceback]:
    """Both print one form of stack, whether or not the exception was caught."""
    end = 0
    for calls in _CALLS.finditer(text):
        start, end = max(end, calls.start() - _HEADING_CHARS), calls.end()
        is_jvm = calls[0].startswith("\t")
        pattern = _JVM_HEADING if is_jvm else _NODE_HEADING
        # The last, since Node first quotes the line that threw.
        headings = list(pattern.finditer(text, start, calls.start()))
        if not headings or text.endswith("Caused by: ", 0, headings[-1].start()):
            continue
        heading = headings[-1]
        if is_jvm:
            stack = tuple(_at(*frame) for frame in _JVM_FRAME.findall(calls[0]))
            own = tuple(each for each in stack if not _JVM_LIBRARY.match(each.function))
            is_uncaught = bool(heading["uncaught"])
        else:
            frames = _NODE_FRAME.findall(calls[0])
            stack = tuple(_at(name or "<anonymous>", *rest) for name, *rest in frames)
            own = _without(stack, _NODE_LIBRARY)
            # Only above an uncaught error does Node point at a line of the source.
            is_uncaught = bool(_NODE_POINTER.search(text, start, heading.start()))
        caught = Caught.BY_LIBRARY if is_uncaught else Caught.UNKNOWN
        name = heading["name"]
        yield Traceback(heading.start(), name, heading[0], stack, own, caught, is_uncaught)


_Reader = Callable[[str], Iterator[Traceback]]
_READERS: dict[str, _Reader] = {
    "goroutine ": _go,
    "runtime.gopanic": _zap,
    " panicked at ": _rust,
    "    at ": _node_and_jvm,
    "\tat ": _node_and_jvm,
}
_PYTHON_SIGN = "Traceback (most"
SIGNS = _PYTHON_SIGN, *_READERS
"""Every report holds one of these."""


def read_tracebacks(text: str, own_packages: Set[str]) -> list[Traceback]:
    """In the order in which they were printed. `text` has no colours.

    `own_packages` are the installed Python packages that count as the server's own code.
    """
    python: _Reader = partial(_python, own_packages=own_packages)
    by_sign = _READERS | {_PYTHON_SIGN: python}
    readers = {reader for sign, reader in by_sign.items() if sign in text}
    return sorted((each for read in readers for each in read(text)), key=lambda each: each.start)
