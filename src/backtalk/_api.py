"""The Python API. Later releases keep all of it, so no private type may show through."""

import logging
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import StrEnum
from pathlib import Path
from typing import Literal, TypeVar

from backtalk._commands import operations
from backtalk._commands.fuzz import exit_status_of
from backtalk._commands.prepare import Inputs
from backtalk._model import events
from backtalk._model.errors import SetupError
from backtalk._model.settings import target as model
from backtalk._model.settings.permissions import Permissions
from backtalk._model.settings.search import PRESETS, Method
from backtalk._model.settings.workers import AUTO_JOBS, WorkerSettings
from backtalk._model.text import printable
from backtalk._seeds.files import name_and_source
from backtalk._store.reader import CampaignReader

StrPath = str | os.PathLike[str]
_Choice = TypeVar("_Choice", bound=StrEnum)

_log = logging.getLogger("backtalk")


@dataclass(frozen=True, kw_only=True)
class Target:
    """A server that backtalk starts in its sandbox. What is None is found out, or as usual."""

    command: Sequence[StrPath]
    directory: StrPath | None = None
    """The server's working directory. By default, the caller's."""
    protocol: StrPath | None = None
    """A name, or a Python file."""
    port: int | None = None
    transport: Literal["tcp", "udp"] | None = None
    tls: bool = False
    data: Sequence[StrPath] = ()
    """The folders that the server writes to. It gets copies."""
    share: Sequence[StrPath] = ()
    """Sockets and named pipes of the host that the server may use."""
    uid: int | None = None
    fake_ids: bool = False
    timeout_s: float | None = None
    """How long the server may work on one request."""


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
        with CampaignReader(Path(self.folder)) as store:
            figures = vars(store.status()) | {"running": store.is_running}
        return Status(**{field.name: figures[field.name] for field in fields(Status)})

    def findings(self) -> list[Finding]:
        with CampaignReader(Path(self.folder)) as store:
            return [_finding(each.id, each) for each in store.findings()]

    def resume(
        self,
        *,
        seconds: float | None = None,
        execs: int | None = None,
        stop_on_finding: bool = False,
        stop: threading.Event | None = None,
        jobs: int | Literal["auto"] | None = None,
        share: Sequence[StrPath] = (),
    ) -> None:
        """Go on with the campaign's own settings. The limits count from now."""
        limits = _limits(seconds, execs, stop_on_finding)
        operations.resume(
            Path(self.folder),
            limits,
            _observer(stop),
            _permissions(share),
            workers=_worker_settings(jobs),
        )
        _require_verdict(Path(self.folder), stop)

    def replay(
        self, *, id: int, command: Sequence[StrPath] = (), share: Sequence[StrPath] = ()
    ) -> Finding | None:
        """Play a finding on a fresh server, or on another build. Returns the fault that showed."""
        _, replayed = operations.replay(
            Path(self.folder), id, _words("command", command), _permissions(share)
        )
        if replayed.doubt:
            raise SetupError(
                f"Cannot tell whether finding {id} is fixed: {replayed.doubt}.",
                "Replay it on a build that is set up like the campaign's.",
            )
        return _finding(id, replayed.fault, replayed=True) if replayed.fault else None


def fuzz(
    *,
    target: Target,
    output: StrPath,
    seeds: StrPath | None = None,
    dictionaries: Sequence[StrPath] = (),
    method: str = "auto",
    random_seed: int | None = None,
    seconds: float | None = None,
    execs: int | None = None,
    stop_on_finding: bool = False,
    stop: threading.Event | None = None,
    jobs: int | Literal["auto"] = 1,
) -> Campaign:
    """Run a new campaign in the folder `output`, until a limit is reached or `stop` is set."""
    inputs = Inputs(
        _modelled(target),
        None if seeds is None else Path(seeds),
        tuple(map(Path, _words("dictionaries", dictionaries))),
    )
    folder, search = Path(output).absolute(), PRESETS[_one_of(Method, "method", method)]
    limits = _limits(seconds, execs, stop_on_finding)
    operations.fuzz(
        inputs,
        folder,
        limits,
        random_seed,
        _observer(stop),
        search,
        workers=_worker_settings(jobs),
    )
    _require_verdict(folder, stop)
    return Campaign(folder=folder)


def _require_verdict(folder: Path, stop: threading.Event | None) -> None:
    """Raises if a run that was not stopped has shown nothing either way."""
    if not (stop and stop.is_set()):
        with CampaignReader(folder) as store:
            exit_status_of(store)


def _modelled(target: Target) -> model.Target:
    _require_within("port", target.port, 1, 65535)
    _require_within("uid", target.uid, 0, 2**32 - 2)
    _require_within("timeout_s", target.timeout_s, 0.001)
    protocol, source = name_and_source(os.fspath(target.protocol or ""))
    transport = target.transport
    return model.Target(
        command=_words("command", target.command),
        directory=Path(target.directory or ".").resolve(),
        protocol=protocol,
        protocol_source=source,
        port=target.port,
        transport=_one_of(model.Transport, "transport", transport) if transport else None,
        tls=target.tls,
        data=tuple(map(Path, _words("data", target.data))),
        share=_permissions(target.share).share,
        uid=target.uid,
        fake_ids=target.fake_ids,
        timeout_s=target.timeout_s or model.Target.timeout_s,
    )


def _permissions(share: Sequence[StrPath]) -> Permissions:
    return Permissions(share=tuple(Path(each).absolute() for each in _words("share", share)))


def _limits(seconds: float | None, execs: int | None, stop_on_finding: bool) -> model.Limits:
    _require_within("seconds", seconds, 0.001)
    _require_within("execs", execs, 1)
    return model.Limits(seconds=seconds, execs=execs, findings=1 if stop_on_finding else None)


def _worker_settings(jobs: int | str | None) -> WorkerSettings:
    if jobs == "auto":
        return WorkerSettings(jobs=AUTO_JOBS)
    if jobs is None or (type(jobs) is int and jobs > 0):
        return WorkerSettings(jobs=jobs)
    raise SetupError(f"jobs cannot be {jobs!r}.", 'Give a whole number from 1 up, or "auto".')


def _observer(stop: threading.Event | None) -> operations.Observer:
    def on_event(event: events.Event) -> None:
        if isinstance(event, events.Notice):
            _log.log(logging.WARNING if event.warning else logging.INFO, printable(event.text))

    return operations.Observer(on_event, (stop or threading.Event()).is_set)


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


def _words(name: str, values: Sequence[StrPath]) -> tuple[str, ...]:
    """A string is a sequence too, of letters."""
    if isinstance(values, str | bytes | os.PathLike):
        raise SetupError(f"{name} cannot be {values!r}.", "Give a list, with one item for each.")
    return tuple(os.fspath(each) if isinstance(each, os.PathLike) else str(each) for each in values)


def _one_of(choices: type[_Choice], name: str, value: str) -> _Choice:
    try:
        return choices(str(value).lower())
    except ValueError:
        fix = f"Give one of: {', '.join(choices)}."
        raise SetupError(f"{name} cannot be {value!r}.", fix) from None


def _require_within(name: str, value: float | None, least: float, most: int | None = None) -> None:
    if value is None or (isinstance(value, int | float) and least <= value <= (most or value)):
        return
    limit = f"to {most}" if most else "up"
    raise SetupError(f"{name} cannot be {value!r}.", f"Give a number from {least} {limit}.")
