"""`backtalk-cc` and `backtalk-c++`: the system's compiler, with coverage added."""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from backtalk._native import installed_file

_DEFAULT_COMPILERS = {"BACKTALK_CC": "cc", "BACKTALK_CXX": "c++"}
_NO_LINK = frozenset({"-c", "-S", "-E", "-M", "-MM", "-r", "-fsyntax-only"})
_TAKES_VALUE = frozenset({"-o", "-x", "-I", "-L", "-D", "-U", "-MF", "-MT", "-MQ", "-include"})
_HEADERS = (".h", ".hh", ".hpp", ".hxx")
# The preload logs their operands, which it cannot where the compiler has inlined them.
_WATCHED = ("strcmp", "strncmp", "strcasecmp", "strncasecmp", "memcmp", "bcmp", "strstr")


def cc() -> None:
    _compile("BACKTALK_CC")


def cxx() -> None:
    _compile("BACKTALK_CXX")


def companion() -> None:
    """CMake takes `backtalk-` for a toolchain's prefix, and looks for `backtalk-gcc-ar` and such.

    Each runs the tool that belongs to the real compiler, as only that one can read its objects.
    """
    tool = os.path.basename(sys.argv[0]).removeprefix("backtalk-")
    variable = next(filter(os.environ.get, _DEFAULT_COMPILERS), "BACKTALK_CC")
    with _running(variable) as compiler:
        command = [_ask(compiler, f"-print-prog-name={tool.removeprefix('gcc-')}")]
        if tool.startswith("gcc-"):  # all that gcc-ar does, whose own name gcc cannot tell us
            command += ["--plugin", _ask(compiler, "-print-file-name=liblto_plugin.so")]
        _become(command + sys.argv[1:])


def _compile(variable: str) -> None:
    with _running(variable) as compiler:
        is_clang = "clang" in _ask(compiler, "--version")
        _become(compiler + with_coverage(sys.argv[1:], is_clang))


@contextmanager
def _running(variable: str) -> Iterator[list[str]]:
    """Gives the command of the real compiler, and explains a failure to run it or its tools."""
    try:
        yield shlex.split(os.environ.get(variable, "")) or [_DEFAULT_COMPILERS[variable]]
    except OSError as error:
        print(
            f"error: Cannot run {error.filename}: {error.strerror}.\n"
            f"fix: Install it, or name another gcc or clang in {variable}.",
            file=sys.stderr,
        )
        sys.exit(2)


def _ask(compiler: list[str], option: str) -> str:
    answer = subprocess.run([*compiler, option], capture_output=True, check=False).stdout
    return os.fsdecode(answer).strip()


def _become(command: list[str]) -> None:
    try:
        os.execvp(command[0], command)
    except OSError as error:
        error.filename = command[0]  # and not the last folder of PATH that was tried
        raise


def with_coverage(arguments: list[str], is_clang: bool) -> list[str]:
    seen = _with_response_files(arguments)
    added = ["-g", "-fsanitize-coverage=trace-pc,trace-cmp"]
    if is_clang:
        added = ["-g", "-fsanitize-coverage=trace-pc-guard,trace-cmp", "-Qunused-arguments"]
        if not any(argument.startswith("-fsanitize=") for argument in seen):
            added.append("-fno-sanitize-link-runtime")  # clang would add UBSan's, for nothing
    added += [f"-fno-builtin-{function}" for function in _WATCHED]
    if not _links(seen):
        return added + arguments
    # All of it, or a sanitizer's weak callbacks of the same names would be taken instead.
    runtime = (
        "--whole-archive",
        str(installed_file("libbacktalk-runtime.a")),
        "--no-whole-archive",
    )
    return added + arguments + [word for each in runtime for word in ("-Xlinker", each)]


def _with_response_files(arguments: list[str]) -> list[str]:
    expanded = []
    for argument in arguments:
        if argument.startswith("@") and os.path.isfile(argument[1:]):
            with open(argument[1:], errors="replace") as file:
                expanded += file.read().split()
        else:
            expanded.append(argument)
    return expanded


def _links(arguments: list[str]) -> bool:
    """With no input, as in `cc -v`, an added library would make the compiler try to link."""
    inputs = [
        argument
        for before, argument in zip(["", *arguments], arguments, strict=False)
        if (argument == "-" or not argument.startswith("-")) and before not in _TAKES_VALUE
    ]
    return _NO_LINK.isdisjoint(arguments) and not all(each.endswith(_HEADERS) for each in inputs)
