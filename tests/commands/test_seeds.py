"""`show`, `import` and `record`, as a user runs them."""

import json
import re
import signal
import socket
import subprocess
from contextlib import contextmanager

import pytest
from dpkt.tcp import TH_ACK, TH_FIN, TH_RST

from backtalk._model.recording import Wanted
from backtalk._seeds.formats import read_recordings
from tests.support import BACKTALK, tree, wait_until
from tests.support.captures import CLIENT, Connection, Reading, datagram, pcap, script_of
from tests.support.in_process import backtalk

FTP = Connection().whole(b"<220 FTP\r\n", b">USER a\r\nPASS \x1b[2J\r\n", b"<230 \x9b\r\n")
REQUESTS = [b"USER a\r\n".hex(), b"PASS \x1b[2J\r\n".hex()]


def messages(folder, *arguments):
    shown = backtalk("show", *arguments, "--json", cwd=folder).stdout
    return [each["messages"] for each in json.loads(shown)]


def test_show_prints_an_inert_transcript_that_reads_back(tmp_path):
    (tmp_path / "a\x1b\n.pcap").write_bytes(pcap(FTP))
    shown = backtalk("show", "a\x1b\n.pcap", cwd=tmp_path).stdout
    assert shown.replace("\n", "").isprintable()
    assert "protocol: ftp" in shown
    (tmp_path / "shown").write_text(shown * 2)
    assert messages(tmp_path, "shown") == [REQUESTS] * 2


@pytest.mark.live
def test_show_reads_a_pipe_and_says_when_the_protocol_is_unclear(tmp_path):
    capture = pcap(Connection(server=("10.0.0.2", 7)).whole(b">\xf1a", b"<\xf2", b">\xf1b"))
    command = [BACKTALK, "show", "/dev/stdin", "--json"]
    result = subprocess.run(command, input=capture, capture_output=True, check=True, cwd=tmp_path)
    assert json.loads(result.stdout)[0]["messages"] == ["f161", "f162"]
    assert b"unclear" in result.stderr


def test_a_transcript_of_an_unknown_protocol_is_cut_once_that_is_described(tmp_path):
    capture = pcap(Connection(server=("10.0.0.2", 7)).whole(b">\xf1;\xf2;", b"<!"))
    (tmp_path / "a.pcap").write_bytes(capture)
    backtalk("import", "a.pcap", cwd=tmp_path)
    (tmp_path / "backtalk.toml").write_text('[protocol]\ndelimiter = ";"\n')
    assert messages(tmp_path, "seeds") == [["f13b", "f23b"]]


def test_import_adds_what_is_new_and_overwrites_nothing(tmp_path):
    (tmp_path / "a.pcap").write_bytes(pcap(FTP * 2))
    (tmp_path / "seeds").mkdir()
    mine = tmp_path / "seeds/ftp-001.transcript"
    mine.write_text("> NOOP\\r\\n\n")
    assert "ftp-002.transcript: 2 requests" in backtalk("import", "a.pcap", cwd=tmp_path).stdout
    assert messages(tmp_path, "seeds") == [[b"NOOP\r\n".hex()], REQUESTS]
    before = tree(tmp_path)
    assert "already" in backtalk("import", "a.pcap", cwd=tmp_path).stderr
    assert "exists" in backtalk("import", "a.pcap", "-o", mine, cwd=tmp_path, expect=2).stderr
    assert tree(tmp_path) == before


@contextmanager
def recording(folder, server, *flags):
    """Yields the proxy's address, and stops it with Ctrl-C."""
    command = [BACKTALK, "record", "--port", str(server.getsockname()[1]), *flags]
    server.settimeout(60)
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as proxy:
        try:
            assert "passwords" in proxy.stderr.readline()
            yield "127.0.0.1", int(re.search(r":(\d+);", proxy.stderr.readline())[1])
        finally:
            proxy.send_signal(signal.SIGINT)
        assert (proxy.stderr.read(), proxy.wait()) == ("", 0)


def saved(folder):
    return [script_of(each.turns) for each in read_recordings(folder / "seeds", Wanted(), print)]


def relay(sender, data, receiver):
    sender.sendall(data)
    assert receiver.recv(len(data), socket.MSG_WAITALL) == data


@pytest.mark.live
@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_INET6])
def test_record_serves_clients_at_once_and_saves_each_when_it_ends(tmp_path, family):
    with (
        socket.create_server(
            ("::1" if family == socket.AF_INET6 else "127.0.0.1", 0), family=family
        ) as server,
        recording(tmp_path, server) as address,
    ):
        slow, slow_peer = socket.create_connection(address), server.accept()[0]
        relay(slow, b"\xf1slow", slow_peer)
        with socket.create_connection(address) as quick, server.accept()[0] as peer:
            relay(peer, b"hello", quick)
            relay(quick, b"\xf1quick", peer)
            quick.shutdown(socket.SHUT_WR)
            assert peer.recv(1) == b""
            relay(peer, b"bye", quick)
        (file,) = wait_until(lambda: list(tmp_path.glob("seeds/*")))
        # This would clash with a listener on every address.
        with socket.socket() as elsewhere:
            elsewhere.bind(("127.0.0.2", address[1]))
    slow.close()
    slow_peer.close()
    assert saved(tmp_path) == [[b"<hello", b">\xf1quick", b"<bye"], [b">\xf1slow"]]
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)


