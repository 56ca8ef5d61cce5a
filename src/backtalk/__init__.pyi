# Generated from the declared settings by `python -m tests.support.api_stub`. Do not edit.

import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

__all__ = ["Campaign", "Finding", "SetupError", "Status", "Target", "fuzz"]

_StrPath: TypeAlias = str | os.PathLike[str]

@dataclass(frozen=True, kw_only=True)
class Campaign:
    """A campaign's folder. Each call reads it anew, whether the campaign is running or not."""

    folder: _StrPath
    def status(self) -> Status: ...
    def findings(self) -> list[Finding]: ...
    def resume(
        self,
        *,
        stop: threading.Event | None = None,
        seconds: float | None = None,
        execs: int | None = None,
        until_quiet: float | None = None,
        stop_on_finding: bool | None = None,
        jobs: int | Literal["auto"] | None = None,
        also_build: Sequence[_StrPath] | None = None,
        also_method: Sequence[Literal["auto", "aflnet", "legion", "satfuzz", "spfuzz", "stateless"]]
        | None = None,
        method: str | None = None,
        state_selector: Literal[
            "random",
            "round-robin",
            "favor",
            "high-priority",
            "low-priority",
            "tree-uct",
            "tree-random",
        ]
        | None = None,
        seed_selector: Literal[
            "random",
            "round-robin",
            "favor",
            "uct",
            "fittest-suffix",
            "random-suffix",
            "worst-suffix",
        ]
        | None = None,
        mutator: Literal["backtalk", "aflnet", "spfuzz", "spfuzz-content", "blob"] | None = None,
        keep: Literal["edges", "transitions"] | None = None,
        frontier: bool | None = None,
        comparisons: bool | None = None,
        boundaries: bool | None = None,
        adaptive: bool | None = None,
        several_clients: bool | None = None,
        trim: bool | None = None,
        long_rounds: bool | None = None,
        exploration: float | None = None,
        mutate_rest: bool | None = None,
        priorities: Literal["sound", "literal"] | None = None,
        filter: bool | None = None,
        filter_model: Literal["words", "changes"] | None = None,
        hidden_size: int | None = None,
        variant: Literal["uu", "ur", "rr"] | None = None,
        cluster: str | None = None,
        tls_ca_file: _StrPath | None = None,
        tls_cert: _StrPath | None = None,
        tls_key: _StrPath | None = None,
        protocol: _StrPath | None = None,
        specs: Sequence[_StrPath] | None = None,
        env: Mapping[str, _StrPath] | None = None,
        share: Sequence[_StrPath] | None = None,
        sandbox: bool | None = None,
        connect: str | None = None,
        allow_remote: bool | None = None,
        restart_command: str | None = None,
        probe_command: str | None = None,
        ignore: Sequence[str] | None = None,
    ) -> None:
        """Go on with the campaign's own settings. The limits count from now."""
    def replay(
        self,
        *,
        id: int,
        command: Sequence[_StrPath] | None = None,
        protocol: _StrPath | None = None,
        specs: Sequence[_StrPath] | None = None,
        env: Mapping[str, _StrPath] | None = None,
        share: Sequence[_StrPath] | None = None,
        sandbox: bool | None = None,
        connect: str | None = None,
        allow_remote: bool | None = None,
        restart_command: str | None = None,
        probe_command: str | None = None,
    ) -> Finding | None:
        """Play a finding on a fresh server, or on another build. Returns the fault that showed."""

@dataclass(frozen=True, kw_only=True)
class Finding:
    """One distinct fault."""

    id: int
    kind: str
    title: str
    stands: bool
    requests: tuple[bytes, ...]
    stack: tuple[str, ...]
    output: bytes

@dataclass
class SetupError(Exception):
    """Something that the user can put right. The command exits with status 2."""

    problem: str
    fix: str
    server_output: bytes = b""

@dataclass(frozen=True, kw_only=True)
class Status:
    """A campaign's figures, over all its runs."""

    running: bool
    execs: int
    elapsed_s: float
    edges: int
    states: int
    transitions: int
    corpus: int

@dataclass(frozen=True, kw_only=True)
class Target:
    """A server to fuzz. A field that is None has the command line's default."""

    directory: _StrPath | None = None
    command: Sequence[_StrPath] = ()
    protocol: _StrPath | None = None
    specs: Sequence[_StrPath] = ()
    login: str | None = None
    port: int | None = None
    transport: Literal["tcp", "udp"] | None = None
    reply_port: int | None = None
    tls: bool = False
    socket: str | None = None
    env: Mapping[str, _StrPath] | None = None
    data: Sequence[_StrPath] = ()
    share: Sequence[_StrPath] = ()
    uid: int | None = None
    fake_ids: bool = False
    sandbox: bool = True
    executor: Literal["auto", "restart", "reconnect", "fork", "snapshot"] | None = None
    rewind: bool = True
    cover: Sequence[str] = ()
    tracing: bool = True
    startup_s: float | None = None
    shorten_sleeps: bool = True
    fix_randomness: bool = True
    fix_clock: bool = True
    timeout_s: float | None = None
    max_memory_mb: int | None = None
    max_tasks: int | None = None
    detect_leaks: bool = False
    fail_on_output: Sequence[str] = ()
    fail_on_state: Sequence[str] = ()
    ignore: Sequence[str] = ()
    connect: str | None = None
    allow_remote: bool = False
    max_rate: float | None = None
    restart_command: str | None = None
    probe_command: str | None = None

def fuzz(
    *,
    target: Target,
    output: _StrPath,
    stop: threading.Event | None = None,
    seeds: _StrPath | Sequence[_StrPath] | None = None,
    dictionaries: Sequence[_StrPath] | None = None,
    learn: bool | None = None,
    random_seed: int | None = None,
    seconds: float | None = None,
    execs: int | None = None,
    until_quiet: float | None = None,
    stop_on_finding: bool | None = None,
    jobs: int | Literal["auto"] | None = None,
    also_build: Sequence[_StrPath] | None = None,
    also_method: Sequence[Literal["auto", "aflnet", "legion", "satfuzz", "spfuzz", "stateless"]]
    | None = None,
    method: str | None = None,
    state_selector: Literal[
        "random", "round-robin", "favor", "high-priority", "low-priority", "tree-uct", "tree-random"
    ]
    | None = None,
    seed_selector: Literal[
        "random", "round-robin", "favor", "uct", "fittest-suffix", "random-suffix", "worst-suffix"
    ]
    | None = None,
    mutator: Literal["backtalk", "aflnet", "spfuzz", "spfuzz-content", "blob"] | None = None,
    keep: Literal["edges", "transitions"] | None = None,
    frontier: bool | None = None,
    comparisons: bool | None = None,
    boundaries: bool | None = None,
    adaptive: bool | None = None,
    several_clients: bool | None = None,
    trim: bool | None = None,
    long_rounds: bool | None = None,
    exploration: float | None = None,
    mutate_rest: bool | None = None,
    priorities: Literal["sound", "literal"] | None = None,
    filter: bool | None = None,
    filter_model: Literal["words", "changes"] | None = None,
    hidden_size: int | None = None,
    variant: Literal["uu", "ur", "rr"] | None = None,
    cluster: str | None = None,
    tls_ca_file: _StrPath | None = None,
    tls_cert: _StrPath | None = None,
    tls_key: _StrPath | None = None,
) -> Campaign:
    """Run a new campaign in the folder `output`, until a limit is reached or `stop` is set."""
