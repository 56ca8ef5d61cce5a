"""The model that sees words, on a make-believe server whose verbs depend on the state."""

import json
from random import Random

import pytest

from backtalk._model.outcome import Exchange, Outcome, Verdict
from backtalk._model.roles import Choice, Seed
from backtalk._model.settings.search import FilterModel, Method, Search
from backtalk._search.methods.satfuzz.filter.filter import LearnedFilter
from backtalk._search.methods.satfuzz.filter.words_model import WordsModel
from tests.support import PROTOCOLS, case

ACCEPTED = {"220": b"USER", "230": b"STOR"}
CHOICES = {
    state: Choice(Seed(1, case("NOOP a"), ((state,), ("200",)), is_final=False), 0)
    for state in ACCEPTED
}


def new_filter():
    return LearnedFilter(WordsModel(PROTOCOLS["ftp"]))


def share_valid(filter, rng, execs):
    """Every verb has four bytes, so which bytes have changed says nothing."""
    results = []
    while len(results) < execs:
        state = rng.choice(list(CHOICES))
        verbs = rng.choices(["USER", "STOR", *["XXXX", "YYYY", "ZZZZ"] * 3], k=filter.batch_size)
        batch = [case(f"{verb} {rng.getrandbits(32)}") for verb in verbs]
        for index in filter.select(CHOICES[state], batch, rng):
            valid = verbs[index].encode() == ACCEPTED[state]
            replies = [
                Exchange("", b"", b"", (each,)) for each in (state, "200" if valid else "500")
            ]
            outcome = Outcome(Verdict.OK, replies)
            filter.learn(CHOICES[state], batch[index], outcome, valid=valid, new=False)
            results.append(valid)
    return sum(results) / len(results)


@pytest.fixture(scope="module")
def saved():
    filter, rng = new_filter(), Random(1)
    assert share_valid(filter, rng, 280) < 0.3
    share_valid(filter, rng, 500)
    return filter.save()


@pytest.fixture
def model(saved):
    model = WordsModel(PROTOCOLS["ftp"])
    model.restore(saved)
    return model


def test_it_learns_which_verb_each_state_accepts_and_keeps_that(model):
    batch = [case(f"{verb} 1") for verb in ("XXXX", "STOR", "USER", "YYYY")]
    assert [model.passes(CHOICES[state], batch) for state in ("220", "230")] == [[2], [1]]


def test_it_sends_as_many_invalid_mutants_as_it_may_and_no_more(saved):
    filter = new_filter()
    filter.restore(saved)
    assert 0.55 < share_valid(filter, Random(2), 1500) < 0.62


def test_a_valid_mutant_passes_only_once(model):
    assert model.passes(CHOICES["230"], [case("STOR 1"), case("STOR 1"), case("STOR 2")]) == [0, 2]
    assert model.passes(CHOICES["230"], [case("STOR 1"), case("STOR 3")]) == [1]


def test_a_batch_of_copies_still_yields_a_mutant(model):
    assert [model.passes(CHOICES["230"], [case("STOR 1")]) for _ in range(2)] == [[0], [0]]


def test_of_the_invalid_mutants_it_passes_the_one_that_is_least_like_the_others(model):
    rng = Random(1)

    def noise():
        return [case(f"XXXX {rng.getrandbits(32)}") for _ in range(20)]

    for _ in range(5):
        model.passes(CHOICES["230"], noise())
    assert model.passes(CHOICES["230"], [*noise(), case("RNTO"), *noise()]) == [20]


def test_a_request_may_be_valid_only_after_another_in_the_same_mutant():
    model, choice = WordsModel(PROTOCOLS["ftp"]), CHOICES["230"]
    for number in range(200):
        for verbs, states in ((("RNFR", "RNTO"), ("350", "250")), (("RNTO",), ("503",))):
            replies = [Exchange("", b"", b"", (each,)) for each in ("230", *states)]
            mutant = case(*(f"{verb} {number}" for verb in verbs))
            model.learn(choice, mutant, Outcome(Verdict.OK, replies), valid=True, weight=1)
    assert model.passes(choice, [case("RNTO b"), case("RNFR a", "RNTO b")]) == [1]


@pytest.mark.parametrize("row", [[1 << 20, 1, 1], [1, float("nan"), 1], [1, 1, -1], [1, "a", 1]])
def test_saved_state_that_does_not_fit_is_refused(row):
    with pytest.raises((ValueError, TypeError, LookupError)):
        new_filter().restore(json.dumps([[1, 1], [row]]).encode())


def test_a_hidden_size_asks_for_the_papers_model():
    assert Search().changed(method=Method.SATFUZZ).filter_model is FilterModel.WORDS
    assert (
        Search().changed(method=Method.SATFUZZ, hidden_size=2).filter_model is FilterModel.CHANGES
    )
