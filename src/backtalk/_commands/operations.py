"""Starting, resuming, checking and replaying, from a user's inputs."""

import os
import re
import secrets
import shutil
import termios
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from backtalk._campaign.jobs.check import CheckJob, CheckReport
from backtalk._campaign.jobs.replay import DebugJob, Regression, RegressionJob, Replayed, ReplayJob
from backtalk._commands.fuzz import Observer as Observer
from backtalk._commands.fuzz import (
    require_roles_filled,
    require_room,
    run_campaign,
    with_whole_commands,
)
from backtalk._commands.masked_output import masked_errors, masked_events
from backtalk._commands.permissions import permitted_target
from backtalk._commands.prepare import Inputs, Prepared, prepare
from backtalk._model.errors import SetupError
from backtalk._model.events import Finding, Kind, Notice
from backtalk._model.settings.permissions import NO_PERMISSIONS, Permissions
from backtalk._model.settings.search import PRESETS, Method, Search
from backtalk._model.settings.target import ExecutorKind, Limits, Target
from backtalk._model.settings.workers import SOLE_WORKER, Command, WorkerSettings, of_build
from backtalk._report.masked_reader import mask_for, mask_of
from backtalk._store.codec import Settings
from backtalk._store.reader import CampaignReader
from backtalk._store.writer import CampaignWriter
from backtalk._target.executors.gdb import has_gdb
from backtalk._target.executors.remote import permitted
from backtalk._triage.masking import Mask
from backtalk._workers.coordinator import WorkerPool
from backtalk._workers.process import run_job

_UNALIKE_LINES = "a", "Z", "7", "- ready -"


def fuzz(
    inputs: Inputs,
    folder: Path,
    limits: Limits,
    random_seed: int | None,
    observer: Observer,
    search: Search = PRESETS[Method.AUTO],
    *,
    workers: WorkerSettings = SOLE_WORKER,
    pool: WorkerPool | None = None,
    show_secrets: bool = False,
) -> None:
    """Without a `pool`, the workers run on this machine."""
    workers = with_whole_commands(workers, inputs.target)
    require_roles_filled(workers)
    _require_fit(workers, inputs.target, pool)
    (target, seeds, dictionary), mask = _load(inputs, observer, show_secrets)
    random_seed = secrets.randbits(32) if random_seed is None else random_seed
    settings = Settings(target, dictionary, random_seed, search, workers)
    observer = _masked(observer, mask)
    with CampaignWriter.create(folder, settings, seeds) as store, masked_errors(mask):
        try:
            run_campaign(store, settings, checked(target), limits, observer, pool, mask)
        except SetupError:
            if not store.has_begun:
                store.discard()
            raise


def resume(
    folder: Path,
    limits: Limits,
    observer: Observer,
    permissions: Permissions = NO_PERMISSIONS,
    change: Callable[[Search], Search] = lambda search: search,
    ignore: Sequence[str] = (),
    *,
    workers: WorkerSettings = SOLE_WORKER,
    pool: WorkerPool | None = None,
    show_secrets: bool = False,
) -> None:
    """`ignore` adds to the titles that the campaign ignores. What `workers` leaves open stays."""
    with CampaignWriter(folder) as store:
        settings = store.settings()
        if ignore:
            titles = tuple(dict.fromkeys((*settings.target.ignore, *ignore)))
            settings = replace(settings, target=replace(settings.target, ignore=titles))
            store.change_settings(settings)
        require_roles_filled(workers)
        workers = with_whole_commands(workers, settings.target).over(settings.workers)
        with masked_errors(mask := mask_of(store, show_secrets)):
            target = checked(permitted_target(settings.target, permissions))
        _require_fit(workers, target, pool)
        settings = replace(settings, search=change(settings.search), workers=workers)
        with masked_errors(mask):
            run_campaign(store, settings, target, limits, _masked(observer, mask), pool, mask)


def _masked(observer: Observer, mask: Mask) -> Observer:
    return replace(observer, on_event=masked_events(mask, observer.on_event))


def _require_fit(workers: WorkerSettings, target: Target, pool: WorkerPool | None) -> None:
    if target.remote and (pool or workers.is_several):
        raise SetupError(
            "With --connect there is one server, and no telling which worker harmed it.",
            "Run a single worker (-j 1), or let backtalk start a server for each.",
        )
    if not pool:
        require_room(workers, target)
    for build in workers.builds[: workers.jobs - 1 if workers.jobs else None]:
        try:
            checked(replace(target, command=build))
        except SetupError as error:
            raise of_build(error, build) from None


def check(inputs: Inputs, observer: Observer, show_secrets: bool) -> tuple[CheckReport, Mask]:
    (target, seeds, _), mask = _load(inputs, observer, show_secrets)
    given = [entry for entry in seeds if entry.parent is None]
    with masked_errors(mask):
        return run_job(target, CheckJob(given), masked_events(mask, observer.on_event)), mask


def replay(
    folder: Path, id: int, command: Sequence[str], permissions: Permissions
) -> tuple[Finding, Replayed]:
    """Play a finding on the campaign's server, or on `command` run from the current folder."""
    with CampaignReader(folder) as store:
        finding = find(store, id)
        target = _replay_target(store, command, permissions, finding.build)
    replayed = run_job(target, ReplayJob(finding), lambda event: None)
    _log_keys(replayed.outcome.key_log)
    return finding, replayed


