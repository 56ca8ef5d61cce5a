"""Our model, which sees a request's words and the state that it is sent in.

It is a logistic regression over hashed features, trained by AdaGrad after each request.
"""

import json
import math
from collections.abc import Sequence
from random import Random
from zlib import crc32

from backtalk._model.case import Case, Send
from backtalk._model.outcome import Outcome
from backtalk._model.protocol import Protocol
from backtalk._model.roles import Choice
from backtalk._search.feedback.statistics import mutated_steps

_WEIGHTS = 1 << 16
_MOST_WORDS, _MOST_BYTES, _NAME_BYTES = 16, 512, 12
_RATE = 0.5
_TRAINED_AFTER, _LEAST_OF_EACH_CLASS = 500, 24
_LEAST_CHANCE = 0.4
_REMEMBERED = 100_000


def _features(context: tuple[int, int], request: bytes) -> list[int]:
    """`context` holds hashes of the state, and of the prefix. A hash's start keeps kinds apart."""
    words = request[:_MOST_BYTES].split(None, _MOST_WORDS)[:_MOST_WORDS] or [b""]
    # A binary request has no words, and mostly begins with its kind.
    name = words[0][:_NAME_BYTES] if words[0].isalpha() else request[:4]
    of_name, (state, prefix) = crc32(name), context
    hashes = [
        0,
        state,
        crc32(name, state),
        crc32(name, prefix),
        crc32(request[:1], 1),
        crc32(request[-2:], 2),
        crc32(request[-4:], 3),
        4 + len(request).bit_length(),
        of_name + len(request).bit_length(),
        crc32(b"%d" % len(words), of_name),
        crc32(b"".join(words[1:2]), of_name),
        *map(crc32, words),
    ]
    return [each % _WEIGHTS for each in hashes]


def _context(choice: Choice) -> tuple[int, int]:
    state = crc32(choice.state.encode(errors="replace"), 1)
    return state, crc32(repr(choice.seed.replies[: choice.start + 1]).encode(), 2)


class WordsModel:
    def __init__(self, protocol: Protocol) -> None:
        self._accepts = protocol.accepts
        self._weights = [0.0] * _WEIGHTS
        self._squares = [0.0] * _WEIGHTS
        """The sum of each weight's squared gradients."""
        self._labels = [0, 0]
        self._steps = 0
        self._passed: set[int] = set()

    @property
    def is_trained(self) -> bool:
        return sum(self._labels) >= _TRAINED_AFTER and min(self._labels) >= _LEAST_OF_EACH_CLASS

    def train_if_due(self, choice: Choice, rng: Random) -> int:
        steps, self._steps = self._steps, 0
        return steps

    def _chance(self, features: list[int]) -> float:
        return 0.5 + 0.5 * math.tanh(0.5 * sum(map(self._weights.__getitem__, features)))

    def margins(self, choice: Choice, mutants: Sequence[Case]) -> list[float]:
        """The surest valid mutants are copies of known requests, so each of those passes once."""
        if len(self._passed) > _REMEMBERED:
            self._passed.clear()
        context, margins = _context(choice), []
        prefix = hash(choice.seed.case[: choice.start])
        for mutant in mutants:
            chance, requests = 1.0, []
            for index in mutated_steps(choice, mutant):
                if type(mutant[index]) is Send and chance >= _LEAST_CHANCE:
                    requests.append(mutant[index].message.with_defaults())
                    chance *= self._chance(_features(context, requests[-1]))
            if chance >= _LEAST_CHANCE:
                key = hash((prefix, *requests))
                chance *= key not in self._passed
                self._passed.add(key)
            margins.append(chance - _LEAST_CHANCE)
        return margins

    def learn(
        self, choice: Choice, mutant: Case, outcome: Outcome, *, valid: bool, weight: int
    ) -> None:
        """Each request is a sample, up to the first refused one, which may spoil the rest."""
        context = _context(choice)
        for index in mutated_steps(choice, mutant):
            if index >= outcome.steps_run:
                return
            if type(mutant[index]) is Send:
                states = outcome.exchanges[index + 1].states
                label = bool(states) and all(map(self._accepts, states))
                self._step(_features(context, mutant[index].message.with_defaults()), label)
                if not label:
                    return

    def _step(self, features: list[int], label: bool) -> None:
        error = label - self._chance(features)
        for each in features:
            self._squares[each] += error * error
            self._weights[each] += _RATE * error / math.sqrt(1 + self._squares[each])
        self._labels[label] += 1
        self._steps += 1

    def save(self) -> bytes:
        """Without the weights that are next to nothing, which are those of noise."""
        rows = [
            [index, round(weight, 3), round(self._squares[index], 3)]
            for index, weight in enumerate(self._weights)
            if abs(weight) > 0.05
        ]
        return json.dumps([self._labels, rows], separators=(",", ":")).encode()

    def restore(self, data: bytes) -> None:
        (invalid, valid), rows = json.loads(data)
        weights, squares = [0.0] * _WEIGHTS, [0.0] * _WEIGHTS
        for index, weight, square in rows:
            if not (abs(weight) < 1e6 and 0 <= square < math.inf):
                raise ValueError("These are not the weights of this model.")
            weights[index], squares[index] = weight, square
        self._labels = [int(invalid), int(valid)]
        self._weights, self._squares = weights, squares
