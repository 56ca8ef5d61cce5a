"""Which refusals of a probe are a wedge, by the replies that real servers give."""

import pytest

from backtalk._model.case import Message, Send
from backtalk._model.outcome import GREETING_LABEL, Exchange
from backtalk._target.health_probe import health_score, replies_of
from backtalk._target.wedges import is_wedge
from tests.support import PROTOCOLS


def head(status):
    return b"%s\r\nContent-Length: 0\r\n\r\n" % status


def sip(status):
    return head(b"SIP/2.0 %s\r\nCall-ID: 1\r\nCSeq: 1 REGISTER" % status)


def http(status):
    return head(b"HTTP/1.1 " + status)


def dns(code):
    return b"\0\1\x81" + bytes([code]) + bytes(8)


# For each protocol: a request, and the reply that accepts it.
HEALTHY = {
    "ftp": (b"PASS secret\r\n", b"230 in\r\n"),
    "pop3": (b"PASS secret\r\n", b"+OK\r\n"),
    "imap": (b"a LOGIN a secret\r\n", b"a OK in\r\n"),
    "http": (b"GET /a HTTP/1.1\r\nHost: a\r\n\r\n", http(b"200 OK")),
    "sip": (head(b"REGISTER sip:a SIP/2.0\r\nCall-ID: 1\r\nCSeq: 1 REGISTER"), sip(b"200 OK")),
    "resp": (b"*1\r\n$4\r\nPING\r\n", b"+PONG\r\n"),
    "mqtt": (b"\x10\x0d\0\4MQTT\4\2\0\0\0\1a", b"\x20\2\0\0"),
    "dns": (b"\0\1\1\0\0\1" + bytes(6) + b"\1a\0\0\1\0\1", dns(0)),
    "raw": (b"get a\n", b"value\n"),
}


def conversation(protocol, case, reply):
    dialogue = protocol.start()
    label, sent = dialogue.send(case[0].message)
    states = (*(dialogue.receive(reply) if reply else ()), *dialogue.pause(False))
    return [Exchange(GREETING_LABEL, b"", b"", ()), Exchange(label, sent, reply, states)]


def judged(name, refusal, to_nonsense):
    protocol, (request, acceptance) = PROTOCOLS[name], HEALTHY[name]
    probe = (Send(Message.of(request)),)
    healthy, now = (conversation(protocol, probe, each) for each in (acceptance, refusal))
    assert health_score(protocol, now) < health_score(protocol, healthy)

    def play(case):
        assert case != probe
        return conversation(protocol, case, to_nonsense)

    return is_wedge(protocol, probe, replies_of(healthy), now, play)


@pytest.mark.parametrize(
    ("name", "refusal", "to_nonsense"),
    [
        ("sip", sip(b"400 Bad Request"), b""),
        ("sip", sip(b"500 Server Internal Error"), b""),  # what RFC 3261 gives a stale CSeq
        ("ftp", b"530 Login incorrect.\r\n", b"530 Please login with USER and PASS.\r\n"),
        ("ftp", b"421 Too many failed logins\r\n", b"421 Too many failed logins\r\n"),
        ("ftp", b"550 File unavailable\r\n", b"500 what?\r\n"),
        ("pop3", b"-ERR [AUTH] Authentication failed.\r\n", b"-ERR Unknown command.\r\n"),
        ("imap", b"a NO [AUTHENTICATIONFAILED] failed\r\n", b"* BAD Error\r\n"),
        ("http", http(b"404 Not Found") + b"server busy", http(b"400 Bad Request")),
        ("http", http(b"401 Unauthorized"), http(b"400 Bad Request")),
        ("http", http(b"429 Too Many Requests"), http(b"429 Too Many Requests")),
        ("resp", b"-NOAUTH Authentication required.\r\n", b"-ERR unknown command\r\n"),
        ("mqtt", b"\x20\2\0\5", b""),
        ("dns", dns(5), dns(1)),
        ("raw", b"error no such key\n", b"error unknown command\n"),
        ("raw", b"error account is locked\n", b"error account is locked\n"),
    ],
)
def test_a_refusal_that_a_client_can_bring_about_is_no_wedge(name, refusal, to_nonsense):
    assert not judged(name, refusal, to_nonsense)


@pytest.mark.parametrize(
    ("name", "refusal", "to_nonsense"),
    [
        *((name, b"", b"") for name in HEALTHY),
        ("sip", sip(b"503 Later"), b""),
        ("ftp", b"421 later\r\n", b"500 what?\r\n"),
        ("ftp", b"530 Sorry, the maximum number of allowed clients are connected\r\n", b""),
        ("ftp", b"500 what?\r\n", b"500 what?\r\n"),
        ("pop3", b"-ERR [SYS/TEMP] later\r\n", b"-ERR Unknown command.\r\n"),
        ("imap", b"a NO [UNAVAILABLE] later\r\n", b"* BAD Error\r\n"),
        ("http", http(b"500 Oops"), http(b"400 Bad Request")),
        ("http", http(b"400 Bad Request"), http(b"400 Bad Request")),
        ("resp", b"-ERR max number of clients reached\r\n", b""),
        ("mqtt", b"\x20\2\0\3", b""),
        ("dns", dns(2), dns(1)),
        ("raw", b"error server busy\n", b"error unknown command\n"),
        ("raw", b"error database is locked\n", b"error database is locked\n"),
    ],
)
def test_a_server_that_is_silent_blames_itself_or_reads_nothing_is_wedged(
    name, refusal, to_nonsense
):
    assert judged(name, refusal, to_nonsense)
