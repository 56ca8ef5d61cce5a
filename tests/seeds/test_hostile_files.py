"""No file causes a traceback, a hang or unbounded memory."""

import gzip
import struct
import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backtalk._commands.seeds import read_conversations
from backtalk._model.errors import SetupError
from backtalk._model.recording import Wanted
from backtalk._seeds.formats import read_recordings
from backtalk._seeds.pcap import sampling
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
    pcapng,
)

FTP = Connection().whole(b"<220 FTP\r\n", b">USER a\r\n", b"<331\r\n", b">PASS b\r\n")
MIXED = [
    *FTP,
    datagram(CLIENT, SERVER, DNS_QUERY),
    *fragments(CLIENT, SERVER, bytes(70)),
    *fragments(("fd00::1", 9), ("fd00::2", 2121), bytes(70)),
]
SAMPLES = [
    pcap(MIXED),
    pcapng([(n % 2, ethernet(p) if n % 2 else p) for n, p in enumerate(MIXED)], [101, 1]),
    gzip.compress(pcap(MIXED), mtime=0),
    pcap([ip("10.1.0.1", "10.1.0.2", 47, b"\0\0\x88\x47\0\1\1\x40" + each) for each in MIXED]),
    pcap([datagram(CLIENT, ("10.1.0.2", 4789), b"\x08" + bytes(7) + ethernet(p)) for p in FTP]),
    b"# backtalk transcript\nprotocol: ftp\nport: 21\n< 220\\r\\n\n> USER \\x00\n|x 0d 0a # end\n",
    b"\6\0\0\0NOOP\r\n\3\0\0\0PWD",
]
EDITS = st.lists(st.tuples(st.integers(0, 1999), st.binary(min_size=1, max_size=4)), max_size=8)


@settings(max_examples=500)
@given(st.sampled_from(SAMPLES), EDITS, st.none() | st.integers(0, 1999), st.booleans())
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, sample, edits, length, has_port):
    content, file = bytearray(sample), tmp_path_factory.getbasetemp() / "damaged"
    for at, data in edits:
        content[at % len(sample) : at % len(sample) + len(data)] = data
    file.write_bytes(content[:length])
    with suppress(SetupError):
        found = read_conversations([file], Wanted(port=2121 if has_port else None), lambda _: None)
        assert found
        assert sum(len(turn.data) for each in found for turn in each.turns) < 2000


def peak_of_reading(file, **wanted):
    tracemalloc.start()
    try:
        recordings = read_recordings(file, Wanted(**wanted), lambda notice: None)
        return recordings, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("port", "pack"), [(None, bytes), (2121, lambda d: gzip.compress(d, 1))])
def test_memory_follows_the_wanted_conversations(tmp_path, port, pack):
    download = Connection(server=("10.0.0.9", 9000))
    noise = [*download.open(), *download.say(b">get", b"<" + bytes(60_000))]
    noise += noise[-1:] * 400
    for n in range(3000):
        client = f"10.1.{n >> 8}.{n & 255}", 50000
        noise += [datagram(client, ("10.0.0.9", 9001), bytes(1400))]
        noise += fragments(client, ("10.0.0.9", 9001), bytes(100))[:1] * (n % 4 == 0)
    content = pcap(FTP[:4] + noise + FTP[4:])
    (tmp_path / "busy").write_bytes(pack(content))
    Reading(tmp_path, FTP)  # The imports are not to be counted.
    (recording,), peak = peak_of_reading(tmp_path / "busy", port=port)
    assert len(recording.turns) == 4
    assert peak < len(content) / 10


def test_a_huge_declared_length_is_not_believed(tmp_path):
    huge = struct.pack("<4I", 6, 0xFFFFFFF0, 0xFFFFFFF0, 0xFFFFFFF0)
    for content in (pcap(FTP), pcapng([(0, each) for each in FTP])):
        reading = Reading(tmp_path, content + huge)
        assert "4,294,967,280 bytes, over the limit of 16 MiB" in reading.warnings
        assert peak_of_reading(tmp_path / "capture")[1] < 1 << 20


@pytest.mark.parametrize(
    ("head", "filler", "problem"),
    [
        (pcap([]), b"\0", "empty record"),
        (pcap([]), pcap([b"\0"])[24:], "expands too much"),
        (pcapng([]), b"\5\0\0\0\x0c\0\0\0\x0c\0\0\0", "expands too much"),
        (b"", b"NOOP\r\n", "larger than 16 MiB"),
    ],
    ids=["zeros", "packets", "blocks", "text"],
)
def test_a_gzip_bomb_is_refused_long_before_its_end(tmp_path, head, filler, problem):
    member = gzip.compress(filler * ((1 << 20) // len(filler)))
    (tmp_path / "bomb.gz").write_bytes(gzip.compress(head) + member * 4000)
    with pytest.raises(SetupError, match=problem):
        read_recordings(tmp_path, Wanted(), print)


def test_a_capture_over_the_size_limit_is_not_read(tmp_path):
    with (tmp_path / "sparse").open("wb") as file:
        file.write(pcap(FTP))
        file.truncate(9 << 30)
    with pytest.raises(SetupError, match="larger than 8 GiB"):
        read_recordings(tmp_path, Wanted(), print)


@pytest.mark.parametrize("limit", ["size", "packets", "conversations"])
def test_too_much_wanted_traffic_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(sampling, "WHOLE", sampling.WHOLE._replace(**{limit: 1}))
    with pytest.raises(SetupError, match="over the limit"):
        Reading(tmp_path, MIXED, port=2121)


def test_another_format_under_a_captures_name_is_no_raw_seed(tmp_path):
    (tmp_path / "a.pcap.zst").write_bytes(b"\x28\xb5\x2f\xfd and so on")
    with pytest.raises(SetupError, match="neither pcap nor pcapng"):
        read_recordings(tmp_path, Wanted(), print)


@pytest.mark.parametrize(("name", "message"), [("a.transcript", b">\n"), ("a", b"\1\0\0\0a")])
def test_too_many_messages_are_refused(tmp_path, name, message):
    (tmp_path / name).write_bytes(message * 100_001)
    with pytest.raises(SetupError, match="100,000 messages"):
        read_recordings(tmp_path, Wanted(), print)


@pytest.mark.parametrize("content", [b"\xfe\xff\x81\x92\xa3\xb4", b"\xff\xfe\1\0", b"\x1f\x8b\0"])
def test_a_binary_seed_that_begins_like_another_format_stays_as_it_is(tmp_path, content):
    (tmp_path / "from.pcap.raw").write_bytes(content)
    (recording,) = read_recordings(tmp_path, Wanted(), lambda notice: None)
    assert [turn[:2] for turn in recording.turns] == [(True, content)]
