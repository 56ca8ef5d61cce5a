"""Exact states, boundaries and marks for SMTP, POP3, IMAP, HTTP, IPP and SIP."""

import re
from random import Random

import pytest

from backtalk._model.case import Length, Message
from backtalk._model.protocol import Listen
from backtalk._model.roles import Choice, Seed
from backtalk._model.settings.target import Transport
from backtalk._search.mutate.default import CaseMutator
from tests.support import PROTOCOLS

SMTP, POP3, IMAP, HTTP, IPP, SIP, FTP, RTSP = (
    PROTOCOLS[name] for name in ("smtp", "pop3", "imap", "http", "ipp", "sip", "ftp", "rtsp")
)
SIP_TCP = SIP.over(Transport.TCP)

GET, HEAD = b"GET / HTTP/1.1\r\n\r\n", b"HEAD / HTTP/1.1\r\n\r\n"
FAKE = b"HTTP/1.1 500 X\r\n\r\n"
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n"
INVITE = b"INVITE sip:b SIP/2.0\r\nv: SIP/2.0/UDP h:5070\r\ni: c\r\nCSeq: 1 INVITE\r\n\r\n"


def http(code, body=b"", length=None, kind=b"text/plain"):
    head = b"HTTP/1.1 %d X\r\nContent-Type: %b\r\nContent-Length: %d\r\n\r\n"
    return head % (code, kind, len(body) if length is None else length) + body


def ipp(status, attributes=b""):
    body = b"\2\0" + status.to_bytes(2) + b"\0\0\0\1" + attributes + b"\3"
    return http(200, body, kind=b"application/ipp")


def sample(protocol, containing):
    return next(request for request in protocol.sample_requests if containing in request)


@pytest.mark.parametrize("chunk_size", [1, 3, 4096])
@pytest.mark.parametrize(
    ("protocol", "sent", "replies", "expected"),
    [
        (SMTP, b"", b"250-a\r\n250-b\r\n250 c\r\n250 next\r\n", "250, 250"),
        (HTTP, GET * 2, http(200, FAKE) + http(404), "200, 404"),
        (HTTP, GET * 2, http(200, b"no line end") + http(404), "200, 404"),
        (HTTP, GET + HEAD + GET, http(200, FAKE) + http(200, length=18) + FAKE, "200, 200, 500"),
        (HTTP, GET * 3, http(304, length=9) + http(204, length=9) + http(400), "304, 204, 400"),
        (HTTP, HEAD * 2, b"HTTP/1.1 103 X\r\n\r\n" + http(200, length=9) + FAKE, "103, 200, 500"),
        (HTTP, GET, b"HTTP/1.0 200 OK\r\n\r\n" + FAKE, "200"),
        (HTTP, GET, b"HTTP/1.1 101 X\r\n\r\n" + FAKE, "101"),
        (HTTP, b"CONNECT a:1 HTTP/1.1\r\n\r\n", http(200) + FAKE, "200"),
        (
            HTTP,
            GET * 2,
            b"HTTP/1.1 200 X\r\n%b12;a\r\n%b\r\n0\r\nA: b\r\n\r\n" % (CHUNKED, FAKE) + http(404),
            "200, 404",
        ),
        (IPP, b"", ipp(0) + ipp(0x0500), "successful-ok, server-error-internal-error"),
        (IPP, b"", ipp(0x040A), "client-error-document-format-not-supported"),
        (IPP, b"", ipp(0x04FF) + ipp(0x1002), "client-error 0x04ff, status 0x1002"),
        (IPP, b"", http(200, b"\2", kind=b"application/ipp") + http(426), "HTTP 200, HTTP 426"),
        (SIP_TCP, b"", b"SIP/2.0 200 X\r\nl : 17\r\n\r\nSIP/2.0 500 X\r\n\r\n", "200"),
        (SIP_TCP, b"", b"\r\nSIP/2.0 100 X\r\n\r\nBYE sip:a SIP/2.0\r\n\r\n", "100, BYE"),
        (POP3, b"LIST 1\r\nlist\r\n", b"+OK\r\n+OK\r\n-ERR\r\n..\r\n.\r\n", "+OK LIST, +OK LIST"),
        (POP3, b"RETR 9\r\nNOOP\r\n", b"-ERR [IN-USE] no\r\n+OK\r\n", "-ERR [IN-USE], +OK NOOP"),
        (POP3, b"AUTH PLAIN\r\n", b"+ \r\n", "+"),
        (IMAP, b"", b"* OK hi\r\n* OK [UNSEEN 1]\r\n* 1 EXISTS\r\n* BYE\r\n", "* OK, * BYE"),
        (IMAP, b"a NOOP\r\nb uid copy 1 x\r\n", b"b OK\r\na OK\r\n", "OK UID COPY, OK NOOP"),
        (IMAP, b"a FETCH 1\r\n", b"* 1 FETCH ({7}\r\na BAD\r\n NO)\r\na OK\r\n", "OK FETCH"),
        (IMAP, b"", b"a BAD not {9}\r\na NO [LIMIT]\r\na NO [ECHO]\r\n", "BAD, NO [LIMIT], NO"),
    ],
)
def test_replies_become_states(protocol, sent, replies, expected, chunk_size):
    dialogue = protocol.start()
    dialogue.send(Message.of(sent))
    chunks = [replies[start : start + chunk_size] for start in range(0, len(replies), chunk_size)]
    states = [state for chunk in chunks for state in dialogue.receive(chunk)]
    states += dialogue.pause(closed=False)
    assert ", ".join(states) == expected
    assert dialogue.pause(closed=True) == []


