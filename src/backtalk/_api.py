"""The Python API. Later releases keep all of it, so no private type may show through.

`Target` and the keyword arguments are derived from the declared settings. Type checkers read
them from __init__.pyi, which is generated.
"""

import inspect
import logging
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, make_dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from backtalk._commands import fuzz as fuzzing
from backtalk._commands.observer import Observer
from backtalk._commands.options import Options
from backtalk._commands.replay import replay
from backtalk._commands.status import read_overview, read_status
from backtalk._model import events
from backtalk._model.errors import SetupError
from backtalk._model.settings.options import (
    CAMPAIGN,
    CLUSTER,
    INPUTS,
    PERMISSIONS,
    RESUME,
    SERVER,
    SETTINGS,
    Given,
    Group,
    Setting,
    named,
)
from backtalk._model.text import printable

StrPath = str | os.PathLike[str]
_Function = TypeVar("_Function", bound=Callable[..., Any])

_log = logging.getLogger("backtalk")
_FUZZ = tuple(each for each in INPUTS + CAMPAIGN + CLUSTER if each.name != "output")
_REPLAY = named("command") + PERMISSIONS
# For the settings that take more forms than their type says.
_WIDER_TYPES = {
    "command": Sequence[StrPath],
    "protocol": StrPath,
    "env": Mapping[str, StrPath],
    "seeds": StrPath | Sequence[StrPath],
    "method": str,
    "jobs": int | Literal["auto"],
    "also_build": Sequence[StrPath],
}


def _public_type(setting: Setting) -> Any:  # noqa: ANN401
    if setting.name in _WIDER_TYPES:
        return _WIDER_TYPES[setting.name]
    kind = StrPath if setting.item_kind is Path else setting.item_kind
    if setting.choices:
        kind = Literal[tuple(setting.choices)]
    return Sequence[kind] if setting.is_list else kind  # type: ignore[valid-type]


def _target_field(setting: Setting) -> tuple[str, Any, Any]:
    if setting.kind is bool:
        return setting.name, bool, field(default=setting.default)
    if setting.is_list and setting.name != "env":
        return setting.name, _public_type(setting), field(default=())
    is_shown = not setting.option.is_secret
    return setting.name, _public_type(setting) | None, field(default=None, repr=is_shown)


Target: Any = make_dataclass(
    "Target",
    [("directory", StrPath | None, field(default=None)), *map(_target_field, SERVER)],
    frozen=True,
    kw_only=True,
)
Target.__module__ = __name__
Target.__doc__ = "A server to fuzz. A field that is None has the command line's default."


def _taking(group: Group) -> Callable[[_Function], _Function]:
    """Name the settings that a function's `**settings` stands for, for help() and the stub."""

    def declare(function: _Function) -> _Function:
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        for each in group:
            kind = _public_type(each) | None
            own.append(inspect.Parameter(each.name, own[-1].kind, default=None, annotation=kind))
        function.__signature__ = signature.replace(parameters=own)  # type: ignore[attr-defined]
        return function

    return declare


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
class Finding:
    """One distinct fault."""

    id: int
    kind: str
    title: str
    stands: bool
    """It is confirmed and not ignored, so the command line would exit with 1."""
    requests: tuple[bytes, ...]
    stack: tuple[str, ...]
    """Innermost first, for people to read."""
    output: bytes
    """The end of what the server printed."""


@dataclass(frozen=True, kw_only=True)
class Campaign:
    """A campaign's folder. Each call reads it anew, whether the campaign is running or not."""

    folder: StrPath

    def status(self) -> Status:
        status, running = read_status(Path(self.folder))
        figures = vars(status) | {"running": running}
        return Status(**{each.name: figures[each.name] for each in fields(Status)})

    def findings(self) -> list[Finding]:
        overview = read_overview(Path(self.folder), show_secrets=True)
        return [_finding(each.id, each) for each in overview.findings]

    @_taking(RESUME)
    def resume(self, *, stop: threading.Event | None = None, **settings: object) -> None:
        """Go on with the campaign's own settings. The limits count from now."""
        folder, options = Path(self.folder), Options(_checked(settings, RESUME))
        fuzzing.resume(folder, options, options.permissions(), _observer(stop))
        _require_verdict(folder, stop)

    @_taking(_REPLAY)
    def replay(self, *, id: int, **settings: object) -> Finding | None:
        """Play a finding on a fresh server, or on another build. Returns the fault that showed."""
        given = _checked(settings, _REPLAY)
        command, permissions = given.get("command", ()), Options(given).permissions()
        _, replayed = replay(Path(self.folder), id, command, permissions, show_secrets=True)
        if replayed.doubt:
            raise SetupError(
                f"Cannot tell whether finding {id} is fixed: {replayed.doubt}.",
                "Replay it on a build that is set up like the campaign's.",
            )
        return _finding(id, replayed.fault, replayed=True) if replayed.fault else None


@_taking(_FUZZ)
def fuzz(
    *, target: Target, output: StrPath, stop: threading.Event | None = None, **settings: object
) -> Campaign:
    """Run a new campaign in the folder `output`, until a limit is reached or `stop` is set."""
    if isinstance(settings.get("seeds"), str | os.PathLike):
        settings["seeds"] = [settings["seeds"]]
    # An empty text stands for the default too.
    changed = {
        each.name: value
        for each in fields(Target)
        if (value := getattr(target, each.name)) not in (each.default, "")
    }
    directory, folder = Path(changed.pop("directory", ".")), Path(output).absolute()
    given = _checked(changed, SERVER) | _checked(settings, _FUZZ) | {"output": folder}
    fuzzing.start(Options(given, directory=directory), _observer(stop))
    _require_verdict(folder, stop)
    return Campaign(folder=folder)


def _checked(arguments: Mapping[str, object], group: Group) -> Given:
    """None and an empty list count as not given."""
    for name in arguments.keys() - {each.name for each in group}:
        raise TypeError(f"unexpected keyword argument {name!r}")
    values = {
        name: SETTINGS[name].convert(value, name)
        for name, value in arguments.items()
        if value is not None
    }
    return {name: value for name, value in values.items() if value != ()}


def _require_verdict(folder: Path, stop: threading.Event | None) -> None:
    """Raises if a run that was not stopped has shown nothing either way."""
    if not (stop and stop.is_set()):
        fuzzing.exit_status(folder)


def _observer(stop: threading.Event | None) -> Observer:
    def on_event(event: events.Event) -> None:
        if isinstance(event, events.Notice):
            _log.log(logging.WARNING if event.warning else logging.INFO, printable(event.text))

    return Observer(on_event, (stop or threading.Event()).is_set)


def _finding(id: int, found: events.Finding, replayed: bool = False) -> Finding:
    return Finding(
        id=id,
        kind=str(found.kind),
        title=found.title,
        stands=replayed or found.stands,
        requests=tuple(found.requests),
        stack=tuple(map(str, found.stack)),
        output=found.output,
    )
