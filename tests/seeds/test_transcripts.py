"""Transcripts, and cutting any recording into requests."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtalk._model.errors import SetupError
from backtalk._model.recording import Boundaries, Recording, Turn, Wanted
from backtalk._model.settings.target import Transport
from backtalk._seeds.formats import read_recordings
from backtalk._seeds.framing import framed, requests_in
from backtalk._seeds.load import seeds_of
from backtalk._seeds.transcript import folder
from backtalk._seeds.transcript.folder import readable_transcript
from backtalk._seeds.transcript.parse import parse_transcripts
from backtalk._seeds.transcript.write import transcript_of
from tests.support import PROTOCOLS
from tests.support.captures import script_of
from tests.support.editors import SAVED_AS
from tests.support.seeds import load_seeds

TITLE = "# backtalk transcript\n"
AWKWARD = [b" ", b"\r\n", b"\n", b"\\", b"\t", b"#", b"x ", b"word", b"\xa0", b"\x1a", b"a" * 199]
DATA = st.binary(max_size=40) | st.lists(st.sampled_from(AWKWARD), max_size=8).map(b"".join)
RECORDINGS = st.builds(
    Recording,
    name=st.just("t"),
    turns=st.lists(st.builds(Turn, st.booleans(), DATA, st.just(0), st.none()), max_size=5).map(
        tuple
    ),
    boundaries=st.sampled_from([Boundaries.REQUESTS, Boundaries.STREAM]),
    transport=st.none() | st.sampled_from(Transport),
    port=st.none() | st.integers(1, 65535),
    protocol=st.sampled_from(["", "ftp"]),
)
WRITTEN = r"""# backtalk transcript
protocol: ftp
Transport = TCP  # a remark

< 220-Hello\r\n
| 220  # all of this\x20
> CWD café\\\t\r\n
  >x 00 ff  # two bytes
