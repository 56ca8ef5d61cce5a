"""AFLNet's mutation."""

from random import Random

import pytest

from backtalk._model.case import Length, Message, Reconnect, Reference, Send, Transfer
from backtalk._model.roles import Choice, Seed
from backtalk._search.methods.aflnet import mutator as regions
from backtalk._search.methods.aflnet.mutator import RegionMutator, region_of
from backtalk._search.mutate.afl_havoc import afl_edits
from tests.support import PROTOCOLS, case
from tests.support.methods import seed


def answered(steps):
    return Seed(1, tuple(steps), (("200",),) * (len(steps) + 1), False, initial=True)


def mutants(choice, protocol="ftp", dictionary=(), count=300):
    mutator, rng = RegionMutator(PROTOCOLS[protocol], dictionary), Random(1)
    mutator.add(choice.seed)
    return [mutator.mutate(choice, rng) for _ in range(count)]


def wire(steps):
    return b"".join(step.message.with_defaults() for step in steps)


SESSION = answered(case("USER ann", "PASS secret", "PWD", "QUIT"))


def test_m2_is_the_next_request_and_its_unanswered_successors():
    played = seed(1, "220", "250", "354", "", "", "250")
    assert [region_of(Choice(played, start)) for start in (0, 1)] == [(0, 1), (1, 4)]
    assert region_of(Choice(played, 1, end=2)) == (1, 2)


def test_m2_keeps_to_one_connection():
    played = answered([*case("A", "B"), Transfer(Message.of(b"x")), Reconnect(), *case("C")])
    assert [region_of(Choice(played, start, end=5)) for start in (0, 2, 3)] == [
        (0, 2),
        (2, 3),
        (4, 5),
    ]


def test_m1_and_m3_stay_and_m2_is_split_into_no_more_than_a_seeds_requests():
    cases = mutants(Choice(SESSION, 1))
    assert {(each[:1], each[-2:]) for each in cases} == {(SESSION.case[:1], SESSION.case[2:])}
    assert {len(each) - 3 for each in cases} == {1, 2, 3, 4}
    assert sum(wire(each[1:-2]).startswith(b"PASS ") for each in cases) < len(cases) / 3


@pytest.mark.parametrize("protocol", ["ftp", "rtsp"])
def test_framing_only_the_start_of_a_stream_gives_the_same_requests(protocol, monkeypatch):
    choice = Choice(answered(PROTOCOLS[protocol].case_of(PROTOCOLS[protocol].seeds[0])), 1)
    monkeypatch.setattr(regions, "_FIRST_FRAMED_BYTES", 1 << 30)
    whole = mutants(choice, protocol)
    monkeypatch.setattr(regions, "_FIRST_FRAMED_BYTES", 5)
    assert mutants(choice, protocol) == whole


def test_a_suffix_can_be_bounded():
    assert {each[-1] for each in mutants(Choice(SESSION, 0, end=1, stop=3))} == {SESSION.case[2]}


def test_havoc_has_fifteen_edits_and_two_for_the_users_dictionary_alone():
    assert (len(afl_edits(())), len(afl_edits([b"x"]))) == (15, 17)
    sent = b"".join(map(wire, mutants(Choice(SESSION, 1), dictionary=[b"XYZZY"])))
    assert b"XYZZY" in sent
    assert b"STOR" not in sent
    assert b"STOR" in b"".join(PROTOCOLS["ftp"].sample_requests)


def test_the_four_region_edits(monkeypatch):
    monkeypatch.setattr(regions, "afl_edits", lambda dictionary: [lambda data, rng: None] * 12)
    seen = {wire(each[:-1]) for each in mutants(Choice(answered(case("a", "b")), 0), count=2000)}
    assert {b"b\r\n", b"b\r\na\r\n", b"a\r\nb\r\n", b"a\r\na\r\n"} <= seen
    assert {line for each in seen for line in each.split()} == {b"a", b"b"}


def test_lengths_are_not_repaired():
    steps = PROTOCOLS["mqtt"].case_of(PROTOCOLS["mqtt"].seeds[0][:1])
    assert Length in map(type, steps[0].message.segments)
    cases = mutants(Choice(answered(steps), 0), "mqtt")
    assert {type(s) for each in cases for step in each for s in step.message.segments} == {bytes}


def test_a_session_id_stays_live_unless_havoc_hits_it():
    session = Reference("session", b"12345678")
    request = Message.of(b"PLAY / RTSP/1.0\r\nSession: ", session, b"\r\n\r\n")
    messages = [
        step.message
        for each in mutants(Choice(answered([Send(request)]), 0), "rtsp")
        for step in each
    ]
    live = [session in each.segments for each in messages]
    assert live == [b"ession: 12345678" in each.with_defaults() for each in messages]
    assert set(live) == {True, False}


@pytest.mark.parametrize("steps", [(), (Send(Message.of()),), (Reconnect(),)])
def test_something_is_made_of_nothing(steps):
    assert all(map(wire, mutants(Choice(answered(steps), 0), count=30)))


def test_datagrams_stay_apart_and_fit_in_one():
    steps = PROTOCOLS["dns"].case_of(PROTOCOLS["dns"].seeds[0][:2])
    cases = mutants(Choice(answered(steps), 0), "dns")
    assert {len(each) for each in cases} == {2, 3}
    assert max(len(wire([step])) for each in cases for step in each) <= 65_507
