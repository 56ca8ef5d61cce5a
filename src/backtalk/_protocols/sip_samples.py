"""SIP's seeds, a sample of each method, and tokens."""

from backtalk._protocols.wire.http_like import compose
from backtalk._protocols.wire.lines import terminated

CLIENT_PORT = 25060
_CLIENT = f"127.0.0.1:{CLIENT_PORT}"
_CONTACT = f"Contact: <sip:alice@{_CLIENT}>"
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
    return compose(
        f"{method} {'sip:127.0.0.1' if method == 'REGISTER' else to} SIP/2.0",
        f"Via: SIP/2.0/UDP {_CLIENT};rport;branch=z9hG4bK-{call}-{number}",
        "Max-Forwards: 70",
        f'From: "Alice" <{_ALICE}>;tag=a1',
        f"To: <{to}>{';tag=b1' * in_dialog}",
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
_REGISTER = _register(1, _CONTACT + ";q=0.5", "Expires: 3600")
_UNREGISTER = _register(3, "Contact: *", "Expires: 0")
_OPTIONS = _request("OPTIONS", 1, "Accept: application/sdp", call="options", to="sip:127.0.0.1")
_INVITE = _request("INVITE", 1, _CONTACT, "Supported: 100rel, timer", content=_OFFER)
_ACK = _request("ACK", 1, in_dialog=True)
_CANCEL = _request("CANCEL", 1)
_INFO = _request("INFO", 4, in_dialog=True, content=("application/dtmf-relay", b"Signal=5\r\n"))
_BYE = _request("BYE", 7, in_dialog=True)
_MESSAGE = _request("MESSAGE", 1, call="message", content=("text/plain", b"Hello\r\n"))
_SUBSCRIBE = _request("SUBSCRIBE", 1, _CONTACT, "Event: presence", "Expires: 600", call="watch")
_PUBLISH = _request("PUBLISH", 1, "Event: presence", call="publish", to=_ALICE, content=_PRESENCE)

SEEDS = (
    (_REGISTER, _OPTIONS, _MESSAGE, _UNREGISTER),
    (_INVITE, _ACK, _INFO, _BYE),
    (_REGISTER, _PUBLISH, _SUBSCRIBE, _INVITE, _CANCEL, _ACK),
)
SAMPLES = (
    _REGISTER, _UNREGISTER, _OPTIONS, _INVITE, _ACK, _CANCEL, _INFO, _BYE, _MESSAGE, _SUBSCRIBE,
    _PUBLISH,
    _register(2, _CONTACT, 'Authorization: Digest username="alice", realm="127.0.0.1", nonce="n", '
              f'uri="sip:127.0.0.1", response="{"0" * 32}", qop=auth, nc=00000001, cnonce="c"'),
    _request("INVITE", 1, _CONTACT, call="self", to=_ALICE, content=_OFFER),
    _request("PRACK", 2, "RAck: 1 1 INVITE", in_dialog=True),
    _request("UPDATE", 3, _CONTACT, "Session-Expires: 90", in_dialog=True, content=_OFFER),
    _request("REFER", 5, _CONTACT, "Refer-To: <sip:carol@127.0.0.1>", in_dialog=True),
    _request("NOTIFY", 6, _CONTACT, "Event: refer", "Subscription-State: active;expires=60",
             in_dialog=True, content=("message/sipfrag", b"SIP/2.0 200 OK\r\n")),
    _request("PUBLISH", 2, "Event: presence", "SIP-If-Match: e1", call="publish", to=_ALICE),
    compose(f"OPTIONS {_BOB} SIP/2.0", f"v: SIP/2.0/UDP {_CLIENT};branch=z9hG4bK-compact",
            f"f: <{_ALICE}>;tag=a1", f"t: <{_BOB}>", "i: compact", "CSeq: 1 OPTIONS",
            f"m: <sip:alice@{_CLIENT}>", "k: path", "l: 0"),
    compose("SIP/2.0 200 OK", "Via: SIP/2.0/UDP 127.0.0.1;branch=z9hG4bK-server",
            f"From: <{_BOB}>;tag=b1", f"To: <{_ALICE}>;tag=a1", "Call-ID: call@127.0.0.1",
            "CSeq: 1 NOTIFY", _CONTACT, "Content-Length: 0"),
)
TOKENS = (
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
