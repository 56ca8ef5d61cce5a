"""Reading a capture: one pass to see what it holds, and one to gather the chosen conversations."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import IO

from backtalk._model.errors import SetupError
from backtalk._model.events import Notice
from backtalk._model.recording import NothingWanted, Recording, Wanted
from backtalk._model.settings.target import Transport
from backtalk._model.text import counted
from backtalk._seeds.pcap import sampling
from backtalk._seeds.pcap.collector import Collector
from backtalk._seeds.pcap.containers import Container
from backtalk._seeds.pcap.conversations import CapturedConversation, salvaged, timeline_of
from backtalk._seeds.pcap.packets import Decoder, Packet
from backtalk._seeds.pcap.services import CapturedService, Survey, chosen, listed
from backtalk._seeds.runs import runs_of

_MOST_WARNINGS = 5
_MOST_KINDS = 6
_CUTTING = "editcap -r FILE SMALLER 1-10000"


class Capture:
    def __init__(
        self, file: IO[bytes], name: str, wanted: Wanted, notify: Callable[[Notice], None]
    ) -> None:
        self._container, self._decoder = Container(file, name), Decoder()
        self._name, self._wanted, self._notify = name, wanted, notify
        spoken = wanted.protocol.transports if wanted.protocol else tuple(Transport)
        self._transports = (wanted.transport,) if wanted.transport else spoken
        self._limits = sampling.SAMPLE if wanted.is_sampled else sampling.WHOLE
        self._has_more = False
        """A limit ended the last pass before the file's end."""

    def recordings(self) -> list[Recording]:
        """Raises `NothingWanted` rather than return none."""
        if not self._wanted.is_sampled:
            self._refuse_at_a_glance()
        conversations = self._on_given_port() or self._of_chosen_services()
        recordings, timelines, warnings = [], [], []
        for each in conversations:
            protocol = self._wanted.protocol
            is_cut = each.is_cut or self._has_more or bool(self._container.damage)
            if is_cut or any(piece.lost for piece in each.pieces):
                protocol = protocol or next(iter(each.speaks()), None)
            if protocol and each.transport is not protocol.transport:
                protocol = protocol.over(each.transport)
            name = f"{self._name} ({each})"
            recording, losses = salvaged(each, name, protocol, is_cut)
            if any(turn.from_client for turn in recording.turns):
                recordings.append(recording)
            if self._wanted.run_gap_s is not None:
                timelines.append(timeline_of(each, recording))
            if each.is_guessed:
                warnings.append(_guess_in(name, each))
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
        if self._wanted.run_gap_s is not None:
            return runs_of(timelines, self._wanted.run_gap_s, self._notify)
        return self._sample(recordings, conversations) if self._wanted.is_sampled else recordings

    def _sample(
        self, recordings: list[Recording], conversations: Sequence[CapturedConversation]
    ) -> list[Recording]:
        taken, left_out = sampling.varied_sample(recordings)
        steps = []
        if self._has_more:
            frames, share = self._container.frames_read, self._container.share_read
            steps.append(f"read its first {frames:,} packets ({max(share, 0.01):.0%} of the file)")
        if left_out:
            steps.append(f"took {len(taken):,} varied conversations of {len(recordings):,}")
        if count := sum(each.is_cut for each in conversations):
            steps.append(f"kept only the start of {counted(count, 'very long conversation')}")
        if steps:
            text = (
                f"{self._name} holds more than a campaign can use, so backtalk {', '.join(steps)}."
            )
            self._notify(Notice(f"{text} To choose for yourself, keep a part: {_CUTTING}", True))
        return taken

    def _packets(self) -> Iterator[Packet]:
        self._decoder, self._has_more = Decoder(self._wanted.port), False
        frames = iter(self._container)
        yield from self._decoder.packets(islice(frames, self._limits.frames))
        self._has_more = next(frames, None) is not None

    def _gather(
        self, ports: Collection[tuple[Transport, int]]
    ) -> tuple[list[CapturedConversation], int]:
        """The conversations with the servers on these ports, and the count of other packets."""
        collector = Collector(ports, self._wanted.protocol, self._limits)
        collector.take(self._packets())
        if collector.is_over_limit and not self._wanted.is_sampled:
            raise self._too_much("The")
        self._has_more |= collector.is_over_limit
        found = collector.conversations()
        asking = [each for each in found if each.has_request]
        # In a run, a client that only listens may matter too.
        keeps_all = asking and self._wanted.run_gap_s is not None
        return found if keeps_all else asking, collector.other_packets

    def _refuse_at_a_glance(self) -> None:
        """Reading all the way up to a limit can take a minute."""
        wanted, limits = self._wanted, self._limits
        # Counted first, as a small file need not be decoded, and nothing need be kept of it.
        count = sum(1 for _ in islice(self._container, sampling.GLANCE_FRAMES))
        share = self._container.share_read * sampling.GLANCE_MARGIN
        if share >= 1 or count < sampling.GLANCE_FRAMES:
            return

        def packets() -> Iterator[Packet]:
            return Decoder(wanted.port).packets(islice(self._container, count))

        ports = [(each, wanted.port) for each in self._transports if wanted.port]
        if not ports:
            services = Survey(wanted.protocol, limits.conversations).services(packets())
            possible = [each for each in services if each.transport in self._transports]
            with suppress(SetupError):  # the rest of the file may settle the choice
                ports = [(e.transport, e.port) for e in chosen(possible, wanted, self._name)]
        collector = Collector(ports, wanted.protocol, limits.times(share))
        collector.take(packets())
        if collector.is_over_limit:
            raise self._too_much(f"Judged by its first {count:,} packets, the")

    def _too_much(self, lead: str) -> SetupError:
        return SetupError(
            f"{lead} wanted traffic in {self._name} is over the limit of {self._limits}.",
            f"Give the capture to `fuzz -i`, which takes a sample, or keep a part: {_CUTTING}",
        )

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
        services = Survey(wanted.protocol, self._limits.conversations).services(self._packets())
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
            # Between equal ports the port is right either way, and each conversation has a warning.
            if each.is_guessed and not each.has_equal_ports:
                self._notify(Notice(_guess(self._name, each.port), warning=True))
        return self._gather([(each.transport, each.port) for each in taken])[0]

    def _nothing_among(self, services: list[CapturedService]) -> NothingWanted:
        wanted = self._wanted
        kind = [wanted.protocol.name] if wanted.protocol else []
        kind += [f"requests over {wanted.transport}" if wanted.transport else "requests"]
        if wanted.only_this_port:
            kind.append(f"to port {wanted.port}")
        problem = [f"There are no {' '.join(kind)} in {self._name}.", *self._flaws()]
        if self._has_more:
            return NothingWanted(
                f"There are no {' '.join(kind)} in the first {self._limits.frames:,} packets of"
                f" {self._name}, and a campaign reads no more.",
                "Take the server's traffic from all of it first: backtalk import FILE --port N",
            )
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


def _guess_in(name: str, conversation: CapturedConversation) -> str:
    if conversation.client.port != conversation.server.port:
        return _guess(name, conversation.server.port)
    return (
        f"{name}: both sides use one port, and nothing that they say shows which is the server, so"
        f" {conversation.server} is taken for it. If that is wrong, `backtalk import` the capture,"
        " and swap > and < in the transcript."
    )


def _guess(name: str, port: int) -> str:
    return (
        f"{name}: no handshake shows which side is the server, so port {port} is taken for it."
        " If that is wrong, give --port."
    )
