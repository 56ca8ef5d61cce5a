"""The filter on a make-believe server, which accepts a request if its verb is whole."""

import json
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from backtalk._cli.views.status import filter_fields, filter_figures
from backtalk._model.case import Message, Send
from backtalk._model.outcome import Outcome, Verdict
from backtalk._model.roles import Choice, Seed
from backtalk._search.methods.satfuzz.filter.changes_model import ChangesModel
from backtalk._search.methods.satfuzz.filter.filter import LearnedFilter

REQUEST = b"STOR a.txt"
CHOICE = Choice(Seed(1, (Send(Message.of(REQUEST)),), (("230",), ("150",)), is_final=False), 0)
RAN = Outcome(Verdict.OK, [])


def mutants(rng, count):
    def mutant():
        data = bytearray(REQUEST)
        for _ in range(4):
            data[rng.randrange(len(data))] = 0
        return (Send(Message.of(bytes(data))),)

    return [mutant() for _ in range(count)]


def has_verb(data):
    return data.startswith(b"STOR")


def run(filter, rng, execs, accepts=has_verb, choice=CHOICE, outcome=RAN):
    """Counts the truth, about dropped mutants too."""
    truth = Counter()
    while truth["ran"] < execs:
        batch = mutants(rng, filter.batch_size)
        labels = [accepts(each[0].message.with_defaults()) for each in batch]
        selected = filter.select(choice, batch, rng)
        assert selected
        truth.update(made=len(batch), ran=len(selected), valid=sum(labels))
        for index in selected:
            filter.learn(choice, batch[index], outcome, valid=labels[index], new=False)
            truth["ran_valid"] += labels[index]
    return truth


@pytest.fixture(scope="module")
def saved():
    filter, rng = LearnedFilter(ChangesModel(4)), Random(1)
    early = run(filter, rng, 2400)
    assert early["ran"] == early["made"]
    run(filter, rng, 500)
    return filter.save()


@pytest.fixture
def trained(saved):
    filter = LearnedFilter(ChangesModel(4))
    filter.restore(saved)
    assert filter.save() == saved
    return filter


def test_it_sends_mostly_valid_mutants_and_estimates_what_it_misses(trained):
    truth = run(trained, Random(2), 1200)
    figures = filter_figures(trained.take_counts(), 1)
    assert truth["valid"] / truth["made"] < 0.2 < 0.7 < truth["ran_valid"] / truth["ran"]
    assert 0.08 < figures["audits"] / truth["ran"] <= 0.1
    assert figures["dropped"] == truth["made"] - truth["ran"]
    recall = truth["ran_valid"] / truth["valid"]
    assert figures["valid"]["recall"] == pytest.approx(recall, abs=0.2)
    assert 0 < figures["training_steps"] < truth["ran"] / 4


def test_a_state_with_another_rule_gets_a_model_that_the_audits_correct(trained):
    def keeps_name(data):
        return data.endswith(b".txt")

    rng, other = Random(3), Choice(replace(CHOICE.seed, replies=(("331",), ("150",))), 0)
    before = run(trained, rng, 100, keeps_name, other)
    run(trained, rng, 3000, keeps_name, other)
    after = run(trained, rng, 100, keeps_name, other)
    assert before["ran_valid"] / before["ran"] < 0.2 < 0.6 < after["ran_valid"] / after["ran"]
    assert "331" in [row[0] for row in json.loads(trained.save())]


def test_a_batch_of_rejects_still_yields_a_mutant_and_unrun_passes_buy_no_audits(trained):
    hopeless = [(Send(Message.of(bytes(10))),) for _ in range(20)]
    assert [len(trained.select(CHOICE, hopeless, Random(1))) for _ in range(30)] == [1] * 30


@pytest.mark.parametrize(
    ("verdict", "new", "counted"),
    [
        (Verdict.OK, False, {"passed_invalid": 1}),
        (Verdict.OK, True, {"passed_valid": 1, "passed_new": 1}),
        (Verdict.CRASH, False, {"passed_valid": 1}),
        (Verdict.COULD_NOT_RUN, False, {}),
    ],
)
def test_the_label_of_a_refused_mutant(trained, verdict, new, counted):
    (mutant,) = mutants(Random(1), 1)
    trained.select(CHOICE, [mutant], Random(1))
    trained.take_counts()
    trained.learn(CHOICE, mutant, Outcome(verdict, []), valid=False, new=new)
    assert +Counter(trained.take_counts()) == counted


@pytest.mark.parametrize("answer", [True, False])
def test_with_one_class_alone_it_sends_everything(answer):
    truth = run(LearnedFilter(ChangesModel(4)), Random(1), 1000, lambda data: answer)
    assert truth["ran"] == truth["made"]


def test_a_seed_gives_the_same_weights_again():
    filters = LearnedFilter(ChangesModel(2)), LearnedFilter(ChangesModel(2))
    for each in filters:
        run(each, Random(1), 300)
        assert each.take_counts()["training_steps"]
    assert filters[0].save() == filters[1].save()


def test_saved_state_that_does_not_fit_is_refused_and_changes_nothing(trained, saved):
    state, steps, threshold, weights = json.loads(saved)[0]
    rows = [
        [state, steps, threshold, weights[:-1]],
        [state, steps, threshold, [*weights[:-1], [[float("nan")], [0]]]],
        [state, steps, float("nan"), weights],
        [state, "many", threshold, weights],
        [[], steps, threshold, weights],
        [7, steps, threshold, weights],
    ]
    for data in (b"\xff", b"3", b"[[]]", *(json.dumps([row]).encode() for row in rows)):
        with pytest.raises((ValueError, TypeError)):
            trained.restore(data)
    assert trained.save() == saved


def test_the_figures_of_a_worked_example():
    counts = {"judged": 100, "dropped": 88, "audits": 2, "filtering_us": 500_000}
    counts |= {"passed_valid": 6, "passed_invalid": 4, "rejected_valid": 9, "rejected_invalid": 81}
    assert filter_fields(filter_figures(counts | {"rejected_new": 9}, 10)) == {
        "filter": "dropped 88 of 100, audited 2",
        "  on valid": "precision 60.0%, recall 40.0%, F1 48.0%",
        "  on invalid": "precision 90.0%, recall 95.3%, F1 92.6%",
        "  new coverage": "in 10.0% of rejects, and 0.0% of passes",
        "  time": "5.0%, and 0.0% to make what it dropped",
    }
    unaudited = filter_figures({"judged": 9, "passed_valid": 1}, 0)
    assert unaudited["valid"] == {"precision": 1, "recall": None, "f1": None}


@pytest.mark.live
def test_nothing_loads_it_until_it_is_used():
    code = "import sys, backtalk._commands.fuzz, backtalk._campaign.loop; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"autograd", "backtalk._search.methods.satfuzz.filter.qrnn"} & set(modules)
