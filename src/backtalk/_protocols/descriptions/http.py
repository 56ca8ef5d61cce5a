"""HTTP's and WebDAV's methods, from the protocol's samples."""

from backtalk._protocols.builtin.http import PROTOCOL
from backtalk._protocols.describe.description import Description
from backtalk._protocols.wire.templates import graph, requests_of

_REQUESTS = requests_of(PROTOCOL, PROTOCOL.sample_requests, {"lock": rb"Lock-Token: (\S+)"})
_MAY_FOLLOW = {
    "": "GET PUT",
    "PUT": "PUT DELETE PATCH COPY PROPPATCH LOCK MKCOL",
    "MKCOL": "MOVE",
    "LOCK": "UNLOCK PUT DELETE",
}

DESCRIPTION = Description(_REQUESTS, graph(_REQUESTS, _MAY_FOLLOW, rest_after=""))
