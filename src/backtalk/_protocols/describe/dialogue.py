"""Giving any protocol a description, while it keeps its framing, its states and all else."""

from copy import copy
from functools import cache
from typing import Self, TypeVar, cast

from backtalk._model.case import Case, Message, Send, Transfer
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue, Protocol
from backtalk._protocols.describe.description import Description
from backtalk._protocols.describe.resolve import DialogueHistory, Sending, call_for_bytes

_KEPT_REPLY_BYTES = 64 << 10
Mixin = TypeVar("Mixin")


class _DescribedDialogue(Dialogue):
    _description: Description
    _description_history: DialogueHistory

    def send(self, message: Message) -> tuple[str, bytes]:
        description, history = self._description, self._description_history
        if request := description.request_of(message):
            sending = Sending(request, message, history)
            replacement = None
            if callback := description.callbacks.get((history.previous, request.name)):
                replacement = call_for_bytes(callback, sending, f"the edge to {request.name}")
                sending.forget()
            resolved = sending.resolved()
            message = Message.of(replacement) if replacement else resolved
            history.sent[request.name] = sending
        history.previous = request.name if request else ""
        history.replies.append(b"")
        return super().send(message)  # type: ignore[safe-super]

    def receive(self, data: bytes) -> list[State]:
        replies = self._description_history.replies
        if len(replies[-1]) < _KEPT_REPLY_BYTES:
            replies[-1] += data
        return super().receive(data)  # type: ignore[safe-super]

    def copy(self) -> Self:
        twin = super().copy()
        twin._description_history = self._description_history.copy()
        return twin


class _DescribedProtocol(Protocol):
    description: Description

    def start(self) -> Dialogue:
        dialogue = super().start()  # type: ignore[safe-super]
        if not self.description.has_links:
            return dialogue
        described = _extend(dialogue, _DescribedDialogue)
        described._description, described._description_history = self.description, DialogueHistory()
        return described


def _extend(instance: object, mixin: type[Mixin]) -> Mixin:
    """Unlike a wrapper, a subclass keeps every method and attribute that a protocol has added."""
    instance.__class__ = _subclass(cast(type, mixin), cast(type, type(instance)))
    return cast(Mixin, instance)


@cache
def _subclass(mixin: type, base: type) -> type:
    return base if issubclass(base, mixin) else type(base.__name__, (mixin, base), {})


def with_description(protocol: Protocol, description: Description) -> Protocol:
    described = _extend(copy(protocol), _DescribedProtocol)  # type: ignore[type-abstract]
    described.description = description
    return described


def description_of(protocol: Protocol) -> Description | None:
    return protocol.description if isinstance(protocol, _DescribedProtocol) else None


def steps_of(protocol: Protocol, description: Description, name: str) -> Case:
    """A described request, with the upload that the protocol adds to it."""
    uploads = [s for s in protocol.case_of([description.render(name)]) if type(s) is Transfer]
    return Send(description.message(name)), *uploads
