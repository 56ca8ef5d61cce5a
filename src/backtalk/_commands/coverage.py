"""`coverage`: measuring how much of a server a campaign, or any list of cases, reaches."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import NamedTuple

from backtalk._commands.permissions import permitted_target
from backtalk._commands.prepare import checked, prepare, with_protocol
from backtalk._model.case import Case, Message, Send
from backtalk._model.errors import SetupError
from backtalk._model.events import Event
from backtalk._model.recording import Wanted
from backtalk._model.settings.permissions import Permissions
from backtalk._model.settings.target import Inputs, Target
from backtalk._protocols.registry import protocol_of
from backtalk._report.compare.aflnet import AflnetOutput, is_aflnet_output
from backtalk._report.coverage.figures import SourceCoverage as SourceCoverage
from backtalk._report.coverage.figures import as_csv, as_lcov
from backtalk._report.coverage.figures import as_json as as_json
from backtalk._report.coverage.job import Counted
from backtalk._report.coverage.series import TimedCase, count_job, equal_steps, evaluate, in_batches
from backtalk._report.destination import save
from backtalk._seeds.files import files_in
from backtalk._seeds.formats import read_recordings
from backtalk._seeds.framing import requests_in
from backtalk._store.reader import CampaignReader
from backtalk._store.schema import is_campaign
from backtalk._workers.process import run_job


class CasesToMeasure(NamedTuple):
    target: Target
    cases: Sequence[TimedCase]
    duration_s: float = 0.0
    """How long the search went on, if that was beyond its last find."""


def load_corpus(
    path: Path, inputs: Inputs, on_event: Callable[[Event], None], permissions: Permissions
) -> CasesToMeasure:
    """A campaign's corpus, AFLNet's queue or some seeds, for the server of `inputs`."""
    if is_campaign(path):
        with CampaignReader(path) as store:
            cases = [TimedCase(e.found_s, e.case, e.random_key) for e in store.entries()]
            target = _on_another_build(store.settings().target, inputs.target)
            return CasesToMeasure(
                permitted_target(_not_remote(target), permissions), cases, store.status().elapsed_s
            )
    if is_aflnet_output(path):
        output = AflnetOutput.read(path)
        corpus = load_aflnet_files(output.queue(), inputs.target, on_event)
        if not corpus.cases:
            raise SetupError(f"AFLNet's queue in {path} is empty.", "Let it get past its seeds.")
        return corpus._replace(duration_s=output.speed.time_s)
    if not os.path.exists(path):
        raise SetupError(f"There is no {path}.", "Name a campaign's folder, or a folder of seeds.")
    prepared = prepare(replace(inputs, target=_startable(inputs.target), seeds=(path,)), on_event)
    written = {
        os.fsencode(file).decode(errors="replace"): file.stat().st_mtime
        for file in files_in(path, "DIR")
    }
    found = [(written[name], e.case) for e in prepared.seeds if (name := _file_of(e.name, written))]
    start = min(at for at, _ in found)
    return CasesToMeasure(prepared.target, [TimedCase(at - start, case) for at, case in found])


def load_aflnet_files(
    times: Mapping[Path, float], target: Target, on_event: Callable[[Event], None]
) -> CasesToMeasure:
    """Each as AFLNet sent it, and also with live tokens and data connections if it has a use for
    those: the bytes alone may miss what it reached in a session whose id has changed since."""
    wanted, target = Wanted(transport=target.transport), _startable(target)
    recorded = [
        (found_s, recording)
        for file, found_s in times.items()
        if file.stat().st_size
        for recording in read_recordings(file, wanted, on_event, "DIR")
    ]
    target = with_protocol(target, [recording for _, recording in recorded], on_event)
    protocol, cases = protocol_of(target), dict[Case, float]()
    for found_s, recording in sorted(recorded, key=lambda each: each[0]):
        requests = requests_in(recording.turns)
        cases.setdefault(tuple(Send(Message.of(each)) for each in requests), found_s)
        cases.setdefault(protocol.case_of(requests), found_s)
    return CasesToMeasure(target, [TimedCase(found_s, case) for case, found_s in cases.items()])


def measure(
    corpus: CasesToMeasure, steps: int, on_event: Callable[[Event], None]
) -> SourceCoverage:
    """With figures for time 0 and so many equal steps after it; with 0, only for the end."""
    if not corpus.cases:
        raise SetupError("There is no case to play.", "Let the campaign get past its start.")
    times = equal_steps(corpus.cases, steps, corpus.duration_s)
    return measure_at(corpus, times, on_event, may_trace=True)


def measure_at(
    corpus: CasesToMeasure,
    times: Sequence[float],
    on_event: Callable[[Event], None],
    may_trace: bool = False,
) -> SourceCoverage:
    batches, started = in_batches(corpus.cases, times), time.time()
    counted = run_job(_startable(corpus.target), count_job(batches, may_trace), on_event)
    for module in counted.modules if isinstance(counted, Counted) else ():
        if not os.path.exists(module) or started < module.stat().st_mtime <= time.time():
            raise SetupError(
                f"{module} was built or removed while it was being measured.",
                "Let the build finish, and run this again.",
            )
    return evaluate(counted, batches)


def require_writable(file: Path) -> None:
    """Refuse before the work is done, and not after it."""
    if file.is_dir() or not os.access(file if file.exists() else file.parent, os.W_OK):
        raise SetupError(f"Cannot write {file}.", "Name a file in a folder that you may write to.")


def save_files(result: SourceCoverage, source: Path, lcov: Path | None, csv: Path | None) -> None:
    for path, rendered in ((csv, as_csv), (lcov, as_lcov)):
        if path and rendered is as_lcov and not result.has_source:
            raise SetupError(
                "An lcov tracefile needs source lines, and a stock binary has none.",
                "Leave out --lcov, or give a build made with --coverage after `--`.",
            )
        if path:
            save(rendered(result).encode(errors="surrogateescape"), path, source)


def _startable(target: Target) -> Target:
    return checked(_not_remote(target))


def _not_remote(target: Target) -> Target:
    if target.remote:
        raise SetupError(
            "Coverage needs a server that backtalk starts, not one that it connects to.",
            "Put the server's command line at the end, after `--`.",
        )
    return target


def _on_another_build(campaign: Target, given: Target) -> Target:
    """The campaign's settings, but for those that were given. Its cases fit only its protocol."""
    plain = Target(command=(), directory=given.directory, protocol=given.protocol)
    changes = {
        name: value
        for name in (field.name for field in fields(Target))
        if (value := getattr(given, name)) != getattr(plain, name) and name != "protocol_source"
    }
    if given.command:
        changes |= {"directory": given.directory, "remote": None}
        if campaign.remote:
            changes |= {"sandbox": given.sandbox, "executor": given.executor}
    changes["data"] = tuple(dict.fromkeys([*filter(Path.is_dir, campaign.data), *given.data]))
    changes["tracing"] = given.tracing  # a campaign that ran blind can be measured too
    return replace(campaign, **changes)


def _file_of(seed_name: str, files: dict[str, float]) -> str:
    """One of a file's several conversations has more after the file's name."""
    starts = (seed_name[:length] for length in range(len(seed_name), 0, -1))
    return next((start for start in starts if start in files), "")
