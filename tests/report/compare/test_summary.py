import math
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backtalk._model.errors import SetupError
from backtalk._report.compare.summary import compare, contrast_of, spread_of
from backtalk._report.compare.trial import Curve, Found, Reading, SpeedSample, Trial, reading_times

NEVER = math.inf


@pytest.mark.parametrize(
    ("count", "expected"),
    [
        (1, (1, 1, 1, 0)),
        (3, (2, 1, 3, 0.75)),
        (5, (3, 1, 5, 0.9375)),
        (10, (5.5, 2, 9, 1 - 22 / 1024)),
        (20, (10.5, 6, 15, 0.958611)),
    ],
)
def test_the_interval_of_a_median_is_that_of_the_sign_test(count, expected):
    assert spread_of(range(count, 0, -1)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("values", "others", "p", "a12"),
    [
        ([6, 7, 8, 9, 10], [1, 2, 3, 4, 5], 2 / 252, 1),
        ([1, 2, 3], [4, 5, 6], 0.1, 0),
        ([19, 22, 16, 29, 24], [20, 11, 17, 12], 14 / 126, 17 / 20),
        ([7] * 5, [5] * 5, 2 / 252, 1),
        ([5] * 5, [5] * 5, 1, 0.5),
        ([5] * 30, [5] * 30, 1, 0.5),
        ([NEVER, NEVER, 1], [NEVER] * 3, 1, 1 / 3),
        ([2], [1], 1, 1),
        # z = (450 - 0.5) / sqrt(30 * 30 * 61 / 12)
        (range(30, 60), range(30), 3.0199e-11, 1),
    ],
)
def test_known_contrasts(values, others, p, a12):
    assert contrast_of(values, others) == pytest.approx((p, a12), rel=1e-4, abs=0)


_SAMPLES = st.lists(st.sampled_from([1, 2, 3, NEVER]), min_size=1, max_size=4)


@settings(max_examples=40)
@given(_SAMPLES, _SAMPLES)
def test_a_contrast_agrees_with_counting_every_split(values, others):
    def wins(chosen):
        rest = [value for n, value in enumerate(every) if n not in chosen]
        return sum((every[n] > other) + (every[n] == other) / 2 for n in chosen for other in rest)

    every = values + others
    seen, *_ = splits = list(map(wins, combinations(range(len(every)), len(values))))
    tail = min(sum(each <= seen for each in splits), sum(each >= seen for each in splits))
    expected = min(1, 2 * tail / len(splits)), seen / len(values) / len(others)
    assert contrast_of(values, others) == pytest.approx(expected)


def trial(seconds=60, found_s=None, total=100, **branches):
    readings = [Reading(float(at[1:]), {"branches": count}) for at, count in branches.items()]
    return Trial(
        seconds=seconds,
        speeds=[SpeedSample(60, 600, 1.0), SpeedSample(seconds, 600 + seconds - 60, 0.5)],
        findings=[Found("f1", "SIGSEGV in read", found_s)] if found_s else [],
        curve=Curve({"branches": total}, readings) if readings else None,
    )


def test_a_long_trial_is_read_at_the_time_of_the_short_ones():
    trials = {
        "long": [trial(300, found_s=61, t0=10, t60=20, t300=90)],
        "short": [trial(t0=10, t60=30), trial(30, t0=10, t30=99), trial()],
    }
    result = compare(trials, 60)
    assert result.trials == {"long": 1, "short": 2}
    assert {n: f.values for n, f in result.coverage["branches"].items()} == {
        "long": [20],
        "short": [30],
    }
    assert list(result.over_time["long"]) == [0, 60]
    assert (result.rate["long"].values, result.stability["long"].values) == ([10], [1])
    assert result.findings == []
    assert result.warnings == [
        "short has 1 trial left out, as shorter than 60 s.",
        "short has 1 trial without coverage at 60 s. --coverage measures it.",
    ]


def test_a_trial_without_the_finding_counts_as_the_slowest():
    trials = {"lucky": [trial(found_s=1), trial(), trial()], "steady": [trial(found_s=9)] * 3}
    ((_, _, times),) = compare(trials, 60).findings
    assert times["lucky"].values == [1, NEVER, NEVER]
    assert times["lucky"].spread.median == NEVER
    assert times["steady"].contrast.a12 == pytest.approx(2 / 3)


def test_counts_of_different_builds_are_not_compared():
    with pytest.raises(SetupError, match=r"different builds, of 100 \(a\) and 120 \(b\)"):
        compare({"a": [trial(t60=1)], "b": [trial(total=120, t60=1)]}, 60)


def test_the_readings_of_a_trial_include_those_of_shorter_ones():
    assert reading_times(trial(100), 45) == [0, 5, 15, 30, 45, 60, 100]
    assert reading_times(trial(20, t7=1), 20) == [0, 5, 7, 15, 20]
    assert reading_times(trial(86400), 86400)[-5:] == [10800, 21600, 43200, 64800, 86400]
