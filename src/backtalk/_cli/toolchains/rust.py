"""`backtalk-rustc`: rustc, with coverage added.

RUSTFLAGS cannot do this. It would replace the flags in cargo's config, and plain rustc ignores it.
"""

import os
import re
import sys
from glob import glob

from backtalk._cli.toolchains.wrapper import (
    ASAN,
    RUNTIME,
    ask,
    become,
    fail,
    note_coverage,
    running,
    runtime_for_linker,
    version_suffix,
    with_response_files,
)

RUSTC = "BACKTALK_RUSTC"

_LLVM_OPTIONS = (
    "-sanitizer-coverage-level=3",
    "-sanitizer-coverage-trace-pc-guard",
    "-sanitizer-coverage-trace-compares",
    # The preload logs the operands of memcmp, which it cannot where LLVM has inlined it.
    "-max-loads-per-memcmp=0",
    "-max-loads-per-memcmp-opt-size=0",
    # Keep a short `if` as a branch. A conditional move has no edge.
    "-max-speculation-depth=0",
    "-phi-node-folding-threshold=0",
)
_ONLY_ASKS = re.compile(r" (--print|--version|-V|--help|-h|--explain)\b")
_RUNS_IN_THE_BUILD = re.compile(r" --crate-type[ =]proc-macro| --crate-name[ =]build_script_")
_SETS_DEBUG_INFO = re.compile(r" -g | -C ?debuginfo=(?!0|none)")


def main() -> None:
    arguments = sys.argv[1:]
    with running(RUSTC, "rustc") as compiler:
        if arguments == ["-vV"] and (version := ask(compiler, *arguments)):
            print(f"{version}\ncoverage: {version_suffix([RUNTIME])}")
        else:
            become(
                compiler
                + arguments
                + _added(compiler, f" {' '.join(with_response_files(arguments))} ")
            )


def _added(compiler: list[str], given: str) -> list[str]:
    if _ONLY_ASKS.search(given):
        return []
    # Also for what runs in the build: it may use a crate that has coverage.
    added = [f"-Clink-arg={word}" for word in (*runtime_for_linker(), "-lc")]
    if _RUNS_IN_THE_BUILD.search(given):
        return added
    note_coverage()
    added += ["-Cpasses=sancov-module", f"-Cllvm-args={' '.join(_LLVM_OPTIONS)}", "-Cstrip=none"]
    if not _SETS_DEBUG_INFO.search(given):
        added.append("-Cdebuginfo=1")
    # rustc cannot load a macro that uses a crate with ASan. Cargo gives such crates no --target.
    if ASAN in os.environ and (" --target" in given or "CARGO" not in os.environ):
        if not any(map(os.path.exists, glob(f"{ask(compiler, '--print=target-libdir')}/*.asan.a"))):
            fail(
                f"{compiler[0]} comes without AddressSanitizer's runtime.",
                "Use a toolchain from rustup, or leave out --asan.",
            )
        os.environ["RUSTC_BOOTSTRAP"] = "1"  # lets a stable rustc take -Z
        added.append("-Zsanitizer=address")
    return added
