"""Answering Digest challenges (RFC 2617 and RFC 7616), as HTTP, RTSP and SIP have them."""

import hashlib
import re
from collections.abc import Mapping

from backtalk._model.case import Message
from backtalk._model.credentials import Login
from backtalk._protocols.wire.marks import Marks
from backtalk._protocols.wire.packets import Stateful

_Parameters = Mapping[bytes, bytes]

_HASHES = {b"md5": "md5", b"sha-256": "sha256", b"sha-512-256": "sha512_256"}
_CLIENT_NONCE = b"5c0e7b21"
_MARKED = b"username", b"realm", b"nonce", b"opaque", b"nc"
"""Each is a reference of the same name."""

# A line that begins with a space continues the header.
_VALUE = rb"((?:[^\r\n]|\r?\n[ \t])*+)"
_CHALLENGE = re.compile(rb"\n(?:WWW|(Proxy))-Authenticate:[^\n]*?\bDigest\s%b" % _VALUE, re.I)
_ANSWER = re.compile(rb"\n(Proxy-)?Authorization[ \t]*:[ \t]*Digest\s%b" % _VALUE, re.I)
_HEADER = re.compile(rb"\n(Proxy-)?Authorization[ \t]*:", re.I)
_PARAMETER = re.compile(rb'(?<![\w-])([\w-]++)\s*+=\s*+(?:"((?:[^"\\]|\\.)*+)"|([^\s,"]*))')
_NEXT_NONCE = re.compile(rb'\n(Proxy-)?Authentication-Info:[^\n]*?nextnonce="([^"\n]+)"', re.I)
_REQUEST_LINE = re.compile(rb"[\r\n]*([^\s/]+) +(\S+) +[A-Z]+/")
_END_OF_HEAD = re.compile(rb"\r?\n\r?\n")
_RESPONSE = re.compile(rb"[0-9a-f]{32}(?:[0-9a-f]{32})?")


def _spans(header: re.Match[bytes]) -> dict[bytes, tuple[int, int]]:
    """Where each parameter's value lies. Of two with one name, the first counts."""
    found = list(_PARAMETER.finditer(header.string, *header.span(2)))
    return {each[1].lower(): each.span(each.lastindex or 0) for each in reversed(found)}


def _parameters(header: re.Match[bytes]) -> dict[bytes, bytes]:
    return {name: header.string[start:end] for name, (start, end) in _spans(header).items()}


def _algorithm(parameters: _Parameters) -> bytes:
    return parameters.get(b"algorithm", b"md5").lower()


def _hash(parameters: _Parameters, *parts: bytes) -> bytes:
    name = _HASHES.get(_algorithm(parameters).removesuffix(b"-sess"), "md5")
    return hashlib.new(name, b":".join(parts), usedforsecurity=False).hexdigest().encode()


def _is_name_hashed(parameters: _Parameters) -> bool:
    return parameters.get(b"userhash", b"").lower() == b"true"


def mark_answer(marks: Marks, head: bytes) -> None:
    if header := _ANSWER.search(head):
        for name, span in _spans(header).items():
            if name in _MARKED:
                marks.reference(name.decode(), *span)


