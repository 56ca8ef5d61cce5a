"""SIP (RFC 3261), with the methods of its extensions, over UDP and TCP."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import islice
from typing import Self
from zlib import crc32

from backtalk._model.case import Case, Message
from backtalk._model.credentials import Login
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue, Listen
from backtalk._model.settings.target import Transport
from backtalk._protocols.describe.description import Description
from backtalk._protocols.wire.http_like import (
    LENGTH_VALUE,
    NEXT_MESSAGE,
    HeadDialogue,
    HeadProtocol,
    Whole,
    compose,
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
    terminated,
    verb_of,
)
from backtalk._protocols.wire.templates import graph, requests_of

_CLIENT_PORT = 25060
_CLIENT = f"127.0.0.1:{_CLIENT_PORT}"
_OWN_CONTACT = f"Contact: <sip:alice@{_CLIENT}>"
_ALICE, _BOB = "sip:alice@127.0.0.1", "sip:bob@127.0.0.1"


def _request(
    method: str,
    number: int,
    *headers: str,
    call: str = "call",
    to: str = _BOB,
    in_dialog: bool = False,
    content: tuple[str, bytes] = ("", b""),
) -> bytes:
    kind, body = content
    to_tag = ";tag=b1" if in_dialog else ""
    return compose(
        f"{method} {'sip:127.0.0.1' if method == 'REGISTER' else to} SIP/2.0",
        f"Via: SIP/2.0/UDP {_CLIENT};rport;branch=z9hG4bK-{call}-{number}",
        "Max-Forwards: 70",
        f'From: "Alice" <{_ALICE}>;tag=a1',
        f"To: <{to}>{to_tag}",
        f"Call-ID: {call}@127.0.0.1",
        f"CSeq: {number} {method}",
        *headers,
        *([f"Content-Type: {kind}"] if kind else []),
        f"Content-Length: {len(body)}",
        body=body,
    )


def _register(number: int, *headers: str) -> bytes:
    return _request("REGISTER", number, *headers, call="register", to=_ALICE)


# fmt: off
_OFFER = "application/sdp", b"".join(terminated(
    "v=0", "o=alice 1 1 IN IP4 127.0.0.1", "s=-", "c=IN IP4 127.0.0.1", "t=0 0",
    "m=audio 20004 RTP/AVP 0 101", "a=rtpmap:0 PCMU/8000", "a=rtpmap:101 telephone-event/8000",
))
_PRESENCE = "application/pidf+xml", (
    b'<presence xmlns="urn:ietf:params:xml:ns:pidf" entity="sip:alice@127.0.0.1">'
    b'<tuple id="t"><status><basic>open</basic></status></tuple></presence>\r\n'
)
_REGISTER = _register(1, _OWN_CONTACT + ";q=0.5", "Expires: 3600")
_UNREGISTER = _register(3, "Contact: *", "Expires: 0")
_OPTIONS = _request("OPTIONS", 1, "Accept: application/sdp", call="options", to="sip:127.0.0.1")
_INVITE = _request("INVITE", 1, _OWN_CONTACT, "Supported: 100rel, timer", content=_OFFER)
_ACK = _request("ACK", 1, in_dialog=True)
_CANCEL = _request("CANCEL", 1)
_INFO = _request("INFO", 4, in_dialog=True, content=("application/dtmf-relay", b"Signal=5\r\n"))
_BYE = _request("BYE", 7, in_dialog=True)
_MESSAGE = _request("MESSAGE", 1, call="message", content=("text/plain", b"Hello\r\n"))
_SUBSCRIBE = _request("SUBSCRIBE", 1, _OWN_CONTACT, "Event: presence", "Expires: 600", call="watch")
_PUBLISH = _request("PUBLISH", 1, "Event: presence", call="publish", to=_ALICE, content=_PRESENCE)

_SEEDS = (
    (_REGISTER, _OPTIONS, _MESSAGE, _UNREGISTER),
    (_INVITE, _ACK, _INFO, _BYE),
    (_REGISTER, _PUBLISH, _SUBSCRIBE, _INVITE, _CANCEL, _ACK),
)
_SAMPLES = (
    _REGISTER, _UNREGISTER, _OPTIONS, _INVITE, _ACK, _CANCEL, _INFO, _BYE, _MESSAGE, _SUBSCRIBE,
    _PUBLISH,
    _register(2, _OWN_CONTACT,
              'Authorization: Digest username="alice", realm="127.0.0.1", nonce="n", '
              f'uri="sip:127.0.0.1", response="{"0" * 32}", qop=auth, nc=00000001, cnonce="c"'),
    _request("INVITE", 1, _OWN_CONTACT, call="self", to=_ALICE, content=_OFFER),
    _request("PRACK", 2, "RAck: 1 1 INVITE", in_dialog=True),
    _request("UPDATE", 3, _OWN_CONTACT, "Session-Expires: 90", in_dialog=True, content=_OFFER),
    _request("REFER", 5, _OWN_CONTACT, "Refer-To: <sip:carol@127.0.0.1>", in_dialog=True),
    _request("NOTIFY", 6, _OWN_CONTACT, "Event: refer", "Subscription-State: active;expires=60",
             in_dialog=True, content=("message/sipfrag", b"SIP/2.0 200 OK\r\n")),
    _request("PUBLISH", 2, "Event: presence", "SIP-If-Match: e1", call="publish", to=_ALICE),
    compose(f"OPTIONS {_BOB} SIP/2.0", f"v: SIP/2.0/UDP {_CLIENT};branch=z9hG4bK-compact",
            f"f: <{_ALICE}>;tag=a1", f"t: <{_BOB}>", "i: compact", "CSeq: 1 OPTIONS",
            f"m: <sip:alice@{_CLIENT}>", "k: path", "l: 0"),
    compose("SIP/2.0 200 OK", "Via: SIP/2.0/UDP 127.0.0.1;branch=z9hG4bK-server",
            f"From: <{_BOB}>;tag=b1", f"To: <{_ALICE}>;tag=a1", "Call-ID: call@127.0.0.1",
            "CSeq: 1 NOTIFY", _OWN_CONTACT, "Content-Length: 0"),
)
_TOKENS = (
    b"sip:", b"sips:", b"tel:+1", b"<", b">", b"@", b":", b";", b",", b"\"", b"\\", b"?a=b", b"%40",
    b"*", b"[::1]", b"\r\n ", b";lr", b";tag=", b";branch=z9hG4bK", b";received=127.0.0.1",
    b";maddr=127.0.0.1", b";transport=tcp", b";user=phone", b";expires=0", b";ttl=1",
    b';+sip.instance="<urn:uuid:0>"', b";reg-id=1", b"\r\nRoute: <sip:127.0.0.1;lr>",
    b"\r\nRecord-Route: <sip:127.0.0.1;lr>", b"\r\nPath: <sip:127.0.0.1;lr>",
    b"\r\nRequire: 100rel", b"\r\nProxy-Require: a", b"\r\nAllow: INVITE, ACK", b"\r\nMin-SE: 90",
    b"\r\nReplaces: call@127.0.0.1;to-tag=b1;from-tag=a1", b"\r\nPrivacy: id",
    b"\r\nP-Asserted-Identity: <sip:a@b>", b"\r\nDiversion: <sip:a@b>;reason=unknown",
    b"\r\nDate: Thu, 02 Jan 2020 03:04:05 GMT", b"multipart/mixed;boundary=part", b"\r\na=sendonly",
)
# fmt: on


_VIA_TRANSPORT = "transport"
_RESPONSE_LABEL = "(response)"
_SERVERS_PORT = 5060
_METHODS = frozenset(map(verb_of, _SAMPLES)) - {OTHER_LABEL}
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
    def __init__(self, login: Login | None) -> None:
        super().__init__(login)
        self._values[_VIA_TRANSPORT] = b"TCP"
        self._tags: dict[bytes, bytes] = {}
        """The server's To tags, by Call-ID. A request of an unknown call gets the latest tag."""

    def send(self, message: Message) -> tuple[str, bytes]:
        values = self._values
        if len(self._tags) > 1 and (tag := self._tags.get(_call_id(message.render(values)))):
            values = values | {_TAG: tag}
        data = self._rendered(message, values)
        self._on_request(data)
        start = data.lstrip(CRLF)
        return _RESPONSE_LABEL if _STATUS.match(start) else known_verb(start, _METHODS), data

    def issued(self) -> dict[str, bytes]:
        return self._values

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
        # After any provisional reply but 100, the final one waits for a person to pick up.
        self.awaits_reply &= status[1] == b"100"
        self._learn(head, _ISSUED)
        if _sequence(head)[1] in _DIALOG_METHODS and (tag := _TO_TAG.search(head)):
            self._values[_TAG] = tag[1]
            remember(self._tags, _call_id(head), tag[1])
        return status[1].decode()


