"""What a description adds to the mutation of recorded conversations."""

from random import Random

from backtalk._model.case import Case, Message, Send
from backtalk._model.protocol import Protocol
from backtalk._protocols.describe.description import Description
from backtalk._protocols.describe.dialogue import steps_of
from backtalk._protocols.describe.matching import Matcher
from backtalk._protocols.describe.request_editing import flattened
from backtalk._search.mutate.fields import FieldEdits
from backtalk._search.mutate.havoc import Havoc, below


class DescribedEdits:
    def __init__(self, protocol: Protocol, description: Description, havoc: Havoc) -> None:
        self._description = description
        self._matcher = Matcher(description)
        self._fields = FieldEdits(description, havoc)
        self.requests: dict[str, Case] = {}
        for name in (name for name, request in description.requests.items() if request.weight):
            first, *uploads = steps_of(protocol, description, name)
            self.requests[name] = Send(flattened(description, first.message)), *uploads
        self._names = list(self.requests)
        self._weights = [description.requests[name].weight for name in self._names]

    def edit_field(self, message: Message, rng: Random) -> Message | None:
        """None if the message fits no request, or one with nothing to mutate."""
        fielded = self._matcher.fielded(message)
        request = fielded and self._description.request_of(fielded)
        if not (fielded and request and request.slots):
            return None
        return flattened(self._description, self._fields.any_field(request, fielded, rng))

    def run_of_requests(self, rng: Random) -> Case:
        """A request drawn by weight, after the last few that lead to it."""
        (name,) = rng.choices(self._names, self._weights)
        preamble = rng.choice(self._description.preambles[name])
        kept = preamble[max(0, len(preamble) - below(rng, 4)) :]
        return tuple(step for each in (*kept, name) for step in self.requests.get(each, ()))
