"""The servers that are fuzzed, and which builds of them and of the peers are at hand."""

import argparse
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.cells import AFLNET, BOOFUZZ, RELEASE, TUNED_AFLNET, Cell
from benchmarks.nine_commands import nine_commands
from testbed import histories, servers
from testbed.examples import CACHE, CHECKOUT, STOCK, Example
from testbed.servers import Subject

SetUp = Callable[[Path], Subject]
"""Fills an empty folder."""

HEAPS_MB = 200, 1024
TITLES = {
    "openssl": "OpenSSL 1.0.2",
    "openssl-asan": "OpenSSL 1.0.1f with ASan",
    "live555": "Live555",
    "live555-asan": "Live555 with ASan",
    "lightftp": "LightFTP",
    "lightftp-asan": "LightFTP with ASan",
    "proftpd": "ProFTPD",
    "proftpd-stock": "Debian's ProFTPD",
    "proftpd-nine-commands": "Debian's ProFTPD",
    "exim": "Exim",
    "exim-stock": "Debian's Exim",
    "openssh": "OpenSSH",
    "notes": "The demo's server",
    "histories": "Two histories",
    "python": "Python",
    "go": "Go",
    "go-plain": "Go, built plainly",
    "rust": "Rust",
    "rust-plain": "Rust, built plainly",
    **{f"heap-{size}": f"A heap of {size:,} MB" for size in HEAPS_MB},
}
_BY_PATH = {
    "openssl": "`openssl` of release 1.0.2, built with backtalk-cc",
    "openssl-asan": "`openssl` of release 1.0.1f, built with backtalk-cc and ASan",
    "live555": "testOnDemandRTSPServer of ceeb4f4, built with afl-clang-fast",
    "live555-asan": "the same, built with backtalk-cc, clang and ASan; needs --live555-tutorial",
    "lightftp": "fftp of 5980ea1, built with afl-clang-fast",
    "lightftp-asan": "the same, built with backtalk-cc and ASan",
}
_PLAIN_BUILDS = {
    "go": ("go", "build", "-buildvcs=false"),
    "rust": ("cargo", "build", "--release", "--target-dir", "target"),
}


@dataclass(frozen=True)
class Server:
    fuzzed: SetUp
    counted: SetUp | None = None
    """A build for gcov."""
    for_aflnet: SetUp | None = None
    later: Sequence[tuple[str, Path]] = ()
    """Later builds with their names, the oldest first."""


@dataclass(frozen=True)
class Builds:
    servers: dict[str, Server]
    peers: dict[str, Path]

    def can_run(self, cell: Cell) -> bool:
        if not (server := self.servers.get(cell.server)):
            return False
        if cell.fuzzer in (AFLNET, TUNED_AFLNET) and not server.for_aflnet:
            return False
        has_fuzzer = cell.fuzzer.startswith("-") or cell.fuzzer in self.peers
        return has_fuzzer and bool(server.counted or not cell.counted_at)


def add_options(parser: argparse.ArgumentParser) -> None:
    peers = parser.add_argument_group("other fuzzers")
    peers.add_argument(
        "--other",
        type=_environment,
        metavar="VENV",
        help="has the release, with its extra `compare`",
    )
    peers.add_argument("--aflnet", type=_file, metavar="FILE", help="AFLNet's afl-fuzz")
    peers.add_argument(
        "--aflnet-tuned",
        type=_file,
        metavar="FILE",
        help="an afl-fuzz that waits for more of a reply with select, and not with SO_RCVTIMEO",
    )
    group = parser.add_argument_group(
        "servers that are taken by path",
        "Each --NAME has three more options. --NAME-coverage FILE is a build with --coverage."
        " --NAME-for-aflnet FILE is one by afl-clang-fast; Live555's needs the fixed session id of"
        " AFLNet's tutorial. --NAME-fixed TITLE=FILE is a later build, with ASan if NAME has it;"
        " repeat it for each, the oldest first.",
    )
    for name, text in _BY_PATH.items():
        group.add_argument(f"--{name}", type=_file, metavar="FILE", help=text)
        group.add_argument(f"--{name}-coverage", type=_file, help=argparse.SUPPRESS)
        group.add_argument(f"--{name}-for-aflnet", type=_file, help=argparse.SUPPRESS)
        group.add_argument(f"--{name}-fixed", type=_later, action="append", help=argparse.SUPPRESS)
    group.add_argument(
        "--live555-tutorial", type=_tutorial, metavar="DIR", help="AFLNet's tutorials/live555"
    )


def _file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return Path(text).absolute()


def _environment(text: str) -> Path:
    return _file(f"{text}/bin/backtalk").with_name("python")


def _later(text: str) -> tuple[str, Path]:
    title, _, file = text.partition("=")
    if not (title and file):
        raise argparse.ArgumentTypeError(f"{text} is not TITLE=FILE")
    return title, _file(file)


