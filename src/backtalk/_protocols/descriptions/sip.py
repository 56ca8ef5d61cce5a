"""SIP's methods, from the protocol's samples."""

from backtalk._protocols.builtin.sip import PROTOCOL, VIA_TRANSPORT
from backtalk._protocols.describe.description import Description
from backtalk._protocols.wire.templates import graph, requests_of

_REQUESTS = requests_of(PROTOCOL, PROTOCOL.sample_requests, {VIA_TRANSPORT: rb"SIP/2\.0/(UDP)"})
_MAY_FOLLOW = {
    "": "REGISTER INVITE OPTIONS OPTIONS2",
    "INVITE": "ACK CANCEL PRACK UPDATE",
    "ACK": "INFO UPDATE REFER BYE",
    "REFER": "NOTIFY",
    "SUBSCRIBE": "RESPONSE",
    "PUBLISH": "PUBLISH2",
}

DESCRIPTION = Description(_REQUESTS, graph(_REQUESTS, _MAY_FOLLOW, rest_after="REGISTER"))
