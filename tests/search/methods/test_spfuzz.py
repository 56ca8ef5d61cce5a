from collections import Counter
from itertools import islice
from random import Random

import pytest

from backtalk import describe as d
from backtalk._model.errors import SetupError
from backtalk._model.roles import Choice, Seed
from backtalk._search.methods.build import spfuzz_parts
from backtalk._search.methods.spfuzz.mutator import deterministic
from backtalk._search.mutate.default import CaseMutator
from backtalk._search.mutate.fields import HeadTable
from tests.support import PROTOCOLS, case
from tests.support.descriptions import MESSAGES, TRANSITIONS, described, load

USER, PORT = b"USER anonymous\r\n", b"PORT 127,0,0,1,78,32\r\n"
FTP = described(load(MESSAGES + TRANSITIONS), "ftp")


def wire(steps):
    return tuple(step.message.with_defaults() for step in steps)


def seed_of(*requests, replies=()):
    states = tuple((each,) for each in ("220", *replies))
    return Seed(1, case(*requests), states, False, initial=True)


def rounds(seed, count, protocol=FTP, content_only=False):
    (scheduler, mutator), rng = spfuzz_parts(protocol, (), content_only), Random(1)
    scheduler.add(seed, None), mutator.add(seed)
    for _ in range(count):
        choice = scheduler.choose(rng)
        mutant = mutator.mutate(choice, rng)
        assert mutant[: choice.start] == choice.seed.case[: choice.start]
        yield choice, wire(mutant)


@pytest.mark.parametrize(
    ("field", "some"),
    [
        (d.length("x", bits=16), {b"\0\0", b"\xff\xff", b"\x80\0"}),
        (d.string("12", head="length"), {b"0", b"4294967295", b"65536"}),
        (d.integer(5, bits=8, head="marker"), {b"\0", b"\x7f", b"\xff"}),
        (d.integer(3, form="decimal", bounds=(2, 4)), {b"0", b"1", b"2", b"4", b"5"}),
        (d.string("HTTP/1.1", head="version"), {b"0", b"HTTP/1.0", b"HTTP/1.2"}),
        (d.command("USER"), {b"0", b"PORT", b"USER" + b"R" * 256}),
    ],
)
def test_the_head_table(field, some):
    table, rng = HeadTable([b"USER", b"PORT"]), Random(1)
    values = {table.value(field, rng) for _ in range(1500)}
    assert {b"", *some} <= values
    assert len(values) > 20


def test_the_deterministic_stages_come_in_order_and_once():
    mutants = list(deterministic(b"\0\0\0\0", [b"ab"]))
    assert len(set(mutants)) == len(mutants)
    assert mutants[:2] == [b"\x80\0\0\0", b"\x40\0\0\0"]
    landmarks = [
        b"\xc0\0\0\0",
        b"\xff\xff\0\0",
        b"\x23\0\0\0",
        b"\0\0\xff\xdd",
        b"\x7f\xff\xff\xff",
    ]
    places = [mutants.index(each) for each in (*landmarks, b"\0ab\0", b"\0\0\0\0ab")]
    assert places == sorted(places)


def test_messages_and_levels_are_drawn_by_weight():
    results = list(rounds(seed_of(), 3000))
    drawn = Counter((choice.target, choice.level) for choice, _ in results)
    for name, share in ("USER", 2 / 3), ("PORT", 1 / 3):
        for level, part in ("head", 1 / 4), ("content", 1 / 2), ("sequence", 1 / 4):
            assert drawn[name, level] == pytest.approx(3000 * share * part, rel=0.2)
    assert {mutant for choice, mutant in results if choice.level == "sequence"} == {
        (USER, USER, PORT),
        (PORT, USER, PORT),
        (USER, PORT, USER),
        (USER, PORT, PORT),
    }
    heads = [m for choice, m in results if (choice.target, choice.level) == ("PORT", "head")]
    assert all(first == USER and last.endswith(PORT[4:]) for first, last in heads)


def test_content_only_spares_the_heads():
    for _, mutant in rounds(seed_of(), 300, content_only=True):
        assert (*mutant[:-1], mutant[-1][:5]) in [(b"USER ",), (USER, b"PORT ")]


def test_a_kept_mutant_becomes_a_seed_for_its_field():
    protocol = described(d.Description([d.Request("M", "M ", d.string("a"), "\r\n")]))
    (scheduler, mutator), rng = spfuzz_parts(protocol, (), True), Random(1)
    choice = scheduler.choose(rng)
    mutants = (wire(mutator.mutate(choice, rng))[0][2:-2] for _ in range(2000))
    first = list(deterministic(b"a", ()))
    staged = list(islice(mutants, 2 * len(first)))
    assert staged[::2] == first
    assert max(map(len, staged[1:40:2])) > 1  # only havoc makes it longer
    mutator.add(Seed(2, case("M kept"), (), False))
    assert list(islice(mutants, 0, 8, 2)) == list(islice(deterministic(b"kept", ()), 4))


def test_many_head_fields_do_not_starve_as_many_content_fields():
    fields = [each for _ in range(20) for each in (d.command("H"), d.string("c"))]
    protocol = described(d.Description([d.Request("M", *fields, "\r\n")]))
    levels = Counter(choice.level for choice, _ in rounds(seed_of(), 300, protocol))
    assert levels["content"] > levels["head"] > 50


def test_the_users_login_replaces_the_described_one():
    names = "USER", "PASS", "CWD"
    requests = [d.Request(name, d.command(name), " ", d.string("x"), "\r\n") for name in names]
    protocol = described(d.Description(requests, d.path(*names)), "ftp")
    seed = seed_of(
        "USER bob", "PASS no", "USER al", "PASS yes", replies=("331", "530", "331", "230")
    )
    preambles = {
        choice.target: mutant[:-1]
        for choice, mutant in rounds(seed, 60, protocol, content_only=True)
    }
    assert preambles == {"USER": (), "PASS": (b"USER al\r\n",), "CWD": wire(seed.case)}


def test_a_description_is_needed():
    with pytest.raises(SetupError, match="--spec"):
        spfuzz_parts(PROTOCOLS["lines"], ())


def test_the_default_mutator_splices_described_requests_and_knows_their_fields():
    mode = d.Request("MODE", d.command("MODE"), " ", d.group(["plain", "zipped"]), "\r\n")
    rest = d.Request("REST", d.command("REST"), " ", d.group(["1", "sideways"]), "\r\n")
    mutator, rng = CaseMutator(described(d.Description([mode, rest])), ()), Random(1)
    mutator.add(seed := seed_of("LOGIN me", "mode plain"))
    mutants = {wire(mutator.mutate(Choice(seed, 1), rng))[1:2] for _ in range(2000)}
    assert {(b"mode zipped\r\n",), (b"REST 1\r\n",), (b"REST sideways\r\n",)} <= mutants