def test_a_reply_cut_short_counts_once_the_server_closes():
    dialogue = HTTP.start()
    assert dialogue.receive(http(200, b"a", length=9)) + dialogue.pause(closed=False) == []
    assert dialogue.pause(closed=True) == ["200"]
    dialogue.reconnected()
    assert dialogue.receive(http(404)) == ["404"]


@pytest.mark.parametrize(
    ("protocol", "accepted", "refused"),
    [
        (SMTP, "354", "421"),
        (HTTP, "304", "404"),
        (IPP, "successful-ok-conflicting-attributes", "client-error-gone"),
        (IPP, "HTTP 100", "HTTP 400"),
        (SIP, "NOTIFY", "603"),
        (POP3, "+", "-ERR"),
        (IMAP, "OK SELECT", "* BAD"),
    ],
)
def test_states_accept_or_refuse(protocol, accepted, refused):
    assert (protocol.accepts(accepted), protocol.accepts(refused)) == (True, False)


@pytest.mark.parametrize(
    ("protocol", "requests"),
    [
        (SMTP, [b"data\r\n", b"A: b\r\n\r\nQUIT\r\n..\r\n.\r\n", b"QUIT\r\n"]),
        (SMTP, [b"DATA\r\n", b"RSET\r\n", b"DATA\r\n", b".\r\n", b"BDAT 6\r\nQUIT\r\n", b"QUIT"]),
        (HTTP, [b"POST / HTTP/1.1\r\ncontent-length:18\r\n\r\n" + GET, GET]),
        (HTTP, [b"POST / HTTP/1.1\r\n%b12\r\n%b\r\n0\r\nA: b\r\n\r\n" % (CHUNKED, GET), GET]),
        (IPP, [b"POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\n\3POST\r\n\r\n", GET]),
        (SIP, [b"%b sip:a SIP/2.0\r\n\r\n" % each for each in (b"PRACK", b"INFO", b"NEW")]),
        (SIP, [INVITE + b"v=0\r\n", b"SIP/2.0 200 OK\r\nl: 99\r\n\r\nv=0\r\n", INVITE]),
        (SIP, [sample(SIP, b"sipfrag"), INVITE]),
        (SIP_TCP, [b"\r\n\r\n", b"INFO a SIP/2.0\r\nl: %d\r\n\r\n" % len(INVITE) + INVITE, INVITE]),
        (IMAP, [b"a LOGIN {3}\r\na\r\n {3+}\r\n{1}\r\n", b"a IDLE\r\n", b"DONE\r\n"]),
    ],
)
def test_requests_are_cut_where_they_end(protocol, requests):
    assert protocol.frame(b"".join(requests)) == requests


@pytest.mark.parametrize(
    "saved",
    [
        pytest.param(lambda raw: raw.replace(b"\r\n", b"\n"), id="lf"),
        pytest.param(lambda raw: raw.replace(b"\r\n", b"\r"), id="cr"),
        pytest.param(lambda raw: raw.replace(b"\r\n", b" \r\n"), id="spaces"),
        pytest.param(lambda raw: raw.rstrip(), id="no-last-line-end"),
        pytest.param(lambda raw: b"\r\n" + raw + b"\r\n\t\r\n", id="blank-lines"),
    ],
)
@pytest.mark.parametrize("protocol", [SMTP, POP3, IMAP, HTTP, SIP, SIP_TCP, RTSP])
def test_a_file_as_an_editor_saves_it_reads_like_the_clean_one(protocol, saved):
    with_bodies = [[each] for each in protocol.sample_requests if b"\r\n" in each.rstrip()]
    # No editor saves WebSocket's frames.
    typed = [seed for seed in protocol.seeds if b"Upgrade: websocket" not in seed[0]]
    for requests in (*typed, *with_bodies):
        assert protocol.frame_typed(saved(b"".join(requests))) == list(requests)


