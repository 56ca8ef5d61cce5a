"""`backtalk-go TOOL ARGUMENTS…`: runs each of Go's tools for `go build -toolexec`, with coverage.

The build's own -gcflags, -ldflags and -tags would replace any that we put in GOFLAGS.
"""

import os
import shlex
import subprocess
import sys
from fnmatch import fnmatchcase

from backtalk._cli.toolchains.wrapper import (
    RUNTIME,
    ask,
    become,
    note_coverage,
    running,
    version_suffix,
)
from backtalk._native import installed_file

TOOLEXEC = "BACKTALK_GO_TOOLEXEC"
"""The -toolexec that the user had in GOFLAGS."""
COVER = "BACKTALK_GO_COVER"
"""Patterns of standard packages to instrument too, with spaces between them."""

# The scheduler, the allocator and what they call. Their edges differ from run to run.
_NEVER = "runtime", "runtime/*", "internal/*", "sync", "sync/*", "syscall"
_HOOKS, _LIBRARY, _START = "runtime.go", "libbacktalk-go.a", "libbacktalk-go-start.a"
_FILES = {"compile": [_HOOKS], "link": [_LIBRARY, _START, RUNTIME]}
_HARMLESS = b"loadinternal: cannot find runtime/cgo\n"


def main() -> None:
    tool, *arguments = sys.argv[1:]
    name, patterns = os.path.basename(tool), os.environ.get(COVER, "").split()
    with running(TOOLEXEC) as users_wrapper:
        command = [*users_wrapper, tool]
        if name in _FILES and arguments == ["-V=full"]:
            print(f"{ask(command, *arguments)}-{version_suffix(_FILES[name], *patterns)}")
        elif name == "compile":
            become(command + _for_compiler(arguments, patterns))
        elif name == "link":
            note_coverage()
            _link(command + _for_linker(arguments))
        else:
            become(command + arguments)


def _for_compiler(arguments: list[str], patterns: list[str]) -> list[str]:
    package = _value(arguments, "-p")
    if package == "runtime":
        return [*arguments, str(installed_file(_HOOKS))]
    if package == "internal/fuzz":  # test programs have it, and its hooks would clash with ours
        return [each for each in arguments if os.path.basename(each) != "trace.go"]
    if "-std" in arguments and (_matches(package, *_NEVER) or not _matches(package, *patterns)):
        return arguments
    # Go 1.19 refuses to compile on several threads with a -d flag.
    return ["-d=libfuzzer", *(each for each in arguments if not each.startswith("-c="))]


def _for_linker(arguments: list[str]) -> list[str]:
    """Go's own linker can neither add our C code nor give the counters pages of their own."""
    *options, program = arguments
    flags = [_value(options, "-extldflags"), _quoted(_LIBRARY)]
    with open(_value(options, "-importcfg"), "rb") as packages:
        if b"packagefile runtime/cgo=" not in packages.read():
            flags += [_quoted(_START), "-nostdlib"]
            if _value(options, "-buildmode") != "pie":
                flags.append("-static")
            # Not backtalk-cc, whose runtime needs libc.
            options += ["-extld", os.environ.get("BACKTALK_CC") or "cc"]
    return [*options, "-linkmode=external", "-extldflags", " ".join(flags).strip(), program]


def _quoted(name: str) -> str:
    return shlex.quote(str(installed_file(name)))


def _link(command: list[str]) -> None:
    result = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    sys.stdout.buffer.write(result.stdout.replace(_HARMLESS, b""))
    sys.exit(result.returncode)


def _matches(package: str, *patterns: str) -> bool:
    return any(fnmatchcase(package, pattern) for pattern in patterns)


def _value(arguments: list[str], flag: str) -> str:
    """The last one given, as Go's tools take it."""
    value = ""
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=True):
        name, equals, rest = argument.partition("=")
        if name in (flag, f"-{flag}"):
            value = rest if equals else following
    return value
