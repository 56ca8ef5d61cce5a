"""Putting IP fragments together."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import NamedTuple

from backtalk._seeds.pcap.links import MALFORMED, Unread

_MAX_PENDING = 128
_MAX_DATAGRAM_BYTES = 1 << 16
_LIFETIME_S = 60
_ARRIVED = b"\1"


class IpPayload(NamedTuple):
    time_s: float
    vantage: int
    source: bytes
    destination: bytes
    protocol: int
    data: bytes
    missing: int
    id: int
    offset: int
    has_more: bool


class _Datagram:
    def __init__(self, first_seen: IpPayload, is_repeat: bool) -> None:
        self.first_seen = first_seen
        self.is_repeat = is_repeat
        """A datagram with this id was just completed, so these fragments may be duplicates."""
        self._data, self._arrived = bytearray(), bytearray()
        self._length: int | None = None

    def contradicts(self, fragment: IpPayload) -> bool:
        """Whether the fragment belongs to another datagram that reuses this id."""
        start, end = fragment.offset, fragment.offset + len(fragment.data)
        if abs(fragment.time_s - self.first_seen.time_s) > _LIFETIME_S:
            return True
        is_filled = self._arrived.count(_ARRIVED, start, end) == end - start
        return self.is_repeat and is_filled and self._data[start:end] != fragment.data

    def add(self, fragment: IpPayload) -> None:
        start, end = fragment.offset, fragment.offset + len(fragment.data)
        growth = bytes(max(0, end - len(self._data)))
        self._data += growth
        self._arrived += growth
        if self._arrived.find(0, start, end) >= 0:
            self._data[start:end] = fragment.data
            self._arrived[start:end] = _ARRIVED * (end - start)
        if not fragment.has_more:
            self._length = end + fragment.missing

    @property
    def _whole_bytes(self) -> int:
        hole = self._arrived.find(0)
        return len(self._arrived) if hole < 0 else hole

    @property
    def is_complete(self) -> bool:
        return self._length is not None and self._whole_bytes >= self._length

    def payload(self) -> IpPayload:
        """The data up to the first hole. Its offset is not 0 if the first fragment is missing."""
        data = bytes(self._data[: self._whole_bytes][: self._length])
        missing = (self._length or len(self._data) + 1) - len(data)
        return self.first_seen._replace(data=data, missing=missing, offset=int(not data))


class Fragments:
    def __init__(self) -> None:
        self._pending = OrderedDict[object, _Datagram]()
        self._completed = OrderedDict[object, None]()

    def add(self, payload: IpPayload) -> Iterator[IpPayload]:
        """Yield the datagram that this completes, and any that are given up as incomplete."""
        if payload.offset + len(payload.data) > _MAX_DATAGRAM_BYTES:
            raise Unread(MALFORMED)
        key = payload.source, payload.destination, payload.protocol, payload.id
        if key in self._pending and self._pending[key].contradicts(payload):
            yield from self._give_up(key)
        if key not in self._pending:
            self._pending[key] = _Datagram(payload, key in self._completed)
        self._pending[key].add(payload)
        if self._pending[key].is_complete:
            yield self._pending.pop(key).payload()
            self._completed[key] = None
        if len(self._pending) > _MAX_PENDING:
            yield from self._give_up(next(iter(self._pending)))
        if len(self._completed) > _MAX_PENDING:
            self._completed.popitem(last=False)

    def unfinished(self) -> Iterator[IpPayload]:
        while self._pending:
            yield from self._give_up(next(iter(self._pending)))

    def _give_up(self, key: object) -> Iterator[IpPayload]:
        if not (datagram := self._pending.pop(key)).is_repeat:
            yield datagram.payload()
