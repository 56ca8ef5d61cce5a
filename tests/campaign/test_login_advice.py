"""The advice for a refused login depends on whether backtalk can answer the challenge."""

import pytest

from backtalk._campaign.login_advice import advice_for
from backtalk._model.credentials import Login
from backtalk._model.outcome import Exchange, Outcome, Verdict
from tests.support import PROTOCOLS

GET = b"GET / HTTP/1.1\r\n%b\r\n"
OFFERS = b"HTTP/1.1 401 No\r\nWWW-Authenticate: %b\r\nWWW-Authenticate: Negotiate\r\n\r\n"


def advice(protocol, sent, received=b"", state="refused"):
    return advice_for(protocol, Outcome(Verdict.OK, [Exchange("", sent, received, (state,))]))


@pytest.mark.parametrize(
    ("name", "exchange", "challenge"),
    [
        ("smtp", [b"AUTH scram-sha-1 biws\r\n"], "SCRAM-SHA-1"),
        ("imap", [b"a AUTHENTICATE DIGEST-MD5\r\n"], "DIGEST-MD5"),
        ("lines", [b"AUTH CRAM-MD5\r\n"], "CRAM-MD5"),
        ("http", [GET % b"Authorization: NTLM TlRM\r\n"], "NTLM"),
        ("http", [GET % b"", OFFERS % b"NTLM"], "NTLM"),
        ("mqtt", [b"\x10\x1b\0\4MQTT\5\2\0\0\x0e\x15\0\x0bSCRAM-SHA-1\0\0"], "SCRAM-SHA-1"),
        ("postgresql", [b"", b"", "AuthenticationGSS"], "GSSAPI"),
    ],
)
def test_no_password_is_asked_for_where_none_would_help(name, exchange, challenge):
    text = advice(PROTOCOLS[name], *exchange)
    assert text.startswith(f"backtalk cannot answer a challenge of {challenge} in {name}")
    assert "Give" not in text


@pytest.mark.parametrize(
    ("name", "exchange"),
    [
        ("pop3", [b"APOP a 00\r\n"]),
        ("smtp", [b"AUTH CRAM-MD5\r\n"]),
        ("sip", [b"REGISTER a SIP/2.0\r\nauthorization: digest x=y\r\n\r\n"]),
        ("http", [GET % b"", OFFERS % b"Digest realm=a"]),
        ("postgresql", [b"", b"", "AuthenticationMD5Password"]),
    ],
)
def test_a_challenge_that_can_be_answered_needs_the_right_login(name, exchange):
    assert advice(PROTOCOLS[name], *exchange).endswith("Give --login USER:PASSWORD.")
    given = PROTOCOLS[name].with_login(Login(b"a", b"b"))
    assert advice(given, *exchange).startswith("See that --login")


@pytest.mark.parametrize(
    ("name", "exchange"),
    [("smtp", [b"AUTH PLAIN AGEAYg==\r\n"]), ("http", [GET % b"", OFFERS % b"Basic"])],
)
def test_a_plain_password_belongs_in_the_seeds(name, exchange):
    assert advice(PROTOCOLS[name], *exchange).startswith("Give -i seeds")
