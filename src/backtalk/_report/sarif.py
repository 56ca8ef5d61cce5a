"""Findings as SARIF 2.1.0, within what GitHub's code scanning accepts."""

import json
import re
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

from backtalk._model.events import Finding, Kind
from backtalk._model.outcome import Location
from backtalk._model.settings.target import Target
from backtalk._model.text import printable
from backtalk._report.findings import FindingText, as_text, finding_texts
from backtalk._report.source_files import Checkout
from backtalk._store.reader import CampaignReader
from backtalk._triage.frames import is_runtime
from backtalk._triage.grouping import symptom_of

_Json = dict[str, Any]
_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
_ROOT = "%SRCROOT%"


def as_sarif(store: CampaignReader, root: Path) -> bytes:
    """Without the ignored findings, as GitHub would show them whatever their `suppressions`."""
    target, sources = store.settings().target, Checkout(root)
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


def _result(shown: FindingText, sources: Checkout, target: Target) -> _Json:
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


def _location(frame: Location, sources: Checkout) -> _Json:
    path = None if is_runtime(frame) else sources.path_of(frame.file)
    if path is None:
        return {"message": _message(printable(str(frame)))}
    return _physical(path, frame.line) | {"message": _message(printable(frame.name))}


def _program(target: Target, sources: Checkout) -> _Json:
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
