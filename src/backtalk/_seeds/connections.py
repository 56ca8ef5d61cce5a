"""Between the turns of a recording and the steps of a case, where there are several connections."""

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from backtalk._model.case import Case, Closing, Connect, Disconnect, Reconnect, Send, Step
from backtalk._model.outcome import (
    CLOSING_LABELS,
    CONNECT_LABEL,
    RECONNECT_LABEL,
    SKIPPED_LABEL,
    TRANSFER_LABEL,
    Exchange,
)
from backtalk._model.protocol import Protocol
from backtalk._model.recording import Event, Turn

_EVENTS = {
    CONNECT_LABEL: Event.OPEN,
    RECONNECT_LABEL: Event.RECONNECT,
    **{label: Event(how) for how, label in CLOSING_LABELS.items()},
}


def client_turns(turns: Sequence[Turn]) -> tuple[Turn, ...]:
    """All that the clients did. Two recordings that agree in this are the same seed."""
    return tuple(turn for turn in turns if turn.from_client or turn.event)


def _conversation_numbers(turns: Sequence[Turn]) -> Iterator[int]:
    """For each turn, a number that it shares with the turns of the same client."""
    current: dict[int, int] = {}
    for index, turn in enumerate(turns):
        if turn.event is Event.RECONNECT:
            current.clear()
        elif turn.event is Event.OPEN:
            current[turn.connection] = index
        yield current.setdefault(turn.connection, index)


def for_each_client(
    turns: Sequence[Turn],
    change: Callable[[list[Turn]], list[Turn]],
    recuts: bool = False,
) -> list[Turn]:
    """Change each client's conversation as if it were alone, and keep the order among them.

    A change that `recuts` moves only the ends of requests. A request then stands where its last
    byte was sent, and the replies stay as they are. Any other change is taken to go turn by turn.
    """
    if not any(turn.event for turn in turns):
        return change(list(turns))
    placed = [(index, turn) for index, turn in enumerate(turns) if turn.event]
    conversations = defaultdict[int, list[int]](list)
    for index, number in enumerate(_conversation_numbers(turns)):
        if not turns[index].event:
            conversations[number].append(index)
    for own in conversations.values():
        changed = change([turns[index]._replace(connection=0) for index in own])
        for from_client in (True, False):
            places = [index for index in own if turns[index].from_client == from_client]
            new = [turn for turn in changed if turn.from_client == from_client]
            if recuts and not from_client:
                new = [turns[index] for index in places]
            elif recuts:
                sent = list(accumulate(len(turns[index].data) for index in places))
                ends = accumulate(len(turn.data) for turn in new)
                places = [places[bisect_left(sent, end)] for end in ends]
            for number, turn in enumerate(new):
                index = places[min(number, len(places) - 1)]
                placed.append((index, turn._replace(connection=turns[index].connection)))
    return [turn for _, turn in sorted(placed, key=lambda each: each[0])]


def case_of_turns(turns: Sequence[Turn], protocol: Protocol) -> Case:
    """Each client's turn must be one request. The protocol sees each client's requests apart."""
    turns = client_turns(turns)
    numbers = list(_conversation_numbers(turns))
    requests = defaultdict[int, list[bytes]](list)
    for number, turn in zip(numbers, turns, strict=True):
        if turn.from_client:
            requests[number].append(turn.data)
    waiting = {number: deque(protocol.case_of(each)) for number, each in requests.items()}
    last_turns = {n: i for i, n in enumerate(numbers) if turns[i].from_client}
    case: list[Step] = []
    for index, (number, turn) in enumerate(zip(numbers, turns, strict=True)):
        if turn.event:
            case.append(step_of(turn.event, turn.connection))
            continue
        # A protocol may add steps, such as an upload after its request.
        steps, first = waiting[number], len(case)
        while steps and (
            len(case) == first or type(steps[0]) is not Send or index == last_turns[number]
        ):
            case.append(steps.popleft().on(turn.connection))
    return tuple(case)


def step_of(event: Event, connection: int) -> Step:
    if event is Event.RECONNECT:
        return Reconnect()
    return Connect(connection) if event is Event.OPEN else Disconnect(connection, Closing(event))


def event_of(step: Step) -> Event | None:
    if type(step) is Disconnect:
        return Event(step.how)
    return {Reconnect: Event.RECONNECT, Connect: Event.OPEN}.get(type(step))


def turns_of(exchange: Exchange, is_greeting: bool = False) -> Iterator[Turn]:
    """An upload is left out, as it is on no connection that a turn can name."""
    if event := _EVENTS.get(exchange.label):
        yield Turn.of_event(event, exchange.connection)
    elif not (is_greeting or exchange.label in (TRANSFER_LABEL, SKIPPED_LABEL)):
        yield Turn(True, exchange.sent, exchange.connection)
    if exchange.received:
        yield Turn(False, exchange.received, exchange.connection)
    for connection, received in exchange.pushed:
        yield Turn(False, received, connection)
