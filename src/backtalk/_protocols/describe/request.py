"""One described message, and its form as segments.

A field lies between `Open` and `Close` of its key, "REQUEST.field"; the whole message is
"REQUEST.". A value that a rule computes is a `Reference` named "@" and the key. A block that is
encoded or may be left out ends with such a reference too. So whatever replaces the reference makes
the field wrong on purpose, and nothing repairs it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

from backtalk._model.case import Close, Length, Open, Reference, Segment
from backtalk._model.errors import SetupError
from backtalk._protocols.describe.builders import Text, nodes_of
from backtalk._protocols.describe.fields import Block, Field, Node, Rule, unknown

RULE_MARK = "@"


@dataclass(frozen=True, eq=False)
class MutableField:
    """A field that may be mutated."""

    key: str
    field: Field
    is_head: bool
    groups: tuple[str, ...]
    """The names of the fields from which a choice is drawn along with it."""


class Request:
    """A message. Plain text among its fields is static. `weight` is how often it is chosen."""

    def __init__(self, name: str, *children: Node | Text, weight: float = 1) -> None:
        if not (isinstance(name, str) and name):
            raise SetupError("A message has no name.", "Give its name first.")
        if not 0 <= weight < float("inf"):
            raise SetupError(f"{name} has the weight {weight}.", "Give a number from 0 up.")
        self.name, self.weight = name, weight
        self.nodes: dict[str, Node] = {}
        """The fields and blocks by name. Unnamed ones get a number, and the whole message is ""."""
        numbers = count(1)
        self.root = Block(children=tuple(self._named(n, numbers) for n in nodes_of(children)))
        self.nodes[""] = self.root
        for node in self.nodes.values():
            for wanted in (*_reads(node), *filter(None, [getattr(node, "group", "")])):
                self.node(wanted)
        self.segments = tuple(self._segments(self.root))
        self.slots = tuple(self._slots(self.root, None, ()))

    def __repr__(self) -> str:
        return f"Request({self.name!r})"

    def key(self, name: str) -> str:
        return f"{self.name}.{name}"

    def node(self, name: str) -> Node:
        if name not in self.nodes:
            raise unknown(f"field of {self.name}", name, self.nodes)
        return self.nodes[name]

    def with_field(self, field: Field) -> "Request":
        """A copy of the request, in which `field` replaces the field of the same name."""

        def changed(node: Node) -> Node:
            if isinstance(node, Block):
                return replace(node, children=tuple(map(changed, node.children)))
            return field if node.name == field.name else node

        return Request(self.name, *map(changed, self.root.children), weight=self.weight)

    def needs(self, name: str) -> list[str]:
        """The computed fields and blocks of this message that must be known before this one."""
        node = self.nodes[name]
        source = node.source if isinstance(node, Field) else None
        measures = isinstance(source, Length) or (isinstance(source, Rule) and source.only_sizes)
        covers_itself = measures or (isinstance(source, Rule) and source.covers_itself)
        within = [each for read in _reads(node) for each in walk(self.nodes[read])]
        if isinstance(node, Block):
            within += list(walk(node))[1:]
        return [
            each.name
            for each in within
            if is_computed(each)
            and not (each is node and covers_itself and name not in _reads(node))
            # A block around the field is drafted, with zeros in the field's place.
            and not (covers_itself and isinstance(each, Block) and _holds(each, node))
            and not (measures and each is not node and isinstance(each, Field) and each.size)
        ]

    def source_segment(self, field: Field, default: bytes) -> Segment:
        """What stands between the field's `Open` and `Close`."""
        match field.source:
            case None:
                return default
            case Rule():
                return Reference(RULE_MARK + self.key(field.name), default)
            case Length():
                return replace(field.source, field=self.key(field.source.field))
        return replace(field.source, default=default)

    def _named(self, node: Node, numbers: Iterator[int]) -> Node:
        is_plain = isinstance(node, Field) and not (node.fuzzable or node.source)
        if not (node.name or is_plain) or node.name.startswith("#"):
            node = replace(node, name=f"#{next(numbers)}")
        if isinstance(node, Block):
            node = replace(node, children=tuple(self._named(n, numbers) for n in node.children))
        if node.name in self.nodes:
            raise SetupError(f"{self.name} has two fields named {node.name}.", "Rename one.")
        if node.name:
            self.nodes[node.name] = node
        return node

    def _segments(self, node: Node) -> Iterator[Segment]:
        if isinstance(node, Field) and not node.name:
            yield node.default
            return
        yield Open(self.key(node.name))
        if isinstance(node, Field):
            yield self.source_segment(node, node.default)
        else:
            for child in node.children:
                yield from self._segments(child)
            if is_computed(node):
                yield Reference(RULE_MARK + self.key(node.name), b"")
        yield Close(self.key(node.name))

    def _slots(
        self, node: Node, in_head: bool | None, groups: tuple[str, ...]
    ) -> Iterator[MutableField]:
        if isinstance(node, Block):
            in_head = in_head if node.is_head is None else node.is_head
            for child in node.children:
                yield from self._slots(child, in_head, (*groups, *filter(None, [node.group])))
        elif node.fuzzable:
            is_head = bool(in_head or node.head or node.source)
            yield MutableField(self.key(node.name), node, is_head, groups)


def walk(node: Node) -> Iterator[Node]:
    yield node
    for child in node.children if isinstance(node, Block) else ():
        yield from walk(child)


def _holds(block: Block, node: Node) -> bool:
    return any(each is node for each in walk(block))


def is_computed(node: Node) -> bool:
    if isinstance(node, Block):
        return bool(node.encoder or node.when)
    return isinstance(node.source, Rule | Length)


def _reads(node: Node) -> tuple[str, ...]:
    if isinstance(node, Block):
        return node.when[:1] if node.when else ()
    if isinstance(node.source, Length):
        return (node.source.field,)
    return node.source.reads if isinstance(node.source, Rule) else ()
