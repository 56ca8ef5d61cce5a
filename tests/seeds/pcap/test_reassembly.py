"""From packets to conversations."""

import gzip
import struct

import pytest
from dpkt.tcp import TH_ACK, TH_RST
from hypothesis import given
from hypothesis import strategies as st

from backtalk._model.errors import SetupError
from tests.support.captures import (
    CLIENT,
    SERVER,
    Connection,
    Reading,
    block,
    datagram,
    ethernet,
    fragments,
    pcap,
    pcapng,
)

LOGIN = [b"<220 hi\r\n", b">USER a\r\n", b"<331 go\r\n", b">PASS b\r\n", b"<230 in\r\n"]
IPV6 = ("fd00::1", 40000), ("fd00::2", 2121)


def sections(packets):
    first, second = ([(0, each) for each in half] for half in (packets[:4], packets[4:]))
    second = [(0, ethernet(each)) for _, each in second]
    # Equal times, so that the file's order decides.
    return pcapng(first[:1]) + b"".join(
        [*(block(3, struct.pack("<I", len(each)) + each) for _, each in first[1:]), block(5, b"")]
    ) + pcapng(second, [1], ">")  # fmt: skip


def offloaded(packet):
    at = 2 if packet[0] >> 4 == 4 else 4
    return packet[:at] + b"\0\0" + packet[at + 2 :]


