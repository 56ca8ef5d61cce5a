"""`backtalk-cc` and `backtalk-c++`: the system's compiler, with coverage added."""

import os
import shlex
import subprocess
import sys

from backtalk._native import installed_file

_NO_LINK = frozenset({"-c", "-S", "-E", "-M", "-MM", "-r", "-fsyntax-only"})
_TAKES_VALUE = frozenset({"-o", "-x", "-I", "-L", "-D", "-U", "-MF", "-MT", "-MQ", "-include"})
_HEADERS = (".h", ".hh", ".hpp", ".hxx")
# The preload logs their operands, which it cannot where the compiler has inlined them.
_WATCHED = ("strcmp", "strncmp", "strcasecmp", "strncasecmp", "memcmp", "bcmp", "strstr")


def cc() -> None:
    _run("BACKTALK_CC", "cc")


def cxx() -> None:
    _run("BACKTALK_CXX", "c++")


def _run(variable: str, default: str) -> None:
    compiler = shlex.split(os.environ.get(variable, "")) or [default]
    try:
        version = subprocess.run([*compiler, "--version"], capture_output=True, check=False).stdout
        arguments = with_coverage(sys.argv[1:], is_clang=b"clang" in version)
        os.execvp(compiler[0], compiler + arguments)
    except OSError as error:
        print(
            f"error: Cannot run the compiler {compiler[0]}: {error.strerror}.\n"
            f"fix: Install gcc or clang, or name one in {variable}.",
            file=sys.stderr,
        )
        sys.exit(2)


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
