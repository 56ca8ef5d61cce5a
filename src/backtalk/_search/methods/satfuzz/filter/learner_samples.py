"""The latest labelled cases, and semirandom undersampling."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from random import Random
from typing import NamedTuple

_VALIDATE_EVERY = 4
_MOST_VALID, _MOST_INVALID, _MOST_VALIDATION = 512, 2048, 1024


class Sample(NamedTuple):
    pattern: bytes
    size: int
    valid: bool
    weight: int = 1
    """How many mutants it stands for: an audited reject speaks for those that were dropped."""


class Samples:
    def __init__(self) -> None:
        self.valid: deque[Sample] = deque(maxlen=_MOST_VALID)
        self.invalid: deque[Sample] = deque(maxlen=_MOST_INVALID)
        self.validation: deque[Sample] = deque(maxlen=_MOST_VALIDATION)
        """Never trained on, and never undersampled."""
        self._seen = [0, 0]

    def add(self, sample: Sample) -> None:
        self._seen[sample.valid] += 1
        if self._seen[sample.valid] % _VALIDATE_EVERY == 0:
            self.validation.append(sample)
        else:
            (self.valid if sample.valid else self.invalid).append(sample)

    def has(self, each_class: int) -> bool:
        return min(len(self.valid), len(self.invalid)) >= each_class


def undersampled(valid: Sequence[Sample], invalid: Iterable[Sample], rng: Random) -> list[Sample]:
    """Every valid sample, and as many invalid ones, whose sizes are spread like all of theirs."""
    buckets = defaultdict(list)
    for sample in invalid:
        buckets[sample.size.bit_length()].append(sample)
    total = sum(map(len, buckets.values()))
    wanted, passed = min(len(valid), total), 0
    drawn: list[Sample] = []
    # Rounding the running sum makes the quotas add up, and the offset gives small buckets a turn.
    offset = rng.randrange(total or 1)
    for _, bucket in sorted(buckets.items()):
        passed += len(bucket)
        drawn += rng.sample(bucket, (passed * wanted + offset) // total - len(drawn))
    return [*valid, *drawn]
