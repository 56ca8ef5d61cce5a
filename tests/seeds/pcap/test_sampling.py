"""Captures that hold more than a campaign can use."""

import pytest

from backtalk._model.errors import SetupError
from backtalk._seeds.pcap import sampling
from tests.support.captures import Connection, Reading, datagram, pcap


def visit(number, *more):
    script = b"<220 FTP\r\n", b">USER %d\r\n" % number, b"<331 go\r\n", *more
    return Connection(("10.0.0.1", 30000 + number)).whole(*script)


def visits(count):
    return [packet for number in range(count) for packet in visit(number)]


@pytest.fixture
def limit(monkeypatch):
    return lambda **more: monkeypatch.setattr(sampling, "SAMPLE", sampling.SAMPLE._replace(**more))


def test_the_sample_keeps_the_rare_conversation_and_import_keeps_all(tmp_path):
    packets = visits(600) + visit(600, b">SITE x\r\n") + visit(601)
    reading = Reading(tmp_path, packets, "ftp", is_sampled=True)
    assert len(reading.recordings) == sampling.MAX_SEEDS
    assert any(b"SITE x\r\n" in requests for requests in reading.requests)
    assert "took 250 varied conversations of 602" in reading.warnings
    assert len(Reading(tmp_path, packets, "ftp").recordings) == 602


def test_repeats_are_not_more_than_a_campaign_can_use(tmp_path):
    assert not Reading(tmp_path, visit(1) * 300, "ftp", is_sampled=True).warnings


@pytest.mark.parametrize("wanted", [{}, {"protocol": "ftp"}, {"port": 2121}])
@pytest.mark.parametrize(
    "limits", [{"conversations": 20}, {"packets": 140}, {"size": 510}, {"frames": 140}]
)
def test_reading_ends_at_a_limit(tmp_path, limit, limits, wanted):
    limit(**limits)
    reading = Reading(tmp_path, visits(100), is_sampled=True, **wanted)
    assert len(reading.recordings) == 20
    assert "so backtalk read its first 14" in reading.warnings


def test_a_very_long_conversation_is_cut_at_a_whole_request_and_hides_no_other(tmp_path, limit):
    limit(packets_of_client=4, packets=50)
    packets = visit(0, *[b">NO", b">OP\r\n", b"<200\r\n"] * 100) + visit(1)
    reading = Reading(tmp_path, packets, "ftp", is_sampled=True)
    assert reading.requests == [[b"USER 0\r\n", b"NOOP\r\n"], [b"USER 1\r\n"]]
    assert "only the start of 1 very long conversation" in reading.warnings


def test_traffic_beyond_the_frames_that_are_read_is_left_to_import(tmp_path, limit):
    limit(frames=50)
    packets = [datagram(("10.0.0.1", 40000), ("10.0.0.2", 9), b"noise")] * 60 + visit(0)
    with pytest.raises(SetupError, match="no ftp requests in the first 50 packets") as caught:
        Reading(tmp_path, packets, "ftp", is_sampled=True)
    assert "backtalk import" in caught.value.fix
    assert Reading(tmp_path, packets, "ftp").requests == [[b"USER 0\r\n"]]


@pytest.mark.parametrize("wanted", [{}, {"port": 2121}])
def test_import_refuses_from_the_start_of_a_file_that_is_far_too_large(
    tmp_path, monkeypatch, wanted
):
    monkeypatch.setattr(sampling, "GLANCE_FRAMES", 140)
    monkeypatch.setattr(sampling, "WHOLE", sampling.WHOLE._replace(conversations=50))
    with pytest.raises(SetupError, match=r"Judged by its first 140 packets, .* 50 conversations"):
        Reading(tmp_path, visits(100), **wanted)
    # Both are as long as that one, and within the limit.
    noise = [datagram(("10.0.0.1", 40000), ("10.0.0.2", 53), bytes(10))] * 7
    spread = [packet for number in range(50) for packet in (*visit(number), *noise)]
    for packets in (spread, noise * 50 + visits(50)):
        assert len(Reading(tmp_path, packets, "ftp", **wanted).recordings) == 50


def test_a_large_file_that_is_damaged_early_is_not_taken_for_a_dense_one(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "WHOLE", sampling.WHOLE._replace(conversations=50))
    reading = Reading(tmp_path, pcap(visits(5)) + bytes(1 << 20), "ftp")
    assert len(reading.recordings) == 5
