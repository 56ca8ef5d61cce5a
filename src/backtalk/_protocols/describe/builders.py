"""Fields that hold a value of their own, and blocks."""

import struct
from collections.abc import Callable, Iterable
from random import Random
from typing import Literal

from backtalk._model.case import Form
from backtalk._model.errors import SetupError
from backtalk._protocols.describe.fields import (
    Block,
    Field,
    HeadClass,
    Node,
    Number,
    as_bytes,
    unknown,
)

Text = str | bytes
FormName = (
    Form | Literal["big", "little", "decimal", "hex", "ber", "varint", "hpack", "websocket", "coap"]
)
HeadName = HeadClass | Literal["length", "marker", "version", "command"]


def static(value: Text, *, name: str = "") -> Field:
    """Bytes that are not worth mutating."""
    return Field(name=name, default=as_bytes(value), fuzzable=False)


def delim(value: Text, *, name: str = "", fuzzable: bool = False) -> Field:
    """A separator. If it is fuzzable, it is dropped, repeated or exchanged for another."""
    data = as_bytes(value)
    others = (data * 2, data * 100, b" ", b"\t", b"\r\n", b"\n", b",", b";", b":", b"=", b"/")
    return Field(name=name, default=data, fuzzable=fuzzable, head=HeadClass.MARKER, choices=others)


def string(
    value: Text = "",
    *,
    name: str = "",
    size: int | None = None,
    padding: Text = b"\0",
    max_len: int | None = None,
    encoding: str = "utf-8",
    choices: Iterable[Text] = (),
    head: HeadName | None = None,
    fuzzable: bool = True,
) -> Field:
    """Any text or bytes. `size` pads and cuts, `max_len` only cuts."""
    data = as_bytes(value, encoding)
    if size is not None and len(data) > size:
        raise SetupError(
            f"{value!r} has {len(data)} bytes, and does not fit size={size}.",
            "Raise the size, or leave it out.",
        )
    fill = as_bytes(padding, encoding) or b"\0"
    return Field(
        name=name,
        default=data if size is None else (data + fill * size)[:size],
        size=size,
        padding=fill,
        max_len=max_len,
        encoding=encoding,
        choices=tuple(as_bytes(each, encoding) for each in choices),
        head=_head_class(head),
        fuzzable=fuzzable,
    )


def command(value: Text, *, name: str = "") -> Field:
    """The name of a request. All those of a description make up its set of commands."""
    return Field(name=name, default=as_bytes(value), head=HeadClass.COMMAND)


def integer(
    value: int = 0,
    *,
    name: str = "",
    bits: int = 32,
    form: FormName = "big",
    signed: bool = False,
    digits: int = 1,
    bounds: tuple[int, int] | None = None,
    choices: Iterable[int] = (),
    head: HeadName | None = None,
    fuzzable: bool = True,
) -> Field:
    """Binary forms take whole bytes. With `bounds`, it is of the class "version"."""
    number = number_of(bits, form, signed, digits)
    if number.size and not -(1 << bits - 1) <= value < 1 << bits:
        raise SetupError(f"{value} does not fit in {bits} bits.", "Use a wider field.")
    if bounds and bounds[0] > bounds[1]:
        raise SetupError(f"The range {bounds} is empty.", "Write the lower bound first.")
    return Field(
        name=name,
        default=number.encode(value),
        number=number,
        size=number.size,
        bounds=bounds,
        choices=tuple(map(number.encode, choices)),
        head=_head_class(head) or (HeadClass.VERSION if bounds else None),
        fuzzable=fuzzable,
    )


def group(
    values: Iterable[Text], *, name: str = "", default: Text | None = None, fuzzable: bool = True
) -> Field:
    """One of several values: the first, unless `default` is given."""
    choices = tuple(map(as_bytes, values))
    if not choices:
        raise SetupError("A group has no values.", "Give it at least one.")
    data = choices[0] if default is None else as_bytes(default)
    return Field(
        name=name, default=data, choices=choices, head=HeadClass.COMMAND, fuzzable=fuzzable
    )


