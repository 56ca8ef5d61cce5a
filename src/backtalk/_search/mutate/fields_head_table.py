"""SPFuzz's table of values for head fields: zero, null, and two choices for each class."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from random import Random
from string import ascii_uppercase

from backtalk._model.case_segments import Form
from backtalk._protocols.describe.fields import Field, HeadClass, Number
from backtalk._search.mutate.havoc import below

_DECIMAL = Number(form=Form.DECIMAL)
_DIGITS = re.compile(rb"\d{1,30}")
_SPECIAL_TEXTS = (b"\0", b"\xff", b"\x7f", b"\x80", b" ", b"\r\n", b"-1", b"%s%n")
_OVERLONG_SIZES = (64, 128, 256, 512, 1024, 2048, 4096, 8192)


class HeadTable:
    def __init__(self, commands: Sequence[bytes]) -> None:
        self._commands = commands
        self._rows: dict[HeadClass, Sequence[Callable[[Field, Random], bytes]]] = {
            HeadClass.LENGTH: (_random_number, _large_number),
            HeadClass.MARKER: (_random_value, special_value),
            HeadClass.VERSION: (_inside_range, _outside_range),
            HeadClass.COMMAND: (self._inside_set, self._outside_set),
        }

    def value(self, field: Field, rng: Random) -> bytes:
        row = (_zero, _null, *self._rows[field.head or HeadClass.MARKER])
        row += () if field.number else (_overlong,)
        return row[below(rng, len(row))](field, rng)

    def _inside_set(self, field: Field, rng: Random) -> bytes:
        return rng.choice(field.choices or self._commands or [field.default])

    def _outside_set(self, field: Field, rng: Random) -> bytes:
        size = max(1, len(field.default))
        value = _random_value(field, rng)
        if field.default.isalpha():
            value = "".join(rng.choices(ascii_uppercase, k=size)).encode()
        while value in field.choices or value in self._commands:
            value += b"X"
        return value


def _number_of(field: Field) -> Number:
    """A string shows by its default whether a number in it is text."""
    is_text = field.default.isascii() and field.default.decode().isprintable()
    is_binary = not is_text or (field.size and not field.default)
    return field.number or (Number(8 * _width(field)) if is_binary else _DECIMAL)


def _width(field: Field) -> int:
    return field.size or len(field.default) or 1


def _zero(field: Field, rng: Random) -> bytes:
    return _number_of(field).encode(0)


def _null(field: Field, rng: Random) -> bytes:
    return b""


def _overlong(field: Field, rng: Random) -> bytes:
    size = rng.choice(_OVERLONG_SIZES) + below(rng, 3)
    return field.default + (field.default[-1:].strip() or b"A") * size


def _random_number(field: Field, rng: Random) -> bytes:
    """Each magnitude is as likely as any other."""
    number = _number_of(field)
    return number.encode(rng.getrandbits(1 + below(rng, number.bits)))


def _large_number(field: Field, rng: Random) -> bytes:
    number = _number_of(field)
    bits = number.bits if number.size else rng.choice((16, 32, 64))
    half = 1 << bits - 1
    beyond = () if number.size else (2 * half,)
    return number.encode(rng.choice((half - 1, half, 2 * half - 2, 2 * half - 1, *beyond)))


def _random_value(field: Field, rng: Random) -> bytes:
    if field.draw:
        return field.draw(rng)
    if field.number:
        return field.number.encode(rng.getrandbits(field.number.bits))
    return rng.randbytes(_width(field))


def special_value(field: Field, rng: Random) -> bytes:
    """One of the field's own choices, or a boundary."""
    if field.choices and rng.random() < 0.7:
        return rng.choice(field.choices)
    if not field.number:
        return rng.choice(_SPECIAL_TEXTS) * (field.size or 1)
    power = 1 << rng.choice((0, 7, 8, 15, 16, 31, 32, 63, 64, field.number.bits - 1))
    return field.number.encode(rng.choice((power - 1, power, -power)))


def _valid_range(field: Field) -> tuple[int, int]:
    """Without one given, all versions up to the described one."""
    if field.bounds:
        return field.bounds
    with suppress(ValueError):
        numbers = _DIGITS.findall(field.default)
        is_binary = field.number or not numbers
        return 0, max(0, _number_of(field).decode(field.default) if is_binary else int(numbers[-1]))
    return 0, 0


def _as_version(field: Field, value: int) -> bytes:
    """In the likes of HTTP/1.1, the last number is the version."""
    numbers = [] if field.number else list(_DIGITS.finditer(field.default))
    if not numbers:
        return _number_of(field).encode(value)
    start, end = numbers[-1].span()
    return b"%b%d%b" % (field.default[:start], value, field.default[end:])


def _inside_range(field: Field, rng: Random) -> bytes:
    if field.choices and not field.bounds:
        return rng.choice(field.choices)
    return _as_version(field, rng.randint(*_valid_range(field)))


def _outside_range(field: Field, rng: Random) -> bytes:
    low, high = _valid_range(field)
    distance = 1 + rng.getrandbits(below(rng, 8))
    return _as_version(field, high + distance if rng.random() < 0.5 else low - distance)
