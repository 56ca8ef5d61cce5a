"""Gathering the conversations of chosen ports, and nothing else."""

from collections.abc import Collection, Iterable, Iterator

from backtalk._model.errors import SetupError
from backtalk._model.protocol import Protocol
from backtalk._model.settings.target import Transport
from backtalk._seeds.pcap import tcp, udp
from backtalk._seeds.pcap.conversations import Conversation, oriented
from backtalk._seeds.pcap.packets import Packet

MAX_WANTED_BYTES = 256 << 20
MAX_WANTED_PACKETS = 1_000_000
MAX_CONVERSATIONS = 100_000


class Collector:
    def __init__(
        self, ports: Collection[tuple[Transport, int]], protocol: Protocol | None, name: str
    ) -> None:
        self._protocol, self._name = protocol, name
        self._ports = {kind: {port for each, port in ports if each is kind} for kind in Transport}
        self._segments: dict[object, list[Packet]] = {}
        self._exchanges = udp.Exchanges(self._ports[Transport.UDP])
        self.other_packets = 0

    def conversations(self, packets: Iterable[Packet]) -> list[Conversation]:
        """In the order in which they began."""
        size = count = 0
        for packet in packets:
            if not self._add(packet):
                self.other_packets += 1
                continue
            size, count = size + len(packet.data), count + 1
            if size > MAX_WANTED_BYTES:
                raise self._too_much(f"{MAX_WANTED_BYTES >> 20} MiB")
            if count > MAX_WANTED_PACKETS:
                raise self._too_much(f"{MAX_WANTED_PACKETS:,} packets")
            if len(self._segments) + len(self._exchanges.found) > MAX_CONVERSATIONS:
                raise self._too_much(f"{MAX_CONVERSATIONS:,} conversations")
        timed = [*self._connections(), *map(self._exchange, self._exchanges.found.values())]
        return [conversation for _, conversation in sorted(timed, key=lambda each: each[0])]

    def _add(self, packet: Packet) -> bool:
        if packet.transport is Transport.UDP:
            return self._exchanges.add(packet)
        ports = self._ports[Transport.TCP]
        if packet.source.port not in ports and packet.destination.port not in ports:
            return False
        self._segments.setdefault(packet.ends, []).append(packet)
        return True

    def _too_much(self, limit: str) -> SetupError:
        return SetupError(
            f"The wanted traffic in {self._name} is over the limit of {limit}.",
            "Keep a part of it: editcap -r FILE SMALLER 1-10000",
        )

    def _connections(self) -> Iterator[tuple[float, Conversation]]:
        ports = self._ports[Transport.TCP]
        for segments in self._segments.values():
            segments.sort(key=lambda packet: packet.time_s)
            for packets in tcp.connections(segments):
                first, client = packets[0], tcp.opener(packets)
                way = Conversation(
                    Transport.TCP, first.source, first.destination, list(tcp.pieces(packets))
                )
                if client is None:
                    way = oriented(way, self._protocol, ports)
                elif client != way.client:
                    way = way.swapped()
                if way.server.port in ports:
                    yield first.time_s, way

    def _exchange(self, exchange: udp.Exchange) -> tuple[float, Conversation]:
        client, server, first = exchange.client, exchange.server, exchange.datagrams[0][1]
        pieces = [
            tcp.Piece(client if from_client else server, packet.data, packet.missing)
            for from_client, packet in udp.without_echoes(exchange.datagrams)
        ]
        conversation = Conversation(Transport.UDP, client, server, pieces)
        ports = self._ports[Transport.UDP]
        if client.port in ports and udp.is_bootp_request(first) is None:
            conversation = oriented(conversation, self._protocol, ports)
        return first.time_s, conversation
