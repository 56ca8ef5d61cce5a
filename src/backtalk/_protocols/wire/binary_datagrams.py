"""Helpers for binary protocols that send one message in each datagram."""

from abc import abstractmethod
from collections.abc import Sequence

from backtalk._model.protocol import Protocol
from backtalk._model.settings.target import Transport


class DatagramProtocol(Protocol):
    transports: Sequence[Transport] = (Transport.UDP,)

    @abstractmethod
    def _end_of_request(self, stream: bytes, start: int) -> int | None:
        """Where the request at `start` ends. None if its structure does not tell."""

    def frame(self, stream: bytes) -> list[bytes]:
        requests, start = [], 0
        while start < len(stream):
            end = self._end_of_request(stream, start) or len(stream)
            requests.append(stream[start:end])
            start = end
        return requests


def number_at(data: bytes, start: int, size: int = 2) -> int:
    """A big-endian number, of as many of its bytes as there are."""
    return int.from_bytes(data[start : start + size])


def numbered(names: str, first: int = 0) -> dict[int, str]:
    """A table of codes from their names in order, between commas."""
    return dict(enumerate(names.split(", "), first))
