"""Which conversations of a capture are taken, and which side is the server."""

import pytest

from backtalk._model.errors import SetupError
from backtalk._model.recording import Wanted
from backtalk._model.settings.target import Transport
from backtalk._seeds.formats import read_recordings
from tests.support import PROTOCOLS
from tests.support.captures import CLIENT, DNS_QUERY, Connection, Reading, datagram, pcap

FTP = [b"<220 FTP ready\r\n", b">USER a\r\n", b"<331 go\r\n"]
HTTP = [b">GET / HTTP/1.1\r\nHost: a\r\n\r\n", b"<HTTP/1.1 204 No Content\r\n\r\n"]
UNKNOWN = [b">\xf1\xf2 hello", b"<\xf3\xf4"]
LOOKUP = [datagram(("10.0.0.1", 50000), ("10.0.0.9", 53), DNS_QUERY)]


def talk(port, script, client_port=40000):
    return Connection(("10.0.0.1", client_port), ("10.0.0.2", port)).whole(*script)


@pytest.mark.parametrize("protocol", [None, "ftp"])
@pytest.mark.parametrize("live_port", [None, 9999])
def test_data_connections_and_lookups_are_left_out(tmp_path, protocol, live_port):
    packets = LOOKUP + talk(7000, FTP) + talk(50123, [b">an upload"]) + talk(50124, [b"<a list"])
    reading = Reading(tmp_path, packets, protocol, port=live_port)
    assert (reading.scripts, reading.warnings) == ([FTP], "")
    assert "Left out udp port 53 (dns, 1 conversation), tcp port 50123" in reading.notes


def test_lookups_are_taken_only_when_asked_for_or_alone(tmp_path):
    packets = LOOKUP + talk(7000, UNKNOWN)
    assert Reading(tmp_path, packets).scripts == Reading(tmp_path, packets, "raw").scripts
    assert Reading(tmp_path, packets).scripts == [UNKNOWN]
    assert Reading(tmp_path, packets, "dns").scripts == [[b">" + DNS_QUERY]]
    assert Reading(tmp_path, LOOKUP).scripts == [[b">" + DNS_QUERY]]


@pytest.mark.parametrize("protocol", [None, "raw"])
def test_services_that_nothing_decides_between_are_listed(tmp_path, protocol):
    packets = talk(7000, FTP) + talk(7001, HTTP)
    with pytest.raises(SetupError, match=r"several services: tcp port 7000 \(ftp.*7001 \(http"):
        Reading(tmp_path, packets, protocol)
    assert Reading(tmp_path, packets, protocol, port=7001).scripts == [HTTP]


def test_a_service_that_answered_wins_and_the_live_port_before_that(tmp_path):
    stray = [datagram(CLIENT, ("10.0.0.2", 9), b"anyone?")]
    assert Reading(tmp_path, stray + talk(7000, UNKNOWN)).scripts == [UNKNOWN]
    both = talk(7000, UNKNOWN) + talk(80, HTTP)
    assert Reading(tmp_path, both, live_port=lambda: 7000).scripts == [UNKNOWN]
    assert Reading(tmp_path, both, "http", live_port=pytest.fail).scripts == [HTTP]


def test_what_is_asked_for_and_absent_is_an_error(tmp_path):
    for wanted in ({"protocol": "ftp"}, {"port": 40000, "only_this_port": True}):
        with pytest.raises(SetupError, match=r"There are no .* It holds tcp port 80 \(http"):
            Reading(tmp_path, talk(80, HTTP), **wanted)
    with pytest.raises(SetupError, match="no requests over udp"):
        Reading(tmp_path, talk(80, HTTP), transport=Transport.UDP)
    with pytest.raises(SetupError, match="does not read: 1 with link type 105"):
        Reading(tmp_path, pcap([b"wireless"], 105))