def random_data(
    value: Text = "",
    *,
    name: str = "",
    min_length: int = 0,
    max_length: int = 1,
    step: int = 1,
    fuzzable: bool = True,
) -> Field:
    """`value`, and random bytes when it is mutated."""
    if not (0 <= min_length <= max_length and step > 0):
        raise SetupError(
            f"There are no lengths from {min_length} to {max_length} in steps of {step}.",
            "Correct min_length, max_length or step.",
        )

    def draw(rng: Random) -> bytes:
        return rng.randbytes(rng.randrange(min_length, max_length + 1, step))

    data = as_bytes(value)
    limit = max(max_length, len(data))
    return Field(name=name, default=data, draw=draw, max_len=limit, fuzzable=fuzzable)


def real(
    value: float = 0.0,
    *,
    name: str = "",
    format: str = ".1f",
    bounds: tuple[float, float] = (-1e9, 1e9),
    fuzzable: bool = True,
) -> Field:
    """A float, as text by a format such as ".1f", or in IEEE 754 by ">f", "<f", ">d" or "<d"."""
    is_binary = format in (">f", "<f", ">d", "<d")

    def encode(number: float) -> bytes:
        try:
            return struct.pack(format, number) if is_binary else f"{number:{format}}".encode()
        except OverflowError:
            return struct.pack(format, number * float("inf"))

    def draw(rng: Random) -> bytes:
        share = rng.random()
        return encode(bounds[0] * (1 - share) + bounds[1] * share)

    special = (*bounds, -0.0, 1e-45, 3.4e38, float("inf"), -float("inf"), float("nan"))
    return Field(
        name=name,
        default=encode(value),
        size=struct.calcsize(format) if is_binary else None,
        choices=tuple(map(encode, special)),
        draw=draw,
        fuzzable=fuzzable,
    )


def block(
    *children: Node | Text,
    name: str = "",
    encoder: Callable[[bytes], bytes] | None = None,
    when: tuple[str, Callable[[bytes], bool]] | None = None,
    group: str = "",
) -> Block:
    """Fields that are measured, encoded or left out together. Plain text among them is static."""
    return Block(name=name, children=nodes_of(children), encoder=encoder, when=when, group=group)


def head(*children: Node | Text, name: str = "HEAD") -> Block:
    """Fields that take their values from the head table."""
    return Block(name=name, children=nodes_of(children), is_head=True)


def content(*children: Node | Text, name: str = "CONTENT") -> Block:
    """Fields that are mutated byte by byte."""
    return Block(name=name, children=nodes_of(children), is_head=False)


def aligned(*children: Node | Text, modulus: int, pattern: Text = b"\0", name: str = "") -> Block:
    """A block that is padded to a multiple of `modulus` bytes."""
    fill = as_bytes(pattern)
    if modulus < 1 or not fill:
        raise SetupError(
            "An aligned block has no pattern, or a modulus below 1.",
            "Give a pattern and a modulus above 0.",
        )

    def pad(data: bytes) -> bytes:
        return data + (fill * modulus)[: -len(data) % modulus]

    return block(*children, name=name, encoder=pad)


def nodes_of(children: Iterable[Node | Text]) -> tuple[Node, ...]:
    nodes = tuple(static(each) if isinstance(each, Text) else each for each in children)
    for node in nodes:
        if not isinstance(node, Node):
            raise SetupError(f"{node!r:.60} is not a field.", "Give fields, blocks or plain text.")
    return nodes


def number_of(bits: int, form: str, signed: bool = False, digits: int = 1) -> Number:
    if form not in list(Form):
        raise unknown("form of number", form, Form)
    if not 0 < bits <= 4096:
        raise SetupError(f"A number cannot have {bits} bits.", "Give from 1 to 4096.")
    return Number(bits, Form(form), signed, digits)


def _head_class(name: str | None) -> HeadClass | None:
    if name and name not in list(HeadClass):
        raise unknown("head class", name, HeadClass)
    return HeadClass(name) if name else None
