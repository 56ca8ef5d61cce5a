import ctypes

import numpy as np
import pytest

from backtalk._model.events import Transition
from backtalk._model.outcome import Exchange, Outcome, Verdict
from backtalk._model.roles import Seed
from backtalk._native import map_library
from backtalk._search.feedback.coverage import Coverage, words_of
from backtalk._search.feedback.favoured import Favourites
from backtalk._search.feedback.state_machine import StateMachine
from tests.support import case


def features(hits):
    counts = bytearray(1 << 17)
    for edge, count in hits.items():
        counts[edge] = count
    out = ctypes.create_string_buffer(4 * len(counts))
    found = map_library().collect_features(bytes(counts), len(counts), out)
    return out.raw[: 4 * found]


def test_counts_that_follow_the_random_stream_are_no_news_but_its_new_edges_are():
    coverage, first = Coverage(), features({1: 1, 2: 4})
    coverage.add(first)
    coverage.ignore_counts(first, features({1: 1, 2: 16, 3: 1}))
    news = [coverage.has_new(features(hits)) for hits in ({2: 200}, {1: 200}, {3: 1})]
    assert (news, coverage.stability) == ([False, True, True], 1)


def test_hit_counts_fall_into_afls_buckets():
    words = words_of(features({count: count for count in range(256)}))
    assert (words >> 3).tolist() == list(range(1, 256))
    assert np.bincount(words & 7).tolist() == [1, 1, 1, 4, 8, 16, 96, 128]


def test_a_new_edge_or_bucket_is_new():
    coverage = Coverage()
    coverage.add(features({5: 4, 6: 1}))
    assert not coverage.has_new(features({5: 7}))
    assert coverage.has_new(features({5: 8}))
    assert coverage.has_new(features({100_000: 1}))
    assert coverage.edge_count == 2


def test_what_a_rerun_does_not_repeat_is_not_kept_and_lowers_stability():
    coverage, steady = Coverage(), dict.fromkeys(range(9), 1)
    coverage.add(features(steady))
    flaky = features(steady | {20: 1})
    for _ in range(3):
        assert coverage.has_new(flaky)
        assert not coverage.confirms(flaky, features(steady))
    assert not coverage.has_new(flaky)
    assert (coverage.edge_count, coverage.stability) == (9, pytest.approx(0.9))
    assert coverage.confirms(features({30: 1}), features({30: 1}))


def test_the_state_machine_has_real_codes_and_labels():
    def outcome(*steps):
        return Outcome(Verdict.OK, [Exchange(label, b"", b"", tuple(s)) for label, *s in steps])

    machine = StateMachine()
    machine.add(outcome(("(connect)", "220"), ("LIST", "150", "226"), ("SILENT",)))
    assert machine.take_changes() == [
        Transition("150", "226", ("LIST",)),
        Transition("220", "150", ("LIST",)),
        Transition("start", "220", ("(connect)",)),
    ]
    other = outcome(("(connect)", "220"), ("NLST", "150", "451"))
    assert machine.new_transitions(other) == {("150", "451")}
    assert (machine.state_count, machine.transition_count) == (3, 3)


def test_favoured_seeds_are_the_cheapest_that_cover_all_edges():
    favourites, seeds = Favourites(), []
    for length, edges in [(5, [1, 2, 3]), (1, [1, 2]), (9, [3, 4]), (2, [3]), (7, [1])]:
        seeds.append(Seed(len(seeds), case("NOOP") * length, (), False))
        favourites.add(seeds[-1], np.array(edges, np.uint32))
        favourites.refresh()
    assert [seed.favoured for seed in seeds] == [False, True, True, False, False]
