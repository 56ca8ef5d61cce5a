import base64
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import backtalk
from backtalk._model.case import Message, Send
from backtalk._model.errors import SetupError
from backtalk._model.events import Entry, Notice, Progress, Transition
from backtalk._model.outcome import START, Exchange
from backtalk._model.settings.options import SETTINGS
from backtalk._model.settings.target import Target
from backtalk._protocols.builtin.http2 import frames
from backtalk._protocols.builtin.http2.headers import literal
from backtalk._protocols.registry import load_protocol, protocol_of
from backtalk._protocols.websocket.frames import Frame
from backtalk._protocols.wire import ber
from backtalk._protocols.wire.binary import vector
from backtalk._report.finding_folder import write_folder
from backtalk._report.masked_reader import mask_for
from backtalk._store.codec import Settings
from backtalk._store.writer import CampaignWriter
from backtalk._triage.masking import Mask
from tests.support import PROTOCOLS
from tests.support.stored_campaigns import STATUS, exported, finding, run

PASSWORD = b"Zq8vKx3wJ"
PLAIN, BASIC, ALONE = (base64.b64encode(each + PASSWORD) for each in (b"\0ann\0", b"ann:", b""))


def lines(*texts):
    return [text + b"\r\n" for text in texts]


def head(start, *headers, body=b""):
    return [b"".join(lines(start, *headers, b"")) + body]


def http2(headers, body=b""):
    block = b"".join(literal(*each) for each in headers.items())
    return [frames.Frame(1, 4, 1, block).encode() + frames.Frame(0, 1, 1, body).encode()]


def mqtt(version, flags, *parts):
    return [b"\x10" + vector(1, vector(2, b"MQTT"), bytes([version, flags, 0, 60]), *parts)]


def dicom(form, *fields):
    identity = b"\x58\0" + vector(2, bytes([form, 0]), *(vector(2, each) for each in fields))
    return [b"\1\0" + vector(4, bytes(68), b"\x50\0", vector(2, identity))]


def strings(*texts):
    return b"".join(vector(2, text) for text in texts)


_SNMP_FIELDS = ber.integer(1), ber.encode(ber.OCTETS, PASSWORD), ber.encode(0xA0)
_LOGIN_CALL = {b":path": b"/shop.Accounts/Login", b"content-type": frames.GRPC_TYPE}
_OWN = {
    "described": '{"credentials": "^\\\\x07(.{9})"}',
    "own.py": "raise SystemExit\nCREDENTIALS = rb'^\\x07(.{9})'",
}
LOGINS = [
    ("ftp", lines(b"USER ann", b"pass " + PASSWORD)),
    ("lines", lines(b"LOGIN ann " + PASSWORD)),
    ("lines", lines(b"AUTH " + PASSWORD)),
    ("pop3", lines(b"USER ann", b"PASS " + PASSWORD)),
    ("pop3", lines(b"APOP ann " + PASSWORD)),
    ("pop3", lines(b"AUTH PLAIN", PLAIN, b"STAT")),
    ("smtp", lines(b"AUTH PLAIN " + PLAIN)),
    ("smtp", lines(b"AUTH LOGIN", b"YW5u", ALONE, b"QUIT")),
    ("imap", lines(b"a LOGIN ann " + PASSWORD)),
    ("imap", lines(b'a LOGIN "ann b" "%b"' % PASSWORD)),
    ("imap", lines(b"a LOGIN {3}", b"ann {9+}", PASSWORD)),
    ("imap", lines(b"a AUTHENTICATE PLAIN", PLAIN)),
    ("http", head(b"GET / HTTP/1.1", b"Authorization: Basic " + BASIC)),
    ("http", head(b"GET / HTTP/1.1", b"proxy-authorization: Bearer " + PASSWORD)),
    ("http", head(b"GET / HTTP/1.1", b"Cookie: lang=en; id=" + PASSWORD)),
    ("http", head(b"POST / HTTP/1.1", body=b"user=ann&password=%b&go=1" % PASSWORD)),
    ("http", head(b"POST / HTTP/1.1", body=b'{"password": "%b"}' % PASSWORD)),
    ("http", [Frame(0x81, b'{"password": "%b"}' % PASSWORD).plain()]),
    ("http2", http2({b"authorization": b"Bearer " + PASSWORD})),
    ("http2", http2({b"cookie": b"lang=en; id=" + PASSWORD})),
    ("http2", http2({b":path": b"/?token=" + PASSWORD})),
    ("http2", http2({b":path": b"/"}, b'{"password": "%b"}' % PASSWORD)),
    ("http2", http2(_LOGIN_CALL, b"\0" + vector(4, b"\x0a\3ann\x12", vector(1, PASSWORD)))),
    ("ipp", head(b"POST / HTTP/1.1", b"Authorization: Basic " + BASIC, body=b"\2\0\0\2")),
    ("rtsp", head(b"PLAY rtsp://ann:%b@camera/1 RTSP/1.0" % PASSWORD)),
    ("sip", head(b"REGISTER sip:h SIP/2.0", b'Authorization: Digest response="%b"' % PASSWORD)),
    ("mqtt", mqtt(4, 0xC4, strings(b"id", b"will", b"gone", b"ann", PASSWORD))),
    ("mqtt", mqtt(5, 0, vector(1, b"\x16", strings(PASSWORD)), strings(b"id"))),
    ("snmp", [ber.encode(ber.SEQUENCE, *_SNMP_FIELDS)]),
    ("dicom", dicom(2, b"ann", PASSWORD)),
    ("dicom", dicom(5, PASSWORD, b"")),
    ("ssh", [b"\x32" + vector(4, b"password") + b"\0" + vector(4, PASSWORD)]),
    ("tls", [b"\x17\3\3" + vector(2, *head(b"GET / HTTP/1.1", b"Cookie: id=" + PASSWORD))]),
    *((name, [b"\7" + PASSWORD + b"\0"]) for name in _OWN),
]


