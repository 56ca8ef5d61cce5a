"""Fields whose value is computed when the message is sent, such as lengths and checksums."""

import hashlib
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from backtalk._model.case import Echo, Form, Length, Reference
from backtalk._model.errors import SetupError
from backtalk._protocols.describe.builders import FormName, Text, number_of
from backtalk._protocols.describe.fields import (
    Callback,
    Context,
    Field,
    HeadClass,
    Number,
    Rule,
    as_bytes,
    unknown,
)

Digest = Callable[[bytes], bytes]

_LEADING_FLAGS = re.compile(rb"(?:\(\?[a-zA-Z]+\))*")


@cache
def _crc_table(polynomial: int) -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [each >> 1 ^ polynomial * (each & 1) for each in table]
    return table


def reflected_crc(polynomial: int, crc: int, data: bytes) -> int:
    table = _crc_table(polynomial)
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ crc >> 8
    return crc


def _internet(data: bytes) -> bytes:
    """RFC 1071. As 65536 is 1 modulo 65535, the remainder is the sum with its carries."""
    number = int.from_bytes(data + bytes(len(data) % 2))
    return (0xFFFF - (number % 0xFFFF or (0xFFFF if number else 0))).to_bytes(2)


def _hash(name: str, data: bytes) -> bytes:
    return hashlib.new(name, data, usedforsecurity=False).digest()


NUMERIC: dict[str, Digest] = {
    "crc32": lambda data: zlib.crc32(data).to_bytes(4),
    "crc32c": lambda data: (reflected_crc(0x82F63B78, 0xFFFFFFFF, data) ^ 0xFFFFFFFF).to_bytes(4),
    "crc16": lambda data: reflected_crc(0xA001, 0, data).to_bytes(2),
    "adler32": lambda data: zlib.adler32(data).to_bytes(4),
    "ipv4": _internet,
    "sum8": lambda data: bytes([sum(data) & 0xFF]),
}
_HASHES: dict[str, Digest] = {
    name: partial(_hash, name) for name in ("md5", "sha1", "sha256", "sha512")
}


def digest_named(name: str) -> Digest:
    known = {**NUMERIC, **_HASHES}
    if name.lower() not in known:
        raise unknown("algorithm", name, known)
    return known[name.lower()]


