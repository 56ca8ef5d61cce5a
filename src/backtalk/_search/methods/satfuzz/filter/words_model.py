"""Our model, which sees a request's words and the state that it is sent in.

It is a logistic regression over hashed features, trained by AdaGrad after each request. Most new
code is reached by mutants that are refused, so it also passes the most novel of those.
"""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import accumulate, islice
from operator import mul
from random import Random
from zlib import crc32

from backtalk._model.case import Case, Send, Step
from backtalk._model.outcome import Outcome
from backtalk._model.protocol import Protocol
from backtalk._model.roles import Choice
from backtalk._search.feedback.statistics import is_valid, mutated_steps
from backtalk._search.methods.satfuzz.filter.novelty import Novelty, Request, Traits

_WEIGHTS = 1 << 16
_MOST_WORDS, _MOST_BYTES, _NAME_BYTES = 16, 512, 12
_RATE = 0.5
_TRAINED_AFTER, _LEAST_OF_EACH_CLASS = 300, 24
_LEAST_CHANCE = 0.4
_REMEMBERED = 100_000
# A little below the 45% that the paper reports at best.
_INVALID_SHARE = 0.43
_MOST_CREDIT = 32
# To pass one mutant for its novelty, at least and at most so many are compared.
_FEWEST_RIVALS, _MOST_RIVALS = 8, 64

_Context = tuple[int, int]
"""Hashes of the state, and of the prefix."""


def _words(request: bytes) -> list[bytes]:
    return request[:_MOST_BYTES].split(None, _MOST_WORDS)[:_MOST_WORDS] or [b""]


def _name(request: bytes, first_word: bytes) -> bytes:
    # A binary request has no words, and mostly begins with its kind.
    return first_word[:_NAME_BYTES] if first_word.isalpha() else request[:4]


def _features(context: _Context, request: bytes) -> list[int]:
    """A hash's start keeps kinds apart."""
    words = _words(request)
    name = _name(request, words[0])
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


def _context(choice: Choice) -> _Context:
    state = crc32(choice.state.encode(errors="replace"), 1)
    return state, crc32(repr(choice.seed.replies[: choice.start + 1]).encode(), 2)


def _after(context: _Context, accepted: bytes) -> _Context:
    """Within a mutant the replies are not known yet, so the last request stands for the state."""
    name = _name(accepted, _words(accepted)[0])
    return crc32(name, 4), crc32(name, context[1])


def _requests(steps: Iterable[Step]) -> list[bytes]:
    return [step.message.with_defaults() for step in steps if type(step) is Send]


class WordsModel:
    passes_per_audit = 49
    """Few audits, as the novel mutants correct the model too, and find more."""

    def __init__(self, protocol: Protocol) -> None:
        self._protocol = protocol
        self._weights = [0.0] * _WEIGHTS
        self._squares = [0.0] * _WEIGHTS
        """The sum of each weight's squared gradients."""
        self._labels = [0, 0]
        self._steps = 0
        self._passed: set[int] = set()
        self._novelty = Novelty(protocol)
        self._seeds_read: set[int] = set()
        self._credit = 0.0
        """How many more invalid mutants would bring their share up to `_INVALID_SHARE`."""

    @property
    def is_trained(self) -> bool:
        return sum(self._labels) >= _TRAINED_AFTER and min(self._labels) >= _LEAST_OF_EACH_CLASS

    def train_if_due(self, choice: Choice, rng: Random) -> int:
        steps, self._steps = self._steps, 0
        return steps

    def _chance(self, features: list[int]) -> float:
        return 0.5 + 0.5 * math.tanh(0.5 * sum(map(self._weights.__getitem__, features)))

    def passes(self, choice: Choice, mutants: Sequence[Case]) -> list[int]:
        """Those that are likely valid, and then the most novel, as far as the credit goes."""
        if len(self._passed) > _REMEMBERED:
            self._passed.clear()
        first, prefix = _context(choice), hash(choice.seed.case[: choice.start])

        @cache
        def chance_of(context: _Context, request: bytes) -> float:
            return self._chance(_features(context, request))

        def chances(requests: list[bytes]) -> Iterator[float]:
            context = first
            for request in requests:
                yield (chance := chance_of(context, request))
                if chance >= _LEAST_CHANCE:
                    context = _after(context, request)

        def traits_of(requests: list[bytes]) -> Traits:
            likely = (chance >= _LEAST_CHANCE for chance in chances(requests))
            return self._novelty.traits(choice.state, list(map(Request, requests, likely)))

        passed, doubted = [], {}
        for index, mutant in enumerate(mutants):
            requests = _requests(mutant[each] for each in mutated_steps(choice, mutant))
            if any(chance < _LEAST_CHANCE for chance in accumulate(chances(requests), mul)):
                doubted[index] = requests
            # The surest valid mutants are copies of known requests, so each of those passes once.
            elif (key := hash((prefix, *requests))) not in self._passed:
                self._passed.add(key)
                self._novelty.count(traits_of(requests))
                passed.append(index)
        count = min(int(self._credit / (1 - _INVALID_SHARE)), len(doubted) // _FEWEST_RIVALS)
        count = max(count, 0 if passed else 1)
        rivals = islice(doubted.items(), count * _MOST_RIVALS)
        traits = {index: traits_of(requests) for index, requests in rivals}
        return passed + self._novelty.take_most_novel(traits, count) or [0]

    def learn(
        self, choice: Choice, mutant: Case, outcome: Outcome, *, valid: bool, weight: int
    ) -> None:
        """Each request is a sample, up to the first refused one, which may spoil the rest."""
        if self.is_trained:
            earned = _INVALID_SHARE - (not is_valid(self._protocol, choice, mutant, outcome))
            self._credit = max(-_MOST_CREDIT, min(self._credit + earned, _MOST_CREDIT))
        if choice.seed.initial and choice.seed.id not in self._seeds_read:
            self._seeds_read.add(choice.seed.id)
            self._novelty.learn_words(_requests(choice.seed.case))
        context = _context(choice)
        for index in mutated_steps(choice, mutant):
            if index >= outcome.steps_run:
                return
            if type(mutant[index]) is Send:
                states = outcome.exchanges[index + 1].states
                label = bool(states) and all(map(self._protocol.accepts, states))
                request = mutant[index].message.with_defaults()
                self._step(_features(context, request), label)
                if not label:
                    return
                self._novelty.learn_name(request)
                context = _after(context, request)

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
