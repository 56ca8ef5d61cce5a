"""Mutation guided by what the server compares a request with, as in AFL++'s CmpLog.

This is the input-to-state correspondence of REDQUEEN (Aschermann et al., NDSS 2019).
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from random import Random
from string import ascii_lowercase
from typing import Literal, NamedTuple

from backtalk._model.case import WITH_MESSAGE, Case, Message, Send, resolve
from backtalk._model.outcome import Comparison, Operands
from backtalk._model.protocol import Protocol
from backtalk._model.roles import PROBE, Choice, Mutator, Seed
from backtalk._model.time_shares import TimeShares
from backtalk._search.mutate.havoc import WORD, below
from backtalk._search.mutate.material import Tokens, request_at
from backtalk._search.mutate.payloads.base import Holds, Value, one_of
from backtalk._search.mutate.payloads.placed import Payloads, with_text
from backtalk._search.mutate.payloads.protobuf import from_varint, varint

_WIDTHS = 1, 2, 4, 8
_ORDERS: tuple[Literal["little", "big"], ...] = "little", "big"
_MAX_PLACES = 4
_MAX_INDEXED_BYTES = 128
_DECIMAL = re.compile(rb"-?\d{1,20}")
_HEX = re.compile(rb"[0-9a-fA-F]{1,16}")
_WORD_REST = re.compile(rb"[^\s,;:=|/]*")

Span = tuple[int, int]
_Spelling = Callable[[int, int], Iterable[bytes]]
"""Takes a number, and the bytes that it has in the server."""

_GUESS, _OTHER = "guess", "other"
_MAX_WAITING = 128
# A guess that rests on fewer bytes must not keep all probes waiting.
_SURE_BYTES, _PROBE_ANYWAY = 3, 0.25
_MAX_REMEMBERED = 50_000
_MAX_PROBED_BYTES = 2048
_PLAIN_SHARE, _OWN_STEP_SHARE, _LETTERS_SHARE = 0.15, 0.7, 0.25
_BARE_WORD, _BARE_SHARE = re.compile(rb"\w+"), 0.3  # leaves quotes and brackets intact
_BINARY_COLOR_BYTES = 8
_VALUE_SHARE = 0.75
_KEY, _KEY_BYTES = re.compile(rb"[A-Za-z_]+"), 12
_WORD_LENGTHS = range(2, 33)
_NAME = re.compile(rb"[A-Za-z_]{1,16}|.?", re.S)

_Kind = tuple[bytes, int, bytes]
"""What makes guesses alike: the request's name, roughly where in it, and the replacement."""


class Guess(NamedTuple):
    start: int
    end: int
    replacement: bytes
    evidence: int
    """How many bytes matched. One byte often does by chance."""
    is_token: bool = False
    """The replacement is worth trying elsewhere too."""


def guesses(
    request: bytes,
    comparisons: Iterable[Comparison],
    color: Span | None = None,
    values: Sequence[Value] = (),
) -> set[Guess]:
    """If part of the request was colorized with random bytes, only the guesses at that part.

    `values` are those of the request's payloads.
    """
    finder, found = _Finder(request, color, values), set[Guess]()
    for kind, first, second in comparisons:
        if first == second:
            continue
        if kind == Operands.BYTES:
            if finder.may_hold(first):
                found.update(finder.for_bytes(first, second))
            if finder.may_hold(second):
                found.update(finder.for_bytes(second, first))
        elif kind == Operands.SEARCH:
            found.update(finder.for_search(first, second))
        else:
            found.update(finder.for_number(first, second, kind == Operands.CONSTANT))
            if kind == Operands.NUMBERS:
                found.update(finder.for_number(second, first, False))
    return {each for each in found if request[each.start : each.end] != each.replacement}


def _lengths_wanted(length: int, comparisons: Iterable[Comparison]) -> set[int]:
    """Rust and Go compare two strings' lengths first, and their bytes only if those are equal."""
    seen = length.to_bytes(8, "little")
    return {
        int.from_bytes(second if first == seen else first, "little")
        for kind, first, second in comparisons
        if kind in (Operands.NUMBERS, Operands.CONSTANT) and seen in (first, second)
    }.intersection(_WORD_LENGTHS)


