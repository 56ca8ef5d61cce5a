"""A protocol's messages, which may follow which, and reading or replacing a message's field."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple, Self, TypeGuard

from backtalk._model.case import (
    Case,
    Close,
    Message,
    Open,
    Reference,
    Segment,
    Send,
    Transfer,
    resolve,
)
from backtalk._model.errors import SetupError
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue, DialogueWrapper, Protocol
from backtalk._protocols.describe.fields import Callback, Field, HeadClass, Rule, unknown
from backtalk._protocols.describe.request import RULE_MARK, Request, is_computed
from backtalk._protocols.describe.resolve import DialogueHistory, Sending, call_for_bytes

Path = tuple[str, ...]
_KEPT_REPLY_BYTES = 64 << 10
_PLAIN = frozenset({bytes, Open, Close})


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


class Description(DialogueWrapper):
    """Messages, and the edges between them. One that no edge leads to opens a conversation."""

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

    def wrap(self, dialogue: Dialogue) -> Dialogue:
        """Lengths and the protocol's own references need no help, so many a dialogue gets none."""
        if not self._has_code:
            return dialogue
        return _DescribedDialogue(dialogue, self, DialogueHistory())

    @cached_property
    def _has_code(self) -> bool:
        segments = (each for request in self.requests.values() for each in request.segments)
        return bool(self.callbacks) or any(map(_stands_for_rule, segments))

    def request(self, name: str) -> Request:
        if name not in self.requests:
            raise unknown("message", name, self.requests)
        return self.requests[name]

    def request_of(self, message: Message) -> Request | None:
        """The request whose fields the message has."""
        first = message.segments[0] if message.segments else None
        return self._roots.get(first.field) if type(first) is Open else None

    def message(self, name: str) -> Message:
        """The unmutated message. A computed field's default is its value in a first message."""
        if name not in self._messages:
            request = self.request(name)
            sending = Sending(request, Message(request.segments), DialogueHistory())
            segments = list(request.segments)
            for index, each in enumerate(segments):
                if _stands_for_rule(each):
                    segments[index] = Reference(each.name, sending.part(index))
            self._messages[name] = Message.of(*segments)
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
                    if target not in found:
                        queue.append((*way, target))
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


def _stands_for_rule(segment: Segment) -> TypeGuard[Reference]:
    return type(segment) is Reference and segment.name.startswith(RULE_MARK)


def _of_inner(name: str) -> Any:  # noqa: ANN401
    """A flag of the wrapped dialogue. attrgetter runs in C, so using it adds no Python call."""
    return property(attrgetter(f"_inner.{name}"), lambda self, new: setattr(self._inner, name, new))


class _DescribedDialogue(Dialogue):
    """Computes the dependent fields of each message, and leaves the rest to the inner dialogue."""

    awaits_reply = _of_inner("awaits_reply")
    awaits_upload = _of_inner("awaits_upload")
    answers_last_sender = _of_inner("answers_last_sender")
    protects_side_channels = _of_inner("protects_side_channels")

    def __init__(self, inner: Dialogue, description: Description, history: DialogueHistory) -> None:
        self._inner, self._description, self._history = inner, description, history
        self.side_requests = inner.side_requests
        # The inner dialogue's own methods, so that the wrapper adds no call to each step.
        self.pause, self.readable = inner.pause, inner.readable  # type: ignore[method-assign]
        self.key_log, self.reconnected = inner.key_log, inner.reconnected  # type: ignore[method-assign]

    def send(self, message: Message) -> tuple[str, bytes]:
        description, history = self._description, self._history
        if request := description.request_of(message):
            sending = Sending(request, message, history)
            replacement = None
            if callback := description.callbacks.get((history.previous, request.name)):
                replacement = call_for_bytes(callback, sending, f"the edge to {request.name}")
                sending.forget()
            resolved = sending.resolved()
            message = Message.of(replacement) if replacement else resolved
            history.sent[request.name] = sending
        history.previous = request.name if request else ""
        history.replies.append(b"")
        return self._inner.send(message)

    def receive(self, data: bytes) -> list[State]:
        replies = self._history.replies
        if len(replies[-1]) < _KEPT_REPLY_BYTES:
            replies[-1] += data
        return self._inner.receive(data)

    def issued(self) -> Mapping[str, bytes]:
        return self._inner.issued()

    def copy(self) -> Self:
        return type(self)(self._inner.copy(), self._description, self._history.copy())


def description_of(protocol: Protocol) -> Description | None:
    return protocol.description if isinstance(protocol.description, Description) else None


def steps_of(protocol: Protocol, description: Description, name: str) -> Case:
    """A described request, with the upload that the protocol adds to it."""
    uploads = [s for s in protocol.case_of([description.render(name)]) if type(s) is Transfer]
    return Send(description.message(name)), *uploads


def _span(message: Message, key: str) -> slice:
    """Where a field's segments lie. If an edit removed the field, an empty slice at the end."""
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
    """Replace a field's value and any rule that computed it, so `value` is sent as it is."""
    span, segments = _span(message, key), message.segments
    marks = [each for each in segments[span] if type(each) in (Open, Close)]
    return Message.of(*segments[: span.start], value, *marks, *segments[span.stop :])


def flattened(description: Description, message: Message) -> Message:
    """Join a message into one literal, which is fastest to send, unless its fields are needed."""
    request = description.request_of(message)
    if not request or description.is_linked(request) or {*map(type, message.segments)} - _PLAIN:
        return message
    return Message.of(b"".join(each for each in message.segments if type(each) is bytes))
