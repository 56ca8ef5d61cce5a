"""What the compilers' wrappers share. Each starts once for every file, so it imports little."""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from backtalk._native import installed_file

# `backtalk build` sets these variables for the wrappers.
ASAN = "BACKTALK_ASAN"
MARKER = "BACKTALK_BUILD_MARKER"
"""The path of a file to create when something is built with coverage."""

RUNTIME = "libbacktalk-runtime.a"


@contextmanager
def running(variable: str, default: str = "") -> Iterator[list[str]]:
    """Gives the command in a variable, and explains a failure to run it or its tools."""
    try:
        yield shlex.split(os.environ.get(variable) or default)
    except OSError as error:
        fail(
            f"Cannot run {error.filename}: {error.strerror}.",
            f"Install it, or name another in {variable}.",
        )


def fail(problem: str, fix: str) -> NoReturn:
    print(f"error: {problem}\nfix: {fix}", file=sys.stderr)
    sys.exit(2)


def ask(command: list[str], *arguments: str) -> str:
    answer = subprocess.run([*command, *arguments], capture_output=True, check=False).stdout
    return os.fsdecode(answer).strip()


def become(command: list[str]) -> NoReturn:
    try:
        os.execvp(command[0], command)
    except OSError as error:
        error.filename = command[0]  # and not the last folder of PATH that was tried
        raise


def note_coverage() -> None:
    # A server that the build left running, such as Gradle's, may have the path of a past build.
    with suppress(KeyError, OSError):
        open(os.environ[MARKER], "a").close()


def runtime_for_linker() -> list[str]:
    """All of it, or a sanitizer's weak callbacks of the same names would be taken instead."""
    words = "--whole-archive", str(installed_file(RUNTIME)), "--no-whole-archive"
    return [word for each in words for word in ("-Xlinker", each)]


def with_response_files(arguments: list[str]) -> list[str]:
    expanded = []
    for argument in arguments:
        if argument.startswith("@") and os.path.isfile(argument[1:]):
            with open(argument[1:], errors="replace") as file:
                expanded += file.read().split()
        else:
            expanded.append(argument)
    return expanded


def version_suffix(files: list[str], *options: str) -> str:
    """Go and cargo reuse what they compiled while the compiler's version stays the same.

    With this added to the version, they keep plain code apart from ours, and notice an upgrade.
    """
    from hashlib import sha256

    contents = [installed_file(name).read_bytes() for name in files]
    content = repr([contents, ASAN in os.environ, options])
    return f"backtalk-{sha256(content.encode()).hexdigest()[:16]}"
