"""IPP (RFC 8010 and RFC 8011): binary requests in the bodies of HTTP."""

import re
import struct
from collections.abc import Mapping

from backtalk._model.case import Form
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue
from backtalk._protocols.builtin.http import (
    CARRIES_IPP,
    REQUEST_LINE,
    Http,
    HttpDialogue,
    chunked,
    first_content,
)
from backtalk._protocols.wire.http_like import Whole, compose, head_length
from backtalk._protocols.wire.marks import Marks

_OPERATION_GROUP, _JOB_GROUP, _END, _PRINTER_GROUP, _SUBSCRIPTION_GROUP = (
    bytes([tag]) for tag in (1, 2, 3, 4, 6)
)
_INTEGER, _BOOLEAN, _ENUM, _DATE, _RESOLUTION, _RANGE = 0x21, 0x22, 0x23, 0x31, 0x32, 0x33
_COLLECTION, _TEXT_IN_LANGUAGE, _END_OF_COLLECTION, _MEMBER = 0x34, 0x35, 0x37, 0x4A
_TEXT, _NAME, _KEYWORD, _URI, _CHARSET, _LANGUAGE, _MEDIA = 0x41, 0x42, 0x44, 0x45, 0x47, 0x48, 0x49

_HEADER_BYTES = 8
_END_TAG, _FIRST_VALUE_TAG = 0x03, 0x10
_MAX_MARKED_ATTRIBUTES = 100
_ISSUED: Mapping[str, re.Pattern[bytes]] = {
    name: re.compile(rb"\x21\0%c%b\0\x04(.{4})" % (len(name), name.encode()), re.S)
    for name in ("job-id", "notify-subscription-id")
}

_HTTP = "HTTP "
# Each class of status codes, by its first byte: the prefix, and the names in order.
_STATUSES = {
    0: (
        "successful-ok",
        " ignored-or-substituted-attributes conflicting-attributes ignored-subscriptions",
    ),
    4: (
        "client-error",
        "bad-request forbidden not-authenticated not-authorized not-possible timeout not-found "
        "gone request-entity-too-large request-value-too-long document-format-not-supported "
        "attributes-or-values-not-supported uri-scheme-not-supported charset-not-supported "
        "conflicting-attributes compression-not-supported compression-error "
        "document-format-error document-access-error attributes-not-settable "
        "ignored-all-subscriptions too-many-subscriptions",
    ),
    5: (
        "server-error",
        "internal-error operation-not-supported service-unavailable version-not-supported "
        "device-error temporary-error not-accepting-jobs busy job-canceled "
        "multiple-document-jobs-not-supported",
    ),
}
_STATUS_NAMES = {
    bytes([high, low]): f"{prefix}-{name}".rstrip("-")
    for high, (prefix, names) in _STATUSES.items()
    for low, name in enumerate(names.split(" "))
}


def _attribute(tag: int, name: str, value: bytes | int = b"") -> bytes:
    """Encode an attribute. One without a name is a further value of the previous attribute."""
    data = value.to_bytes(4) if isinstance(value, int) else value
    return struct.pack(f">BH{len(name)}sH", tag, len(name), name.encode(), len(data)) + data


def _collection(name: str, **members: bytes) -> bytes:
    inner = (
        _attribute(_MEMBER, "", key.replace("_", "-").encode()) + value
        for key, value in members.items()
    )
    return _attribute(_COLLECTION, name) + b"".join(inner) + _attribute(_END_OF_COLLECTION, "")


_COMMON = (
    _OPERATION_GROUP
    + _attribute(_CHARSET, "attributes-charset", b"utf-8")
    + _attribute(_LANGUAGE, "attributes-natural-language", b"en")
    + _attribute(_URI, "printer-uri", b"ipp://localhost/ipp/print")
)
_USER = _attribute(_NAME, "requesting-user-name", b"tester")
_JOB = _attribute(_INTEGER, "job-id", 1)
_SUBSCRIPTION = _attribute(_INTEGER, "notify-subscription-id", 1)
_FORMAT = _attribute(_MEDIA, "document-format", b"text/plain")
_LAST = _attribute(_BOOLEAN, "last-document", b"\1")
_DOCUMENT_URI = _attribute(_URI, "document-uri", b"http://127.0.0.1:20003/file.txt")
_HOLD = _attribute(_KEYWORD, "job-hold-until", b"indefinite")
_WANTED = _attribute(_KEYWORD, "requested-attributes", b"printer-state")
_SIZE = _collection(
    "", x_dimension=_attribute(_INTEGER, "", 21000), y_dimension=_attribute(_INTEGER, "", 29700)
)
_TICKET = (
    _JOB_GROUP
    + _attribute(_ENUM, "print-quality", 4)
    + _attribute(_RANGE, "page-ranges", struct.pack(">ii", 1, 2))
    + _attribute(_RESOLUTION, "printer-resolution", struct.pack(">iib", 600, 600, 3))
    + _collection("media-col", media_size=_SIZE)
)
_COPIES = _JOB_GROUP + _attribute(_INTEGER, "copies", 1)
_EVENTS = _SUBSCRIPTION_GROUP + _attribute(_KEYWORD, "notify-pull-method", b"ippget")

