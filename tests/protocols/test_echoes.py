"""Learning which values a client only sent back."""

from random import Random

import pytest

from backtalk._model.case import Echo
from backtalk._model.roles import Choice, Seed
from backtalk._protocols.echoes import issuers, learn
from backtalk._search.mutate.default import CaseMutator
from tests.support import PROTOCOLS

RAW = PROTOCOLS["raw"]


def hex_token(rng):
    return rng.randbytes(8).hex().encode()


def letters(rng):
    return bytes(rng.choices(b"abcdefghijklmnopqrstuvwxyz", k=8))


def base64_token(rng):
    return bytes(rng.choices(b"ABCDEFGHabcdefgh0123456789+/", k=22)) + b"=="


def number(rng):
    return b"%d" % rng.randrange(1 << 32)


def binary(size):
    return lambda rng: rng.randbytes(size)


# Each has the greeting, then requests and replies by turns. %a and %b are issued; %n is noise.
CONVERSATIONS = {
    "cookie": (
        hex_token,
        b"",
        *(
            b"GET / HTTP/1.1\r\n\r\n",
            b"HTTP/1.1 200 OK\r\nETag: %n\r\nSet-Cookie: sid=%a; Path=/\r\n",
        ),
        *(b"GET /a HTTP/1.1\r\nCookie: sid=%a\r\n\r\n", b"HTTP/1.1 200 OK\r\n\r\n"),
    ),
    "letters after a common word": (
        letters,
        b"hi\n",
        *(b"LOGIN bob\n", b"OK %a\n", b"PUT %a x\n", b"OK stored\n", b"GET %a\n", b"OK x\n"),
    ),
    "json": (base64_token, b'{"n":"%n","nonce":"%a"}', b'{"auth":"%a","op":1}', b"{}"),
    "end of a sentence": (number, b"220 At %n your ticket is %a.\r\n", b"USE %a\r\n", b"200\r\n"),
    "alone on its line": (hex_token, b"", b"NEW\n", b"%a\n", b"USE %a\n", b"ok\n"),
    "two of a kind": (
        hex_token,
        b"",
        *(b"OPEN a\n", b"handle %a\n", b"OPEN b\n", b"handle %b\n", b"COPY %a %b\n", b"ok\n"),
    ),
    "binary after noise": (binary(8), b"", b"\1\0", b"\x81%n\0\x08%a", b"\2\0\x08%a.", b"\x82\0"),
    "binary greeting": (binary(16), b"%a", b"\1%a\0", b"\x81\0", b"\2\0%a", b"\x82\0"),
    "short binary": (binary(2), b"", b"\1\0", b"\x81\0%a", b"\2%a\7", b"\x82\0"),
}


def played(name, seed):
    """One run's requests, and its replies with the greeting first."""
    token, *parts = CONVERSATIONS[name]
    rng = Random(seed)
    for mark in (b"%a", b"%b", b"%n"):
        value = token(rng).replace(b"%", b"_")
        parts = [part.replace(mark, value) for part in parts]
    return parts[1::2], parts[::2]


def sent(case, replies):
    return [s.message.with_echoes(replies[: n + 1]).with_defaults() for n, s in enumerate(case)]


@pytest.mark.parametrize("name", CONVERSATIONS)
def test_issued_values_follow_another_run(name):
    for seed in range(0, 120, 4):
        requests, replies = played(name, seed)
        live = [played(name, seed + n)[1] for n in (1, 2)]
        case = learn(RAW.case_of(requests), replies, live).case
        new_requests, new_replies = played(name, seed + 3)
        assert sent(case, new_replies) == new_requests
        assert [step.message.with_defaults() for step in case] == requests


@pytest.mark.parametrize("name", ["cookie", "json", "two of a kind", "binary after noise"])
def test_plain_tokens_are_learned_without_a_server(name):
    (requests, replies), (new_requests, new_replies) = played(name, 1), played(name, 2)
    assert sent(learn(RAW.case_of(requests), replies).case, new_replies) == new_requests


def test_constants_and_the_clients_own_words_are_not_references():
    requests = [b"EHLO client42\r\n", b"STARTTLS\r\n", b"RETR file1.txt\r\n", b"VRFY client42\r\n"]
    replies = [b"220 hi\r\n", b"250-client42\r\n250 STARTTLS\r\n", b"220 file1.txt\r\n", b"", b""]
    for live in ([], [replies, replies]):
        assert learn(RAW.case_of(requests), replies, live).learned == []


def test_a_reference_survives_edits_around_it():
    requests, replies = played("cookie", 1)
    seed, rng = Seed(1, learn(RAW.case_of(requests), replies).case, (), False), Random(1)
    mutator = CaseMutator(RAW, ())
    mutator.add(seed)
    mutants = [mutator.mutate(Choice(seed, 1), rng)[1:2] for _ in range(2000)]
    edited = [each[0].message for each in mutants if each and each[0] not in seed.case]
    edited = [message for message in edited if b"Cookie" in message.with_defaults()]
    kept = sum(Echo in map(type, message.segments) for message in edited)
    assert 0.8 * len(edited) < kept < len(edited)


def test_any_bytes_can_be_learned_from():
    rng = Random(1)
    pieces = [b"\0", b" ", b"\n", b"a1b2c3", b"=", b"\\", b"]", b"^", b"\xff\xfe\1\2", b"(", b"-"]

    def some(count):
        return [b"".join(rng.choices(pieces, k=rng.randrange(1, 9))) for _ in range(count)]

    for _ in range(300):
        requests = some(4)
        lesson = learn(RAW.case_of(requests), some(5), [some(rng.randrange(6)) for _ in range(2)])
        assert [step.message.with_defaults() for step in lesson.case] == requests


def test_a_seed_that_logs_in_itself_needs_no_other_seed_for_the_same_token():
    login, use = (b"LOGIN a\n", b"OK 5f3a9c21\n"), (b"GET 5f3a9c21\n", b"OK\n")
    assert issuers([[login, use], [login, use], [use]]) == [[], [], [0]]
