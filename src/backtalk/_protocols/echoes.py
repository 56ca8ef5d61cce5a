"""Finding the values that a server issued in a recording, to take them from its live replies."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from backtalk._model.case import Case, Echo, Message, Send, resolve
from backtalk._protocols.custom.reply_states import looks_like_text
from backtalk._protocols.wire.marks import with_echo

_SEARCHED_BYTES = 1 << 13
_REMEMBERED = 64
_WORD_PATTERNS = (re.compile(rb"[\w+/.~%-]+={0,2}"), re.compile(rb"[A-Za-z0-9]+"))
# Two bytes match by chance once in 65,536 places, so they only count in short messages.
_RUN_BYTES, _SHORT_RUN_BYTES, _FEW_PLACES = 4, 2, 1000
_SHORTEST_WORD_IN_BINARY = 8

_CONTEXT_WORDS, _CONTEXT_BYTES = 4, 80
_HEADER_BYTES, _NEARBY_BYTES = 8, 4
_PIECE = re.compile(rb"[A-Za-z0-9]+[^A-Za-z0-9]*|[^A-Za-z0-9]+")
_HEX_DIGIT = rb"[0-9A-Fa-f]"
_DELIMITERS = b"\"'<>;,&"

_MAX_TRIES_PER_REQUEST = 40
_MAX_STEPS, _MAX_JOINED_STEPS = 200, 400
_FEWEST_KEPT_BYTES = 4
_LIKE_A_TOKEN = re.compile(rb"\d{4,}|(?=.*\d)[\w+/=~%-]{6,}|[\w+/=.~%-]{16,}")
_LIKE_A_COUNTER = re.compile(rb"\d{3,}")

Replies = Sequence[bytes]
"""The greeting, then what came back for each step."""


class Issued(NamedTuple):
    value: bytes
    start: int
    """The value's offset in the request that was searched."""
    reply: int
    offset: int
    """The value's offset in that reply."""
    is_word: bool


class BytesSeen:
    """What both sides have said so far."""

    def __init__(self) -> None:
        self.replies: list[bytes] = []
        self._said = b""
        self._said_before: list[int] = []

    def add(self, request: bytes, reply: bytes) -> None:
        self._said += request[:_SEARCHED_BYTES] + b"\n"
        self._said_before.append(len(self._said))
        self.replies.append(reply[:_SEARCHED_BYTES])

    def _was_said(self, value: bytes, reply: int) -> bool:
        """Whether the client had said this before that reply."""
        return self._said.find(value, 0, self._said_before[reply]) >= 0

    def issued_in(self, data: bytes) -> Iterator[Issued]:
        """The values in `data` that the server said first, the best first. They may overlap."""
        data, found = data[:_SEARCHED_BYTES], list[Issued]()
        for index in range(max(0, len(self.replies) - _REMEMBERED), len(self.replies)):
            reply = self.replies[index]
            if looks_like_text(reply):
                found += _common_words(data, reply, index)
            else:  # it may carry text, as a frame of WebSocket or HTTP/2 does
                found += _common_words(data, reply, index, _SHORTEST_WORD_IN_BINARY)
                found += _common_runs(data, reply, index)
        for each in sorted(found, key=_rank):
            if not self._was_said(each.value, each.reply):
                yield each


def _rank(issued: Issued) -> tuple[bool, int]:
    """A word is found by what precedes it, which tells replies apart better than an offset does."""
    return not issued.is_word, -len(issued.value)


def _common_words(data: bytes, reply: bytes, index: int, shortest: int = 2) -> Iterator[Issued]:
    spans = {word.span() for pattern in _WORD_PATTERNS for word in pattern.finditer(data)}
    for start, end in sorted(spans):
        value = data[start:end]
        if len(value) >= shortest and value in reply:
            whole = rb"(?<![A-Za-z0-9])%b(?![A-Za-z0-9])" % re.escape(value)
            if match := re.search(whole, reply):
                yield Issued(value, start, index, match.start(), is_word=True)


def _common_runs(data: bytes, reply: bytes, index: int) -> Iterator[Issued]:
    shortest = _SHORT_RUN_BYTES if len(data) * len(reply) <= _FEW_PLACES else _RUN_BYTES
    start = 0
    while start + shortest <= len(data):
        end = start + shortest
        if data[start:end] not in reply:
            start += 1
            continue
        # Doubling steps, as a long echo would cost a search for each byte.
        for step in (1 << n for n in range(13, -1, -1)):
            if end + step <= len(data) and data[start : end + step] in reply:
                end += step
        yield Issued(data[start:end], start, index, reply.find(data[start:end]), is_word=False)
        # A short match by chance may have taken the first bytes of a real one.
        start = start + 1 if end - start < 2 * _RUN_BYTES else end