@pytest.mark.parametrize("protocol", [SMTP, POP3, IMAP, HTTP, IPP, SIP, RTSP])
def test_a_fuzzers_bytes_are_kept_exact(protocol):
    raw = b"\n A\0 \n\n \r\rB \r\n\r\nC"
    assert b"".join(protocol.frame_typed(raw)) == raw


@pytest.mark.parametrize(
    ("protocol", "script"),
    [
        (SMTP, [(b"NO", False), (b"OP\r\n", True), (b"BDAT 9\r\nab\r\n", False), (b"12345", True)]),
        (SMTP, [b"354 go\r\n", (b"QUIT\r\n", False), (b".", False), (b"\r\n", True)]),
        (HTTP, [(b"PUT / HTTP/1.1\r\nContent-Length: 20\r\n\r\n", False), (GET, False)]),
        (HTTP, [(b"PUT / HTTP/1.1\r\nExpect: 100-continue\r\n" + CHUNKED, True)]),
        (RTSP, [(b"$\0\0\4\r\n\r\n", False), (b"PLAY * RTSP/1.0\r\n", False), (b"\r\n", True)]),
        (SIP, [(INVITE, True), (sample(SIP, b"ACK"), False), (b"SIP/2.0 200 OK\r\n\r\n", False)]),
        (SIP_TCP, [(INVITE[:-2], False), (b"\r\n", True), (sample(SIP, b"ACK"), False)]),
        (POP3, [(b"NO", False), (b"OP\r\n", True)]),
        (IMAP, [(b"a LOGIN {2+}\r\n", False), (b"\r\n", False), (b" {1}\r\n", True)]),
    ],
)
def test_only_a_whole_request_awaits_a_reply(protocol, script):
    dialogue = protocol.start()
    for step in script:
        if isinstance(step, bytes):
            dialogue.receive(step)
        else:
            dialogue.send(Message.of(step[0]))
            assert dialogue.awaits_reply is step[1], step


def test_sip_fills_in_each_calls_tag_and_answers_the_servers_request():
    dialogue = SIP.start()
    for call, method, tag in ((b"c", b"INVITE", 1), (b"d", b"INVITE", 2), (b"c", b"OPTIONS", 3)):
        reply = b"SIP/2.0 200 OK\r\nt: <sip:b>\r\n ;tag=%d\r\ni: %b\r\nCSeq: 1 %b\r\n\r\n"
        assert dialogue.receive(reply % (tag, call, method)) == ["200"]
    bye = b"BYE sip:b SIP/2.0\r\nFrom: <sip:a>;tag=a\r\nTo: <sip:b>;tag=%b\r\nCall-ID: %b\r\n\r\n"
    for call, tag in ((b"c", b"1"), (b"d", b"2"), (b"other", b"2")):
        assert dialogue.send(SIP.mark(bye % (b"old", call))) == ("BYE", bye % (tag, call))
    copied = b"\r\nv: SIP/2.0/UDP h;branch=%b\r\nf: <sip:b>;tag=%b\r\ni: %b\r\nCSeq: %b\r\n\r\n"
    live, old = copied % (b"z", b"t", b"c", b"7 NOTIFY"), copied % (b"x", b"x", b"x", b"1 BYE")
    assert dialogue.receive(b"NOTIFY sip:a SIP/2.0" + live) == ["NOTIFY"]
    assert dialogue.send(SIP.mark(b"SIP/2.0 200 OK" + old))[1] == b"SIP/2.0 200 OK" + live


def test_sip_counts_a_repeated_datagram_only_if_its_request_was_repeated():
    dialogue, reply = SIP.start(), b"SIP/2.0 486 Busy\r\nCSeq: 1 INVITE\r\n\r\n"
    assert [dialogue.receive(reply), dialogue.receive(reply)] == [["486"], []]
    dialogue.send(Message.of(INVITE))
    assert dialogue.receive(reply) == ["486"]


@pytest.mark.parametrize(
    ("sent_by", "expected"),
    [
        (b"192.0.2.1:5070", [Listen("127.0.0.1", 5070)]),
        (b"[2001:db8::1]:5070", [Listen("::1", 5070)]),
        (b"192.0.2.1:5060", [Listen("127.0.0.1", 25060)]),
        (b"phone.example.org", [Listen("127.0.0.1", 25060)]),
        (b"192.0.2.1:5070;rport", []),
    ],
)
def test_sip_listens_where_its_via_sends_the_reply(sent_by, expected):
    (step,), dialogue = SIP.split(INVITE.replace(b"h:5070", sent_by)), SIP.start()
    sent = dialogue.send(step.message)[1]
    assert dialogue.side_requests == expected
    assert all(b":%d" % listen.port in sent for listen in expected)


