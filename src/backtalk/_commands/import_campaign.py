"""Seeding a campaign from earlier ones: their cases as they are, and the protocol that they fit."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from backtalk._model.errors import SetupError
from backtalk._model.events import Entry, Notice
from backtalk._model.recording import Boundaries, Exact, Origin, Recording, Turn
from backtalk._model.settings.options import SETTINGS
from backtalk._model.settings.target import Target
from backtalk._model.text import counted
from backtalk._protocols.custom.from_toml import LEARNED
from backtalk._protocols.describe.load import is_program
from backtalk._protocols.registry import DESCRIBED, RAW, protocol_without_code
from backtalk._seeds.connections import event_of
from backtalk._seeds.files import files_in
from backtalk._seeds.transcript.write import fits_a_file
from backtalk._store.reader import CampaignReader
from backtalk._store.schema import DATABASE, is_campaign


class EarlierCampaign(NamedTuple):
    folder: Path
    target: Target
    entries: list[Entry]
    dictionary: tuple[bytes, ...]


def sources_in(path: Path, flag: str = "-i") -> tuple[list[Path], list[Path]]:
    """The campaigns at or below a path, and the seed files outside them. Of AFLNet's, its queue."""
    if is_campaign(path):
        return [path], []
    files = files_in(path, flag)
    campaigns = [file.parent for file in files if file.name == DATABASE]
    aflnet_runs = [file.parent for file in files if file.name == "fuzzer_stats"]
    queues = {run / "replayable-queue" for run in aflnet_runs if run not in campaigns}
    outputs = campaigns + aflnet_runs
    return campaigns, [
        file
        for file in files
        if file.parent in queues or not any(map(file.is_relative_to, outputs))
    ]


def read_earlier(folder: Path) -> EarlierCampaign:
    with CampaignReader(folder) as store:
        settings = store.settings()
        return EarlierCampaign(folder, settings.target, store.entries(), settings.dictionary)


def shared_name(target: Target) -> str:
    """The protocol's name in a transcript. One in Python has none."""
    return "" if target.protocol.endswith(".py") else target.protocol


def rules_of(target: Target) -> str:
    return target.protocol_source if target.protocol in (RAW, DESCRIBED) else ""


def recording_of(target: Target, exact: Exact, name: str = "") -> Recording:
    turns = tuple(
        Turn.of_event(event, step.connection)
        if (event := event_of(step))
        else Turn(True, step.message.with_defaults(), step.connection)
        for step in exact.case
    )
    transport, protocol = protocol_without_code(target).transport, shared_name(target)
    return Recording(name, turns, Boundaries.REQUESTS, transport, protocol=protocol, exact=exact)


def cases_in(folder: Path, notify: Callable[[Notice], None]) -> list[Recording]:
    """A campaign's corpus as exact transcripts, without the account that --login gave it."""
    _, target, entries, _ = read_earlier(folder)
    name, found = os.fsencode(folder).decode(errors="replace"), []
    for entry in entries:
        if fits_a_file(entry.case):
            exact = Exact(entry.case, Origin.CASE, target.tls)
            if entry.parent is None:
                exact = replace(exact, origin=Origin.SEED, rules=rules_of(target))
            found.append(recording_of(target, exact, f"{name} (case {entry.id})"))
    if count := len(entries) - len(found):
        text = f"Left out {counted(count, 'case')} of {name}, as too large for a transcript."
        notify(Notice(text, warning=True))
    return found


def with_earlier_protocol(
    target: Target, earlier: Sequence[EarlierCampaign], notify: Callable[[Notice], None]
) -> Target:
    """What the user gave wins. Python is never taken from a folder of seeds, as it would be run."""
    first = earlier[0]
    if not target.protocol:
        if first.target.protocol.endswith(".py"):
            raise SetupError(
                f"The campaign in {first.folder} had a Python file for its protocol, and code is"
                " not run from seeds.",
                f"Give it again: -p {first.target.protocol}.",
            )
        target = replace(
            target,
            protocol=first.target.protocol,
            protocol_source=first.target.protocol_source,
            tls=target.tls or first.target.tls,
        )
    for each in earlier:
        if each.target.protocol != target.protocol:
            text = f"The campaign in {each.folder} spoke {each.target.protocol}"
            notify(Notice(f"{text}, not {target.protocol}.", warning=True))
    same = next((each for each in earlier if each.target.protocol == target.protocol), None)
    return _completed(target, same, notify) if same else target


def _completed(
    target: Target, earlier: EarlierCampaign, notify: Callable[[Notice], None]
) -> Target:
    old = earlier.target
    transport, login = target.transport or old.transport, target.login or old.login
    target = _with_learned(replace(target, transport=transport, login=login), old.protocol_source)
    if target.specs:
        return target
    if program := next((name for name, text in old.specs if is_program(name, text)), None):
        text = f"The campaign in {earlier.folder} had --spec {program}. Code is not run from seeds:"
        notify(Notice(f"{text} give it again, or its computed values stay fixed.", warning=True))
        return target
    return replace(target, specs=old.specs)


def with_corpus_settings(target: Target, recordings: Sequence[Recording]) -> Target:
    """How the campaign that wrote these exact transcripts spoke. What the user gave wins."""
    written = [(each, each.exact) for each in recordings if each.exact]
    if not written:
        return target
    recording, exact = min(written, key=lambda each: each[1].origin is not Origin.SEED)
    if not (target.protocol or recording.protocol):
        raise SetupError(f"{recording.name} names no protocol.", "Give -p the protocol's file.")
    if recording.protocol.endswith(".py") and not target.protocol:
        problem = f"{recording.name} names a Python file, and code is not run from seeds."
        raise SetupError(problem, f"Give it yourself: -p {recording.protocol}.")
    if not target.protocol:
        target = replace(target, protocol=recording.protocol, protocol_source=exact.rules)
    elif target.protocol == recording.protocol:
        target = _with_learned(target, exact.rules)
    login = target.login or (exact.login and SETTINGS["login"].convert(exact.login, recording.name))
    return replace(target, tls=target.tls or exact.tls, login=login)


def _with_learned(target: Target, earlier_source: str) -> Target:
    if target.protocol not in (RAW, DESCRIBED):
        return target
    given, known = (json.loads(each or "{}") for each in (target.protocol_source, earlier_source))
    learned = {LEARNED: known[LEARNED]} if LEARNED in known else {}
    return replace(target, protocol_source=json.dumps(given | learned))


def with_earlier_cases(
    seeds: Sequence[Entry], earlier: Sequence[EarlierCampaign], notify: Callable[[Notice], None]
) -> list[Entry]:
    """Finds keep their parents, as a seed costs reruns, a first turn and a sweep of each step."""
    entries = list(seeds)
    id_of_case = {entry.case: entry.id for entry in seeds}
    for campaign in earlier:
        new_ids: dict[int | None, int] = {}
        name = os.fsencode(campaign.folder / DATABASE).decode(errors="replace")
        for entry in campaign.entries:
            id = new_ids[entry.id] = id_of_case.setdefault(entry.case, len(entries) + 1)
            if id > len(entries):
                parent = new_ids.get(entry.parent)
                entries.append(
                    Entry(
                        id,
                        entry.case,
                        parent,
                        f"{name}, case {entry.id}",
                        random_key=entry.random_key,
                    )
                )
        notify(Notice(f"Taking over the corpus of {campaign.folder} ({len(campaign.entries):,})."))
    return entries
