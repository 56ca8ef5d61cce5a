"""The environment in which a build uses our wrappers, on top of the user's own settings."""

import os
import shlex
import shutil
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from backtalk._cli.toolchains import go, rust
from backtalk._cli.toolchains.wrapper import ASAN, ask

_SCRIPTS = Path(sysconfig.get_path("scripts"))


def build_environment(scratch: Path, asan: bool, cover: Sequence[str]) -> dict[str, str]:
    """`scratch` is an empty folder that lasts as long as the build."""
    added = _for_c() | _for_go(cover) | _for_rust(scratch, asan)
    # Our scripts come last, or our Python would hide the user's.
    added["PATH"] = os.pathsep.join([str(scratch), *os.get_exec_path(), str(_SCRIPTS)])
    if asan:
        # A leak would fail configure's tests, and the tools that a build makes and runs.
        options = f"detect_leaks=0:{os.environ.get('ASAN_OPTIONS', '')}"
        added |= {ASAN: "1", "ASAN_OPTIONS": options}
    return dict(os.environ) | added


def _script(name: str) -> str:
    """By its path, which configure records. But builds split a command at its spaces."""
    path = str(_SCRIPTS / name)
    return path if shlex.quote(path) == path else name


def _for_c() -> dict[str, str]:
    added = {}
    for variable, wrapper in (("CC", "backtalk-cc"), ("CXX", "backtalk-c++")):
        compiler = os.environ.get(variable, "")
        if wrapper not in compiler:
            added[variable] = _script(wrapper)
            if compiler:
                added[f"BACKTALK_{variable}"] = compiler
    return added


def _for_go(cover: Sequence[str]) -> dict[str, str]:
    flags = os.environ.get("GOFLAGS", "")
    if not flags and shutil.which("go"):
        flags = ask(["go"], "env", "GOFLAGS")  # what `go env -w` has stored
    added = {go.COVER: " ".join(cover)}
    for name, _, value in (flag.partition("=") for flag in shlex.split(flags)):
        if name.lstrip("-") == "toolexec" and "backtalk-go" not in value:
            added[go.TOOLEXEC] = value
    return added | {"GOFLAGS": f"{flags} -toolexec={_script('backtalk-go')}".strip()}


def _for_rust(scratch: Path, asan: bool) -> dict[str, str]:
    compiler = shutil.which(os.environ.get("RUSTC") or "rustc")
    if not compiler or Path(compiler).resolve().name == "backtalk-rustc":
        return {}
    (scratch / "rustc").symlink_to(_SCRIPTS / "backtalk-rustc")
    added = {"RUSTC": _script("backtalk-rustc"), rust.RUSTC: shlex.quote(os.path.abspath(compiler))}
    if asan and "CARGO_BUILD_TARGET" not in os.environ:
        # Only with a target does cargo build the crates for macros and build scripts apart.
        for line in ask([compiler], "-vV").splitlines():
            if line.startswith("host: "):
                added["CARGO_BUILD_TARGET"] = line.removeprefix("host: ")
    return added
