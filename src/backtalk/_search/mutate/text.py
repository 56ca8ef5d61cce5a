"""Small edits to text, which leave most of what it means."""

from collections.abc import Callable, Sequence
from random import Random
from string import ascii_letters, digits, punctuation

from backtalk._search.mutate.havoc import MAX_BYTES, WORD, below, pick_span, replace_number

_CHARACTERS = (ascii_letters + digits + 2 * punctuation).encode()
_SEPARATORS = b"    ///,,;;:=."
_BRACKETS = b"()", b"[]", b"{}", b"<>", b'""', b"''"
_ANOTHER_EDIT = 0.3


class WordEdits:
    def __init__(self, tokens: Callable[[Random], bytes]) -> None:
        self._token = tokens
        self._edits: Sequence[Callable[[bytearray, Random], None]] = (
            *(_set_character, _set_character, _insert_character, _insert_character),
            *(self._replace_word, self._replace_word, self._attach_token, self._attach_token),
            *(self._add_word, self._add_word, _repeat_word, _drop_word, _enclose, replace_number),
        )

    def mutate(self, data: bytes, rng: Random) -> bytes:
        buffer = bytearray(data)
        while True:
            self._edits[below(rng, len(self._edits))](buffer, rng)
            if rng.random() >= _ANOTHER_EDIT:
                return bytes(buffer[:MAX_BYTES])

    def _replace_word(self, data: bytearray, rng: Random) -> None:
        start, end = pick_span(WORD, data, rng)
        data[start:end] = self._token(rng)

    def _attach_token(self, data: bytearray, rng: Random) -> None:
        position = pick_span(WORD, data, rng)[below(rng, 2)]
        data[position:position] = self._token(rng)

    def _add_word(self, data: bytearray, rng: Random) -> None:
        _put_beside(data, pick_span(WORD, data, rng), self._token(rng), rng)


def _one_of(characters: bytes, rng: Random) -> bytes:
    position = below(rng, len(characters))
    return characters[position : position + 1]


def _put_beside(data: bytearray, span: tuple[int, int], word: bytes, rng: Random) -> None:
    (start, end), separator = span, _one_of(_SEPARATORS, rng)
    if rng.random() < 0.5:
        data[start:start] = word + separator
    else:
        data[end:end] = separator + word


def _set_character(data: bytearray, rng: Random) -> None:
    position = below(rng, len(data))
    data[position : position + 1] = _one_of(_CHARACTERS, rng)


def _insert_character(data: bytearray, rng: Random) -> None:
    position = below(rng, len(data) + 1)
    data[position:position] = _one_of(_CHARACTERS, rng)


def _repeat_word(data: bytearray, rng: Random) -> None:
    start, end = pick_span(WORD, data, rng)
    _put_beside(data, (start, end), bytes(data[start:end]), rng)


def _drop_word(data: bytearray, rng: Random) -> None:
    start, end = pick_span(WORD, data, rng)
    del data[start : end + below(rng, 2)]


def _enclose(data: bytearray, rng: Random) -> None:
    start, end = pick_span(WORD, data, rng)
    brackets = _BRACKETS[below(rng, len(_BRACKETS))]
    data[start:end] = brackets[:1] + data[start:end] + brackets[1:]
