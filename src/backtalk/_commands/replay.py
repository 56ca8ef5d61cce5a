"""`replay`: playing findings and kept cases again, also under gdb."""

import os
import termios
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from backtalk._campaign.jobs.replay import DebugJob, RegressionJob, ReplayJob
from backtalk._campaign.jobs.replay import FixStatus as FixStatus
from backtalk._campaign.jobs.replay import Regression as Regression
from backtalk._campaign.jobs.replay import Replayed as Replayed
from backtalk._commands.observer import masked_errors
from backtalk._commands.permissions import permitted_target
from backtalk._commands.prepare import checked
from backtalk._model.errors import SetupError
from backtalk._model.events import Entry, Finding, Kind
from backtalk._model.settings.permissions import Permissions
from backtalk._model.settings.target import ExecutorKind, Target
from backtalk._model.settings.workers import Command
from backtalk._report.conversation import TERMINAL as TERMINAL
from backtalk._report.conversation import conversation_lines as conversation_lines
from backtalk._report.masked_reader import mask_of
from backtalk._store.reader import CampaignReader
from backtalk._target.executors.gdb import has_gdb
from backtalk._triage.masking import Mask
from backtalk._workers.process import run_job

_SILENT_SEEDS = 4


def replay(
    folder: Path, id: int, command: Sequence[str], permissions: Permissions, show_secrets: bool
) -> tuple[Finding, Replayed]:
    """Play a finding on the campaign's server, or on `command` run from the current folder."""
    with CampaignReader(folder) as store:
        finding, mask = _find(store, id), mask_of(store, show_secrets)
        with masked_errors(mask):
            target = replay_target(store, command, permissions, finding.build)
        job = ReplayJob(finding, _silent_seeds(store))
    with masked_errors(mask):
        replayed = run_job(target, job, lambda event: None)
    _log_keys(replayed.outcome.key_log)
    return _masked(mask, finding, replayed)


def replay_all(
    folder: Path,
    command: Sequence[str],
    permissions: Permissions,
    *,
    findings: bool,
    corpus: bool,
    show_secrets: bool,
) -> Regression:
    with CampaignReader(folder) as store:
        replies = {seed.id: seed.replies for seed in store.seeds() if seed.initial and corpus}
        silent = _silent_seeds(store)
        jobs: dict[Command, RegressionJob] = {
            (): RegressionJob([], store.entries() if corpus else [], replies, silent)
        }
        for finding in store.findings() if findings else []:
            build = () if command else finding.build
            jobs.setdefault(build, RegressionJob([], [], {}, silent)).findings.append(finding)
        with masked_errors(mask := mask_of(store, show_secrets)):
            targets = {build: replay_target(store, command, permissions, build) for build in jobs}
    with masked_errors(mask):
        results = [run_job(targets[build], job, lambda event: None) for build, job in jobs.items()]
    replays = (_masked(mask, *each) for result in results for each in result.findings)
    return replace(
        results[0],
        findings=sorted(replays, key=lambda each: each[0].id),
        failing_cases=[(entry, mask.finding(fault)) for entry, fault in results[0].failing_cases],
    )


def _silent_seeds(store: CampaignReader) -> list[Entry]:
    """If no seed got any reply, some of those that were played to their ends."""
    seeds = [seed for seed in store.seeds() if seed.initial]
    if any(states for seed in seeds for states in seed.replies):
        return []
    whole = [Entry(seed.id, seed.case) for seed in seeds if len(seed.replies) > len(seed.case)]
    return whole[:_SILENT_SEEDS]


def debug(folder: Path, id: int, command: Sequence[str], permissions: Permissions) -> bool:
    """Give the terminal to gdb, at a finding's fault. False if the fault did not come."""
    with CampaignReader(folder) as store:
        finding = _find(store, id)
        if store.settings().target.remote and not command:
            raise SetupError("--gdb needs a server that backtalk starts.", "Give one after `--`.")
        target = replay_target(store, command, permissions, finding.build)
    if finding.kind in (Kind.LEAK, Kind.WEDGE, Kind.OUTPUT, Kind.STATE):
        raise SetupError(
            f"Finding {id} is of the kind {finding.kind}. The server neither crashes nor hangs, so"
            " there is no fault for gdb to stop at.",
            "Replay it without --gdb.",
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


def replay_target(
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


def _find(store: CampaignReader, id: int) -> Finding:
    for finding in store.findings():
        if finding.id == id:
            return finding
    raise SetupError(
        f"The campaign in {store.folder} has no finding {id}.",
        f"`backtalk findings {store.folder}` lists them.",
    )


def _masked(mask: Mask, finding: Finding, replayed: Replayed) -> tuple[Finding, Replayed]:
    outcome, fault = mask.outcome(replayed.outcome), replayed.fault and mask.finding(replayed.fault)
    return mask.finding(finding), replace(
        replayed, outcome=outcome, fault=fault, doubt=mask.text(replayed.doubt)
    )
