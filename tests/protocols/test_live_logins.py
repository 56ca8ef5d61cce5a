"""Digest, CRAM-MD5 and APOP: the RFCs' own examples, and what a mutation does to an answer."""

import pickle
from base64 import b64encode
from hashlib import md5
from random import Random

import pytest

from backtalk._model.case import Message
from backtalk._model.credentials import Login
from backtalk._search.mutate.havoc import Havoc
from tests.support import PROTOCOLS

NONCE = b"7ypf/xlj9XXwfDPEoM4URrv/xwf94BcCAzFZH4GiTo0v"
CHALLENGE = b'Digest realm="http-auth@example.org", qop="auth, auth-int", nonce="%b"' % NONCE
GET = b"GET /dir/index.html HTTP/1.1\r\n\r\n"
# RFC 7616, section 3.9.1, but with another user, realm, nonce and count.
RECORDED = GET[:-2] + (
    b'Authorization: Digest username="old", realm="old",\r\n uri="/dir/index.html", nonce="old", '
    b'nc=00000009, cnonce="f2/wE4q74E6zIJEtWaHKaf5wv/H5QzzpXusqGemxURZJ", qop=auth, '
    b'algorithm=MD5, response="%b"\r\n\r\n' % (b"0" * 32)
)
HTTP = PROTOCOLS["http"].with_login(Login.parse("Mufasa:Circle of Life"))


def challenged(*headers):
    dialogue = HTTP.start()
    assert dialogue.send(HTTP.mark(GET))[1] == GET
    headers = headers or [b"WWW-Authenticate: " + CHALLENGE]
    dialogue.receive(b"HTTP/1.1 401 No\r\nContent-Length: 0\r\n%b\r\n\r\n" % b"\r\n".join(headers))
    return dialogue


def sent(dialogue, request):
    return dialogue.send(HTTP.mark(request))[1]


@pytest.mark.parametrize(
    ("algorithm", "response"),
    [
        (b"MD5", b"8ca523f5e9506fed4657c9700eebdbec"),
        (b"SHA-256", b"753927fa0e85d155564e2e272a28d1802ca10daf4496794697cf8db5856cb6c1"),
    ],
)
def test_a_recorded_answer_becomes_that_of_the_rfc(algorithm, response):
    other = b'WWW-Authenticate: Digest nonce="other", algorithm=SHA-512-256'
    dialogue = challenged(other, b"WWW-Authenticate: %b, algorithm=%b" % (CHALLENGE, algorithm))
    assert b'response="%b"' % response in sent(dialogue, RECORDED.replace(b"MD5", algorithm))


def test_an_answer_covers_the_mutated_request_with_its_body():
    def hashed(*parts):
        return md5(b":".join(parts)).hexdigest().encode()

    request = RECORDED.replace(b"GET", b"PUT").replace(b'uri="/dir', b'uri="/%n')
    request = request.replace(b"=auth", b"=auth-int").replace(b"MD5", b"MD5-sess") + b"body"
    client_nonce = request.split(b'cnonce="')[1][:44]
    secret = hashed(hashed(b"Mufasa:http-auth@example.org:Circle of Life"), NONCE, client_nonce)
    covered = hashed(b"PUT:/%n/index.html", hashed(b"body"))
    response = hashed(secret, NONCE, b"00000001", client_nonce, b"auth-int", covered)
    assert response in sent(challenged(), request)


def test_a_hashed_name_changes_nothing_of_the_response():
    request = sent(challenged(), RECORDED.replace(b"qop=", b"userhash=true, qop="))
    assert b'username="%b"' % md5(b"Mufasa:http-auth@example.org").hexdigest().encode() in request
    assert b"8ca523f5e9506fed4657c9700eebdbec" in request


def test_a_response_that_is_out_of_shape_and_another_scheme_go_as_they_are():
    assert b'response="%n%n"' in sent(challenged(), RECORDED.replace(b"0" * 32, b"%n%n"))
    basic = GET[:-2] + b"Authorization: Basic YTpi\r\n\r\n"
    assert sent(challenged(), basic) == basic


def test_each_challenge_is_answered_and_each_use_of_a_nonce_is_counted():
    dialogue = challenged(b"WWW-Authenticate: " + CHALLENGE, b"Proxy-Authenticate: Digest nonce=p")
    before = pickle.dumps(dialogue)
    clone = dialogue.copy()
    for count in (1, 2):
        request = sent(clone, GET)
        assert request.count(b"Authorization: Digest ") == 2
        assert b'Proxy-Authorization: Digest nonce="p"' in request
        assert b"nc=%08x" % count in request
    clone.receive(b'HTTP/1.1 204 OK\r\nAuthentication-Info: nextnonce="new"\r\n\r\n')
    assert b'nonce="new"' in (request := sent(clone, RECORDED))
    assert b"nc=00000001" in request
    assert pickle.dumps(dialogue) == before


def test_damaged_challenges_and_answers_are_still_sent():
    rng = Random(1)
    havoc = Havoc(lambda rng: rng.choice((b'"', b"\\", b"\r\n", b"=", b"userhash=true,")))
    for _ in range(500):
        dialogue = challenged(b"WWW-Authenticate: " + havoc.mutate(CHALLENGE, rng))
        request = havoc.mutate(RECORDED, rng)
        assert HTTP.mark(request).with_defaults() == request
        assert sent(dialogue, request)[:3] == request[:3]


@pytest.mark.parametrize(("name", "prompt"), [("smtp", b"334 "), ("imap", b"+ "), ("pop3", b"+ ")])
def test_cram_md5_is_answered_as_in_its_rfc_but_only_once_and_intact(name, prompt):
    protocol = PROTOCOLS[name].with_login(Login.parse("tim:tanstaaftanstaaf"))
    dialogue, recorded = protocol.start(), b64encode(b"ann " + b"1" * 32) + b"\r\n"
    dialogue.receive(prompt + b64encode(b"<1896.697170952@postoffice.reston.mci.net>") + b"\r\n")
    message = protocol.mark(recorded)
    assert dialogue.copy().send(Message.of(b"!", *message.segments))[1] == b"!" + recorded
    label, answer = dialogue.send(message)
    assert label in protocol.login_labels
    assert answer == b"dGltIGI5MTNhNjAyYzdlZGE3YTQ5NWI0ZTZlNzMzNGQzODkw\r\n"
    assert dialogue.send(message)[1] == recorded
