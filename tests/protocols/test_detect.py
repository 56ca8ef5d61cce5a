import pytest

from backtalk._model.recording import Boundaries, Recording, Turn
from backtalk._model.settings.target import Transport
from backtalk._protocols.detect import recognise
from tests.support.protocols import WITH_SEEDS

GREETINGS = {"ftp": b"220 ready\r\n", "smtp": b"220 mail ESMTP\r\n", "pop3": b"+OK ready\r\n"}


def typed(data):
    return [Recording("seed", (Turn(True, data),), Boundaries.TYPED)]


def names(*arguments, **more):
    return [protocol.name for protocol in recognise(*arguments, **more)]


@pytest.mark.parametrize("protocol", WITH_SEEDS, ids=lambda each: f"{each.name}-{each.transport}")
def test_each_protocols_seeds_are_told_from_all_others(protocol):
    for seed in protocol.seeds:
        turns = tuple(Turn(True, request) for request in seed)
        recording = Recording("seed", turns, Boundaries.REQUESTS, protocol.transport)
        (found,) = recognise([recording], GREETINGS.get(protocol.name, b""))
        assert (found.name, found.transport) == (protocol.name, protocol.transport)


def test_a_greeting_or_a_port_settles_what_the_seeds_leave_open():
    login = typed(b"USER a\nPASS b\n")
    assert names(login) == ["ftp", "pop3"]
    assert names(login, b"+OK\r\n") == names(login, port=110) == ["pop3"]
    assert names(login, b"220 hi\r\n", port=110) == ["ftp"]


def test_without_seeds():
    assert names([], b"SSH-2.0-x\r\n", 8080) == ["ssh"]
    assert names([], port=53, transport=Transport.UDP) == ["dns"]
    assert names([], port=21) == names([], b"hello\n", 80) == names([], port=7) == []


def test_a_borrowed_port_or_greeting_is_not_enough():
    unknown = typed(b"FROB 1\n")
    assert names(unknown, port=80) == names(unknown, b"220 notes\r\n") == []


def heard(*script, port=None):
    turns = tuple(Turn(each.startswith(">"), each[1:].encode() + b"\r\n") for each in script)
    return [Recording("seed", turns, Boundaries.STREAM, Transport.TCP, port)]


SASL = ">AUTH LOGIN", "<334 VXNlcg==", ">YQ==", "<334 UGFzcw==", ">Yg==", "<235 ok"


@pytest.mark.parametrize(
    ("recordings", "expected"),
    [
        (heard("<220 mx ESMTP", *SASL, ">MAIL FROM:<a@b>", "<250 ok", port=25), ["smtp"]),
        (heard("<220 mx", *SASL), ["smtp"]),
        (heard("<+OK", ">AUTH LOGIN", "<+ VXNlcg==", ">YQ==", "<+OK"), ["pop3"]),
        (typed(b"AUTH LOGIN\nYQ==\nYg==\nMAIL FROM:<a@b>\n"), ["smtp"]),
        (typed(b"USER a\nPASS b\nSYST\nPWD\nMKD x\nQUIT\n"), ["ftp"]),
        (typed(b"USER a\nPASS b\nUIDL\nTOP 1 0\nQUIT\n"), ["pop3"]),
        (typed(b"NOOP\nUSER a\nPASS b\nPWD\n"), ["ftp"]),
        (heard(">USER a", "<331 more"), ["ftp"]),
        (heard(">USER a", "<+OK"), ["pop3"]),
        (heard(">PWD", "<257 /", ">CWD a", "<250 ok", port=21), ["ftp"]),
        (heard("<* OK hi", ">a SELECT INBOX", "<a OK", ">b NOOP"), ["imap"]),
        (heard("<220 mx", ">EHLO a", "<250 mx", ">QUIT", port=2121), ["smtp"]),
        (typed(b"USER a\nPASS b\nTYPE x\nFROB\nZAP\n"), ["ftp", "pop3"]),
        (heard("<220 notes", ">NEW a", "<200 ok", ">LIST", "<200 a", ">SHOW a"), []),
        (typed(b"LIST\nSTAT\nQUIT\n"), []),
    ],
)
def test_the_whole_conversation_decides(recordings, expected):
    assert names(recordings) == expected
