"""Edits that bring a second client into a case, or take a client out of it."""

from collections.abc import Callable
from random import Random
from typing import NamedTuple

from backtalk._model.case import (
    WITH_MESSAGE,
    Case,
    Closing,
    Connect,
    Disconnect,
    Message,
    Reconnect,
    Send,
    Step,
    Transfer,
    connection_at,
    count_connections,
)
from backtalk._model.connections import each_alone, open_connections
from backtalk._model.protocol import Protocol
from backtalk._model.roles import Choice, Mutator, Seed
from backtalk._model.time_shares import TimeShares
from backtalk._search.mutate.default import MAX_STEPS
from backtalk._search.mutate.havoc import below
from backtalk._search.mutate.material import request_at

_OWN, _OTHER = "clients", "other"
# Where these edits find nothing, this leaves them about a 30th of the time.
_WEIGHT = 0.02
# A second connection may cost a server its snapshot, so that price is paid once for several.
_BATCH = 8
_MOST_OPEN, _MOST_CONNECTIONS = 3, 5
_LONGEST_LOGIN = 8
_LOGS_IN, _AS_SOMEONE_ELSE, _FROM_OWN_CASE = 0.85, 0.35, 0.5
_CLOSINGS = tuple(Closing)
_LETTERS, _DIGITS = b"abcdefghijklmnopqrstuvwxyz", b"0123456789"


class _Conversation(NamedTuple):
    """What one client of a seed sent."""

    login: Case
    requests: Case


class _Draft:
    """A mutant, which grows from its prefix on."""

    def __init__(self, choice: Choice) -> None:
        case = choice.seed.case
        self.steps = list(case[: choice.start])
        self.rest = case[choice.start :]
        """The steps of the seed that have not been placed yet."""
        self.own = connection_at(case, choice.start)
        """The connection whose turn it was."""

    def add(self, steps: Case, connection: int) -> None:
        self.steps += [step.on(connection) for step in steps]

    def take(self, count: int) -> Case:
        """The seed's next steps, without parting a request from its upload."""
        count += count > 0 and Transfer in map(type, self.rest[count : count + 1])
        taken, self.rest = self.rest[:count], self.rest[count:]
        return taken

    def take_request(self) -> Case:
        return self.take(1) if Send in map(type, self.rest[:1]) else ()

    def others(self) -> list[int]:
        return [number for number in open_connections(self.steps) if number != self.own]


