"""From the flags and backtalk.toml to what a campaign needs."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from backtalk._cli.config import Config
from backtalk._cli.options.groups import given_flags
from backtalk._cli.options.target import TargetOptions
from backtalk._commands.prepare import Inputs
from backtalk._model.errors import SetupError
from backtalk._model.settings.target import Remote, Target, Transport
from backtalk._protocols.registry import DESCRIBED
from backtalk._seeds.files import name_and_source, read_text

_ENDPOINT = re.compile(r"(?:\[([\w:.%-]+)\]|([\w.-]+)):(\d{1,5})", re.A)
_REMOTE_FLAGS = {"--allow-remote", "--rate", "--restart-command", "--probe-command"}
_LOCAL_FLAGS = {
    "a server's command",
    "--port",
    "--socket",
    "--data",
    "--share",
    "--uid",
    "--fake-ids",
    "--detect-leaks",
    "--fail-on-output",
}


def inputs_of(flags: TargetOptions, config: Config) -> Inputs:
    given = _combined(flags, config)
    protocol, source = protocol_choice(flags.protocol, config)
    optional: dict[str, Any] = {
        "executor": given.executor,
        "timeout_s": given.timeout,
        "startup_s": given.startup_timeout,
        "max_memory_mb": given.max_memory,
        "max_tasks": given.max_tasks,
    }
    target = Target(
        command=tuple(given.command or ()),
        directory=Path.cwd() if flags.command else config.file.parent.resolve(),
        protocol=protocol,
        protocol_source=source,
        specs=specs_in(given.spec),
        tls=bool(given.tls),
        transport=transport_of(given.udp),
        port=given.port,
        socket=given.socket or "",
        remote=_remote(given),
        data=tuple(given.data or ()),
        share=tuple(path.absolute() for path in given.share or ()),
        uid=given.uid,
        fake_ids=bool(given.fake_ids),
        sandbox=not (given.no_sandbox or given.connect),
        rewind=not given.no_rewind,
        shorten_sleeps=not given.keep_sleeps,
        fix_randomness=not given.keep_randomness,
        detect_leaks=bool(given.detect_leaks),
        fail_on_output=tuple(given.fail_on_output or ()),
        fail_on_state=tuple(given.fail_on_state or ()),
        ignore=tuple(dict.fromkeys((*config.values.get("ignore", ()), *(flags.ignore or ())))),
        fix_clock=not given.keep_clock,
        **{name: value for name, value in optional.items() if value is not None},
    )
    return Inputs(target, given.seeds, tuple(given.dictionary or ()), not given.no_learning)


def specs_in(paths: list[Path] | None) -> tuple[tuple[str, str], ...]:
    return tuple((str(path), read_text(path, "--spec")) for path in dict.fromkeys(paths or ()))


def transport_of(udp: bool | None) -> Transport | None:
    return None if udp is None else Transport.UDP if udp else Transport.TCP


def protocol_choice(flag: str | None, config: Config) -> tuple[str, str]:
    """The protocol's name, which is empty if it is to be recognised, and the user's source."""
    if flag is None and config.protocol_table is not None:
        return DESCRIBED, json.dumps(config.protocol_table, default=str)
    return name_and_source(flag or config.values.get("protocol") or "")


def _combined(flags: TargetOptions, config: Config) -> TargetOptions:
    """A flag also overrides the file's other ways of saying where the server is."""
    overridden = set(_LOCAL_FLAGS) if flags.connect else set()
    overridden |= {"--connect", *_REMOTE_FLAGS} if flags.command else set()
    overridden |= {"--socket"} if flags.port else {"--port"} if flags.socket else set()
    names = {flag.removeprefix("--").replace("-", "_").split()[-1] for flag in overridden}
    values = {name: value for name, value in config.values.items() if name not in names}
    given = replace(config, values=values).fill(flags)
    for flag in given_flags(given):
        if given.connect and flag in _LOCAL_FLAGS:
            raise SetupError(
                f"--connect is for a server that is running already, so {flag} cannot go with it.",
                "Leave out one or the other.",
            )
        if not given.connect and flag in _REMOTE_FLAGS:
            raise SetupError(f"{flag} needs --connect.", "Give that too, or leave this out.")
    if given.port and given.socket:
        raise SetupError("--port and --socket were both given.", "Leave out one or the other.")
    return given


def endpoint_in(text: str) -> tuple[str, int]:
    endpoint = _ENDPOINT.fullmatch(text.strip())
    if not endpoint or not 0 < int(endpoint[3]) < 1 << 16:
        raise SetupError(
            f"--connect {text} is not one host and one port.",
            "Write it as 127.0.0.1:2121 or [::1]:2121. Ranges and lists are not taken.",
        )
    return endpoint[1] or endpoint[2], int(endpoint[3])


def _remote(given: TargetOptions) -> Remote | None:
    if given.connect is None:
        return None
    host, port = endpoint_in(given.connect)
    return Remote(
        host=host,
        port=port,
        allow_remote=bool(given.allow_remote),
        max_rate=given.rate,
        restart_command=given.restart_command or "",
        probe_command=given.probe_command or "",
    )
