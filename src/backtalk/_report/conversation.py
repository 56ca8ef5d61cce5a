"""A conversation for reading: text as lines, and binary messages as their meaning and some hex."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from backtalk._model.case import Closing
from backtalk._model.outcome import (
    CLOSING_LABELS,
    CONNECT_LABEL,
    CONNECTION_LABELS,
    RECONNECT_LABEL,
    SKIPPED_LABEL,
    TRANSFER_LABEL,
    Exchange,
)
from backtalk._model.protocol import NEEDLESS_LABEL, WITHHELD_LABEL
from backtalk._model.text import counted, printable
from backtalk._triage.titles import listed_states

_SNIFFED_BYTES = 32
_ALONE = "the client"
_REMARKS = {
    RECONNECT_LABEL: "(a new connection)",
    CONNECT_LABEL: "({} connects)",
    CLOSING_LABELS[Closing.CLOSE]: "({} closes its connection)",
    CLOSING_LABELS[Closing.HALF_CLOSE]: "({} half-closes its connection)",
    CLOSING_LABELS[Closing.RESET]: "({} resets its connection)",
}


class Line(NamedTuple):
    role: Literal["request", "reply", "remark", "dump"]
    text: str
    """Of a dump, the bytes of the message on the line before, in hex."""


class MessageLimits(NamedTuple):
    """How much of one message is shown."""

    lines: int
    line_bytes: int
    hex_bytes: int
    has_dumps: bool = False


TERMINAL = MessageLimits(lines=6, line_bytes=160, hex_bytes=16)
DOCUMENT = MessageLimits(lines=40, line_bytes=400, hex_bytes=128)
PAGE = DOCUMENT._replace(hex_bytes=512, has_dumps=True)


def conversation_lines(
    exchanges: Sequence[Exchange], limits: MessageLimits = DOCUMENT
) -> Iterator[Line]:
    """Where several connections are open at once, each line has its client's number."""
    is_numbered = any(each.connection for each in exchanges)

    def name(connection: int) -> str:
        return str(connection + 1) if is_numbered else ""

    for index, exchange in enumerate(exchanges):
        if exchange.label == SKIPPED_LABEL:
            continue
        client, label = name(exchange.connection), exchange.label
        is_request = index and label not in CONNECTION_LABELS
        if label in (NEEDLESS_LABEL, WITHHELD_LABEL):
            yield Line("remark", f"{client}> {label}")
            is_request = False
        elif label == TRANSFER_LABEL:
            yield Line("request", f"{client}> ({counted(len(exchange.sent), 'byte')} of data)")
        elif is_request and not exchange.sent:
            yield Line("request", f"{client}> (no bytes)")
        elif is_request:
            yield from _message("request", f"{client}>", exchange.sent, label, limits)
        elif index:
            yield Line("remark", _REMARKS[label].format(f"client {client}" if client else _ALONE))
        # The states of what was pushed come first.
        meaning = listed_states(exchange.states[-1:] if exchange.pushed else exchange.states)
        if exchange.received:
            meaning = meaning or "(no whole reply)"
            yield from _message("reply", f"{client}<", exchange.received, meaning, limits)
        elif is_request:
            yield Line("remark", f"{client}< (no reply)")
        for connection, received in exchange.pushed:
            yield from _message("reply", f"{name(connection)}<", received, "(pushed)", limits)


def _message(
    role: Literal["request", "reply"], mark: str, data: bytes, meaning: str, limits: MessageLimits
) -> Iterator[Line]:
    for row in _rows(data, meaning, limits):
        yield Line(role, f"{mark} {row}")
    yield from _dump(data, limits)


def _is_binary(data: bytes) -> bool:
    """Text may hold a stray byte, as after a mutation, but hardly in its first word."""
    is_odd = [
        byte > 0x7E or (byte < 0x20 and byte not in b"\t\r\n") for byte in data[:_SNIFFED_BYTES]
    ]
    return any(is_odd[:3]) or 4 * sum(is_odd) > len(is_odd)


def _dump(data: bytes, limits: MessageLimits) -> list[Line]:
    is_dumped = limits.has_dumps and _is_binary(data)
    return [Line("dump", data[: limits.hex_bytes].hex(" "))] if is_dumped else []


def dumped_text(dump: str) -> str:
    """For beside the hex, with a dot for each byte that is no letter."""
    return "".join(chr(each) if 0x20 <= each < 0x7F else "." for each in bytes.fromhex(dump))


def _rows(data: bytes, meaning: str, limits: MessageLimits) -> list[str]:
    if _is_binary(data) and limits.has_dumps:
        cut = f", the first {limits.hex_bytes} shown" if len(data) > limits.hex_bytes else ""
        return [f"{printable(meaning)}  [{counted(len(data), 'byte')}{cut}]"]
    if _is_binary(data):
        digits = data[: limits.hex_bytes].hex(" ")
        digits += " ..." if len(data) > limits.hex_bytes else ""
        return [f"{printable(meaning)}  [{counted(len(data), 'byte')}: {digits}]"]
    lines = data.removesuffix(b"\r\n").split(b"\r\n")
    if len(lines) > limits.lines + 1:
        lines[limits.lines - 1 : -1] = [b"(%d more lines)" % (len(lines) - limits.lines)]
    return [printable(line, limits.line_bytes) for line in lines]
