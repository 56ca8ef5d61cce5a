"""Which services a capture holds, and which of them is the user's."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from dpkt.tcp import TH_SYN

from backtalk._model.errors import SetupError
from backtalk._model.protocol import Protocol
from backtalk._model.recording import Wanted
from backtalk._model.settings.target import Transport
from backtalk._model.text import counted
from backtalk._seeds.pcap import tcp, udp
from backtalk._seeds.pcap.conversations import CapturedConversation, oriented
from backtalk._seeds.pcap.packets import Endpoint, Packet

_MAX_OPEN_FLOWS = 512
_MAX_UNKNOWN_SERVICES = 1000
_OPENING_BYTES, _OPENING_PACKETS = 4096, 16
_SAMPLES = 16

_MOST_LISTED = 8
# Names, addresses, the time and discovery: any machine's capture has some.
_BACKGROUND_UDP_PORTS = frozenset({53, 67, 123, 137, 138, 546, 547, 1900, 3702, 5353, 5355})


@dataclass
class CapturedService:
    transport: Transport
    port: int
    conversations: int = 0
    protocol: str = ""
    """The built-in protocol that it clearly speaks, if any."""
    is_wanted_protocol: bool = False
    has_answered: bool = False
    is_guessed: bool = True
    """Nothing showed which side is the server, so this port may be a client's."""
    has_equal_ports: bool = False

    def __str__(self) -> str:
        count = counted(self.conversations, "conversation")
        return f"{self.transport} port {self.port} ({self.protocol or 'unknown'}, {count})"


@dataclass
class _Flow:
    """The first packets between two endpoints."""

    packets: list[Packet] = field(default_factory=list)
    is_reply_port: bool = False
    has_reply_elsewhere: bool = False
    _finished: set[Endpoint] = field(default_factory=set)

    def add(self, packet: Packet) -> None:
        if packet.source in self._finished:
            return
        own = [each for each in self.packets if each.source == packet.source]
        room = _OPENING_BYTES - sum(len(each.data) for each in own)
        is_news = packet.data or (packet.flags & TH_SYN and not own)
        if room <= 0 or len(own) == _OPENING_PACKETS:
            self._finished.add(packet.source)
        elif is_news:
            self.packets.append(packet._replace(data=packet.data[:room], missing=0))