@pytest.mark.live
def test_record_ends_a_udp_conversation_after_a_silence(tmp_path):
    with (
        socket.socket(type=socket.SOCK_DGRAM) as server,
        socket.socket(type=socket.SOCK_DGRAM) as client,
    ):
        server.bind(("127.0.0.1", 0))
        with recording(tmp_path, server, "--udp", "--idle", "50ms") as address:
            client.sendto(b"one", address)
            first = server.recvfrom(9)
            wait_until(lambda: list(tmp_path.glob("seeds/*")))
            client.sendto(b"two", address)
            assert server.recvfrom(9) == (b"two", first[1])
    assert saved(tmp_path) == [[b">one"], [b">two"]]


def lines_in(folder):
    files = sorted(folder.glob("seeds/*"))
    return [file.read_text().partition("\n\n")[2].splitlines() for file in files]


@pytest.mark.live
def test_record_keeps_a_runs_connections_together(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        recording(tmp_path, server, "--together", "--idle", "50ms", "-p", "lines") as address,
    ):
        with socket.create_connection(address) as first, server.accept()[0] as first_peer:
            relay(first, b"SUB a\n", first_peer)
            relay(first_peer, b"200\n", first)
            with socket.create_connection(address) as second, server.accept()[0] as second_peer:
                relay(second, b"PUB a\n", second_peer)
                relay(first_peer, b"300\n", first)
                second.shutdown(socket.SHUT_WR)
                assert second_peer.recv(1) == b""
                relay(first, b"QUIT\n", first_peer)
        wait_until(lambda: list(tmp_path.glob("seeds/*")))
        with socket.create_connection(address) as later, server.accept()[0] as peer:
            relay(later, b"WHO\n", peer)
    run = r"1> SUB a\n|1< 200\n|2 open|2> PUB a\n|1< 300\n|2 close|1> QUIT\n"
    assert lines_in(tmp_path) == [run.split("|"), [r"> WHO\n"]]


def test_import_keeps_a_runs_connections_together(tmp_path):
    a, b, c, d = (Connection(("10.0.0.1", 40000 + n)) for n in range(4))
    packets = [*a.open(), *a.say(b">SUB"), *b.open(), *b.say(b">PUB a\n"), *a.say(b"> a\n")]
    packets += [*a.say(b"<300\n"), b.segment(True, flags=TH_RST), *c.open(), *a.close()]
    packets += [*c.say(b">GET\n"), c.segment(True, flags=TH_FIN | TH_ACK), *c.say(b"<200\n")]
    # A packet a millisecond.
    packets += [datagram(CLIENT, ("10.0.0.2", 9), b"")] * 20 + d.whole(b">WHO\n")
    (tmp_path / "a.pcap").write_bytes(pcap(packets))
    arguments = "a.pcap", "--together", "--idle", "10ms", "-p", "lines", "--port", 2121
    assert "3 requests on 3 connections" in backtalk("import", *arguments, cwd=tmp_path).stdout
    run = r"2 open|2> PUB a\n|1> SUB a\n|1< 300\n|2 reset|2 open|1 close|2> GET\n|2 half-close"
    assert lines_in(tmp_path) == [[*run.split("|"), r"2< 200\n"], [r"> WHO\n"]]
    shown = json.loads(backtalk("show", "seeds", "--json", cwd=tmp_path).stdout)
    assert shown[0]["turns"][0] == {"from": "client", "data": "", "connection": 2, "event": "open"}


def test_clients_beyond_what_a_seed_can_hold_are_kept_apart(tmp_path):
    clients = [Connection(("10.0.0.1", 40000 + n)) for n in range(18)]
    packets = [packet for each in clients for packet in (*each.open(), *each.say(b">HI\n"))]
    reading = Reading(tmp_path, packets, "lines", run_gap_s=1)
    assert list(map(len, reading.requests)) == [16, 1, 1]
    assert "2 further clients are kept apart" in reading.warnings


def test_record_refuses_a_loop_and_a_port_in_use(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as other,
    ):
        port, taken = one.getsockname()[1], other.getsockname()[1]
        for listen, problem in ((port, "are both"), (taken, "in use")):
            arguments = "record", "--port", port, "--listen", listen
            assert problem in backtalk(*arguments, cwd=tmp_path, expect=2).stderr
    assert not list(tmp_path.iterdir())


def test_protocols_that_fit_alike_still_cut_a_raw_seed(tmp_path):
    (tmp_path / "seed").write_text("USER a\nPASS b\n")
    assert messages(tmp_path, "seed") == [[b"USER a\r\n".hex(), b"PASS b\r\n".hex()]]


def test_show_takes_the_transport_from_the_config(tmp_path):
    (tmp_path / "backtalk.toml").write_text('protocol = "sip"\ntcp = true\n')
    (tmp_path / "seed").write_text("OPTIONS sip:a SIP/2.0\n\n")
    shown = json.loads(backtalk("show", "seed", "--json", cwd=tmp_path).stdout)
    assert shown[0]["transport"] == "tcp"
