from collections import Counter
from math import inf
from random import Random

import pytest

from backtalk._model.roles import Choice
from backtalk._model.settings.search import PRESETS, Method, Variant
from backtalk._search.methods.legion.scheduler import TreeScheduler, uct
from backtalk._search.methods.legion.tree import MAX_DEPTH, Arm, Tree
from tests.support.methods import outcome, places, scheduler_with, seed

GUEST = seed(1, "220", "230", "250", initial=True)
OWNER = seed(2, "220", "331", "230", "250", initial=True)


def node(scheduler, path):
    found = scheduler.tree.root
    for state in path.split():
        found = found.child(state)
    return found


def held(scheduler, path):
    golden = node(scheduler, path).simulation
    return [(each.seed.id, each.length) for each in golden.prefixes] if golden else []


def choice_at(scheduler, path):
    prefix = node(scheduler, path).simulation.prefixes[0]
    return Choice(prefix.seed, prefix.length, prefix)


@pytest.mark.parametrize(
    ("exploration", "scores"), [(1.414, [1.294, 2.447]), (0.0025, [0.402, 0.004])]
)
def test_scores_are_ucts(exploration, scores):
    arms = Arm(discoveries=6, selections=15), Arm(selections=2)
    assert [round(uct(arm, 20, exploration), 3) for arm in arms] == scores
    assert uct(Arm(), 20, exploration) == inf


def test_one_code_after_two_histories_is_two_nodes():
    scheduler = scheduler_with("legion", GUEST, OWNER)
    assert (held(scheduler, "220 230"), held(scheduler, "220 331 230")) == ([(1, 1)], [(2, 2)])
    assert held(scheduler, "") == [(1, 0), (2, 0)]


def test_redundant_nodes_and_leaves_have_no_seeds_until_a_request_follows_them():
    scheduler = scheduler_with("legion", seed(1, "220", "150 226", "221", initial=True))
    assert [held(scheduler, path) for path in ("220 150", "220 150 226", "220 150 226 221")] == [
        [],
        [(1, 1)],
        [],
    ]
    assert set(places(scheduler, Random(1), 50)) == {(1, 0), (1, 1)}
    scheduler.add(seed(2, "220", "150", "226", "221", "500"), None)
    assert (held(scheduler, "220 150"), held(scheduler, "220 150 226 221")) == ([(2, 1)], [(2, 3)])


def test_a_discovery_is_credited_to_the_executed_path_and_to_what_was_selected():
    scheduler = scheduler_with("legion", GUEST, OWNER)
    choice = choice_at(scheduler, "")
    scheduler.add(seed(3, "220", "331", "530", "221"), choice)
    credited = ["", "220", "220 331", "220 331 530", "220 331 530 221"]
    assert [node(scheduler, path).discoveries for path in [*credited, "220 230"]] == [1] * 5 + [0]
    assert (scheduler.tree.root.simulation.discoveries, choice.target.discoveries) == (1, 1)
    branching = node(scheduler, "220 331").simulation
    assert [(each.seed.id, each.discoveries) for each in branching.prefixes] == [(2, 0), (3, 1)]
    assert branching.discoveries == 0


def test_a_kept_case_that_adds_no_node_earns_nothing():
    scheduler = scheduler_with("legion", GUEST)
    scheduler.add(seed(3, "220", "230", "250"), choice_at(scheduler, "220"))
    assert (scheduler.tree.root.discoveries, held(scheduler, "220")) == (0, [(1, 0)])


@pytest.mark.parametrize(("exploration", "expected"), [(0.0025, (1, 1)), (1.414, (2, 1))])
def test_the_constant_decides_between_the_fruitful_and_the_untried(exploration, expected):
    scheduler = scheduler_with("legion", GUEST, OWNER, exploration=exploration)
    counters = {"220": (0, 19), "220 230": (6, 15), "220 331": (0, 2), "220 331 230": (0, 1)}
    for path, (discoveries, selections) in counters.items():
        each = node(scheduler, path)
        each.discoveries, each.selections = discoveries, selections
    scheduler.tree.root.selections = 1000
    scheduler.tree.root.simulation.selections = node(scheduler, "220").simulation.selections = 999
    assert places(scheduler, Random(1), 1) == [expected]
    assert node(scheduler, "220").selections == 20


def test_random_descent_is_even_at_each_level():
    scheduler = scheduler_with("legion", GUEST, OWNER, variant=Variant.RR)
    counts = Counter(places(scheduler, Random(1), 2400))
    expected = {(1, 0): 600 + 400, (2, 0): 600, (1, 1): 400, (2, 1): 200, (2, 2): 200}
    assert counts == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize(("variant", "least", "most"), [(Variant.UU, 0, 2), (Variant.UR, 35, 65)])
def test_only_uu_prefers_the_fruitful_seed(variant, least, most):
    seeds = (seed(id, "", "200", initial=True) for id in (1, 2))
    scheduler = scheduler_with("legion", *seeds, variant=variant)
    scheduler.tree.root.simulation.prefixes[0].discoveries = 50
    assert least <= places(scheduler, Random(1), 100).count((2, 0)) <= most


@pytest.mark.parametrize(("rest", "ends"), [(False, {3, None}), (True, {3})])
def test_the_whole_seed_is_mutated_at_the_root_and_elsewhere_on_request(rest, ends):
    scheduler, rng = scheduler_with("legion", OWNER, mutate_rest=rest), Random(1)
    assert {scheduler.choose(rng).end for _ in range(10)} == ends


def test_the_tree_is_bounded_and_a_full_one_still_takes_seeds():
    scheduler = TreeScheduler(PRESETS[Method.LEGION], Tree(max_nodes=MAX_DEPTH + 5))
    scheduler.add(seed(1, "220", *["200"] * 999, initial=True), None)
    assert scheduler.tree.size == MAX_DEPTH + 1
    for id in range(2, 50):
        scheduler.add(seed(id, "220", str(id), "200"), None)
    assert scheduler.tree.size == MAX_DEPTH + 5
    assert (49, 0) in held(scheduler, "220")


def test_a_seed_that_no_longer_leads_to_its_node_moves_to_where_it_does():
    scheduler = scheduler_with("legion", GUEST)
    choice = choice_at(scheduler, "220 230")
    for number in range(200):
        scheduler.update(choice, outcome("220", "230" if number % 3 else "421", "500"))
    assert held(scheduler, "220 230") == [(1, 1)]
    for _ in range(200):
        scheduler.update(choice, outcome("220", "421", "500"))
    assert held(scheduler, "220 421") == [(1, 1)]
    rng = Random(1)
    assert {scheduler.choose(rng).state for _ in range(30)} == {"220", "421"}


def test_a_sequence_that_is_new_by_chance_is_no_discovery():
    scheduler = scheduler_with("legion", GUEST)
    scheduler.add(seed(3, "220", "421", "500"), choice_at(scheduler, "220 230"))
    assert (held(scheduler, "220 421"), scheduler.tree.root.discoveries) == ([(3, 1)], 0)