def test_in_a_folder_an_unrelated_capture_is_only_skipped(tmp_path):
    (tmp_path / "a.pcap").write_bytes(pcap(LOOKUP))
    (tmp_path / "b.pcap").write_bytes(pcap(talk(21, FTP)))
    notices = []
    (recording,) = read_recordings(tmp_path, Wanted(protocol=PROTOCOLS["ftp"]), notices.append)
    assert recording.port == 21
    assert "Skipped a capture" in notices[0].text


@pytest.mark.parametrize(
    ("packets", "wanted"),
    [
        (talk(50000, FTP, 1500)[2:], {}),
        (talk(50000, FTP, 1500)[1:], {}),
        (talk(50000, UNKNOWN, 1500)[2:], {"port": 50000}),
        (talk(50000, UNKNOWN, 1500)[2:] + talk(50000, UNKNOWN, 1501), {}),
    ],
    ids=["by-protocol", "by-half-a-handshake", "by-port", "by-another-handshake"],
)
def test_the_server_is_found_without_the_handshake(tmp_path, packets, wanted):
    reading = Reading(tmp_path, packets, **wanted)
    assert {each.port for each in reading.recordings} == {50000}
    assert reading.scripts[0] in (FTP, UNKNOWN)
    assert not reading.warnings


def test_a_guess_at_the_server_is_never_silent(tmp_path):
    reading = Reading(tmp_path, talk(7000, UNKNOWN)[2:])
    assert reading.scripts == [UNKNOWN]
    assert "port 7000 is taken for it" in reading.warnings


def test_each_udp_client_has_its_own_conversation(tmp_path):
    server, other = ("10.0.0.2", 7000), ("10.0.0.3", 40000)
    packets = [datagram(CLIENT, server, b"a"), datagram(other, server, b"b")]
    packets += [datagram(server, other, b"B"), datagram(server, CLIENT, b"A")]
    packets += [datagram(CLIENT, server, b"c"), datagram(CLIENT, server, b"")]
    assert Reading(tmp_path, packets).scripts == [[b">a", b"<A", b">c", b">"], [b">b", b"<B"]]


@pytest.mark.parametrize("wanted", [{}, {"port": 6969}, {"protocol": "raw"}])
def test_tftp_goes_on_from_the_reply_port(tmp_path, wanted):
    script = [b">\0\1file\0octet\0", b"<\0\3\0\1data", b">\0\4\0\1"]
    transfer = "10.0.0.2", 51000
    routes = (CLIENT, ("10.0.0.2", 6969)), (transfer, CLIENT), (CLIENT, transfer)
    packets = [datagram(*route, each[1:]) for route, each in zip(routes, script, strict=True)]
    reading = Reading(tmp_path, packets, **wanted)
    assert (reading.scripts, reading.notes) == ([script], "")
    stray = datagram(("10.0.0.1", 40001), ("10.0.0.2", 9), b"anyone?")
    assert Reading(tmp_path, [stray, *packets], **wanted).scripts == [script]


def test_dhcp_clients_are_told_apart_though_they_have_no_address(tmp_path):
    def message(op, host, kind):
        fixed = bytes([op, 1, 6]).ljust(28, b"\0") + bytes([host] * 6)
        return fixed.ljust(236, b"\0") + b"\x63\x82\x53\x63\x35\1" + bytes([kind, 255])

    server, everyone = ("10.0.0.2", 67), "255.255.255.255"
    packets = [datagram(("0.0.0.0", 68), (everyone, 67), message(1, host, 1)) for host in (1, 2)]
    packets += [datagram(server, (everyone, 68), message(2, 2, 2))]
    packets += [datagram(server, ("10.0.0.7", 68), message(2, 1, 2))]
    packets += [datagram(("10.0.0.7", 68), server, message(1, 1, 3))]
    assert Reading(tmp_path, packets).scripts == [
        [b">" + message(1, 1, 1), b"<" + message(2, 1, 2), b">" + message(1, 1, 3)],
        [b">" + message(1, 2, 1), b"<" + message(2, 2, 2)],
    ]


