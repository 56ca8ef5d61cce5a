"""TCP reassembly: from the segments between two endpoints to who said what, in order."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dpkt.tcp import TH_ACK, TH_FIN, TH_PUSH, TH_RST, TH_SYN

from backtalk._model.recording import Event
from backtalk._seeds.pcap.packets import Endpoint, Packet

_WRAP = 1 << 32
# Sequence numbers further than this from a stream's are not taken for its own.
_NEARBY_BYTES = 1 << 24


class Piece(NamedTuple):
    sender: Endpoint
    data: bytes
    lost: int = 0
    """A piece without data stands for this many bytes that the capture lacks."""
    was_snapped: bool = False
    """The packet is in the capture, but not all of it."""
    time_s: float = 0


class _Placed(NamedTuple):
    offset: int
    arrival: int
    """Its packet's place in the capture."""
    ack: int | None
    piece: Piece


def connections(packets: Sequence[Packet]) -> Iterator[list[Packet]]:
    """Tell apart the connections that used the same ports, one after another."""
    current: list[Packet] = []
    first: dict[Endpoint, Packet] = {}
    has_data = has_ended = False
    for packet in packets:
        if packet.flags & TH_SYN and (has_ended or _is_new(packet, first.get(packet.source))):
            yield current
            current, first, has_data, has_ended = [], {}, False, False
        current.append(packet)
        if packet.flags & TH_SYN or packet.source not in first:
            first[packet.source] = packet
        has_data |= bool(packet.data)
        has_ended |= has_data and bool(packet.flags & (TH_FIN | TH_RST))
    yield current


def _is_new(syn: Packet, earlier: Packet | None) -> bool:
    if earlier is None:
        return False
    if earlier.flags & TH_SYN:
        return earlier.seq != syn.seq
    return not 0 < _distance(syn.seq, earlier.seq) < 1 << 16


def opener(packets: Sequence[Packet]) -> Endpoint | None:
    """The client, if either half of the handshake is there."""
    for packet in packets:
        if packet.flags & TH_SYN:
            return packet.destination if packet.flags & TH_ACK else packet.source
    return None


def leaving(packets: Sequence[Packet], side: Endpoint) -> tuple[float, Event] | None:
    """When and how this side ended the connection, if it did."""
    for packet in packets:
        if packet.source == side and packet.flags & (TH_FIN | TH_RST):
            return packet.time_s, Event.RESET if packet.flags & TH_RST else Event.CLOSE
    return None


def pieces(packets: Sequence[Packet]) -> Iterator[Piece]:
    """A connection's data without retransmissions, ordered by acknowledgement or else arrival."""
    one, other = (_Stream(packets, sender) for sender in packets[0].ends)
    while one.queue and other.queue:
        mine, theirs = one.queue[0], other.queue[0]
        was_heard, had_heard = one.is_acknowledged(theirs.ack), other.is_acknowledged(mine.ack)
        is_first = mine.arrival < theirs.arrival if was_heard == had_heard else was_heard
        yield (one if is_first else other).queue.popleft().piece
    yield from (placed.piece for placed in one.queue or other.queue)