def _tutorial(text: str) -> Path:
    for name in ("in-rtsp", "sample_media_sources"):
        if not Path(text, name).is_dir():
            raise argparse.ArgumentTypeError(f"{text} has no folder {name}")
    return Path(text).resolve()


def at_hand(given: argparse.Namespace) -> Builds:
    peers = {RELEASE: given.other, AFLNET: given.aflnet, TUNED_AFLNET: given.aflnet_tuned}
    peers[BOOFUZZ] = CACHE / "boofuzz/bin/python"
    return Builds(
        dict([*_by_path(given), *_debians(), *_our_own()]),
        {name: path for name, path in peers.items() if path and path.exists()},
    )


def _by_path(given: argparse.Namespace) -> Iterator[tuple[str, Server]]:
    for name in _BY_PATH:
        ends = "", "_coverage", "_for_aflnet", "_fixed"
        program, *others, later = (getattr(given, name.replace("-", "_") + end) for end in ends)
        set_up = getattr(servers, name.removesuffix("-asan"))
        if program and name == "live555-asan":
            if not given.live555_tutorial:
                sys.exit("error: --live555-asan needs --live555-tutorial, for its seeds and media.")
            set_up = partial(servers.live555_of_tutorial, given.live555_tutorial)
        if program:
            counted, for_aflnet = (each and partial(set_up, program=each) for each in others)
            yield name, Server(partial(set_up, program=program), counted, for_aflnet, later or ())


def _debians() -> Iterator[tuple[str, Server]]:
    def built(set_up: Callable[..., Subject], source: Example, program: str) -> SetUp | None:
        file = source.installation / program
        return partial(set_up, program=file) if file.exists() else None

    for name, set_up, program in (
        ("proftpd", servers.proftpd, "usr/sbin/proftpd"),
        ("exim", servers.exim, "usr/sbin/exim4"),
    ):
        stock, gcov = Example(name, stock=True), Example(name, coverage=True)
        counted = built(set_up, gcov, program)
        if fuzzed := built(set_up, Example(name), program):
            yield name, Server(fuzzed, counted, fuzzed)
        if (STOCK / program).exists():
            as_example = counted and partial(servers.example, gcov)
            yield f"{name}-stock", Server(partial(servers.example, stock), as_example)
    if fuzzed := built(nine_commands, Example("proftpd", stock=True), "usr/sbin/proftpd"):
        counted = built(nine_commands, Example("proftpd", coverage=True), "usr/sbin/proftpd")
        yield "proftpd-nine-commands", Server(fuzzed, counted)
    if Example("openssh").installation.exists():
        yield "openssh", Server(partial(servers.example, Example("openssh")))


def _our_own() -> Iterator[tuple[str, Server]]:
    """They are small, so each trial builds its own."""
    if shutil.which("afl-clang-fast"):
        yield "notes", Server(_notes)
    yield "histories", Server(_histories)
    yield "python", Server(partial(servers.example, Example("python")))
    for name, command in _PLAIN_BUILDS.items():
        if shutil.which(command[0]):
            yield name, Server(partial(servers.example, Example(name)))
            yield f"{name}-plain", Server(partial(_built_plainly, name))
    for size in HEAPS_MB:
        yield f"heap-{size}", Server(partial(_heap, size))


def _notes(folder: Path) -> Subject:
    """With AFL++'s instrumentation, which favours no version of backtalk."""
    program, source = folder / "notes-server", servers.DEMO / "notes-server.c"
    flags = "-O0", "-g", "-fstack-protector-strong"
    subprocess.run(["afl-clang-fast", *flags, source, "-o", program], check=True)
    return servers.notes(folder, program)


def _with_lines(folder: Path, command: tuple[str, ...], *seeds: Sequence[bytes]) -> Subject:
    (folder / "seeds").mkdir()
    for number, lines in enumerate(seeds):
        (folder / f"seeds/{number:02}.raw").write_bytes(b"\r\n".join((*lines, b"")))
    return Subject(folder, "lines", 0, command)


def _histories(folder: Path) -> Subject:
    return _with_lines(folder, histories.build(folder).command, *histories.CONVERSATIONS)


def _heap(megabytes: int, folder: Path) -> Subject:
    compiler, source = Path(sys.executable).with_name("backtalk-cc"), "tests/programs/heavy.c"
    subprocess.run([compiler, "-O1", CHECKOUT / source, "-o", folder / "heavy"], check=True)
    seed = b"GET one", b"SET two", b"GET two", b"GET three"
    return _with_lines(folder, (str(folder / "heavy"), str(megabytes)), seed)


def _built_plainly(name: str, folder: Path) -> Subject:
    shutil.copytree(Example(name).source, folder, dirs_exist_ok=True)
    subprocess.run(_PLAIN_BUILDS[name], cwd=folder, check=True)
    return servers.configured_in(folder)
