"""Choosing parts, judging mutants, and what outlives a run."""

from dataclasses import replace
from itertools import product
from random import Random

import pytest

from backtalk._campaign.checkpoint import Checkpointer
from backtalk._model.errors import SetupError
from backtalk._model.events import Count, Progress, Status, Topic
from backtalk._model.roles import Choice
from backtalk._model.settings.search import (
    PRESETS,
    Method,
    MutatorKind,
    Search,
    SeedSelector,
    StateSelector,
)
from backtalk._search.feedback.statistics import is_valid
from backtalk._search.methods.build import build_parts
from backtalk._store.codec import Settings
from backtalk._store.writer import CampaignWriter
from tests.support import PROTOCOLS, case, target_for
from tests.support.methods import outcome, places, seed

FTP, LEGION = PROTOCOLS["ftp"], PRESETS[Method.LEGION]


def test_a_seed_selector_that_was_not_asked_for_follows_the_state_selector():
    assert Search().changed(state_selector=StateSelector.TREE_UCT).seed_selector == "uct"
    assert LEGION.changed(state_selector=StateSelector.RANDOM).seed_selector == "favor"


def _allowed():
    mutators = MutatorKind.BACKTALK, MutatorKind.AFLNET
    for states, seeds, mutator in product(StateSelector, SeedSelector, mutators):
        try:
            yield Search().changed(state_selector=states, seed_selector=seeds, mutator=mutator)
        except SetupError:
            continue


def _random_seed(id, rng):
    replies = rng.choices(["200", "331", "230", "530", "150 226", ""], k=rng.randrange(5))
    return seed(id, "220", *replies, is_final=rng.random() < 0.3, initial=id < 3)


def test_every_allowed_mix_of_parts_goes_on_from_its_saved_state_as_if_it_had_never_stopped():
    for search in _allowed():
        first, second = (build_parts(search, FTP, ()) for _ in range(2))
        rng, choice = Random(1), None
        for id in range(30):
            new = _random_seed(id, rng)
            first.scheduler.add(new, choice and replace(choice, seed=new))
            second.scheduler.add(new, None)
            first.mutator.add(new)
            choice = first.scheduler.choose(rng)
            mutant = first.mutator.mutate(choice, rng)
            assert mutant[: choice.start] == choice.seed.case[: choice.start]
            first.scheduler.update(choice, outcome("220", "331"))
        for name, part in second.persistent.items():
            part.restore(first.persistent[name].save())
        chosen = [places(each.scheduler, Random(2), 40) for each in (first, second)]
        assert chosen[0] == chosen[1], search


@pytest.mark.parametrize("data", [b"\xff", b"7", b"[[1]]", b'{"states": 1}'])
@pytest.mark.parametrize("method", [Method.AUTO, Method.LEGION])
def test_damaged_state_costs_only_a_warning(method, data):
    parts, notices = build_parts(PRESETS[method], FTP, ()), []
    parts.scheduler.add(seed(1, "220", "200", initial=True), None)
    saver = Checkpointer(parts.persistent)
    assert saver.take(everything=True) == {}, "it would overwrite what it has yet to restore"
    saver.restore(dict.fromkeys(parts.persistent, data), notices.append)
    assert len(notices) == len(parts.persistent)
    assert parts.scheduler.choose(Random(1)).seed.id == 1


@pytest.mark.parametrize(
    ("replies", "valid"),
    [
        (("530", "200", "350", "500"), True),
        (("200", "150 226"), True),
        (("200", "200", "501", "200"), False),
        (("200", "200 500", "200", "200"), False),
        (("200", "", "200", "200"), False),
        (("221",), False),
    ],
)
def test_a_mutant_is_judged_by_the_replies_to_its_mutated_requests_alone(replies, valid):
    parent = seed(1, "220", "200", "200", "200")
    mutant = parent.case[:1] + case("ONE", "TWO") + parent.case[2:]
    assert is_valid(FTP, Choice(parent, 1), mutant, outcome("220", *replies)) is valid


def test_a_store_adds_up_counters_and_keeps_a_bounded_timeline(tmp_path):
    folder, settings = tmp_path / "out", Settings(target_for("server", tmp_path), (), 1)
    visits = Count(Topic.TRANSITION, ("220", "331"), "visits")
    with CampaignWriter.create(folder, settings, []) as store:
        for second in range(1, 5001):
            status = Status(execs=second, elapsed_s=second, phase="fuzzing")
            store.record(Progress(status, counts={visits: 2}, saved={"part": b"%d" % second}))
        store.commit()
        assert (store.counts(), store.saved_parts()) == ({visits: 10_000}, {"part": b"5000"})
        times = [each.status.elapsed_s for each in store.timeline()]
    assert times[:200] == list(range(1, 201))
    assert (times[-1], 600 < len(times) < 850) == (5000, True)
