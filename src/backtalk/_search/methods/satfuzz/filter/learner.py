"""One model of the filter: its training samples, its schedule of training and its threshold."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from random import Random
from typing import NamedTuple

import numpy as np

from backtalk._search.methods.satfuzz.filter import qrnn

_VALIDATE_EVERY = 4
_MOST_VALID, _MOST_INVALID, _MOST_VALIDATION = 512, 2048, 1024

_BATCH, _MOST_EPOCHS = 64, 20
_LEAST_OF_EACH_CLASS = 24
_STEPS_PER_TRAINING = 32
# A young model gets a step for every 4 labels, and an old one for every 64.
_FEWEST_LABELS_PER_STEP, _MOST_LABELS_PER_STEP, _STEPS_PER_SLOWDOWN = 4, 64, 64
# About 2,500 labels. In the first thousand, most that count as valid are merely new.
_TRAINED_AFTER_STEPS = 384
_BETA = 0.1
_MOST_VALID_WEIGHT = 4


class TrainingSample(NamedTuple):
    pattern: bytes
    size: int
    valid: bool
    weight: int = 1
    """How many mutants it stands for: an audited reject speaks for those that were dropped."""


class TrainingSet:
    def __init__(self) -> None:
        self.valid: deque[TrainingSample] = deque(maxlen=_MOST_VALID)
        self.invalid: deque[TrainingSample] = deque(maxlen=_MOST_INVALID)
        self.validation: deque[TrainingSample] = deque(maxlen=_MOST_VALIDATION)
        """Never trained on, and never undersampled."""
        self._seen = [0, 0]

    def add(self, sample: TrainingSample) -> None:
        self._seen[sample.valid] += 1
        if self._seen[sample.valid] % _VALIDATE_EVERY == 0:
            self.validation.append(sample)
        else:
            (self.valid if sample.valid else self.invalid).append(sample)

    def has(self, each_class: int) -> bool:
        return min(len(self.valid), len(self.invalid)) >= each_class


def undersampled(
    valid: Sequence[TrainingSample], invalid: Iterable[TrainingSample], rng: Random
) -> list[TrainingSample]:
    """Every valid sample, and as many invalid ones, whose sizes are spread like all of theirs."""
    buckets = defaultdict(list)
    for sample in invalid:
        buckets[sample.size.bit_length()].append(sample)
    total = sum(map(len, buckets.values()))
    wanted, passed = min(len(valid), total), 0
    drawn: list[TrainingSample] = []
    # Rounding the running sum makes the quotas add up, and the offset gives small buckets a turn.
    offset = rng.randrange(total or 1)
    for _, bucket in sorted(buckets.items()):
        passed += len(bucket)
        drawn += rng.sample(bucket, (passed * wanted + offset) // total - len(drawn))
    return [*valid, *drawn]


class Learner:
    def __init__(self) -> None:
        self.samples = TrainingSet()
        self.weights: qrnn.Weights = []
        """Empty until `begin` is called."""
        self.steps = 0
        self.threshold = -math.inf
        self._adam = qrnn.Adam([])
        self._unspent_labels = 0

    @property
    def is_trained(self) -> bool:
        return self.steps >= _TRAINED_AFTER_STEPS

    def begin(self, weights: qrnn.Weights, steps: int = 0, threshold: float = -math.inf) -> None:
        self.weights = [each.copy() for each in weights]
        self.steps, self.threshold = steps, threshold
        self._adam = qrnn.Adam(self.weights)

    def learn(self, sample: TrainingSample) -> None:
        """Each label pays for a part of a step, which bounds training's share of the work."""
        self.samples.add(sample)
        most = _TRAINED_AFTER_STEPS * _MOST_LABELS_PER_STEP
        self._unspent_labels = min(self._unspent_labels + 1, most)

    def train_if_due(self, rng: Random) -> int:
        """Returns the number of steps."""
        slowed = _FEWEST_LABELS_PER_STEP + self.steps // _STEPS_PER_SLOWDOWN
        price = min(slowed, _MOST_LABELS_PER_STEP)
        is_due = self._unspent_labels >= price * _STEPS_PER_TRAINING
        if not (is_due and self.samples.has(_LEAST_OF_EACH_CLASS)):
            return 0
        dropout, steps = np.random.default_rng(rng.getrandbits(64)), 0
        for batch in islice(self._batches(rng), _STEPS_PER_TRAINING):
            patterns, labels = [each.pattern for each in batch], [each.valid for each in batch]
            self._adam.step(qrnn.gradients(self.weights, patterns, labels, dropout))
            steps += 1
        self.steps += steps
        self._unspent_labels -= price * steps
        if self.is_trained:
            validation = self.samples.validation
            scores = qrnn.scores(self.weights, [each.pattern for each in validation])
            self.threshold = best_threshold(scores, list(validation))
        return steps

    def _batches(self, rng: Random) -> Iterator[list[TrainingSample]]:
        for _ in range(_MOST_EPOCHS):
            epoch = undersampled(self.samples.valid, self.samples.invalid, rng)
            rng.shuffle(epoch)
            yield from (epoch[start : start + _BATCH] for start in range(0, len(epoch), _BATCH))


def best_threshold(scores: Sequence[float], samples: Sequence[TrainingSample]) -> float:
    """The lowest score to send, for the best F-measure of the valid class among all mutants.

    Training sees the classes evenly, so its own 0.5 would send far too many invalid mutants.
    """
    all_valid = sum(each.weight for each in samples if each.valid)
    sent = sent_valid = 0
    best, threshold = 0.0, -math.inf
    ranked = sorted(zip(scores, samples, strict=True), reverse=True)
    for score, alike in groupby(ranked, key=lambda pair: pair[0]):
        for _, sample in alike:
            # One lucky audit must not let in the hundreds of rejects that it stands for.
            weight = min(sample.weight, _MOST_VALID_WEIGHT) if sample.valid else sample.weight
            sent += weight
            sent_valid += weight * sample.valid
        if (measure := sent_valid / (_BETA**2 * all_valid + sent)) > best:
            best, threshold = measure, score
    return threshold
