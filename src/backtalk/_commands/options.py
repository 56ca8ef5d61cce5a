"""From the values that a user gave, and from backtalk.toml, to what the commands need."""

import json
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from backtalk._commands.config import Config
from backtalk._model.errors import SetupError
from backtalk._model.settings.options import (
    CLUSTER,
    LOCAL,
    REMOTE,
    SEARCH,
    SETTINGS,
    Given,
    Group,
    NewCampaign,
    build,
    named,
    only,
    without,
)
from backtalk._model.settings.permissions import Permissions
from backtalk._model.settings.search import VARIANTS, Search
from backtalk._model.settings.target import Inputs, Limits, Remote, Target
from backtalk._model.settings.workers import AUTO_JOBS, ClusterSettings, Command, WorkerSettings
from backtalk._protocols.registry import DESCRIBED
from backtalk._seeds.files import name_and_source, read_spec

_ENDPOINT = re.compile(r"(?:\[([\w:.%-]+)\]|([\w.-]+)):(\d{1,5})", re.A)

# What each flag sets aside in the file, as that is another way of saying the same thing.
_SETS_ASIDE = {
    "connect": LOCAL,
    "command": named("connect") + REMOTE,
    "port": named("socket"),
    "socket": named("port"),
    "variant": named("state_selector", "seed_selector"),
    "jobs": named("cluster"),
    "cluster": named("jobs"),
}


@dataclass(frozen=True)
class Options:
    given: Given = field(default_factory=dict)
    """The flags, or the API's arguments. They win over the file."""
    config: Config = field(default_factory=Config)
    directory: Path | None = None
    """The server's working directory, if the API names one."""

    @cached_property
    def values(self) -> Given:
        """What was given, and the file's values for the rest."""
        given, file = self.given, self.config.values
        for name, group in _SETS_ASIDE.items():
            if name in given:
                file = without(file, group)
        if "method" in given and file.get("method", given["method"]) != given["method"]:
            file = without(file, SEARCH)
        if "variant" in file and given.keys() & {"state_selector", "seed_selector"}:
            states, seeds = VARIANTS[file["variant"]]
            file = without(file, named("variant"))
            file |= {"state_selector": states, "seed_selector": seeds}
        joined = {
            name: (*file[name], *value)
            for name, value in given.items()
            if name in file and SETTINGS[name].option.adds
        }
        return file | given | joined

    @cached_property
    def inputs(self) -> Inputs:
        values = self.values
        _refuse_conflicts(values)
        protocol, source = self.protocol()
        home = Path() if "command" in self.given else self.config.file.parent
        target = build(
            Target,
            values,
            command=values.get("command", ()),
            directory=(self.directory or home).resolve(),
            protocol=protocol,
            protocol_source=source,
            specs=_read_specs(values),
            env=tuple(dict(values.get("env", ())).items()),
            share=_shared_paths(values),
            ignore=tuple(dict.fromkeys(values.get("ignore", ()))),
            remote=_remote(values),
        )
        if target.remote:
            target = replace(target, sandbox=False)
        return build(Inputs, values, target=target)

    def protocol(self) -> tuple[str, str]:
        """The protocol's name, which is empty if it is to be recognised, and the user's source."""
        if "protocol" not in self.given and self.config.protocol_table is not None:
            return DESCRIBED, json.dumps(self.config.protocol_table, default=str)
        return name_and_source(self.values.get("protocol", ""))

    def campaign(self) -> NewCampaign:
        return build(NewCampaign, self.values)

    def limits(self) -> Limits:
        findings = 1 if self.values.get("stop_on_finding") else None
        return build(Limits, self.values, findings=findings)

    def search(self, base: Search | None = None) -> Search:
        return (base or Search()).changed(**only(self.values, SEARCH))

    def workers(self) -> WorkerSettings:
        builds = tuple(map(_build_command, self.values.get("also_build", ())))
        return build(WorkerSettings, self.values, builds=builds)

    def cluster(self) -> ClusterSettings | None:
        if "cluster" not in self.values:
            for flag in flags_in(self.given, CLUSTER):
                raise SetupError(
                    f"{flag} is for reaching a Dask scheduler, and no --cluster is given.",
                    "Add --cluster ADDRESS. To fuzz a server that speaks TLS, give --tls.",
                )
            return None
        if self.values.get("jobs", AUTO_JOBS) != AUTO_JOBS:
            raise SetupError(
                "With --cluster there is a worker for each of Dask's threads, so -j has no effect.",
                "Leave out one or the other. `dask worker --nthreads N` sets the number on a host.",
            )
        return build(ClusterSettings, self.values)

    def permissions(self) -> Permissions:
        """For `--resume` and `replay`, which take these from the flags alone."""
        given, protocol = self.given, self.given.get("protocol")
        if protocol and not protocol.lower().endswith(".py"):
            raise SetupError(
                f"A campaign keeps its protocol, so --protocol {protocol} cannot be given.",
                "Leave it out. It is only for giving the campaign's Python file again.",
            )
        return Permissions(
            sandbox=given.get("sandbox"),
            share=_shared_paths(given),
            env=given.get("env", ()),
            endpoint=_endpoint(given["connect"]) if "connect" in given else None,
            allow_remote=given.get("allow_remote", False),
            restart_command=given.get("restart_command"),
            probe_command=given.get("probe_command"),
            protocol_file=name_and_source(protocol) if protocol else None,
            specs=_read_specs(given),
        )

    def target_permissions(self) -> Permissions:
        """For a command that is given a whole target, besides a campaign."""
        permissions = Permissions.of(self.inputs.target)
        return permissions if "sandbox" in self.values else replace(permissions, sandbox=None)


def flags_in(given: Given, group: Group) -> Sequence[str]:
    return [each.flag_for(given[each.name]) for each in group if each.name in given]


def _refuse_conflicts(values: Given) -> None:
    if "connect" in values:
        for flag in flags_in(values, LOCAL):
            raise SetupError(
                f"--connect is for a server that is running already, so {flag} cannot go with it.",
                "Leave out one or the other.",
            )
    else:
        for flag in flags_in(values, REMOTE):
            raise SetupError(f"{flag} needs --connect.", f"Give --connect, or leave out {flag}.")
    if values.get("port") and values.get("socket"):
        raise SetupError("--port and --socket were both given.", "Leave out one or the other.")


def _read_specs(values: Given) -> tuple[tuple[str, str], ...]:
    paths = dict.fromkeys(values.get("specs", ()))
    return tuple(file for path in paths for file in read_spec(path))


def _shared_paths(values: Given) -> tuple[Path, ...]:
    return tuple(path.absolute() for path in values.get("share", ()))


def _endpoint(text: str) -> tuple[str, int]:
    endpoint = _ENDPOINT.fullmatch(text.strip())
    if not endpoint or not 0 < int(endpoint[3]) < 1 << 16:
        raise SetupError(
            f"--connect {text} is not one host and one port.",
            "Write it as 127.0.0.1:2121 or [::1]:2121. Ranges and lists are not taken.",
        )
    return endpoint[1] or endpoint[2], int(endpoint[3])


def _remote(values: Given) -> Remote | None:
    if "connect" not in values:
        return None
    host, port = _endpoint(values["connect"])
    return build(Remote, values, host=host, port=port)


def _build_command(text: str) -> Command:
    try:
        words = [text] if os.path.isfile(text) else shlex.split(text)
    except ValueError:
        words = []
    if not (words and words[0]):
        raise SetupError(
            f"--also-build {text!r} is not a program or a command.",
            "Write it as you would in a shell: ./server-asan, or './server-asan -c test.conf'.",
        )
    return tuple(words)
