from collections import Counter
from random import Random

import pytest

from backtalk._model.roles import Choice, Seed
from backtalk._search.methods.satfuzz.filter.learner import (
    TrainingSample,
    TrainingSet,
    best_threshold,
    undersampled,
)
from backtalk._search.methods.satfuzz.filter.representation import pattern_of, represented
from tests.support import case


def drawn(pattern):
    return pattern.translate(b".x" * 128).decode()


@pytest.mark.parametrize(
    ("original", "mutant", "expected"),
    [
        (b"USER a", b"USER a", "......"),
        (b"USER a", b"uSER b", "x....x"),
        (b"US\0\0", b"US", "..xx"),
        (b"US", b"US\0\0", "..xx"),
        (b"", b"", ""),
        (b"a" * 999, b"b" + b"a" * 997 + b"b", "x" + "." * 102 + "x"),
        (b"a" * 999, b"a" * 10, "." * 10 + "x" * 94),
        (b"a", b"a" * 65, "." + "x" * 24),
        (b"a" * 999, b"a" * 1_000_000, "." * 104 + "x" * 36),
    ],
    ids=lambda value: len(value),
)
def test_a_pattern_marks_the_changed_bytes_and_is_bounded(original, mutant, expected):
    assert drawn(pattern_of(original, mutant)) == expected


def test_mutated_steps_are_compared_with_those_that_they_replace():
    user, cwd, pwd, quit = steps = case("USER", "CWD a", "PWD", "QUIT")
    mutants = {
        (user, *case("CWD b"), pwd, quit): "....x..",
        (user, *case("CWD a", "A"), pwd): ".......xxx",
        (user, *case("CWD a"), quit): ".......xxxxx",
        (user, cwd, *case("PWX")): "..x..",
        (user, pwd, quit): "x..xxxxxxxxx",
        (user,): "xxxxxxx",
    }
    choice = Choice(Seed(1, steps, (), is_final=False), 1)
    assert [drawn(each.pattern) for each in represented(choice, [*mutants])] == [*mutants.values()]


def test_undersampling_keeps_every_valid_sample_and_the_spread_of_sizes():
    def samples(count, size, valid=False):
        return [TrainingSample(b"%d" % number, size, valid) for number in range(count)]

    valid, invalid = samples(10, 3, True), samples(600, 5) + samples(300, 40) + samples(100, 900)
    for seed in range(5):
        result = undersampled(valid, invalid, Random(seed))
        assert set(valid) < set(result)
        assert Counter(each.size for each in set(result)) == {3: 10, 5: 6, 40: 3, 900: 1}
    assert len(undersampled(valid, invalid[:4], Random(1))) == 14


def test_validation_is_split_off_first_and_memory_is_bounded():
    samples = TrainingSet()
    for number in range(40_000):
        samples.add(TrainingSample(b"", number, number % 10 == 0))
    assert not set(samples.validation) & {*samples.valid, *samples.invalid}
    assert sum(each.valid for each in samples.validation) / 1024 == pytest.approx(0.1, abs=0.01)
    assert len(samples.valid) + len(samples.invalid) + len(samples.validation) < 4000


def test_the_threshold_counts_an_audit_for_all_the_rejects_that_it_stands_for():
    def threshold(weight):
        passes = [TrainingSample(b"", 0, valid) for valid in [True, False] * 5]
        low = [TrainingSample(b"", 0, True)] * 10 + [TrainingSample(b"", 0, False, weight)]
        return best_threshold([2.0] * 10 + [1.0] * 11, passes + low)

    assert (threshold(1), threshold(100)) == (1.0, 2.0)
