"""Hiding credentials in what is shown of a campaign. Each hidden byte becomes a `*`.

The seeds tell which values are real. Those are hidden wherever they turn up, whole or in pieces,
so that what stays visible of a credential is what the fuzzer has put there.
"""

import base64
import binascii
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from itertools import accumulate, takewhile
from operator import eq
from urllib.parse import quote_from_bytes, unquote_to_bytes

from backtalk._model.case import Case
from backtalk._model.connections import replies_of
from backtalk._model.credentials import PRIVATE_KEY, SERVERS_DIGEST, URL_PASSWORD, Span, matches
from backtalk._model.events import Finding
from backtalk._model.outcome import Exchange, Outcome
from backtalk._model.protocol import Protocol
from backtalk._triage.grouping import symptom_of

# A shorter value occurs in most texts by chance. It is hidden only in a line about logging in.
_SHORTEST = 4
# How long a piece of a secret must be to be hidden: in a credential, a request, and elsewhere.
_PIECE_IN_CREDENTIAL, _PIECE_IN_REQUEST, _PIECE_ELSEWHERE = 3, 4, 10
_LOGIN_LINE = re.compile(
    rb"(?:pass|pwd|secret|token|[_-]key|communit|auth|log[io]n|cred|cookie)\w*(.*)", re.I
)
_PLAUSIBLE = re.compile(rb"(?!.*(?:%[ns]|(.)\1{15}))[ -~]+")
_HASH = re.compile(rb"(?:.* |md5)?[0-9a-f]{32,128}|[\w+/]{43}=")
_DECODED_PASSWORD = re.compile(rb"(?:.*auth=Bearer |.*\0|[^:]*:)?([^\0-\x1f]+)\x01*", re.S)
_SECRET_OPTION = re.compile(
    r"([\w.-]*(?:pass(?:word|wd|phrase)?|[_-]pwd|secret|token|community"
    r"|(?:api|secret|access)[_-]?key))(=.*)?",
    re.I | re.S,
)