def _distance(start: int, end: int) -> int:
    return (end - start + _WRAP // 2) % _WRAP - _WRAP // 2


class _Stream:
    """One direction. Offsets count from its first byte."""

    def __init__(self, packets: Sequence[Packet], sender: Endpoint) -> None:
        self.queue = deque[_Placed]()
        self._sender, self._end = sender, 0
        # What a reset carries is a reason, not part of the stream.
        numbered = [(n, packet) for n, packet in enumerate(packets) if not packet.flags & TH_RST]
        self._origin = _origin([packet for _, packet in numbered], sender)
        if self._origin is not None:
            self._fill([(n, packet) for n, packet in numbered if packet.source == sender])
            self._note_lost_end(numbered)

    def is_acknowledged(self, ack: int | None) -> bool:
        """Whether this acknowledges some of the next piece."""
        return ack is not None and self.queue[0].offset < self._offset(ack) <= self._end + 1

    def _offset(self, seq: int) -> int:
        return _distance(self._origin or 0, seq)

    def _fill(self, sent: list[tuple[int, Packet]]) -> None:
        spans = [
            (self._offset(_first_seq(packet)), arrival, packet)
            for arrival, packet in sent
            if packet.data or packet.missing
        ]
        snapped = {start + len(packet.data) for start, _, packet in spans if packet.missing}
        for start, arrival, packet, data in _without_overlaps(spans):
            if start > self._end:
                self._add_hole(start, arrival, self._end in snapped)
            ack = packet.ack if packet.flags & TH_ACK else None
            piece = Piece(self._sender, data, time_s=packet.time_s)
            self.queue.append(_Placed(start, arrival, ack, piece))
            self._end = start + len(data)
        for start, arrival, packet in spans:
            if (end := start + len(packet.data) + packet.missing) > self._end:
                self._add_hole(end, arrival, was_snapped=True)

    def _note_lost_end(self, numbered: list[tuple[int, Packet]]) -> None:
        for arrival, packet in numbered:
            is_own = packet.source == self._sender
            if is_own or packet.flags & TH_ACK:
                reached = self._offset(packet.seq if is_own else packet.ack)
                # One more may be a FIN, which takes up a number.
                slack = 0 if is_own and packet.flags & TH_FIN else 1
                if slack < reached - self._end < _NEARBY_BYTES:
                    self._add_hole(reached, arrival, was_snapped=False)

    def _add_hole(self, end: int, arrival: int, was_snapped: bool) -> None:
        hole = Piece(self._sender, b"", end - self._end, was_snapped)
        self.queue.append(_Placed(self._end, arrival, None, hole))
        self._end = end


def _without_overlaps(spans: list[tuple[int, int, Packet]]) -> list[tuple[int, int, Packet, bytes]]:
    """The data sorted by offset. Where segments overlap, the one that arrived first wins."""
    starts: list[int] = []
    ends: list[int] = []
    kept = []
    for offset, arrival, packet in spans:
        start, end = max(offset, 0), offset + len(packet.data)
        if start >= end:
            continue
        # `starts` and `ends` hold the covered ranges, with neighbours merged.
        first, last = bisect_right(ends, start - 1), bisect_right(starts, end)
        position = start
        covered = list(zip(starts[first:last], ends[first:last], strict=True))
        for taken_from, taken_to in (*covered, (end, end)):
            if position < taken_from:
                data = packet.data[position - offset : taken_from - offset]
                kept.append((position, arrival, packet, data))
            position = max(position, taken_to)
        starts[first:last] = [min(start, covered[0][0]) if covered else start]
        ends[first:last] = [position]
    return sorted(kept, key=lambda each: each[0])


def _first_seq(packet: Packet) -> int:
    """A SYN takes up a number before its data, which Fast Open gives it."""
    return packet.seq + bool(packet.flags & TH_SYN)


def _origin(packets: Sequence[Packet], sender: Endpoint) -> int | None:
    """The sequence number of the stream's first byte."""
    syns = [packet for packet in packets if packet.flags & TH_SYN]
    known = [syn.seq + 1 for syn in syns if syn.source == sender]
    known += [syn.ack for syn in syns if syn.source != sender and syn.flags & TH_ACK]
    if known:
        return known[0]
    starts = [
        packet.seq
        for packet in packets
        if packet.source == sender and (packet.data or packet.missing) and not _is_probe(packet)
    ]
    return min(starts, key=lambda seq: _distance(starts[0], seq), default=None)


def _is_probe(packet: Packet) -> bool:
    """A keep-alive may carry one meaningless byte, numbered as the last that was really sent."""
    return packet.data == b"\0" and not packet.flags & TH_PUSH
