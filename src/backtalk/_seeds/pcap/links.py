"""Taking off what lies in front of an IP header: link layers, tags and tunnels.

Each function raises `Unread` for anything but IP, and `struct.error` if its header is cut.
"""

import struct

from dpkt import ethernet, ip

COOKED = 113
_ETHERNET, _COOKED_2 = 1, 276
# Before the IP header, whose first byte tells its version: BSD's loopbacks, and raw IP's numbers.
_PLAIN_HEADER_BYTES = {0: 4, 108: 4, 12: 0, 14: 0, 101: 0, 228: 0, 229: 0}

MAX_NESTED_HEADERS = 8
_IP_TYPES = ethernet.ETH_TYPE_IP, ethernet.ETH_TYPE_IP6
_VLAN_TYPES = ethernet.ETH_TYPE_8021Q, ethernet.ETH_TYPE_8021AD, ethernet.ETH_TYPE_QINQ1
_MPLS_TYPES = ethernet.ETH_TYPE_MPLS, ethernet.ETH_TYPE_MPLS_MCAST
_BRIDGED, _PPP, _ERSPAN_2, _ERSPAN_3 = 0x6558, 0x880B, 0x88BE, 0x22EB
_LONGEST_802_3_BYTES = 1500
_CHATTER_TYPES = {0x0806: "ARP", 0x8809: "LACP", 0x8863: "PPPoE discovery", 0x88CC: "LLDP"}
_PPP_IP, _PPP_FIRST_CONTROL = (0x21, 0x57), 0x8000

_GRE_CHECKSUM, _GRE_KEY, _GRE_SEQUENCE, _GRE_ACK = 0x8000, 0x2000, 0x1000, 0x80
_MPLS_IN_IP = 137
_VXLAN_PORTS, _GENEVE_PORT, _MPLS_PORT = (4789, 8472), 6081, 6635
_VXLAN_HAS_ID = 0x08
TUNNEL_PORTS = frozenset({*_VXLAN_PORTS, _GENEVE_PORT, _MPLS_PORT})
_CHATTER_PROTOCOLS = {1: "ICMP", 2: "IGMP", 58: "ICMP", 89: "OSPF", 112: "VRRP"}
_OTHER_PROTOCOLS = {50: "IPsec", 132: "SCTP"}

MALFORMED = "a malformed header"

_SHORT, _TWO_SHORTS, _LONG = struct.Struct(">H"), struct.Struct(">HH"), struct.Struct(">I")


class Unread(Exception):
    """A packet that is not read. Chatter is a network's own, and never holds a conversation."""

    def __init__(self, kind: str, is_chatter: bool = False) -> None:
        self.kind, self.is_chatter = kind, is_chatter


def in_frame(link_type: int, data: bytes) -> bytes:
    if link_type == _ETHERNET:
        return _of_type(_SHORT.unpack_from(data, 12)[0], data[14:])
    if link_type in _PLAIN_HEADER_BYTES:
        return data[_PLAIN_HEADER_BYTES[link_type] :]
    if link_type == COOKED:
        return _of_type(_SHORT.unpack_from(data, 14)[0], data[16:])
    if link_type == _COOKED_2:
        return _of_type(_SHORT.unpack_from(data)[0], data[20:])
    raise Unread(f"link type {link_type}")


def in_ip_tunnel(protocol: int, data: bytes) -> bytes:
    """The packet in the body of an IP packet that is neither TCP nor UDP."""
    if protocol in (ip.IP_PROTO_IPIP, ip.IP_PROTO_IP6):
        return data
    if protocol == _MPLS_IN_IP:
        return _of_type(ethernet.ETH_TYPE_MPLS, data)
    if protocol == ip.IP_PROTO_GRE:
        flags, kind = _TWO_SHORTS.unpack_from(data)
        options = flags & (_GRE_CHECKSUM | _GRE_KEY | _GRE_SEQUENCE | _GRE_ACK)
        # ERSPAN's first version has no header of its own, and is told by having no sequence number.
        is_bare = kind == _ERSPAN_2 and not flags & _GRE_SEQUENCE
        return _of_type(_BRIDGED if is_bare else kind, data[4 + 4 * options.bit_count() :])
    if protocol in _CHATTER_PROTOCOLS:
        raise Unread(_CHATTER_PROTOCOLS[protocol], is_chatter=True)
    raise Unread(_OTHER_PROTOCOLS.get(protocol, f"IP protocol {protocol}"))


