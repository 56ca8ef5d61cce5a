"""Findings as SARIF 2.1.0, within what GitHub's code scanning accepts."""

import json
import os
import re
from collections import defaultdict
from functools import cached_property
from importlib.metadata import version
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

from backtalk._model.events import Finding, Kind
from backtalk._model.outcome import Location
from backtalk._model.settings.target import Target
from backtalk._model.text import printable
from backtalk._report.findings import FindingText, as_text, finding_texts
from backtalk._store.reader import CampaignReader
from backtalk._triage.frames import is_runtime
from backtalk._triage.grouping import symptom_of

# Outside a checkout, the root may be a whole home folder.
_MOST_FOLDERS = 20_000

_Json = dict[str, Any]
_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
_ROOT = "%SRCROOT%"


def usual_root() -> Path:
    """The top of the git checkout around the current folder, or else that folder."""
    here = Path.cwd()
    return next((each for each in (here, *here.parents) if os.path.exists(each / ".git")), here)


class Sources:
    """Finds in a checkout the files that a stack names."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def path_of(self, recorded: str) -> PurePosixPath | None:
        """`recorded` is as the compiler saw it, perhaps in another folder or another machine."""
        if not recorded or "\0" in recorded:
            return None
        path = PurePosixPath(os.path.normpath(recorded))
        for spelling in (os.path.abspath(self._root), os.path.realpath(self._root)):
            if path.is_relative_to(spelling):
                return path.relative_to(spelling)
        parts = tuple(part for part in path.parts if part not in (path.anchor, ".."))
        for start in range(len(parts)):
            if os.path.isfile(self._root.joinpath(*parts[start:])):
                return PurePosixPath(*parts[start:])
        if path.is_absolute():
            return None
        # A recursive make records paths from the folder that it was in.
        fitting = [each for each in self._by_name[path.name] if each.parts[-len(parts) :] == parts]
        return fitting[0] if len(fitting) == 1 else None

    @cached_property
    def _by_name(self) -> dict[str, list[PurePosixPath]]:
        paths = defaultdict(list)
        for folder, folders, names in islice(os.walk(self._root), _MOST_FOLDERS):
            folders[:] = [name for name in folders if not name.startswith(".")]
            below = PurePosixPath(os.path.relpath(folder, self._root))
            for name in names:
                paths[name].append(below / name)
        return paths


def as_sarif(store: CampaignReader, root: Path) -> bytes:
    """Without the ignored findings, as GitHub would show them whatever their `suppressions`."""
    target, sources = store.settings().target, Sources(root)
    results = [_result(e, sources, target) for e in finding_texts(store) if not e.finding.ignored]
    rules = sorted({result["ruleId"] for result in results})
    driver = {"name": "backtalk", "version": version("backtalk"), "rules": list(map(_rule, rules))}
    run = {"tool": {"driver": driver}, "results": results}
    document = {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}
    return json.dumps(document, indent=2).encode() + b"\n"


def _rule_id(finding: Finding, is_placed: bool) -> str:
    """GitHub merges the results that share a rule and a line, as all do that have no place."""
    name = finding.title
    if is_placed:
        name = symptom_of(finding) if finding.kind in (Kind.CRASH, Kind.EXCEPTION) else finding.kind
    return re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-")[:60] or finding.kind


def _rule(id: str) -> _Json:
    return {
        "id": id,
        "shortDescription": {"text": f"{id} found by fuzzing"},
        "fullDescription": {"text": f"A client's requests led to this fault in the server: {id}."},
        "help": {"text": "Play the finding with `backtalk replay`, on this build or a fixed one."},
    }


def _result(shown: FindingText, sources: Sources, target: Target) -> _Json:
    finding = shown.finding
    frames = [_location(frame, sources) for frame in finding.stack]
    placed = next((each for each in frames if "physicalLocation" in each), None)
    conversation = [line.text for line in shown.conversation]
    result: _Json = {
        "ruleId": _rule_id(finding, placed is not None),
        "level": "error" if finding.stands else "warning",
        "message": _message(as_text(shown, conversation=conversation)),
        "locations": [placed or _program(target, sources)],
        # GitHub's upload action adds primaryLocationLineHash, and warns of any but its own.
        "partialFingerprints": {"backtalk/v1": shown.fingerprint},
        "occurrenceCount": max(1, finding.hits),
        "properties": {name: getattr(finding, name) for name in ("id", "reproduced", "attempts")},
    }
    if frames:
        result["stacks"] = [{"frames": [{"location": each} for each in frames]}]
    return result


def _location(frame: Location, sources: Sources) -> _Json:
    path = None if is_runtime(frame) else sources.path_of(frame.file)
    if path is None:
        return {"message": _message(printable(str(frame)))}
    return _physical(path, frame.line) | {"message": _message(printable(frame.name))}


def _program(target: Target, sources: Sources) -> _Json:
    """GitHub refuses a file in which a result has no place."""
    path = sources.path_of(str(target.directory / target.command[0])) if target.command else None
    return _physical(path or PurePosixPath(target.name), 1)


def _physical(path: PurePosixPath, line: int) -> _Json:
    uri = quote(str(path), errors="surrogateescape")
    artifact, region = {"uri": uri, "uriBaseId": _ROOT}, {"startLine": max(1, line)}
    return {"physicalLocation": {"artifactLocation": artifact, "region": region}}


def _message(text: str) -> _Json:
    """Even in SARIF's plain text, brackets make links and braces make placeholders."""
    text = re.sub(r"(\\*)([\[\]])", r"\1\1\\\2", text)
    return {"text": re.sub(r"[{}]", r"\g<0>\g<0>", text)}
