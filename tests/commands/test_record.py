"""`backtalk record` between real clients and real servers, checked against what the server got."""

from types import SimpleNamespace

import pytest

from backtalk._commands.seeds import read_conversations
from backtalk._model.recording import Wanted
from backtalk._seeds.formats import read_recordings
from backtalk._seeds.framing import requests_in
from testbed import datagram_servers, servers
from tests.support import BACKTALK
from tests.support.traffic import record_traffic

pytestmark = pytest.mark.servers

THROUGH_PROXY = """
set -e
{backtalk} record --port {port} --listen 9000 -o recorded {flags} 2>record.log & proxy=$!
until grep -q 9000 record.log; do kill -0 $proxy; sleep 0.05; done
{client}
kill -INT $proxy
wait $proxy
"""


def recorded(subject, client, udp=False, together=False):
    """The transcripts, and what tshark saw on the server's port."""
    flags = "--udp" * udp + " --together" * together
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


def test_a_subscriber_and_a_publisher_of_mosquitto_are_one_seed(tmp_path):
    (tmp_path / "mosquitto.conf").write_text("listener 1883 127.0.0.1\nallow_anonymous true\n")
    command = (f"{servers.CACHE}/stock/usr/sbin/mosquitto", "-c", "mosquitto.conf")
    subject = SimpleNamespace(folder=tmp_path, command=command, port=1883, uid=None)
    client = """
mosquitto_pub -p 9000 -i first -t news -m kept -r -q 1
mosquitto_sub -p 9000 -i reader -t news -C 2 >got & reader=$!
until test -s got; do sleep 0.05; done
mosquitto_pub -p 9000 -i second -t news -m live
wait $reader
"""
    (recording,), traffic = recorded(subject, client, together=True)
    assert recording.protocol == "mqtt"
    live = [(turn.connection, turn.from_client) for turn in recording.turns if b"live" in turn.data]
    assert live == [(1, True), (0, False)]
    wanted = Wanted(port=subject.port, run_gap_s=10)
    (captured,) = read_conversations([traffic.capture], wanted, lambda notice: None)
    assert sorted(requests_in(captured.turns)) == sorted(requests_in(recording.turns))
