"""How cases, findings and settings are written in a campaign's database."""

import hashlib
import json
import math
import sqlite3
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import msgspec

from backtalk._model.case import (
    MAX_CONNECTIONS,
    Case,
    Close,
    Closing,
    Connect,
    Disconnect,
    Echo,
    Form,
    Length,
    Message,
    Open,
    Reconnect,
    Reference,
    Segment,
    Send,
    Step,
    Transfer,
    is_well_formed,
)
from backtalk._model.events import Finding, Original, Reproducer
from backtalk._model.outcome import Exchange, Location, Push
from backtalk._model.settings.search import PRESETS, FilterModel, Method, Search
from backtalk._model.settings.target import Target
from backtalk._model.settings.workers import SOLE_WORKER, WorkerSettings

_STEP_NAMES = {Send: "send", Transfer: "transfer", Reconnect: "reconnect", Connect: "open"}
_WORKERS_KEY = "crew"  # its name on disk

Put = Callable[[bytes], int | str]
"""Stores bytes, and returns what stands for them in JSON."""
Get = Callable[[Any], bytes]


@dataclass(frozen=True)
class Settings:
    """What a campaign was started with."""

    target: Target
    dictionary: tuple[bytes, ...]
    random_seed: int
    search: Search = PRESETS[Method.AUTO]
    """The one that it last ran with."""
    workers: WorkerSettings = SOLE_WORKER
    """Likewise."""


def encode_case(case: Case, put: Put = bytes.hex) -> str:
    return json.dumps([_encode_step(step, put) for step in case], separators=(",", ":"))


def _encode_step(step: Step, put: Put) -> dict[str, object]:
    fields: dict[str, object] = {
        "step": step.how if type(step) is Disconnect else _STEP_NAMES[type(step)],
        "message": [_encode_segment(each, put) for each in step.message.segments],
    }
    return fields | {"connection": step.connection} if step.connection else fields


def _encode_segment(segment: Segment, put: Put) -> object:
    match segment:
        case bytes():
            return put(segment)
        case Reference(name, default):
            return {"reference": name, "default": put(default)}
        case Echo(pattern, default, age):
            return {"echo": put(pattern), "default": put(default), "age": age}
        case Open(field):
            return {"open": field}
        case Close(field):
            return {"close": field}
        case Length(field, form, width, plus):
            return {"length": field, "form": form, "width": width, "plus": plus}


def decode_case(text: str, get: Get = bytes.fromhex) -> Case:
    return tuple(_decode_step(step, get) for step in json.loads(text))


def _decode_step(step: dict[str, Any], get: Get) -> Step:
    message = Message.of(*(_decode_segment(each, get) for each in step["message"]))
    connection = _decode_connection(step.get("connection", 0))
    match step["step"]:
        case "send":
            return Send(message, connection)
        case "transfer":
            return Transfer(message, connection)
        case "reconnect":
            return Reconnect()
        case "open":
            return Connect(connection)
        case how:
            return Disconnect(connection, Closing(how))


def _decode_connection(number: object) -> int:
    if type(number) is not int or not 0 <= number < MAX_CONNECTIONS:
        raise ValueError("a stored step has an invalid connection")
    return number


def _decode_segment(segment: object, get: Get) -> Segment:
    match segment:
        case str() | int():
            return get(segment)
        case {"reference": str(name), "default": default}:
            return Reference(name, get(default))
        case {"echo": pattern, "default": default, "age": int(age)}:
            if is_well_formed(echo := Echo(get(pattern), get(default), age)):
                return echo
        case {"open": str(field)}:
            return Open(field)
        case {"close": str(field)}:
            return Close(field)
        case {"length": str(field), "form": form, "width": int(width), "plus": int(plus)}:
            if is_well_formed(length := Length(field, Form(form), width, plus)):
                return length
    raise ValueError("a stored message has an invalid segment")


def encode_exchanges(exchanges: tuple[Exchange, ...], put: Put) -> str:
    return json.dumps([_encode_exchange(each, put) for each in exchanges])


def _encode_exchange(exchange: Exchange, put: Put) -> dict[str, object]:
    label, sent, received, states, connection, pushed = exchange
    fields: dict[str, object] = {
        "label": label,
        "sent": put(sent),
        "received": put(received),
        "states": states,
    }
    if connection or pushed:
        fields |= {"connection": connection, "pushed": [(to, put(data)) for to, data in pushed]}
    return fields


def decode_exchanges(text: str, get: Get) -> tuple[Exchange, ...]:
    return tuple(
        Exchange(
            each["label"],
            get(each["sent"]),
            get(each["received"]),
            tuple(each["states"]),
            _decode_connection(each.get("connection", 0)),
            tuple(Push(_decode_connection(to), get(data)) for to, data in each.get("pushed", ())),
        )
        for each in json.loads(text)
    )


def encode_settings(settings: Settings) -> str:
    fields = {**asdict(settings), "dictionary": [token.hex() for token in settings.dictionary]}
    fields[_WORKERS_KEY] = fields.pop("workers")
    return json.dumps(fields, default=str)


def decode_settings(text: str) -> Settings:
    """A setting that is newer than the campaign has its default, or its method's value."""
    # A user may have given a rate without limit. NaN is refused.
    fields = json.loads(text, parse_constant={"Infinity": math.inf}.__getitem__)
    search = fields.get("search", {})
    if search.get("filter"):  # format 3 had only this model
        search.setdefault("filter_model", FilterModel.CHANGES)
    fields |= {
        "dictionary": list(map(bytes.fromhex, fields["dictionary"])),
        "search": asdict(PRESETS[search.get("method", Method.AUTO)]) | search,
        "workers": fields.get(_WORKERS_KEY, {}),
    }
    return msgspec.convert(fields, Settings, dec_hook=lambda kind, value: kind(value))


class Messages:
    """For one transaction, or one reading."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._read: dict[int, bytes] = {}

    def put(self, data: bytes) -> int:
        digest = hashlib.sha256(data).digest()
        self._database.execute("INSERT OR IGNORE INTO messages VALUES (NULL, ?, ?)", [digest, data])
        row = self._database.execute("SELECT id FROM messages WHERE digest = ?", [digest])
        return int(row.fetchone()[0])

    def get(self, stored: int | str) -> bytes:
        """What format 3 wrote has the bytes in hex, in place of a number."""
        if isinstance(stored, str):
            return bytes.fromhex(stored)
        if stored not in self._read:
            rows = self._database.execute("SELECT data FROM messages WHERE id = ?", [stored])
            match rows.fetchone():
                case (bytes(data),):
                    self._read[stored] = data
                case _:
                    raise ValueError(f"message {stored} is missing")
        return self._read[stored]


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
