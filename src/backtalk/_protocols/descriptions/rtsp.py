"""RTSP's methods, from the protocol's samples."""

from backtalk._protocols.builtin.rtsp import PROTOCOL, STREAM_URL, TRACK_URL
from backtalk._protocols.describe.description import Description
from backtalk._protocols.wire.templates import graph, requests_of

# DESCRIBE names the stream, and so the others find it wherever the user's seed has it.
_PLACES = {TRACK_URL: rb"^SETUP (\S+)", STREAM_URL: rb"^(?!SETUP|DESCRIBE|OPTIONS)\w+ (\S+)"}
_REQUESTS = requests_of(PROTOCOL, PROTOCOL.sample_requests, _PLACES)
_MAY_FOLLOW = {
    "": "OPTIONS DESCRIBE",
    "DESCRIBE": "SETUP SETUP2 ANNOUNCE",
    "ANNOUNCE": "SETUP3",
    "SETUP SETUP2": "PLAY TEARDOWN",
    "SETUP3": "RECORD",
    "PLAY": "PLAY2 PAUSE TEARDOWN GET_PARAMETER",
    "SETUP": "GET_PARAMETER",
    "PAUSE": "PLAY",
}

DESCRIPTION = Description(_REQUESTS, graph(_REQUESTS, _MAY_FOLLOW, rest_after="SETUP"))
