"""`backtalk-cc` and `backtalk-c++`: the system's compiler, with coverage added."""

import os
import sys

from backtalk._cli.toolchains.wrapper import (
    ASAN,
    RUNTIME,
    ask,
    become,
    note_coverage,
    running,
    runtime_for_linker,
    with_response_files,
)

_DEFAULT_COMPILERS = {"BACKTALK_CC": "cc", "BACKTALK_CXX": "c++"}
_NO_CODE = frozenset({"-E", "-M", "-MM", "-fsyntax-only"})
_NO_LINK = _NO_CODE | {"-c", "-S", "-r"}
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
    with running(variable, _DEFAULT_COMPILERS[variable]) as compiler:
        command = [ask(compiler, f"-print-prog-name={tool.removeprefix('gcc-')}")]
        if tool.startswith("gcc-"):  # all that gcc-ar does, whose own name gcc cannot tell us
            command += ["--plugin", ask(compiler, "-print-file-name=liblto_plugin.so")]
        become(command + sys.argv[1:])


def _compile(variable: str) -> None:
    arguments = sys.argv[1:]
    with running(variable, _DEFAULT_COMPILERS[variable]) as compiler:
        if not _is_for_gos_own_code(arguments):
            arguments = _with_coverage(arguments, "clang" in ask(compiler, "--version"))
        become(compiler + arguments)


def _is_for_gos_own_code(arguments: list[str]) -> bool:
    """Go's runtime has C code that starts its threads. `go` sets GOTOOLDIR for what it runs."""
    root, is_go, _ = os.environ.get("GOTOOLDIR", "").rpartition("/pkg/tool/")
    paths = os.environ.get("PWD", ""), *arguments
    return bool(is_go) and any(path.startswith(f"{root}/src/") for path in paths)


def _with_coverage(arguments: list[str], is_clang: bool) -> list[str]:
    if ASAN in os.environ:
        arguments = ["-fsanitize=address", "-fno-omit-frame-pointer", *arguments]
    seen = with_response_files(arguments)
    added = ["-g", "-fsanitize-coverage=trace-pc,trace-cmp"]
    if is_clang:
        added = ["-g", "-fsanitize-coverage=trace-pc-guard,trace-cmp", "-Qunused-arguments"]
        if not any(argument.startswith("-fsanitize=") for argument in seen):
            added.append("-fno-sanitize-link-runtime")  # clang would add UBSan's, for nothing
    added += [f"-fno-builtin-{function}" for function in _WATCHED]
    if not _has_code(seen):
        return added + arguments
    if _NO_CODE.isdisjoint(seen):
        note_coverage()
    # backtalk-rustc adds the runtime itself, and may have us for its linker.
    if not _NO_LINK.isdisjoint(seen) or any(each.endswith(RUNTIME) for each in seen):
        return added + arguments
    return added + arguments + runtime_for_linker()


def _has_code(arguments: list[str]) -> bool:
    """With no input, as in `cc -v`, an added library would make the compiler try to link."""
    inputs = [
        argument
        for before, argument in zip(["", *arguments], arguments, strict=False)
        if (argument == "-" or not argument.startswith("-")) and before not in _TAKES_VALUE
    ]
    return not all(each.endswith(_HEADERS) for each in inputs)
