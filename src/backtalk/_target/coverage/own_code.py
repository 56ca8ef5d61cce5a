"""Which of the modules that a server loads are its own, and which must never get traps."""

import re
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

_COMMAND_FOLDER = re.compile(r"(/usr)?/s?bin")
_LIBRARY_FOLDER = re.compile(r"(/usr)?/lib(64)?(/[^/]+-linux-[^/]+)?")
_INTERPRETER = re.compile(
    r"(python|pypy|perl|ruby|php|php-fpm|lua|luajit|tclsh|node|nodejs|deno|bun|java|dotnet|mono"
    r"|beam\.smp|(ba|da|z|k|a)?sh|busybox)(-?\d.*)?"
    r"|env|uvx?|pixi|cargo|rustup|tini|dumb-init"  # launchers
)
# A trap in these could strike inside our own handler, or inside a runtime's.
_RUNTIME = re.compile(
    r"(ld-|linux-vdso|libbacktalk-|libclang_rt|libpython)"
    r"|lib(c|m|dl|rt|pthread|gcc_s|unwind|[almt]san|ubsan|hwasan|jvm|node|perl|ruby)[-.]"
)
_SUPPORT_LIBRARY = re.compile(r"lib(stdc\+\+|c\+\+|c\+\+abi|std)[-.]")
_PACKAGE_FOLDERS = frozenset({"site-packages", "dist-packages", "node_modules", "gems"})
AFL_SIGN = b"__afl_area_ptr"
_COVERAGE_SIGNS = AFL_SIGN, b"BACKTALK_SHM_ID="
_SANITIZER_SIGNS = b"Sanitizer CHECK failed", b"Sanitizer: CHECK failed", b": CHECK failed: %s:%d"
_GO_SIGN = b"\xff Go buildinf:"


def is_runtime(path: Path) -> bool:
    return bool(_RUNTIME.match(path.name))


def forbids_traps(image: bytes) -> bool:
    """Whether it is instrumented, or has a sanitizer's runtime linked in."""
    return any(sign in image for sign in _COVERAGE_SIGNS) or holds_sanitizer(image)


def holds_sanitizer(image: bytes) -> bool:
    return any(sign in image for sign in _SANITIZER_SIGNS)


@cache
def is_go(program: Path) -> bool:
    """Its runtime blocks signals, and switches stacks, behind the C library's back."""
    with suppress(OSError):
        return program.is_file() and _GO_SIGN in program.read_bytes()
    return False


def is_own(path: Path, program: Path, serving: Collection[Path]) -> bool:
    """`program` has loaded it. `serving` are the programs that hold the server's sockets."""
    if _INTERPRETER.fullmatch(program.name):
        is_installed = path.is_relative_to(program.parent.parent) or _is_system_library(path)
        return not (
            is_installed or _PACKAGE_FOLDERS & set(path.parts) or _SUPPORT_LIBRARY.match(path.name)
        )
    if _COMMAND_FOLDER.fullmatch(str(program.parent)) and program not in serving:
        return False  # a wrapper, or a tool that the server runs
    if path == program:
        return True
    if _is_system_library(path):  # as /usr/lib/proftpd/mod_tls.so, or libmosquitto.so
        name = re.split(r"[^a-z]", program.name.lower())[0]
        return len(name) > 2 and any(p.removeprefix("lib").startswith(name) for p in path.parts)
    return not _SUPPORT_LIBRARY.match(path.name)


def _is_system_library(path: Path) -> bool:
    return any(_LIBRARY_FOLDER.fullmatch(str(folder)) for folder in path.parents)
