"""The options that a stored campaign needs again, as they act on the host."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated

import typer

from backtalk._cli.inputs import endpoint_in, specs_in
from backtalk._cli.options.target import TargetOptions
from backtalk._model.errors import SetupError
from backtalk._model.settings.permissions import Permissions
from backtalk._model.settings.target import Target
from backtalk._seeds.files import name_and_source

_PANEL = "If the campaign had them, as they are never taken from its folder"


def _again(metavar: str | None, help: str, *flags: str) -> object:
    return typer.Option(
        *flags, metavar=metavar, help=help, rich_help_panel=_PANEL, show_default=False
    )


_NO_SANDBOX = _again(None, "Give the server your real files and network.", "--no-sandbox/--sandbox")
_SHARE = _again(
    "PATH", "A socket, named pipe or folder of them that the server may use; repeatable."
)
_CONNECT = _again("HOST:PORT", "The server that is running already.")
_ALLOW_REMOTE = _again(None, "Permit an address outside loopback.", "--allow-remote")
_RESTART = _again("CMD", "A shell command that brings that server back.")
_PROBE = _again("CMD", "A shell command that succeeds while it lives.")
_PROTOCOL = _again(
    "FILE", "The protocol's Python file, where there is no sandbox.", "-p", "--protocol"
)
_SPEC = _again("FILE", "The description's files, if one is Python and there is no sandbox.")


@dataclass(frozen=True, kw_only=True)
class PermissionOptions:
    no_sandbox: Annotated[bool | None, _NO_SANDBOX] = None
    share: Annotated[list[Path] | None, _SHARE] = None
    connect: Annotated[str | None, _CONNECT] = None
    allow_remote: Annotated[bool | None, _ALLOW_REMOTE] = None
    restart_command: Annotated[str | None, _RESTART] = None
    probe_command: Annotated[str | None, _PROBE] = None
    protocol: Annotated[str | None, _PROTOCOL] = None
    spec: Annotated[list[Path] | None, _SPEC] = None


PERMISSION_FLAGS = {f"--{field.name.replace('_', '-')}" for field in fields(PermissionOptions)}


def permissions_in(target: Target, flags: TargetOptions) -> Permissions:
    """For a command that is given a whole target, besides a campaign."""
    permissions = Permissions.of(target)
    return replace(permissions, sandbox=None) if flags.no_sandbox is None else permissions


def permissions_of(flags: PermissionOptions | TargetOptions) -> Permissions:
    if flags.protocol and not flags.protocol.endswith(".py"):
        raise SetupError(
            f"A campaign keeps its protocol, so --protocol {flags.protocol} cannot be given.",
            "Leave it out. It is only for giving the campaign's Python file again.",
        )
    return Permissions(
        sandbox=None if flags.no_sandbox is None else not flags.no_sandbox,
        share=tuple(path.absolute() for path in flags.share or ()),
        endpoint=None if flags.connect is None else endpoint_in(flags.connect),
        allow_remote=bool(flags.allow_remote),
        restart_command=flags.restart_command,
        probe_command=flags.probe_command,
        protocol_file=name_and_source(flags.protocol) if flags.protocol else None,
        specs=specs_in(flags.spec),
    )