class Mask:
    def __init__(self, protocol: Protocol | None = None, secrets: Iterable[bytes] = ()) -> None:
        """Without a protocol, it hides nothing."""
        self._protocol = protocol
        self._secrets = {form for each in secrets for form in _decodings(each) if form.strip()}
        forms = {form.lower() for each in self._secrets for form in _encodings(each)}
        self._in_credential = _Pieces(self._secrets, _PIECE_IN_CREDENTIAL)
        self._in_request = _Pieces(forms, _PIECE_IN_REQUEST)
        self._elsewhere = _Pieces(forms, _PIECE_ELSEWHERE)
        self._remains: dict[bytes, Span] = {}
        """What one conversation's mutations have left of the secrets."""
        short = b"|".join(re.escape(each) for each in self._secrets if len(each) < _SHORTEST)
        self._short = short and re.compile(rb"(?<![\w-])(?:%b)(?![\w-])" % short)

    @classmethod
    def of(
        cls,
        protocol: Protocol,
        seeds: Iterable[Sequence[bytes]],
        command: Sequence[str],
        password: bytes = b"",
    ) -> "Mask":
        secrets = {
            requests[index][start:end]
            for requests in seeds
            for index, (start, end) in _credentials(protocol, requests)
        }
        return cls(protocol, {*secrets, *_in_command(command), password})

    def data(self, data: bytes) -> bytes:
        """For what a server has said or printed."""
        return _starred(data, self._spans(data, self._elsewhere))

    def text(self, text: str) -> str:
        return _text_of(self.data(_bytes_of(text))) if self._protocol else text

    def label(self, label: str) -> str:
        """A label is often a request's first word, and a mutation can move a password there."""
        data = _bytes_of(label)
        return _text_of(_starred(data, self._spans(data, self._in_request)))

    def command(self, words: Sequence[str]) -> tuple[str, ...]:
        """Another build's command may hold secrets that the server's own does not."""
        own = set(_in_command(words)) if self._protocol else set()
        mask = self if own <= self._secrets else Mask(self._protocol, self._secrets | own)
        rest = ("*" * len(w) if _bytes_of(w) in own else mask.text(w) for w in words[1:])
        return *words[:1], *rest

    def title(self, finding: Finding) -> str:
        """The place is left alone. Stars in a function's name would give the password away."""
        symptom = symptom_of(finding)
        return self.text(symptom) + finding.title[len(symptom) :]

    def finding(self, finding: Finding) -> Finding:
        """Only for showing: its case, its original and its reproducer stay as they are."""
        exchanges, mask = self._conversation(finding.exchanges)
        return replace(
            finding,
            title=mask.title(finding),
            origin=mask.text(finding.origin),
            exchanges=exchanges,
            output=mask.data(finding.output),
            build=self.command(finding.build),
            variants=tuple(map(self.finding, finding.variants)),
        )

    def outcome(self, outcome: Outcome) -> Outcome:
        exchanges, mask = self._conversation(outcome.exchanges)
        return replace(outcome, exchanges=list(exchanges), output=mask.data(outcome.output))

    def _conversation(self, exchanges: Sequence[Exchange]) -> tuple[tuple[Exchange, ...], "Mask"]:
        """The masked exchanges, and a mask that also knows the secrets that appeared in them."""
        if not (protocol := self._protocol):
            return tuple(exchanges), self
        requests = [each.sent for each in exchanges]
        hidden = [list(self._spans(request, self._in_request)) for request in requests]
        found, remains = set(self._secrets), dict[bytes, Span]()
        for index, (start, end) in _credentials_by_connection(protocol, exchanges):
            value, states = requests[index][start:end], exchanges[index].states
            # What was pushed to other clients comes first, and is no answer to this request.
            states = states[-1:] if exchanges[index].pushed else states
            # No seed has a password that the fuzzer has guessed, or a cookie that was just issued.
            is_accepted = states and all(map(protocol.accepts, states))
            # An answer to a challenge is in no seed either, and lets a reader try passwords.
            is_real = is_accepted or any(map(_HASH.fullmatch, _decodings(value)))
            if value in self._secrets or (is_real and _PLAUSIBLE.fullmatch(value)):
                hidden[index].append((start, end))
                found.add(value)
                continue
            hidden[index] += [(start + low, start + high) for low, high in self._remains_in(value)]
            for form in _decodings(value):
                remains |= _with_neighbours(form, self._remains_in(form))
        for each, in_request in zip(exchanges, hidden, strict=True):
            remains |= _with_neighbours(each.sent, in_request)
            for reply in replies_of(each):
                found.update(reply[start:end] for start, end in protocol.issued_credentials(reply))
        mask = copy(self) if found == self._secrets else Mask(protocol, found)
        mask._remains = remains
        shown = tuple(
            Exchange(
                mask.label(each.label),
                _starred(each.sent, [*in_request, *mask._spans(each.sent, mask._elsewhere)]),
                mask._reply(each.received),
                tuple(map(mask.text, each.states)),
                each.connection,
                tuple(push._replace(received=mask._reply(push.received)) for push in each.pushed),
            )
            for each, in_request in zip(exchanges, hidden, strict=True)
        )
        return shown, mask

    def _reply(self, data: bytes) -> bytes:
        issued = self._protocol.issued_credentials(data) if self._protocol else ()
        return _starred(data, [*issued, *self._spans(data, self._elsewhere)])

    def _remains_in(self, mutated: bytes) -> Iterator[Span]:
        yield from self._in_credential.spans(mutated)
        for secret in self._secrets:
            yield 0, _common_prefix_length(secret, mutated)
            yield len(mutated) - _common_prefix_length(secret[::-1], mutated[::-1]), len(mutated)

    def _spans(self, data: bytes, pieces: "_Pieces") -> Iterator[Span]:
        yield from pieces.spans(data.lower())
        for pattern in (PRIVATE_KEY, SERVERS_DIGEST) if self._protocol else ():
            yield from matches(pattern, data)
        for text, (low, high) in self._remains.items():
            for start, _ in matches(re.compile(re.escape(text)), data):
                yield start + low, start + high
        if self._short:
            for rest_of_line in matches(_LOGIN_LINE, data):
                yield from matches(self._short, data, rest_of_line)


