"""What mutation borrows: requests from other seeds, and tokens."""

import re
from collections.abc import Sequence
from random import Random

from backtalk._model.case import WITH_MESSAGE, Case, Send, Transfer
from backtalk._model.outcome import State
from backtalk._model.protocol import Protocol
from backtalk._model.roles import Seed
from backtalk._search.mutate.havoc import below

_GENERAL_TOKENS = b" ", b"\0", b"\r\n", b"%s", b"%n", b".", b"/", b"-1", b"0", b"\xc3\xa9", b"\xff"
_WORD = re.compile(rb"[^\s,;:=|]{2,64}")
_REPLY_WORD = re.compile(rb"[A-Za-z][\w.-]{1,30}\w")
_MAX_TOKENS = 2000
_ORDINARY_BYTES = 256


def request_at(case: Case, index: int) -> Case:
    """A step, with the upload that belongs to it."""
    has_upload = index + 1 < len(case) and isinstance(case[index + 1], Transfer)
    return case[index : index + 1 + has_upload]


def _longest_message(steps: Case) -> int:
    return max(_ORDINARY_BYTES, *(len(step.message.with_defaults()) for step in steps))


class Tokens(list[bytes]):
    """A list without duplicates, which takes no more once it is full."""

    def __init__(self) -> None:
        self._known: set[bytes] = set()

    def add(self, *tokens: bytes) -> None:
        for token in tokens:
            if token not in self._known and len(self) < _MAX_TOKENS:
                self._known.add(token)
                self.append(token)


class Material:
    def __init__(
        self, protocol: Protocol, dictionary: Sequence[bytes], compared: Sequence[bytes] = ()
    ) -> None:
        """`compared` holds the tokens that CmpLog finds, and grows during the campaign."""
        self._protocol = protocol
        self._cases: list[Case] = []
        # Mutants crowd the corpus, so requests known to be well-formed are also kept apart,
        self._known_requests: dict[Case, None] = {}
        self.well_formed: list[Case] = []
        # and so are the ends of the cases that reached new code.
        self._fruitful: list[Case] = []
        self._states: set[State] = set()
        self._premature: list[Case] = []
        """Well-formed requests that wait for the server to show that it has a use for them."""
        self._words, self._fruitful_words, self._heard = Tokens(), Tokens(), Tokens()
        given = (each for each in (dictionary, protocol.tokens, _GENERAL_TOKENS) if each)
        self._token_lists = *given, self._words, self._fruitful_words, self._heard, compared
        for sample in protocol.sample_requests:
            self.learn(protocol.case_of([sample]))

    def add(self, seed: Seed) -> None:
        # Only messages are lent, as the case that borrows them has its own connections.
        case = tuple(step.on(0) for step in seed.case if type(step) in WITH_MESSAGE)
        if not case:
            return
        self._cases.append(case)
        if new_states := {state for states in seed.replies for state in states} - self._states:
            self._states |= new_states
            waiting, self._premature = self._premature, []
            for request in waiting:
                self._offer(request)
        if seed.initial:
            self.learn(case)
        elif seed.has_new_edges and _longest_message(end := case[-3:]) <= 4 * _ORDINARY_BYTES:
            self._fruitful.append(end)
            self._fruitful_words.add(*self._words_of(end[-1].message.with_defaults()))
        if seed.heard and self._protocol.is_text:
            said = b"".join(step.message.with_defaults() for step in case).lower()
            words = _REPLY_WORD.findall(seed.heard)
            self._heard.add(*(word for word in words if word.lower() not in said))

    def learn(self, case: Case) -> None:
        """Remember its requests as well-formed."""
        for index, step in enumerate(case):
            request = request_at(case, index)
            if isinstance(step, Send) and request not in self._known_requests:
                self._known_requests[request] = None
                self._offer(request)

    def _offer(self, request: Case) -> None:
        data = request[0].message.with_defaults()
        if self._protocol.is_premature(data, self._states):
            self._premature.append(request)
        else:
            self.well_formed.append(request)
            self._words.add(*self._words_of(data))

    def _words_of(self, request: bytes) -> list[bytes]:
        return _WORD.findall(request[self._protocol.margins(request)[0] :])

    def token(self, rng: Random) -> bytes:
        """Each source has an equal chance, so that a long list does not drown a short one."""
        while not (tokens := self._token_lists[below(rng, len(self._token_lists))]):
            continue
        return tokens[below(rng, len(tokens))]

    def request(self, rng: Random) -> Case:
        draw = rng.random()
        if self.well_formed and draw < 0.6:
            return self.well_formed[below(rng, len(self.well_formed))]
        return self.fruitful(rng, 1) if draw < 0.9 else self.run_of_steps(rng, 1)

    def fruitful(self, rng: Random, most: int) -> Case:
        """The last requests of a case that reached new code, or else of any."""
        if not self._fruitful:
            return self.run_of_steps(rng, most)
        end = self._fruitful[below(rng, len(self._fruitful))]
        return end[-1 - below(rng, most) - (type(end[-1]) is Transfer) :]

    def run_of_steps(self, rng: Random, most: int) -> Case:
        """Successive steps of some seed. Empty only if no seed has any."""
        if not self._cases:
            return ()
        # Take the smaller of two runs: huge requests are slow, and would spread through the corpus.
        return min(self._any_run(rng, most), self._any_run(rng, most), key=_longest_message)

    def _any_run(self, rng: Random, most: int) -> Case:
        case = self._cases[below(rng, len(self._cases))]
        start = below(rng, len(case))
        last = min(len(case) - 1, start + below(rng, most))
        return case[start:last] + request_at(case, last)
