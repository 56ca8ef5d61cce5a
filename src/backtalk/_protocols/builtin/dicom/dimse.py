"""What DICOM's P-DATA-TF carries: commands (PS3.7) and data sets (PS3.5), in fragments."""

from functools import partial
from typing import NamedTuple

from backtalk._model.case import Form
from backtalk._protocols.wire.binary import Cursor
from backtalk._protocols.wire.packets import Stateful

DATA_SET = "data set"
_IS_COMMAND, _IS_LAST = 1, 2
_MAX_COMMAND_BYTES = 4096
_FIELD, _DATA_SET_TYPE, _STATUS = 0x100, 0x800, 0x900
_IS_RESPONSE, _NO_DATA_SET = 0x8000, 0x101
# fmt: off
_COMMANDS = {
    0x001: "C-STORE", 0x010: "C-GET", 0x020: "C-FIND", 0x021: "C-MOVE", 0x030: "C-ECHO",
    0x100: "N-EVENT-REPORT", 0x110: "N-GET", 0x120: "N-SET", 0x130: "N-ACTION",
    0x140: "N-CREATE", 0x150: "N-DELETE", 0xFFF: "C-CANCEL",
}
_LONG_REPRESENTATIONS = frozenset({
    b"OB", b"OD", b"OF", b"OL", b"OV", b"OW", b"SQ", b"SV", b"UC", b"UN", b"UR", b"UT", b"UV",
})
# fmt: on
_DEFINED_FAILURES = frozenset({*range(0x105, 0x125), *range(0x210, 0x214)})
_ITEM = b"\xfe\xff\0\xe0"
_UNDEFINED_LENGTH = b"\xff" * 4
_MAX_DEPTH = 16


class Part(NamedTuple):
    """A whole command or data set."""

    name: str
    status: str = ""
    ends_message: bool = True

    @property
    def asks(self) -> bool:
        return self.name.endswith("-RQ") and self.name != "C-CANCEL-RQ"


class Assembler(Stateful):
    def __init__(self) -> None:
        self._command = b""

    def parts(self, fragments: Cursor) -> list[Part]:
        """The commands and data sets that the body of this P-DATA-TF completes."""
        parts = []
        while fragments:
            fragment = fragments.vector(4)
            flags = fragment.number(2)
            if flags & _IS_COMMAND:
                self._command += fragment.peek(_MAX_COMMAND_BYTES - len(self._command))
                if flags & _IS_LAST:
                    parts.append(_read_command(self._command))
                    self._command = b""
            elif flags & _IS_LAST:
                parts.append(Part(DATA_SET))
        return parts


def first_part_name(fragments: Cursor) -> str:
    fragment = fragments.vector(4)
    return _read_command(fragment.rest()).name if fragment.number(2) & _IS_COMMAND else DATA_SET


def _read_command(command: bytes) -> Part:
    elements, numbers = Cursor(command), {}
    while elements:
        group, element = elements.number(2, Form.LITTLE), elements.number(2, Form.LITTLE)
        value = elements.vector(4, Form.LITTLE)
        if not group and len(value) == 2:
            numbers[element] = value.number(2, Form.LITTLE)
    field = numbers.get(_FIELD, 0)
    if not (name := _COMMANDS.get(field & ~_IS_RESPONSE)):
        return Part("P-DATA-TF")
    ends_message = numbers.get(_DATA_SET_TYPE, _NO_DATA_SET) == _NO_DATA_SET
    if field & _IS_RESPONSE:
        return Part(f"{name}-RSP", _status_name(numbers.get(_STATUS, -1)), ends_message)
    return Part(f"{name}-RQ", "", ends_message)


def _status_name(status: int) -> str:
    """The classes of PS3.7, annex C. The low digits of some are each server's own choice."""
    if status == 0:
        return "success"
    if status in (0xFF00, 0xFF01):
        return "pending"
    if status == 0xFE00:
        return "cancel"
    if status in (0x001, 0x107, 0x116) or status >> 12 == 0xB:
        return "warning"
    if status in _DEFINED_FAILURES:
        return f"failure {status:04X}"
    if status >> 12 == 0xA:
        return f"failure {status >> 8:X}xx"
    return "failure Cxxx" if status >> 12 == 0xC else "failure"


def mark_fragments(fragments: Cursor) -> None:
    while fragments:
        fragment = fragments.vector(4)
        if fragment.number(2) & _IS_COMMAND and fragment.peek(8) == b"\0\0\0\0\4\0\0\0":
            fragment.skip(12)
            after = fragment.position
            fragment.length_of(fragment, after - 4, after, Form.LITTLE)
        # The transfer syntax was agreed in another request, so take the one that reads well.
        for explicit in (False, True):
            mark_elements = partial(_mark_elements, explicit=explicit)
            if fragment.fits(mark_elements):
                mark_elements(fragment)
                break


def _mark_elements(elements: Cursor, explicit: bool, depth: int = 0) -> None:
    while elements:
        tag, width = elements.take(4), 4
        if explicit and not tag.startswith(_ITEM[:2]):
            if elements.take(2) in _LONG_REPRESENTATIONS:
                elements.skip(2)
            else:
                width = 2
        if width == 4 and elements.peek(4) == _UNDEFINED_LENGTH:
            elements.skip(4)
            continue
        value = elements.vector(width, Form.LITTLE)
        if depth < _MAX_DEPTH and _ITEM in (tag, value.peek(4)):
            # Ignore errors inside an item, because it may also hold compressed pixels.
            _mark_elements(value.apart(), explicit, depth + 1)
