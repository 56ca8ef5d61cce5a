"""HTTP/1.1 (RFC 9110 and RFC 9112), with WebDAV's methods (RFC 4918) and WebSocket."""

import re
from collections.abc import Iterable, Iterator, Sequence, Set
from functools import cache
from typing import Self

from backtalk._model.case import Form, Message
from backtalk._model.credentials import Span, in_any_text
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue
from backtalk._protocols.describe.description import Description
from backtalk._protocols.websocket import frames, samples, session
from backtalk._protocols.wire.http_like import (
    CHUNK_SIZE,
    CHUNKED,
    CONTENT_LENGTH,
    UNTIL_CLOSE,
    UPGRADED,
    HeadDialogue,
    HeadProtocol,
    HeadReader,
    Whole,
    compose,
    declared_size,
    head_length,
    header,
)
from backtalk._protocols.wire.lines import CRLF, LineReader, known_verb, verb_of
from backtalk._protocols.wire.marks import Marks
from backtalk._protocols.wire.templates import graph, requests_of

BODY_LABEL = "(body)"
REQUEST_LINE = re.compile(rb"[A-Z-]+ \S+ HTTP/1\.\d")
CARRIES_IPP = header(b"Content-Type", b"application/ipp")
_STATUS = re.compile(rb"HTTP/\d\.\d +(\d{3})(?!\d)")
_CHUNKED = header(b"Transfer-Encoding", rb"[^\n]{0,80}chunked")
_EXPECTS = header(b"Expect", b"100-continue")
_TO_WEBSOCKET = header(b"Upgrade", b"websocket")
_LOCK = {"lock": header(b"Lock-Token", rb"(\S{1,256})")}
_LINE_END = re.compile(rb"[ \t]*\r?\n")
_LAST_CHUNK = b"\r\n0\r\n\r\n"
_MAX_PIPELINED = 256
_MAX_MARKED_CHUNKS = 50


def chunked(*chunks: bytes) -> bytes:
    return b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in (*chunks, b""))


def _request(method: str, path: str, *headers: str, kind: str = "", body: bytes = b"") -> bytes:
    if kind:
        headers += (f"Content-Type: {kind}", f"Content-Length: {len(body)}")
    return compose(f"{method} {path} HTTP/1.1", "Host: localhost", *headers, body=body)


def _dav(method: str, path: str, element: str, content: str, *headers: str) -> bytes:
    body = f'<?xml version="1.0"?><{element} xmlns="DAV:">{content}</{element}>\r\n'
    return _request(method, path, *headers, kind="application/xml", body=body.encode())


