"""The edges and hit buckets seen so far, and how repeatable they are."""

import numpy as np
from numpy.typing import NDArray

from backtalk._model.outcome import Features
from backtalk._native import map_library

Words = NDArray[np.uint32]

# After so many reruns have failed to confirm a feature, it no longer makes a case look new.
_MAX_FALSE_ALARMS = 3


def words_of(features: Features) -> Words:
    return np.frombuffer(features, np.uint32)


def edges_of(features: Features) -> Words:
    return words_of(features) >> np.uint32(3)


def holds(ascending: Words, wanted: Words) -> NDArray[np.bool_]:
    """`np.isin(wanted, ascending)`, without sorting again."""
    found: NDArray[np.bool_] = ascending.searchsorted(wanted, "right") > ascending.searchsorted(
        wanted
    )
    return found


class Coverage:
    def __init__(self) -> None:
        self._has_unseen = map_library().has_unseen_feature
        # One byte for each edge, and one bit in it for each bucket.
        self._seen = np.zeros(0, np.uint8)
        self._seen_address = 0
        self._covered = np.zeros(0, np.bool_)
        self._varying = np.zeros(0, np.bool_)
        self._false_alarms: dict[int, int] = {}

    @property
    def edge_count(self) -> int:
        """The edges that the corpus covers."""
        return int(np.count_nonzero(self._covered))

    @property
    def stability(self) -> float:
        """AFL's measure: the share of edges whose bucket never differed between runs of a case."""
        touched = int(np.count_nonzero(self._covered | self._varying))
        return 1 - int(np.count_nonzero(self._varying)) / touched if touched else 1.0

    @property
    def varying_edges(self) -> list[int]:
        """Those that count against `stability`."""
        return [int(edge) for edge in np.flatnonzero(self._varying)]

    @property
    def edges(self) -> list[int]:
        """Those that the corpus covers."""
        edges: list[int] = np.flatnonzero(self._covered).tolist()
        return edges

    def known(self, edges: range) -> bytes:
        """See `KnownEdges`."""
        return self._seen[edges.start : edges.stop].tobytes().ljust(len(edges), b"\0")

    def has_new(self, features: Features) -> bool:
        count = len(features) // 4
        return bool(self._has_unseen(features, count, self._seen_address, len(self._seen)))

    def confirms(
        self, first: Features, rerun: Features, is_partial: bool = False, has_teardown: bool = True
    ) -> bool:
        """Whether something new in a case's first run came again.

        If that run `is_partial`, it may lack known edges, and so says nothing of stability.
        If it had no teardown, the edges that only the rerun has may be that teardown's.
        """
        if not is_partial and has_teardown:
            self.compare(first, rerun)
        elif not is_partial:
            self._note_varying(words_of(first)[~holds(words_of(rerun), words_of(first))])
        unseen = self._unseen(words_of(first))
        if holds(words_of(rerun), unseen).any():
            return True
        for word in unseen.tolist():
            self._false_alarms[word] = self._false_alarms.get(word, 0) + 1
        self._mark_seen(
            unseen[[self._false_alarms[w] >= _MAX_FALSE_ALARMS for w in unseen.tolist()]]
        )
        return False

    def compare(self, first: Features, rerun: Features) -> None:
        """Note which edges differ between two runs of one case."""
        if first != rerun:
            self._note_varying(np.setxor1d(words_of(first), words_of(rerun), assume_unique=True))

    def _note_varying(self, words: Words) -> None:
        self._make_room(words)
        self._varying[words >> 3] = True

    def ignore_counts(self, one: Features, other: Features) -> None:
        """Where two runs differ in an edge that is covered, no hit count of it is new any more."""
        differing = np.setxor1d(words_of(one), words_of(other), assume_unique=True)
        self._make_room(differing)
        edges = differing >> 3
        self._seen[edges[self._covered[edges]]] = 0xFF

    def new_edges(self, features: Features) -> Words:
        self._make_room(words_of(features))
        edges = edges_of(features)
        return edges[~self._covered[edges]]

    def add(self, features: Features) -> bool:
        """Return whether any edge is new, and not just its bucket."""
        self._mark_seen(words_of(features))
        edges = edges_of(features)
        were_covered = bool(self._covered[edges].all())
        self._covered[edges] = True
        return not were_covered

    def _unseen(self, words: Words) -> Words:
        self._make_room(words)
        unseen: Words = words[(self._seen[words >> 3] >> (words & 7)) & 1 == 0]
        return unseen

    def _mark_seen(self, words: Words) -> None:
        self._make_room(words)
        self._seen[words >> 3] |= (1 << (words & 7)).astype(np.uint8)

    def _make_room(self, words: Words) -> None:
        missing = (int(words[-1]) >> 3) + 1 - len(self._seen) if len(words) else 0
        if missing > 0:
            self._seen = np.pad(self._seen, (0, missing))
            self._covered = np.pad(self._covered, (0, missing))
            self._varying = np.pad(self._varying, (0, missing))
            self._seen_address = self._seen.ctypes.data
