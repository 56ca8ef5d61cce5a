"""The servers that fuzzers are compared on, and the builds of each that are at hand."""

import argparse
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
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
    "lightftp-asan": "LightFTP with ASan",
    "openssl": "OpenSSL 1.0.2",
    "openssl-asan": "OpenSSL 1.0.1f with ASan",
    "notes": "The demo's server",
}
_BY_PATH = {
    "lightftp": "fftp, built with afl-clang-fast",
    "lightftp-coverage": "fftp, built with --coverage",
    "live555": "testOnDemandRTSPServer, built with afl-clang-fast",
    "live555-coverage": "the same, built with --coverage",
    "live555-for-aflnet": "the same, with the fixed session id of AFLNet's tutorial",
}
WITH_KNOWN_BUGS = {
    "openssl": "`openssl` of release 1.0.2",
    "openssl-asan": "`openssl` of release 1.0.1f, with ASan",
    "live555-asan": "testOnDemandRTSPServer of ceeb4f4, with ASan; needs --live555-tutorial",
    "lightftp-asan": "fftp of 5980ea1, with ASan",
}


@dataclass(frozen=True)
class Builds:
    set_up: Callable[[Path, Path], Subject]
    fuzzed: Path
    coverage: Path | None = None
    for_aflnet: Path | None = None
    """Where AFLNet needs a patch to get anywhere."""
    fixed: Sequence[tuple[str, Path]] = ()
    """Later releases with their names, the oldest first."""


def existing_file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return Path(text).resolve()


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("servers that are taken by path")
    for name, text in _BY_PATH.items():
        group.add_argument(f"--{name}", type=existing_file, metavar="FILE", help=text)
    group = parser.add_argument_group(
        "servers with known bugs",
        "Build each with backtalk-cc and clang, and for AFLNet with afl-clang-fast. Give a -fixed"
        " option for each later release, the oldest first. Those need ASan if the server has it.",
    )
    for name, text in WITH_KNOWN_BUGS.items():
        group.add_argument(f"--{name}", type=existing_file, metavar="FILE", help=text)
        group.add_argument(f"--{name}-for-aflnet", type=existing_file, metavar="FILE")
        group.add_argument(f"--{name}-fixed", type=_release, action="append", metavar="NAME=FILE")
    group.add_argument(
        "--live555-tutorial", type=_tutorial, metavar="DIR", help="AFLNet's tutorials/live555"
    )


def _release(text: str) -> tuple[str, Path]:
    name, _, file = text.partition("=")
    if not (name and file):
        raise argparse.ArgumentTypeError(f"{text} is not NAME=FILE")
    return name, existing_file(file)


def _tutorial(text: str) -> Path:
    for name in ("in-rtsp", "sample_media_sources"):
        if not Path(text, name).is_dir():
            raise argparse.ArgumentTypeError(f"{text} has no folder {name}")
    return Path(text).resolve()


def _with_known_bugs(server: str, given: argparse.Namespace) -> Builds | None:
    program, for_aflnet, fixed = (
        getattr(given, server.replace("-", "_") + end) for end in ("", "_for_aflnet", "_fixed")
    )
    set_up = servers.lightftp if server == "lightftp-asan" else servers.openssl
    if program and server == "live555-asan":
        if not given.live555_tutorial:
            sys.exit("error: --live555-asan needs --live555-tutorial, for its seeds and media.")
        set_up = partial(servers.live555_of_tutorial, given.live555_tutorial)
    return Builds(set_up, program, None, for_aflnet, fixed or ()) if program else None


def builds_of(server: str, given: argparse.Namespace, scratch: Path) -> Builds | None:
    """None if it is not at hand."""
    if server == "notes":
        return Builds(servers.notes, _built_notes_server(scratch))
    if server in WITH_KNOWN_BUGS:
        return _with_known_bugs(server, given)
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
