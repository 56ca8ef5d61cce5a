"""The servers that fuzzers are compared on, and the builds of each that are at hand."""

import argparse
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from testbed import servers
from testbed.examples import Example
from testbed.servers import Subject

TITLES = {
    "proftpd": "ProFTPD",
    "exim": "Exim",
    "mosquitto": "Mosquitto",
    "lightftp": "LightFTP",
    "live555": "Live555",
    "live555-asan": "Live555 with ASan",
    "notes": "The demo's server",
}
_BY_PATH = {
    "lightftp": "fftp, built with afl-clang-fast",
    "lightftp-coverage": "fftp, built with --coverage",
    "live555": "testOnDemandRTSPServer, built with afl-clang-fast",
    "live555-coverage": "the same, built with --coverage",
    "live555-asan": "the same, built with backtalk-cc or afl-clang-fast, and -fsanitize=address",
    "live555-for-aflnet": "the same, with the fixed session id of AFLNet's tutorial",
}


@dataclass(frozen=True)
class Builds:
    set_up: Callable[[Path, Path], Subject]
    fuzzed: Path
    coverage: Path | None = None
    for_aflnet: Path | None = None
    """Where AFLNet needs a patch to get anywhere."""


def existing_file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return Path(text).resolve()


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("servers that are taken by path")
    for name, text in _BY_PATH.items():
        group.add_argument(f"--{name}", type=existing_file, metavar="FILE", help=text)


def builds_of(server: str, given: argparse.Namespace, scratch: Path) -> Builds | None:
    """None if it is not at hand."""
    if server == "notes":
        return Builds(servers.notes, _built_notes_server(scratch))
    if server == "live555-asan":
        return given.live555_asan and Builds(servers.live555, given.live555_asan)
    if server == "live555":
        others = given.live555_coverage, given.live555_for_aflnet
        return given.live555 and Builds(servers.live555, given.live555, *others)
    if server == "lightftp":
        return given.lightftp and Builds(servers.lightftp, given.lightftp, given.lightftp_coverage)
    set_up, program = {
        "proftpd": (servers.proftpd, servers.INSTRUMENTED_PROFTPD),
        "exim": (servers.exim, servers.INSTRUMENTED_EXIM),
        "mosquitto": (servers.mosquitto, servers.INSTRUMENTED_MOSQUITTO),
    }[server]
    if not program.exists():
        return None
    coverage = Example(server, coverage=True).installation / "usr/sbin" / program.name
    if not coverage.exists():
        sys.exit(f"error: There is no {coverage}. Run testbed/build.sh {server} coverage.")
    return Builds(set_up, program, coverage)


def _built_notes_server(folder: Path) -> Path:
    """With AFL++'s instrumentation, so that AFLNet can fuzz the same build."""
    program, source = folder / "notes-server", servers.DEMO / "notes-server.c"
    flags = "-O0", "-g", "-fstack-protector-strong"
    subprocess.run(["afl-clang-fast", *flags, source, "-o", program], check=True, stdout=sys.stderr)
    return program
