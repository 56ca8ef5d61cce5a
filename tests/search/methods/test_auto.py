"""How auto spends its time."""

from collections import Counter
from random import Random

import numpy as np
import pytest

from backtalk._campaign.rounds import Rounds
from backtalk._campaign.trim import Trimmer
from backtalk._model.roles import Choice
from backtalk._model.settings.search import PRESETS, Method, Search
from backtalk._model.time_shares import TimeShares
from backtalk._search.methods.build import build_parts
from backtalk._search.schedule.frontier import Rarity
from tests.support import PROTOCOLS, case
from tests.support.methods import outcome, seed


def features(*edges):
    return (np.array(edges, np.uint32) << 3).astype(np.uint32).tobytes()


def time_shares(yields, finds_per_cost, costs):
    rng, spent = Random(1), Counter()
    for _ in range(20_000):
        name = yields.draw(rng)
        yields.credit(name, rng.random() < finds_per_cost[name] * costs[name], costs[name])
        spent[name] += costs[name]
    return {name: cost / spent.total() for name, cost in spent.items()}


def test_time_follows_yield_as_that_changes_and_none_is_starved():
    yields, costs = TimeShares({"a": 1, "b": 1}), {"a": 1, "b": 1}
    assert 0.85 < time_shares(yields, {"a": 0.05, "b": 0}, costs)["a"] < 0.99
    assert time_shares(yields, {"a": 0, "b": 0.05}, costs)["b"] > 0.75


def test_what_is_shared_is_time_and_not_cases():
    shares = time_shares(TimeShares({"a": 1, "b": 1}), {"a": 0.01, "b": 0.01}, {"a": 1, "b": 10})
    assert shares["a"] == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("adaptive", [True, False])
def test_the_edit_that_finds_most_is_made_more_often_unless_that_is_off(adaptive):
    parts, rng = build_parts(Search(adaptive=adaptive), PROTOCOLS["lines"], ()), Random(1)
    choice, made = Choice(seed(1, "220", "200", "200"), 0), Counter()
    for _ in range(3000):
        parts.mutator.mutate(choice, rng)
        made[name := parts.mutator.last_mutation] += 1
        for part in parts.adaptive:
            part.credit(choice, name, name == "swap" and rng.random() < 0.2, 1)
    assert (made["swap"] > 200) is adaptive


def test_seeds_are_revisited_by_the_rarity_of_their_own_edges():
    rarity, rng = Rarity(), Random(1)
    for id, edges in enumerate(([1, 2], [], [3, 900])):
        rarity.add(seed(id, "220", new_edges=edges))
    for _ in range(20_000):
        rarity.count(features(1, 2, 3, 5000))
    draws = Counter(rarity.draw(rng).id for _ in range(100))
    assert draws[2] > 3 * draws[0]


def cases_in_round(rounds, snapshot, each):
    most = rounds.begin(prefix=2)
    costs = (each + snapshot * (n == 0) for n in range(most))
    return next((n for n, cost in enumerate(costs, 1) if not rounds.goes_on_after(cost)), most)


def test_a_round_pays_for_its_snapshot_and_is_short_where_the_server_is_slow():
    rounds = Rounds(by_cost=True)
    assert 230 < cases_in_round(rounds, snapshot=10, each=1) < 270
    assert cases_in_round(rounds, snapshot=10, each=200) == 8
    assert cases_in_round(Rounds(by_cost=False), snapshot=10, each=100) == 60


def test_trimming_keeps_the_prefix_and_the_new_edges():
    def run(steps, prefix=0):
        result = outcome("220", *["200"] * len(steps))
        reaches = any(b"GET key" in step.message.with_defaults() for step in steps)
        result.features = features(1, 7) if reaches else features(1)
        return result

    long = case("LOGIN", "NOOP", "GET key" + "x" * 200, "NOOP")
    trimmer = Trimmer([case("GET name")], PROTOCOLS["lines"].margins, run)
    short, result = trimmer.trim(long, 1, run(long), np.array([7], np.uint32))
    assert (short[0], len(short), result) == (long[0], 2, run(short))
    assert result.features == features(1, 7)
    assert len(short[1].message.with_defaults()) < 40


def test_no_papers_preset_has_a_part_of_autos():
    for search in (each for method, each in PRESETS.items() if method is not Method.AUTO):
        assert not any((search.comparisons, search.adaptive, search.trim, search.long_rounds))


def test_timed_rounds_soon_grow_when_snapshots_prove_slow():
    rounds = Rounds(by_cost=True, by_clock=True)
    lengths = [cases_in_round(rounds, snapshot, each=1) for snapshot in (0, 100, 100)]
    assert lengths[1] < 50
    assert lengths[2] == 1024
