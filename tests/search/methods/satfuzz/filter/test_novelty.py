"""Which mutants count as unlike those that were sent."""

from random import Random

import pytest

from backtalk._search.methods.satfuzz.filter import novelty as module
from backtalk._search.methods.satfuzz.filter.novelty import Novelty, Request
from tests.support import PROTOCOLS


@pytest.fixture
def novelty():
    return Novelty(PROTOCOLS["ftp"])


def traits(novelty, *requests, accepted=()):
    return novelty.traits("230", [Request(each, each in accepted) for each in requests])


def test_noise_is_all_alike_and_known_words_are_not(novelty):
    first, second = (traits(novelty, b"TYPE %b\r\n" % each) for each in (b"qzx", b"\xfe\1\2"))
    assert first == second != traits(novelty, b"TYPE /..\r\n")


def test_a_request_is_new_again_after_an_accepted_one_but_not_after_a_refused_one(novelty):
    first, second = b"RNFR a\r\n", b"RNTO b\r\n"
    for _ in range(20):
        novelty.count(traits(novelty, first))
        novelty.count(traits(novelty, second))
    after_refused = novelty.score(traits(novelty, first, second))
    assert novelty.score(traits(novelty, first, second, accepted=[first])) > 2 > after_refused


def test_a_name_is_told_from_noise_once_it_is_accepted_and_so_are_its_beginnings(novelty):
    def pairs():
        return [bool(traits(novelty, b"%b\r\n" % each).pairs) for each in (b"ZORK", b"zo", b"ZX")]

    assert pairs() == [False, False, False]
    novelty.learn_name(b"ZORK 1\r\n")
    assert pairs() == [True, True, False]


def test_those_that_are_taken_together_differ_from_each_other(novelty):
    requests = [b"MODE S\r\n", b"MODE S\r\n", b"MODE S\r\n", b"STRU F\r\n"]
    candidates = {index: traits(novelty, each) for index, each in enumerate(requests)}
    assert sorted(novelty.take_most_novel(candidates, 2)) == [0, 3]


@pytest.mark.parametrize("protocol", ["ftp", "mqtt", "raw"])
def test_any_bytes_have_a_score_and_memory_is_bounded(protocol, monkeypatch):
    monkeypatch.setattr(module, "_MOST_TRAITS", 50)
    novelty, rng = Novelty(PROTOCOLS[protocol]), Random(1)
    for size in [0, 1, 2, 40, 1000] * 40:
        novelty.learn_name(data := rng.randbytes(size))
        novelty.count(each := traits(novelty, data, data, accepted=[data]))
        assert novelty.score(each) > 0
        assert len(novelty._sent) <= 50 + len(each.main) + len(each.pairs)