def leaks(content):
    forms = (PASSWORD[:5], PASSWORD[4:], PLAIN[8:-2], BASIC[6:-2], ALONE[:8])
    spellings = [
        each for form in forms for each in (form, *(form.hex(*s).encode() for s in ("", " ")))
    ]
    return [each for each in spellings if each.lower() in content.lower()]


@pytest.mark.parametrize(("protocol", "requests"), LOGINS, ids=[name for name, _ in LOGINS])
def test_a_password_is_in_no_shared_output(tmp_path, monkeypatch, protocol, requests):
    monkeypatch.setattr("backtalk._report.html.charts_of", lambda *_: [])  # they take a second
    word, folder = PASSWORD.decode(), tmp_path / "out"
    source = _OWN.get(protocol, "")
    target = Target(
        command=("server", word), directory=Path("/"), protocol=protocol, protocol_source=source
    )
    seed = Entry(1, tuple(Send(Message.of(each)) for each in requests))
    exchanges = [Exchange(word.upper(), each, b"no: " + each, (word,)) for each in requests]
    fault = finding(
        title=f"output: bad login {word}",
        stack=(),
        exchanges=(Exchange("(connect)", b"", b"", ()), *exchanges),
        output=b"\n".join([*requests, PASSWORD, PASSWORD.hex().upper().encode(), BASIC]),
    )
    with CampaignWriter.create(folder, Settings(target, (), 1), [seed]) as store:
        ways = [Transition(START, word, (word[1:].upper(),))]
        for event in (fault, Notice(f"It said {word}."), Progress(STATUS, ways)):
            store.record(event)
    write_folder(folder, target, fault, mask_for(target, [seed]))
    run("report", folder)
    shared = [folder / "report.html", *(folder / "findings/1").glob("*.txt")]
    assert [leaks(file.read_bytes()) for file in shared] == [[], [], []]
    for format in ("sarif", "junit", "dot"):
        assert leaks(exported(folder, format)) == []
        assert leaks(exported(folder, format, "--show-secrets"))
    assert leaks((folder / "findings/1/conversation.transcript").read_bytes())


def shown(seed, sent, states=("530",), reply=b"", output=b"", protocol="pop3", **changes):
    mask = Mask.of(PROTOCOLS[protocol], [[seed]], ())
    exchanges = (Exchange("PASS", sent, reply, states),)
    return mask.finding(finding(exchanges=exchanges, output=output, **changes))


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (b"PASS %n%n%n", b"PASS %n%n%n"),
        (b"PASS " + b"A" * 300, b"PASS " + b"A" * 300),
        (b"PASS Zq8vKx3wJ%n", b"PASS *********%n"),
        (b"PASS Zq%n8vK%nwJ", b"PASS **%n***%n**"),
        (b"P\xffSS Zq8vKx3wJ", b"P\xffSS *********"),
        (b"LIST ../q8vKx/..", b"LIST ../*****/.."),
    ],
)
def test_a_mutation_stays_visible_without_what_is_left_of_the_password(sent, expected):
    argument = sent.partition(b" ")[2]
    fault = shown(b"PASS " + PASSWORD, sent, reply=b"-ERR " + argument, output=argument)
    assert fault.exchanges[0].sent == expected
    assert fault.output == fault.exchanges[0].received[5:] == expected.partition(b" ")[2]


def test_what_a_server_decodes_from_a_mutated_payload_is_masked():
    mutated = base64.b64encode(b"\0ann\0Zq8v%nKx3wJ")
    fault = shown(b"AUTH PLAIN " + PLAIN, b"AUTH PLAIN " + mutated, output=b"got Zq8v%nKx3wJ")
    assert fault.output == b"got ****%n*****"


def test_a_password_that_no_seed_has_is_masked_if_the_server_accepts_it():
    fault = shown(b"PASS wrong", b"PASS guessed", ("+OK PASS",), output=b"it is guessed")
    assert (fault.exchanges[0].sent, fault.output) == (b"PASS *******", b"it is *******")


def test_an_issued_cookie_is_masked():
    reply = b"HTTP/1.1 200 OK\r\nSet-Cookie: id=%b; Path=/\r\n\r\n" % PASSWORD
    fault = shown(b"", b"GET /?" + PASSWORD, reply=reply, output=PASSWORD, protocol="http")
    assert not leaks(b"".join((*fault.exchanges[0][1:3], fault.output)))


