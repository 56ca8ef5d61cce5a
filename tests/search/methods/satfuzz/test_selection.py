"""SATFuzz's two selectors, and its table."""

from collections import Counter
from random import Random
from xml.etree import ElementTree

import pytest

from backtalk._model.roles import Choice
from backtalk._model.settings.search import PriorityTable, Search, SeedSelector, StateSelector
from backtalk._search.methods.satfuzz.priorities import Priorities
from backtalk._search.methods.satfuzz.sequences import sequence_table_xml
from tests.support import PROTOCOLS
from tests.support.methods import scheduler_with, seed

LOGIN = seed(1, "220", "331", "530", "331", "230", "550", "221", initial=True)
CODES = ["200", "220", "230", "331", "350", "421", "431", "454", "500", "530", "550"]


def low_states(protocol, table, *seeds):
    priorities = Priorities(PROTOCOLS[protocol], table)
    for each in seeds:
        priorities.add(each)
    return " ".join(filter(priorities.is_low, CODES))


@pytest.mark.parametrize("protocol", ["ftp", "rtsp"])
def test_the_literal_table_is_the_papers(protocol):
    assert low_states(protocol, PriorityTable.LITERAL, LOGIN) == "331 421 431 530"


@pytest.mark.parametrize("protocol", ["rtsp", "http", "sip"])
def test_where_digits_mean_other_things_all_refusals_are_low(protocol):
    assert low_states(protocol, PriorityTable.SOUND) == "421 431 454 500 530 550"


def test_a_low_state_is_promoted_while_it_is_the_only_way_to_a_good_one():
    detour = seed(2, "220", "331", "500", "230")
    assert low_states("ftp", PriorityTable.SOUND, LOGIN, detour) == "421 431 530"
    assert low_states("ftp", PriorityTable.SOUND, LOGIN, seed(3, "220", "230")).startswith("331")


def targets(scheduler, rounds):
    rng = Random(rounds)
    return Counter(scheduler.choose(rng).target for _ in range(rounds))


def test_only_states_of_the_wanted_priority_are_chosen():
    low = {"state_selector": StateSelector.LOW_PRIORITY}
    assert set(targets(scheduler_with("satfuzz", LOGIN), 99)) == {"220", "331", "230", "550"}
    assert set(targets(scheduler_with("satfuzz", LOGIN, **low), 99)) == {"530"}
    none_low = seed(1, "220", "200", "200")
    assert set(targets(scheduler_with("satfuzz", none_low, **low), 99)) == {"220", "200"}


def test_finds_count_only_in_the_second_phase():
    first = seed(1, "220", *map(str, range(200, 220)), initial=True)
    scheduler = scheduler_with("satfuzz", first)
    for id in range(2, 999):
        scheduler.add(seed(id, "220", "200"), Choice(first, 1, "200"))
    assert targets(scheduler, 5 * 20)["200"] < 15
    assert targets(scheduler, 99)["200"] > 50


CANDIDATES = [
    seed(1, "220", "500", "230", "200", "200", "200"),
    seed(2, "220", "230", "200", "530", "530"),
    seed(3, "220", "230", "200", "200", "530"),
    seed(4, "220", "230", "200", *["200"] * 8, "530", request="LONGER"),
    seed(5, "220", "230", "200", *["200"] * 8, "530"),
    seed(6, "220", "230", "530", *["200"] * 8, "421"),
    seed(7, "220", "230", "250", *["200"] * 8, "421"),
]


@pytest.mark.parametrize(
    ("selector", "ids"),
    [
        (SeedSelector.FITTEST_SUFFIX, {5, 7}),
        (SeedSelector.WORST_SUFFIX, {2}),
        (SeedSelector.RANDOM_SUFFIX, {2, 3, 4, 5, 6, 7}),
    ],
)
def test_the_prefix_is_the_shortest_and_the_suffix_as_asked(selector, ids):
    scheduler, rng = scheduler_with("satfuzz", *CANDIDATES, seed_selector=selector), Random(1)
    choices = [each for _ in range(300) if (each := scheduler.choose(rng)).target == "230"]
    assert {each.seed.id for each in choices} == ids
    assert {(each.start, each.end, each.stop) for each in choices} == {(1, 2, 10)}


def test_suffixes_are_ranked_anew_when_a_state_is_promoted():
    seeds = seed(1, "220", "500", "500", "530"), seed(2, "220", "500", "331", "331")
    scheduler, rng = scheduler_with("satfuzz", *seeds), Random(1)

    def chosen_at_greeting():
        return {each.seed.id for _ in range(50) if (each := scheduler.choose(rng)).target == "220"}

    assert chosen_at_greeting() == {1}
    scheduler.add(seed(3, "220", "331", "230", "530"), None)
    assert chosen_at_greeting() == {2}


def test_the_table_is_xml_whatever_the_server_says():
    hostile = seed(7, "220", "<a>&\x1b\ud800]]>", "200")
    xml = sequence_table_xml([*CANDIDATES, hostile], PROTOCOLS["ftp"], Search(), '"\0')
    rows = {row[0].text: {e.tag: e.text for e in row} for row in ElementTree.fromstring(xml)}
    assert rows["230"] == {
        "StatusCode": "230",
        "Priority": "high",
        "GuidingMesNum": "1",
        "BackMesNum": "8",
        "HiPriMesPro": "1.000",
        "OptimSeqName": "id:000005",
    }
    assert rows["530"]["Priority"] == "low"
    assert rows["<a>&\\x1b\\ud800]]>"]["OptimSeqName"] == "id:000007"
