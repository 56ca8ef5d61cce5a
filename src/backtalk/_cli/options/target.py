"""TARGET: the options that say what to run, and what to say to it. None means not given."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from backtalk._cli.options import common
from backtalk._cli.options.common import INPUTS, SERVER, parse_duration
from backtalk._model.settings.target import ExecutorKind

_RUNNING = "How it is run"
_REMOTE = "A server that is running already"


def _option(panel: str, metavar: str, help: str, *flags: str, **more: Any) -> object:  # noqa: ANN401
    return typer.Option(*flags, metavar=metavar, help=help, rich_help_panel=panel, **more)


def _switch(panel: str, flags: str, help: str) -> object:
    return typer.Option(flags, help=help, show_default=False, rich_help_panel=panel)


_SEEDS = _option(
    INPUTS,
    "PATH",
    "Captures, transcripts, raw conversations or an earlier campaign. Default: the protocol's own.",
    *("-i", "--seeds"),
    readable=False,
)
_DICTIONARY = _option(
    INPUTS, "PATH", "Tokens in AFL's format; repeatable.", "-x", "--dictionary", readable=False
)
_SPEC = _option(
    INPUTS,
    "FILE",
    "A description of the messages, in SPFuzz's language or as Python, which is run; repeatable.",
    readable=False,
)
_TLS = _switch(SERVER, "--tls/--no-tls", "Speak the protocol inside TLS, from the first byte.")
_NO_LEARNING = _switch(
    INPUTS, "--no-learning/--learning", "Send the server's tokens as recorded, not as issued."
)
_SOCKET = _option(SERVER, "PATH", "A Unix socket to fuzz, in place of a port.")
_DATA = _option(
    SERVER,
    "DIR",
    "A folder that the server writes to. It gets a copy, reset for each case; repeatable.",
)
_SHARE = _option(
    SERVER,
    "PATH",
    "A socket or named pipe of the host, or a folder of them, that the server may use. It will get"
    " mutated data; repeatable.",
    readable=False,
)
_UID = _option(
    SERVER,
    "N",
    "The server's user and group id. Default: yours, or 1000 for root.",
    min=0,
    max=2**32 - 2,
)
_FAKE_IDS = _switch(
    SERVER, "--fake-ids/--real-ids", "Let the server believe that it is root and can switch user."
)
_EXECUTOR = _option(
    _RUNNING,
    "E",
    "How the server is reset: restart, reconnect, fork, snapshot, or auto (the default), which"
    " takes the fastest that agrees with restart.",
)
_NO_REWIND = _switch(
    _RUNNING, "--no-rewind/--rewind", "Fork a snapshot for each case, and never reuse a child."
)
_TIMEOUT = _option(
    _RUNNING,
    "T",
    "How long the server may work on one request before that is a hang. Default: 1s.",
    parser=parse_duration,
)
_STARTUP_TIMEOUT = _option(
    _RUNNING, "T", "How long the server may take to listen. Default: 10s.", parser=parse_duration
)
_MAX_MEMORY = _option(
    _RUNNING, "MB", "How much memory one case may make the server take. Default: 2048.", min=1
)
_MAX_TASKS = _option(
    _RUNNING, "N", "How many processes and threads one case may start. Default: 256.", min=1
)
_KEEP_SLEEPS = _switch(
    _RUNNING, "--keep-sleeps/--cut-sleeps", "Wait out pauses, such as that after a failed login."
)
_KEEP_RANDOMNESS = _switch(
    _RUNNING, "--keep-randomness/--fix-randomness", "Leave the server its real random numbers."
)
_KEEP_CLOCK = _switch(_RUNNING, "--keep-clock/--fix-clock", "Leave the server the real time.")
_DETECT_LEAKS = _switch(
    _RUNNING, "--detect-leaks/--no-detect-leaks", "Look for leaks after each case. Needs ASan."
)
_FAIL_ON_OUTPUT = _option(
    _RUNNING, "REGEX", "Report a finding when the server prints a line that matches; repeatable."
)
_FAIL_ON_STATE = _option(
    _RUNNING, "STATE", "Report a finding when a reply has this state, such as 500; repeatable."
)
_IGNORE = _option(
    _RUNNING, "TITLE", "A known finding, which is not to count; * is any text; repeatable."
)
_CONNECT = _option(_REMOTE, "HOST:PORT", "Fuzz this one endpoint, in place of a server's command.")
_ALLOW_REMOTE = _switch(
    _REMOTE,
    "--allow-remote",
    "Permit an address outside loopback. Only for systems that you are allowed to test.",
)
_RATE = _option(_REMOTE, "N", "Send at most N test cases a second.", min=0.001)
_RESTART_COMMAND = _option(_REMOTE, "CMD", "A shell command that brings the server back.")
_PROBE_COMMAND = _option(
    _REMOTE, "CMD", "A shell command that succeeds while it lives. Default: play a seed's start."
)


@dataclass(frozen=True, kw_only=True)
class TargetOptions:
    command: common.Command = None
    protocol: common.ProtocolName = None
    seeds: Annotated[Path | None, _SEEDS] = None
    dictionary: Annotated[list[Path] | None, _DICTIONARY] = None
    spec: Annotated[list[Path] | None, _SPEC] = None
    no_learning: Annotated[bool | None, _NO_LEARNING] = None
    port: common.Port = None
    udp: common.Udp = None
    tls: Annotated[bool | None, _TLS] = None
    socket: Annotated[str | None, _SOCKET] = None
    data: Annotated[list[Path] | None, _DATA] = None
    share: Annotated[list[Path] | None, _SHARE] = None
    uid: Annotated[int | None, _UID] = None
    fake_ids: Annotated[bool | None, _FAKE_IDS] = None
    no_sandbox: common.NoSandbox = None
    executor: Annotated[ExecutorKind | None, _EXECUTOR] = None
    no_rewind: Annotated[bool | None, _NO_REWIND] = None
    timeout: Annotated[float | None, _TIMEOUT] = None
    startup_timeout: Annotated[float | None, _STARTUP_TIMEOUT] = None
    max_memory: Annotated[int | None, _MAX_MEMORY] = None
    max_tasks: Annotated[int | None, _MAX_TASKS] = None
    keep_sleeps: Annotated[bool | None, _KEEP_SLEEPS] = None
    keep_randomness: Annotated[bool | None, _KEEP_RANDOMNESS] = None
    keep_clock: Annotated[bool | None, _KEEP_CLOCK] = None
    detect_leaks: Annotated[bool | None, _DETECT_LEAKS] = None
    fail_on_output: Annotated[list[str] | None, _FAIL_ON_OUTPUT] = None
    fail_on_state: Annotated[list[str] | None, _FAIL_ON_STATE] = None
    ignore: Annotated[list[str] | None, _IGNORE] = None
    connect: Annotated[str | None, _CONNECT] = None
    allow_remote: Annotated[bool | None, _ALLOW_REMOTE] = None
    rate: Annotated[float | None, _RATE] = None
    restart_command: Annotated[str | None, _RESTART_COMMAND] = None
    probe_command: Annotated[str | None, _PROBE_COMMAND] = None