class ClientsMutator:
    """Gives these edits a share of another mutator's turns, by what they find."""

    def __init__(self, other: Mutator, protocol: Protocol) -> None:
        self.last_mutation = ""
        self._other = other
        self._protocol = protocol
        edits: dict[str, tuple[Callable[[_Draft, Random], None], float]] = {
            "new connection": (self._go_on_anew, 3),
            "second client": (self._add_client, 4),
            "move to other client": (self._move_step, 2),
            "drop client": (self._drop_client, 2),
        }
        self._edits = {name: edit for name, (edit, _) in edits.items()}
        self._edit_shares = TimeShares({name: weight for name, (_, weight) in edits.items()})
        self._shares = TimeShares({_OWN: _WEIGHT, _OTHER: 1})
        self._is_own_batch = self._was_own = False
        self._left_in_batch = 0
        self._given: list[_Conversation] = []
        """Of the user's seeds."""
        self._fruitful: list[_Conversation] = []
        self._of_seed: tuple[Seed | None, list[_Conversation]] = None, []

    def add(self, seed: Seed) -> None:
        self._other.add(seed)
        if seed.initial or seed.has_new_edges:
            (self._given if seed.initial else self._fruitful).extend(self._conversations(seed))

    def credit(self, choice: Choice, mutation: str, gain: float, cost: float) -> None:
        is_own = mutation in self._edits
        if is_own:
            self._edit_shares.credit(mutation, gain, cost)
        # The mutant that follows a batch has had to take the snapshot again.
        self._shares.credit(_OWN if is_own or (self._was_own and not gain) else _OTHER, gain, cost)
        self._was_own = is_own

    def mutate(self, choice: Choice, rng: Random) -> Case:
        if not self._left_in_batch:
            self._left_in_batch, self._is_own_batch = _BATCH, self._shares.draw(rng) == _OWN
        self._left_in_batch -= 1
        if not (self._is_own_batch and (case := self._edited(choice, rng))):
            case = self._other.mutate(choice, rng)
            self.last_mutation = self._other.last_mutation
        return case

    def _edited(self, choice: Choice, rng: Random) -> Case:
        """Empty if the case would grow too large."""
        if self._of_seed[0] is not choice.seed:
            self._of_seed = choice.seed, self._conversations(choice.seed)
        draft = _Draft(choice)
        self.last_mutation = self._edit_shares.draw(rng)
        self._edits[self.last_mutation](draft, rng)
        is_small = len(draft.steps) <= max(MAX_STEPS, 2 * len(choice.seed.case))
        most = max(_MOST_CONNECTIONS, count_connections(choice.seed.case))
        return tuple(draft.steps) if is_small and count_connections(draft.steps) <= most else ()

    def _go_on_anew(self, draft: _Draft, rng: Random) -> None:
        """What one connection has left behind may trip up the next."""
        draft.steps += draft.take(below(rng, 2))
        if draft.own or draft.others():
            draft.steps.append(Connect(draft.own))
        else:
            draft.steps.append(Reconnect())
        draft.add(self._login(rng), draft.own)
        self._go_on(draft, 1 + below(rng, 3), rng)

    def _add_client(self, draft: _Draft, rng: Random) -> None:
        """Another client logs in and makes some requests, and then the first goes on."""
        draft.steps += draft.take(below(rng, 2))
        other = self._other_client(draft, rng, is_new=rng.random() < 0.7)
        draft.add(self._requests(below(rng, 4), rng), other)
        if rng.random() < 0.25:
            draft.steps.append(Disconnect(other, rng.choice(_CLOSINGS)))
        self._go_on(draft, below(rng, 4), rng)

    def _move_step(self, draft: _Draft, rng: Random) -> None:
        moved = draft.take_request() or self._requests(1, rng)
        draft.add(moved, self._other_client(draft, rng, is_new=False))
        self._go_on(draft, below(rng, 3), rng)

    def _drop_client(self, draft: _Draft, rng: Random) -> None:
        """A client leaves, or only stalls, mostly in the middle of a request. Another goes on."""
        is_met = rng.random() < 0.4
        other = self._other_client(draft, rng, is_new=False) if is_met else None
        request = draft.take_request() or self._requests(1, rng)
        if request and rng.random() < 0.7:
            data = request[-1].message.with_defaults()
            cut = request[-1].with_message(Message.of(data[: 1 + below(rng, len(data) - 1)]))
            request = *request[:-1], cut
        draft.add(request, draft.own)
        if rng.random() < 0.85:
            draft.steps.append(Disconnect(draft.own, rng.choice(_CLOSINGS)))
        if other is None and rng.random() < 0.6:
            other = self._other_client(draft, rng, is_new=False)
        if other is not None:
            draft.add(draft.take_request() + self._requests(below(rng, 3), rng), other)

    def _other_client(self, draft: _Draft, rng: Random, is_new: bool) -> int:
        """The number of one that is there already, or of one that now connects and logs in."""
        others = draft.others()
        if others and (not is_new or len(others) + 1 >= _MOST_OPEN):
            return rng.choice(others)
        number = next(n for n in range(_MOST_OPEN + 1) if n not in (draft.own, *others))
        draft.steps.append(Connect(number))
        draft.add(self._login(rng), number)
        return number

    def _go_on(self, draft: _Draft, count: int, rng: Random) -> None:
        """With the seed's next steps, or else with some requests."""
        if draft.rest and rng.random() < 0.7:
            draft.steps += draft.take(count)
        else:
            draft.add(self._requests(count, rng), draft.own)

    def _conversation(self, rng: Random) -> _Conversation:
        if (own := self._of_seed[1]) and rng.random() < _FROM_OWN_CASE:
            return rng.choice(own)
        known = self._fruitful if self._fruitful and rng.random() < 0.4 else self._given
        return rng.choice(known or [_Conversation((), ())])

    def _login(self, rng: Random) -> Case:
        if rng.random() >= _LOGS_IN:
            return ()
        login, requests = self._conversation(rng)
        if not self._protocol.login_labels:  # then any first requests may be one
            login = requests[: below(rng, 3)]
        if login and rng.random() < _AS_SOMEONE_ELSE:
            index = below(rng, len(login))
            return *login[:index], self._with_other_name(login[index], rng), *login[index + 1 :]
        return login

    def _with_other_name(self, step: Step, rng: Random) -> Step:
        """One letter or digit after the request's name is changed, which may make another user."""
        segments = list(step.message.segments)
        name_length = self._protocol.margins(step.message.with_defaults())[0]
        places = [
            (index, offset)
            for index, segment in enumerate(segments)
            if type(segment) is bytes
            for offset in range(name_length * (index == 0), min(len(segment), 256))
            if segment[offset : offset + 1].isalnum()
        ]
        if places:
            index, offset = rng.choice(places)
            if type(data := segments[index]) is bytes:
                new = rng.choice(_DIGITS if data[offset] in _DIGITS else _LETTERS)
                segments[index] = data[:offset] + bytes([new]) + data[offset + 1 :]
        return step.with_message(Message(tuple(segments)))

    def _requests(self, count: int, rng: Random) -> Case:
        """Successive ones of some client, as a request often prepares for the next."""
        requests = self._conversation(rng).requests
        if not (count and requests):
            return ()
        first = below(rng, len(requests))
        first -= first > 0 and type(requests[first]) is Transfer
        last = min(first + count, len(requests)) - 1
        return requests[first:last] + request_at(requests, last)

    def _conversations(self, seed: Seed) -> list[_Conversation]:
        found = []
        for alone in each_alone(seed.case):
            if steps := tuple(step for step in alone if type(step) in WITH_MESSAGE):
                length = self._login_length(steps)
                found.append(_Conversation(steps[:length], steps[length:]))
        return found

    def _login_length(self, steps: Case) -> int:
        """Up to the end of the first run of requests that log in."""
        labels, length = self._protocol.login_labels, 0
        dialogue = self._protocol.start()
        for count, step in enumerate(steps[:_LONGEST_LOGIN] if labels else (), 1):
            if dialogue.send(step.message)[0] in labels:
                length = count
            elif length:
                break
        return length
