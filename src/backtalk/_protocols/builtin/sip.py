"""SIP (RFC 3261), with the methods of its extensions, over UDP and TCP."""

import re
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Self
from zlib import crc32

from backtalk._model.case import Case, Message
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue, Listen
from backtalk._model.settings.target import Transport
from backtalk._protocols import sip_samples
from backtalk._protocols.wire.http_like import (
    LENGTH_VALUE,
    NEXT_MESSAGE,
    HeadDialogue,
    HeadProtocol,
    Whole,
    declared_size,
    head_length,
    header,
)
from backtalk._protocols.wire.lines import (
    CRLF,
    OTHER_LABEL,
    LineReader,
    known_verb,
    remember,
    verb_of,
)

VIA_TRANSPORT = "transport"
_RESPONSE_LABEL = "(response)"
_SERVERS_PORT = 5060
_METHODS = frozenset(map(verb_of, sip_samples.SAMPLES)) - {OTHER_LABEL}
_DIALOG_METHODS = (b"INVITE", b"SUBSCRIBE", b"REFER")

_STATUS = re.compile(rb"SIP/\d\.\d +(\d{3})(?!\d)")
_REQUEST_LINE = re.compile(rb"[A-Z]{1,24} \S{1,2048} SIP/\d\.\d")
_START_LINE = re.compile(rb"^(?:%b|%b)" % (_STATUS.pattern, _REQUEST_LINE.pattern), re.M)
_CONTENT_LENGTH = header(b"Content-Length|l", LENGTH_VALUE)
_CALL_ID = header(b"Call-ID|i", rb"(\S{1,256})")
_CSEQ = header(b"CSeq", rb"(\d{1,10})[ \t]+(\w{1,24})")
_VIA = header(
    b"Via|v", rb"SIP/\S{1,16}[ \t]+(\[[\w:.]*\]|[\w.-]+)(?P<port>:\d{1,5}|)(?P<rest>[^,\n]*)"
)
_CONTACT = header(b"Contact|m", rb"[^\n]{0,256}?[@:](127\.0\.0\.1|\[::1\]):(\d{1,5})")


def _parameter(names: bytes, name: bytes) -> re.Pattern[bytes]:
    # A line that begins with a space continues the header.
    return header(names, rb"(?:.|\n[ \t]){0,512}?;[ \t]*%b=([^;,>\s]{1,256})" % name)


def _nonce(names: bytes) -> re.Pattern[bytes]:
    return header(names, rb'(?:.|\n[ \t]){0,512}?\bnonce="([^"\n]{1,256})"')


_TAG, _TO_TAG = "to tag", _parameter(b"To|t", b"tag")
_ISSUED = {
    "nonce": _nonce(b"(?:WWW|Proxy)-Authenticate"),
    "entity tag": header(b"SIP-ETag", rb"(\S{1,256})"),
    "rseq": header(b"RSeq", rb"(\d{1,10})"),
}
_IN_REQUESTS = {
    _TAG: _TO_TAG,
    "nonce": _nonce(b"(?:Proxy-)?Authorization"),
    "entity tag": header(b"SIP-If-Match", rb"(\S{1,256})"),
    "rseq": header(b"RAck", rb"(\d{1,10})"),
}
_IN_RESPONSES = {
    "branch": _parameter(b"Via|v", b"branch"),
    "from tag": _parameter(b"From|f", b"tag"),
    "call id": _CALL_ID,
    "cseq": header(b"CSeq", rb"(\d{1,10}[ \t]+\w{1,24})"),
}
"""What a response copies from the server's request."""


def _body_size(head: bytes) -> int:
    return declared_size(head, _CONTENT_LENGTH)


def _call_id(head: bytes) -> bytes:
    call_id = _CALL_ID.search(head)
    return call_id[1] if call_id else b""


def _sequence(head: bytes) -> tuple[bytes, ...]:
    cseq = _CSEQ.search(head)
    return cseq.groups() if cseq else (b"", b"")


def _is_answered(message: bytes) -> bool:
    return bool(message) and not message.startswith((b"ACK ", b"SIP/"))


class SipDialogue(HeadDialogue):
    def __init__(self) -> None:
        super().__init__()
        self._values[VIA_TRANSPORT] = b"TCP"
        self._tags: dict[bytes, bytes] = {}
        """By Call-ID. A request of any other call gets the latest tag."""

    def send(self, message: Message) -> tuple[str, bytes]:
        data = message.render(self._values)
        if len(self._tags) > 1 and (tag := self._tags.get(_call_id(data))):
            data = message.render(self._values | {_TAG: tag})
        self._on_request(data)
        start = data.lstrip(CRLF)
        return _RESPONSE_LABEL if _STATUS.match(start) else known_verb(start, _METHODS), data

    def _on_request(self, data: bytes) -> None:
        requests = self._requests.feed(data, _body_size)
        self.awaits_reply = any(_is_answered(request.head) for request in requests)

    def _reply_size(self, head: bytes) -> int:
        return _body_size(head)

    def _on_reply(self, reply: Whole) -> State | None:
        head = reply.head
        if not (status := _STATUS.match(head)):
            if not _REQUEST_LINE.match(head):
                return None
            if _is_answered(head):
                self._learn(head, _IN_RESPONSES)
            return known_verb(head, _METHODS)
        # After any other provisional reply, the last one waits for a person.
        self.awaits_reply &= status[1] == b"100"
        self._learn(head, _ISSUED)
        if _sequence(head)[1] in _DIALOG_METHODS and (tag := _TO_TAG.search(head)):
            self._values[_TAG] = tag[1]
            remember(self._tags, _call_id(head), tag[1])
        return status[1].decode()


