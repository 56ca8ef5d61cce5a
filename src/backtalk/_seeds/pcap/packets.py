"""From frames to TCP segments and UDP datagrams, wherever those are nested.

Headers are read with `struct`, as dpkt's classes take several times as long.
"""

import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from ipaddress import ip_address
from itertools import count
from typing import NamedTuple

from dpkt import arp, ip

from backtalk._model.settings.target import Transport
from backtalk._seeds.pcap import links
from backtalk._seeds.pcap.containers import CapturedFrame
from backtalk._seeds.pcap.fragments import Fragments, IpPayload
from backtalk._seeds.pcap.links import MALFORMED, MAX_NESTED_HEADERS, Unread

_IP4, _IP6 = struct.Struct(">BxHHHBBxx4s4s"), struct.Struct(">4xHBB16s16s")
_IP6_FRAGMENT, _OPTION = struct.Struct(">BxHI"), struct.Struct(">BB")
_TCP, _UDP = struct.Struct(">HHIIBB6x"), struct.Struct(">HHHxx")
_OPTIONS = ip.IP_PROTO_HOPOPTS, ip.IP_PROTO_ROUTING, ip.IP_PROTO_DSTOPTS, ip.IP_PROTO_AH
_COOKED_ETHERNET = arp.ARP_HRD_ETH.to_bytes(2)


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

    def __init__(self, own_port: int | None = None) -> None:
        """Datagrams to `own_port` are the server's, even if that is a tunnel's port."""
        self.unread, self.chatter = Counter[str](), Counter[str]()
        self.cut_in_headers = 0
        self.headless_datagrams = 0
        self._tunnel_ports = links.TUNNEL_PORTS - {own_port}
        self._fragments = Fragments()
        self._sightings = count()

    def packets(self, frames: Iterable[CapturedFrame]) -> Iterator[Packet]:
        found: list[Packet] = []
        for frame in frames:
            missing = frame.wire_length - len(frame.data)
            try:
                data = links.in_frame(frame.link_type, frame.data)
                vantage = self._vantage(frame, data)
                self._take(_ip_payload(data, missing, frame.time_s, vantage), found)
            except (Unread, struct.error) as error:
                self._count(error, missing)
            yield from found
            found.clear()
        for rest in self._fragments.unfinished():
            self._open_reassembled(rest, found)
        yield from found

    def _vantage(self, frame: CapturedFrame, ip_packet: bytes) -> int:
        vantage = hash((frame.interface, frame.data[: -len(ip_packet)]))
        # This header does not name the interface, so a bridge and its port look the same.
        if frame.link_type == links.COOKED and frame.data.startswith(_COOKED_ETHERNET, 2):
            return hash((next(self._sightings), vantage))
        return vantage

    def _count(self, error: Unread | struct.error, missing: int) -> None:
        if isinstance(error, Unread):
            (self.chatter if error.is_chatter else self.unread)[error.kind] += 1
        elif missing:
            self.cut_in_headers += 1
        else:
            self.unread[MALFORMED] += 1

    def _take(self, payload: IpPayload, found: list[Packet], depth: int = 0) -> None:
        if payload.offset or payload.has_more:
            for whole in self._fragments.add(payload):
                self._open_reassembled(whole, found, depth)
        else:
            self._open(payload, found, depth)

    def _open_reassembled(self, payload: IpPayload, found: list[Packet], depth: int = 0) -> None:
        if payload.offset:
            self.headless_datagrams += 1
            return
        try:
            self._open(payload, found, depth)
        except (Unread, struct.error) as error:
            self._count(error, payload.missing)

    def _open(self, payload: IpPayload, found: list[Packet], depth: int) -> None:
        protocol, body = _after_options(payload.protocol, payload.data)
        if protocol == ip.IP_PROTO_TCP:
            found.append(_segment(payload, body))
            return
        if protocol == ip.IP_PROTO_UDP:
            packet = _datagram(payload, body)
            port = packet.destination.port
            inner = links.in_udp_tunnel(port, packet.data) if port in self._tunnel_ports else None
            if inner is None:
                found.append(packet)
                return
        else:
            inner = links.in_ip_tunnel(protocol, body)
        if depth == MAX_NESTED_HEADERS:
            raise Unread(MALFORMED)
        vantage = hash((payload.vantage, payload.source, payload.destination))
        self._take(_ip_payload(inner, payload.missing, payload.time_s, vantage), found, depth + 1)


def _segment(payload: IpPayload, body: bytes) -> Packet:
    source, destination, seq, ack, words, flags = _TCP.unpack_from(body)
    start, length = (words >> 4) * 4, len(body) + payload.missing
    if not _TCP.size <= start <= length:
        raise Unread(MALFORMED)
    data = body[start:]
    return Packet(
        payload.time_s,
        Transport.TCP,
        Endpoint(payload.source, source),
        Endpoint(payload.destination, destination),
        data,
        length - start - len(data),
        payload.id,
        payload.vantage,
        seq,
        ack,
        flags,
    )


def _datagram(payload: IpPayload, body: bytes) -> Packet:
    source, destination, length = _UDP.unpack_from(body)
    length = length or len(body) + payload.missing
    if length < _UDP.size:
        raise Unread(MALFORMED)
    data = body[_UDP.size : length]
    return Packet(
        payload.time_s,
        Transport.UDP,
        Endpoint(payload.source, source),
        Endpoint(payload.destination, destination),
        data,
        length - _UDP.size - len(data),
        payload.id,
        payload.vantage,
    )


def _ip_payload(data: bytes, missing: int, time_s: float, vantage: int) -> IpPayload:
    """`missing` is how many more bytes the packet had on the wire."""
    if data and data[0] >> 4 == 6:
        return _ipv6(data, missing, time_s, vantage)
    first, end, id, place, ttl, protocol, source, destination = _IP4.unpack_from(data)
    start = (first & 15) * 4
    if first >> 4 != 4 or start < _IP4.size:
        raise Unread(MALFORMED)
    body, missing = _body(data, start, end, missing)
    offset, has_more = (place & ip.IP_OFFMASK) * 8, bool(place & ip.IP_MF)
    return IpPayload(
        time_s, vantage + ttl, source, destination, protocol, body, missing, id, offset, has_more
    )


def _ipv6(data: bytes, missing: int, time_s: float, vantage: int) -> IpPayload:
    length, protocol, hops, source, destination = _IP6.unpack_from(data)
    body, missing = _body(data, _IP6.size, length and _IP6.size + length, missing)
    protocol, body = _after_options(protocol, body)
    id = place = 0
    if protocol == ip.IP_PROTO_FRAGMENT:
        protocol, place, id = _IP6_FRAGMENT.unpack_from(body)
        body = body[_IP6_FRAGMENT.size :]
    offset, has_more = place & ~7, bool(place & 1)
    return IpPayload(
        time_s, vantage + hops, source, destination, protocol, body, missing, id, offset, has_more
    )


def _body(data: bytes, start: int, declared_end: int, missing: int) -> tuple[bytes, int]:
    """The body without padding, and its missing bytes. Segmentation offload declares no end."""
    end = declared_end or len(data) + missing
    body = data[start:end]
    return body, max(0, end - start - len(body))


def _after_options(protocol: int, body: bytes) -> tuple[int, bytes]:
    for _ in range(MAX_NESTED_HEADERS):
        if protocol not in _OPTIONS:
            break
        following, length = _OPTION.unpack_from(body)
        size = (length + 2) * 4 if protocol == ip.IP_PROTO_AH else (length + 1) * 8
        protocol, body = following, body[size:]
    return protocol, body
