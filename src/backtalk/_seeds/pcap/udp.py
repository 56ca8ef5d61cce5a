"""UDP has no connections, so a conversation is all that one client sent and was sent."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from backtalk._seeds.pcap.packets import Endpoint, Packet

_BOOTP_COOKIE = b"\x63\x82\x53\x63"
_BOOTP_COOKIE_AT, _BOOTP_CLIENT = 236, slice(28, 44)
_BOOTP_REQUEST = 1
_REPLY_WAIT_S = 10
# Within these times, an equal datagram is a second capture of the same one.
_OTHER_INTERFACE_S, _SAME_INTERFACE_S = 0.2, 0.01


@dataclass
class UdpFlow:
    client: Endpoint
    server: Endpoint
    datagrams: list[tuple[bool, Packet]] = field(default_factory=list)
    """Each datagram, with whether the client sent it."""
    unanswered: Packet | None = None
    reply_ports: set[int] = field(default_factory=set)
    """Other ports that the server answered from, as TFTP's does."""


def answers_from_another_port(request: Packet, packet: Packet) -> bool:
    return (
        packet.destination == request.source
        and (packet.source.address == request.destination.address or is_group(request.destination))
        and abs(packet.time_s - request.time_s) < _REPLY_WAIT_S
    )


def is_bootp_request(packet: Packet) -> bool | None:
    """Whether a DHCP packet is a request, which its addresses do not tell. None if not DHCP."""
    if packet.data.startswith(_BOOTP_COOKIE, _BOOTP_COOKIE_AT):
        return packet.data[0] == _BOOTP_REQUEST
    return None


def is_group(endpoint: Endpoint) -> bool:
    """Broadcast, as far as that shows without a netmask, or multicast."""
    address = endpoint.address
    return address[0] == 0xFF or (len(address) == 4 and (address[0] >= 224 or address[3] == 0xFF))


class UdpFlows:
    """Sorts the datagrams of the servers on these ports into conversations."""

    def __init__(self, ports: Collection[int]) -> None:
        self._ports = ports
        self.found: dict[object, UdpFlow] = {}
        self._latest_by_client: dict[Endpoint, UdpFlow] = {}
        self._latest_by_client_port: dict[int, UdpFlow] = {}

    def add(self, packet: Packet) -> bool:
        """Add a datagram to its conversation. Returns False if it is another server's."""
        source, destination = packet.source, packet.destination
        if source.port not in self._ports and destination.port not in self._ports:
            return self._add_on_reply_port(packet)
        from_client = is_bootp_request(packet)
        is_bootp = from_client is not None
        key: object
        if from_client is not None:
            key = packet.data[_BOOTP_CLIENT]
        elif source.port not in self._ports:
            key, from_client = (source, destination.port), True
        elif destination.port not in self._ports:
            key, from_client = (destination, source.port), False
        else:
            key, from_client = self._between_server_ports(packet)
        client, server = (source, destination) if from_client else (destination, source)
        flow = self.found.get(key)
        if flow is None and not is_bootp and is_group(client):
            flow = self._latest_by_client_port.get(client.port)
        if flow is None:
            flow = self.found[key] = UdpFlow(client, server)
        flow.datagrams.append((from_client, packet))
        flow.unanswered = packet if from_client else None
        self._latest_by_client[client] = self._latest_by_client_port[client.port] = flow
        return True

    def _between_server_ports(self, packet: Packet) -> tuple[object, bool]:
        """The first to speak stands for the client here, until what they say is looked at."""
        source, destination = packet.source, packet.destination
        # Whoever has asked a group may be answered by any host.
        if (destination, source.port) in self.found:
            return (destination, source.port), False
        if is_group(destination) or (source, destination.port) in self.found:
            return (source, destination.port), True
        flow = self.found.get(packet.ends)
        return packet.ends, flow is None or flow.client == source

    def _add_on_reply_port(self, packet: Packet) -> bool:
        if flow := self._latest_by_client.get(packet.destination):
            if flow.unanswered and answers_from_another_port(flow.unanswered, packet):
                flow.reply_ports.add(packet.source.port)
                flow.unanswered = None
            if packet.source.port in flow.reply_ports:
                flow.datagrams.append((False, packet))
                return True
        flow = self._latest_by_client.get(packet.source)
        if flow and packet.destination.port in flow.reply_ports:
            flow.datagrams.append((True, packet))
            return True
        return False


def without_duplicates(datagrams: Sequence[tuple[bool, Packet]]) -> Iterator[tuple[bool, Packet]]:
    """A datagram is captured once on each interface that it crosses. Real repeats are kept."""
    seen: dict[object, Packet] = {}
    previous = None
    for from_client, packet in sorted(datagrams, key=lambda each: each[1].time_s):
        key = packet.source, packet.destination, packet.ip_id, packet.data
        if earlier := seen.get(key):
            delay_s = packet.time_s - earlier.time_s
            if earlier.vantage != packet.vantage and delay_s < _OTHER_INTERFACE_S:
                continue
            # Senders that do not number their packets write 0 or 1.
            if earlier is previous and packet.ip_id > 1 and delay_s < _SAME_INTERFACE_S:
                continue
        seen[key] = previous = packet
        yield from_client, packet
