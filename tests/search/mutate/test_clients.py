from collections import Counter
from random import Random

import pytest

from backtalk._model.case import MAX_CONNECTIONS, count_connections, has_several_connections
from backtalk._model.roles import Choice, Seed
from backtalk._model.settings.search import PRESETS, Method
from backtalk._search.mutate.clients import ClientsMutator
from backtalk._search.mutate.default import CaseMutator
from tests.support import PROTOCOLS, case
from tests.support.clients import steps

SEED = Seed(0, case("USER a", "PASS b", "CWD c", "PWD"), ((),) * 5, False, initial=True)


def mutator_for(name, seed):
    mutator = ClientsMutator(CaseMutator(PROTOCOLS[name], ()), PROTOCOLS[name])
    mutator.add(seed)
    return mutator


def test_each_edit_occurs():
    mutator, rng = mutator_for("ftp", SEED), Random(1)
    made = {mutator.mutate(Choice(SEED, 2), rng)[2:] for _ in range(30_000)}
    login = "1 open", "1 USER a", "1 PASS b"
    assert {
        steps("0 CWD c", "reconnect", "0 USER a", "0 PASS b", "0 PWD"),
        steps("0 CWD c", *login, "1 CWD c", "0 PWD"),
        steps(*login, "1 CWD c", "0 PWD"),
    } <= made
    cut = {each[0].message.with_defaults() for each in made if each[1:] == steps("0 reset")}
    assert cut & {b"C", b"CW", b"CWD", b"CWD ", b"CWD c"}


@pytest.mark.parametrize("name", ["ftp", "mqtt", "dns", "http", "lines"])
def test_generations_of_mutants_keep_their_prefix_and_bounds(name):
    protocol, rng = PROTOCOLS[name], Random(2)
    first = protocol.case_of([*protocol.seeds, [b"A b\r\n"]][0])
    seeds = [Seed(0, first, (), False, initial=True), Seed(1, (), (), False, initial=True)]
    mutator = mutator_for(name, seeds[0])
    for id in range(2, 4000):
        parent = rng.choice(seeds[-5:])
        start = rng.randint(0, len(parent.case))
        mutant = mutator.mutate(Choice(parent, start), rng)
        assert mutant[:start] == parent.case[:start]
        assert all(step.connection < MAX_CONNECTIONS for step in mutant)
        if count_connections(parent.case) < count_connections(mutant) < 6:
            seeds.append(Seed(id, mutant, (), False, has_new_edges=True))
            mutator.add(seeds[-1])
    assert len(seeds) > 5


@pytest.mark.parametrize(("yield_ratio", "least", "most"), [(0, 0.005, 0.05), (50, 0.25, 1)])
def test_the_edits_get_time_by_what_they_find(yield_ratio, least, most):
    """Here a case with a second connection takes 20 times as long as any other."""
    mutator, rng, choice, spent = mutator_for("ftp", SEED), Random(1), Choice(SEED, 2), Counter()
    for _ in range(20_000):
        is_several = has_several_connections(mutator.mutate(choice, rng))
        cost = 20 if is_several else 1
        gain = rng.random() < cost * (yield_ratio if is_several else 1) / 1000
        mutator.credit(choice, mutator.last_mutation, gain, cost)
        spent[is_several] += cost
    assert least < spent[True] / spent.total() < most


@pytest.mark.parametrize("method", [each for each in Method if each is not Method.AUTO])
def test_the_methods_of_the_papers_add_no_connection(method):
    assert not PRESETS[method].adds_clients