class Digest(Stateful):
    def __init__(self, login: Login) -> None:
        self._login = login
        self._challenges: Mapping[bool, tuple[_Parameters, ...]] = {}
        """The latest, by whether they are a proxy's. A server may offer several algorithms."""
        self._uses: Mapping[bool, tuple[bytes, int]] = {}
        """The nonce that was last sent, and how often."""

    def note_reply(self, head: bytes) -> None:
        offered: dict[bool, tuple[_Parameters, ...]] = {}
        for header in _CHALLENGE.finditer(head):
            if _algorithm(challenge := _parameters(header)).removesuffix(b"-sess") in _HASHES:
                offered[bool(header[1])] = *offered.get(bool(header[1]), ()), challenge
        if info := _NEXT_NONCE.search(head):
            is_proxy = bool(info[1])
            if earlier := self._challenges.get(is_proxy):
                offered[is_proxy] = tuple({**each, b"nonce": info[2]} for each in earlier)
        self._challenges = {**self._challenges, **offered}

    def answered(self, message: Message, values: Mapping[str, bytes]) -> bytes:
        """The request, with an answer to each challenge so far that is right for its own bytes."""
        data = message.render(values)
        if not (self._challenges and _REQUEST_LINE.match(data) and _END_OF_HEAD.search(data)):
            return data
        head, rest = _split(data)
        if (own := _ANSWER.search(head)) and bool(own[1]) in self._challenges:
            live = self._values(bool(own[1]), _parameters(own))
            head, rest = _split(message.render({**values, **live}))
        if not (start := _REQUEST_LINE.match(head)):
            return data
        for is_proxy in sorted(self._challenges.keys() - map(bool, _HEADER.findall(head))):
            head += self._header(is_proxy, start[2])
        for header in reversed(list(_ANSWER.finditer(head))):
            first, last = _spans(header).get(b"response", (0, 0))
            # One that a mutation has put out of shape is sent as it is.
            if _RESPONSE.fullmatch(head, first, last):
                body = _END_OF_HEAD.sub(b"", rest, count=1)
                response = self._response(_parameters(header), start[1], body)
                head = head[:first] + response + head[last:]
        return head + rest

    def _values(self, is_proxy: bool, own: _Parameters) -> dict[str, bytes]:
        offered = self._challenges[is_proxy]
        challenge = next((e for e in offered if _algorithm(e) == _algorithm(own)), offered[0])
        nonce, realm = challenge.get(b"nonce", b""), challenge.get(b"realm", b"")
        used, count = self._uses.get(is_proxy, (b"", 0))
        count = count + 1 if nonce == used else 1
        self._uses = {**self._uses, is_proxy: (nonce, count)}
        user = self._login.user
        user = _hash(own, user, realm) if _is_name_hashed(own) else user
        values = {"username": re.sub(rb'["\\]', rb"\\\g<0>", user), "nc": b"%08x" % count}
        return {name.decode(): challenge[name] for name in _MARKED if name in challenge} | values

    def _header(self, is_proxy: bool, uri: bytes) -> bytes:
        challenge = self._challenges[is_proxy][0]
        values = self._values(is_proxy, {b"algorithm": _algorithm(challenge)})
        count = values.pop("nc")
        values |= {"uri": uri, "response": b"0" * 32}
        parts = [b'%b="%b"' % (name.encode(), value) for name, value in values.items()]
        if algorithm := challenge.get(b"algorithm"):
            parts.append(b"algorithm=" + algorithm)
        if qualities := challenge.get(b"qop", b"").replace(b",", b" ").split():
            quality = b"auth" if b"auth" in qualities else qualities[0]
            parts.append(b'qop=%b, nc=%b, cnonce="%b"' % (quality, count, _CLIENT_NONCE))
        return b"\r\n%bAuthorization: Digest %b" % (b"Proxy-" * is_proxy, b", ".join(parts))

    def _response(self, own: _Parameters, method: bytes, body: bytes) -> bytes:
        user, realm, uri, nonce, count, client_nonce, quality = (
            re.sub(rb"\\(.)", rb"\1", own.get(name, b""))
            for name in (b"username", b"realm", b"uri", b"nonce", b"nc", b"cnonce", b"qop")
        )
        user = self._login.user if _is_name_hashed(own) else user
        secret = _hash(own, user, realm, self._login.password)
        if _algorithm(own).endswith(b"-sess"):
            secret = _hash(own, secret, nonce, client_nonce)
        request = _hash(own, method, uri, *[_hash(own, body)] * (quality == b"auth-int"))
        return _hash(own, secret, nonce, *(count, client_nonce, quality) * bool(quality), request)


def _split(request: bytes) -> tuple[bytes, bytes]:
    """Just before the line end of the last header."""
    end = _END_OF_HEAD.search(request, len(request) - len(request.lstrip(b"\r\n")))
    return (request[: end.start()], request[end.start() :]) if end else (request, b"")
