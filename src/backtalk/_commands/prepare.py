"""Checking a target, and loading the protocol, seeds and dictionary that a job is given."""

import os
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from backtalk._campaign.jobs.inspect_server import GreetingJob
from backtalk._commands import learn as learning
from backtalk._commands.import_campaign import (
    read_earlier,
    sources_in,
    with_corpus_settings,
    with_earlier_cases,
    with_earlier_protocol,
)
from backtalk._commands.observer import Observer, masked_errors
from backtalk._model.errors import SetupError
from backtalk._model.events import Entry, Notice
from backtalk._model.protocol import Protocol
from backtalk._model.recording import Boundaries, Exact, Recording, Wanted
from backtalk._model.settings.target import ExecutorKind, Inputs, Target, Transport
from backtalk._protocols.describe.description import Description
from backtalk._protocols.describe.load import load_description
from backtalk._protocols.detect import recognise
from backtalk._protocols.registry import BUILTIN_NAMES, RAW, protocol_of
from backtalk._report.masked_reader import mask_for
from backtalk._seeds.dictionary import load_dictionary
from backtalk._seeds.formats import read_recordings
from backtalk._seeds.load import (
    LoadedSeed,
    builtin_seeds,
    entries_of,
    path_recordings,
    path_seeds,
    seeds_of,
    with_fields,
)
from backtalk._target.executors.remote import permitted
from backtalk._triage.masking import Mask
from backtalk._workers.process import run_job

# A pattern that matches all of these is taken to match any line.
_UNALIKE_LINES = "a", "Z", "7", "- ready -"


class Prepared(NamedTuple):
    target: Target
    seeds: list[Entry]
    dictionary: tuple[bytes, ...]
    exact: Mapping[int, Exact]
    """Of the entries that come from exact transcripts, by id."""


def prepare_masked(inputs: Inputs, observer: Observer, show_secrets: bool) -> tuple[Prepared, Mask]:
    """Notices quote the seeds, so they are held back until the seeds' secrets are known."""
    notices, mask = list[Notice](), mask_for(inputs.target, (), show_secrets)
    try:
        with masked_errors(mask):
            prepared = prepare(replace(inputs, target=checked(inputs.target)), notices.append)
        mask = mask_for(prepared.target, prepared.seeds, show_secrets)
        return prepared, mask
    finally:
        for notice in notices:
            observer.masked(mask).on_event(notice)


def prepare(inputs: Inputs, notify: Callable[[Notice], None]) -> Prepared:
    """This may start the server a few times, to see what it says."""
    target = inputs.target
    tokens = [token for path in inputs.dictionaries for token in load_dictionary(path)]
    earlier, files = [], {}
    for path in dict.fromkeys(inputs.seeds):
        campaigns, seed_files = sources_in(path)
        earlier += [read_earlier(folder) for folder in campaigns]
        if seed_files or not campaigns:
            files[path] = seed_files
    if earlier:
        target = with_earlier_protocol(target, earlier, notify)
        tokens += [token for each in earlier for token in each.dictionary]
    seeds: list[LoadedSeed] = []
    # What an earlier campaign has learned is in its cases already.
    if files or not earlier:
        target, seeds = _load_seeds(replace(inputs, target=target), files, notify)
    entries = with_earlier_cases(entries_of(seeds), earlier, notify)
    exact = {id: seed.exact for id, seed in enumerate(seeds, 1) if seed.exact}
    return Prepared(target, entries, tuple(dict.fromkeys(tokens)), exact)


def _load_seeds(
    inputs: Inputs, files: Mapping[Path, Sequence[Path]], notify: Callable[[Notice], None]
) -> tuple[Target, list[LoadedSeed]]:
    target = inputs.target
    description = load_description(target.specs)
    graph = None if inputs.seeds else description
    recordings = _recordings(inputs, files, notify) if graph is None else path_recordings(graph)
    target = with_protocol(with_corpus_settings(target, recordings), recordings, notify)
    seeds = _seeds(target, recordings, graph, notify)
    if is_unknown := learning.is_unknown(target):
        target = learning.with_request_layout(target, _users(seeds))
        seeds = _seeds(target, recordings, graph, lambda notice: None)
    if inputs.learn and graph is None:
        recorded = learning.with_tokens(target, [each for each in seeds if not each.exact], notify)
        seeds = recorded + [each for each in seeds if each.exact]
    return learning.with_reply_shapes(target, _users(seeds)) if is_unknown else target, seeds


def _users(seeds: Sequence[LoadedSeed]) -> Sequence[LoadedSeed]:
    """Mutants say little of how a protocol is meant to be spoken."""
    return [each for each in seeds if not each.is_mutant] or seeds


