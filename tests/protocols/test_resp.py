"""RESP: the short form of requests, the states of replies, and what is never sent."""

from random import Random

import pytest

from backtalk._model.case import Message
from backtalk._model.roles import Choice, Seed
from backtalk._protocols.builtin.resp.words import as_array, commands
from backtalk._search.mutate.default import CaseMutator
from tests.support import PROTOCOLS

RESP = PROTOCOLS["resp"]


def sent(request, dialogue=None):
    return (dialogue or RESP.start()).send(RESP.mark(request))


def spellings(command):
    words = command.encode().split()
    return as_array(words), b"* %b\r\n" % b" ".join(words), b" ".join(words) + b"\n"


def test_any_array_has_a_short_form_that_is_sent_as_the_same_bytes():
    rng = Random(1)
    for _ in range(500):
        sizes = [rng.randrange(5) for _ in range(rng.randint(1, 4))]
        array = as_array([bytes(rng.choices(b'a "\\\r\n\0\xff*n', k=size)) for size in sizes])
        turns = RESP.decoded([(True, array), (False, array)])
        (_, short), reply = turns
        assert short.startswith(b"* ")
        assert reply == (False, array)
        assert RESP.decoded(turns) == turns
        assert RESP.frame(short * 2) == [short] * 2
        assert sent(short)[1] == array


@pytest.mark.parametrize("odd", [b"PING\r\n", b"*1\r\n$04\r\nPING\r\n", b"*2\r\n$4\r\nPING\r\n"])
def test_other_requests_are_kept_and_sent_as_they_are(odd):
    assert RESP.decoded([(True, odd)]) == [(True, odd)]
    assert sent(odd) == ("PING", odd)


def test_the_lengths_in_an_array_follow_its_words():
    segments = RESP.mark(as_array([b"SET", b"k", b"v"])).segments
    longer = Message.of(*(b"x" * 12 if each == b"k" else each for each in segments))
    assert longer.with_defaults() == as_array([b"SET", b"x" * 12, b"v"])


def test_most_mutants_are_whole_commands_and_some_have_more_or_fewer_words():
    rng, mutator = Random(1), CaseMutator(RESP, ())
    seed = Seed(1, RESP.case_of([b"* SET key value\r\n"]), ((), ("+OK",)), is_final=False)
    mutator.add(seed)
    steps = [step for _ in range(1000) for step in mutator.mutate(Choice(seed, 0), rng)[:1]]
    first = [next(commands(RESP.start().send(step.message)[1]), None) for step in steps]
    whole = [each.words for each in first if each and each.is_whole and each.data[:1] == b"*"]
    assert len(whole) > 0.85 * len(steps)
    assert {len(words) for words in whole if words[:1] == [b"SET"]} >= {2, 3, 4}


def test_a_typed_file_may_have_lost_its_carriage_returns():
    array = as_array([b"SET", b"k", b"a b"])
    typed = array.replace(b"\r\n", b"\n") + b"\n* GET k \nPING"
    assert RESP.frame_typed(typed) == [array, b"* GET k\r\n", b"PING\r\n"]


@pytest.mark.parametrize(
    ("reply", "states"),
    [
        (b"+OK\r\n+OKAY\r\n:-1\r\n", ["+OK", "+other", "integer"]),
        (b"$4\r\n+a\r\n\r\n$-1\r\n*-1\r\n_\r\n", ["bulk", "null", "null", "null"]),
        (b"*2\r\n*1\r\n-ERR a\r\n%1\r\n:1\r\n:2\r\n*0\r\n", ["array", "array"]),
        (b"*2\r\n:1\r\n", []),
        (
            b"-ERR syntax error\r\n-NOAUTH x\r\n-MINE\r\n",
            ["-ERR syntax error", "-NOAUTH", "-other"],
        ),
        (b"*3\r\n$10\r\npsubscribe\r\n$1\r\n*\r\n:1\r\n", ["subscribe"]),
        (b"|1\r\n+a\r\n+b\r\n:1\r\n+PONG\r\n", ["attribute", "+PONG"]),
        (b"\n\n+OK\r\n", ["+OK"]),
        (b"HTTP/1.1 400\r\n+OK\r\n", ["malformed"]),
        (b"*1\r\n" * 5000 + b":1\r\n", ["array"]),
    ],
    ids=range(10),
)
def test_each_whole_reply_is_one_state(reply, states):
    assert RESP.start().receive(reply) == states


@pytest.mark.parametrize(
    "command",
    [
        "shutdown NOSAVE",
        "DEBUG SEGFAULT",
        "CLIENT pause 1000",
        "CONFIG SET hz 1 requirepass x",
        "ACL SETUSER default off",
        "REPLICAOF localhost 1",
        "SRANDMEMBER set -2147483648",
        "SETRANGE k 536870000 v",
        "BITFIELD k SET u8 #99999999 1",
    ],
)
def test_a_command_that_asks_for_a_failure_is_withheld(command):
    for request in spellings(command):
        label, data = sent(request)
        assert (label, next(commands(data)).words[0]) == ("(withheld)", b"ECHO")
        assert sent(b"PING\r\n" + request)[1] == b"PING\r\n" + data


@pytest.mark.parametrize(
    "command",
    [
        "SET debug shutdown",
        "CONFIG SET loglevel port",
        "SRANDMEMBER set -5",
        "SETRANGE k 9223372036854775807 v",
        "BITFIELD k SET u32 0 99999999",
    ],
)
def test_a_command_that_only_looks_so_is_sent(command):
    array, short, _ = spellings(command)
    assert sent(short)[1] == array


def test_no_sample_is_withheld():
    assert "(withheld)" not in {sent(each)[0] for each in RESP.sample_requests}


def test_no_reply_is_due_from_a_server_that_is_blocked_or_muted():
    dialogue = RESP.start()

    def is_due(command):
        sent(spellings(command)[1], dialogue)
        return dialogue.awaits_reply

    assert [is_due(each) for each in ("GET k", "BLPOP k 0", "GET k")] == [True, False, False]
    dialogue.receive(b"*-1\r\n")
    script = "GET k", "CLIENT REPLY OFF", "GET k", "CLIENT REPLY ON"
    assert [is_due(each) for each in script] == [True, False, False, True]


@pytest.mark.parametrize(
    "command",
    [
        "AUTH hunter2",
        "auth tester hunter2",
        "HELLO 3 AUTH tester hunter2 SETNAME me",
        "ACL SETUSER tester on >hunter2 ~*",
        "CONFIG SET masterauth hunter2",
        "MIGRATE h 1 k 0 9 AUTH2 tester hunter2",
    ],
)
def test_the_password_alone_is_a_credential(command):
    for request in spellings(command):
        run = b"PING\r\n" + request
        assert [run[start:end] for start, end in RESP.credentials(run)] == [b"hunter2"]
