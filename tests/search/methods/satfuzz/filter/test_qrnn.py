from random import Random

import numpy as np
import pytest

from backtalk._search.methods.satfuzz.filter import qrnn


def any_weights(hidden_size=2):
    """Unlike the initial ones, none is zero, so every path carries a gradient."""
    rng = np.random.default_rng(1)
    return [rng.normal(size=each.shape) for each in qrnn.initial_weights(hidden_size, rng)]


def patterns(rng, count, shortest, longest):
    return [bytes(rng.choices(b"\0\1", k=rng.randint(shortest, longest))) for _ in range(count)]


def by_the_formulas(weights, pattern):
    def sigmoid(x):
        return 1 / (1 + np.exp(-x))

    def one_way(kernel, bias, inputs):
        previous, cell = np.zeros_like(inputs[0]), 0
        for current in inputs:
            z, f, o = np.split(kernel @ np.concatenate([previous, current]) + bias[:, 0], 3)
            cell = sigmoid(f) * cell + (1 - sigmoid(f)) * np.tanh(z)
            previous = current
            yield sigmoid(o) * cell

    values = [np.eye(2)[bit] for bit in pattern]
    for kernel, bias in (weights[:2], weights[2:4]):
        forward = list(one_way(kernel[0], bias[0], values))
        backward = list(one_way(kernel[1], bias[1], values[::-1]))
        values = [np.concatenate(pair) for pair in zip(forward, backward[::-1], strict=True)]
    invalid, valid = weights[4] @ np.concatenate([forward[-1], backward[-1]]) + weights[5][:, 0]
    return valid - invalid


def test_a_padded_batch_scores_as_each_case_alone_and_as_the_formulas_say():
    weights, batch = any_weights(3), patterns(Random(1), 12, 1, 30)
    together = qrnn.scores(weights, [*batch, b""])
    assert together == pytest.approx([qrnn.scores(weights, [each])[0] for each in [*batch, b""]])
    assert together[:-1] == pytest.approx([by_the_formulas(weights, each) for each in batch])


def test_gradients_match_finite_differences():
    weights, batch, labels = any_weights(), patterns(Random(2), 4, 1, 7), [True, False] * 2

    def with_same_dropout(function):
        return function(weights, batch, labels, np.random.default_rng(3))

    for array, slopes in zip(weights, with_same_dropout(qrnn.gradients), strict=True):
        expected = np.zeros_like(array)
        for index, value in np.ndenumerate(array.copy()):
            for sign in (1, -1):
                array[index] = value + sign * 1e-5
                expected[index] += sign * with_same_dropout(qrnn.loss) / 2e-5
            array[index] = value
        assert np.abs(expected).max() > 1e-4
        np.testing.assert_allclose(slopes, expected, atol=1e-8)


def test_it_learns_where_a_change_is_when_all_cases_have_as_many():
    rng, generator = Random(1), np.random.default_rng(1)

    def cases(count):
        """Two bytes change: within the first four if invalid, else anywhere later."""
        labels, batch = [True, False] * (count // 2), []
        for valid in labels:
            size = rng.randint(10, 16)
            start = rng.randint(4, size - 2) if valid else rng.randint(0, 2)
            batch.append((bytes(start) + b"\1\1").ljust(size, b"\0"))
        return batch, labels

    weights = qrnn.initial_weights(4, generator)
    adam, (unseen, labels) = qrnn.Adam(weights), cases(200)

    def accuracy():
        return np.mean((np.array(qrnn.scores(weights, unseen)) > 0) == labels)

    assert accuracy() == 0.5
    for _ in range(300):
        adam.step(qrnn.gradients(weights, *cases(64), generator))
    assert accuracy() > 0.9