class _Pieces:
    """Finds the values, and each part of one that has at least so many bytes."""

    def __init__(self, values: Iterable[bytes], size: int) -> None:
        self._pieces: set[bytes] = set()
        for value in values:
            if len(value) >= min(size, _SHORTEST):
                pieces = (value[start : start + size] for start in range(len(value) - size + 1))
                # Base64 is full of AAAA, and so are mutations.
                self._pieces.update([each for each in pieces if len(set(each)) > 1] or [value])
        self._sizes = set(map(len, self._pieces))

    def spans(self, data: bytes) -> Iterator[Span]:
        for size in self._sizes:
            for start in range(len(data) - size + 1):
                if data[start : start + size] in self._pieces:
                    yield start, start + size


NO_MASK = Mask()


def has_credentials(protocol: Protocol, case: Case) -> bool:
    return any(_credentials(protocol, [step.message.with_defaults() for step in case]))


def _credentials_by_connection(
    protocol: Protocol, exchanges: Sequence[Exchange]
) -> Iterator[tuple[int, Span]]:
    """Another client's requests may stand between the lines of one login."""
    for connection in {each.connection for each in exchanges}:
        own = [n for n, each in enumerate(exchanges) if each.connection == connection and each.sent]
        for index, span in _credentials(protocol, [exchanges[n].sent for n in own]):
            yield own[index], span


def _credentials(protocol: Protocol, requests: Sequence[bytes]) -> Iterator[tuple[int, Span]]:
    """Each with its request's index. Lines are read together, as a login may take several."""
    first = 0
    for last, request in enumerate(requests, 1):
        if last < len(requests) and protocol.is_text and request.endswith(b"\n"):
            continue
        group = requests[first:last]
        offsets = list(accumulate(map(len, group), initial=0))
        for start, end in protocol.credentials(b"".join(group)):
            for index, (offset, each) in enumerate(zip(offsets, group, strict=False), first):
                if (low := max(start - offset, 0)) < (high := min(end - offset, len(each))):
                    yield index, (low, high)
        first = last


def _in_command(words: Sequence[str]) -> Iterator[bytes]:
    for word, following in zip(words, (*words[1:], ""), strict=False):
        option = _SECRET_OPTION.fullmatch(word)
        if option and option[2]:
            yield _bytes_of(option[2][1:])
        elif option and word.startswith("-") and not following.startswith("-"):
            yield _bytes_of(following)
        yield from URL_PASSWORD.findall(_bytes_of(word))


def _decodings(value: bytes) -> Iterator[bytes]:
    """As it was sent, and the password that the server reads from that."""
    yield from (value, unquote_to_bytes(value), re.sub(rb"\\(.)", rb"\1", value))
    with suppress(binascii.Error, UnicodeDecodeError):
        if password := _DECODED_PASSWORD.fullmatch(base64.b64decode(value, validate=True)):
            yield password[1].decode().encode()


def _encodings(value: bytes) -> Iterator[bytes]:
    """The ways in which a server may print it."""
    if len(value) < _SHORTEST:
        return
    yield from (value, quote_from_bytes(value).encode(), repr(value)[2:-1].encode())
    yield from (json.dumps(_text_of(value))[1:-1].encode(), value.hex().encode())
    yield value.hex(" ").encode()
    for shift in range(3):
        # Only the characters that do not depend on the bytes around it.
        encoded = base64.b64encode(bytes(shift) + value)
        yield encoded[(4 * shift + 2) // 3 : 4 * (shift + len(value)) // 3]


def _common_prefix_length(one: bytes, other: bytes) -> int:
    return sum(1 for _ in takewhile(bool, map(eq, one, other)))


def _with_neighbours(data: bytes, hidden: Iterable[Span]) -> dict[bytes, Span]:
    """For finding hidden bytes again where the server echoes them.

    Each key is a hidden run with enough bytes around it to be recognised. Its value is the place
    of the run in the key.
    """
    runs = {}
    for start, end in _merged(span for span in hidden if span[0] < span[1]):
        room = max(0, _SHORTEST - (end - start))
        before = min(start, room)
        if len(text := data[start - before : end + room]) >= _SHORTEST:
            runs[text] = before, before + end - start
    return runs


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _starred(data: bytes, spans: Iterable[Span]) -> bytes:
    shown = bytearray(data)
    for start, end in spans:
        shown[start:end] = b"*" * (end - start)
    return bytes(shown)


def _bytes_of(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _text_of(data: bytes) -> str:
    return data.decode(errors="surrogateescape")
