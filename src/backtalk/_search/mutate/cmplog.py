"""Mutation that is guided by what the server compares a request with."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from random import Random
from string import ascii_lowercase
from typing import NamedTuple

from backtalk._model.case import Case, Message, Reconnect
from backtalk._model.case_segments import resolve
from backtalk._model.outcome import Comparison
from backtalk._model.protocol import Protocol
from backtalk._model.roles import PROBE, Choice, Mutator, Seed
from backtalk._model.time_shares import Yields
from backtalk._search.mutate.cmplog_guesses import Guess, Span, guesses
from backtalk._search.mutate.havoc import WORD, below
from backtalk._search.mutate.material import Tokens, request_at

_GUESS, _OTHER = "guess", "other"
_MAX_WAITING = 128
# A guess that rests on fewer bytes must not keep all probes waiting.
_SURE_BYTES, _PROBE_ANYWAY = 3, 0.25
_MAX_REMEMBERED = 50_000
_MAX_PROBED_BYTES = 2048
_PLAIN_SHARE, _OWN_STEP_SHARE, _LETTERS_SHARE = 0.15, 0.7, 0.25
_BINARY_DYE_BYTES = 8
_NAME = re.compile(rb"[A-Za-z_]{1,16}|.?", re.S)

_Kind = tuple[bytes, int, bytes]
"""Of a guess: the request's name, roughly where in it, and what to put there."""


class _Waiting(NamedTuple):
    promise: float
    probe: Case
    guess: Guess
    kind: _Kind


class ComparingMutator:
    """Gives a share of another mutator's turns to probes, and to the guesses that they lead to.

    A probe is a case whose comparisons are logged. Most have a word or a few bytes of one request
    dyed with random ones, so that an operand which holds those can have come from nowhere else.
    """

    def __init__(self, other: Mutator, protocol: Protocol, tokens: Tokens) -> None:
        self.last_mutation = ""
        self._other = other
        self._protocol = protocol
        self._tokens = tokens
        self._yields = Yields({_GUESS: 1, _OTHER: 4})
        self._choice: Choice | None = None
        self._dyes: dict[Case, Span | None] = {}
        self._waiting: list[_Waiting] = []
        """The most promising last."""
        self._tries: Counter[_Kind] = Counter()
        self._matched_once: dict[bytes, bytes] = {}

    def add(self, seed: Seed) -> None:
        self._other.add(seed)

    def credit(self, choice: Choice, mutation: str, gain: float, cost: float) -> None:
        self._yields.credit(_GUESS if mutation in (_GUESS, PROBE) else _OTHER, gain, cost)

    def mutate(self, choice: Choice, rng: Random) -> Case:
        if choice is not self._choice:
            self._choice, self._waiting, self._dyes = choice, [], {}
        if self._yields.draw(rng) == _GUESS:
            has_guess = bool(self._waiting) and (
                self._waiting[-1].promise >= _SURE_BYTES or rng.random() > _PROBE_ANYWAY
            )
            self.last_mutation = _GUESS if has_guess else PROBE
            if case := self._guess(choice.start) if has_guess else self._probe(choice, rng):
                return case
        case = self._other.mutate(choice, rng)
        self.last_mutation = self._other.last_mutation
        return case

    def _guess(self, index: int) -> Case | None:
        _, probe, guess, kind = self._waiting.pop()
        self._tries[kind] += 1
        return _replaced(probe, index, guess.start, guess.end, guess.replacement)

    def _probe(self, choice: Choice, rng: Random) -> Case | None:
        case, index = choice.seed.case, choice.start
        if index == len(case) or rng.random() > _OWN_STEP_SHARE:
            case = self._other.mutate(choice, rng)
        if index >= len(case) or type(case[index]) is Reconnect:
            return None
        case = case[:index] + request_at(case, index)
        request = case[index].message.with_defaults()
        if len(request) > _MAX_PROBED_BYTES:
            return None
        if rng.random() < _PLAIN_SHARE:
            self._dyes[case] = None
            return case
        start, end, gap, dye = self._dye(request, rng)
        if probe := _replaced(case, index, start, end, gap + dye):
            self._dyes[probe] = start + len(gap), start + len(gap + dye)
        return probe

    def _dye(self, request: bytes, rng: Random) -> tuple[int, int, bytes, bytes]:
        """What to replace, and with which separator and dye."""
        last = len(request) - self._protocol.margins(request)[1]
        if not self._protocol.is_text and last == len(request):
            start = below(rng, last)
            end = min(last, start + 1 + below(rng, _BINARY_DYE_BYTES))
            return start, end, b"", rng.randbytes(max(1, end - start))
        length = 4 + below(rng, 5)
        if rng.random() < _LETTERS_SHARE:
            dye = bytes(rng.choices(ascii_lowercase.encode(), k=length))
        else:  # a word, a decimal and a hex number all at once
            dye = b"%d" % rng.randrange(10 ** (length - 1), 10**length)
        words = [match.span() for match in WORD.finditer(request, 0, last)]
        number = below(rng, len(words) + 1)
        return (*words[number], b"", dye) if number < len(words) else (last, last, b" ", dye)

    def study(
        self, choice: Choice, probe: Case, comparisons: Sequence[Comparison], rng: Random
    ) -> None:
        request = probe[choice.start].message.with_defaults()
        if len(self._tries) + len(self._matched_once) > _MAX_REMEMBERED:
            self._tries.clear()
            self._matched_once.clear()
        waiting = self._waiting
        kinds = {each.kind for each in waiting}
        for guess in sorted(guesses(request, comparisons, self._dyes.get(probe))):
            if guess.is_token:
                self._note_token(guess.replacement, request[guess.start : guess.end])
            kind = self._kind_of(guess, request)
            # Again now and then, as it may do more in another state.
            tries = self._tries[kind]
            if kind not in kinds and (not tries or rng.random() * (2 * tries) ** 2 < 1):
                promise = min(guess.evidence, _SURE_BYTES) + rng.random() - tries
                waiting.append(_Waiting(promise, probe, guess, kind))
        waiting.sort(key=lambda each: each.promise)
        del waiting[:-_MAX_WAITING]

    def _kind_of(self, guess: Guess, request: bytes) -> _Kind:
        name = _NAME.findall(request[: min(16, guess.start)])[0].lower()
        place = request.count(b" ", 0, guess.start) if self._protocol.is_text else guess.start
        return name, place, guess.replacement

    def _note_token(self, token: bytes, matched: bytes) -> None:
        """One that different inputs were compared with is the server's own, and no leftover."""
        if self._matched_once.setdefault(token, matched) != matched:
            self._tokens.add(token)

    def save(self) -> bytes:
        return json.dumps([token.hex() for token in self._tokens]).encode()

    def restore(self, data: bytes) -> None:
        for token in list(map(bytes.fromhex, json.loads(data))):
            self._tokens.add(token)


def _replaced(case: Case, index: int, start: int, end: int, replacement: bytes) -> Case | None:
    """None unless those bytes of that step lie in one literal."""
    step, offset = case[index], 0
    segments = list(step.message.segments) or [b""]
    for position, part in enumerate(resolve(segments, {})):
        if type(segments[position]) is bytes and offset <= start and end <= offset + len(part):
            segments[position] = part[: start - offset] + replacement + part[end - offset :]
            return *case[:index], type(step)(Message.of(*segments)), *case[index + 1 :]
        offset += len(part)
    return None
