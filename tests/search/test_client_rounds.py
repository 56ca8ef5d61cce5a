from collections import Counter
from random import Random

import pytest

from backtalk._model.roles import Choice, Seed
from backtalk._search.schedule.clients import ClientRounds
from tests.support.clients import steps


class AnySeed:
    def __init__(self):
        self.seeds = []

    def add(self, seed, origin):
        self.seeds.append(seed)

    def choose(self, rng):
        seed = rng.choice(self.seeds)
        return Choice(seed, len(seed.case))


@pytest.mark.parametrize("added", [("1 open", "1 A"), ("0 reset",)])
@pytest.mark.parametrize(
    ("is_given", "chance_of_a_find", "least", "most"),
    [(False, 0, 0.01, 0.03), (False, 0.1, 0.3, 0.6), (True, 0, 0.4, 0.6)],
)
def test_rounds_with_added_clients_get_time_by_their_finds(
    added, is_given, chance_of_a_find, least, most
):
    scheduler, rng, rounds = ClientRounds(AnySeed()), Random(1), Counter()
    scheduler.add(Seed(0, steps("0 A"), (), False, initial=True), None)
    scheduler.add(Seed(1, steps("0 A", *added), (), False, initial=is_given), None)
    for _ in range(5000):
        choice = scheduler.choose(rng)
        rounds[choice.seed.id] += 1
        scheduler.credit(
            choice, "", rng.random() < (chance_of_a_find if choice.seed.id else 0.05), 1
        )
    assert least < rounds[1] / rounds.total() < most