FORMS = {
    "raw": pcap,
    "big-endian": lambda packets: pcap(packets, order=">"),
    "gzip": lambda packets: gzip.compress(pcap(packets)),
    "padded": lambda packets: pcap(map(ethernet, packets), 1),
    "two-vlans": lambda ps: pcap([ethernet(p, b"\x88\xa8\0\5\x81\0\0\6") for p in ps], 1),
    "bsd-loopback": lambda packets: pcap([b"\x1e\0\0\0" + each for each in packets], 0),
    "offload": lambda packets: pcap(map(offloaded, packets)),
    "interfaces": lambda packets: pcapng(
        [(n % 2, ethernet(each) if n % 2 else each) for n, each in enumerate(packets)], [101, 1]
    ),
    "sections": sections,
    "seen-twice": lambda packets: pcap([each for each in packets for _ in range(2)]),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("ends", [(CLIENT, SERVER), IPV6], ids=["ipv4", "ipv6"])
def test_each_form_gives_the_same_conversation(tmp_path, form, ends):
    reading = Reading(tmp_path, FORMS[form](Connection(*ends).whole(*LOGIN)))
    assert (reading.scripts, reading.warnings) == ([LOGIN], "")


@given(st.data(), st.sampled_from([7, 2**32 - 10, 2**31 - 10, 2**32 - 500_010]))
def test_order_repeats_overlaps_and_wrapping_change_nothing(tmp_path_factory, data, first_seq):
    connection, packets = Connection(first_seq=first_seq), []
    handshake = connection.open()
    for turn in LOGIN:
        mark, text = turn[:1], turn[1:]
        cut = data.draw(st.integers(1, len(text) - 1))
        packets += connection.say(mark + text[:cut], mark + text[cut:])
        for back in data.draw(st.lists(st.integers(1, len(text)), max_size=2)):
            packets += [connection.segment(mark == b">", text[-back:][:4], back=back)]
    packets = data.draw(st.permutations(packets + handshake))
    reading = Reading(tmp_path_factory.getbasetemp(), packets)
    assert (reading.scripts, reading.warnings) == ([LOGIN], "")


def test_of_segments_that_disagree_the_first_holds(tmp_path):
    connection = Connection()
    packets = [*connection.open(), *connection.say(b">USER a\r\n")]
    packets += [connection.segment(True, b"XXXXXXXXXXPWD\r\n", back=10)]
    assert Reading(tmp_path, packets).scripts == [[b">USER a\r\nPWD\r\n"]]


@pytest.mark.parametrize("second_seq", [1000, 90_000, 5])
def test_connections_on_the_same_ports_stay_apart(tmp_path, second_seq):
    packets = Connection().whole(*LOGIN) + Connection(first_seq=second_seq).whole(*LOGIN[:3])
    reading = Reading(tmp_path, packets)
    assert (reading.scripts, reading.warnings) == ([LOGIN, LOGIN[:3]], "")


@pytest.mark.parametrize("has_handshake", [True, False])
def test_keep_alives_and_resets_are_not_data(tmp_path, has_handshake):
    connection = Connection()
    packets = connection.open() * has_handshake
    for turn in LOGIN:
        packets += [connection.segment(True, probe, TH_ACK, back=1) for probe in (b"\0", b"")]
        packets += connection.say(turn)
    packets += [connection.segment(True, b"go away", TH_RST | TH_ACK)]
    reading = Reading(tmp_path, packets)
    assert (reading.scripts, reading.warnings) == ([LOGIN], "")


def test_fast_open_puts_a_request_in_the_handshake(tmp_path):
    connection = Connection()
    packets = [*connection.open(b"one"), *connection.say(b"<1", b">two")]
    assert Reading(tmp_path, packets).scripts == [[b">one", b"<1", b">two"]]


@pytest.mark.parametrize(
    ("protocol", "whole"),
    [("ftp", [b"USER a\r\n", b"PWD\r\n"]), ("raw", [b"USER a\r\n"])],
)
def test_a_gap_in_the_requests_ends_the_conversation(tmp_path, protocol, whole):
    packets = Connection().whole(*LOGIN[:3], b">PWD\r\nCWD a", b">lost", b">b\r\n", b"<250\r\n")
    reading = Reading(tmp_path, [each for each in packets if b"lost" not in each], protocol)
    assert reading.requests == [whole]
    assert "gap of 4 bytes in what the client sent" in reading.warnings


def test_a_lost_last_request_is_named(tmp_path):
    packets = [each for each in Connection().whole(*LOGIN) if b"PASS" not in each]
    reading = Reading(tmp_path, packets)
    assert reading.scripts == [LOGIN[:3]]
    assert "gap of 8 bytes" in reading.warnings


def test_a_gap_in_the_replies_costs_no_request(tmp_path):
    script = b">one", b"<lost", b">two", b"<a", b"<lost", b"<b", b">three", b"<c"
    packets = [each for each in Connection().whole(*script) if b"lost" not in each]
    reading = Reading(tmp_path, packets, "raw")
    assert reading.scripts == [[b">one", b"<", b">two", b"<a", b">three", b"<c"]]
    assert reading.requests == [[b"one", b"two", b"three"]]
    assert "gap of 4 bytes in what the server sent" in reading.warnings


def test_a_short_snap_length_is_named(tmp_path):
    packets = Connection().whole(*LOGIN, b">CWD " + b"a" * 50 + b"\r\n", b"<250\r\n", b">PWD\r\n")
    reading = Reading(tmp_path, pcap(packets, snap=60), "ftp")
    assert reading.scripts == [LOGIN]
    assert "short snap length" in reading.warnings
    for snap in (10, 30, 40):
        with pytest.raises(SetupError, match="short snap length"):
            Reading(tmp_path, pcap(packets, snap=snap), "ftp", port=2121)


@pytest.mark.parametrize(
    "form",
    [pcap, lambda ps: pcapng([(0, p) for p in ps]), lambda ps: gzip.compress(pcap(ps), 0)],
    ids=["pcap", "pcapng", "gzip"],
)
def test_a_file_cut_short_gives_what_is_whole(tmp_path, form):
    content = form(Connection().whole(*LOGIN, b">CWD a", b">end\r\n"))
    for length in range(content.index(b"end\r\n") - 48, content.index(b"end\r\n") + 5):
        reading = Reading(tmp_path, content[:length])
        assert reading.scripts == [LOGIN]
        assert "cut short" in reading.warnings


@pytest.mark.parametrize("ends", [(CLIENT, SERVER), IPV6], ids=["ipv4", "ipv6"])
def test_fragments_are_put_together_or_named(tmp_path, ends):
    data, after = bytes(range(200)), datagram(*ends, b"after")
    pieces = fragments(*ends, data)
    for order in (pieces, pieces[::-1], [each for each in pieces for _ in range(2)]):
        reading = Reading(tmp_path, [*order, after])
        assert (reading.scripts, reading.warnings) == ([[b">" + data, b">after"]], "")
    for lost in range(len(pieces)):
        reading = Reading(tmp_path, [*pieces[:lost], *pieces[lost + 1 :], after])
        assert reading.scripts == [[b">after"]]
        assert "fragment" in reading.warnings


def test_a_datagram_on_two_interfaces_counts_once_but_a_repeat_twice(tmp_path):
    packets = [datagram(CLIENT, SERVER, b"ping")] * 2 + [datagram(SERVER, CLIENT, b"pong")]
    content = pcapng([(interface, each) for each in packets for interface in (0, 1)], [101, 101])
    assert Reading(tmp_path, content).scripts == [[b">ping", b">ping", b"<pong"]]
