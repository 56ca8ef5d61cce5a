"""Captures made packet by packet, for what is hard to get from a real network on demand."""

import socket
import struct

from dpkt import tcp, udp
from dpkt.tcp import TH_ACK, TH_FIN, TH_PUSH, TH_SYN

from backtalk._model.recording import Wanted
from backtalk._seeds.formats import read_recordings
from backtalk._seeds.framing import framed, requests_in
from tests.support import PROTOCOLS

CLIENT, SERVER = ("10.0.0.1", 40000), ("10.0.0.2", 2121)
RAW_IP = 101
DNS_QUERY = bytes.fromhex("123401000001000000000000") + b"\7example\3org\0\0\1\0\1"


def ip(source, destination, protocol, body, id=0, offset=0, more=False, ttl=64):
    if ":" not in source:
        fields = (0x45, 0, 20 + len(body), id, more << 13 | offset // 8, ttl, protocol, 0)
        addresses = socket.inet_aton(source) + socket.inet_aton(destination)
        return struct.pack(">BBHHHBBH", *fields) + addresses + body
    if offset or more:
        protocol, body = 44, struct.pack(">BxHI", protocol, offset | more, id) + body
    addresses = b"".join(socket.inet_pton(socket.AF_INET6, each) for each in (source, destination))
    return struct.pack(">IHBB", 6 << 28, len(body), protocol, ttl) + addresses + body


def datagram(source, destination, data, **more):
    body = udp.UDP(sport=source[1], dport=destination[1], ulen=8 + len(data), data=data)
    return ip(source[0], destination[0], 17, bytes(body), **more)


def fragments(source, destination, data, id=7):
    body = datagram(source, destination, data)[-8 - len(data) :]
    return [
        ip(source[0], destination[0], 17, body[at : at + 64], id, at, at + 64 < len(body))
        for at in range(0, len(body), 64)
    ]


class Connection:
    """Each method returns packets, and moves the sequence numbers on."""

    def __init__(self, client=CLIENT, server=SERVER, first_seq=1000):
        self.ends = {True: client, False: server}
        self.seq = {True: first_seq, False: first_seq + 500_000}

    def segment(self, from_client, data=b"", flags=TH_ACK | TH_PUSH, back=0):
        """With `back`, one that starts so much earlier, and moves nothing on."""
        source, destination = self.ends[from_client], self.ends[not from_client]
        seq, ack = (self.seq[from_client] - back) % 2**32, self.seq[not from_client] % 2**32
        body = tcp.TCP(sport=source[1], dport=destination[1], seq=seq, ack=ack, flags=flags)
        if not back:
            self.seq[from_client] += len(data) + bool(flags & (TH_SYN | TH_FIN))
        return ip(source[0], destination[0], 6, bytes(body) + data)

    def open(self, data=b""):
        return [self.segment(True, data, TH_SYN), self.segment(False, flags=TH_SYN | TH_ACK)]

    def say(self, *script):
        """Each item is `>` or `<`, and a segment's data."""
        return [self.segment(each.startswith(b">"), each[1:]) for each in script]

    def close(self):
        return [self.segment(side, flags=TH_FIN | TH_ACK) for side in (True, False)]

    def whole(self, *script):
        return [*self.open(), *self.say(*script), *self.close()]


def pcap(frames, link_type=RAW_IP, order="<", snap=1 << 18):
    head = struct.pack(order + "IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, snap, link_type)
    return head + b"".join(
        struct.pack(order + "IIII", 1 + n // 1000, n % 1000 * 1000, len(each[:snap]), len(each))
        + each[:snap]
        for n, each in enumerate(frames)
    )


def block(kind, body, order="<"):
    body += bytes(-len(body) % 4)
    length = struct.pack(order + "I", len(body) + 12)
    return struct.pack(order + "I", kind) + length + body + length


def pcapng(frames, link_types=(RAW_IP,), order="<"):
    """`frames` are (interface, bytes). Interface N counts time in units of 10^-(6+N) s."""
    blocks = [block(0x0A0D0D0A, struct.pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1), order)]
    for n, link_type in enumerate(link_types):
        blocks += [block(1, struct.pack(order + "HHIHHB3x", link_type, 0, 0, 9, 1, 6 + n), order)]
    for n, (interface, frame) in enumerate(frames):
        ticks = divmod(n * 10 ** (3 + interface), 2**32)
        head = struct.pack(order + "5I", interface, *ticks, len(frame), len(frame))
        blocks += [block(6, head + frame, order)]
    return b"".join(blocks)


def ethernet(packet, tags=b""):
    kind = b"\x08\x00" if packet[0] >> 4 == 4 else b"\x86\xdd"
    return (b"\2\0\0\0\0\1\2\0\0\0\0\2" + tags + kind + packet).ljust(60, b"\xee")


class Reading:
    """What backtalk makes of a capture."""

    def __init__(self, folder, content, protocol=None, **wanted):
        self.protocol, notices = protocol and PROTOCOLS[protocol], []
        (folder / "capture").write_bytes(content if isinstance(content, bytes) else pcap(content))
        wanted = Wanted(protocol=self.protocol, **wanted)
        self.recordings = read_recordings(folder / "capture", wanted, notices.append)
        self.warnings = " ".join(notice.text for notice in notices if notice.warning)
        self.notes = " ".join(notice.text for notice in notices if not notice.warning)

    @property
    def scripts(self):
        return [script_of(each.turns) for each in self.recordings]

    @property
    def requests(self):
        return [requests_in(framed(each, self.protocol)) for each in self.recordings]


def script_of(turns):
    return [(b">" if turn.from_client else b"<") + turn.data for turn in turns]
