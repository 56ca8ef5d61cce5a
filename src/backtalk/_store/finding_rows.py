"""A finding as a row of its table."""

import json
from typing import Any

from backtalk._model.records import Finding, Original, Reproducer
from backtalk._model.stack import Location
from backtalk._store.encoding import decode_case, decode_exchanges, encode_case, encode_exchanges


def encode_finding(finding: Finding) -> tuple[object, ...]:
    original = finding.original
    triage = {
        "origin": finding.origin,
        "fingerprint": finding.fingerprint,
        "ignored": finding.ignored,
        "build": finding.build,
        "original": original and [encode_case(original.case), encode_exchanges(original.exchanges)],
        "reproducer": finding.reproducer,
    }
    return (
        *(finding.id, finding.kind, finding.title, encode_case(finding.case)),
        encode_exchanges(finding.exchanges),
        json.dumps([frame._asdict() for frame in finding.stack]),
        *(finding.output, finding.found_s, finding.reproduced, finding.attempts, finding.hits),
        json.dumps(finding.needs),
        None if finding.probe is None else encode_case(finding.probe),
        json.dumps(triage),
    )


def decode_finding(row: dict[str, Any]) -> Finding:
    """Format 1 lacks the last three columns, and holds each frame as text."""
    row |= json.loads(row.pop("triage", "{}"))
    row["case"] = decode_case(row.pop("steps"))
    row["exchanges"] = decode_exchanges(row["exchanges"])
    row["stack"] = tuple(
        Location.parse(frame) if isinstance(frame, str) else Location(**frame)
        for frame in json.loads(row["stack"])
    )
    row["needs"] = tuple(json.loads(row.get("needs", "[]")))
    row["build"] = tuple(row.get("build", ()))
    row["probe"] = decode_case(probe) if (probe := row.get("probe")) else None
    if original := row.get("original"):
        row["original"] = Original(decode_case(original[0]), decode_exchanges(original[1]))
    if reproducer := row.get("reproducer"):
        row["reproducer"] = Reproducer(*reproducer)
    return Finding(**row)