def replay_all(
    folder: Path, command: Sequence[str], permissions: Permissions, findings: bool, corpus: bool
) -> Regression:
    with CampaignReader(folder) as store:
        replies = {seed.id: seed.replies for seed in store.seeds() if seed.initial and corpus}
        jobs: dict[Command, RegressionJob] = {
            (): RegressionJob([], store.entries() if corpus else [], replies)
        }
        for finding in store.findings() if findings else []:
            build = () if command else finding.build
            jobs.setdefault(build, RegressionJob([], [])).findings.append(finding)
        targets = {build: _replay_target(store, command, permissions, build) for build in jobs}
    results = [run_job(targets[build], job, lambda event: None) for build, job in jobs.items()]
    replays = (each for result in results for each in result.findings)
    return replace(results[0], findings=sorted(replays, key=lambda each: each[0].id))


def debug(folder: Path, id: int, command: Sequence[str], permissions: Permissions) -> bool:
    """Give the terminal to gdb, at a finding's fault. False if the fault did not come."""
    with CampaignReader(folder) as store:
        finding = find(store, id)
        if store.settings().target.remote and not command:
            raise SetupError("--gdb needs a server that backtalk starts.", "Give one after `--`.")
        target = _replay_target(store, command, permissions, finding.build)
    if finding.kind in (Kind.LEAK, Kind.WEDGE, Kind.OUTPUT, Kind.STATE):
        raise SetupError(
            f"A finding of the kind {finding.kind} has no moment for gdb to stop at.",
            "Leave --gdb out.",
        )
    if not has_gdb():
        raise SetupError("--gdb needs gdb, which is not on PATH.", "Install it.")
    with ExitStack() as stack:
        streams = os.dup(0), os.dup(1)
        for fd in streams:
            stack.callback(os.close, fd)
        with suppress(termios.error):  # gdb cannot put the modes back if it is killed
            stack.callback(termios.tcsetattr, 0, termios.TCSANOW, termios.tcgetattr(0))
        return run_job(target, DebugJob(finding, streams), lambda event: None, descriptors=streams)


def _replay_target(
    store: CampaignReader, command: Sequence[str], permissions: Permissions, build: Command = ()
) -> Target:
    target = store.settings().target
    target = replace(target, command=build or target.command)
    if command:
        data = tuple(filter(Path.is_dir, target.data))
        target = replace(target, command=tuple(command), directory=Path.cwd(), data=data)
        if target.remote:
            target = replace(target, remote=None, sandbox=True, executor=ExecutorKind.AUTO)
    return checked(permitted_target(target, permissions))


def _log_keys(lines: Sequence[str]) -> None:
    """Here, as what the worker writes in its sandbox is thrown away."""
    if lines and (path := os.environ.get("SSLKEYLOGFILE")):
        try:
            with open(path, "a") as log:
                log.writelines(f"{line}\n" for line in lines)
        except OSError as error:
            raise SetupError(
                f"The key log {path} cannot be written: {error.strerror}.",
                "Set SSLKEYLOGFILE to a file that you may write, or unset it.",
            ) from None


def find(store: CampaignReader, id: int) -> Finding:
    for finding in store.findings():
        if finding.id == id:
            return finding
    raise SetupError(
        f"The campaign in {store.folder} has no finding {id}.",
        f"`backtalk findings {store.folder}` lists them.",
    )


def _load(inputs: Inputs, observer: Observer, show_secrets: bool) -> tuple[Prepared, Mask]:
    """Its notes quote the seeds, so they wait until it is known what those have to hide."""
    notices, mask = list[Notice](), mask_for(inputs.target, (), show_secrets)
    try:
        with masked_errors(mask):
            prepared = prepare(replace(inputs, target=checked(inputs.target)), notices.append)
        mask = mask_for(prepared.target, prepared.seeds, show_secrets)
        return prepared, mask
    finally:
        for notice in notices:
            masked_events(mask, observer.on_event)(notice)


def _require_telling(pattern: str) -> None:
    try:
        compiled = re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise SetupError(
            f"--fail-on-output '{pattern}' is not a regular expression: {error}.",
            "Write it as for Python's `re`, with a backslash before a plain ( [ * + or ?.",
        ) from None
    if all(compiled.search(line) for line in _UNALIKE_LINES):
        raise SetupError(
            f"--fail-on-output '{pattern}' matches any line, so all output would be a finding.",
            "Give text that only a failure prints, such as '^FATAL', with no empty side to a |.",
        )


def checked(target: Target) -> Target:
    """Refuse what can be known to fail before any process is started."""
    for pattern in target.fail_on_output:
        _require_telling(pattern)
    if target.remote:
        if target.executor not in (ExecutorKind.AUTO, ExecutorKind.RECONNECT):
            raise SetupError(
                f"--executor {target.executor} needs a server that backtalk starts.",
                "Leave it out: --connect always reconnects.",
            )
        return replace(target, remote=permitted(target.remote), sandbox=False)
    if not target.command:
        raise SetupError("No server was given.", "Put its command line at the end, after `--`.")
    if not os.path.isdir(target.directory):
        raise SetupError(
            f"The server's working directory {target.directory} is gone.",
            "Put it back; `replay` also takes another build after `--`.",
        )
    program = target.command[0]
    if "/" not in program and not shutil.which(program):
        nearby = [f"./{program}"] * os.path.isfile(target.directory / program)
        nearby += filter(None, [shutil.which(program, path="/usr/local/sbin:/usr/sbin:/sbin")])
        raise SetupError(
            f"There is no program named {program} on PATH.",
            f"Write {nearby[0]}." if nearby else "Give the server's path after `--`.",
        )
    for folder in target.data:
        if not os.path.isdir(folder):
            raise SetupError(
                f"--data {folder} is not a folder.",
                "Give it a folder that exists, and that the server writes to.",
            )
    if not target.sandbox and (target.data or target.share or target.uid is not None):
        raise SetupError(
            "--data, --share and --uid are the sandbox's work, and --no-sandbox turns it off.",
            "Leave out one or the other.",
        )
    return replace(target, data=tuple(folder.resolve() for folder in target.data))
