"""The clients of a case. Each step that opens a connection begins a new client."""

from collections.abc import Sequence

from backtalk._model.case import OPENING, Case, Closing, Connect, Disconnect, Reconnect, Step
from backtalk._model.outcome import Exchange


def replies_of(exchange: Exchange) -> list[bytes]:
    """What each client received, beginning with the one whose step it is."""
    return [exchange.received, *(push.received for push in exchange.pushed)]


def clients_of_steps(case: Sequence[Step]) -> list[int | None]:
    """For each step, its client, counted from 0. None if its connection has never been opened."""
    current, count, clients = {0: 0}, 1, list[int | None]()
    for step in case:
        if type(step) is Reconnect:
            current.clear()
        if type(step) in OPENING:
            current[step.connection], count = count, count + 1
        clients.append(current.get(step.connection))
    return clients


def each_alone(case: Case) -> list[Case]:
    """Each client's steps as a case of its own."""
    alone: dict[int | None, list[Step]] = {0: []}
    for client, step in zip(clients_of_steps(case), case, strict=True):
        steps = alone.setdefault(client, [])
        if type(step) not in OPENING:
            steps.append(step.on(0))
    return [tuple(steps) for client, steps in alone.items() if client is not None]


def one_at_a_time(case: Case) -> Case:
    """Each client takes all its steps, and leaves, before the next comes."""
    first, *later = each_alone(case)
    steps = list(first)
    for alone in later:
        if steps[-1:] == [Disconnect()]:
            steps.pop()
        steps += Reconnect(), *alone
    return tuple(steps)


def open_connections(case: Sequence[Step]) -> list[int]:
    """Those on which a client may still send after these steps, oldest first."""
    numbers = [0]
    for step in case:
        if type(step) is Reconnect:
            numbers = [0]
        elif type(step) in (Connect, Disconnect):
            numbers = [number for number in numbers if number != step.connection]
            numbers += [step.connection] * (type(step) is Connect)
    return numbers


def ends_half_closed(case: Case) -> bool:
    return bool(case) and type(last := case[-1]) is Disconnect and last.how is Closing.HALF_CLOSE


def half_closed(case: Case) -> Case:
    """For a server that answers only once the client has finished."""
    if not case or type(case[-1]) is Disconnect:
        return case
    return *case, Disconnect(case[-1].connection, Closing.HALF_CLOSE)


def rebuilt(clients: Sequence[int | None], steps: Sequence[Step]) -> Case:
    """A case in which these clients take these steps, on connections numbered from 0.

    Of a client's opening steps only the first is kept, and none for the first client.
    """
    numbers: dict[int, int] = {}
    case: list[Step] = []
    for client, step in zip(clients, steps, strict=True):
        if client is None:
            continue
        if client not in numbers:
            if type(step) is Reconnect and numbers:
                numbers.clear()
                case.append(step)
            elif numbers:
                case.append(Connect(len(numbers)))
            numbers[client] = len(numbers)
        if type(step) not in OPENING:
            case.append(step.on(numbers[client]))
    return tuple(case)
