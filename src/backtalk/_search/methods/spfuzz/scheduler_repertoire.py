"""Correct sequences: a description's paths, with what only the user's seeds can know."""

from collections.abc import Sequence

from backtalk._model.case import Case, Message, Send
from backtalk._model.protocol import Protocol
from backtalk._model.roles import Seed
from backtalk._protocols.describe.description import Description
from backtalk._protocols.describe.dialogue import steps_of
from backtalk._protocols.describe.matching import Matcher


class Repertoire:
    def __init__(self, protocol: Protocol, description: Description) -> None:
        self._protocol, self._description = protocol, description
        self.matcher = Matcher(description)
        self._steps = {name: steps_of(protocol, description, name) for name in description.requests}
        self._logins = {name for name, s in self._steps.items() if self._login_label(s[0].message)}
        self._login: Case = ()
        self._login_labels = 0
        self._recorded: set[str] = set()

    def learn(self, seed: Seed) -> None:
        """Take the requests that the server accepted in place of the described ones."""
        accepted = [
            index
            for index, (step, states) in enumerate(zip(seed.case, seed.replies[1:], strict=False))
            if type(step) is Send and states and self._protocol.accepts(states[-1])
        ]
        logins = {self._login_label(seed.case[n].message): n for n in accepted}
        logins.pop("", None)
        is_best = len(logins) > self._login_labels
        recorded: dict[str, Message] = {}
        for index in accepted:
            message = self.matcher.fielded(seed.case[index].message)
            if message and (request := self._description.request_of(message)):
                recorded[request.name] = message
        for name, message in recorded.items():
            if name not in self._recorded or (is_best and name in self._logins):
                self._steps[name] = Send(message), *self._steps[name][1:]
        self._recorded |= recorded.keys()
        if is_best:
            self._login_labels = len(logins)
            login = seed.case[: max(logins.values()) + 1]
            # A login that is the description's own must not stand in for its other paths.
            described = set(map(self._description.render, self._logins))
            is_own = all(login[n].message.with_defaults() in described for n in logins.values())
            self._login = () if is_own else login

    def steps(self, name: str) -> Case:
        return self._steps[name]

    def sequence(self, path: Sequence[str]) -> Case:
        """A path that goes beyond the login begins with the user's, however that was done."""
        last = max((n for n, name in enumerate(path) if name in self._logins), default=len(path))
        if self._login and last < len(path) - 1:
            return self._login + self.sequence(path[last + 1 :])
        return tuple(step for name in path for step in self._steps[name])

    def _login_label(self, message: Message) -> str:
        labels = self._protocol.login_labels
        label = self._protocol.start().send(message)[0] if labels else ""
        return label if label in labels else ""
