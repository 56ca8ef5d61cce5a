"""SSH's data types (RFC 4251) and its packet, as fields of a description."""

from collections.abc import Iterator

from backtalk._model.case import Message
from backtalk._protocols.builtin.ssh import names
from backtalk._protocols.builtin.ssh.packets import HEADER_BYTES, padding_size
from backtalk._protocols.describe.builders import Text, block, command, integer, string
from backtalk._protocols.describe.derived import length, supplied
from backtalk._protocols.describe.fields import Field, Node
from backtalk._protocols.describe.request import Request

Part = Node | tuple["Part", ...]
"""A node, or several in a row."""

CHANNEL = supplied(names.CHANNEL, bytes(4), name="channel")


def _nodes(parts: tuple[Part, ...]) -> Iterator[Node]:
    for part in parts:
        yield from _nodes(part) if isinstance(part, tuple) else [part]


def bytes_of(*parts: Part) -> bytes:
    return Message(Request("parts", *_nodes(parts)).segments).with_defaults()


def _with_length(node: Node) -> Part:
    return length(node.name, name=f"{node.name} length"), node


def text(name: str, value: Text = "", *choices: Text) -> Part:
    return _with_length(string(value, name=name, choices=choices))


def keyword(name: str, value: Text) -> Part:
    """A string that decides which fields follow."""
    return _with_length(command(value, name=name))


def live(name: str, reference: str, default: Text) -> Part:
    return _with_length(supplied(reference, default, name=name))


def nested(name: str, *parts: Part) -> Part:
    return _with_length(block(*_nodes(parts), name=name))


def number(name: str, value: int, *choices: int, bits: int = 32) -> Field:
    return integer(value, name=name, bits=bits, choices=choices)


def flag(name: str, value: bool) -> Field:
    return number(name, value, 0, 1, bits=8)


def message(name: str, kind: str, *parts: Part, weight: float = 1) -> Request:
    """A packet with the message that RFC 4250 calls `kind`."""
    header = (
        length("padding", bits=8, name="padding length"),
        command(bytes([names.NUMBERS[kind]]), name="message number"),
    )
    padding = bytes(padding_size(HEADER_BYTES + len(bytes_of(parts))))
    trailer = supplied(names.PADDING, padding, name="padding", fuzzable=False)
    return Request(name, *_nodes((nested("packet", header, parts, trailer),)), weight=weight)
