"""IPP's operations, with seeds, a sample of each operation, and tokens."""

import struct

from backtalk._protocols.builtin.http import chunked
from backtalk._protocols.wire.http_like import compose

_OPERATION_GROUP, _JOB_GROUP, _END, _PRINTER_GROUP, _SUBSCRIPTION_GROUP = (
    bytes([tag]) for tag in (1, 2, 3, 4, 6)
)
_INTEGER, _BOOLEAN, _ENUM, _DATE, _RESOLUTION, _RANGE = 0x21, 0x22, 0x23, 0x31, 0x32, 0x33
_COLLECTION, _TEXT_IN_LANGUAGE, _END_OF_COLLECTION, _MEMBER = 0x34, 0x35, 0x37, 0x4A
_TEXT, _NAME, _KEYWORD, _URI, _CHARSET, _LANGUAGE, _MEDIA = 0x41, 0x42, 0x44, 0x45, 0x47, 0x48, 0x49


def _attribute(tag: int, name: str, value: bytes | int = b"") -> bytes:
    """Without a name, it is a further value of the one before."""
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
OPERATION_NAMES = {code: name for code, (name, _) in _OPERATIONS.items()}


def _request(code: int, name: str, attributes: bytes) -> bytes:
    body = struct.pack(">BBHI", 2, 0, code, 1) + _COMMON + _USER + attributes + _END
    framing = f"Content-Length: {len(body)}"
    if name in ("Print-Job", "Send-Document"):
        framing, body = "Transfer-Encoding: chunked", chunked(body, b"A page of text\n")
    headers = ("Host: localhost", "Content-Type: application/ipp", framing)
    return compose("POST /ipp/print HTTP/1.1", *headers, body=body)


_BY_NAME = {name: _request(code, name, rest) for code, (name, rest) in _OPERATIONS.items()}
SAMPLES = tuple(_BY_NAME.values())
SEEDS = tuple(
    tuple(_BY_NAME[name] for name in names.split())
    for names in (
        "Get-Printer-Attributes Create-Job Cancel-Job Get-Jobs",
        "Validate-Job Create-Job Send-Document Get-Job-Attributes",
    )
)
# fmt: off
TOKENS = (
    b"all", b"not-completed", b"none", b"job-uri", b"job-state", b"media-col-database", b"sides",
    b"two-sided-long-edge", b"iso_a4_210x297mm", b"compression", b"gzip", b"application/pdf",
    b"application/octet-stream", b"image/pwg-raster", b"image/jpeg", b"%PDF-1.7", b"RaS2",
    b"ipps://", b"/jobs/1", b"/printers/", b"\r\nExpect: 100-continue", _JOB_GROUP, _END, _SIZE,
    _attribute(_COLLECTION, "a"), _attribute(_END_OF_COLLECTION, ""), _attribute(_MEMBER, "", b"a"),
    _attribute(_INTEGER, "limit", 1), _attribute(_BOOLEAN, "ipp-attribute-fidelity", b"\1"),
    _attribute(_DATE, "job-hold-until-time", b"\x07\xe4\1\2\3\4\5\0+\0\0"),
)
# fmt: on
