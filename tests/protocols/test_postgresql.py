"""PostgreSQL: the login, lengths, and when a reply is due."""

import pytest

from backtalk._model.case import Message
from backtalk._model.credentials import Login
from backtalk._model.outcome import Exchange, Outcome, Verdict
from backtalk._protocols.builtin.postgresql import login
from backtalk._protocols.registry import builtin_description
from backtalk._triage.masking import Mask
from tests.protocols.replies.postgresql import reply as message
from tests.support import PROTOCOLS

POSTGRESQL = PROTOCOLS["postgresql"]
sample = builtin_description("postgresql").render
LOGGED_IN = message(b"R", bytes(4)) + message(b"Z", b"I")

# The example in RFC 7677.
NONCE = b"rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0"
FIRST = message(b"p", b"SCRAM-SHA-256\0\0\0\0\x20n,,n=user,r=rOprNGfwEbeRWgbNEkqO")
CHALLENGE = message(b"R", b"\0\0\0\x0br=%b,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096" % NONCE)
FINAL = message(b"p", b"c=biws,r=%b,p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=" % NONCE)
RECORDED = message(b"p", b"c=biws,r=old,p=old")


def send(dialogue, request):
    return dialogue.send(POSTGRESQL.mark(request))


def test_a_recorded_scram_login_gets_the_live_nonce_and_proof():
    dialogue = POSTGRESQL.with_login(Login(b"user", b"pencil")).start()
    assert b"user\0user\0" in send(dialogue, sample("StartupMessage"))[1]
    assert send(dialogue, FIRST) == ("SASLInitialResponse", FIRST)
    assert dialogue.receive(CHALLENGE) == ["AuthenticationSASLContinue"]
    assert send(dialogue, RECORDED) == ("SASLResponse", FINAL)
    assert login.answer(RECORDED, FIRST, CHALLENGE, b"pencil") == FINAL


@pytest.mark.parametrize("damaged", [b"r=a,s=A,i=1", b"r=a,s=AA=,i=1", b"r=a,s=AAAA,i=99999999999"])
def test_a_challenge_that_is_malformed_or_too_costly_raises_nothing(damaged):
    dialogue = POSTGRESQL.with_login(Login(b"user", b"\xff")).start()
    send(dialogue, FIRST)
    dialogue.receive(message(b"R", b"\0\0\0\x0b" + damaged))
    assert send(dialogue, RECORDED)[0] == "SASLResponse"


def test_a_parameters_length_and_the_messages_follow_its_value():
    def bind(value):
        return message(b"B", b"\0s\0\0\0\0\2\xff\xff\xff\xff" + len(value).to_bytes(4) + value)

    segments = POSTGRESQL.mark(bind(b"old")).segments
    longer = Message.of(*(b"x" * 300 if each == b"old" else each for each in segments))
    assert longer.with_defaults() == bind(b"x" * 300)


def test_a_reply_is_due_only_where_the_server_must_flush():
    dialogue = POSTGRESQL.start()
    dialogue.receive(LOGGED_IN)

    def due(names):
        return [send(dialogue, sample(each)) and dialogue.awaits_reply for each in names.split()]

    assert due("Parse Bind Execute Sync Query") == [False, False, False, True, True]
    dialogue.receive(message(b"G", b"\0\0\0"))
    assert due("CopyData Sync CopyDone Parse") == [False, False, True, False]
    assert dialogue.receive(message(b"E", b"SFEHLER\0VERROR\0C42601\0\0")) == ["ERROR syntax error"]
    assert due("Query Sync Query Terminate") == [False, True, True, False]


@pytest.mark.parametrize(
    "request_",
    [
        message(b"p", b"hunter2\0"),
        message(b"Q", b"ALTER ROLE a PASSWORD 'hunter2' VALID UNTIL 'infinity'\0"),
        message(b"P", b"\0SELECT dblink('user=a password=hunter2', '')\0\0\0"),
    ],
)
def test_the_password_alone_is_a_credential(request_):
    run = FIRST + request_
    assert [run[start:end] for start, end in POSTGRESQL.credentials(run)] == [b"hunter2"]


@pytest.mark.parametrize("sent", [FINAL, message(b"p", b"?" + FINAL[5:].replace(b",p=", b";"))])
def test_a_live_proof_is_masked_even_if_it_was_refused(sent):
    refused = Exchange("SASLResponse", sent, b"", ("FATAL invalid password",))
    (shown,) = Mask(POSTGRESQL, [b"pencil"]).outcome(Outcome(Verdict.OK, [refused])).exchanges
    assert shown.sent == sent[:-44] + b"*" * 44