class SipDatagramDialogue(SipDialogue):
    def __init__(self) -> None:
        super().__init__()
        self._values[VIA_TRANSPORT] = b"UDP"
        self._heard: dict[int, tuple[bytes, ...]] = {}
        """The CSeq of recent datagrams, by checksum. A timer's repeats are not new states."""

    def _on_request(self, data: bytes) -> None:
        head = data[: head_length(data)].lstrip(CRLF)
        via, sequence = _VIA.search(head), _sequence(head)
        self._heard = {key: each for key, each in self._heard.items() if each != sequence}
        self.awaits_reply = via is not None and _is_answered(head)
        if via and _is_answered(head) and b";rport" not in via["rest"]:
            # Whatever host the Via names, the reply goes to the address that the request came from.
            self._listen(via[1], via["port"][1:])
        if contact := _CONTACT.search(head):
            self._listen(*contact.groups())

    def _listen(self, host: bytes, port: bytes) -> None:
        if port and int(port) != _SERVERS_PORT:
            self.side_requests.append(Listen("::1" if b"[" in host else "127.0.0.1", int(port)))

    def receive(self, data: bytes) -> list[State]:
        if (checksum := crc32(data)) in self._heard:
            return []
        head = data[: head_length(data)]
        remember(self._heard, checksum, _sequence(head))
        return self._states([Whole(head, b"")])


class Sip(HeadProtocol):
    name = "sip"
    transports = (Transport.UDP, Transport.TCP)
    usual_ports = (_SERVERS_PORT,)
    seeds: Sequence[Sequence[bytes]] = sip_samples.SEEDS
    sample_requests: Sequence[bytes] = sip_samples.SAMPLES
    tokens = sip_samples.TOKENS
    _content_length = _CONTENT_LENGTH

    def over(self, transport: Transport) -> Self:
        twin, via = super().over(transport), b"SIP/2.0/" + transport.upper().encode()

        def carried(requests: Sequence[bytes]) -> list[bytes]:
            return [request.replace(b"SIP/2.0/UDP", via) for request in requests]

        twin.seeds = [carried(seed) for seed in sip_samples.SEEDS]
        twin.sample_requests = carried(sip_samples.SAMPLES)
        return twin

    def start(self) -> Dialogue:
        return SipDatagramDialogue() if self.transport is Transport.UDP else SipDialogue()

    def _next_body(self, cursor: LineReader, head: bytes) -> bytes:
        if self.transport is Transport.TCP:
            return super()._next_body(cursor, head)
        start, size = cursor.position, _body_size(head)
        # A body may quote a start line or two. Reading on past more would take quadratic time.
        if not any(islice(_START_LINE.finditer(cursor.raw, start, start + size), 2, None)):
            body = super()._next_body(cursor, head)
            if len(body) == size and cursor.sees(NEXT_MESSAGE):
                return body
            cursor.position = start
        return _rest_of_datagram(cursor)

    def _references(self, head: bytes) -> Mapping[str, re.Pattern[bytes]]:
        return _IN_RESPONSES if _STATUS.match(head) else _IN_REQUESTS

    def case_of(self, requests: Sequence[bytes]) -> Case:
        if self.transport is Transport.UDP:
            requests = [_with_own_port(request) for request in requests]
        return super().case_of(requests)

    def accepts(self, state: State) -> bool:
        return not state.isdigit() or super().accepts(state)

    def recognises_request(self, request: bytes) -> bool:
        return _REQUEST_LINE.match(request) is not None


def _rest_of_datagram(cursor: LineReader) -> bytes:
    """A datagram's body may be longer or shorter than it says, and need not say."""
    following = _START_LINE.search(cursor.raw, cursor.position)
    lines = []
    while cursor.position < (following.start() if following else len(cursor.raw)):
        lines.append(cursor.line(is_content=True))
    body = b"".join(lines)
    return body.rstrip() + CRLF if cursor.typed and body else body


def _with_own_port(request: bytes) -> bytes:
    """A client on another host had port 5060 too. On loopback, the server would answer itself."""
    via = _VIA.search(request, 0, head_length(request))
    if not via or _STATUS.match(request) or b";rport" in via["rest"]:
        return request
    if int(via["port"][1:] or _SERVERS_PORT) != _SERVERS_PORT:
        return request
    before, after = request[: via.start("port")], request[via.end("port") :]
    return b"%b:%d%b" % (before, sip_samples.CLIENT_PORT, after)


PROTOCOL = Sip()
