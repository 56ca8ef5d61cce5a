"""Helpers for protocols made of lines of text."""

import re
from collections.abc import Container
from functools import lru_cache
from typing import TypeVar

CRLF = b"\r\n"
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_VERB = re.compile(rb"[A-Za-z_][A-Za-z0-9_-]{0,23}(?=[ \t\r\n]|\Z)")
_VERB_WINDOW = 25
OTHER_LABEL = "(other)"
_MAX_REMEMBERED = 32
_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


def is_text(raw: bytes) -> bool:
    """Whether an editor may have written this. Other bytes, such as a fuzzer's, are kept exact."""
    return not _CONTROL_BYTE.search(raw)


def verb_of(request: bytes) -> str:
    return _verb_of(request[:_VERB_WINDOW].partition(b" ")[0])


@lru_cache(maxsize=256)
def _verb_of(word: bytes) -> str:
    match = _VERB.match(word)
    return match[0].decode().upper() if match else OTHER_LABEL


def verb_length(request: bytes) -> int:
    """The length of the first word, with the space after it."""
    match = _VERB.match(request)
    return match.end() + request.startswith(b" ", match.end()) if match else 0


def line_end_length(request: bytes) -> int:
    return 2 if request.endswith(CRLF) else int(request.endswith(b"\n"))


def terminated(*lines: str) -> tuple[bytes, ...]:
    return tuple(line.encode() + CRLF for line in lines)


def known_verb(request: bytes, verbs: Container[str]) -> str:
    verb = verb_of(request)
    return verb if verb in verbs else OTHER_LABEL


def remember(recent: dict[_Key, _Value], key: _Key, value: _Value) -> None:
    """Store a value, and forget the oldest once there are many."""
    recent[key] = value
    if len(recent) > _MAX_REMEMBERED:
        del recent[next(iter(recent))]
