"""A protocol's messages, which may follow which, and reading or replacing a message's field."""

from collections.abc import Iterable
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

from backtalk._model.case import Close, Message, Open, Reference, Segment, resolve
from backtalk._model.errors import SetupError
from backtalk._protocols.describe.fields import Callback, Field, HeadClass, Rule, unknown
from backtalk._protocols.describe.request import RULE_MARK, Request, is_computed
from backtalk._protocols.describe.resolve import DialogueHistory, Sending

Path = tuple[str, ...]


class Edge(NamedTuple):
    """`target` may follow `source`, or open a conversation if that is None."""

    source: str | None
    target: str
    callback: Callback | None = None
    """Runs before `target` is sent. Bytes that it returns are sent in its place."""


def path(*requests: Request | str) -> list[Edge]:
    """The edges of one conversation, from its first message on."""
    names = [each if isinstance(each, str) else each.name for each in requests]
    return [Edge(source, target) for source, target in zip([None, *names], names, strict=False)]


class Description:
    """A message that no path leads to is taken to open a conversation."""

    def __init__(self, requests: Iterable[Request], edges: Iterable[Edge] = ()) -> None:
        self.requests: dict[str, Request] = {}
        for request in requests:
            if self.requests.setdefault(request.name, request) is not request:
                raise SetupError(f"Two messages are named {request.name}.", "Rename one.")
        self.edges = tuple(dict.fromkeys(Edge(*each) for each in edges))
        for edge in self.edges:
            for name in edge[edge.source is None : 2]:
                self.request(str(name))
        self.callbacks = {edge[:2]: edge.callback for edge in self.edges if edge.callback}
        self._roots = {request.key(""): request for request in self.requests.values()}
        self._messages: dict[str, Message] = {}
        self._linked: set[str] = {name for pair in self.callbacks for name in pair if name}
        self._check_dependencies()

    def request(self, name: str) -> Request:
        if name not in self.requests:
            raise unknown("message", name, self.requests)
        return self.requests[name]

    def request_of(self, message: Message) -> Request | None:
        """The request whose fields the message has."""
        first = message.segments[0] if message.segments else None
        return self._roots.get(first.field) if type(first) is Open else None

    def message(self, name: str) -> Message:
        """Unmutated. Each computed field has for default its value in a first message."""
        if name not in self._messages:
            request = self.request(name)
            sending = Sending(request, Message(request.segments), DialogueHistory())
            self._messages[name] = Message.of(
                *(
                    Reference(each.name, sending.part(index))
                    if type(each) is Reference and each.name.startswith(RULE_MARK)
                    else each
                    for index, each in enumerate(request.segments)
                )
            )
        return self._messages[name]

    def render(self, name: str) -> bytes:
        """The message's bytes, if nothing came before it."""
        return Sending(self.request(name), self.message(name), DialogueHistory()).field("")

    def is_linked(self, request: Request) -> bool:
        """Whether it takes part in a dependency, and so must keep its fields to be sent right."""
        return request.name in self._linked

    @property
    def has_links(self) -> bool:
        return bool(self._linked)

    @cached_property
    def samples(self) -> tuple[bytes, ...]:
        return tuple(map(self.render, self.requests))

    @cached_property
    def commands(self) -> tuple[bytes, ...]:
        fields = [slot.field for each in self.requests.values() for slot in each.slots]
        named = [f.default for f in fields if f.head is HeadClass.COMMAND and not f.choices]
        return tuple(dict.fromkeys(named))

    @cached_property
    def preambles(self) -> dict[str, list[Path]]:
        """For each message, the shortest way to it over each edge that leads there."""
        following: dict[str | None, list[str]] = {}
        for source, target in dict.fromkeys(edge[:2] for edge in self.edges):
            following.setdefault(source, []).append(target)
        targets = {edge.target for edge in self.edges}
        found: dict[str, list[Path]] = {}
        for start in (None, *sorted(self.requests, key=targets.__contains__)):
            if start in found:
                continue
            queue: list[Path] = [(start,) if start else ()]
            found |= {start: [()]} if start else {}
            for way in queue:
                for target in following.get(way[-1] if way else None, ()):
                    queue += [(*way, target)] * (target not in found)
                    found.setdefault(target, []).append(way)
        return found

    @cached_property
    def paths(self) -> list[Path]:
        """Conversations that together take every edge."""
        ways = [(*way, name) for name, each in self.preambles.items() for way in each]
        beginnings = {way[:-1] for way in ways}
        return [way for way in ways if way not in beginnings]

    def _check_dependencies(self) -> None:
        needs: dict[str, list[str]] = {}
        for request in self.requests.values():
            for name, node in request.nodes.items():
                source = node.source if isinstance(node, Field) else None
                if source or is_computed(node):
                    self._linked.add(request.name)
                if is_computed(node):
                    needs[request.key(name)] = list(map(request.key, request.needs(name)))
                for earlier, field in source.earlier if isinstance(source, Rule) else ():
                    self.request(earlier).node(field)
                    self._linked.add(earlier)
                    # A counter may follow its own last value.
                    if earlier != request.name:
                        needs[request.key(name)].append(self.requests[earlier].key(field))
        try:
            TopologicalSorter(needs).prepare()
        except CycleError as error:
            steps = ", ".join(f"{a} on {b}" for a, b in pairwise(reversed(error.args[1])))
            raise SetupError(
                f"These fields depend on each other in a cycle: {steps}.",
                "Remove one of the dependencies.",
            ) from None


_PLAIN = frozenset({bytes, Open, Close})


def _span(message: Message, key: str) -> slice:
    """Empty, and at the end, if an edit has taken the field away."""
    start = end = len(message.segments)
    for index, segment in enumerate(message.segments):
        if type(segment) is Open and segment.field == key:
            start = index + 1
        elif type(segment) is Close and segment.field == key:
            end = index
            break
    return slice(min(start, end), end)


def segments_of(message: Message, key: str) -> tuple[Segment, ...]:
    return message.segments[_span(message, key)]


def value_of(message: Message, key: str) -> bytes:
    span = _span(message, key)
    inside = message.segments[span]
    if len(inside) == 1 and type(inside[0]) is bytes:
        return inside[0]
    return b"".join(resolve(message.segments, {})[span])


def with_value(message: Message, key: str, value: Segment) -> Message:
    """Whatever computed the field goes with its old value, so the new one is sent as it is."""
    span, segments = _span(message, key), message.segments
    marks = [each for each in segments[span] if type(each) in (Open, Close)]
    return Message.of(*segments[: span.start], value, *marks, *segments[span.stop :])


def flattened(description: Description, message: Message) -> Message:
    """One literal, which is the fastest to send, where the fields make no difference."""
    request = description.request_of(message)
    if not request or description.is_linked(request) or {*map(type, message.segments)} - _PLAIN:
        return message
    return Message.of(b"".join(each for each in message.segments if type(each) is bytes))
