"""Listing the tables in which a server looks up the words of the user's seeds.

A hash table or a search tree compares a word with only a few of its keys, so one probe shows
little. Many random words in the same place show nearly all keys, and each is then tried there.
"""

from collections.abc import Hashable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from random import Random
from string import ascii_lowercase

from backtalk._model.case import Case, Message, Send, Step
from backtalk._model.outcome import Comparison, Operands
from backtalk._model.protocol import Protocol
from backtalk._model.roles import PROBE, Choice, Seed
from backtalk._search.mutate.cmplog import ComparingMutator
from backtalk._search.mutate.havoc import WORD
from backtalk._search.mutate.material import request_at

# How many random words in a row may show no new key. A list shows all its keys to each word.
_PATIENCE, _PATIENCE_WITH_A_LIST = 16, 4
_MOST_KEYS, _MOST_WORDS = 64, 64
_RANDOM_LETTERS = 6
_KEYS_OF_ONE_TABLE = 3
_SHARE = 0.5


@dataclass
class _Table:
    """What is known of the lookup of one word."""

    keys: dict[bytes, bool] = field(default_factory=dict)
    """Whether each has been tried in the word's place."""
    answers: set[frozenset[bytes]] = field(default_factory=set)
    misses: int = 0

    @property
    def patience(self) -> int:
        return (_PATIENCE if len(self.answers) > 1 else _PATIENCE_WITH_A_LIST) - self.misses

    def note(self, word: bytes, compared_with: set[bytes]) -> None:
        if word in self.keys:
            self.keys[word] = True
            return
        keys = {key for key in compared_with if key and key.lower() != word}
        self.answers.add(frozenset(keys))
        self.misses = 0 if self._add(keys) else self.misses + 1

    def share_with(self, other: "_Table") -> None:
        """Two lookups with some keys in common are in one table, and either may miss a bucket."""
        if len(self.keys.keys() & other.keys.keys()) >= _KEYS_OF_ONE_TABLE:
            self._add(other.keys.keys())
            other._add(self.keys.keys())

    def _add(self, keys: Set[bytes]) -> bool:
        new = sorted(keys - self.keys.keys())[: _MOST_KEYS - len(self.keys)]
        self.keys |= dict.fromkeys(new, False)
        return bool(new)


class TableMutator:
    """Takes half of the turns at a step of a user's seed, until its tables are listed and tried.

    All its cases are probes. So it learns which of them have run before their round ended.
    """

    def __init__(self, other: ComparingMutator, protocol: Protocol) -> None:
        self.last_mutation = ""
        self._other = other
        self._protocol = protocol
        self._tables: dict[Hashable, dict[int, _Table]] = {}
        """By the request's name and that of the one before, and then by the word's number."""
        self._choice: Choice | None = None
        self._under_way: dict[Case, tuple[int, bytes] | None] = {}
        """The number of the word that each probe has replaced, and with what."""

    def add(self, seed: Seed) -> None:
        self._other.add(seed)

    def mutate(self, choice: Choice, rng: Random) -> Case:
        if choice is not self._choice:
            self._choice, self._under_way = choice, {}
        if choice.seed.initial and (case := self._probe(choice, rng)):
            self.last_mutation = PROBE
            return case
        case = self._other.mutate(choice, rng)
        self.last_mutation = self._other.last_mutation
        return case

    def _probe(self, choice: Choice, rng: Random) -> Case | None:
        before, request = choice.seed.case[: choice.start], choice.seed.case[choice.start :]
        if Send not in map(type, request[:1]):
            return None
        step, *upload = request_at(request, 0)
        if (tables := self._tables.get(_place_of(choice))) is None:
            if self._under_way:
                return None
            # Unchanged, it shows which of its words are looked up.
            self._under_way[case := (*before, step, *upload)] = None
            return case
        if not (
            tables and rng.random() < _SHARE and (edit := next(self._edits(tables, rng), None))
        ):
            return None
        number, word = edit
        if number >= len(words := self._words(step)):
            return None
        segments, (index, start, end, text) = list(step.message.segments), words[number]
        segments[index] = text[:start] + word + text[end:]
        self._under_way[case := (*before, step.with_message(Message.of(*segments)), *upload)] = edit
        return case

    def _edits(self, tables: dict[int, _Table], rng: Random) -> Iterator[tuple[int, bytes]]:
        made = [each for each in self._under_way.values() if each]
        for number, table in tables.items():
            for key, is_tried in table.keys.items():
                if not is_tried and (number, key) not in made:
                    yield number, key
        for number, table in tables.items():
            if sum(each == number for each, _ in made) < table.patience:
                yield number, bytes(rng.choices(ascii_lowercase.encode(), k=_RANDOM_LETTERS))

    def _words(self, step: Step) -> list[tuple[int, int, int, bytes]]:
        """Of each word after the request's name: its segment, its start and end, and that text."""
        name_length = self._protocol.margins(step.message.with_defaults())[0]
        return [
            (index, *word.span(), segment)
            for index, segment in enumerate(step.message.segments)
            if type(segment) is bytes
            for word in WORD.finditer(segment, 0 if index else name_length)
        ][:_MOST_WORDS]

    def study(
        self, choice: Choice, probe: Case, comparisons: Sequence[Comparison], rng: Random
    ) -> None:
        if probe not in self._under_way:
            self._other.study(choice, probe, comparisons, rng)
            return
        met: dict[bytes, set[bytes]] = {}
        for kind, first, second in comparisons:
            if kind == Operands.BYTES:  # servers change the case before they compare
                met.setdefault(first.lower(), set()).add(second)
                met.setdefault(second.lower(), set()).add(first)
        if edit := self._under_way.pop(probe):
            number, word = edit
            table = self._tables[_place_of(choice)][number]
            table.note(word, met.get(word.lower(), set()))
            for tables in () if table.misses else self._tables.values():
                for other in tables.values():
                    table.share_with(other)
            return
        words = [text[start:end] for _, start, end, text in self._words(probe[choice.start])]
        self._tables[_place_of(choice)] = {
            number: _Table({word: True}) for number, word in enumerate(words) if word.lower() in met
        }


def _place_of(choice: Choice) -> Hashable:
    return tuple(choice.seed.labels[choice.start : choice.start + 2])
