"""Answering the mail protocols' challenges: CRAM-MD5 (RFC 2195), and POP3's APOP (RFC 1939)."""

import binascii
import hmac
import re
from base64 import b64decode, b64encode
from collections.abc import Mapping
from hashlib import md5

from backtalk._model.case import Message, Reference
from backtalk._model.credentials import Login
from backtalk._protocols.wire.marks import Marks

_ANSWER, _APOP_USER, _APOP_DIGEST = "cram-md5 answer", "apop user", "apop digest"
_NAME_AND_DIGEST = re.compile(rb".+ [0-9a-f]{32}")
_APOP = re.compile(rb"APOP (\S+) ([0-9a-f]{32})\s*\Z", re.I)
_TIMESTAMP = re.compile(rb"<[^<>\s]+@[^<>\s]+>")

SAMPLE_ANSWER = b64encode(b"u " + b"0" * 32).decode()


def _decoded(text: bytes) -> bytes:
    try:
        return b64decode(text.strip(), validate=True)
    except binascii.Error:
        return b""


def mark_answer(marks: Marks, request: bytes) -> None:
    if apop := _APOP.match(request):
        marks.reference(_APOP_USER, *apop.span(1))
        marks.reference(_APOP_DIGEST, *apop.span(2))
    elif _NAME_AND_DIGEST.fullmatch(_decoded(request)):
        marks.reference(_ANSWER, 0, len(request.rstrip()))


def is_answer(message: Message) -> bool:
    first, *rest = message.segments or [b""]
    return type(first) is Reference and first.name == _ANSWER and rest in ([b"\r\n"], [b"\n"])


def rendered(message: Message, values: Mapping[str, bytes]) -> bytes:
    """A live answer goes only into an intact request, where reports can find and mask it."""
    data = message.with_defaults()
    return message.render(values) if values and (is_answer(message) or _APOP.match(data)) else data


def answer_to(challenge: bytes, login: Login) -> Mapping[str, bytes]:
    """The references' values for the next request, after the server has sent this base64."""
    digest = hmac.digest(login.password, _decoded(challenge), "md5").hex().encode()
    return {_ANSWER: b64encode(login.user + b" " + digest)}


def apop_for(greeting: bytes, login: Login) -> Mapping[str, bytes]:
    if not (timestamp := _TIMESTAMP.search(greeting)):
        return {}
    digest = md5(timestamp[0] + login.password, usedforsecurity=False).hexdigest()
    return {_APOP_USER: login.user, _APOP_DIGEST: digest.encode()}