|x 0x0D,0x0A
>
"""


def recording_of(*script, boundaries=Boundaries.STREAM, **more):
    turns = tuple(Turn(each.startswith(b">"), each[1:]) for each in script)
    return Recording("t", turns, boundaries, **more)


@given(RECORDINGS)
def test_a_transcript_gives_back_exactly_what_was_written(recording):
    text = transcript_of(recording)
    assert parse_transcripts(text, "t") == [recording]
    assert text.isascii()
    assert all(line.isprintable() and line == line.strip() for line in text.split("\n"))


def test_text_is_written_as_text_and_the_rest_in_hex():
    recording = recording_of(b">PUT /a \r\n\r\n\0\1\2", b"<\0\xffok", b">end ")
    assert [" ".join(line.split()) for line in transcript_of(recording).splitlines()[4:]] == [
        *(r"> PUT /a \r\n", r"| \r\n", "|x 00 01 02 # ..."),
        *("<x 00 ff 6f 6b # ..ok", r"> end\x20"),
    ]


EDITORS = SAVED_AS | {
    "trailing-spaces": lambda text: text.replace(b"\r\n", b" \t\r\n"),
    "utf-16": lambda text: text.decode().encode("utf-16"),
}


@pytest.mark.parametrize("save", EDITORS.values(), ids=list(EDITORS))
def test_a_transcript_reads_the_same_however_it_was_saved(tmp_path, save):
    (tmp_path / "t.txt").write_bytes(save(WRITTEN.replace("\n", "\r\n").encode()))
    (recording,) = read_recordings(tmp_path, Wanted(), pytest.fail)
    assert (recording.protocol, recording.transport) == ("ftp", Transport.TCP)
    assert script_of(recording.turns) == [
        *(b"<220-Hello\r\n220  # all of this ", ">CWD café\\\t\r\n".encode(), b">\0\xff\r\n", b">")
    ]


@pytest.mark.parametrize(
    "line",
    ["USER a", ">USER", r"> C:\dir", "> a\\", ">x 0", ">x zz", "| a", "port: 0", "protocl: ftp",
     "transport: sctp", "protocol: ../up"],
)  # fmt: skip
def test_a_mistake_is_named_with_its_line(line):
    with pytest.raises(SetupError, match="t, line 3, "):
        parse_transcripts(f"{TITLE}\n{line}\n", "t")


def test_transcripts_may_follow_one_another():
    found = parse_transcripts(f"{TITLE}port: 1\n> a\n{TITLE}> b\n", "t")
    assert [(each.port, script_of(each.turns)) for each in found] == [(1, [b">a"]), (None, [b">b"])]


@pytest.mark.parametrize(
    ("name", "content", "request_", "warning"),
    [
        ("seed", "> quoted\n", b"> quoted\r\n", "taken for a raw seed"),
        ("a.transcript", "> NOOP\n", b"NOOP", "has no line end"),
        ("seed", "NOOP\n" + TITLE, b"NOOP\r\n", ""),
    ],
)
def test_only_its_title_or_name_makes_a_file_a_transcript(
    tmp_path, name, content, request_, warning
):
    (tmp_path / name).write_text(content)
    notices = []
    (entry,) = load_seeds(tmp_path, PROTOCOLS["lines"], notices.append)
    assert entry.case[0].message.with_defaults() == request_
    assert [warning in notice.text for notice in notices] == [True] * bool(warning)


def test_what_is_saved_can_always_be_read_again(monkeypatch):
    monkeypatch.setattr(folder, "MAX_FILE_BYTES", 100_000)
    monkeypatch.setattr(folder, "_ROOM_BYTES", 99_000)
    recording, notices = recording_of(b">a", b"<" + bytes(50_000), b">b", b">" + bytes(50_000)), []
    (again,) = parse_transcripts(readable_transcript(recording, notices.append), "t")
    assert script_of(again.turns) == [b">a", b"<" + bytes(1 << 14), b">b"]
    assert "Kept 3 of its 4 messages" in notices[0].text


POST = b"POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n"


@pytest.mark.parametrize(
    ("protocol", "recorded", "expected"),
    [
        ("ftp", [b">A\r\nB", b">\r\n", b"<1", b"<2"], [b">A\r\n", b">B\r\n", b"<12"]),
        ("http", [b">" + POST, b"<100", b">hi", b"<200"], [b">" + POST + b"hi", b"<100200"]),
        ("ftp", [b">US", b"<220 FTP\r\n", b">ER\r\n"], [b"<220 FTP\r\n", b">USER\r\n"]),
        ("raw", [b"<0", b">a", b">b", b"<1", b">c"], [b"<0", b">ab", b"<1", b">c"]),
    ],
    ids=["pipelined", "100-continue", "crossing-greeting", "raw"],
)
def test_replies_keep_their_places_between_requests(protocol, recorded, expected):
    assert script_of(framed(recording_of(*recorded), PROTOCOLS[protocol])) == expected


@given(RECORDINGS, st.sampled_from(sorted(PROTOCOLS)))
def test_framing_loses_no_byte_of_either_side(recording, protocol):
    turns = framed(recording, PROTOCOLS[protocol])
    for side in (True, False):
        before, after = (
            b"".join(turn.data for turn in each if turn.from_client == side)
            for each in (recording.turns, turns)
        )
        assert before == after


def test_the_same_requests_make_one_seed_that_keeps_the_replies():
    answered = recording_of(b">PWD\r\n", b"<257\r\n")
    typed = recording_of(b">PWD\n", boundaries=Boundaries.TYPED)
    (seed,) = seeds_of([typed, answered, typed], PROTOCOLS["ftp"], pytest.fail)
    assert seed.turns == answered.turns


def test_seeds_of_the_other_transport_are_left_out():
    tcp, notices = recording_of(b">a\n", transport=Transport.TCP), []
    udp = replace(recording_of(b">b\n"), transport=Transport.UDP)
    (seed,) = seeds_of([udp, tcp], PROTOCOLS["lines"], notices.append)
    assert requests_in(seed.turns) == [b"a\n"]
    assert "left out" in notices[0].text


def test_a_replayable_file_gets_the_protocols_references(tmp_path):
    requests = PROTOCOLS["rtsp"].seeds[1]
    (tmp_path / "id:0").write_bytes(b"".join(len(r).to_bytes(4, "little") + r for r in requests))
    (entry,) = load_seeds(tmp_path, PROTOCOLS["rtsp"], pytest.fail)
    assert entry.case == PROTOCOLS["rtsp"].case_of(requests)
    assert any(len(step.message.segments) > 1 for step in entry.case)
