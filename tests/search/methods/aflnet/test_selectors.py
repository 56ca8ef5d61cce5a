from collections import Counter
from random import Random

import numpy as np
import pytest

from backtalk._model.roles import Choice
from backtalk._model.settings.search import SeedSelector, StateSelector
from backtalk._search.feedback.favoured import Favourites
from backtalk._search.methods.aflnet.selectors import favor_score, first_visit
from backtalk._search.schedule.states import every_visit
from tests.support.methods import outcome, places, scheduler_with, seed


@pytest.mark.parametrize(
    ("counters", "score"), [((0, 0, 0), 1000), ((999, 10, 0), 356), ((999, 10, 5), 1232)]
)
def test_scores_are_aflnets(counters, score):
    assert favor_score(*counters) == score


def test_a_state_is_reached_where_a_requests_replies_end():
    played = seed(1, "220", "150 226", "", "226", "221", is_final=True)
    assert every_visit(played) == {"220": [0], "226": [1, 3]}
    assert every_visit(seed(2, "", "200")) == {"start": [0], "200": [1]}


def test_states_take_turns_five_times_and_then_the_fruitful_lead():
    scheduler, rng = scheduler_with("auto", frontier=False), Random(1)
    first = seed(1, "220", "331", "230", initial=True)
    scheduler.add(first, None)
    choices = [scheduler.choose(rng) for _ in range(15)]
    assert [(each.target, each.start) for each in choices] == [
        ("220", 0),
        ("331", 1),
        ("230", 2),
    ] * 5
    for id in range(2, 40):
        scheduler.add(seed(id, "220"), Choice(first, 1, "331"))
    targets = Counter(scheduler.choose(rng).target for _ in range(300))
    assert targets["331"] > 3 * (targets["220"] + targets["230"])


def test_favoured_seeds_come_first_and_stay_ahead():
    scheduler, rng = scheduler_with("auto", frontier=False), Random(1)
    for id in range(40):
        scheduler.add(seed(id, "220", initial=True, favoured=id in (17, 33)), None)
    chosen = [scheduler.choose(rng).seed.id for _ in range(400)]
    assert {17, 33} <= set(chosen[:4])
    counts = Counter(chosen)
    assert min(counts[17], counts[33]) > 3 * max(
        n for id, n in counts.items() if id not in (17, 33)
    )


def test_a_seed_with_new_edges_soon_gets_turns_at_its_new_steps():
    scheduler, rng = scheduler_with("auto"), Random(1)
    first = seed(0, "220", initial=True)
    scheduler.add(first, None)
    for id in range(1, 500):
        mutant = seed(id, "220", "230", "200", "200", "200", has_new_edges=id == 300)
        scheduler.add(mutant, Choice(first, 1))
    choices = [scheduler.choose(rng) for _ in range(30)]
    assert {each.start for each in choices if each.seed.id == 300} >= {1, 3, 4}


def test_aflnets_prefix_ends_at_the_first_visit_is_answered_and_leaves_a_request():
    assert first_visit(seed(1, "220", "200", "250", "200", "221")) == {
        "220": [0],
        "200": [1],
        "250": [2],
    }
    assert first_visit(seed(2, "220", "331", "", "230", "221")) == {"220": [0], "331": [1]}


SEEDS = [seed(1, "220", "331", "230"), seed(2, "220", "530", "221"), seed(3, "220", "331", "530")]


def test_round_robin_takes_states_in_order_of_discovery_and_their_seeds_in_turn():
    turns = {"state_selector": StateSelector.ROUND_ROBIN, "seed_selector": SeedSelector.ROUND_ROBIN}
    assert places(scheduler_with("aflnet", *SEEDS, **turns), Random(1), 9) == [
        *[(1, 0), (1, 1), (2, 1)],
        *[(2, 0), (3, 1), (2, 1)],
        *[(3, 0), (1, 1), (2, 1)],
    ]


def test_random_selection_is_even_over_states_and_then_over_their_seeds():
    draws = {"state_selector": StateSelector.RANDOM, "seed_selector": SeedSelector.RANDOM}
    counts = Counter(places(scheduler_with("aflnet", *SEEDS, **draws), Random(1), 3600))
    expected = {(1, 0): 400, (2, 0): 400, (3, 0): 400, (1, 1): 600, (3, 1): 600, (2, 1): 1200}
    assert counts == pytest.approx(expected, rel=0.15)


def test_a_much_visited_state_is_chosen_less():
    scheduler, rng = scheduler_with("aflnet", SEEDS[0]), Random(1)
    for _ in range(999):
        scheduler.update(Choice(SEEDS[0], 0), outcome("220"))
    starts = Counter(start for _, start in places(scheduler, rng, 300))
    assert starts[1] > 3 * starts[0]


def test_only_a_seed_that_is_the_cheapest_for_no_edge_is_outdone():
    favourites = Favourites()
    long, short = seed(1, "220", "200", "200"), seed(2, "220", "200")
    shortest, idle = seed(3, "220"), seed(4, "220", "200")
    for each, edges in (long, [1, 2, 3]), (short, [1, 2]), (shortest, [1, 2]), (idle, [1]):
        favourites.add(each, np.array(edges, np.uint32))
    assert [each.id for each in (long, short, shortest, idle) if each.outdone] == [2, 4]
