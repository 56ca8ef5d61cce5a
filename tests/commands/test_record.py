"""`backtalk record` between real clients and real servers, checked against what the server got."""

import pytest

from backtalk._model.recording import Wanted
from backtalk._seeds.formats import read_recordings
from backtalk._seeds.framing import requests_in
from testbed import datagram_servers, servers
from tests.support import BACKTALK
from tests.support.traffic import record_traffic

pytestmark = pytest.mark.servers

THROUGH_PROXY = """
set -e
{backtalk} record --port {port} --listen 9000 -o recorded {flags} 2>record.log &
until grep -q 9000 record.log; do kill -0 $!; sleep 0.05; done
{client}
kill -INT $!
wait $!
"""


def recorded(subject, client, udp=False):
    """The transcripts, and what tshark saw on the server's port."""
    flags = "--udp" * udp
    script = THROUGH_PROXY.format(backtalk=BACKTALK, port=subject.port, flags=flags, client=client)
    uid = 1000 if subject.uid is None else subject.uid
    uid *= subject.port > 1023
    traffic = record_traffic(
        subject.folder, subject.command, script, subject.port, udp=udp, uid=uid
    )
    return read_recordings(subject.folder / "recorded", Wanted(), pytest.fail), traffic


def test_curl_with_proftpd(tmp_path):
    subject = servers.proftpd(tmp_path, servers.STOCK_PROFTPD)
    config = tmp_path / "proftpd.conf"
    config.write_text(config.read_text().replace("DefaultRoot ~", ""))
    (recording,), traffic = recorded(subject, "curl -sS -u tester:secret ftp://127.0.0.1:9000/")
    (packets,) = traffic.conversations()
    assert recording.protocol == "ftp"
    assert requests_in(recording.turns) == [data for from_client, data in packets if from_client]
    assert {b"PASS secret\r\n", b"LIST\r\n"} <= set(requests_in(recording.turns))


def test_dig_with_dnsmasq(tmp_path):
    client = "dig -r -p 9000 @127.0.0.1 www.example.org example.org MX"
    recordings, traffic = recorded(datagram_servers.dnsmasq_dns(tmp_path), client, udp=True)
    assert [each.protocol for each in recordings] == ["dns", "dns"]
    assert [[t[:2] for t in each.turns] for each in recordings] == traffic.conversations()
    assert traffic.client_output.count("NOERROR") == 2


def test_curl_with_atftpd_which_answers_from_another_port(tmp_path):
    client = "curl -sS -o got.txt tftp://127.0.0.1:9000/file.txt"
    (recording,), traffic = recorded(datagram_servers.atftpd(tmp_path), client, udp=True)
    assert (tmp_path / "got.txt").read_bytes() == datagram_servers.TFTP_FILE
    assert [[turn[:2] for turn in recording.turns]] == traffic.conversations()
    (captured,) = read_recordings(traffic.capture, Wanted(port=69), lambda notice: None)
    assert (recording.protocol, recording.turns) == ("tftp", captured.turns)
