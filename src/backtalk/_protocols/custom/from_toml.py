"""The `[protocol]` table of backtalk.toml. `-p raw` is the empty one."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

import msgspec

from backtalk._model.case import Message
from backtalk._model.errors import SetupError
from backtalk._protocols.custom.length_prefix import LengthPrefix
from backtalk._protocols.custom.protocol import Measure, Rules
from backtalk._protocols.custom.reply_states import Shapes
from backtalk._protocols.wire.lines import OTHER_LABEL

LEARNED = "learned"
"""The key under which a campaign keeps what was learned of its server."""

_KEYS = (
    *("delimiter", "length", "reply-delimiter", "reply-length"),
    *("state", "label", "rejected", "credentials", "reconnect"),
)
_SEARCHED_BYTES = 4096
_ESCAPE = re.compile(rb"\\(?:x([0-9a-fA-F]{2})|([rnt0\\]))")
_ESCAPED = {b"r": b"\r", b"n": b"\n", b"t": b"\t", b"0": b"\0", b"\\": b"\\"}


@dataclass(frozen=True)
class _Learned:
    prefix: LengthPrefix | None = None
    label: Any = None
    reconnect: bool = False
    shapes: Shapes = field(default_factory=Shapes)
    accepted: list[str] | None = None


def _learned(value: object) -> _Learned:
    """A corpus has this in a line that anyone can edit."""
    try:
        learned = msgspec.convert(value, _Learned)
        if learned.shapes.prefix:
            msgspec.convert(learned.shapes.prefix, LengthPrefix)
    except msgspec.ValidationError as error:
        raise SetupError(
            f"What was learned of the protocol is damaged: {error}.",
            f"Remove `{LEARNED}` from the transcript's line `rules`, or from backtalk.toml.",
        ) from None
    return learned


def rules_of(written: Mapping[str, Any]) -> Rules:
    table = {key.replace("_", "-").lower(): value for key, value in written.items()}
    learned = _learned(table.pop(LEARNED, {}))
    _refuse_unknown(table, _KEYS, "[protocol]")
    if type(table.get("reconnect", False)) is not bool:
        raise _mistake("reconnect", table["reconnect"], "true or false")
    framing = _framing(table, "")
    prefix = framing or learned.prefix
    label, credentials = table.get("label", learned.label), table.get("credentials")
    return Rules(
        request_length=_measure(framing),
        reply_length=_measure(_framing(table, "reply-") or framing),
        delimiter=framing.delimiter if isinstance(framing, _Delimited) else b"",
        mark=prefix.mark if isinstance(prefix, LengthPrefix) else Message.of,
        label=None if label is None else _selector("label", label),
        state=_selector("state", table["state"]) if "state" in table else None,
        shapes=learned.shapes,
        accepts=_acceptance(table.get("rejected"), learned.accepted),
        credentials=None if credentials is None else _pattern("credentials", credentials),
        reconnects=table.get("reconnect", learned.reconnect),
    )


@dataclass(frozen=True)
class _Delimited:
    delimiter: bytes

    def total(self, data: bytes) -> int | None:
        index = data.find(self.delimiter)
        return None if index < 0 else index + len(self.delimiter)


def _measure(framing: _Delimited | LengthPrefix | None) -> Measure | None:
    return framing.total if framing else None


def _framing(table: Mapping[str, Any], side: str) -> _Delimited | LengthPrefix | None:
    delimiter, length = table.get(f"{side}delimiter"), table.get(f"{side}length")
    if delimiter is not None and length is not None:
        raise SetupError(
            f"[protocol] has both {side}delimiter and {side}length.",
            "Remove one of the two settings.",
        )
    if length is not None:
        return _prefix(f"{side}length", length)
    if delimiter is None:
        return None
    if not (delimiter and isinstance(delimiter, str)):
        raise _mistake(f"{side}delimiter", delimiter, r"""some text, such as "\r\n" or '\xff'""")
    # TOML leaves escapes in single quotes alone, and has none for a byte above 127.
    return _Delimited(_ESCAPE.sub(_unescape, delimiter.encode()))


def _unescape(match: re.Match[bytes]) -> bytes:
    return bytes.fromhex(match[1].decode()) if match[1] else _ESCAPED[match[2]]


def _prefix(key: str, value: object) -> LengthPrefix:
    example = '{ offset = 1, size = 2, endian = "big", adjust = 0 }, with a size from 1 to 8'
    if not isinstance(value, dict):
        raise _mistake(key, value, example)
    _refuse_unknown(value, LengthPrefix._fields, key)
    settings: dict[str, Any] = {"offset": 0, "size": 0} | value
    prefix = LengthPrefix(**settings)
    whole = all(type(each) is int for each in (prefix.offset, prefix.size, prefix.adjust))
    if not (whole and 0 <= prefix.offset < 1024 and 0 < prefix.size <= 8):
        raise _mistake(key, value, example)
    if prefix.endian not in ("big", "little"):
        raise _mistake(f"{key}.endian", prefix.endian, '"big" or "little"')
    return prefix


def _selector(key: str, value: object) -> Callable[[bytes], str]:
    match value:
        case str():
            pattern = _pattern(key, value)

            def matched(data: bytes) -> str:
                match = pattern.search(data, 0, _SEARCHED_BYTES)
                groups = (match.groups() or (match[0],)) if match else ()
                return " ".join(_shown(each) for each in groups if each) or OTHER_LABEL

            return matched
        case [int(start), int(end)] if 0 <= start < end:
            return lambda data: _shown(data[start:end]) if data[start:end] else OTHER_LABEL
    raise _mistake(key, value, r"a pattern such as '^(\w+)', or a range of bytes such as [0, 2]")


def _shown(data: bytes) -> str:
    """One byte is always a number, or a type 0x41 would show as a letter beside 0x01."""
    return data.decode() if re.fullmatch(rb"[ -~]{2,}", data) else data.hex()


def _pattern(key: str, value: object) -> re.Pattern[bytes]:
    try:
        if isinstance(value, str):
            return re.compile(value.encode(), re.S)
        reason = "it is not text"
    except re.error as error:
        reason = str(error)
    raise _mistake(key, value, f"a Python regular expression in single quotes ({reason})")


def _acceptance(rejected: object, accepted: list[str] | None) -> Callable[[str], bool] | None:
    if rejected is not None:
        pattern = _pattern("rejected", rejected)
        return lambda state: not pattern.search(state.encode())
    return frozenset(accepted).__contains__ if accepted else None


def _refuse_unknown(table: Mapping[str, Any], known: Collection[str], where: str) -> None:
    for key in table:
        if key not in known:
            nearest = get_close_matches(key, known, 1)
            raise SetupError(
                f"{where} in backtalk.toml has no setting {key!r}.",
                f"Did you mean {nearest[0]}?" if nearest else f"It takes: {', '.join(known)}.",
            )


def _mistake(key: str, value: object, wanted: str) -> SetupError:
    return SetupError(
        f"Under [protocol] in backtalk.toml, {key} cannot be {value!r}.", f"Write {wanted}."
    )