class Survey:
    def __init__(self, protocol: Protocol | None, enough: int) -> None:
        """It ends once a service that can be the user's has more than `enough` conversations."""
        self._protocol, self._enough, self._has_enough = protocol, enough, False
        self._services: dict[tuple[Transport, int], CapturedService] = {}
        self._server_ports = defaultdict[Transport, set[int]](set)
        self._flows = OrderedDict[object, _Flow]()
        self._unanswered = OrderedDict[Endpoint, Packet]()

    def services(self, packets: Iterable[Packet]) -> list[CapturedService]:
        """The services that were sent a request, the busiest first."""
        for packet in packets:
            if packet.data or packet.flags & TH_SYN:
                self._add(packet)
                if self._has_enough:
                    break
        # A handshake settles the direction of other conversations with the same port.
        for flow in sorted(self._flows.values(), key=lambda flow: not tcp.opener(flow.packets)):
            self._judge(flow)
        return sorted(self._services.values(), key=lambda each: (-each.conversations, each.port))

    def _add(self, packet: Packet) -> None:
        key = packet.transport, packet.ends
        is_udp = packet.transport is Transport.UDP
        request = self._unanswered.pop(packet.destination, None) if is_udp else None
        if key not in self._flows:
            self._flows[key] = _Flow()
            if request and udp.answers_from_another_port(request, packet):
                self._flows[key].is_reply_port = True
                if asking := self._flows.get((request.transport, request.ends)):
                    asking.has_reply_elsewhere = True
        flow = self._flows[key]
        self._flows.move_to_end(key)
        if not flow.is_reply_port:
            flow.add(packet)
            if is_udp and flow.packets[0].source == packet.source:
                self._unanswered[packet.source] = packet._replace(data=b"")
        if len(self._flows) > _MAX_OPEN_FLOWS:
            self._judge(self._flows.popitem(last=False)[1])
        if len(self._unanswered) > _MAX_OPEN_FLOWS:
            self._unanswered.popitem(last=False)

    def _judge(self, flow: _Flow) -> None:
        if not any(packet.data for packet in flow.packets):
            return
        conversation = self._conversation(flow.packets)
        transport, port = key = conversation.transport, conversation.server.port
        speakers = {each.sender for each in conversation.pieces if each.data}
        if conversation.client not in speakers:
            return
        service = self._services.get(key) or CapturedService(transport, port)
        service.conversations += 1
        service.has_answered |= flow.has_reply_elsewhere or len(speakers) > 1
        service.has_equal_ports |= conversation.client.port == port
        service.is_guessed &= conversation.is_guessed
        if service.conversations <= _SAMPLES:
            if not service.protocol and (candidates := conversation.speaks()):
                service.protocol = " or ".join(each.name for each in candidates)
            if self._protocol and not service.is_wanted_protocol:
                service.is_wanted_protocol = bool(conversation.speaks(self._protocol))
        if service.conversations > self._enough:
            has_standard = self._protocol and self._protocol.usual_ports
            is_possible = not (has_standard or _is_background(service))
            self._has_enough |= service.is_wanted_protocol or is_possible
        is_usual = self._protocol and port in self._protocol.usual_ports
        is_known = service.protocol or service.is_wanted_protocol or is_usual
        if is_known or len(self._services) < _MAX_UNKNOWN_SERVICES:
            self._services[key] = service
            if not service.is_guessed:
                self._server_ports[transport].add(port)

    def _conversation(self, packets: list[Packet]) -> CapturedConversation:
        first = next(packet for packet in packets if packet.data)
        if first.transport is Transport.TCP:
            packets = next(each for each in tcp.connections(packets) if first in each)
            pieces, client = list(tcp.pieces(packets)), tcp.opener(packets)
        else:
            pieces = [tcp.Piece(packet.source, packet.data) for packet in packets]
            roles = {True: first.source, False: first.destination, None: None}
            client = roles[udp.is_bootp_request(first)]
        conversation = CapturedConversation(
            first.transport, first.source, first.destination, pieces
        )
        if client is None:
            return oriented(conversation, self._protocol, self._server_ports[first.transport])
        return conversation if client == first.source else conversation.swapped()


def chosen(services: Sequence[CapturedService], wanted: Wanted, name: str) -> list[CapturedService]:
    """The services to take seeds from. Empty if clearly none speaks the wanted protocol."""
    if protocol := wanted.protocol:
        fitting = [
            each
            for each in services
            if each.is_wanted_protocol or (each.port in protocol.usual_ports and not each.protocol)
        ]
        if fitting:
            return fitting
        if protocol.usual_ports:
            services = [each for each in services if not each.protocol]
    foreground = [each for each in services if not _is_background(each)]
    candidates = foreground if protocol and protocol.usual_ports else foreground or list(services)
    if _port_count(candidates) > 1 and not wanted.port:
        live_port = wanted.live_port()
        candidates = [each for each in services if each.port == live_port] or candidates
    candidates = [each for each in candidates if each.has_answered] or candidates
    if _port_count(candidates) <= 1:
        return candidates
    recognised = [each for each in candidates if each.protocol]
    if not protocol and len({each.protocol for each in recognised}) == 1:
        return recognised
    more = ". To fuzz it on another, run `backtalk import` first." if protocol else ", or give -p."
    raise SetupError(
        f"{name} holds several services: {listed(candidates)}.",
        f"Give --port the port that your server had in the capture{more}",
    )


def _port_count(services: Sequence[CapturedService]) -> int:
    return len({each.port for each in services})


def _is_background(service: CapturedService) -> bool:
    return service.transport is Transport.UDP and service.port in _BACKGROUND_UDP_PORTS


def listed(services: Sequence[CapturedService]) -> str:
    more = len(services) - _MOST_LISTED
    text = ", ".join(map(str, services[:_MOST_LISTED]))
    return f"{text} and {more:,} more" if more > 0 else text