def in_udp_tunnel(port: int, data: bytes) -> bytes | None:
    """None if the datagram is not a tunnel's after all, as any program may have that port."""
    try:
        first, kind = _TWO_SHORTS.unpack_from(data)
        if port in _VXLAN_PORTS and data[0] & _VXLAN_HAS_ID:
            inner = _of_type(_BRIDGED, data[8:])
        elif port == _GENEVE_PORT and not first >> 14:
            inner = _of_type(kind, data[8 + 4 * data[0] :])
        elif port == _MPLS_PORT:
            inner = _of_type(ethernet.ETH_TYPE_MPLS, data)
        else:
            return None
    except struct.error:
        return None
    except Unread as unread:
        if unread.kind in _CHATTER_TYPES.values():
            raise
        return None
    return inner if _begins_like_ip(inner) else None


def _begins_like_ip(data: bytes) -> bool:
    return bool(data) and data[0] >> 4 in (4, 6)


def _of_type(kind: int, data: bytes) -> bytes:
    """The IP packet in data of this EtherType."""
    for _ in range(MAX_NESTED_HEADERS):
        if kind in _IP_TYPES:
            return data
        kind, data = _next_layer(kind, data)
    raise Unread(MALFORMED)


def _next_layer(kind: int, data: bytes) -> tuple[int, bytes]:
    if kind in _VLAN_TYPES:
        return _SHORT.unpack_from(data, 2)[0], data[4:]
    if kind == _BRIDGED:
        return _SHORT.unpack_from(data, 12)[0], data[14:]
    if kind == ethernet.ETH_TYPE_PPPoE:
        return _PPP, data[6:]
    if kind == _PPP:
        return ethernet.ETH_TYPE_IP, _in_ppp(data)
    if kind in _MPLS_TYPES:
        return _under_labels(data)
    if kind == _ERSPAN_2:
        return _BRIDGED, data[8:]
    if kind == _ERSPAN_3:
        has_subheader = _LONG.unpack_from(data, 8)[0] & 1
        return _BRIDGED, data[12 + 8 * has_subheader :]
    if kind in _CHATTER_TYPES or kind <= _LONGEST_802_3_BYTES:
        raise Unread(_CHATTER_TYPES.get(kind, "LLC"), is_chatter=True)
    raise Unread(f"EtherType {kind:#06x}")


def _in_ppp(data: bytes) -> bytes:
    data = data.removeprefix(b"\xff\x03")
    (protocol,) = _SHORT.unpack_from(data)
    # A protocol number below 256 may be sent as one byte, which is then odd.
    protocol, data = (data[0], data[1:]) if data[0] & 1 else (protocol, data[2:])
    if protocol >= _PPP_FIRST_CONTROL:
        raise Unread("PPP control", is_chatter=True)
    if protocol not in _PPP_IP:
        raise Unread(f"PPP protocol {protocol:#06x}")
    return data


def _under_labels(data: bytes) -> tuple[int, bytes]:
    """MPLS does not say what it carries, so the first four bits must (RFC 4385)."""
    end = 4
    while not _LONG.unpack_from(data, end - 4)[0] & 0x100:
        end += 4
    data = data[end:]
    if _begins_like_ip(data):
        return ethernet.ETH_TYPE_IP, data
    has_control_word = data.startswith(b"\0\0")
    return _BRIDGED, data[4 * has_control_word :]
