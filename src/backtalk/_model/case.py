"""A test case: the steps that a client takes in one conversation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from backtalk._model.case_segments import Echo, Segment, resolve


@dataclass(frozen=True, slots=True)
class Message:
    segments: tuple[Segment, ...]

    @classmethod
    def of(cls, *segments: Segment) -> "Message":
        """Build a message in its one normal form: no empty or adjacent literals."""
        merged: list[Segment] = []
        for segment in segments:
            if type(segment) is not bytes:
                merged.append(segment)
            elif merged and type(merged[-1]) is bytes:
                merged[-1] += segment
            elif segment:
                merged.append(segment)
        return cls(tuple(merged))

    def render(self, values: Mapping[str, bytes | None]) -> bytes:
        """The bytes to send, with these values for references, and lengths that are right."""
        if len(self.segments) == 1 and type(only := self.segments[0]) is bytes:
            return only
        return b"".join(resolve(self.segments, values))

    def with_defaults(self) -> bytes:
        return self.render({})

    @property
    def has_echoes(self) -> bool:
        return Echo in map(type, self.segments)

    def with_echoes(self, replies: Sequence[bytes]) -> "Message":
        """With the values that these replies, oldest first, have issued."""
        return Message.of(*(s.find(replies) if type(s) is Echo else s for s in self.segments))


@dataclass(frozen=True, slots=True)
class Send:
    """Send a request on the main connection."""

    message: Message


@dataclass(frozen=True, slots=True)
class Transfer:
    """Upload on the side channel, if the server is waiting for that."""

    message: Message


@dataclass(frozen=True, slots=True)
class Reconnect:
    """Close the connection, and begin a new conversation with the same server."""

    message: Message = Message(())
    """Never sent. Every step has one, so that most code need not tell them apart."""


Step = Send | Transfer | Reconnect
Case = tuple[Step, ...]
