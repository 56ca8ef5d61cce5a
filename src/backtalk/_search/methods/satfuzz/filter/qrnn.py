"""A two-layer bidirectional QRNN with fo-pooling (Bradbury et al., 2016), and its training.

Arrays are laid out as (position, direction, feature, case), so that one step of the scan serves
both directions and the whole batch.
"""

from collections.abc import Callable, Sequence
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd import grad
from autograd.extend import defvjp_argnums, primitive
from numpy.typing import NDArray

Array = NDArray[np.floating[Any]]
Weights = list[Array]
"""The kernel and the bias of each layer, then those of the output."""

_INPUTS = _OUTPUTS = _DIRECTIONS = _WINDOW = 2
_GATES = 3
_DROPOUT = 0.4
_LEARNING_RATE, _BETAS, _EPSILON = 0.001, (0.9, 0.999), 1e-8
_PADDING = b"\2"


def initial_weights(hidden_size: int, rng: np.random.Generator) -> Weights:
    """A campaign has time for hundreds of small steps, so the start decides what is learned."""

    def layer(candidate: Array, gate_spread: float, forget: tuple[int, int]) -> Weights:
        gates = rng.normal(0, gate_spread, (_DIRECTIONS, 2 * hidden_size, candidate.shape[2]))
        bias = np.zeros((_DIRECTIONS, _GATES, hidden_size))
        bias[:, 1], bias[:, 2] = np.linspace(*forget, hidden_size), 2
        return [np.concatenate([candidate, gates], axis=1), bias.reshape(_DIRECTIONS, -1, 1)]

    features = _DIRECTIONS * hidden_size
    # The first layer has a short memory, and answers a change and its absence with opposite signs.
    contrasts = np.kron(rng.normal(size=(_DIRECTIONS, hidden_size, _WINDOW)), [1, -1])
    weights = layer(contrasts, 0.3, (-2, 0))
    # The second has a long one. It starts silent and is read out loudly, so each step counts.
    weights += layer(np.zeros((_DIRECTIONS, hidden_size, _WINDOW * features)), 0.5, (0, 3))
    readout = rng.choice([-32, 32], features) / features
    weights += [np.array([-readout, readout]), np.zeros((_OUTPUTS, 1))]
    return [each.astype(np.float32) for each in weights]


def _scan(decay: Array, sums: Array) -> Array:
    """In place, sums[t] += decay[t - 1] * sums[t - 1]."""
    previous = sums[0]
    for factor, current in zip(decay, sums[1:], strict=True):
        current += factor * previous
        previous = current
    return sums


def _pool(forget: Array, candidate: Array) -> Array:
    return _scan(forget[1:], (1 - forget) * candidate)


def _pool_gradients(
    argnums: Sequence[int], cells: Array, arguments: Sequence[Array], keywords: object
) -> Callable[[Array], list[Array]]:
    forget, candidate = arguments

    def backward(outer: Array) -> list[Array]:
        total = _scan(forget[:0:-1], outer[::-1].copy())[::-1]
        change = -candidate
        change[1:] += cells[:-1]
        both = total * change, total * (1 - forget)
        return [both[number] for number in argnums]

    return backward


pool = primitive(_pool)
defvjp_argnums(pool, _pool_gradients)


def _sigmoid(values: Array) -> Array:
    result: Array = 0.5 * anp.tanh(0.5 * values) + 0.5
    return result


def _layer(kernel: Array, bias: Array, inputs: Array, present: Array) -> list[Array]:
    """The outputs of the forward pass and of the backward one, both in the input's order."""
    both = anp.concatenate([inputs, anp.flipud(inputs)], axis=1)
    # The last position is always padding, so what rolls round is a zero, or lands on padding.
    windows = anp.concatenate([anp.roll(both, 1, axis=0), both], axis=2)
    candidate, forget, output = anp.split(anp.matmul(kernel, windows) + bias, _GATES, axis=2)
    cells = pool(_sigmoid(forget), anp.tanh(candidate) * present)
    forward, backward = anp.split(_sigmoid(output) * cells, _DIRECTIONS, axis=1)
    return [forward, anp.flipud(backward)]


def _log_odds(
    weights: Weights, patterns: Sequence[bytes], dropout: np.random.Generator | None
) -> Array:
    width, dtype = max(map(len, patterns)) + 1, weights[0].dtype
    padded = b"".join(each.ljust(width, _PADDING) for each in patterns)
    symbols = np.frombuffer(padded, np.uint8).reshape(-1, width).T.copy()[:, None, None, :]
    one_hot = (symbols == np.arange(_INPUTS, dtype=np.uint8)[:, None]).astype(dtype)
    present = one_hot.sum(axis=2, keepdims=True)
    both_present = np.concatenate([present, present[::-1]], axis=1)

    kept = present
    if dropout:
        draws = dropout.random((width, 1, weights[4].shape[1], len(patterns)), np.float32)
        kept = present * (draws >= _DROPOUT) / (1 - _DROPOUT)
    hidden = anp.concatenate(_layer(weights[0], weights[1], one_hot, both_present), axis=2) * kept
    forward, backward = _layer(weights[2], weights[3], hidden, both_present)

    is_last, is_first = present * (1 - np.roll(present, -1, axis=0)), np.zeros_like(present)
    is_first[0] = 1
    ends = [anp.sum(forward * is_last, axis=(0, 1)), anp.sum(backward * is_first, axis=(0, 1))]
    logits = anp.matmul(weights[4], anp.concatenate(ends)) + weights[5]
    result: Array = logits[1] - logits[0]
    return result


def scores(weights: Weights, patterns: Sequence[bytes]) -> list[float]:
    """The log-odds of being valid, for strings of the bytes 0 and 1."""
    distinct = list(dict.fromkeys(patterns))
    known = dict(zip(distinct, _log_odds(weights, distinct, None).tolist(), strict=True))
    return [known[each] for each in patterns]


def loss(
    weights: Weights,
    patterns: Sequence[bytes],
    labels: Sequence[bool],
    dropout: np.random.Generator | None = None,
) -> float:
    """The softmax's cross-entropy, which for two classes depends on the log-odds alone."""
    signs = np.where(labels, -1, 1).astype(weights[0].dtype)
    result: float = anp.mean(anp.logaddexp(0, signs * _log_odds(weights, patterns, dropout)))
    return result


gradients = grad(loss)


class Adam:
    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._moments = [np.zeros((2, *each.shape), each.dtype) for each in weights]
        self._steps = 0

    def step(self, slopes: Weights) -> None:
        """Changes the weights in place."""
        self._steps += 1
        first, second = _BETAS
        rate = _LEARNING_RATE * (1 - second**self._steps) ** 0.5 / (1 - first**self._steps)
        for weight, (mean, square), slope in zip(self._weights, self._moments, slopes, strict=True):
            mean += (1 - first) * (slope - mean)
            square += (1 - second) * (slope * slope - square)
            weight -= rate * mean / (np.sqrt(square) + _EPSILON)
