"""The framing of PostgreSQL's messages, their names, and where their lengths lie."""

import re

from backtalk._model.case import Form, Message
from backtalk._protocols.builtin.postgresql.login import MD5_ANSWER, SCRAM_FINAL, STARTUP_USER
from backtalk._protocols.wire.binary import Cursor, number_at
from backtalk._protocols.wire.lines import OTHER_LABEL
from backtalk._protocols.wire.marks import Marks
from backtalk._protocols.wire.packets import NOT_A_HEADER

STARTUP, SSL_REQUEST, GSS_REQUEST = "StartupMessage", "SSLRequest", "GSSENCRequest"
CANCEL, PASSWORD = "CancelRequest", "PasswordMessage"
SASL_FIRST, SASL_NEXT = "SASLInitialResponse", "SASLResponse"
CODES = {CANCEL: 1234 << 16 | 5678, SSL_REQUEST: 1234 << 16 | 5679, GSS_REQUEST: 1234 << 16 | 5680}
"""They stand where a startup message has its version."""
# fmt: off
REQUESTS = {
    b"B": "Bind", b"C": "Close", b"d": "CopyData", b"c": "CopyDone", b"f": "CopyFail",
    b"D": "Describe", b"E": "Execute", b"H": "Flush", b"F": "FunctionCall", b"P": "Parse",
    b"p": PASSWORD, b"Q": "Query", b"S": "Sync", b"X": "Terminate",
}
# fmt: on

# The names of references
USER, MD5, NONCE, PROOF = "user", "md5", "nonce", "proof"

LENGTH_BYTES, HEADER_BYTES, UNTYPED_HEADER_BYTES = 4, 5, 8
_NAMES_OF_CODES = {code: name for name, code in CODES.items()}
_SASL_FIRST = re.compile(rb"p.{4}[\w-]+\0.{4}", re.S)
_NULL = b"\xff" * 4


def size_of_reply(header: bytes) -> int | None:
    if len(header) < HEADER_BYTES:
        return None
    size = number_at(header, 1, LENGTH_BYTES)
    return 1 + size if LENGTH_BYTES <= size < 1 << 30 else NOT_A_HEADER


def size_of_request(header: bytes) -> int | None:
    """The messages that open a connection have no type, and so begin with a zero."""
    if not header.startswith(b"\0"):
        return size_of_reply(header)
    if len(header) < LENGTH_BYTES:
        return None
    size = number_at(header, 0, LENGTH_BYTES)
    return size if size >= UNTYPED_HEADER_BYTES else NOT_A_HEADER


def name_of(request: bytes) -> str:
    if request.startswith(b"\0"):
        return _NAMES_OF_CODES.get(number_at(request, LENGTH_BYTES, 4), STARTUP)
    if _SASL_FIRST.match(request):
        return SASL_FIRST
    if request.startswith(b"p") and request.startswith(b"c=", HEADER_BYTES):
        return SASL_NEXT
    return REQUESTS.get(request[:1], OTHER_LABEL)


def mark(request: bytes) -> Message:
    marks = Marks(request)
    stream = Cursor(request, marks)
    while stream:
        start, name = stream.position, name_of(stream.peek(64))
        stream.skip(stream.peek(1) != b"\0")
        length_at = stream.position
        body = stream.field(max(0, stream.number(LENGTH_BYTES) - LENGTH_BYTES))
        stream.length_of(body, length_at, body.position, Form.BIG, plus=LENGTH_BYTES)
        if user := STARTUP_USER.match(request, start, body.end):
            marks.reference(USER, *user.span(1))
        elif hashed := MD5_ANSWER.fullmatch(request, start, body.end):
            marks.reference(MD5, *hashed.span(1))
        elif final := SCRAM_FINAL.fullmatch(request, start, body.end):
            marks.reference(NONCE, *final.span(1))
            marks.reference(PROOF, *final.span(2))
        else:
            _mark_body(name, body)
    return marks.message()


def _mark_body(name: str, body: Cursor) -> None:
    if name == SASL_FIRST:
        _skip_string(body)
        body.vector(LENGTH_BYTES)
    elif name == "Bind":
        _skip_string(body)
        _skip_string(body)
        _mark_values(body)
    elif name == "FunctionCall":
        body.skip(4)
        _mark_values(body)


def _skip_string(body: Cursor) -> None:
    body.skip(body.peek(len(body)).find(b"\0") + 1 or len(body))


def _mark_values(body: Cursor) -> None:
    body.skip(2 * body.number(2))  # their formats
    for _ in range(min(body.number(2), len(body))):
        if body.peek(LENGTH_BYTES) == _NULL:
            body.skip(LENGTH_BYTES)
        else:
            body.vector(LENGTH_BYTES)