class _Finder:
    def __init__(self, request: bytes, color: Span | None, values: Sequence[Value]) -> None:
        self._request = request
        self._values = values
        self._folded = request.lower()  # servers change the case before they compare
        self._start, self._end = color or (0, len(request))
        self._color = self._folded[self._start : self._end] if color else None

    def may_hold(self, seen: bytes) -> bool:
        """A quick test, as few of a server's many comparisons are of the request."""
        seen = seen.lower()
        return seen in self._folded or bool(self._color and seen.startswith(self._color))

    def _places(self, seen: bytes) -> Iterator[Span]:
        """Where those bytes are in the request. With colorization, only where they overlap it."""
        seen = seen.lower()
        position = max(0, self._start - len(seen) + 1)
        for _ in range(_MAX_PLACES if seen else 0):
            position = self._folded.find(seen, position, self._end + len(seen) - 1)
            if position < 0:
                return
            yield position, position + len(seen)
            position += len(seen)

    def for_bytes(self, seen: bytes, wanted: bytes) -> Iterator[Guess]:
        places = list(self._places(seen))
        if self._color and not places and seen.lower().startswith(self._color):
            places = [(self._start, self._end)]  # the rest is whatever lay in the server's buffer
        for start, end in places:
            is_token = end - start > 2 and len(wanted) > 1
            yield Guess(start, end, wanted, end - start, is_token)
            # A comparison of so many bytes may have run past the word's end, or stopped short.
            word = _WORD_REST.match(self._request, start)
            if word and start < word.end() != end:
                yield Guess(start, word.end(), wanted, end - start)

    def for_search(self, searched: bytes, sought: bytes) -> Iterator[Guess]:
        if not sought or sought in searched:
            return
        places = list(self._places(searched))
        if self._color:
            places = [(self._start, self._end)] if self._color in searched.lower() else places
        for start, end in places:
            word = _WORD_REST.match(self._request, start, end)
            word_end = word.end() if word else end
            for position in {start, (start + word_end) // 2, word_end}:
                yield Guess(position, position, sought, min(2, end - start), len(sought) > 1)
            yield Guess(start, word_end, sought, min(2, end - start), len(sought) > 1)

    def for_number(self, seen: bytes, wanted: bytes, is_constant: bool) -> Iterator[Guess]:
        value, size = int.from_bytes(seen, "little"), len(seen)
        places = self._numbers.get(value, [])
        if seen.endswith(b"\xff"):
            places = places + self._numbers.get(value - 256**size, [])
        for start, end, spell in places:
            number = int.from_bytes(wanted, "little")
            for text in spell(number, size):
                yield Guess(start, end, text, end - start, is_constant and number > 0xFF)
            if is_constant and spell in (_in_decimal, _in_varint) and end - start > 1:
                # A check may lack its lower bound.
                yield Guess(start, end, [*spell(255, 1)][-1], end - start)
            # The comparison may have been for less or greater.
            for near in (number - 1, number + 1) if end - start > 1 else ():
                for text in spell(near % 256**size, size):
                    yield Guess(start, end, text, 1)

    @cached_property
    def _numbers(self) -> dict[int, list[tuple[int, int, _Spelling]]]:
        """Each number that a server could read from the request, with its first few places."""
        numbers: dict[int, list[tuple[int, int, _Spelling]]] = defaultdict(list)
        for value, start, end, spelling in self._readings():
            if len(numbers[value]) < _MAX_PLACES:
                numbers[value].append((start, end, spelling))
        return numbers

    def _readings(self) -> Iterator[tuple[int, int, int, _Spelling]]:
        request = self._request
        for start, end, holds in self._values:
            if holds is Holds.VARINT and self._start <= start < self._end:
                yield from_varint(request[start:end]), start, end, _in_varint
        for match in _DECIMAL.finditer(request, self._start, self._end):
            yield int(match[0]), *match.span(), _in_decimal
        for match in _HEX.finditer(request, self._start, self._end):
            yield int(match[0], 16), *match.span(), partial(_in_hex, match[0])
        last = min(self._end, self._start + _MAX_INDEXED_BYTES)
        for width in reversed(_WIDTHS):
            for order in _ORDERS[: 1 + (width > 1)]:
                spelling = partial(_in_binary, width, order)
                for start in range(self._start, last - width + 1):
                    field = request[start : start + width]
                    values = {int.from_bytes(field, order, signed=True)}
                    values |= {int.from_bytes(e, order) for e in (field, field.swapcase())}
                    for value in values:
                        yield value, start, start + width, spelling


def _in_decimal(number: int, size: int) -> Iterator[bytes]:
    yield b"%d" % number
    if 2 * number >= 256**size:
        yield b"%d" % (number - 256**size)


def _in_varint(number: int, size: int) -> Iterator[bytes]:
    return (varint(int(digits)) for digits in _in_decimal(number, size))


def _in_hex(model: bytes, number: int, size: int) -> Iterator[bytes]:
    yield (b"%0*X" if model.isupper() else b"%0*x") % (len(model), number)


def _in_binary(width: int, order: Literal["little", "big"], number: int, size: int) -> list[bytes]:
    fits = number < 256**width or number >= 256**size - 256**width // 2
    return [(number % 256**width).to_bytes(width, order)] if fits else []


class _Waiting(NamedTuple):
    promise: float
    probe: Case
    guess: Guess
    kind: _Kind


class ComparingMutator:
    """Gives a share of another mutator's turns to probes, and to the guesses that they lead to.

    A probe is a case whose comparisons are logged. Most have a word or a few bytes of one request
    replaced by random ones, which REDQUEEN calls colorization. An operand that holds those bytes
    can have come from nowhere else.
    """

    def __init__(
        self, other: Mutator, protocol: Protocol, tokens: Tokens, payloads: Payloads
    ) -> None:
        self.last_mutation = ""
        self._other = other
        self._protocol = protocol
        self._tokens = tokens
        self._payloads = payloads
        self._time_shares = TimeShares({_GUESS: 1, _OTHER: 4})
        self._choice: Choice | None = None
        self._colored_spans: dict[Case, Span | None] = {}
        self._waiting: list[_Waiting] = []
        """The most promising last."""
        self._resized: list[tuple[Case, Span, int, _Kind]] = []
        """Probes to run again, each with another length for its random bytes."""
        self._tries: Counter[_Kind] = Counter()
        self._matched_once: dict[bytes, bytes] = {}

    def add(self, seed: Seed) -> None:
        self._other.add(seed)

    def credit(self, choice: Choice, mutation: str, gain: float, cost: float) -> None:
        self._time_shares.credit(_GUESS if mutation in (_GUESS, PROBE) else _OTHER, gain, cost)

    def mutate(self, choice: Choice, rng: Random) -> Case:
        if choice is not self._choice:
            self._choice, self._waiting, self._colored_spans = choice, [], {}
            self._resized = []
        if self._time_shares.draw(rng) == _GUESS:
            has_guess = bool(self._waiting) and (
                self._waiting[-1].promise >= _SURE_BYTES or rng.random() > _PROBE_ANYWAY
            )
            self.last_mutation = _GUESS if has_guess else PROBE
            if case := self._guess(choice) if has_guess else self._probe(choice, rng):
                return case
        case = self._other.mutate(choice, rng)
        self.last_mutation = self._other.last_mutation
        return case

    def _guess(self, choice: Choice) -> Case | None:
        _, probe, guess, kind = self._waiting.pop()
        if guess.is_token:
            # Optimised code may store the result without a branch. Only later requests show it.
            probe += choice.seed.case[len(probe) :]
        self._tries[kind] += 1
        return self._replaced(probe, choice.start, guess.start, guess.end, guess.replacement)

    def _probe(self, choice: Choice, rng: Random) -> Case | None:
        case, index = choice.seed.case, choice.start
        if self._resized:
            case, (start, end), length, kind = self._resized.pop()
            self._tries[kind] += 1
            return self._colored(case, index, start, end, b"", _letters(length, rng))
        # A round's first probe is its whole case: a later request may compare what this gave.
        is_first = not self._colored_spans
        if index == len(case) or (not is_first and rng.random() > _OWN_STEP_SHARE):
            case = self._other.mutate(choice, rng)
        if index >= len(case) or type(case[index]) not in WITH_MESSAGE:
            return None
        if not is_first:
            case = case[:index] + request_at(case, index)
        request = case[index].message.with_defaults()
        if len(request) > _MAX_PROBED_BYTES:
            return None
        if reading := self._protocol.read_back(request):
            case += (Send(self._protocol.mark(reading), case[index].connection),)
        if is_first or rng.random() < _PLAIN_SHARE:
            self._colored_spans[case] = None
            return case
        if (values := self._values_in(case[index].message)) and rng.random() < _VALUE_SHARE:
            start, end, holds = one_of(values, rng)
            return self._colored(case, index, start, end, b"", _color_for(holds, rng))
        return self._colored(case, index, *self._colorize(request, rng))

    def _values_in(self, message: Message) -> list[Value]:
        return [value for each in self._payloads.of(message) for value in each.values()]

    def _replaced(self, case: Case, index: int, start: int, end: int, text: bytes) -> Case | None:
        """Within a payload's value, text is escaped, and the payload's own lengths follow it."""
        step = case[index]
        message = with_text(self._payloads.of(step.message), start, end, text)
        if not (message := message or _with_bytes(step.message, start, end, text)):
            return None
        return *case[:index], step.with_message(message), *case[index + 1 :]

    def _colored(
        self, case: Case, index: int, start: int, end: int, gap: bytes, color: bytes
    ) -> Case | None:
        if probe := self._replaced(case, index, start, end, gap + color):
            request, start = probe[index].message.with_defaults(), start + len(gap)
            if not request.startswith(color, start):  # a length before it has changed its width
                start = request.rfind(color)
            self._colored_spans[probe] = (start, start + len(color)) if start >= 0 else None
        return probe

    def _colorize(self, request: bytes, rng: Random) -> tuple[int, int, bytes, bytes]:
        """The start and end of what to replace, a separator, and the random bytes."""
        last = len(request) - self._protocol.margins(request)[1]
        if not self._protocol.is_text and last == len(request):
            start = below(rng, last)
            end = min(last, start + 1 + below(rng, _BINARY_COLOR_BYTES))
            return start, end, b"", rng.randbytes(max(1, end - start))
        color = _color_for(Holds.TEXT, rng)
        word = _BARE_WORD if rng.random() < _BARE_SHARE else WORD
        words = [match.span() for match in word.finditer(request, 0, last)]
        number = below(rng, len(words) + 1)
        return (*words[number], b"", color) if number < len(words) else (last, last, b" ", color)

    def study(
        self, choice: Choice, probe: Case, comparisons: Sequence[Comparison], rng: Random
    ) -> None:
        message = probe[choice.start].message
        request, values = message.with_defaults(), self._values_in(message)
        if len(self._tries) + len(self._matched_once) > _MAX_REMEMBERED:
            self._tries.clear()
            self._matched_once.clear()
        waiting = self._waiting
        kinds = {each.kind for each in waiting}
        span = self._colored_spans.get(probe)
        is_word = self._protocol.is_text or any(
            span == e[:2] and e.holds is Holds.TEXT for e in values
        )
        if span and is_word and not self._resized:
            for length in sorted(_lengths_wanted(span[1] - span[0], comparisons)):
                kind = self._kind_of(Guess(*span, bytes(length), 0), request, values)
                if not self._tries[kind]:
                    self._resized.append((probe, span, length, kind))
        for guess in sorted(guesses(request, comparisons, span, values)):
            if guess.is_token:
                self._note_token(guess.replacement, request[guess.start : guess.end])
            kind = self._kind_of(guess, request, values)
            # Repeat a kind of guess now and then, because it may do more in another state.
            tries = self._tries[kind]
            if kind not in kinds and (not tries or rng.random() * (2 * tries) ** 2 < 1):
                promise = min(guess.evidence, _SURE_BYTES) + rng.random() - tries
                waiting.append(_Waiting(promise, probe, guess, kind))
        waiting.sort(key=lambda each: each.promise)
        del waiting[:-_MAX_WAITING]

    def _kind_of(self, guess: Guess, request: bytes, values: Sequence[Value]) -> _Kind:
        for number, (start, end, _) in enumerate(values, 1):
            if start <= guess.start < end:  # its key says more than the request's name does
                key = _KEY.findall(request, max(0, start - _KEY_BYTES), start)[-1:]
                return b"".join(key), -number, guess.replacement
        name = _NAME.findall(request[: min(16, guess.start)])[0].lower()
        place = request.count(b" ", 0, guess.start) if self._protocol.is_text else guess.start
        return name, place, guess.replacement

    def _note_token(self, token: bytes, matched: bytes) -> None:
        """Keep a token once two different inputs were compared with it: it is then a constant."""
        if self._matched_once.setdefault(token, matched) != matched:
            self._tokens.add(token)

    def save(self) -> bytes:
        return json.dumps([token.hex() for token in self._tokens]).encode()

    def restore(self, data: bytes) -> None:
        for token in list(map(bytes.fromhex, json.loads(data))):
            self._tokens.add(token)


def _color_for(holds: Holds, rng: Random) -> bytes:
    length = 4 + below(rng, 5)
    if holds is Holds.TEXT and rng.random() < _LETTERS_SHARE:
        return _letters(length, rng)
    # Digits are a word, a decimal and a hex number all at once.
    number = rng.randrange(10 ** (length - 1), 10**length)
    return varint(number) if holds is Holds.VARINT else b"%d" % number


def _letters(length: int, rng: Random) -> bytes:
    return bytes(rng.choices(ascii_lowercase.encode(), k=length))


def _with_bytes(message: Message, start: int, end: int, replacement: bytes) -> Message | None:
    """The message with those bytes replaced. None unless they lie in one literal."""
    segments, offset = list(message.segments) or [b""], 0
    for position, part in enumerate(resolve(segments, {})):
        if type(segments[position]) is bytes and offset <= start and end <= offset + len(part):
            segments[position] = part[: start - offset] + replacement + part[end - offset :]
            return Message.of(*segments)
        offset += len(part)
    return None
