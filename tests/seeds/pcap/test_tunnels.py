"""Conversations inside tunnels, and packets that are not read."""

import struct
import subprocess

import pytest

from tests.support.captures import (
    CLIENT,
    DNS_QUERY,
    SERVER,
    Connection,
    Reading,
    datagram,
    ethernet,
    fragments,
    ip,
    pcap,
)

LOGIN = [b"<220 hi\r\n", b">USER a\r\n", b"<331 go\r\n"]
NEAR, FAR = "192.0.2.1", "192.0.2.2"
LABELS = struct.pack(">II", 16 << 12 | 64, 17 << 12 | 0x100 | 64)
KNOWN_MAKER = bytes.fromhex("00000c000001 00000c000002")  # or tshark does not see Ethernet
VXLAN = b"\x08\0\0\0\0\0\7\0"


def frame(kind, body):
    return b"\2\0\0\0\0\1\2\0\0\0\0\2" + kind.to_bytes(2) + body


def pppoe(body):
    return frame(0x8864, struct.pack(">BBHH", 0x11, 0, 1, len(body)) + body)


def in_ip(protocol, body):
    return ethernet(ip(NEAR, FAR, protocol, body))


def gre(flags, kind, body):
    return in_ip(47, struct.pack(">HH", flags, kind) + body)


def in_udp(port, body):
    return ethernet(datagram((NEAR, 50000), (FAR, port), body))


def pptp(packet):
    return gre(0x3081, 0x880B, struct.pack(">HHII", len(packet) + 1, 1, 1, 1) + b"\x21" + packet)


TUNNELS = {
    "pppoe": lambda p: pppoe(b"\0\x21" + p),
    "mpls": lambda p: frame(0x8847, LABELS + p),
    "mpls-pseudowire": lambda p: frame(0x8847, LABELS + bytes(4) + KNOWN_MAKER + ethernet(p)[12:]),
    "mpls-in-udp": lambda p: in_udp(6635, LABELS + p),
    "ip-in-ip": lambda p: in_ip(4, p),
    "ip-in-ipv6": lambda p: ethernet(ip("fd00::1", "fd00::2", 4, p)),
    "gre": lambda p: gre(0, 0x0800, p),
    "gre-with-options": lambda p: gre(0xB000, 0x0800, bytes(12) + p),
    "gre-bridged": lambda p: gre(0x2000, 0x6558, bytes(4) + ethernet(p, b"\x81\0\0\5")),
    "pptp": pptp,
    "erspan-1": lambda p: gre(0, 0x88BE, ethernet(p)),
    "erspan-2": lambda p: gre(0x1000, 0x88BE, bytes(4) + b"\x10" + bytes(7) + ethernet(p)),
    "erspan-3": lambda p: gre(0x1000, 0x22EB, bytes(4) + b"\x20" + bytes(11) + ethernet(p)),
    "vxlan": lambda p: in_udp(4789, VXLAN + ethernet(p)),
    "geneve": lambda p: in_udp(6081, b"\1\0\x65\x58\0\0\7\0\xff\xff\0\0" + ethernet(p)),
    "nested": lambda p: in_udp(4789, VXLAN + gre(0, 0x8847, LABELS + p)),
}


@pytest.mark.parametrize("tunnel", TUNNELS.values(), ids=TUNNELS)
def test_a_tunnel_is_opened(tmp_path, tunnel):
    reading = Reading(tmp_path, pcap(map(tunnel, Connection().whole(*LOGIN)), 1))
    assert (reading.scripts, reading.warnings, reading.notes) == ([LOGIN], "", "")


@pytest.mark.servers
def test_tshark_finds_the_same_in_these_tunnels(tmp_path):
    packet = datagram(CLIENT, SERVER, b"inner")
    (tmp_path / "all").write_bytes(pcap([tunnel(packet) for tunnel in TUNNELS.values()], 1))
    command = "tshark -n -r all -T fields -E occurrence=l -e udp.payload"
    found = subprocess.check_output(command.split(), cwd=tmp_path, text=True).split()
    assert found == [b"inner".hex()] * len(TUNNELS)


def test_plain_and_tunnelled_traffic_are_both_taken(tmp_path):
    one, other = (datagram((f"10.0.0.{n}", 40000), ("10.0.0.9", 53), DNS_QUERY) for n in (1, 2))
    reading = Reading(tmp_path, pcap([ethernet(one), TUNNELS["pppoe"](other)], 1))
    assert reading.scripts == [[b">" + DNS_QUERY]] * 2


def test_fragments_are_put_together_outside_and_inside(tmp_path):
    data = bytes(range(200))
    frames = [
        ethernet(outer)
        for id, inner in enumerate(fragments(CLIENT, SERVER, data))
        for outer in fragments((NEAR, 50000), (FAR, 4789), VXLAN + ethernet(inner), id)
    ]
    assert Reading(tmp_path, pcap(frames, 1)).scripts == [[b">" + data]]


def test_a_datagram_seen_inside_and_outside_its_tunnel_counts_once(tmp_path):
    packet = datagram(CLIENT, SERVER, b"ping")
    frames = [ethernet(packet), TUNNELS["vxlan"](packet)]
    assert Reading(tmp_path, pcap(frames, 1)).scripts == [[b">ping"]]


def test_a_server_on_a_tunnels_port_keeps_its_datagrams(tmp_path):
    assert Reading(tmp_path, pcap([in_udp(4789, b"hi there")], 1)).scripts == [[b">hi there"]]
    carried = VXLAN + ethernet(datagram(CLIENT, SERVER, b"ping"))
    reading = Reading(tmp_path, pcap([in_udp(4789, carried)], 1), port=4789)
    assert reading.scripts == [[b">" + carried]]


def test_each_packet_that_is_not_read_is_counted(tmp_path):
    frames = [*map(ethernet, Connection().whole(*LOGIN)), frame(0x0806, bytes(28))]
    reading = Reading(tmp_path, pcap(frames, 1))
    assert not reading.warnings
    assert "1 packet of the network's own: 1 with ARP" in reading.notes
    endless = datagram(CLIENT, SERVER, b"deep")
    for _ in range(20):
        endless = ip(NEAR, FAR, 4, endless)
    frames += [in_ip(50, bytes(30))] * 3 + [in_ip(6, b"short"), ethernet(endless)]
    frames += [frame(0x88E5, bytes(50))]
    assert Reading(tmp_path, pcap(frames, 1)).warnings.endswith(
        "has 7 packets that backtalk does not read: 3 with IPsec, 2 with a malformed header,"
        " 1 with EtherType 0x88e5, 1 with ARP."
    )