def word_patterns(issued: Issued, reply: bytes, varies: Callable[[bytes], bool]) -> Iterator[bytes]:
    """Patterns that find a word by the words before it. `varies` says which are not reliable."""
    value, offset = issued.value, issued.offset
    line_start = max(reply.rfind(b"\n", 0, offset) + 1, offset - _CONTEXT_BYTES)
    pieces = _PIECE.findall(reply[line_start:offset])
    contexts, context, has_anchor = [], b"", False
    for piece in reversed(pieces[-_CONTEXT_WORDS:]):
        word = re.split(rb"[^A-Za-z0-9]", piece)[0]
        loose = bool(word) and varies(word)
        has_anchor |= bool(word) and not loose
        context = (rb"\w+" if loose else word) + re.escape(piece[len(word) :]) + context
        if has_anchor:
            contexts.append(rb"\b" + context if word else context)
    if len(pieces) <= _CONTEXT_WORDS:
        contexts.append(rb"(?<![^\n])" + context)
    stops = re.escape(bytes(sorted({*_DELIMITERS, *reply[offset + len(value) :][:1]} - {*value})))
    anything = rb"[^\s\x00%b]" % stops
    # An unpadded random number is sometimes a few digits shorter.
    sizes = b"{%d,}" % max(1, len(value) - 3), b"{%d}" % len(value)
    is_hex = re.fullmatch(_HEX_DIGIT + b"+", value)
    for letters in (_HEX_DIGIT, anything) if is_hex else (anything,):
        for each in contexts:
            yield from (b"%b(%b%b)(?!%b)" % (each, letters, size, anything) for size in sizes)
    yield from (b"%b(.%b)" % (each, sizes[1]) for each in contexts)


def run_patterns(issued: Issued, reply: bytes, others: Sequence[bytes]) -> Iterator[bytes]:
    """Patterns that find bytes by offset and by what `others`, the reply in other runs, shares."""
    offset, size = issued.offset, len(issued.value)
    value = b"(.{%d})" % size

    def kept(index: int) -> bytes:
        byte = reply[index : index + 1]
        return b"\\x%02x" % byte[0] if all(o[index : index + 1] == byte for o in others) else b"."

    if all(len(other) == len(reply) for other in others):
        most = min(offset, _HEADER_BYTES)
        # Without other runs, any byte may be one that varies, so the fewest are relied on.
        for count in (most,) if others else range(min(1, most), most + 1):
            header = b"".join(map(kept, range(count)))
            rest = b"" if header.strip(b".") else rb".{%d}\Z" % (len(reply) - offset - size)
            yield rb"\A%b.{%d}%b%b" % (header, offset - count, value, rest)
        return
    nearby = reply[max(0, offset - _NEARBY_BYTES) : offset]
    for start in range(len(nearby) - 1):
        yield b"".join(b"\\x%02x" % byte for byte in nearby[start:]) + value
    first = kept(0) if offset else b""
    yield rb"\A%b.*%b.{%d}\Z" % (first, value, len(reply) - offset - size)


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
        steps[number] = step.with_message(message)
        history.add(message.with_defaults(), reply)
    return LearnedCase(tuple(steps), learned, has_candidates)


def issuers(conversations: Sequence[Sequence[tuple[bytes, bytes]]]) -> list[list[int]]:
    """For each conversation, the earlier conversations that issued the tokens that it uses."""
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
    yield from sorted(found, key=_rank)[:_MAX_TRIES_PER_REQUEST]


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
    """Drop the bytes at either end that are the same in every run, so that they can be mutated."""
    start, end = issued.offset, issued.offset + len(issued.value)
    alike = [other for other in others if len(other) == len(reply)]
    changing = [n for n in range(start, end) if any(other[n] != reply[n] for other in alike)]
    if len(alike) < 2 or not changing or changing[-1] + 1 - changing[0] < _FEWEST_KEPT_BYTES:
        return issued
    first, value = changing[0], reply[changing[0] : changing[-1] + 1]
    return issued._replace(value=value, start=issued.start + first - start, offset=first)