# Each operation's name, and what its sample has beside the attributes that all have.
_OPERATIONS = {
    0x02: ("Print-Job", _FORMAT + _COPIES),
    0x03: ("Print-URI", _DOCUMENT_URI),
    0x04: ("Validate-Job", _FORMAT + _TICKET),
    0x05: ("Create-Job", _attribute(_NAME, "job-name", b"test") + _COPIES),
    0x06: ("Send-Document", _JOB + _FORMAT + _LAST),
    0x07: ("Send-URI", _JOB + _DOCUMENT_URI + _LAST),
    0x08: ("Cancel-Job", _JOB + _attribute(_TEXT_IN_LANGUAGE, "message", b"\0\2en\0\4stop")),
    0x09: ("Get-Job-Attributes", _JOB),
    0x0A: ("Get-Jobs", _attribute(_KEYWORD, "which-jobs", b"completed")),
    0x0B: ("Get-Printer-Attributes", _WANTED + _attribute(_KEYWORD, "", b"printer-name")),
    0x0C: ("Hold-Job", _JOB + _HOLD),
    0x0D: ("Release-Job", _JOB),
    0x0E: ("Restart-Job", _JOB),
    0x10: ("Pause-Printer", b""),
    0x11: ("Resume-Printer", b""),
    0x12: ("Purge-Jobs", b""),
    0x13: ("Set-Printer-Attributes", _PRINTER_GROUP + _attribute(_TEXT, "printer-info", b"test")),
    0x14: ("Set-Job-Attributes", _JOB + _COPIES),
    0x15: ("Get-Printer-Supported-Values", b""),
    0x16: ("Create-Printer-Subscriptions", _EVENTS),
    0x17: ("Create-Job-Subscriptions", _attribute(_INTEGER, "notify-job-id", 1) + _EVENTS),
    0x18: ("Get-Subscription-Attributes", _SUBSCRIPTION),
    0x19: ("Get-Subscriptions", b""),
    0x1A: ("Renew-Subscription", _SUBSCRIPTION),
    0x1B: ("Cancel-Subscription", _SUBSCRIPTION),
    0x1C: ("Get-Notifications", _attribute(_INTEGER, "notify-subscription-ids", 1)),
    0x22: ("Enable-Printer", b""),
    0x23: ("Disable-Printer", b""),
    0x25: ("Hold-New-Jobs", b""),
    0x26: ("Release-Held-New-Jobs", b""),
    0x38: ("Cancel-Jobs", b""),
    0x39: ("Cancel-My-Jobs", b""),
    0x3A: ("Resubmit-Job", _JOB),
    0x3B: ("Close-Job", _JOB),
    0x3C: ("Identify-Printer", _attribute(_KEYWORD, "identify-actions", b"display")),
    0x4001: ("CUPS-Get-Default", b""),
    0x4002: ("CUPS-Get-Printers", _WANTED),
}
_OPERATION_NAMES = {code: name for code, (name, _) in _OPERATIONS.items()}


def _request(code: int, name: str, attributes: bytes) -> bytes:
    body = struct.pack(">BBHI", 2, 0, code, 1) + _COMMON + _USER + attributes + _END
    framing = f"Content-Length: {len(body)}"
    if name in ("Print-Job", "Send-Document"):
        framing, body = "Transfer-Encoding: chunked", chunked(body, b"A page of text\n")
    headers = ("Host: localhost", "Content-Type: application/ipp", framing)
    return compose("POST /ipp/print HTTP/1.1", *headers, body=body)


