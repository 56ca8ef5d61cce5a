from random import Random
from zlib import crc32

import pytest

from backtalk._model.outcome import Operands
from backtalk._model.roles import PROBE, Choice, Seed
from backtalk._search.mutate.tables import TableMutator
from tests.support import PROTOCOLS, case

KEYS = [b"Box%d" % number for number in range(24)]


def in_buckets(word):
    return [key for key in KEYS if crc32(key) % 8 == crc32(word) % 8]


def in_a_list(word):
    return KEYS


def without_end(word):
    return [word[::-1] + b"!"]


class Idle:
    last_mutation = "other"

    def mutate(self, choice, rng):
        return ()


def boxes_sent(lookup, initial=True, rounds=200, made=16, run=16):
    """The server looks up only the second argument. A round may end before all its cases ran."""
    mutator, rng, sent = TableMutator(Idle(), PROTOCOLS["lines"]), Random(1), []
    seed = Seed(1, case("HELLO", "OPEN now Box3", "READ"), (), False, initial=initial)
    for _ in range(rounds):
        choice = Choice(seed, 1)
        batch = [(mutator.mutate(choice, rng), mutator.last_mutation) for _ in range(made)]
        for probe in [each for each, name in batch[:run] if name == PROBE]:
            *start, word = probe[1].message.with_defaults().split()
            assert (probe[0], start) == (seed.case[0], [b"OPEN", b"now"])
            sent.append(word)
            mutator.study(choice, probe, [(Operands.BYTES, word, e) for e in lookup(word)], rng)
    return sent


@pytest.mark.parametrize("run", [16, 3])
def test_each_key_of_a_hash_table_is_tried_once(run):
    sent = boxes_sent(in_buckets, run=run)
    assert sorted(each for each in sent if each in KEYS) == sorted(KEYS)
    assert len(sent) < 3 * len(KEYS)


def test_a_list_takes_few_random_words():
    sent = boxes_sent(in_a_list)
    assert set(KEYS) <= set(sent)
    assert len(sent) < len(KEYS) + 10


def test_the_cost_is_bounded():
    assert len(boxes_sent(without_end)) < 160
    assert boxes_sent(lambda word: []) == [b"Box3"]
    assert not boxes_sent(in_buckets, initial=False)


@pytest.mark.parametrize("order", [("OPEN", "DROP"), ("DROP", "OPEN")])
@pytest.mark.parametrize(("seen_by_drop", "is_shared"), [(KEYS[:5], True), (KEYS[3:5], False)])
def test_a_key_that_one_request_shows_is_tried_in_another(order, seen_by_drop, is_shared):
    mutator, rng, sent = TableMutator(Idle(), PROTOCOLS["lines"]), Random(1), set()
    for name in order * 2:
        seed = Seed(1, case(f"{name} Box3"), (), False, initial=True)
        seed.labels = ["", name]
        choice, keys = Choice(seed, 0), KEYS if name == "OPEN" else seen_by_drop
        for probe in filter(None, (mutator.mutate(choice, rng) for _ in range(200))):
            sent.add(request := probe[0].message.with_defaults())
            compared = [(Operands.BYTES, request.split()[1], key) for key in keys]
            mutator.study(choice, probe, compared, rng)
    assert (b"DROP Box20\r\n" in sent) == is_shared