def test_a_short_or_common_password_leaves_other_text_alone():
    output = b"a bad packet came\npassword=a\n"
    fault = shown(b"PASS a", b"PASS a\r\n", reply=b"-ERR a failure", output=output)
    assert fault.exchanges[0][1:3] == (b"PASS *\r\n", b"-ERR a failure")
    assert fault.output == b"a bad packet came\npassword=*\n"
    assert shown(b"PASS item", b"PASS item").title == "heap-use-after-free in read_item"


def test_the_place_of_an_exception_does_not_give_a_password_away():
    title = "KeyError in read_item (item.py:3)"
    assert shown(b"PASS item", b"PASS item", title=title).title == title


def test_a_password_on_the_command_line_is_masked():
    command = ("./db", "--requirepass", "ab", "--admin-password=hunter2", "pg://u:letmein@h", "-v")
    masked = Mask.of(PROTOCOLS["ftp"], [], command).command(command)
    assert masked == (
        "./db",
        "--requirepass",
        "**",
        "--admin-password=*******",
        "pg://u:*******@h",
        "-v",
    )


def test_a_password_in_the_command_of_another_build_is_masked():
    mask = Mask.of(PROTOCOLS["ftp"], [], ("./db",))
    masked = mask.command(("./asan", "--password=hunter2", "--api-key=abcd1234"))
    assert masked == ("./asan", "--password=*******", "--api-key=********")


@pytest.mark.parametrize("name", ["DB_PASSWORD", "MYSQL_PWD", "AWS_SECRET_ACCESS_KEY"])
def test_a_secret_in_the_environment_is_named_but_never_shown(tmp_path, name):
    env = ((name, PASSWORD.decode()),)
    target = Target(command=("server",), directory=Path("/"), protocol="ftp", env=env)
    write_folder(tmp_path, target, finding(output=b"got " + PASSWORD), mask_for(target, []))
    assert (tmp_path / "findings/1/output.txt").read_text() == "got *********\n"
    assert f"Server:    {name}=... server\n" in (tmp_path / "findings/1/README.txt").read_text()


def test_the_password_of_login_is_never_shown(tmp_path):
    login = f"ann:{PASSWORD.decode()}"
    target = Target(command=("server",), directory=Path("/"), protocol="http", login=login)
    write_folder(tmp_path, target, finding(output=b"got " + PASSWORD), mask_for(target, []))
    assert (tmp_path / "findings/1/output.txt").read_text() == "got *********\n"
    with pytest.raises(SetupError, match="--login is not written correctly") as refusal:
        SETTINGS["login"].convert(f":{login}", "--login")
    shown = target, backtalk.Target(login=login), protocol_of(target).login, refusal.value
    assert not leaks(repr(shown).encode())
    assert protocol_of(target).login.password == PASSWORD


@pytest.mark.parametrize("end", [b"\n-----END %b-----\n", b"%.0b"])
def test_a_private_key_that_a_server_gives_away_is_hidden(end):
    kind = b"OPENSSH PRIVATE KEY"
    key = b"-----BEGIN %b-----\n%b\n%b" % (kind, PLAIN, PASSWORD) + end % kind
    masked = shown(b"RETR 1\r\n", b"RETR 2\r\n", reply=key, output=key)
    assert masked.output.startswith(b"-----BEGIN %b-----\n***" % kind)
    assert not leaks(masked.output + masked.exchanges[0].received)


def test_an_answer_to_a_challenge_is_hidden_even_if_the_server_never_accepted_it():
    answer = b"b913a602c7eda7a495b4e6e7334d3890"
    (digest,) = head(b"GET / HTTP/1.1", b'Authorization: Digest response="%b"' % answer)
    reply = b'HTTP/1.1 200 OK\r\nAuthentication-Info: rspauth="%b"' % answer[::-1]
    (exchange,) = shown(b"", digest, (), reply, protocol="http").exchanges
    assert (exchange.sent.count(b"*"), exchange.received.count(b"*")) == (32, 32)
    cram = b"AUTH CRAM-MD5\r\n%b\r\n" % base64.b64encode(b"ann " + answer)
    assert shown(b"", cram, ()).exchanges[0].sent == b"AUTH CRAM-MD5\r\n%b\r\n" % (b"*" * 48)


def test_credentials_in_python_must_be_a_literal():
    with pytest.raises(SetupError, match=re.escape("CREDENTIALS in own.py is not")):
        load_protocol("own.py", "state = len\nCREDENTIALS = b'a' * 2")


@given(st.sampled_from(LOGINS[: -len(_OWN)]), st.integers(0, 120), st.integers(0, 9), st.binary())
def test_masking_any_mutant_only_turns_bytes_into_stars(login, at, cut, inserted):
    seed = b"".join(login[1])
    mutant = seed[:at] + inserted + seed[at + cut :]
    masked = shown(seed, mutant, protocol=login[0]).exchanges[0].sent
    assert all(now in (was, ord("*")) for was, now in zip(mutant, masked, strict=True))
    assert PASSWORD not in masked