_DATE = "Thu, 02 Jan 2020 03:04:05 GMT"
_PART = b'--part\r\nContent-Disposition: form-data; name="f"; filename="a.txt"\r\n\r\ntext\r\n'
_GET = _request("GET", "/", "Accept: text/html,*/*;q=0.8", "Accept-Encoding: gzip, deflate")
_HEAD = _request("HEAD", "/index.html", "User-Agent: backtalk", "Cookie: a=1; b=2")
_RANGE = _request("GET", "/index.html?a=1&b=%20", "Range: bytes=0-1,3-")
_IF_CHANGED = _request("GET", "/index.html", f"If-Modified-Since: {_DATE}", 'If-None-Match: "a"')
_OPTIONS = _request("OPTIONS", "*")
_POST = _request("POST", "/index.html", kind="application/x-www-form-urlencoded", body=b"a=1&b=2")
_POST_CHUNKS = _request(
    "POST", "/index.html", "Transfer-Encoding: chunked", body=chunked(b"first ", b"second")
)
_PUT = _request("PUT", "/file.txt", "Expect: 100-continue", kind="text/plain", body=b"text\r\n")
_DELETE = _request("DELETE", "/file.txt")
_UPGRADE_HEADERS = (
    "Connection: Upgrade",
    "Upgrade: websocket",
    "Sec-WebSocket-Version: 13",
    "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==",
)
_UPGRADE = _request("GET", "/", *_UPGRADE_HEADERS)
_DEFLATE = "Sec-WebSocket-Extensions: permessage-deflate; client_max_window_bits"
_UPGRADE_DEFLATED = _request("GET", "/", *_UPGRADE_HEADERS, _DEFLATE)
# fmt: off
_SAMPLES = (
    _GET, _HEAD, _RANGE, _IF_CHANGED, _OPTIONS, _POST, _POST_CHUNKS, _PUT, _DELETE,
    compose("GET / HTTP/1.0"),
    _request("GET", "http://localhost/file.txt", "Authorization: Basic YTpi", "Connection: close"),
    _UPGRADE, _UPGRADE_DEFLATED,
    _request("POST", "/", kind="multipart/form-data; boundary=part", body=_PART + b"--part--\r\n"),
    _request("PATCH", "/file.txt", kind="application/json", body=b'{"a": [1, null]}'),
    _request("TRACE", "/", "Max-Forwards: 0"),
    _request("CONNECT", "127.0.0.1:20003"),
    _request("MKCOL", "/folder/"),
    _request("COPY", "/file.txt", "Destination: http://localhost/copy.txt", "Overwrite: T"),
    _request("MOVE", "/file.txt", "Destination: /folder/moved.txt"),
    _dav("PROPFIND", "/", "propfind", "<allprop/>", "Depth: 1"),
    _dav("PROPPATCH", "/file.txt", "propertyupdate", "<set><prop><a>1</a></prop></set>"),
    _dav("LOCK", "/file.txt", "lockinfo",
         "<lockscope><exclusive/></lockscope><locktype><write/></locktype>", "Timeout: Second-9"),
    _request("UNLOCK", "/file.txt", "Lock-Token: <urn:uuid:0>"),
)
_TOKENS = (
    b"HTTP/1.0", b"HTTP/2.0", b"/", b"//", b"/../", b"/./", b"%2e%2e", b"%2f", b"%00", b"%", b"?",
    b"&", b"=", b"#", b";", b",", b"*", b"\"", b"\r\n ", b"bytes=-1", b"bytes=9-0", b";q=0", b"W/",
    b"[::1]", b":80", b";name=value", _DATE.encode(), b"\r\nHost: other", b"\r\nContent-Length: 4",
    b"\r\nTransfer-Encoding: chunked", b"\r\nConnection: keep-alive", b"\r\nExpect: 100-continue",
    b"\r\nContent-Encoding: gzip", b"\r\nContent-Range: bytes 0-1/2", b"\r\nTE: trailers",
    b"\r\nIf-Match: *", b'\r\nIf-Range: "a"', b"\r\nUpgrade: h2c", b"\r\nReferer: /",
    b"\r\nX-Forwarded-For: 127.0.0.1", b"\r\nAccept-Language: en", b"\r\nDepth: infinity",
    b'\r\nAuthorization: Digest username="a", realm="b", nonce="c", uri="/", response="e"',
    b"\r\nSec-WebSocket-Protocol: chat", b"\r\n" + _DEFLATE.encode(),
)
# fmt: on
_METHODS = frozenset(verb_of(sample) for sample in _SAMPLES)