def _recordings(
    inputs: Inputs, files: Mapping[Path, Sequence[Path]], notify: Callable[[Notice], None]
) -> list[Recording]:
    target = inputs.target
    probe = replace(target, protocol=RAW)
    wanted = Wanted(
        port=target.remote.port if target.remote else target.port,
        transport=target.transport,
        protocol=protocol_of(target) if target.protocol else None,
        live_port=cache(lambda: run_job(probe, GreetingJob(), lambda event: None).port),
        is_sampled=True,
    )
    return [
        each for path in files for each in read_recordings(path, wanted, notify, only=files[path])
    ]


def _seeds(
    target: Target,
    recordings: Sequence[Recording],
    graph: Description | None,
    notify: Callable[[Notice], None],
) -> list[LoadedSeed]:
    protocol = protocol_of(target)
    if graph:
        return path_seeds(protocol, graph)
    seeds = seeds_of(recordings, protocol, notify) if recordings else builtin_seeds(protocol)
    if recordings and all(protocol.stops_at_encryption(seed.case) for seed in seeds):
        notify(
            Notice("The recordings end where encryption begins, so the built-in seeds are added.")
        )
        seeds += builtin_seeds(protocol)
    return with_fields(seeds, protocol)


def with_protocol(
    target: Target, recordings: Sequence[Recording], notify: Callable[[Notice], None]
) -> Target:
    recorded = {each.transport for each in recordings} - {None}
    transport = target.transport or (recorded.pop() if len(recorded) == 1 else None)
    if target.protocol:
        protocol = protocol_of(target)
        if transport not in protocol.transports:
            transport = (recognise(recordings, among=[protocol]) or [protocol])[0].transport
        return replace(target, transport=transport)

    port = target.remote.port if target.remote else target.port
    candidates, evidence = recognise(recordings, b"", port, transport), "the seeds"
    greeting = b""
    if len(candidates) != 1 or not recordings:
        probe = replace(target, protocol=RAW, transport=transport)
        heard = run_job(probe, GreetingJob(), lambda event: None)
        greeting, port, transport = heard.data, heard.port, transport or heard.transport
        candidates = recognise(recordings, greeting, port, transport)
        evidence = "its greeting" if greeting else f"port {port}"
    if len(candidates) == 1:
        name, transport = candidates[0].name, candidates[0].transport
        over = " over UDP" if transport is Transport.UDP else ""
        notify(Notice(f"Taking the protocol for {name}{over}, from {evidence}; -p names another."))
        return replace(target, protocol=name, transport=transport)
    if candidates or not recordings or any(r.boundaries is Boundaries.TYPED for r in recordings):
        raise _unclear(candidates, greeting, port)
    text = "The protocol is unclear: the seeds fit none that backtalk knows. Going on with -p raw."
    notify(Notice(text, warning=not target.specs))
    return replace(target, protocol=RAW, transport=transport)


def _unclear(candidates: Sequence[Protocol], greeting: bytes, port: int | None) -> SetupError:
    heard = f"greets with {greeting[:60]!r}" if greeting else "says nothing unasked"
    names = [each.name for each in candidates]
    return SetupError(
        f"The protocol is unclear. The server{f' on port {port}' if port else ''} {heard}"
        + (f", and that fits {' and '.join(names)}." if names else "."),
        f"Give -p one of: {', '.join(names or BUILTIN_NAMES)}."
        + ("" if names else " For any other protocol, give -p raw and a recording with -i."),
    )


def checked(target: Target) -> Target:
    """Refuse what can be known to fail before any process is started."""
    for pattern in target.fail_on_output:
        _require_selective(pattern)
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
    if "/" not in program and not shutil.which(program, path=dict(target.env).get("PATH")):
        nearby = shutil.which(program, path="/usr/local/sbin:/usr/sbin:/sbin")
        if os.path.isfile(target.directory / program):
            nearby = f"./{program}"
        raise SetupError(
            f"There is no program named {program} on PATH.",
            f"Write {nearby}." if nearby else "Give the server's path after `--`.",
        )
    for folder in target.data:
        if not os.path.isdir(folder):
            raise SetupError(
                f"--data {folder} is not a folder.",
                "Give it a folder that exists, and that the server writes to.",
            )
    if not target.sandbox and (target.data or target.share or target.uid is not None):
        raise SetupError(
            "--data, --share and --uid need the sandbox, and --no-sandbox turns it off.",
            "Leave out one or the other.",
        )
    return replace(target, data=tuple(folder.resolve() for folder in target.data))


def _require_selective(pattern: str) -> None:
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
