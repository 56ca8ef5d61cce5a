from random import Random

import pytest

from backtalk._model.case import Message, Reference
from backtalk._model.roles import Choice, Seed
from backtalk._search.mutate.default import MAX_STEPS, CaseMutator
from backtalk._search.mutate.havoc import MAX_BYTES
from tests.support import PROTOCOLS, case


def mutants(protocol, original, start, others=(), dictionary=(), count=4000):
    mutator, rng = CaseMutator(PROTOCOLS[protocol], dictionary), Random(1)
    seeds = [Seed(id, each, (), False, initial=True) for id, each in enumerate((original, *others))]
    for seed in seeds:
        mutator.add(seed)
    return [mutator.mutate(Choice(seeds[0], start), rng) for _ in range(count)]


def data(mutant):
    return b"".join(step.message.with_defaults() for step in mutant)


@pytest.mark.parametrize("name", PROTOCOLS)
def test_generations_of_mutants_keep_their_prefix_and_bounds(name):
    protocol, rng = PROTOCOLS[name], Random(2)
    mutator = CaseMutator(protocol, [b"token"])
    seeds = [Seed(0, protocol.case_of([*protocol.seeds, [b"A b\r\n"]][0]), (), False, initial=True)]
    for id in range(1, 1500):
        mutator.add(seeds[-1])
        parent = rng.choice(seeds[-5:])
        start = rng.randint(len(parent.case) // 2, len(parent.case))
        mutant = mutator.mutate(Choice(parent, start), rng)
        assert mutant[:start] == parent.case[:start]
        assert len(mutant) <= max(MAX_STEPS, len(parent.case) + 1)
        for step in mutant[start:]:
            assert step.message == Message.of(*step.message.segments)
            assert len(step.message.with_defaults()) < 4 * MAX_BYTES
        seeds.append(Seed(id, mutant, (), False))


def test_each_message_level_edit_occurs():
    results = set(mutants("lines", case("LOGIN", "A", "B", "C"), 1, [case("X", "Y")]))
    for expected in ("B", "A A", "B A", "X A", "X Y A", "X B"):
        assert any(
            each[1:][: expected.count(" ") + 1] == case(*expected.split()) for each in results
        )


def test_tokens_splices_and_earlier_arguments_are_used():
    original = case("MAKE thing", "GET 12345678")
    results = set(map(data, mutants("lines", original, 1, [case("PUT abcdefgh")], [b"MAGIC"])))
    assert any(b"GET MAGIC\r\n" in each for each in results)
    assert any(b"GET 1234efgh\r\n" in each for each in results)
    assert any(b"PUT thing\r\n" in each for each in results)


def test_byte_edits_mostly_keep_references_and_line_ends():
    original = PROTOCOLS["rtsp"].split(b"PLAY * RTSP/1.0\r\nSession: id\r\nRange: npt=0-\r\n\r\n")
    edited = [
        each[0].message
        for each in mutants("rtsp", original, 0)
        if each and each[0] != original[0] and b"PLAY * " in data(each[:1])
    ]
    kept = sum(Reference("session", b"id") in message.segments for message in edited)
    ended = sum(message.with_defaults().endswith(b"\r\n\r\n") for message in edited)
    assert 0.8 * len(edited) < kept < len(edited)
    assert 0.8 * len(edited) < ended < len(edited)


def test_the_same_random_seed_gives_the_same_mutants():
    assert mutants("ftp", case("CWD a"), 0, count=300) == mutants(
        "ftp", case("CWD a"), 0, count=300
    )
