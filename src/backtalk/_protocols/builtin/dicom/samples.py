"""DICOM requests: associations, and each DIMSE command that a client sends."""

from struct import pack

from backtalk._protocols.wire.binary import vector

_IMPLICIT, _EXPLICIT = b"1.2.840.10008.1.2", b"1.2.840.10008.1.2.1"
_VERIFICATION = b"1.2.840.10008.1.1"
_STORAGE = b"1.2.840.10008.5.1.4.1.1.7"  # of secondary captures
_FIND, _MOVE, _GET = (b"1.2.840.10008.5.1.4.1.2.2.%d" % number for number in (1, 2, 3))
_PROCEDURE_STEP = b"1.2.840.10008.3.1.2.3.3"
# Under 2.25, anyone may make identifiers.
_IMPLEMENTATION, _STUDY, _SERIES, _INSTANCE = (b"2.25.100%d" % number for number in range(4))
_CONTEXTS = {
    1: (_VERIFICATION, _IMPLICIT),
    3: (_STORAGE, _IMPLICIT),
    5: (_STORAGE, _EXPLICIT),
    7: (_FIND, _IMPLICIT),
    9: (_MOVE, _IMPLICIT),
    11: (_GET, _IMPLICIT),
    13: (_PROCEDURE_STEP, _IMPLICIT),
}
_DATA, _COMMAND, _LAST = 0, 1, 2

_Element = tuple[int, bytes, bytes | int]
"""A tag, a value representation, and a value."""


def _pdu(kind: int, *parts: bytes) -> bytes:
    return bytes([kind, 0]) + vector(4, *parts)


def _item(kind: int, *parts: bytes) -> bytes:
    return bytes([kind, 0]) + vector(2, *parts)


def _associate(*user_items: bytes) -> bytes:
    contexts = (
        _item(0x20, bytes([number, 0, 0, 0]), _item(0x30, service), _item(0x40, syntax))
        for number, (service, syntax) in _CONTEXTS.items()
    )
    return _pdu(
        1,
        b"\0\1\0\0" + b"ANY-SCP".ljust(16) + b"BACKTALK".ljust(16) + bytes(32),
        _item(0x10, b"1.2.840.10008.3.1.1.1"),
        *contexts,
        _item(0x50, _item(0x51, pack(">I", 16384)), _item(0x52, _IMPLEMENTATION), *user_items),
    )


def _encode(*elements: _Element, explicit: bool = False) -> bytes:
    encoded = b""
    for tag, kind, value in sorted(elements):
        if isinstance(value, int):
            value = pack("<H", value)
        value += (b"\0" if kind == b"UI" else b" ") * (len(value) % 2)
        if not explicit:
            length = pack("<I", len(value))
        else:
            length = kind + pack("<2xI" if kind == b"OB" else "<H", len(value))
        encoded += pack("<HH", tag >> 16, tag & 0xFFFF) + length + value
    return encoded


def _fragment(context: int, flags: int, data: bytes) -> bytes:
    return _pdu(4, vector(4, bytes([context, flags]), data))


def _command(context: int, field: int, *elements: _Element, has_data: bool = True) -> bytes:
    body = _encode((0x100, b"US", field), (0x800, b"US", 1 if has_data else 0x101), *elements)
    return _fragment(context, _COMMAND | _LAST, _encode((0, b"UL", pack("<I", len(body)))) + body)


def _request(context: int, field: int, *elements: _Element) -> bytes:
    return _command(context, field, (2, b"UI", _CONTEXTS[context][0]), _ID, _PRIORITY, *elements)


_ID, _PRIORITY, _ANSWERED_ID = (0x110, b"US", 1), (0x700, b"US", 0), (0x120, b"US", 1)
_AFFECTED = (0x1000, b"UI", _INSTANCE)
_REQUESTED = ((3, b"UI", _PROCEDURE_STEP), _ID, (0x1001, b"UI", _INSTANCE))
_IMAGE: tuple[_Element, ...] = (
    (0x0008_0016, b"UI", _STORAGE),
    (0x0008_0018, b"UI", _INSTANCE),
    (0x0008_0060, b"CS", b"OT"),
    (0x0010_0010, b"PN", b"Test^Patient"),
    (0x0010_0020, b"LO", b"1"),
    (0x0020_000D, b"UI", _STUDY),
    (0x0020_000E, b"UI", _SERIES),
    (0x0028_0004, b"CS", b"MONOCHROME2"),
    (0x0028_0010, b"US", 2),
    (0x0028_0011, b"US", 2),
    (0x0028_0100, b"US", 8),
    (0x7FE0_0010, b"OB", b"\0\x55\xaa\xff"),
)
_QUERY = _encode((0x0008_0052, b"CS", b"STUDY"), (0x0020_000D, b"UI", _STUDY))

