"""Putting the connections of one run of a client into one recording, in the order of events."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from heapq import merge
from itertools import groupby
from math import inf
from typing import NamedTuple

from backtalk._model.case import MAX_CONNECTIONS
from backtalk._model.events import Notice
from backtalk._model.recording import Boundaries, Event, Recording, Turn
from backtalk._model.text import counted
from backtalk._seeds.framing import requests_in

Timed = tuple[float, Turn]


class Timeline(NamedTuple):
    """One connection. Times are in seconds."""

    recording: Recording
    """For its name and settings."""
    opened_s: float
    turns: Sequence[Timed]
    client_left: tuple[float, Event] | None = None
    """When and how the client ended its side."""
    ended_s: float = inf

    def events(self) -> Iterator[Timed]:
        yield self.opened_s, Turn.of_event(Event.OPEN)
        left_s, how = self.client_left or (self.ended_s, Event.CLOSE)
        # On the wire, a close differs from a half-close only in that the client gets no more.
        if how is Event.CLOSE and any(at > left_s and not t.from_client for at, t in self.turns):
            yield from merge(self.turns, [(left_s, Turn.of_event(Event.HALF_CLOSE))], key=_time)
            left_s = self.ended_s
        else:
            yield from self.turns
        if left_s < inf:
            yield left_s, Turn.of_event(how)


def _time(timed: Timed) -> float:
    return timed[0]


def runs_of(
    timelines: Sequence[Timeline], gap_s: float, notify: Callable[[Notice], None]
) -> list[Recording]:
    """A run is with one server, and is over once no connection has been open for `gap_s`."""
    runs, latest, crowded_out = list[_Run](), dict[object, _Run](), 0
    for each in sorted(timelines, key=lambda each: each.opened_s):
        service = each.recording.transport, each.recording.port
        run = latest.get(service)
        if run is None or each.opened_s > run.ended_s + gap_s:
            latest[service] = _Run(each)
            runs.append(latest[service])
        elif not run.add(each):
            runs.append(_Run(each))
            crowded_out += 1
    if crowded_out:
        text = f"A seed may have {MAX_CONNECTIONS} connections open at once, so those of"
        notify(Notice(f"{text} {counted(crowded_out, 'further client')} are kept apart.", True))
    return [each for each in map(_Run.recording, runs) if requests_in(each.turns)]


class _Run:
    def __init__(self, first: Timeline) -> None:
        self._numbered = [(0, first)]
        self._free_from_s = {0: first.ended_s}

    @property
    def ended_s(self) -> float:
        return max(self._free_from_s.values())

    def add(self, timeline: Timeline) -> bool:
        """On the lowest number that is free. False if none is."""
        for number in range(MAX_CONNECTIONS):
            if self._free_from_s.get(number, -inf) <= timeline.opened_s:
                self._free_from_s[number] = timeline.ended_s
                self._numbered.append((number, timeline))
                return True
        return False

    def recording(self) -> Recording:
        first, turns = self._numbered[0][1].recording, list[Turn]()
        events = (
            [(at, turn._replace(connection=number)) for at, turn in timeline.events()]
            for number, timeline in self._numbered
        )
        in_order = (turn for _, turn in merge(*events, key=_time))
        for speaker, said in groupby(in_order, key=lambda turn: turn._replace(data=b"")):
            if first.boundaries is Boundaries.STREAM and not speaker.event:
                turns.append(speaker._replace(data=b"".join(turn.data for turn in said)))
            else:
                turns += said
        # Every case begins by opening a connection, and ends by closing all.
        while turns[-1].event is Event.CLOSE:
            turns.pop()
        more = len(self._numbered) - 1
        name = f"{first.name} and {counted(more, 'more connection')}" if more else first.name
        return replace(first, name=name, turns=tuple(turns[1:]))
