"""The layout of a DNS message (RFC 1035). Compression pointers are never followed."""

from collections.abc import Iterator
from typing import NamedTuple

from backtalk._model.case import Form
from backtalk._protocols.wire.binary import number_at
from backtalk._protocols.wire.marks import Marks

HEADER_BYTES = 12
# fmt: off
TYPES = {
    "A": 1, "NS": 2, "CNAME": 5, "SOA": 6, "PTR": 12, "HINFO": 13, "MX": 15, "TXT": 16, "AAAA": 28,
    "LOC": 29, "SRV": 33, "NAPTR": 35, "DNAME": 39, "OPT": 41, "DS": 43, "RRSIG": 46, "NSEC": 47,
    "DNSKEY": 48, "HTTPS": 65, "TKEY": 249, "TSIG": 250, "IXFR": 251, "AXFR": 252, "ANY": 255,
    "CAA": 257,
}
# For each type, how many bytes precede the names in its data, and how many names there are.
_NAMES_IN_DATA = {
    TYPES[name]: layout
    for name, layout in {
        "NS": (0, 1), "CNAME": (0, 1), "SOA": (0, 2), "PTR": (0, 1), "MX": (2, 1), "SRV": (6, 1),
        "DNAME": (0, 1), "TKEY": (0, 1), "TSIG": (0, 1),
    }.items()
}
# fmt: on
_MAX_LABEL_BYTES, _POINTER = 63, 0xC0


class ResourceRecord(NamedTuple):
    """A question or a resource record, by its offsets."""

    type: int
    start: int
    name_end: int
    end: int

    @property
    def is_question(self) -> bool:
        return self.end == self.name_end + 4


class Layout(NamedTuple):
    records: list[ResourceRecord]
    """Those that are whole."""
    end: int | None
    """None if the header promises more."""


def read_layout(data: bytes, start: int = 0) -> Layout:
    records: list[ResourceRecord] = []
    position = start + HEADER_BYTES
    if position > len(data):
        return Layout(records, None)
    questions, *others = (number_at(data, start + offset) for offset in (4, 6, 8, 10))
    for index in range(questions + sum(others)):
        name_end = _name_end(data, position)
        end = name_end + (4 if index < questions else 10 + number_at(data, name_end + 8))
        if end > len(data):
            return Layout(records, None)
        records.append(ResourceRecord(number_at(data, name_end), position, name_end, end))
        position = end
    return Layout(records, position)


def _name_end(data: bytes, position: int) -> int:
    """For a broken name, the end of the data."""
    while position < len(data):
        size = data[position]
        if size == 0 or size >= _POINTER:
            return position + (2 if size else 1)
        if size > _MAX_LABEL_BYTES:
            break
        position += 1 + size
    return len(data)


def mark_lengths(marks: Marks, data: bytes, start: int) -> None:
    for record in read_layout(data, start).records:
        _mark_name(marks, data, record.start, record.name_end)
        if record.is_question:
            continue
        position = record.name_end + 10
        marks.length(position - 2, position, Form.BIG, (position, record.end))
        if record.type == TYPES["OPT"]:
            for first, last in _items(data, position, record.end, skipped=2, width=2):
                marks.length(first - 2, first, Form.BIG, (first, last))
        elif record.type in (TYPES["TXT"], TYPES["HINFO"]):
            for first, last in _items(data, position, record.end, skipped=0, width=1):
                marks.length(first - 1, first, Form.BIG, (first, last))
        elif record.type in _NAMES_IN_DATA:
            offset, count = _NAMES_IN_DATA[record.type]
            position += offset
            for _ in range(count):
                position = _mark_name(marks, data, position, record.end)


def _mark_name(marks: Marks, data: bytes, position: int, limit: int) -> int:
    for first, last in _items(data, position, limit, skipped=0, width=1):
        if not 0 < last - first <= _MAX_LABEL_BYTES:
            break
        marks.length(first - 1, first, Form.BIG, (first, last))
        position = last
    return position + (2 if number_at(data, position, 1) else 1)


def _items(
    data: bytes, position: int, limit: int, skipped: int, width: int
) -> Iterator[tuple[int, int]]:
    """The contents of items that each begin with some other bytes and then their length."""
    while (first := position + skipped + width) <= limit:
        position = first + number_at(data, first - width, width)
        if position <= limit:
            yield first, position
