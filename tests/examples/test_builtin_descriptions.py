"""The built-in descriptions, on the servers of examples/."""

import pytest

from backtalk._model.case import Message, Send
from backtalk._protocols.describe.description import steps_of
from backtalk._protocols.registry import builtin_description, protocol_of
from backtalk._store.reader import CampaignReader
from testbed.examples import Example
from testbed.targets import target_of
from tests.support import backtalk, run_cases

pytestmark = [pytest.mark.servers, pytest.mark.ordinary_user]

LOGIN = {"USER": b"USER tester\r\n", "PASS": b"PASS secret\r\n"}
KNOWN_RECIPIENT = {"RCPT": b"RCPT TO:<tester@example.org>\r\n"}
SYNTAX_ERRORS = {
    "ftp": "500 501",
    "smtp": "500 501 555",
    "http": "400 505",
    "rtsp": "400 505",
    "sip": "400 505",
    "mqtt": "",  # a broker hangs up instead
}
# What each build lacks, and answers as it does a mistake.
LACKING = {
    "proftpd": "AUTH ADAT PBSZ PROT MIC CONF ENC CCC LANG OPTS AVBL LPSV LPRT HASH MFCT SITE SITE2 "
    "SITE_UTIME",
    "exim": "LHLO ATRN TURN SEND SOML SAML XCLIENT BURL RCPT2",
    "gstreamer": "PLAY_NOTIFY",
    "kamailio": "",
    # It does not upgrade to WebSocket. test_web.py plays these frames to libwebsockets.
    "lighttpd": "TEXT TEXT_JSON TEXT_BEGUN TEXT_COMPRESSED BINARY CONTINUATION CONTINUATION_FINAL "
    "PING PONG CLOSE",
    "mosquitto": "CONNECT_LOGIN CONNECT_AUTH5 AUTH5",
}
SYNONYMS = [{"CDUP", "XCUP"}, *({verb, f"X{verb}"} for verb in ("CWD", "PWD", "MKD", "RMD"))]
UNANSWERED = {"ACK", "RESPONSE", "QUIT", "DISCONNECT", "DISCONNECT5"}
DEEPEST = {
    "proftpd": {"RETR": ("150", "226"), "RNTO": ("250",), "XRMD": ("250",)},
    "exim": {"MIME_MAIL": ("250",), "BDAT_LAST": ("250",)},
    "gstreamer": {"PAUSE": ("200",)},
    "kamailio": {"INVITE2": ("200",)},
    "lighttpd": {"GET": ("200",)},
    "mosquitto": {"PUBCOMP": ("PINGRESP",)},
}


def prepared(example):
    if not example.installation.exists():
        pytest.skip(f"run `examples/run {example.name} --prepare` first")
    return example


@pytest.mark.parametrize("name", LACKING)
def test_the_described_requests_are_understood(name, tmp_path):
    target = target_of(prepared(Example(name, stock=True)), tmp_path)
    protocol, description = protocol_of(target), builtin_description(target.protocol)
    steps = {each: steps_of(protocol, description, each) for each in description.requests}
    steps |= {each: (Send(Message.of(data)),) for each, data in (LOGIN | KNOWN_RECIPIENT).items()}
    ping = steps.get("PINGREQ", ())
    ways = {each: (*before[0], each) for each, before in description.preambles.items()}
    ways = {each: way for each, way in ways.items() if each not in UNANSWERED}
    cases = [sum((steps[each] for each in way), ()) + ping for way in ways.values()]
    outcomes = run_cases(target, "reconnect" if name == "kamailio" else "fork", cases)
    # The greeting comes first, and an upload's exchange follows its request's.
    states = {
        each: sum((x.states for x in outcome.exchanges[len(case) + 1 - own :]), ())
        for each, case, outcome in zip(ways, cases, outcomes, strict=True)
        for own in [len(ping or steps[each])]
    }
    errors = set(SYNTAX_ERRORS[protocol.name].split())
    refused = {each for each in states if errors & set(states[each]) or not states[each]}
    assert refused == set(LACKING[name].split())
    assert {each: states[each] for each in DEEPEST[name]} == DEEPEST[name]


def test_a_login_is_seed_enough_to_reach_each_of_proftpds_commands(tmp_path):
    folder, output = prepared(Example("proftpd")).set_up(tmp_path / "server"), tmp_path / "out"
    (folder / "login.raw").write_bytes(b"".join(LOGIN.values()))
    options = ("-i", "login.raw", "-o", output, "--seed", 1, "--execs", 8000)
    backtalk("fuzz", *options, cwd=folder, expect=(0, 1))
    with CampaignReader(output) as store:
        transitions = store.transitions()
    reached = {x for each in transitions if each.target not in ("500", "530") for x in each.labels}
    verbs = {each.decode() for each in builtin_description("ftp").commands}
    # Two names for the same code reach the same edges, so only the first may be kept.
    reached |= {verb for pair in SYNONYMS if reached & pair for verb in pair}
    assert verbs - reached <= set(LACKING["proftpd"].split()) - {"SITE", "OPTS"}
