import math
from random import Random
from statistics import median

from backtalk._model.events import Status
from backtalk._search.feedback.growth import Growth


def at(time_s, edges=0, transitions=0):
    return Status(elapsed_s=time_s, edges=edges, transitions=transitions, phase="fuzzing")


def test_coverage_levels_off_when_the_second_half_adds_under_one_percent():
    history = [at(1, 1000), at(20, 2000), at(300, 2015)]
    assert Growth([*history, at(400, 2015)]).forecast().has_levelled_off
    assert not Growth([*history, at(400, 2025)]).forecast().has_levelled_off


def test_a_quiet_first_minute_is_too_short_to_tell():
    assert not Growth([at(1, 1000), at(59, 1000)]).forecast().has_levelled_off
    assert Growth([at(1, 1000), at(3, 1000)]).forecast().next_edge_s is None


def test_what_is_loaded_is_no_find_and_fewer_edges_after_a_rebuild_hide_none():
    loading = Status(elapsed_s=0.5, edges=10, phase="loading")
    assert Growth([loading, at(1, 1000), at(9, 1000)]).last_gain_s == 0
    rebuilt = Growth([at(1, 1000), at(100, 1000), at(110, 500), at(120, 600)])
    assert rebuilt.last_gain_s == 120
    assert not rebuilt.forecast().has_levelled_off


def test_with_no_edges_transitions_count():
    growth = Growth([at(0, transitions=3), at(5, transitions=7), at(10, transitions=7)])
    trend = growth.forecast().trend
    assert (trend[0], trend[len(trend) // 2 - 1], trend[len(trend) // 2 + 1]) == (3, 3, 7)


def test_the_expected_wait_is_near_the_true_one_where_finds_get_ever_rarer():
    rng, ratios = Random(1), []
    for _ in range(200):
        # Finds come at the rate 10 / t, so at 1,000 s the next takes about 100 s.
        finds = [1.0]
        while (next_s := finds[-1] * math.exp(rng.expovariate(10))) < 1000:
            finds.append(next_s)
        history = [at(0, 1), *(at(s, n) for n, s in enumerate(finds, 2)), at(1000, len(finds) + 1)]
        ratios.append(Growth(history).forecast().next_edge_s / 100)
    assert 0.7 < median(ratios) < 1.4


def test_the_expected_wait_is_never_shorter_than_the_present_one():
    burst = [at(100 + 2 * n, 10 + n) for n in range(9)]
    assert Growth([at(0, 1), *burst, at(600, 18)]).forecast().next_edge_s == 600 - 116