class HttpDialogue(HeadDialogue):
    def reconnected(self) -> None:
        super().reconnected()
        self._unanswered: list[str] = []
        """The methods of the unanswered requests. A method decides whether its reply has a body."""
        self._body_waits_for_leave = False
        self._websocket: session.Session | None = None

    def copy(self) -> Self:
        clone = super().copy()
        if self._websocket:
            clone._websocket = self._websocket.copy()
        return clone

    def readable(self, data: bytes) -> bytes:
        return self._websocket.plain if self._websocket else data

    def receive(self, data: bytes) -> list[State]:
        states, head = [], b""
        if not self._websocket:
            states = self._states(self._replies.feed(data, self._reply_size))
            if not self._replies.is_upgraded:
                return states
            rest, self._websocket = self._replies.take_rest(), session.Session()
            head, data = data[: len(data) - len(rest)], rest
        states += self._websocket.receive(data)
        self._websocket.plain = head + self._websocket.plain
        self.awaits_reply = self._websocket.awaits_reply
        return states

    def send(self, message: Message) -> tuple[str, bytes]:
        if self._websocket:
            sent = self._websocket.send(message)
            self.awaits_reply = self._websocket.awaits_reply
            return sent
        data = self._rendered(message, self._values)
        label = BODY_LABEL if self._requests.is_in_body else self._label(data)
        if self._replies.is_endless:  # the server never closed, so it may answer again
            self._replies = HeadReader()
        self._body_waits_for_leave = False
        completed = self._requests.feed(data, self._request_size)
        self._body_waits_for_leave &= self._requests.is_in_body
        self.awaits_reply = bool(self._unanswered and (completed or self._body_waits_for_leave))
        return label, data

    def _label(self, request: bytes) -> str:
        verb = known_verb(request.lstrip(CRLF), _METHODS)
        return verb if verb in _METHODS else session.label_of(request)

    def _request_size(self, head: bytes) -> int:
        if len(self._unanswered) < _MAX_PIPELINED:
            self._unanswered.append(verb_of(head))
        size = CHUNKED if _CHUNKED.search(head) else declared_size(head)
        self._body_waits_for_leave = bool(size and _EXPECTS.search(head))
        return size

    def _reply_size(self, head: bytes) -> int:
        status = _STATUS.match(head)
        if not status or _is_interim(code := status[1]):
            return 0
        method = self._unanswered.pop(0) if self._unanswered else ""
        if method == "HEAD" or code in (b"204", b"304"):
            return 0
        if code == b"101" and _TO_WEBSOCKET.search(head):
            return UPGRADED
        if code != b"101" and not (method == "CONNECT" and code.startswith(b"2")):
            if _CHUNKED.search(head):
                return CHUNKED
            if length := CONTENT_LENGTH.search(head):
                return int(length[1])
        self.awaits_reply = False
        return UNTIL_CLOSE

    def _on_reply(self, reply: Whole) -> State | None:
        if not (status := _STATUS.match(reply.head)):
            return None
        if status[1] in (b"200", b"201"):
            self._learn(reply.head, _LOCK)
        # The last request is not owed an answer while its body is incomplete.
        self.awaits_reply = len(self._unanswered) > self._requests.is_in_body
        return status[1].decode()


def _is_interim(code: bytes) -> bool:
    return code.startswith(b"1") and code != b"101"


