"""What a stored campaign may do to the host: only what its user asks for again."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from backtalk._model.settings.target import Remote, Target, Variables


@dataclass(frozen=True, kw_only=True)
class Permissions:
    """Folders come from CI and from other people, so none of this is ever taken from one."""

    sandbox: bool | None = None
    """True also goes on without the paths that the campaign shared."""
    share: tuple[Path, ...] = ()
    env: Variables = ()
    endpoint: tuple[str, int] | None = None
    allow_remote: bool = False
    restart_command: str | None = None
    probe_command: str | None = None
    protocol_file: tuple[str, str] | None = None
    """The name and the text of a protocol in Python."""
    specs: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, given: Target) -> Self:
        """From a whole command line, in which what is left out is not wanted."""
        remote = given.remote
        is_python = given.protocol.endswith(".py")
        return cls(
            sandbox=None if remote else given.sandbox,
            share=given.share,
            env=given.env,
            endpoint=(remote.host, remote.port) if remote else None,
            allow_remote=bool(remote and remote.allow_remote),
            restart_command=remote.restart_command if remote else None,
            probe_command=remote.probe_command if remote else None,
            protocol_file=(given.protocol, given.protocol_source) if is_python else None,
            specs=given.specs,
        )


def endpoint_of(remote: Remote) -> str:
    return (
        f"[{remote.host}]:{remote.port}" if ":" in remote.host else f"{remote.host}:{remote.port}"
    )


def flags_to_repeat(target: Target) -> str:
    """For the end of a suggested command. What may hold a password has a placeholder."""
    words = [word for path in target.share for word in ("--share", str(path))]
    if remote := target.remote:
        words += ["--connect", endpoint_of(remote)]
        if remote.allow_remote:
            words.append("--allow-remote")
        if remote.restart_command:
            words += ["--restart-command", "CMD"]
        if remote.probe_command:
            words += ["--probe-command", "CMD"]
    elif not target.sandbox:
        words.append("--no-sandbox")
        words += [word for name, _ in target.env for word in ("--env", f"{name}=VALUE")]
    return "".join(f" {shlex.quote(word)}" for word in words)