_ASSOCIATE = _associate(_item(0x55, b"BACKTALK"))
_NEGOTIATE = _associate(
    _item(0x53, b"\0\1\0\1"),  # how many operations may be open
    _item(0x54, vector(2, _STORAGE), b"\1\1"),  # both roles
    _item(0x56, vector(2, _FIND), b"\1"),  # relational queries
    _item(0x58, b"\2\0", vector(2, b"user"), vector(2, b"secret")),
)
_RELEASE = _pdu(5, bytes(4))
_ECHO = _command(1, 0x30, (2, b"UI", _VERIFICATION), _ID, has_data=False)
_STORE = (
    *(_request(3, 1, _AFFECTED), _fragment(3, _DATA | _LAST, _encode(*_IMAGE))),
    _request(5, 1, _AFFECTED),
    _fragment(5, _DATA, _encode(*_IMAGE[:5], explicit=True)),
    _fragment(5, _DATA | _LAST, _encode(*_IMAGE[5:], explicit=True)),
)
_SEARCH = (_request(7, 0x20), _fragment(7, _DATA | _LAST, _QUERY))

SEEDS = (
    (_NEGOTIATE, _ECHO, _RELEASE),
    (_ASSOCIATE, *_STORE, _RELEASE),
    (_ASSOCIATE, *_STORE[:2], *_SEARCH, _RELEASE),
)
SAMPLES = (
    *(_ASSOCIATE, _NEGOTIATE, _ECHO, *_STORE, *_SEARCH, _RELEASE, _pdu(7, bytes(4))),
    # A command and its data set in one step, as either is refused without the other
    _request(9, 0x21, (0x600, b"AE", b"BACKTALK")) + _fragment(9, _DATA | _LAST, _QUERY),
    _request(11, 0x10) + _fragment(11, _DATA | _LAST, _QUERY),
    _command(7, 0xFFF, _ANSWERED_ID, has_data=False),
    _command(3, 0x8001, _ANSWERED_ID, (0x900, b"US", 0), has_data=False),
    _command(13, 0x100, (2, b"UI", _PROCEDURE_STEP), _ID, _AFFECTED, (0x1002, b"US", 1)),
    _command(13, 0x110, *_REQUESTED, has_data=False),
    _command(13, 0x120, *_REQUESTED),
    _command(13, 0x130, *_REQUESTED, (0x1008, b"US", 1), has_data=False),
    _command(13, 0x140, (2, b"UI", _PROCEDURE_STEP), _ID, _AFFECTED, has_data=False),
    _command(13, 0x150, *_REQUESTED, has_data=False),
    _fragment(13, _DATA | _LAST, _encode((0x0040_0252, b"CS", b"IN PROGRESS"))),
)
# fmt: off
TOKENS = (
    _IMPLICIT, _EXPLICIT, _EXPLICIT + b".99", _IMPLICIT + b".2", _IMPLICIT + b".4.50",
    _IMPLICIT + b".5", _VERIFICATION, _STORAGE, _FIND, b"PATIENT ", b"SERIES", b"IMAGE ",
    b"ISO_IR 192", b"*", b"?", b"\\", b"^", b"SQ", b"UN", b"OW", b"UT", b"DS", b"AT",
    # A sequence and an item of undefined length, and their ends
    b"\x08\0\x40\x11\xff\xff\xff\xff", b"\xfe\xff\0\xe0\xff\xff\xff\xff",
    b"\xfe\xff\x0d\xe0\0\0\0\0", b"\xfe\xff\xdd\xe0\0\0\0\0",
)
# fmt: on
