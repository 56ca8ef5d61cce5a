"""What to fuzz, and for how long."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path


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


@dataclass(frozen=True, kw_only=True)
class Remote:
    """A server that backtalk did not start."""

    host: str
    port: int
    allow_remote: bool = False
    """The user has said that an address outside loopback may be tested."""
    max_rate: float | None = None
    """Cases a second."""
    restart_command: str = ""
    probe_command: str = ""
    """Exits with 0 while the server is alive."""


@dataclass(frozen=True, kw_only=True)
class Target:
    command: tuple[str, ...]
    """Empty for a remote server."""
    directory: Path
    """The server's working directory."""
    env: tuple[tuple[str, str], ...] = ()
    """Variables for the server alone, by name and value."""
    protocol: str
    protocol_source: str = ""
    """The Python or TOML text that defines a user's own protocol, so that a campaign keeps it."""
    specs: tuple[tuple[str, str], ...] = ()
    """The name and the text of each file of the user's description."""
    tls: bool = False
    """The connection is TLS from its first byte, and the protocol is spoken inside."""
    transport: Transport | None = None
    """None for the protocol's usual one."""
    port: int | None = None
    socket: str = ""
    """A Unix socket's path, or `@name` for an abstract one."""
    remote: Remote | None = None
    data: tuple[Path, ...] = ()
    share: tuple[Path, ...] = ()
    """Sockets and named pipes of the host that the sandbox lets the server reach."""
    uid: int | None = None
    executor: ExecutorKind = ExecutorKind.AUTO
    rewind: bool = True
    """A snapshot's child may put itself back and run the next case, in place of a new fork."""
    sandbox: bool = True
    shorten_sleeps: bool = True
    fix_randomness: bool = True
    fix_clock: bool = True
    fake_ids: bool = False
    """Let the server believe that it is root, and may become any user."""
    timeout_s: float = 1.0
    """How long one request may keep the server from going idle."""
    startup_s: float = 10.0
    max_memory_mb: int = 2048
    """What one case may add to the resident memory of the server's processes."""
    max_tasks: int = 256
    """How many processes and threads one case may add."""
    detect_leaks: bool = False
    fail_on_output: tuple[str, ...] = ()
    """Regular expressions. Output of the server that matches one is a finding."""
    fail_on_state: tuple[str, ...] = ()
    """A reply with one of these states is a finding."""
    ignore: tuple[str, ...] = ()
    """The titles of known findings. `*` stands for any text."""

    @property
    def name(self) -> str:
        if self.remote:
            return f"{self.remote.host} port {self.remote.port}"
        return Path(self.command[0]).name if self.command else ""


@dataclass(frozen=True, kw_only=True)
class Limits:
    """When a run ends. With none set, it goes on until it is interrupted."""

    seconds: float | None = None
    execs: int | None = None
    findings: int | None = None
