"""Finding the whole packets in a request, for protocols that encode each one as it is sent."""

from collections.abc import Iterator

from backtalk._protocols.wire.packets import Reader, SizeOf, Stateful


class Splitter(Stateful):
    """Cuts requests where the server will, even after a length that is wrong."""

    def __init__(self, size_of: SizeOf) -> None:
        self._reader = Reader(size_of, keep=0)
        self.is_between_packets = True

    def split(self, data: bytes) -> Iterator[tuple[bytes, bool]]:
        """Pieces that add up to `data`, each with whether it is exactly one packet."""
        position = 0
        while position < len(data):
            packet, end = self._reader.read_one(data, position)
            is_whole = self.is_between_packets and packet is not None
            self.is_between_packets = packet is not None
            yield data[position:end], is_whole
            position = end
