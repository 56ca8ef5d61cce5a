"""AFLNet's mutation: havoc and four region edits on M2, between an untouched M1 and M3."""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from random import Random

from backtalk._model.case import (
    WITH_MESSAGE,
    Case,
    Echo,
    Message,
    Reference,
    Send,
    Step,
    connection_at,
    resolve,
)
from backtalk._model.protocol import Protocol
from backtalk._model.roles import Choice, Seed
from backtalk._model.settings.target import Transport
from backtalk._search.mutate.afl_havoc import MAX_BYTES, afl_edits
from backtalk._search.mutate.havoc import below

_REGION_EDITS = ("replace region", "prepend region", "append region", "double region")
MAX_DATAGRAM = 65_507
_CONTEXT_BYTES = 8
_FIRST_FRAMED_BYTES = 1024


def region_of(choice: Choice) -> tuple[int, int]:
    """M2's bounds: by default the next request, and the unanswered ones that follow it."""
    case, replies, start = choice.seed.case, choice.seed.replies, choice.start
    while start < len(case) and type(case[start]) not in WITH_MESSAGE:
        start += 1
    end = start + 1
    if choice.end is not None:
        end = max(end, choice.end)
    else:
        while end + 1 < len(replies) and not replies[end + 1]:
            end += 1
    # One stream of bytes cannot span two connections.
    alike = takewhile(lambda step: _kind_of(step) == _kind_of(case[start]), case[start:end])
    return start, start + len(list(alike))


def _kind_of(step: Step) -> tuple[type[Step], int]:
    return type(step), step.connection


class RegionMutator:
    def __init__(self, protocol: Protocol, dictionary: Sequence[bytes]) -> None:
        self.last_mutation = ""
        self._protocol = protocol
        self._is_stream = protocol.transport is not Transport.UDP
        self._edits = afl_edits(dictionary)
        self._donors: list[list[Message]] = []
        self._most_requests = 1

    def add(self, seed: Seed) -> None:
        if requests := [step.message for step in seed.case if type(step) is Send]:
            self._donors.append(requests)
        if seed.initial:
            self._most_requests = max(self._most_requests, len(requests))

    def mutate(self, choice: Choice, rng: Random) -> Case:
        case, (start, end) = choice.seed.case, region_of(choice)
        like = case[start] if start < end else Send(Message(()), connection_at(case, start))
        sources = [step.message for step in case[start:end]]
        parts = self._havoc(sources, rng)
        if type(like) is not Send:
            pieces = [b"".join(parts)]
        elif self._is_stream:
            pieces = self._framed(bytes(parts[0]))
        else:
            pieces = [bytes(part[:MAX_DATAGRAM]) for part in parts]
        issued = _issued_values(sources)
        mutants = tuple(like.with_message(_with_references(piece, issued)) for piece in pieces)
        return case[:start] + mutants + case[end : choice.stop]

    def _framed(self, stream: bytes) -> list[bytes]:
        """No more requests than the longest seed has. The last one takes all that is left."""
        last, size = self._most_requests - 1, _FIRST_FRAMED_BYTES
        # Havoc makes streams of thousands of requests, and only the first few need be cut apart.
        # The cut at `size` may spoil the final two.
        while len(pieces := self._protocol.frame(stream[:size])) < last + 2 and size < len(stream):
            size *= 4
        rest = stream[sum(map(len, pieces[:last])) :]
        return [*pieces[:last], rest] if rest else pieces[:last]

    def _havoc(self, sources: list[Message], rng: Random) -> list[bytearray]:
        """One buffer for a stream, or one for each datagram. Donors are added to `sources`."""
        parts = self._buffers(message.with_defaults() for message in sources)
        edits = self._edits
        self.last_mutation = "havoc"
        for number in self._stack(rng):
            if number >= len(edits):
                self.last_mutation = _REGION_EDITS[number - len(edits)]
                parts = self._edit_region(parts, sources, rng)
            else:
                edits[number](parts[below(rng, len(parts))], rng)
        return parts

    def _stack(self, rng: Random) -> list[int]:
        """The numbers of 2 to 128 edits, less those that a later "replace region" would undo."""
        replacing, stack = len(self._edits), []
        for _ in range(2 << below(rng, 7)):
            stack.append(below(rng, replacing + len(_REGION_EDITS)))
            if stack[-1] == replacing and self._donors:
                break
        return stack[::-1]

    def _edit_region(
        self, parts: list[bytearray], sources: list[Message], rng: Random
    ) -> list[bytearray]:
        if self.last_mutation == "double region":
            edited = parts * 2
        elif self._donors:
            requests = self._donors[below(rng, len(self._donors))]
            sources.append(requests[below(rng, len(requests))])
            donor = [bytearray(sources[-1].with_defaults())]
            edits = {"replace region": donor, "prepend region": donor + parts}
            edited = edits.get(self.last_mutation, parts + donor)
        else:
            return parts
        too_many = not self._is_stream and len(edited) > max(2, self._most_requests)
        return parts if too_many or sum(map(len, edited)) > MAX_BYTES else self._buffers(edited)

    def _buffers(self, requests: Iterable[bytes | bytearray]) -> list[bytearray]:
        buffers = [bytearray().join(requests)] if self._is_stream else map(bytearray, requests)
        # Havoc cannot make something of nothing.
        return list(filter(None, buffers)) or [bytearray(1)]


def _issued_values(sources: Sequence[Message]) -> list[tuple[bytes, Reference | Echo]]:
    """Each value that the server issued, with the bytes that come before it."""
    issued = []
    for segments in (each.segments for each in sources if len(each.segments) > 1):
        parts = None
        for index, segment in enumerate(segments):
            if isinstance(segment, Reference | Echo) and segment.default:
                parts = parts or resolve(segments, {})
                issued.append((b"".join(parts[:index])[-_CONTEXT_BYTES:], segment))
    return issued


def _with_references(data: bytes, issued: Sequence[tuple[bytes, Reference | Echo]]) -> Message:
    """Turn each value that the server issued back into a reference, if havoc left it whole."""
    found: dict[int, Reference | Echo] = {}
    for context, segment in issued:
        if (position := data.find(context + segment.default)) >= 0:
            found.setdefault(position + len(context), segment)
    if not found:
        return Message.of(data)
    pieces: list[bytes | Reference | Echo] = []
    done = 0
    for position, reference in sorted(found.items()):
        if position >= done:
            pieces += [data[done:position], reference]
            done = position + len(reference.default)
    return Message.of(*pieces, data[done:])
