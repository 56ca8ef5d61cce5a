import pytest

from backtalk._model.case import Message, Reference, Send, Transfer
from backtalk._model.protocol import Dial, Listen
from tests.support import PROTOCOLS

FTP, RTSP, LINES = PROTOCOLS["ftp"], PROTOCOLS["rtsp"], PROTOCOLS["lines"]


def requests(case):
    return [step.message.with_defaults() for step in case if isinstance(step, Send)]


def states(protocol, data, chunk_size):
    dialogue = protocol.start()
    chunks = [data[start : start + chunk_size] for start in range(0, len(data), chunk_size)]
    return [state for chunk in chunks for state in dialogue.receive(chunk)], dialogue.side_requests


@pytest.mark.parametrize("chunk_size", [1, 3, 4096])
@pytest.mark.parametrize(
    ("protocol", "data", "expected"),
    [
        (FTP, b"220 hi\r\n", ["220"]),
        (FTP, b'257 "a\n032 b\n934\n200x" made\r\n200\r\n', ["257", "200"]),
        (FTP, b"211-a\r\n 211 b\r\n500 inner\r\n211 c\r\n211 next\r\n", ["211", "211"]),
        (FTP, b"garbage\r\n1234 no\r\n331 pass\r\n230 unfinished", ["331"]),
        (LINES, b"250-a\n250-b\n250\n404:gone\n", ["250", "404"]),
        (RTSP, b"RTSP/1.0 200 OK\r\n\r\nRTSP/1.0 454 No\r\nCSeq: 1\r\n\r\n", ["200", "454"]),
        (RTSP, b"RTSP/1.0 200 OK\r\ncontent-length: 18\r\n\r\nRTSP/1.0 500 X\r\n\r\n", ["200"]),
        (RTSP, b"RTSP/1.0 200 OK\r\nContent-Length: 9\r\n\r\nshort", []),
        (RTSP, b"$\0\0\4\r\n\r\nRTSP/2.0 200 OK\r\n\r\n", ["200"]),
        (RTSP, b"OPTIONS * RTSP/1.0\r\n\r\nHTTP/1.1 200 OK\r\n\r\n", []),
    ],
)
def test_replies_become_states(protocol, data, expected, chunk_size):
    assert states(protocol, data, chunk_size)[0] == expected


def test_a_fuzzers_bytes_are_kept_exact():
    assert requests(LINES.split(b"A\0\nB\r\rC\r\nD")) == [b"A\0\n", b"B\r\rC\r\n", b"D"]


def test_an_upload_follows_each_ftp_store():
    kinds = [type(step) for step in FTP.split(b"stor a\r\nRETR a\r\nAPPE a\r\n")]
    assert kinds == [Send, Transfer, Send, Send, Transfer]


def test_ftp_asks_for_its_data_connections():
    dialogue = FTP.start()
    assert dialogue.send(Message.of(b"port 127,0,0,1,1,2\r\n"))[0] == "PORT"
    dialogue.send(Message.of(b"NOOP\r\nEPRT !2!::1!7!\r\n"))
    dialogue.receive(b"227 Passive (192,0,2,9,4,1).\r\n229 Extended (|||5000|)\r\n")
    expected = [Listen("127.0.0.1", 258), Listen("::1", 7), Dial(1025), Dial(5000)]
    assert dialogue.side_requests == expected
    assert dialogue.send(Message.of(b"XYZZY\r\n"))[0] == "(other)"


def test_a_reply_left_open_does_not_swallow_the_next():
    dialogue = FTP.start()
    dialogue.receive(b"214-help\r\n")
    dialogue.send(Message.of(b"NOOP\r\n"))
    assert dialogue.receive(b"200 ok\r\n") == ["200"]


def test_rtsp_sends_the_live_session_and_the_true_length():
    (step,) = RTSP.split(b"SET_PARAMETER * RTSP/1.0\r\nSession: old\r\nContent-Length: 2\r\n\r\nab")
    assert Reference("session", b"old") in step.message.segments
    dialogue = RTSP.start()
    before = dialogue.copy()
    dialogue.receive(b"RTSP/1.0 200 OK\r\nSession: live;timeout=60\r\n\r\n")
    longer = Message.of(*step.message.segments[:-1], b"cde", step.message.segments[-1])
    assert dialogue.send(longer)[1].endswith(b"Session: live\r\nContent-Length: 5\r\n\r\nabcde")
    assert b"Session: old" in before.send(longer)[1]


def test_an_upload_stays_due_through_a_request_that_comes_during_the_transfer():
    dialogue = PROTOCOLS["ftp"].start()
    dialogue.send(Message.of(b"STOR file\r\n"))
    dialogue.receive(b"150 go on\r\n")
    dialogue.send(Message.of(b"STAT\r\n"))
    assert dialogue.awaits_upload
    dialogue.receive(b"226 done\r\n")
    assert not dialogue.awaits_upload
