"""Replacing the values that a server issued in a recording with echoes of its live replies."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from backtalk._model.case import Case, Echo, Message, Send, resolve
from backtalk._protocols.echoes.issued import BytesSeen, Issued
from backtalk._protocols.echoes.patterns import run_patterns, word_patterns
from backtalk._protocols.wire.marks import with_echo

_MAX_TRIES_PER_REQUEST = 40
_MAX_STEPS, _MAX_JOINED_STEPS = 200, 400
_FEWEST_KEPT_BYTES = 4
_LIKE_A_TOKEN = re.compile(rb"\d{4,}|(?=.*\d)[\w+/=~%-]{6,}|[\w+/=.~%-]{16,}")
_LIKE_A_COUNTER = re.compile(rb"\d{3,}")

Replies = Sequence[bytes]
"""The greeting, then what came back for each step."""


class Learned(NamedTuple):
    echo: Echo
    step: int
    source: int
    """The step whose reply issued it, or -1 for the greeting."""


class LearnedCase(NamedTuple):
    case: Case
    learned: list[Learned]
    has_candidates: bool
    """Whether the client repeated anything that the server said, so that live runs could help."""


def learn(case: Case, recorded: Replies, live: Sequence[Replies] = ()) -> LearnedCase:
    """`live` holds the replies in runs of this case on the server, where there are any.

    They show which values really change. Without them, values are judged by their looks.
    """
    has_candidates = False
    history, steps, learned = BytesSeen(), list(case), list[Learned]()
    history.add(b"", recorded[0])
    for number, (step, reply) in enumerate(zip(case[:_MAX_STEPS], recorded[1:], strict=False)):
        message = step.message
        for issued in _candidates(message, history) if isinstance(step, Send) else ():
            has_candidates = True
            trimmed, echo = _echo(issued, history, live)
            if echo and (changed := with_echo(message, trimmed.start, echo)) is not message:
                message = changed
                learned.append(Learned(echo, number, issued.reply - 1))
        steps[number] = type(step)(message)
        history.add(message.with_defaults(), reply)
    return LearnedCase(tuple(steps), learned, has_candidates)


def issuers(conversations: Sequence[Sequence[tuple[bytes, bytes]]]) -> list[list[int]]:
    """For each list of requests and replies, the earlier lists that it needs for their tokens."""
    history, owners, needs = BytesSeen(), list[int](), list[list[int]]()
    for number, exchanges in enumerate(conversations):
        direct, own_replies = set[int](), b""
        for request, reply in exchanges[: max(0, _MAX_JOINED_STEPS - len(owners))]:
            # A conversation that was given the token itself, by its own login, needs no other.
            found = (each for each in history.issued_in(request) if each.value not in own_replies)
            direct |= {owners[each.reply] for each in found if _is_issued_anew(each, ())}
            history.add(request, reply)
            owners.append(number)
            own_replies += reply
        direct.discard(number)
        needs.append(sorted(direct.union(*(needs[each] for each in direct))))
    return needs


def _candidates(message: Message, history: BytesSeen) -> Iterator[Issued]:
    offsets = accumulate(map(len, resolve(message.segments, {})), initial=0)
    found = [
        issued._replace(start=offset + issued.start)
        for segment, offset in zip(message.segments, offsets, strict=False)
        if isinstance(segment, bytes)
        for issued in history.issued_in(segment)
    ]
    yield from sorted(found, key=lambda each: -len(each.value))[:_MAX_TRIES_PER_REQUEST]


def _echo(
    issued: Issued, history: BytesSeen, live: Sequence[Replies]
) -> tuple[Issued, Echo | None]:
    reply = history.replies[issued.reply]
    others = [run[issued.reply] for run in live if any(run[issued.reply :][:1])]
    if not issued.is_word:
        issued = _trimmed(issued, reply, others)
    if not _is_issued_anew(issued, others):
        return issued, None

    def varies(word: bytes) -> bool:
        is_number = len(word) != 3 and re.search(rb"\d", word) is not None
        return is_number or any(word not in each for each in others)

    patterns = (
        word_patterns(issued, reply, varies)
        if issued.is_word
        else run_patterns(issued, reply, others)
    )
    echoes = []
    for pattern in patterns:
        compiled = re.compile(pattern, re.S)
        values = [match[1] for each in history.replies for match in compiled.finditer(each)]
        if issued.value in values and all(map(compiled.search, others)):
            echoes.append(Echo(pattern, issued.value, values[::-1].index(issued.value)))
            if not echoes[-1].age:
                break
    return issued, min(echoes, key=lambda echo: echo.age, default=None)


def _is_issued_anew(issued: Issued, others: Sequence[bytes]) -> bool:
    value = issued.value
    if not others:
        if issued.is_word:
            return _LIKE_A_TOKEN.fullmatch(value) is not None
        return len(set(value)) >= _FEWEST_KEPT_BYTES and not value.isascii()
    # A counter begins alike in every run, but goes on differently in a mutant.
    is_counter = issued.is_word and _LIKE_A_COUNTER.fullmatch(value) is not None
    return is_counter or any(value not in other for other in others)


def _trimmed(issued: Issued, reply: bytes, others: Sequence[bytes]) -> Issued:
    """Without the constant bytes at either end, which are the message's own, to be mutated."""
    start, end = issued.offset, issued.offset + len(issued.value)
    alike = [other for other in others if len(other) == len(reply)]
    changing = [n for n in range(start, end) if any(other[n] != reply[n] for other in alike)]
    if len(alike) < 2 or not changing or changing[-1] + 1 - changing[0] < _FEWEST_KEPT_BYTES:
        return issued
    first, value = changing[0], reply[changing[0] : changing[-1] + 1]
    return issued._replace(value=value, start=issued.start + first - start, offset=first)
