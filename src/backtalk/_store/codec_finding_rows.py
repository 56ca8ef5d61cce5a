"""A finding as a row of its table."""

import json
from typing import Any

from backtalk._model.events import Finding, Original, Reproducer
from backtalk._model.outcome_stack import Location
from backtalk._store.codec import decode_case, decode_exchanges, encode_case, encode_exchanges
from backtalk._store.codec_messages import Messages


def encode_finding(finding: Finding, messages: Messages) -> dict[str, object]:
    """By column, in the table's order."""
    original, put = finding.original, messages.put
    triage = {
        "origin": finding.origin,
        "fingerprint": finding.fingerprint,
        "ignored": finding.ignored,
        "build": finding.build,
        "original": original
        and [encode_case(original.case, put), encode_exchanges(original.exchanges, put)],
        "reproducer": finding.reproducer,
        "random_key": finding.random_key,
        "variants": [
            encode_finding(each, messages) | {"output": put(each.output)}
            for each in finding.variants
        ],
    }
    return {
        "id": finding.id,
        "kind": finding.kind,
        "title": finding.title,
        "steps": encode_case(finding.case, put),
        "exchanges": encode_exchanges(finding.exchanges, put),
        "stack": json.dumps([frame._asdict() for frame in finding.stack]),
        "output": finding.output,
        "found_s": finding.found_s,
        "reproduced": finding.reproduced,
        "attempts": finding.attempts,
        "hits": finding.hits,
        "needs": json.dumps(finding.needs),
        "probe": None if finding.probe is None else encode_case(finding.probe, put),
        "triage": json.dumps(triage),
    }


def decode_finding(columns: dict[str, Any], messages: Messages) -> Finding:
    row, get = json.loads(columns.pop("triage")) | columns, messages.get
    row["case"] = decode_case(row.pop("steps"), get)
    row["exchanges"] = decode_exchanges(row["exchanges"], get)
    row["stack"] = tuple(Location(**frame) for frame in json.loads(row["stack"]))
    row["needs"] = tuple(json.loads(row["needs"]))
    row["build"] = tuple(row.get("build", ()))
    row["probe"] = decode_case(row["probe"], get) if row["probe"] else None
    if original := row.get("original"):
        row["original"] = Original(
            decode_case(original[0], get), decode_exchanges(original[1], get)
        )
    if reproducer := row.get("reproducer"):
        row["reproducer"] = Reproducer(*reproducer)
    row["variants"] = tuple(
        decode_finding(each | {"output": get(each["output"])}, messages)
        for each in row.get("variants", ())
    )
    return Finding(**row)
