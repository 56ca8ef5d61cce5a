"""Reading a capture: one pass to see what it holds, and one to gather the chosen conversations."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import IO

from backtalk._model.errors import SetupError
from backtalk._model.events import Notice
from backtalk._model.protocol import Protocol
from backtalk._model.recording import NothingWanted, Recording, Wanted
from backtalk._model.settings.target import Transport
from backtalk._model.text import counted
from backtalk._seeds.pcap import tcp, udp
from backtalk._seeds.pcap.containers import Container
from backtalk._seeds.pcap.conversations import CapturedConversation, oriented, salvaged
from backtalk._seeds.pcap.packets import Decoder, Packet
from backtalk._seeds.pcap.services import CapturedService, Survey, chosen, listed

MAX_WANTED_BYTES = 256 << 20
MAX_WANTED_PACKETS = 1_000_000
MAX_CONVERSATIONS = 100_000

_MOST_WARNINGS = 5
_MOST_KINDS = 6


class Collector:
    def __init__(
        self, ports: Collection[tuple[Transport, int]], protocol: Protocol | None, name: str
    ) -> None:
        self._protocol, self._name = protocol, name
        self._ports = {kind: {port for each, port in ports if each is kind} for kind in Transport}
        self._segments: dict[object, list[Packet]] = {}
        self._flows = udp.UdpFlows(self._ports[Transport.UDP])
        self.other_packets = 0

    def conversations(self, packets: Iterable[Packet]) -> list[CapturedConversation]:
        """The conversations on the wanted ports, in the order in which they began."""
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
            if len(self._segments) + len(self._flows.found) > MAX_CONVERSATIONS:
                raise self._too_much(f"{MAX_CONVERSATIONS:,} conversations")
        timed = [*self._connections(), *map(self._of_flow, self._flows.found.values())]
        return [conversation for _, conversation in sorted(timed, key=lambda each: each[0])]

    def _add(self, packet: Packet) -> bool:
        if packet.transport is Transport.UDP:
            return self._flows.add(packet)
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

    def _connections(self) -> Iterator[tuple[float, CapturedConversation]]:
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
                    yield first.time_s, way

    def _of_flow(self, flow: udp.UdpFlow) -> tuple[float, CapturedConversation]:
        client, server, first = flow.client, flow.server, flow.datagrams[0][1]
        pieces = [
            tcp.Piece(client if from_client else server, packet.data, packet.missing)
            for from_client, packet in udp.without_duplicates(flow.datagrams)
        ]
        conversation = CapturedConversation(Transport.UDP, client, server, pieces)
        ports = self._ports[Transport.UDP]
        if client.port in ports and udp.is_bootp_request(first) is None:
            conversation = oriented(conversation, self._protocol, ports)
        return first.time_s, conversation


class Capture:
    def __init__(
        self, file: IO[bytes], name: str, wanted: Wanted, notify: Callable[[Notice], None]
    ) -> None:
        self._container, self._decoder = Container(file, name), Decoder()
        self._name, self._wanted, self._notify = name, wanted, notify
        spoken = wanted.protocol.transports if wanted.protocol else tuple(Transport)
        self._transports = (wanted.transport,) if wanted.transport else spoken

    def recordings(self) -> list[Recording]:
        """Raises `NothingWanted` rather than return none."""
        conversations = self._on_given_port() or self._of_chosen_services()
        recordings, warnings = [], []
        for each in conversations:
            protocol = self._wanted.protocol
            if self._container.damage or any(piece.lost for piece in each.pieces):
                protocol = protocol or next(iter(each.speaks()), None)
            if protocol and each.transport is not protocol.transport:
                protocol = protocol.over(each.transport)
            name = f"{self._name} ({each})"
            recording, losses = salvaged(each, name, protocol, bool(self._container.damage))
            if any(turn.from_client for turn in recording.turns):
                recordings.append(recording)
            if each.is_guessed:
                warnings.append(_guess(name, each.server.port))
            warnings += losses
        if not recordings:
            raise NothingWanted(
                " ".join([f"No request in {self._name} is whole.", *self._flaws(), *warnings[:1]]),
                "Capture the conversation again, or use `backtalk record`.",
            )
        if (more := len(warnings) - _MOST_WARNINGS) > 0:
            warnings[_MOST_WARNINGS:] = [f"{self._name} has {more:,} more such flaws."]
        for text in (*self._flaws(), *warnings):
            self._notify(Notice(text, warning=True))
        if (chatter := self._decoder.chatter) and not self._decoder.unread:
            text = (
                f"{self._name}: left out {counted(chatter.total(), 'packet')} of the network's own"
            )
            self._notify(Notice(f"{text}: {_kinds(chatter)}."))
        return recordings

    def _packets(self) -> Iterator[Packet]:
        self._decoder = Decoder(self._wanted.port)
        return self._decoder.packets(self._container)

    def _gather(
        self, ports: Collection[tuple[Transport, int]]
    ) -> tuple[list[CapturedConversation], int]:
        """The conversations in which the client sent something, and the count of other packets."""
        collector = Collector(ports, self._wanted.protocol, self._name)
        found = collector.conversations(self._packets())
        asking = [each for each in found if any(p.sender == each.client for p in each.pieces)]
        return asking, collector.other_packets

    def _on_given_port(self) -> list[CapturedConversation]:
        if (port := self._wanted.port) is None:
            return []
        found, others = self._gather([(transport, port) for transport in self._transports])
        if found and others:
            text = (
                f"{self._name}: took port {port}, and left out {others:,} packets of other ports."
            )
            self._notify(Notice(text))
        return found

    def _of_chosen_services(self) -> list[CapturedConversation]:
        wanted = self._wanted
        services = Survey(wanted.protocol).services(self._packets())
        possible = [each for each in services if each.transport in self._transports]
        taken = [] if wanted.only_this_port else chosen(possible, wanted, self._name)
        if not taken:
            raise self._nothing_among(services)
        others = [each for each in services if each not in taken]
        if others or wanted.port:
            text = f"{self._name}: took {listed(taken)}"
            text += f", as it has no requests to port {wanted.port}" if wanted.port else ""
            self._notify(Notice(f"{text}. Left out {listed(others)}." if others else f"{text}."))
        for each in taken:
            if each.is_guessed:
                self._notify(Notice(_guess(self._name, each.port), warning=True))
        return self._gather([(each.transport, each.port) for each in taken])[0]

    def _nothing_among(self, services: list[CapturedService]) -> NothingWanted:
        wanted = self._wanted
        kind = [wanted.protocol.name] if wanted.protocol else []
        kind += [f"requests over {wanted.transport}" if wanted.transport else "requests"]
        if wanted.only_this_port:
            kind.append(f"to port {wanted.port}")
        problem = [f"There are no {' '.join(kind)} in {self._name}.", *self._flaws()]
        if services:
            return NothingWanted(
                " ".join([*problem, f"It holds {listed(services)}."]),
                "Give --port one of these ports, with --udp or --tcp, or use another capture.",
            )
        return NothingWanted(
            " ".join(problem),
            "Capture on the interface that the client uses: tcpdump -i any -w FILE port N",
        )

    def _flaws(self) -> list[str]:
        """Warnings about the file as a whole."""
        decoder, flaws = self._decoder, []
        if self._container.damage:
            flaws.append(f"{self._name} {self._container.damage}; only what is whole is used.")
        if decoder.unread:
            unread = decoder.unread + decoder.chatter
            packets = counted(unread.total(), "packet")
            flaws.append(
                f"{self._name} has {packets} that backtalk does not read: {_kinds(unread)}."
            )
        if count := decoder.cut_in_headers:
            flaws.append(f"A short snap length cut the headers of {count:,} of its packets.")
        if count := decoder.headless_datagrams:
            flaws.append(f"{self._name} lacks the first fragment of {count:,} packets.")
        return flaws


def _kinds(counts: Counter[str]) -> str:
    text = ", ".join(f"{count:,} with {kind}" for kind, count in counts.most_common(_MOST_KINDS))
    return f"{text} and others" if len(counts) > _MOST_KINDS else text


def _guess(name: str, port: int) -> str:
    return (
        f"{name}: no handshake shows which side is the server, so port {port} is taken for it."
        " If that is wrong, give --port."
    )