def length(
    of: str,
    *,
    name: str = "",
    bits: int = 32,
    form: FormName = "big",
    digits: int = 1,
    offset: int = 0,
    inclusive: bool = False,
    math: Callable[[int], int] | None = None,
    fuzzable: bool = True,
) -> Field:
    """The size of a field or block, plus `offset`, plus its own size if `inclusive`."""
    number = number_of(bits, form, digits=digits)
    plus = offset + inclusive * -(-bits // 8)
    source: Rule | Length = Length(of, number.form, number.size or digits, plus)
    if math:
        source = _measuring(of, lambda context: number.encode(math(context.size(of) + plus)))
    return Field(
        name=name,
        default=number.encode(0),
        number=number,
        size=number.size,
        head=HeadClass.LENGTH,
        source=source,
        fuzzable=fuzzable,
    )


def checksum(
    of: str,
    algorithm: str | Digest = "crc32",
    *,
    name: str = "",
    form: FormName = "big",
    size: int | None = None,
    fuzzable: bool = True,
) -> Field:
    """A checksum of a field or block, in which it counts itself as zeros. `size` truncates it."""
    digest = digest_named(algorithm) if isinstance(algorithm, str) else algorithm
    written = number_of(8, form).form

    def encode(data: bytes) -> bytes:
        raw = digest(data)
        if written in (Form.BIG, Form.LITTLE):
            return raw[:: 1 if written is Form.BIG else -1][:size]
        digits = 2 * len(raw) if written is Form.HEX else 0
        return Number(form=written, digits=digits).encode(int.from_bytes(raw))[:size]

    width = size or (None if written is Form.DECIMAL else len(encode(b"")))
    rule = Rule(lambda context: encode(context.field(of)), (of,), covers_itself=True)
    return Field(name=name, size=width, source=rule, fuzzable=fuzzable)


def mirror(of: str, *, name: str = "", fuzzable: bool = True) -> Field:
    """A copy of another field of this message."""
    return in_dep(Field(name=name, fuzzable=fuzzable), "copy", of)


def repeat(
    of: str,
    *,
    name: str = "",
    times: int | Callable[[Context], int] = 0,
    bounds: tuple[int, int] = (0, 25),
    fuzzable: bool = True,
) -> Field:
    """Further copies of a block: `times` of them, and a number within `bounds` when mutated."""

    def copies(context: Context) -> bytes:
        count = times if isinstance(times, int) else times(context)
        return context.field(of) * min(count, max(bounds[1], 1 << 12))

    rule = Rule(copies, (of,), repeats=of)
    return Field(name=name, bounds=bounds, source=rule, fuzzable=fuzzable)


def computed(
    function: Callback,
    default: Text = "",
    *,
    name: str = "",
    reads: tuple[str, ...] = (),
    size: int | None = None,
    fuzzable: bool = True,
) -> Field:
    """What `function` returns. `reads` names the fields of this message that it asks for."""
    rule = Rule(function, reads, covers_itself=size is not None)
    return Field(name=name, default=as_bytes(default), size=size, source=rule, fuzzable=fuzzable)


def variable(field: Field, key: str) -> Field:
    """The field, with the value that a callback has put in `context.variables[key]`."""

    def value(context: Context) -> bytes | None:
        held = context.variables.get(key)
        if isinstance(held, int):
            return _number_in(field).encode(held)
        return None if held is None else field.fit(as_bytes(held, field.encoding))

    return replace(field, source=Rule(value))


def supplied(key: str, default: Text = "", *, name: str = "", fuzzable: bool = True) -> Field:
    """A value that the protocol's own client keeps, such as RTSP's "session"."""
    data = as_bytes(default)
    return Field(name=name, default=data, source=Reference(key, data), fuzzable=fuzzable)


def in_dep(field: Field, type: str, of: str) -> Field:
    """The field, as the length, count, checksum:ALGORITHM or copy of another in its message."""
    kind, algorithm = _dependency(type, "length", "count", "checksum:", "copy")
    number = _number_in(field)
    if kind == "copy":
        return replace(field, size=None, source=Rule(lambda context: context.field(of), (of,)))
    if kind == "checksum":
        encode = _digest_in(field, algorithm)
        rule = Rule(lambda context: encode(context.field(of)), (of,), covers_itself=True)
        size = None if field.number and not number.size else len(encode(b""))
        return replace(field, size=size, source=rule)
    source: Rule | Length = Length(of, number.form, number.size or number.digits)
    if kind == "count":
        source = _measuring(of, lambda context: number.encode(context.count(of)))
    return replace(field, number=number, size=number.size, head=HeadClass.LENGTH, source=source)


def out_dep(field: Field, type: str, request: str, of: str) -> Field:
    """The field, as the copy, increment, length or hash:ALGORITHM of an earlier message's."""
    kind, algorithm = _dependency(type, "copy", "increment", "length", "hash:")
    digest = _digest_in(field, algorithm) if kind == "hash" else bytes

    def value(context: Context) -> bytes | None:
        if (data := context.sent(request, of)) is None:
            return None
        if kind == "length":
            return _number_in(field).encode(len(data))
        return _incremented(field, data) if kind == "increment" else digest(data)

    return replace(field, size=None, source=Rule(value, earlier=((request, of),)))


def res_dep(field: Field, type: str, res_type: str, selector: Text | tuple[int, int]) -> Field:
    """The field, as the copy or increment of a part of the latest reply that has one.

    That is the first group of a "regex", the value of a "header", or "bytes" (start, end).
    """
    kind, _ = _dependency(type, "copy", "increment")
    echo = Echo(_pattern(res_type, selector), field.default)
    if kind == "copy":
        return replace(field, source=echo)
    probe = replace(echo, default=b"")

    def value(context: Context) -> bytes | None:
        return _incremented(field, found) if (found := probe.find(context.replies)) else None

    return replace(field, source=Rule(value))


def _measuring(of: str, compute: Callback) -> Rule:
    return Rule(compute, (of,), only_sizes=True, covers_itself=True)


def _dependency(type: str, *known: str) -> tuple[str, str]:
    kind, colon, algorithm = (part.strip() for part in type.lower().partition(":"))
    if kind + colon not in known:
        examples = [f"{each}crc32" if each.endswith(":") else each for each in known]
        raise unknown("such type of dependency", type, examples)
    return kind, algorithm


def _number_in(field: Field) -> Number:
    """How a field writes numbers. For a string, its default shows the format."""
    if field.number:
        return field.number
    text = field.default.rstrip(field.padding)
    if text.isdigit() or not field.default:
        digits = len(text) if text.startswith(b"0") else 1
        return Number(form=Form.DECIMAL, digits=field.size or digits)
    return Number(8 * len(field.default))


def _digest_in(field: Field, algorithm: str) -> Digest:
    digest, number = digest_named(algorithm), field.number
    if number and algorithm in NUMERIC:
        return lambda data: number.encode(int.from_bytes(digest(data)))
    if re.fullmatch(rb"[0-9a-fA-F]{%d}" % (2 * len(digest(b""))), field.default):
        case = bytes.upper if field.default.isupper() else bytes.lower
        return lambda data: case(digest(data).hex().encode())
    return lambda data: digest(data)[: field.size]


def _incremented(field: Field, data: bytes) -> bytes | None:
    number = _number_in(field)
    with suppress(ValueError):
        return number.encode(number.decode(data) + 1)
    return None


def _pattern(res_type: str, selector: Text | tuple[int, int]) -> bytes:
    text = as_bytes(selector if isinstance(selector, Text) else ":".join(map(str, selector)))
    if res_type.lower() == "header":
        return rb"(?im)^%b:[ \t]*([^\r\n;]*)" % re.escape(text.rstrip(b": "))
    if res_type.lower() == "bytes":
        span = re.fullmatch(rb"(\d{1,5}) *: *(\d{1,5})", text)
        if not span or int(span[1]) >= int(span[2]):
            raise SetupError(f"{selector!r} is not a range of bytes.", "Write it as (4, 8).")
        return rb"\A.{%d}(.{%d})" % (int(span[1]), int(span[2]) - int(span[1]))
    if res_type.lower() != "regex":
        raise unknown("way to select from a reply", res_type, ("regex", "header", "bytes"))
    try:
        if re.compile(text).groups:
            return text
    except re.error as error:
        raise SetupError(f"{selector!r} is not a regex: {error}.", "Correct it.") from None
    rest = _LEADING_FLAGS.sub(b"", text, count=1)
    return b"%b(%b)" % (text.removesuffix(rest), rest)