class SipDatagramDialogue(SipDialogue):
    def __init__(self, login: Login | None) -> None:
        super().__init__(login)
        self._values[_VIA_TRANSPORT] = b"UDP"
        self._heard: dict[int, tuple[bytes, ...]] = {}
        """The CSeq of recent datagrams, by checksum. A retransmission is not a new state."""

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
    unavailable_states = "503"
    seeds: Sequence[Sequence[bytes]] = _SEEDS
    sample_requests: Sequence[bytes] = _SAMPLES
    tokens = _TOKENS
    _content_length = _CONTENT_LENGTH

    def over(self, transport: Transport) -> Self:
        clone, via = super().over(transport), b"SIP/2.0/" + transport.upper().encode()

        def carried(requests: Sequence[bytes]) -> list[bytes]:
            return [request.replace(b"SIP/2.0/UDP", via) for request in requests]

        clone.seeds = [carried(seed) for seed in _SEEDS]
        clone.sample_requests = carried(_SAMPLES)
        return clone

    def new_dialogue(self) -> Dialogue:
        kind = SipDatagramDialogue if self.transport is Transport.UDP else SipDialogue
        return kind(self.login)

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
    """Read up to the next start line. Over UDP, Content-Length may be wrong or missing."""
    following = _START_LINE.search(cursor.raw, cursor.position)
    lines = []
    while cursor.position < (following.start() if following else len(cursor.raw)):
        lines.append(cursor.line(is_content=True))
    body = b"".join(lines)
    return body.rstrip() + CRLF if cursor.typed and body else body


def _with_own_port(request: bytes) -> bytes:
    """Move the Via off port 5060, or on loopback the server would send its replies to itself."""
    via = _VIA.search(request, 0, head_length(request))
    if not via or _STATUS.match(request) or b";rport" in via["rest"]:
        return request
    if int(via["port"][1:] or _SERVERS_PORT) != _SERVERS_PORT:
        return request
    before, after = request[: via.start("port")], request[via.end("port") :]
    return b"%b:%d%b" % (before, _CLIENT_PORT, after)


@cache
def description() -> Description:
    """SIP's methods, from the samples. wire/templates.py explains names such as OPTIONS2."""
    places = {_VIA_TRANSPORT: rb"SIP/2\.0/(UDP)"}
    requests = requests_of(PROTOCOL, _SAMPLES, places)
    may_follow = {
        "": "REGISTER INVITE OPTIONS OPTIONS2",
        "INVITE": "ACK CANCEL PRACK UPDATE",
        "ACK": "INFO UPDATE REFER BYE",
        "REFER": "NOTIFY",
        "SUBSCRIBE": "RESPONSE",
        "PUBLISH": "PUBLISH2",
    }
    return Description(requests, graph(requests, may_follow, rest_after="REGISTER"))


PROTOCOL = Sip()
