"""How unlike a mutant is to those that were sent, in the ways that a server can tell apart.

Nearly every mutant has bytes that no other had. So a request is first reduced to its shape: the
known words and punctuation in it, with one blank for whatever else lies between them.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from heapq import heapify, heappop, heappush
from itertools import pairwise
from math import fsum
from typing import NamedTuple

from backtalk._model.outcome import State
from backtalk._model.protocol import Protocol

_TEXT_TOKEN = re.compile(rb"[a-z_]+|\d+|[^ -~\t\r\n]+|.", re.S)
_BYTE = re.compile(rb".", re.S)
_TEXT_BYTES, _BINARY_BYTES, _MOST_REQUESTS = 256, 32, 6
_LINE_ENDS = b"\n", b"\r\n", b"\n\r\n"
_MOST_TOKENS, _MOST_TRAITS = 4096, 200_000
# A request has dozens of pairs of tokens, and only one of each other trait.
_PAIR_WEIGHT = 0.4
_WRECKED = 3
"""So many places with unknown bytes."""
# A mutant of this size counts half. Huge ones are slow, and once kept they make others huge.
_LARGE_BYTES = 32_768


class Request(NamedTuple):
    data: bytes
    is_likely_accepted: bool


class Traits(NamedTuple):
    """Hashes of what a mutant has in common with others."""

    main: set[int]
    pairs: set[int]
    size: int


class Novelty:
    def __init__(self, protocol: Protocol) -> None:
        self._is_text = protocol.is_text
        self._tokens: dict[bytes, int] = {}
        """The number of each known token. Any other is 0."""
        self._names: set[int] = set()
        self._cut: set[int] = set()
        """Names that are cut short, which a parser may take for the whole name."""
        self._sent: Counter[int] = Counter()
        self._worth: dict[int, float] = {}
        self.learn_words(protocol.sample_requests)

    def _split(self, request: bytes) -> list[bytes]:
        if self._is_text:
            return _TEXT_TOKEN.findall(request[:_TEXT_BYTES].lower()) or [b""]
        return _BYTE.findall(request[:_BINARY_BYTES]) or [b""]

    def learn_words(self, well_formed: Iterable[bytes]) -> None:
        for request in well_formed:
            self.learn_name(request)
            for token in self._split(request):
                self._number(token)

    def learn_name(self, accepted: bytes) -> None:
        name = self._split(accepted[:_BINARY_BYTES])[0]
        if (number := self._number(name)) not in self._names:
            self._names.add(number)
            self._cut.update(self._number(name[:size]) for size in range(1, len(name)))

    def _number(self, token: bytes) -> int:
        if len(self._tokens) < _MOST_TOKENS:
            self._tokens.setdefault(token, len(self._tokens) + 1)
        return self._tokens.get(token, 0)

    def traits(self, state: State, requests: Sequence[Request]) -> Traits:
        """Each request counts anew after other accepted requests, which change the server."""
        main: list[object] = []
        pairs: set[int] = set()
        before = (0, 0)
        for data, is_likely_accepted in requests[:_MOST_REQUESTS]:
            tokens = self._split(data)
            shape = [self._tokens.get(token, 0) for token in tokens]
            is_word = tokens[0].isalpha() and b"".join(tokens[1:2]).isspace()
            name = shape[0] if shape[0] in self._names or (is_word and shape[0] in self._cut) else 0
            ending = sum(map(data.endswith, _LINE_ENDS))
            damage = sum(bool(left and not right) for left, right in pairwise([1, *shape]))
            # A wreck is refused at its first flaw, and must not use up the traits of a near miss.
            damage = min(damage, _WRECKED)
            main += [
                ("order", before, name, ending, damage),
                ("start", before[1], *shape[:3], ending),
                ("state", state, name),
                ("size", name, len(data).bit_length() // 2),
            ]
            if name and (before[1] or damage <= 1):
                kind = hash((before[1], name, damage == _WRECKED))
                pairs.update([hash((kind, pair)) for pair in pairwise(shape)])
            elif is_word and not name:
                # It may be a name that only the server knows.
                main.append(("name", tokens[0][0], min(len(tokens[0]), 5)))
            # The model has seen few requests that only work after another in the same mutant.
            if is_likely_accepted or (before[1] and name and ending and damage <= 1):
                before = before[1], name
        return Traits(set(map(hash, main)), pairs, sum(len(each.data) for each in requests))

    def score(self, traits: Traits) -> float:
        # Exact sums, as the order of these sets differs from run to run.
        worth = self._worth.get
        main = fsum([worth(each, 1.0) for each in traits.main])
        pairs = fsum([worth(each, 1.0) for each in traits.pairs])
        return (main + _PAIR_WEIGHT * pairs) / (1 + traits.size / _LARGE_BYTES)

    def count(self, traits: Traits) -> None:
        """Note a mutant that will be sent."""
        if len(self._sent) > _MOST_TRAITS:
            self._sent.clear()
            self._worth.clear()
        for each in (*traits.main, *traits.pairs):
            self._sent[each] += 1
            self._worth[each] = 1 / (1 + self._sent[each])

    def take_most_novel(self, candidates: dict[int, Traits], count: int) -> list[int]:
        """Their keys. Each is counted as it is taken, so that they also differ from each other."""
        heap = [(-self.score(traits), key) for key, traits in candidates.items()]
        heapify(heap)
        taken: list[int] = []
        while heap and len(taken) < count:
            key = heappop(heap)[1]
            # Scores only fall, so one that still leads with its new score is the best.
            entry = -self.score(candidates[key]), key
            if heap and entry > heap[0]:
                heappush(heap, entry)
            else:
                self.count(candidates[key])
                taken.append(key)
        return taken
