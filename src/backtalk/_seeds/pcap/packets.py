"""From frames to TCP segments and UDP datagrams, with IP fragments put together."""

import struct
from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator
from ipaddress import ip_address
from itertools import count
from typing import NamedTuple

from dpkt import arp, ethernet, ip, ip6, sll, sll2, tcp, udp

from backtalk._model.settings.target import Transport
from backtalk._seeds.pcap.containers import CapturedFrame, header_of

_MAX_PENDING = 128
_MAX_DATAGRAM_BYTES = 1 << 16
_LIFETIME_S = 60
_ARRIVED = b"\1"

_ETHERNET, _COOKED, _COOKED_2 = 1, 113, 276
# Before the IP header, whose first byte tells its version: BSD's loopbacks, and raw IP's numbers.
_PLAIN_HEADER_BYTES = {0: 4, 108: 4, 12: 0, 14: 0, 101: 0, 228: 0, 229: 0}
_VLAN_TYPES = ethernet.ETH_TYPE_8021Q, ethernet.ETH_TYPE_8021AD, ethernet.ETH_TYPE_QINQ1
_MAX_NESTED_HEADERS = 8
_IP6_OPTIONS = ip.IP_PROTO_HOPOPTS, ip.IP_PROTO_ROUTING, ip.IP_PROTO_DSTOPTS
_TRANSPORTS = {ip.IP_PROTO_TCP: Transport.TCP, ip.IP_PROTO_UDP: Transport.UDP}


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
        if not payload.offset and not payload.has_more:
            yield payload
            return
        if payload.offset + len(payload.data) > _MAX_DATAGRAM_BYTES:
            return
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
        for key in list(self._pending):
            yield from self._give_up(key)

    def _give_up(self, key: object) -> Iterator[IpPayload]:
        if not (datagram := self._pending.pop(key)).is_repeat:
            yield datagram.payload()


class Endpoint(NamedTuple):
    address: bytes
    port: int

    def __str__(self) -> str:
        host = ip_address(self.address)
        return f"[{host}]:{self.port}" if host.version == 6 else f"{host}:{self.port}"


class Packet(NamedTuple):
    time_s: float
    transport: Transport
    source: Endpoint
    destination: Endpoint
    data: bytes
    missing: int
    """How many more bytes it had on the wire."""
    ip_id: int
    vantage: int
    """Where it was captured. This differs when one packet is seen on several interfaces."""
    seq: int = 0
    ack: int = 0
    flags: int = 0

    @property
    def ends(self) -> tuple[Endpoint, Endpoint]:
        """The two endpoints, sorted, so that both directions give the same pair."""
        one, other = self.source, self.destination
        return (one, other) if one < other else (other, one)


