"""Gathering the packets of the wanted ports, and making conversations of them."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from math import inf

from backtalk._model.protocol import Protocol
from backtalk._model.settings.target import Transport
from backtalk._seeds.pcap import tcp, udp
from backtalk._seeds.pcap.conversations import CapturedConversation, oriented, settled
from backtalk._seeds.pcap.packets import Endpoint, Packet
from backtalk._seeds.pcap.sampling import Limits

Ends = tuple[Endpoint, Endpoint]


class Collector:
    def __init__(
        self, ports: Collection[tuple[Transport, int]], protocol: Protocol | None, limits: Limits
    ) -> None:
        self._protocol, self._limits = protocol, limits
        self._ports = {kind: {port for each, port in ports if each is kind} for kind in Transport}
        self._segments: dict[Ends, list[Packet]] = {}
        self._flows = udp.UdpFlows(self._ports[Transport.UDP])
        self._sent_packets, self._sent_bytes = Counter[Ends](), Counter[Ends]()
        self._cut = set[Ends]()
        self.other_packets = 0
        self.is_over_limit = False

    def take(self, packets: Iterable[Packet]) -> None:
        """Stops at the first limit that the traffic as a whole reaches."""
        limits, size, count = self._limits, 0, 0
        for packet in packets:
            ends = packet.ends
            if ends in self._cut or self._is_one_too_many(packet, ends):
                continue
            if not self._add(packet, ends):
                self.other_packets += 1
                continue
            size, count = size + len(packet.data), count + 1
            conversations = len(self._segments) + len(self._flows.found)
            if size > limits.size or count > limits.packets or conversations > limits.conversations:
                self.is_over_limit = True
                return

    def conversations(self) -> list[CapturedConversation]:
        """In the order in which they began."""
        found = settled([*self._connections(), *map(self._of_flow, self._flows.found.values())])
        return sorted(found, key=lambda each: each.began_s)

    def _is_one_too_many(self, packet: Packet, ends: Ends) -> bool:
        if not (packet.data and packet.destination.port in self._ports[packet.transport]):
            return False
        self._sent_packets[ends] += 1
        self._sent_bytes[ends] += len(packet.data)
        if (
            self._sent_packets[ends] > self._limits.packets_of_client
            or self._sent_bytes[ends] > self._limits.size_of_client
        ):
            self._cut.add(ends)
        return ends in self._cut

    def _add(self, packet: Packet, ends: Ends) -> bool:
        if packet.transport is Transport.UDP:
            return self._flows.add(packet)
        ports = self._ports[Transport.TCP]
        if packet.source.port not in ports and packet.destination.port not in ports:
            return False
        self._segments.setdefault(ends, []).append(packet)
        return True

    def _connections(self) -> Iterator[CapturedConversation]:
        ports = self._ports[Transport.TCP]
        for segments in self._segments.values():
            segments.sort(key=lambda packet: packet.time_s)
            for packets in tcp.connections(segments):
                first, client = packets[0], tcp.opener(packets)
                way = CapturedConversation(
                    Transport.TCP, first.source, first.destination, list(tcp.pieces(packets))
                )
                if client is None:
                    way = oriented(way, self._protocol, ports)
                elif client != way.client:
                    way = way.swapped()
                if way.server.port in ports:
                    is_cut = first.ends in self._cut and packets[-1] is segments[-1]
                    left = tcp.leaving(packets, way.client)
                    has_ended = left or tcp.leaving(packets, way.server)
                    yield replace(
                        way,
                        is_cut=is_cut,
                        began_s=first.time_s,
                        ended_s=packets[-1].time_s if has_ended else inf,
                        client_left=left,
                    )

    def _of_flow(self, flow: udp.UdpFlow) -> CapturedConversation:
        client, server, first = flow.client, flow.server, flow.datagrams[0][1]
        pieces = [
            tcp.Piece(
                client if from_client else server, packet.data, packet.missing, time_s=packet.time_s
            )
            for from_client, packet in udp.without_duplicates(flow.datagrams)
        ]
        conversation = CapturedConversation(
            Transport.UDP,
            client,
            server,
            pieces,
            is_cut=first.ends in self._cut,
            began_s=pieces[0].time_s,
            ended_s=pieces[-1].time_s,
        )
        ports = self._ports[Transport.UDP]
        if client.port in ports and udp.is_bootp_request(first) is None:
            return oriented(conversation, self._protocol, ports)
        return conversation
