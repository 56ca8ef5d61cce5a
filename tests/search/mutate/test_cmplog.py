"""From logged operands to edits of a request, and to tokens."""

from random import Random

import pytest

from backtalk._model.outcome import Operands
from backtalk._model.roles import PROBE, Choice, Seed
from backtalk._model.settings.search import Search
from backtalk._search.methods.build import build_parts
from backtalk._search.mutate.cmplog import guesses
from tests.support import PROTOCOLS, case


def number(seen, wanted, size=4, kind=Operands.CONSTANT):
    return kind, *((each % 256**size).to_bytes(size, "little") for each in (seen, wanted))


def edited(request, *comparisons, color=None):
    found = guesses(request, comparisons, color)
    return {request[: each.start] + each.replacement + request[each.end :] for each in found}


@pytest.mark.parametrize(
    ("sent", "comparison", "expected"),
    [
        (b"ADD 4711", number(4711, 10), b"ADD -1"),
        (b"help me", (Operands.BYTES, b"HELP", b"DEBUG"), b"DEBUG me"),
        (b"SET Colour", (Operands.BYTES, b"mode", b"colour"), b"SET mode"),
        (b"SET abcdefg 1", (Operands.BYTES, b"abcd", b"mode"), b"SET mode 1"),
        (b"SET ab file", (Operands.BYTES, b"ab fi", b"owner"), b"SET owner file"),
        (b"GET name", (Operands.SEARCH, b"name", b"../"), b"GET ../name"),
        (b"N 4711.", number(4711, 0xDEADBEEF), b"N 3735928559."),
        (b"N 4711.", number(4711, -5), b"N -5."),
        (b"N -12.", number(-12, 77, 8), b"N 77."),
        (b"N 4711.", number(4711, 9000), b"N 9001."),
        (b"N 0xAB12.", number(0xAB12, 0xC0FFEE), b"N 0xC0FFEE."),
        (b"N 00ab.", number(0xAB, 0xC), b"N 000c."),
        (b"\1\2\3\4\5", number(0x02030405, 0xCAFEF00D), b"\1\xca\xfe\xf0\x0d"),
        (b"\1\2\3\4\5", number(0x05040302, 0xCAFEF00D, 8), b"\1\x0d\xf0\xfe\xca"),
        (b"\1\2\3\4\5", number(0x1234, 0x0203, 4, Operands.NUMBERS), b"\1\x12\x34\4\5"),
        (b"\1\xfe\xfd", number(-259, -2), b"\1\xff\xfe"),
        (b"LIST -a", number(ord("A"), ord("R"), 1), b"LIST -R"),
    ],
)
def test_the_other_operand_takes_the_place_of_the_one_in_the_request(sent, comparison, expected):
    assert expected in edited(sent, comparison)


def test_what_is_not_in_the_request_or_its_colorized_part_gives_no_guess():
    assert not edited(b"GET name", (Operands.BYTES, b"left", b"right"), number(99999, 5))
    assert not edited(b"\1\2", number(0x0102, 0x30405)), "it does not fit"
    both = (Operands.BYTES, b"GET", b"PUT"), (Operands.BYTES, b"4711\0junk", b"index")
    assert edited(b"GET 4711", *both, color=(4, 8)) == {b"GET index"}


def test_any_log_gives_guesses_within_the_request():
    rng, count = Random(1), 0
    for _ in range(400):
        request = bytes(rng.choices(b"\0\xff1a- ", k=rng.randrange(12)))
        operands = (bytes(rng.choices(b"\0\xff1a- ", k=rng.randrange(3))) for _ in range(2))
        color = tuple(sorted(rng.randint(0, len(request)) for _ in range(2)))
        for each in guesses(request, [(rng.randrange(5), *operands)], rng.choice((color, None))):
            assert 0 <= each.start <= each.end <= len(request)
            count += 1
    assert count > 100


def test_a_word_that_the_server_asks_for_becomes_a_token_and_outlives_the_run():
    first, second = (build_parts(Search(), PROTOCOLS["lines"], ()) for _ in range(2))
    seed, rng = Seed(1, case("GET name"), (), False, initial=True), Random(1)
    choice = Choice(seed, 0)
    for parts in (first, second):
        parts.mutator.add(seed)
    for count in range(200):
        mutant = first.mutator.mutate(choice, rng)
        if first.mutator.last_mutation == PROBE:
            word = mutant[0].message.with_defaults().strip().rpartition(b" ")[2]
            log = [(Operands.BYTES, word, each) for each in (b"hidden", b"once%d" % count)]
            first.comparison_learner.study(choice, mutant, log, rng)
    second.persistent["comparisons"].restore(first.persistent["comparisons"].save())
    sent = b"".join(
        step.message.with_defaults()
        for _ in range(500)
        for step in second.mutator.mutate(choice, rng)
    )
    assert b"hidden" in sent
    assert b"once" not in sent


def test_a_word_behind_a_check_of_its_length_is_guessed_and_the_seed_goes_on_after_it():
    parts, rng = build_parts(Search(), PROTOCOLS["lines"], ()), Random(1)
    seed, secret = Seed(1, case("UNIT g", "TOTAL"), (), False, initial=True), b"tablespoons"
    parts.mutator.add(seed)
    choice, mutants = Choice(seed, 0), []
    for _ in range(200):
        mutants.append(parts.mutator.mutate(choice, rng))
        if parts.mutator.last_mutation == PROBE:
            word = mutants[-1][0].message.with_defaults().strip().removeprefix(b"UNIT ")
            lengths, text = number(len(word), len(secret), 8), (Operands.BYTES, word, secret)
            log = [text if len(word) == len(secret) else lengths]
            parts.comparison_learner.study(choice, mutants[-1], log, rng)
    assert case("UNIT tablespoons", "TOTAL") in mutants