class Decoder:
    """Decodes frames, and counts those that it cannot read, to warn the user of them."""

    def __init__(self) -> None:
        self.unknown_links = Counter[int]()
        self.cut_in_headers = 0
        self.headless_datagrams = 0
        self._sightings = count()

    def packets(self, frames: Iterable[CapturedFrame]) -> Iterator[Packet]:
        fragments = Fragments()
        for frame in frames:
            try:
                if payload := self._ip_payload(frame):
                    for whole in fragments.add(payload):
                        yield from self._packet(whole)
            except struct.error:
                self.cut_in_headers += len(frame.data) < frame.wire_length
        for rest in fragments.unfinished():
            yield from self._packet(rest)

    def _ip_payload(self, frame: CapturedFrame) -> IpPayload | None:
        if frame.link_type in _PLAIN_HEADER_BYTES:
            data = frame.data[_PLAIN_HEADER_BYTES[frame.link_type] :]
        elif frame.link_type in (_ETHERNET, _COOKED, _COOKED_2):
            data = _after_link_header(frame)
        else:
            self.unknown_links[frame.link_type] += 1
            return None
        if not data or data[0] >> 4 not in (4, 6):
            return None
        vantage = hash((frame.interface, frame.data[: -len(data)]))
        # This header does not name the interface, so a bridge and its port look the same.
        if frame.link_type == _COOKED and header_of(sll.SLL, frame.data).hrd == arp.ARP_HRD_ETH:
            vantage = hash((next(self._sightings), vantage))
        return (_ipv4 if data[0] >> 4 == 4 else _ipv6)(data, frame, vantage)

    def _packet(self, payload: IpPayload) -> Iterator[Packet]:
        if payload.offset:
            self.headless_datagrams += payload.protocol == ip.IP_PROTO_UDP
            return
        try:
            protocol, body = _after_options(payload.protocol, payload.data)
            if protocol not in _TRANSPORTS:
                return
            header = header_of(tcp.TCP if protocol == ip.IP_PROTO_TCP else udp.UDP, body)
        except struct.error:
            self.cut_in_headers += bool(payload.missing)
            return
        numbers: tuple[int, ...] = ()
        start, length = header.__hdr_len__, len(body) + payload.missing
        if protocol == ip.IP_PROTO_TCP:
            start, numbers = header.off * 4, (header.seq, header.ack, header.flags)
        elif header.ulen:
            length = header.ulen
        if header.__hdr_len__ <= start <= length:
            data = body[start:length]
            yield Packet(
                payload.time_s,
                _TRANSPORTS[protocol],
                Endpoint(payload.source, header.sport),
                Endpoint(payload.destination, header.dport),
                data,
                length - start - len(data),
                payload.id,
                payload.vantage,
                *numbers,
            )


def _after_link_header(frame: CapturedFrame) -> bytes:
    """The bytes after the link header. Empty unless they are IP."""
    if frame.link_type == _ETHERNET:
        header = header_of(ethernet.Ethernet, frame.data)
        kind = header.type
    else:
        header = header_of(sll.SLL if frame.link_type == _COOKED else sll2.SLL2, frame.data)
        kind = header.ethtype
    for _ in range(_MAX_NESTED_HEADERS):
        if kind not in _VLAN_TYPES:
            break
        header = header_of(ethernet.VLANtag8021Q, header.data)
        kind = header.type
    return header.data if kind in (ethernet.ETH_TYPE_IP, ethernet.ETH_TYPE_IP6) else b""


def _body(data: bytes, start: int, declared_end: int, frame: CapturedFrame) -> tuple[bytes, int]:
    """The body without padding, and its missing bytes. Segmentation offload declares no end."""
    end = declared_end or len(data) + frame.wire_length - len(frame.data)
    body = data[start:end]
    return body, max(0, end - start - len(body))


def _ipv4(data: bytes, frame: CapturedFrame, vantage: int) -> IpPayload | None:
    header = header_of(ip.IP, data)
    if header.p not in _TRANSPORTS or header.hl * 4 < header.__hdr_len__:
        return None
    body, missing = _body(data, header.hl * 4, header.len, frame)
    return IpPayload(
        *(frame.time_s, vantage + header.ttl, header.src, header.dst, header.p, body, missing),
        *(header.id, header.offset * 8, bool(header.mf)),
    )


def _ipv6(data: bytes, frame: CapturedFrame, vantage: int) -> IpPayload:
    header = header_of(ip6.IP6, data)
    start = header.__hdr_len__
    body, missing = _body(data, start, header.plen and start + header.plen, frame)
    protocol, body = _after_options(header.nxt, body)
    place = 0, 0, False
    if protocol == ip.IP_PROTO_FRAGMENT:
        fragment = header_of(ip6.IP6FragmentHeader, body)
        protocol, body = fragment.nxt, fragment.data
        place = fragment.id, fragment.frag_off * 8, bool(fragment.m_flag)
    return IpPayload(
        frame.time_s, vantage + header.hlim, header.src, header.dst, protocol, body, missing, *place
    )


def _after_options(protocol: int, body: bytes) -> tuple[int, bytes]:
    for _ in range(_MAX_NESTED_HEADERS):
        if protocol not in _IP6_OPTIONS:
            break
        header = header_of(ip6.IP6OptsHeader, body)
        protocol, body = header.nxt, body[(header.len + 1) * 8 :]
    return protocol, body