_BY_NAME = {name: _request(code, name, rest) for code, (name, rest) in _OPERATIONS.items()}
_SAMPLES = tuple(_BY_NAME.values())
_SEEDS = tuple(
    tuple(_BY_NAME[name] for name in names.split())
    for names in (
        "Get-Printer-Attributes Create-Job Cancel-Job Get-Jobs",
        "Validate-Job Create-Job Send-Document Get-Job-Attributes",
    )
)
# fmt: off
_TOKENS = (
    b"all", b"not-completed", b"none", b"job-uri", b"job-state", b"media-col-database", b"sides",
    b"two-sided-long-edge", b"iso_a4_210x297mm", b"compression", b"gzip", b"application/pdf",
    b"application/octet-stream", b"image/pwg-raster", b"image/jpeg", b"%PDF-1.7", b"RaS2",
    b"ipps://", b"/jobs/1", b"/printers/", b"\r\nExpect: 100-continue", _JOB_GROUP, _END, _SIZE,
    _attribute(_COLLECTION, "a"), _attribute(_END_OF_COLLECTION, ""), _attribute(_MEMBER, "", b"a"),
    _attribute(_INTEGER, "limit", 1), _attribute(_BOOLEAN, "ipp-attribute-fidelity", b"\1"),
    _attribute(_DATE, "job-hold-until-time", b"\x07\xe4\1\2\3\4\5\0+\0\0"),
)
# fmt: on


def _status_name(code: bytes) -> State:
    prefix = _STATUSES[code[0]][0] if code[0] in _STATUSES else "status"
    return _STATUS_NAMES.get(code) or f"{prefix} 0x{code.hex()}"


class IppDialogue(HttpDialogue):
    def _label(self, request: bytes) -> str:
        start, _ = first_content(request, head_length(request))
        operation = int.from_bytes(request[start + 2 : start + 4])
        return _OPERATION_NAMES.get(operation) or super()._label(request)

    def _on_reply(self, reply: Whole) -> State | None:
        if not (code := super()._on_reply(reply)):
            return None
        if code != "200" or len(reply.body) < _HEADER_BYTES or not CARRIES_IPP.search(reply.head):
            return _HTTP + code
        self._learn(reply.body, _ISSUED)
        return _status_name(reply.body[2:4])


class Ipp(Http):
    name = "ipp"
    usual_ports = (631, 8631)
    unavailable_states = "HTTP 50[0234]|server-error.*"
    is_text = False
    seeds = _SEEDS
    sample_requests = _SAMPLES
    tokens = _TOKENS

    def new_dialogue(self) -> Dialogue:
        return IppDialogue(self.login)

    def _mark_body(self, marks: Marks, request: bytes, start: int) -> None:
        super()._mark_body(marks, request, start)
        first, end = first_content(request, start)
        position = first + _HEADER_BYTES
        for _ in range(_MAX_MARKED_ATTRIBUTES):
            if position >= end or request[position] == _END_TAG:
                return
            if request[position] < _FIRST_VALUE_TAG:  # begins a group
                position += 1
            else:
                position = _mark_attribute(marks, request, position, end)

    def margins(self, request: bytes) -> tuple[int, int]:
        # Leave the head to the HTTP protocol's fuzzing. The operation's code comes just after it.
        start, end = first_content(request, head_length(request))
        if end - start <= _HEADER_BYTES:
            return super().margins(request)
        name = start + _HEADER_BYTES
        ending = super().margins(request)[1] or int(request[-1] == _END_TAG)
        return name, min(ending, len(request) - name)

    def accepts(self, state: State) -> bool:
        if state.startswith(_HTTP):
            return super().accepts(state.removeprefix(_HTTP))
        return state.startswith("successful")

    def recognises_request(self, request: bytes) -> bool:
        return bool(REQUEST_LINE.match(request) and CARRIES_IPP.search(request))


def _mark_attribute(marks: Marks, request: bytes, start: int, end: int) -> int:
    """Mark a tag's name and value, and return where they end."""
    position = start + 1
    for _ in ("name", "value"):
        first = position + 2
        last = first + int.from_bytes(request[position:first])
        if last > end:
            return end
        marks.length(position, first, Form.BIG, covers=(first, last))
        position = last
    for name, pattern in _ISSUED.items():
        if value := pattern.match(request, start):
            marks.reference(name, *value.span(1))
    return position


PROTOCOL = Ipp()
