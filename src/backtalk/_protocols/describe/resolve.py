"""Computing a described message's dependent values, as it is sent."""

import re
import struct
import traceback
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, TypeVar

from backtalk._model.case import Close, Echo, Length, Message, Open, Reference, Segment
from backtalk._model.errors import SetupError
from backtalk._protocols.describe.fields import Block, Field, Rule
from backtalk._protocols.describe.request import RULE_MARK, Request

_MALFORMED_INPUT = (LookupError, ValueError, ArithmeticError, struct.error)
_WORD = re.compile(rb"[^\s,]+")
Argument = TypeVar("Argument")


@dataclass
class DialogueHistory:
    """What a conversation has seen so far."""

    replies: list[bytes] = field(default_factory=lambda: [b""])
    variables: dict[str, Any] = field(default_factory=dict)
    sent: dict[str, "Sending"] = field(default_factory=dict)
    """The latest sending of each request, by name. It is never changed once stored."""
    previous: str | None = None

    def copy(self) -> "DialogueHistory":
        variables = deepcopy(self.variables) if self.variables else {}
        return DialogueHistory(self.replies.copy(), variables, self.sent.copy(), self.previous)


class Sending:
    """One message on its way out; the `Context` of a description's code.

    A value is computed when it is first asked for, which settles the order of dependencies.
    """

    def __init__(self, request: Request, message: Message, history: DialogueHistory) -> None:
        self.request = request.name
        self._described, self._segments, self._history = request, message.segments, history
        self._prefix = RULE_MARK + request.key("")
        self._starts: dict[str, int] = {}
        self._ends: dict[str, int] = {}
        self._rules: dict[int, Field] = {}
        self._blocks: dict[str, Block] = {}
        self._parts: dict[int, bytes] = {}
        self._encoded: dict[str, bytes] = {}
        self._unfinished: list[int] = []
        """The segments that are being computed, and are zeros until then."""
        self._drafts: set[tuple[str, int]] = set()
        for index, segment in enumerate(message.segments):
            if type(segment) is Open:
                self._starts[segment.field] = index
            elif type(segment) is Close:
                self._ends[segment.field] = index
            elif type(segment) is Reference and segment.name.startswith(self._prefix):
                node = request.nodes.get(segment.name.removeprefix(self._prefix))
                if isinstance(node, Block):
                    self._blocks[request.key(node.name)] = node
                elif node:
                    self._rules[index] = node

    @property
    def replies(self) -> Sequence[bytes]:
        return self._history.replies

    @property
    def last_reply(self) -> bytes:
        return self._history.replies[-1]

    @property
    def variables(self) -> dict[str, Any]:
        return self._history.variables

    def field(self, name: str) -> bytes:
        self._described.node(name)
        return self._span(self._described.key(name), only_size=False)

    def size(self, name: str) -> int:
        self._described.node(name)
        return len(self._span(self._described.key(name), only_size=True))

    def count(self, name: str) -> int:
        node = self._described.node(name)
        if isinstance(node, Block):
            return sum(self._members(child) for child in node.children if child.name)
        return self._members(node) if _repeated(node) else len(_WORD.findall(self.field(name)))

    def sent(self, request: str, field: str) -> bytes | None:
        earlier = self._history.sent.get(request)
        return earlier.field(field) if earlier else None

    def forget(self) -> None:
        """Compute all anew, as a callback may have changed what it depends on."""
        self._parts.clear()
        self._encoded.clear()

    def resolved(self) -> Message:
        """The message with all rules computed. The protocol's references and their lengths stay."""
        if not (self._rules or self._blocks):
            return Message(self._segments)
        segments: list[Segment] = []
        index = 0
        while index < len(self._segments):
            segment = self._segments[index]
            if type(segment) is Open and segment.field in self._blocks:
                segments += [segment, self._span(segment.field, False), Close(segment.field)]
                index = max(index, self._ends.get(segment.field, 0))
            elif index in self._rules or (self._blocks and type(segment) is Length):
                segments.append(self.part(index))
            else:
                segments.append(segment)
            index += 1
        return Message.of(*segments)

    def part(self, index: int) -> bytes:
        """One segment's bytes."""
        segment = self._segments[index]
        if type(segment) is bytes:
            return segment
        if index in self._parts:
            return self._parts[index]
        value = segment.default if isinstance(segment, Reference | Echo) else b""
        self._unfinished.append(index)
        if type(segment) is Length:
            self._parts[index] = bytes(segment.width)
            value = segment.encode(len(self._span(segment.field, only_size=True)))
        elif (node := self._rules.get(index)) and isinstance(node.source, Rule):
            self._parts[index] = bytes(node.size or len(value))
            computed = call_for_bytes(node.source.compute, self, self._described.key(node.name))
            value = value if computed is None else computed
        self._unfinished.remove(index)
        self._parts[index] = value
        return value

    def _members(self, node: Field | Block) -> int:
        one = self.size(_repeated(node)) if _repeated(node) else 0
        return self.size(node.name) // one if one else bool(self.size(node.name))

    def _span(self, key: str, only_size: bool) -> bytes:
        block = self._blocks.get(key)
        if block is None:
            return self._join(key, only_size)
        start, end = self._starts.get(key, 0), self._ends.get(key, 0)
        if any(start < index < end for index in self._unfinished):
            return self._draft(key, only_size)
        if key not in self._encoded:
            self._encoded[key] = b""
            self._encoded[key] = self._encode(key, only_size=False)
        return self._encoded[key]

    def _draft(self, key: str, only_size: bool) -> bytes:
        """A block as a size or checksum inside it sees it. In a mutant, it may lie in itself."""
        attempt = key, len(self._unfinished)
        if attempt in self._drafts:
            return b""
        self._drafts.add(attempt)
        try:
            return self._encode(key, only_size)
        finally:
            self._drafts.remove(attempt)

    def _encode(self, key: str, only_size: bool) -> bytes:
        block = self._blocks[key]
        if block.when and not _call(block.when[1], self.field(block.when[0]), key):
            return b""
        data = self._join(key, only_size)
        encoded = call_for_bytes(block.encoder, data, key) if block.encoder else None
        return data if encoded is None else encoded

    def _join(self, key: str, only_size: bool) -> bytes:
        parts = []
        index, end = self._starts.get(key, 0) + 1, self._ends.get(key, 0)
        while index < end:
            segment = self._segments[index]
            if type(segment) is Open and segment.field in self._blocks:
                parts.append(self._span(segment.field, only_size))
                index = max(index, self._ends.get(segment.field, 0))
            elif only_size and index in self._rules and (size := self._rules[index].size):
                parts.append(bytes(size))
            elif only_size and type(segment) is Length and segment.form in ("big", "little"):
                parts.append(bytes(segment.width))
            else:
                parts.append(self.part(index))
            index += 1
        return b"".join(parts)


def _repeated(node: Field | Block) -> str:
    return node.source.repeats if isinstance(node, Field) and type(node.source) is Rule else ""


def call_for_bytes(
    function: Callable[[Argument], object], argument: Argument, where: str
) -> bytes | None:
    result = _call(function, argument, where)
    if isinstance(result, str):
        return result.encode()
    if result is None or isinstance(result, bytes | bytearray):
        return None if result is None else bytes(result)
    raise SetupError(f"The code for {where} returned {result!r:.60}.", "Have it return bytes.")


def _call(function: Callable[[Argument], object], argument: Argument, where: str) -> object:
    """Call the user's function. None if it fails on mutated bytes or an unexpected reply."""
    try:
        return function(argument)
    except _MALFORMED_INPUT:
        return None
    except SetupError:
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise SetupError(
            f"{frame.filename}, line {frame.lineno}: {error!r}, in the code for {where}.",
            "Correct the description, and start a new campaign.",
        ) from None
