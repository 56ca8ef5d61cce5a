"""Plain AFL, as a baseline: a queue of whole seeds, each mutated as one string of bytes."""

import json
from collections.abc import Sequence
from random import Random

from backtalk._model.case import Case, Message, Send
from backtalk._model.outcome import START, Outcome
from backtalk._model.protocol import Protocol
from backtalk._model.roles import Choice, Seed
from backtalk._model.settings.target import Transport
from backtalk._search.methods.aflnet.mutator import MAX_DATAGRAM
from backtalk._search.methods.aflnet.selectors import FavorPool
from backtalk._search.mutate.afl_havoc import MAX_BYTES, afl_edits
from backtalk._search.mutate.havoc import below
from backtalk._search.schedule.states import Candidate

# AFL's own proportions: 256 havoc mutants of a seed, then 15 splices of 32.
_SPLICE_SHARE = 480 / 736


def _blob_of(case: Case) -> bytes:
    return b"".join(step.message.with_defaults() for step in case if type(step) is Send)


class BlobMutator:
    def __init__(self, protocol: Protocol, dictionary: Sequence[bytes]) -> None:
        self.last_mutation = ""
        self._edits = afl_edits(dictionary)
        self._most_bytes = MAX_DATAGRAM if protocol.transport is Transport.UDP else MAX_BYTES
        self._donors: list[bytes] = []

    def add(self, seed: Seed) -> None:
        self._donors.append(_blob_of(seed.case))

    def mutate(self, choice: Choice, rng: Random) -> Case:
        blob, self.last_mutation = _blob_of(choice.seed.case), "havoc"
        if self._donors and rng.random() < _SPLICE_SHARE:
            donor = self._donors[below(rng, len(self._donors))]
            if donor != blob:
                cut = below(rng, min(len(blob), len(donor)))
                blob, self.last_mutation = blob[:cut] + donor[cut:], "splice"
        data = bytearray(blob or b"\0")
        for _ in range(2 << below(rng, 7)):
            self._edits[below(rng, len(self._edits))](data, rng)
        return (Send(Message.of(bytes(data[: self._most_bytes]))),)


class QueueScheduler:
    def __init__(self) -> None:
        self._pool = FavorPool()

    def add(self, seed: Seed, origin: Choice | None) -> None:
        self._pool.add(Candidate(seed, [0], found_here=True))

    def choose(self, rng: Random) -> Choice:
        return self._pool.choose(START, rng)

    def update(self, choice: Choice, outcome: Outcome) -> None:
        pass

    def save(self) -> bytes:
        return json.dumps(self._pool.save()).encode()

    def restore(self, data: bytes) -> None:
        self._pool.restore(json.loads(data))