class Http(HeadProtocol):
    name = "http"
    unavailable_states = "50[0234]|507|CLOSE 101[13]"
    usual_ports: Sequence[int] = (80, 8000, 8080)
    reconnects = True
    failure_states = frozenset({"500", "CLOSE 1011"})
    seeds: Sequence[Sequence[bytes]] = (
        (_GET, _HEAD, _RANGE, _IF_CHANGED),
        (_OPTIONS, _POST, _POST_CHUNKS),
        (_PUT, _request("GET", "/file.txt"), _DELETE),
        (_UPGRADE, samples.SAMPLES["TEXT_JSON"], samples.SAMPLES["CLOSE"]),
    )
    sample_requests: Sequence[bytes] = (*_SAMPLES, *samples.SAMPLES.values())
    tokens: Sequence[bytes] = _TOKENS

    def new_dialogue(self) -> Dialogue:
        return HttpDialogue(self.login)

    def next_request(self, cursor: LineReader) -> bytes:
        if not cursor.sees(frames.CLIENT_FRAME):
            return super().next_request(cursor)
        size = frames.size_of(cursor.raw[cursor.position : cursor.position + frames.HEADER_BYTES])
        return cursor.up_to(cursor.position + size if size else len(cursor.raw))

    def decoded(self, turns: Sequence[tuple[bool, bytes]]) -> Iterator[tuple[bool, bytes]]:
        dialogue, unmasker = HttpDialogue(), frames.Unmasker()
        for from_client, data in turns:
            if not from_client:
                dialogue.receive(data)
                yield False, dialogue.readable(data)
            elif frames.CLIENT_FRAME.match(data):
                if plain := unmasker.plain(data):
                    yield True, plain
            else:
                if REQUEST_LINE.match(data):
                    dialogue, unmasker = HttpDialogue(), frames.Unmasker()
                    dialogue.send(Message.of(data))
                yield True, data

    def is_premature(self, request: bytes, states: Set[State]) -> bool:
        return "101" not in states and frames.CLIENT_FRAME.match(request) is not None

    def mark(self, request: bytes) -> Message:
        return frames.mark(request) if frames.CLIENT_FRAME.match(request) else super().mark(request)

    def _next_body(self, cursor: LineReader, head: bytes) -> bytes:
        if not _CHUNKED.search(head):
            return super()._next_body(cursor, head)
        parts = []
        while not cursor.at_end and (size := CHUNK_SIZE.match(cursor.raw, cursor.position)):
            parts.append(cursor.line())
            if not (length := int(size[1], 16)):
                return b"".join(parts) + cursor.lines_to_blank()
            parts += cursor.counted(length, then=_LINE_END), cursor.line()
        return b"".join(parts)

    def _mark_body(self, marks: Marks, request: bytes, start: int) -> None:
        for digits, content in _chunks(request, start):
            marks.length(*digits, Form.HEX, covers=content)

    def margins(self, request: bytes) -> tuple[int, int]:
        if frames.CLIENT_FRAME.match(request):
            return min(frames.payload_start(request), len(request)), 0
        name, end = super().margins(request)
        return name, len(_LAST_CHUNK) if request.endswith(_LAST_CHUNK, name) else end

    def credentials(self, request: bytes) -> Iterable[Span]:
        yield from super().credentials(request)
        for _, (start, end) in _frames_in(request, frames.CLIENT_FRAME):
            yield from ((start + a, start + b) for a, b in in_any_text(request[start:end]))

    def issued_credentials(self, reply: bytes) -> Iterable[Span]:
        yield from super().issued_credentials(reply)
        # What could not be inflated cannot be searched for secrets either.
        for position, payload in _frames_in(reply, frames.SERVER_FRAME):
            if reply[position] & frames.COMPRESSED:
                yield payload

    def accepts(self, state: State) -> bool:
        return super().accepts(state) or session.accepts(state)

    def recognises_request(self, request: bytes) -> bool:
        return REQUEST_LINE.match(request) is not None and not CARRIES_IPP.search(request)


def _frames_in(data: bytes, opening: re.Pattern[bytes]) -> Iterable[tuple[int, Span]]:
    """Those that `data` begins with, or that follow the head of an upgrade."""
    start = 0 if opening.match(data) else head_length(data)
    if start and not (_TO_WEBSOCKET.search(data, 0, start) and opening.match(data, start)):
        return ()
    return frames.payloads(data, start)


def first_content(request: bytes, start: int) -> tuple[int, int]:
    """Where the body that begins at `start` lies, or its first chunk."""
    return next((content for _, content in _chunks(request, start)), (start, len(request)))


def _chunks(request: bytes, start: int) -> Iterator[tuple[tuple[int, int], tuple[int, int]]]:
    """Where each chunk's size and content lie."""
    if not _CHUNKED.search(request, 0, start):
        return
    for _ in range(_MAX_MARKED_CHUNKS):
        size, first = CHUNK_SIZE.match(request, start), request.find(b"\n", start) + 1
        if not (size and first and (length := int(size[1], 16))):
            return
        yield size.span(1), (first, min(first + length, len(request)))
        if not (start := request.find(b"\n", first + length) + 1):
            return


@cache
def description() -> Description:
    """The methods, from the samples, and WebSocket's frames. wire/templates.py names the first."""
    places = {"lock": rb"Lock-Token: (\S+)"}
    requests = requests_of(PROTOCOL, _SAMPLES, places)
    upgrade, deflated = (requests[_SAMPLES.index(e)].name for e in (_UPGRADE, _UPGRADE_DEFLATED))
    requests += samples.requests()
    may_follow = {
        "": "GET PUT",
        "PUT": "PUT DELETE PATCH COPY PROPPATCH LOCK MKCOL",
        "MKCOL": "MOVE",
        "LOCK": "UNLOCK PUT DELETE",
        upgrade: samples.AFTER_UPGRADE,
        deflated: "TEXT_COMPRESSED",
        **samples.MAY_FOLLOW,
    }
    return Description(requests, graph(requests, may_follow, rest_after=""))


PROTOCOL = Http()
