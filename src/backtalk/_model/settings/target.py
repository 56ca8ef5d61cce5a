"""What to fuzz, with which seeds, and for how long."""

from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

from backtalk._model.settings.declaration import DURATION, FILE, FOLDER, Option, Syntax

Variables = tuple[tuple[str, str], ...]
"""Environment variables, by name and value."""


class ExecutorKind(StrEnum):
    AUTO = "auto"
    RESTART = "restart"
    RECONNECT = "reconnect"
    FORK = "fork"
    SNAPSHOT = "snapshot"


class Transport(StrEnum):
    """On a Unix socket, these stand for a stream and for datagrams."""

    TCP = "tcp"
    UDP = "udp"


def _parse_word(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float) or "\0" in str(value):
        raise ValueError(value)
    return str(value)


def _parse_variable(value: object) -> tuple[str, str]:
    """From NAME=VALUE, or from an item of a mapping."""
    match value.split("=", 1) if isinstance(value, str) else value:
        case [str(name), text] if name.split() == [name] and "=" not in name:
            return _parse_word(name), _parse_word(text)
    raise ValueError(value)


def _parse_login(value: object) -> str:
    if not isinstance(value, str) or not value.partition(":")[0] or {*value} & {*"\0\r\n"}:
        raise ValueError(value)
    return value


_WORDS = Syntax(
    "-- SERVER ARGS", 'a list of words, such as ["./server", "-c", "test.conf"]', _parse_word
)
_VARIABLE = Syntax(
    "NAME=VALUE",
    "each variable a name without spaces, and text or a number as its value: NAME=VALUE",
    _parse_variable,
)
_LOGIN = Syntax(
    "USER:PASSWORD", 'a name, a colon and a password on one line, as in "ann:secret"', _parse_login
)
_REGEX = Syntax("REGEX", "a list of regular expressions, such as ['^FATAL']")
_STATE = Syntax("STATE", 'a list of states in quotes, such as ["500"]')
_TITLE = Syntax("TITLE", 'a list of titles, such as ["SIGSEGV in read_item"]')
_PATTERN = Syntax("PATTERN", 'a list of names, such as ["libssl*"]')
_SHELL_COMMAND = Syntax("CMD")

_input = partial(Option, panel="Protocol and seeds")
_server = partial(Option, panel="The server")
_local = partial(_server, is_local=True)
_running = partial(Option, panel="How it is run")
_finding = partial(Option, panel="What is a finding")
_remote = partial(Option, panel="A server that is running already")


@dataclass(frozen=True, kw_only=True)
class Remote:
    """A server that backtalk did not start."""

    host: str
    port: int
    allow_remote: Annotated[
        bool,
        _remote(
            "Permit an address outside loopback. Only for systems that you are allowed to test.",
            again="Permit an address outside loopback.",
        ),
    ] = False
    max_rate: Annotated[
        float | None, _remote("Send at most N test cases a second.", "--rate", least=0.001)
    ] = None
    restart_command: Annotated[
        str,
        _remote(
            "A shell command that brings the server back.",
            syntax=_SHELL_COMMAND,
            again="The shell command that brings that server back.",
        ),
    ] = ""
    probe_command: Annotated[
        str,
        _remote(
            "A shell command that succeeds while the server is alive. Default: play the start of"
            " a seed.",
            syntax=_SHELL_COMMAND,
            again="The shell command that succeeds while that server is alive.",
        ),
    ] = ""