def test_between_equal_ports_the_protocol_shows_the_client(tmp_path):
    client, server = ("10.0.0.1", 53), ("10.0.0.2", 53)
    answer = DNS_QUERY[:2] + b"\x81" + DNS_QUERY[3:]
    packets = [datagram(server, client, answer), datagram(client, server, DNS_QUERY)]
    assert Reading(tmp_path, packets).scripts == [[b"<" + answer, b">" + DNS_QUERY]]


def exchange(client, server, *script):
    routes = {b">": (client, server), b"<": (server, client)}
    return [datagram(*routes[each[:1]], each[1:]) for each in script]


def sip(method):
    return b"%b sip:a SIP/2.0\r\nCSeq: 1 %b\r\n\r\n" % (method, method)


@pytest.mark.parametrize("wanted", [{}, {"protocol": "sip"}, {"port": 5060}])
def test_a_server_that_asks_first_on_an_equal_port_is_still_the_server(tmp_path, wanted):
    server, ok = ("10.0.0.9", 5060), b"SIP/2.0 200 OK\r\n\r\n"
    call = [b"<" + sip(b"OPTIONS"), b">" + ok, b">" + sip(b"INVITE"), b"<" + ok, b">" + sip(b"ACK")]
    ping = [b"<" + sip(b"OPTIONS"), b">" + ok, b">" + sip(b"REGISTER"), b"<" + ok]
    packets = exchange(("10.0.0.1", 5060), server, *call)
    packets += exchange(("10.0.0.2", 5060), server, *ping)
    reading = Reading(tmp_path, packets, **wanted)
    assert (reading.scripts, reading.warnings) == ([call, ping], "")


def test_a_stray_reply_between_equal_ports_is_no_request(tmp_path):
    server, answer = ("10.0.0.9", 53), b"<" + DNS_QUERY[:2] + b"\x81" + DNS_QUERY[3:]
    packets = exchange(("10.0.0.1", 53), server, answer)
    for host in ("10.0.0.2", "10.0.0.3"):
        packets += exchange((host, 53), server, b">" + DNS_QUERY, answer)
    assert Reading(tmp_path, packets).scripts == [[b">" + DNS_QUERY, answer]] * 2


def test_an_answer_to_a_group_is_no_request(tmp_path):
    group, answer = ("224.0.0.251", 5353), DNS_QUERY[:2] + b"\x84" + DNS_QUERY[3:]
    packets = [datagram(("10.0.0.1", 5353), group, DNS_QUERY)]
    packets += [datagram(("10.0.0.2", 5353), group, answer)]
    assert Reading(tmp_path, packets).scripts == [[b">" + DNS_QUERY]]


@pytest.mark.parametrize("ports", [(7000, 7000), (50000, 1500)])
@pytest.mark.parametrize(
    "script",
    [
        [b"<220 notes\r\n", b">NEW a\r\n", b"<200 ok\r\n"],
        [b"<OK ready\n", b">FROB\n", b"<ERR what\n"],
        [b"<+OK\r\n", b">UIDL\r\n", b"<+OK\r\n1 a\r\n.\r\n"],
    ],
)
def test_a_server_that_speaks_first_is_told_by_its_statuses(tmp_path, script, ports):
    client, server = ("10.0.0.1", ports[1]), ("10.0.0.2", ports[0])
    for packets in (talk(ports[0], script, ports[1])[2:], exchange(client, server, *script)):
        reading = Reading(tmp_path, packets)
        assert (reading.scripts, reading.warnings) == ([script], "")


def test_a_guess_between_equal_ports_names_the_address(tmp_path):
    reading = Reading(tmp_path, exchange(("10.0.0.1", 7000), ("10.0.0.2", 7000), *UNKNOWN))
    assert reading.scripts == [UNKNOWN]
    assert "10.0.0.2:7000 is taken for it" in reading.warnings
    assert "--port" not in reading.warnings
