"""Telling a wedged server from one that refuses a probe because a client has changed its state."""

import re
from collections.abc import Callable, Sequence

from backtalk._model.case import Case, Message, Send
from backtalk._model.outcome import Exchange, State
from backtalk._model.protocol import Protocol
from backtalk._protocols.wire.packets import MALFORMED
from backtalk._target.health_probe import Replies

# Servers often give these two the same code as any other refusal, so only the words tell.
_LOCKED_OUT = re.compile(
    rb"(?i)locked out|(?:account|user|address)\b[\w ]{0,40}\b(?:locked|blocked)|\bbanned"
    rb"|too many (?:\w+ ){0,2}(?:fail|attempt|tries|requests)|not allowed at this time"
)
_UNAVAILABLE = re.compile(
    rb"(?i)(?:too many|max(?:imum)? number of) (?:\w+ )?(?:users|clients|connections|sessions)"
    rb"|too many open files|out of memory|overloaded"
    rb"|(?:server|service) (?:is )?(?:too )?(?:busy|full|unavailable|not available)"
)
_LONGEST_REASON = 200


def is_wedge(
    protocol: Protocol,
    probe: Case,
    healthy: Replies,
    answers: Sequence[Exchange],
    play: Callable[[Case], Sequence[Exchange]],
) -> bool:
    """For a probe whose `answers` are worse than its `healthy` replies.

    `play` may be asked for one more conversation with the server as it is now.
    """
    step = _first_refused(protocol, healthy, answers)
    refusals = (each for each in answers[: step + 1] if not _accepts(protocol, each.states))
    if any(_LOCKED_OUT.search(_reason(each)) for each in refusals):
        return False
    # At the greeting, there is no request yet that could be wrong.
    if not 0 < step < len(answers) or not (refusal := answers[step]).states:
        return True
    if _blames_itself(protocol, refusal):
        return True
    if not isinstance(request := probe[step - 1], Send):
        return False
    # A server that still reads its requests tells a sound one from nonsense.
    control = play((*probe[: step - 1], request.with_message(_nonsense(protocol, refusal.sent))))
    return len(control) > step and _gist(protocol, control[step]) == _gist(protocol, refusal)


def _accepts(protocol: Protocol, states: Sequence[State]) -> bool:
    return any(map(protocol.accepts, states))


def _first_refused(protocol: Protocol, healthy: Replies, answers: Sequence[Exchange]) -> int:
    """The first step that is no longer accepted, or else the first that was not reached."""
    for step, (then, now) in enumerate(zip(healthy, answers, strict=False)):
        if _accepts(protocol, then) and not _accepts(protocol, now.states):
            return step
    return len(answers)


def _blames_itself(protocol: Protocol, refusal: Exchange) -> bool:
    pattern = protocol.unavailable_states
    has_state = any(each == MALFORMED or re.fullmatch(pattern, each) for each in refusal.states)
    return has_state or bool(_UNAVAILABLE.search(_reason(refusal)))


def _reason(reply: Exchange) -> bytes:
    """Only the first line, as a body may hold any words."""
    return reply.received[:_LONGEST_REASON].partition(b"\r\n")[0]


def _gist(protocol: Protocol, reply: Exchange) -> tuple[tuple[State, ...], bytes]:
    """Other bytes may differ each time, as an id or a date does."""
    return reply.states, _reason(reply) if protocol.is_text else b""


def _nonsense(protocol: Protocol, request: bytes) -> Message:
    """It ends as the request does, so that the server need not wait for more."""
    end = len(request) - protocol.margins(request)[1]
    return Message.of(re.sub(rb"[^\r\n]", b"z", request[:end]), request[end:])