@dataclass(frozen=True, kw_only=True)
class Target:
    """The names of the fields are stored in each campaign."""

    command: Annotated[
        tuple[str, ...], Option("The server's command.", syntax=_WORDS, is_local=True)
    ]
    """Empty for a remote server."""
    directory: Path
    """The server's working directory."""
    protocol: Annotated[
        str,
        _input(
            "{protocols}, or a Python file. Default: detected automatically.",
            "-p --protocol",
            Syntax("NAME"),
            again="The protocol's Python file, if there is no sandbox.",
        ),
    ]
    protocol_source: str = ""
    """The Python or TOML text that defines a user's own protocol, so that a campaign keeps it."""
    specs: Annotated[
        tuple[tuple[str, str], ...],
        _input(
            "A description of the messages, in SPFuzz's language or as Python, which is run.",
            "--spec",
            FILE,
            given_as=tuple[Path, ...],
            again="The description's files, if one is Python and there is no sandbox.",
        ),
    ] = ()
    """The name and the text of each file."""
    login: Annotated[
        str,
        _input(
            "A test account, for logins that cannot be replayed, such as SSH's and Digest.",
            syntax=_LOGIN,
            is_secret=True,
        ),
    ] = field(default="", repr=False)
    port: Annotated[
        int | None, _local("The server's port. Default: discovered.", least=1, most=65535)
    ] = None
    transport: Annotated[
        Transport | None,
        _server(
            "Speak UDP. Default: the seeds' transport, or the protocol's usual one.",
            "--udp/--tcp",
            sets=(Transport.UDP, Transport.TCP),
        ),
    ] = None
    reply_port: Annotated[
        int | None,
        _server("A fixed UDP port that the server sends its replies to.", least=1, most=65535),
    ] = None
    tls: Annotated[bool, _server("Speak the protocol inside TLS, from the first byte.")] = False
    socket: Annotated[
        str, _local("A Unix socket to fuzz, in place of a port.", syntax=Syntax("PATH"))
    ] = ""
    """A path, or `@name` for an abstract socket."""
    env: Annotated[
        Variables,
        _local(
            "An environment variable for the server alone.",
            syntax=_VARIABLE,
            adds=True,
            is_secret=True,
            again="A variable of the server's environment, if there is no sandbox.",
        ),
    ] = ()
    data: Annotated[
        tuple[Path, ...],
        _local(
            "A folder that the server writes to. It gets a copy, which is reset for each case.",
            syntax=FOLDER,
        ),
    ] = ()
    share: Annotated[
        tuple[Path, ...],
        _local(
            "A socket or named pipe of the host, or a folder of them, that the server may use."
            " It will get mutated data.",
            again="A socket, a named pipe or a folder of them that the server may use.",
        ),
    ] = ()
    uid: Annotated[
        int | None,
        _local(
            "The server's user and group id. Default: yours, or 1000 for root.",
            least=0,
            most=2**32 - 2,
        ),
    ] = None
    fake_ids: Annotated[
        bool,
        _local(
            "Let the server believe that it is root and can switch user.", "--fake-ids/--real-ids"
        ),
    ] = False
    sandbox: Annotated[
        bool,
        _server(
            "Give the server your real files and network. Only for a throw-away machine.",
            "--no-sandbox/--sandbox",
            sets=(False, True),
            again="Give the server your real files and network.",
        ),
    ] = True
    executor: Annotated[
        ExecutorKind,
        _running("How the server is reset. auto takes the fastest way that agrees with restart."),
    ] = ExecutorKind.AUTO
    rewind: Annotated[
        bool,
        _running(
            "Fork a snapshot for each case, and never reuse a child.",
            "--no-rewind/--rewind",
            sets=(False, True),
        ),
    ] = True
    cover: Annotated[
        tuple[str, ...],
        _running(
            "A library, program or Python package to trace beside the server's own code. * is any"
            " text.",
            syntax=_PATTERN,
            is_local=True,
        ),
    ] = ()
    tracing: Annotated[
        bool,
        _running(
            "Take no coverage from code that was not built with it.",
            "--no-tracing/--tracing",
            sets=(False, True),
        ),
    ] = True
    startup_s: Annotated[
        float, _running("How long the server may take to listen.", "--startup-timeout", DURATION)
    ] = 10.0
    shorten_sleeps: Annotated[
        bool,
        _running(
            "Wait out the server's pauses, such as the one after a failed login.",
            "--keep-sleeps/--cut-sleeps",
            sets=(False, True),
        ),
    ] = True
    fix_randomness: Annotated[
        bool,
        _running(
            "Leave the server its real random numbers.",
            "--keep-randomness/--fix-randomness",
            sets=(False, True),
        ),
    ] = True
    fix_clock: Annotated[
        bool,
        _running("Leave the server the real time.", "--keep-clock/--fix-clock", sets=(False, True)),
    ] = True
    timeout_s: Annotated[
        float,
        _finding(
            "How long the server may work on one request before that is a hang.",
            "--timeout",
            DURATION,
        ),
    ] = 1.0
    max_memory_mb: Annotated[
        int,
        _finding(
            "How much resident memory one case may add.", "--max-memory", Syntax("MB"), least=1
        ),
    ] = 2048
    max_tasks: Annotated[
        int, _finding("How many processes and threads one case may add.", least=1)
    ] = 256
    detect_leaks: Annotated[
        bool, _finding("Look for leaks after each case. Needs ASan.", is_local=True)
    ] = False
    fail_on_output: Annotated[
        tuple[str, ...],
        _finding(
            "Report a finding when the server prints a line that matches.",
            syntax=_REGEX,
            is_local=True,
        ),
    ] = ()
    fail_on_state: Annotated[
        tuple[str, ...],
        _finding("Report a finding when a reply has this state, such as 500.", syntax=_STATE),
    ] = ()
    ignore: Annotated[
        tuple[str, ...],
        _finding("A known finding that is not to count. * is any text.", syntax=_TITLE, adds=True),
    ] = ()
    remote: Annotated[
        Remote | None,
        _remote(
            "Fuzz this one endpoint, in place of a server's command.",
            syntax=Syntax("HOST:PORT"),
            name="connect",
            given_as=str,
            again="The server that is running already.",
        ),
    ] = None

    @property
    def name(self) -> str:
        if self.remote:
            return f"{self.remote.host} port {self.remote.port}"
        return Path(self.command[0]).name if self.command else ""


@dataclass(frozen=True)
class Inputs:
    """A target, and what is read only when its campaign starts."""

    target: Target
    seeds: Annotated[
        tuple[Path, ...],
        _input(
            "Captures, transcripts, raw conversations or an earlier campaign. Default: the"
            " protocol's own.",
            "-i --seeds",
        ),
    ] = ()
    dictionaries: Annotated[
        tuple[Path, ...], _input("Tokens in AFL's format.", "-x --dictionary")
    ] = ()
    learn: Annotated[
        bool,
        _input(
            "Send the server's tokens as they were recorded, and not as it issues them.",
            "--no-learning/--learning",
            sets=(False, True),
        ),
    ] = True


@dataclass(frozen=True, kw_only=True)
class Limits:
    """When a run ends. With none set, it goes on until it is interrupted."""

    seconds: Annotated[
        float | None,
        Option(
            "Fuzz for 90s, 5m, 2h, ... The start and the last triage add to it.", "--time", DURATION
        ),
    ] = None
    execs: Annotated[int | None, Option("Stop after N test cases.", least=1)] = None
    quiet_s: Annotated[
        float | None,
        Option(
            "Stop after so long with no new edge.", "--until-quiet", DURATION, name="until_quiet"
        ),
    ] = None
    findings: Annotated[
        int | None, Option("Stop at the first new finding.", name="stop_on_finding", given_as=bool)
    ] = None