def test_ipp_sends_the_live_job_id():
    dialogue, job = IPP.start(), b"\x21\0\6job-id\0\4"
    dialogue.receive(ipp(0, b"\2" + job + b"\0\0\1\n"))
    label, sent = dialogue.send(IPP.mark(sample(IPP, b"last-document")))
    assert (label, job + b"\0\0\1\n" in sent) == ("Send-Document", True)


@pytest.mark.parametrize(
    ("recorded", "played"),
    [
        (b"port 192,0,2,7,200,1\r\n", b"port 127,0,0,1,200,1\r\n"),
        (b"PORT 127,0,0,1,0,20\r\n", b"PORT 127,0,0,1,78,52\r\n"),
        (b"EPRT !2!2001:db8::1!40000!\r\n", b"EPRT !1!127.0.0.1!40000!\r\n"),
        (b"EPRT |2|::1|40000|\r\n", b"EPRT |2|::1|40000|\r\n"),
    ],
)
def test_a_recorded_ftp_client_moves_to_loopback(recorded, played):
    assert FTP.case_of([recorded])[0].message.with_defaults() == played


def test_each_protocol_knows_only_its_own_openings():
    rivals = (SMTP, POP3, IMAP, HTTP, IPP, SIP, RTSP, FTP)
    for protocol in rivals[:-1]:
        opening = protocol.seeds[0][0]
        assert [each for each in rivals if each.recognises_request(opening)] == [protocol]
    for protocol, greeting in ((SMTP, b"220 h ESMTP\r\n"), (POP3, b"+OK\r\n"), (IMAP, b"* OK\r\n")):
        assert [each for each in rivals if each.recognises_greeting(greeting)] == [protocol]


def counts_the_rest(pattern, ending=b"", base=10):
    def is_right(request):
        found = re.search(pattern, request, re.S)
        return bool(found) and int(found[1], base) == len(found[2].removesuffix(ending))

    return is_right


def has_whole_attributes(request):
    body, position = request.partition(b"\r\n\r\n")[2], 8
    while position < len(body) - 1:
        tag, position = body[position], position + 1
        for _ in range(2 * (tag >= 0x10)):
            position += 2 + int.from_bytes(body[position : position + 2])
    return position == len(body) - 1 and HAS_ITS_LENGTH(request)


HAS_ITS_LENGTH = counts_the_rest(rb"Length: (\d+).*?\r\n\r\n(.*)")


@pytest.mark.parametrize(
    ("protocol", "seed", "is_right"),
    [
        (SMTP, sample(SMTP, b"BDAT"), counts_the_rest(rb"(\d+).*?\r\n(.*)")),
        (IMAP, sample(IMAP, b"APPEND"), counts_the_rest(rb"\{(\d+)\}\r\n(.*)", b"\r\n")),
        (HTTP, sample(HTTP, b"PROPFIND"), HAS_ITS_LENGTH),
        (
            HTTP,
            b"PUT / HTTP/1.1\r\n%b20\r\n%b\r\n0\r\n\r\n" % (CHUNKED, b"x" * 32),
            counts_the_rest(rb"\r\n\r\n([0-9a-f]+)\r\n(.*)", b"\r\n0\r\n\r\n", base=16),
        ),
        (SIP, sample(SIP, b"v=0"), HAS_ITS_LENGTH),
        (IPP, sample(IPP, b"which-jobs"), has_whole_attributes),
    ],
    ids=["bdat", "literal", "content-length", "chunk", "sip", "ipp"],
)
def test_mutants_mostly_keep_their_lengths_right(protocol, seed, is_right):
    case, rng, mutator = protocol.case_of([seed]), Random(1), CaseMutator(protocol, ())
    assert is_right(seed)
    assert Length in map(type, case[0].message.segments)
    choice = Choice(Seed(1, case, ((), ()), is_final=False), 0)
    mutants = [mutator.mutate(choice, rng) for _ in range(1000)]
    requests = {each[0].message.with_defaults() for each in mutants if len(each) == 1}
    resized = [each for each in requests if len(each) != len(seed) and each[:5] == seed[:5]]
    resized = [each for each in resized if each not in protocol.sample_requests]
    assert len(resized) > 50
    assert 0.6 < sum(map(is_right, resized)) / len(resized) < 0.99
