"""RTSP (RFC 2326 and RFC 7826)."""

import re
from collections.abc import Mapping
from functools import cache

from backtalk._model.case import Message
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue
from backtalk._protocols.describe.description import Description
from backtalk._protocols.wire.http_like import (
    HeadDialogue,
    HeadProtocol,
    Whole,
    compose,
    declared_size,
    header,
)
from backtalk._protocols.wire.lines import LineReader, known_verb, verb_of
from backtalk._protocols.wire.templates import graph, requests_of

_STREAM_URL, _TRACK_URL = "stream", "track"
"""References to what the server last described, and to its first track."""

_DESCRIBED_URL = re.compile(rb"DESCRIBE (\S{1,512}) ")
_TRACK = re.compile(rb"\na=control:(\S{1,512})")
_INTERLEAVED = b"$"
_STATUS = re.compile(rb"RTSP/\d\.\d +(\d{3})(?!\d)")
_SESSION = {"session": header(b"Session", rb"([^;\s]+)")}


def _request(method: str, *headers: str, path: str = "stream", body: str = "") -> bytes:
    if body:
        kind = "application/sdp" if method == "ANNOUNCE" else "text/parameters"
        headers += (f"Content-Type: {kind}", f"Content-Length: {len(body)}")
    start_line = f"{method} rtsp://127.0.0.1/{path} RTSP/1.0"
    return compose(start_line, "CSeq: 1", *headers, body=body.encode())


_IN_SESSION = "Session: 12345678"
_OPTIONS = _request("OPTIONS")
_DESCRIBE = _request("DESCRIBE", "Accept: application/sdp")
_SETUP_UDP, _SETUP_TCP = (
    _request("SETUP", f"Transport: {transport}", path="stream/track1")
    for transport in ("RTP/AVP;unicast;client_port=20002-20003", "RTP/AVP/TCP;interleaved=0-1")
)
_PLAY = _request("PLAY", _IN_SESSION, "Range: npt=0.000-")
_PAUSE = _request("PAUSE", _IN_SESSION)
_GET = _request("GET_PARAMETER", _IN_SESSION, body="position\r\n")
_SET = _request("SET_PARAMETER", _IN_SESSION, body="volume: 5\r\n")
_TEARDOWN = _request("TEARDOWN", _IN_SESSION)
_SAMPLES = (
    *(_OPTIONS, _DESCRIBE, _SETUP_UDP, _SETUP_TCP, _PLAY, _PAUSE, _GET, _SET, _TEARDOWN),
    _request("ANNOUNCE", body="v=0\r\ns=stream\r\nm=audio 0 RTP/AVP 0\r\na=control:track1\r\n"),
    _request("RECORD", _IN_SESSION),
    _request("SETUP", "Transport: RTP/AVP/TCP;interleaved=2-3;mode=record", path="stream/track1"),
    _request("PLAY", _IN_SESSION, "Range: npt=1.5-3", "Scale: 2.0", "Speed: 0.5"),
    _request("REDIRECT", _IN_SESSION, "Location: rtsp://127.0.0.1/other"),
    _request("PLAY_NOTIFY", _IN_SESSION, "Notify-Reason: end-of-stream"),
)
_METHODS = frozenset(verb_of(sample) for sample in _SAMPLES)
# fmt: off
_TOKENS = (
    b"RTSP/1.0", b"RTSP/2.0", b"HTTP/1.1", b"*", b"/", b";", b"=", b"%20", b"\r\n",
    b"\r\nScale: 2.0", b"\r\nSpeed: 0.5", b"\r\nBlocksize: 1400", b"\r\nRequire: play.basic",
    b"\r\nContent-Length: 4", b"\r\nConnection: close", b"\r\nAuthorization: Basic YTpi",
    b'\r\nAuthorization: Digest username="a", realm="b", nonce="c", uri="d", response="e"',
    b"npt=now-", b"npt=1.5-3", b"smpte=0:10:00-", b"clock=20200102T030405Z-",
    b"RTP/AVP/TCP", b"RTP/SAVP", b";multicast", b";ttl=1", b";destination=127.0.0.1",
    b";interleaved=2-3", b";mode=RECORD", b"$\x00\x00\x04data",
)
# fmt: on


class RtspDialogue(HeadDialogue):
    _interleaved = _INTERLEAVED
    _asked_about = b""

    def send(self, message: Message) -> tuple[str, bytes]:
        data = self._rendered(message, self._values)
        self.awaits_reply = bool(self._requests.feed(data, declared_size))
        url = _DESCRIBED_URL.match(data)
        self._asked_about = url[1] if url else b""
        return known_verb(data, _METHODS), data

    def issued(self) -> dict[str, bytes]:
        return self._values

    def _on_reply(self, reply: Whole) -> State | None:
        if not (status := _STATUS.match(reply.head)):
            return None
        self._learn(reply.head, _SESSION)
        if self._asked_about and status[1] == b"200":
            self._learn_urls(self._asked_about, reply.body)
        self.awaits_reply = False
        return status[1].decode()

    def _learn_urls(self, stream: bytes, sdp: bytes) -> None:
        self._values[_STREAM_URL] = self._values[_TRACK_URL] = stream
        if track := _TRACK.search(sdp.partition(b"\nm=")[2]):
            base = b"" if b"://" in track[1] else stream.rstrip(b"/") + b"/"
            self._values[_TRACK_URL] = base + track[1]


class Rtsp(HeadProtocol):
    name = "rtsp"
    usual_ports = (554, 8554)
    unavailable_states = "453|50[0234]"
    seeds = (
        (_OPTIONS, _DESCRIBE, _SETUP_UDP, _PLAY, _PAUSE, _TEARDOWN),
        (_DESCRIBE, _SETUP_TCP, _GET, _SET, _TEARDOWN),
    )
    sample_requests = _SAMPLES
    tokens = _TOKENS

    def new_dialogue(self) -> Dialogue:
        return RtspDialogue(self.login)

    def next_request(self, cursor: LineReader) -> bytes:
        raw, start = cursor.raw, cursor.position
        if raw.startswith(_INTERLEAVED, start):
            return cursor.up_to(start + 4 + int.from_bytes(raw[start + 2 : start + 4]))
        return super().next_request(cursor)

    def _references(self, head: bytes) -> Mapping[str, re.Pattern[bytes]]:
        return _SESSION

    def recognises_request(self, request: bytes) -> bool:
        return re.match(rb"\w+ \S+ RTSP/\d", request) is not None


@cache
def description() -> Description:
    """RTSP's methods, from the samples. wire/templates.py explains names such as SETUP2."""
    # DESCRIBE names the stream, so the other requests find it wherever the user's seed has it.
    places = {_TRACK_URL: rb"^SETUP (\S+)", _STREAM_URL: rb"^(?!SETUP|DESCRIBE|OPTIONS)\w+ (\S+)"}
    requests = requests_of(PROTOCOL, _SAMPLES, places)
    may_follow = {
        "": "OPTIONS DESCRIBE",
        "DESCRIBE": "SETUP SETUP2 ANNOUNCE",
        "ANNOUNCE": "SETUP3",
        "SETUP SETUP2": "PLAY TEARDOWN",
        "SETUP3": "RECORD",
        "PLAY": "PLAY2 PAUSE TEARDOWN GET_PARAMETER",
        "SETUP": "GET_PARAMETER",
        "PAUSE": "PLAY",
    }
    return Description(requests, graph(requests, may_follow, rest_after="SETUP"))


PROTOCOL = Rtsp()
