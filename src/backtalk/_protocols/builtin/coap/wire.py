"""Reading a CoAP message, and the names of its numbers."""

from typing import NamedTuple

from backtalk._model.credentials import Span
from backtalk._protocols.wire.binary import Cursor, numbered

CON, NON, ACK, RST = range(4)
HEADER_BYTES, MAX_TOKEN_BYTES, PAYLOAD_MARKER = 4, 8, b"\xff"
METHODS = numbered("GET, POST, PUT, DELETE, FETCH, PATCH, iPATCH", first=1)
# fmt: off
OPTIONS = {
    "If-Match": 1, "Uri-Host": 3, "ETag": 4, "If-None-Match": 5, "Observe": 6, "Uri-Port": 7,
    "Location-Path": 8, "OSCORE": 9, "Uri-Path": 11, "Content-Format": 12, "Max-Age": 14,
    "Uri-Query": 15, "Hop-Limit": 16, "Accept": 17, "Q-Block1": 19, "Location-Query": 20,
    "Block2": 23, "Block1": 27, "Size2": 28, "Q-Block2": 31, "Proxy-Uri": 35, "Proxy-Scheme": 39,
    "Size1": 60, "Echo": 252, "No-Response": 258, "Request-Tag": 292,
}
RESPONSES = {
    "2.01": "Created", "2.02": "Deleted", "2.03": "Valid", "2.04": "Changed", "2.05": "Content",
    "2.31": "Continue", "4.00": "Bad Request", "4.01": "Unauthorized", "4.02": "Bad Option",
    "4.03": "Forbidden", "4.04": "Not Found", "4.05": "Method Not Allowed",
    "4.06": "Not Acceptable", "4.08": "Request Entity Incomplete", "4.09": "Conflict",
    "4.12": "Precondition Failed", "4.13": "Request Entity Too Large",
    "4.15": "Unsupported Content-Format", "4.22": "Unprocessable Entity",
    "4.29": "Too Many Requests", "5.00": "Internal Server Error", "5.01": "Not Implemented",
    "5.02": "Bad Gateway", "5.03": "Service Unavailable", "5.04": "Gateway Timeout",
    "5.05": "Proxying Not Supported", "5.08": "Hop Limit Reached",
}
# fmt: on

# The names of references
FRESH_ID, SERVERS_ID, ETAG, ECHO = "message id", "server's message id", "etag", "echo"


class Option(NamedTuple):
    number: int
    delta: int
    start: int
    """Of its header."""
    value: Span


class Parsed(NamedTuple):
    kind: int
    code: int
    token: Span
    options: list[Option]
    """Up to the first one that is malformed."""
    payload: Span
    is_sound: bool


def parse(datagram: bytes) -> Parsed:
    cursor = Cursor(datagram)
    first, code = cursor.number(1), cursor.number(1)
    cursor.skip(2)
    token, options, number = cursor.field(first & 15).span, [], 0
    while cursor and cursor.peek(1) != PAYLOAD_MARKER:
        start, header = cursor.position, cursor.number(1)
        delta = _extended(header >> 4, cursor)
        value = cursor.field(_extended(header & 15, cursor)).span
        if not cursor.is_sound:
            break
        number += delta
        options.append(Option(number, delta, start, value))
    if cursor:
        cursor.skip(1)
        if not cursor:
            cursor.refuse()
    is_sound = cursor.is_sound and first >> 6 == 1 and first & 15 <= MAX_TOKEN_BYTES
    return Parsed(first >> 4 & 3, code, token, options, cursor.span, is_sound)


def _extended(nibble: int, cursor: Cursor) -> int:
    if nibble == 15:
        cursor.refuse()
    return (
        13 + cursor.number(1)
        if nibble == 13
        else 269 + cursor.number(2)
        if nibble == 14
        else nibble
    )
