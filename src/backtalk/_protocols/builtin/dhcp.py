"""DHCP for IPv4 (RFC 2131 and RFC 2132), with BOOTP and relay agents (RFC 3046)."""

import re
from collections.abc import Iterator
from struct import pack

from backtalk._model.case import Form, Message
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue, Listen
from backtalk._protocols.wire.binary import DatagramProtocol, number_at, numbered
from backtalk._protocols.wire.lines import OTHER_LABEL
from backtalk._protocols.wire.marks import Marks
from backtalk._protocols.wire.packets import MALFORMED

_KINDS = numbered(
    "DISCOVER, OFFER, REQUEST, DECLINE, ACK, NAK, RELEASE, INFORM, FORCERENEW, LEASEQUERY, "
    "LEASEUNASSIGNED, LEASEUNKNOWN, LEASEACTIVE",
    first=1,
)
_CODES = {kind: code for code, kind in _KINDS.items()}
_BOOTP = "BOOTP"
_ANSWERED = frozenset({"DISCOVER", "REQUEST", "INFORM", "LEASEQUERY", _BOOTP})
_SERVER_PORT, _CLIENT_PORT = 67, 68

_CLIENT_ADDRESS, _YOUR_ADDRESS, _RELAY_ADDRESS = slice(12, 16), slice(16, 20), slice(24, 28)
_SERVER_NAME, _BOOT_FILE = (44, 108), (108, 236)
_COOKIE, _COOKIE_START, _OPTIONS_START, _LEAST_BYTES = b"\x63\x82\x53\x63", 236, 240, 300
_PACKET_START = re.compile(rb"[\1\2].{235}" + _COOKIE, re.S)
_PAD, _WANTED_ADDRESS, _OVERLOAD, _KIND, _SERVER_ID, _RELAY_INFO, _END = 0, 50, 52, 53, 54, 82, 255
_NO_ADDRESS, _LOCALHOST = bytes(4), bytes([127, 0, 0, 1])
_ADDRESS, _SERVER = "offered address", "server id"


def _option(code: int, value: bytes) -> bytes:
    return bytes([code, len(value)]) + value


def _request(
    kind: str,
    *options: bytes,
    client: bytes = _NO_ADDRESS,
    relay: bytes = _NO_ADDRESS,
    boot_file: bytes = b"",
) -> bytes:
    hardware_address, broadcast = b"\2\0\0\0\0\1", 0 if any(client) else 0x8000
    head = pack("!4BIHH", 1, 1, len(hardware_address), any(relay), 0x12345678, 0, broadcast)
    head += pack("!4s8x4s16s64x128s", client, relay, hardware_address, boot_file)
    if kind != _BOOTP:
        options = (_option(_KIND, bytes([_CODES[kind]])), *options)
    return b"".join([head, _COOKIE, *options, bytes([_END])]).ljust(_LEAST_BYTES, b"\0")


_LEASED, _RELAY = bytes([127, 0, 0, 100]), bytes([127, 0, 0, 2])
_WANTED, _CHOSEN = _option(_WANTED_ADDRESS, _LEASED), _option(_SERVER_ID, _LOCALHOST)
_PARAMETERS = _option(55, bytes([1, 3, 6, 12, 15, 28, 42, 66, 67, 119, 121]))
_HOST_NAME, _CLIENT_ID = _option(12, b"client"), _option(61, b"\1\2\0\0\0\0\1")
_DETAILS = (
    *(_CLIENT_ID, _PARAMETERS, _option(57, pack("!H", 1500)), _option(51, pack("!I", 3600))),
    *(_option(60, b"backtalk"), _option(77, b"\4test"), _option(81, b"\5\0\0\6client\0")),
)
_PXE = (_option(60, b"PXEClient:Arch:00000"), _option(93, bytes(2)), _option(97, bytes(17)))
_CIRCUIT = _option(_RELAY_INFO, _option(1, b"port1") + _option(2, b"relay"))
_SEEDS = (
    (
        _request("DISCOVER", _PARAMETERS),
        _request("REQUEST", _WANTED, _CHOSEN, _HOST_NAME, _PARAMETERS),
        _request("REQUEST", _PARAMETERS, client=_LEASED),
        _request("INFORM", _PARAMETERS, client=_LEASED),
        _request("RELEASE", _CHOSEN, client=_LEASED),
    ),
    (
        _request("DISCOVER", *_DETAILS),
        _request("REQUEST", _WANTED, _CHOSEN, *_DETAILS),
        _request("DECLINE", _WANTED, _CHOSEN, _CLIENT_ID, _option(56, b"in use")),
    ),
)
_SAMPLES = (
    *(request for seed in _SEEDS for request in seed),
    _request(_BOOTP, boot_file=b"boot.img"),
    _request("REQUEST", _WANTED),
    _request("DISCOVER", _option(80, b"")),
    _request("DISCOVER", *_PXE, _option(43, _option(71, bytes(4))), _PARAMETERS),
    _request("DISCOVER", _option(_OVERLOAD, b"\1"), boot_file=_HOST_NAME + bytes([_END])),
    _request("DISCOVER", _CIRCUIT, relay=_RELAY),
    _request("REQUEST", _WANTED, _CHOSEN, _CIRCUIT, relay=_RELAY),
    _request("LEASEQUERY", client=_LEASED, relay=_RELAY),
)
_TOKENS = (
    *(_COOKIE, _LEASED, b"\xff\xff\xff\xff", _HOST_NAME, _CIRCUIT, *_DETAILS, *_PXE),
    *(_option(_OVERLOAD, b"\3"), _option(118, _RELAY), _option(124, b"\0\0\0\x09\2\1a")),
)


def _items(data: bytes, position: int, limit: int) -> Iterator[tuple[int, int, int]]:
    """The code of each whole option, and the start and end of its value."""
    while position + 1 < limit and (code := data[position]) != _END:
        if code == _PAD:
            position += 1
            continue
        start = position + 2
        position = start + data[start - 1]
        if position <= limit:
            yield code, start, position


def _options(packet: bytes) -> list[tuple[int, int, int]]:
    if not packet.startswith(_COOKIE, _COOKIE_START):
        return []
    options = list(_items(packet, _OPTIONS_START, len(packet)))
    overload = next((number_at(packet, at, 1) for code, at, _ in options if code == _OVERLOAD), 0)
    for bit, field in ((1, _BOOT_FILE), (2, _SERVER_NAME)):
        if overload & bit:
            options += _items(packet, *field)
    return options


def _values(packet: bytes) -> dict[int, bytes]:
    return {code: packet[start:end] for code, start, end in reversed(_options(packet))}


def _kind(values: dict[int, bytes]) -> str:
    return _KINDS.get(int.from_bytes(values[_KIND]), OTHER_LABEL) if _KIND in values else _BOOTP


class DhcpDialogue(Dialogue):
    def __init__(self) -> None:
        super().__init__()
        self._issued: dict[str, bytes] = {}

    def issued(self) -> dict[str, bytes]:
        return self._issued

    def send(self, message: Message) -> tuple[str, bytes]:
        data = message.render(self._issued)
        if len(data) < _COOKIE_START or data[0] != 1:
            self.awaits_reply = False
            return OTHER_LABEL, data
        values, relay = _values(data), data[_RELAY_ADDRESS]
        kind, server = _kind(values), self._issued.get(_SERVER)
        # A server is silent when the client has chosen another.
        is_for_this_server = server is None or values.get(_SERVER_ID, server) == server
        self.awaits_reply = kind in _ANSWERED and is_for_this_server
        if relay == _NO_ADDRESS:
            # The reply is broadcast, or goes to an address that only the reply itself tells.
            self.side_requests.append(Listen("0.0.0.0", _CLIENT_PORT))
        elif relay[0] == 127 and relay != _LOCALHOST:  # there we would take the server's requests
            self.side_requests.append(Listen(".".join(map(str, relay)), _SERVER_PORT))
        else:
            self.awaits_reply = False
        return kind, data

    def receive(self, data: bytes) -> list[State]:
        self.awaits_reply = False
        if len(data) < _COOKIE_START or data[0] != 2:
            return [MALFORMED]
        values = _values(data)
        if data[_YOUR_ADDRESS] != _NO_ADDRESS:
            self._issued[_ADDRESS] = data[_YOUR_ADDRESS]
        if len(values.get(_SERVER_ID, b"")) == 4:
            self._issued[_SERVER] = values[_SERVER_ID]
        return [_kind(values)]


class Dhcp(DatagramProtocol):
    name = "dhcp"
    usual_ports = (_SERVER_PORT,)
    seeds = _SEEDS
    sample_requests = _SAMPLES
    tokens = _TOKENS

    def new_dialogue(self) -> Dialogue:
        return DhcpDialogue()

    def _end_of_request(self, stream: bytes, start: int) -> int | None:
        if not stream.startswith(_COOKIE, start + _COOKIE_START):
            return start + _LEAST_BYTES  # BOOTP's fixed size
        # Any amount of padding may follow the options, so only the next packet shows the end.
        following = _PACKET_START.search(stream, start + _OPTIONS_START)
        return following.start() if following else None

    def mark(self, request: bytes) -> Message:
        marks = Marks(request)
        if any(request[_CLIENT_ADDRESS]):
            marks.reference(_ADDRESS, _CLIENT_ADDRESS.start, _CLIENT_ADDRESS.stop)
        is_discover = _kind(_values(request)) == "DISCOVER"
        for code, start, end in _options(request):
            marks.length(start - 1, start, Form.BIG, (start, end))
            if code == _SERVER_ID and end - start == 4:
                marks.reference(_SERVER, start, end)
            elif code == _WANTED_ADDRESS and end - start == 4 and not is_discover:
                marks.reference(_ADDRESS, start, end)
            elif code == _RELAY_INFO:
                for _, first, last in _items(request, start, end):
                    marks.length(first - 1, first, Form.BIG, (first, last))
        return marks.message()

    def margins(self, request: bytes) -> tuple[int, int]:
        if not (options := _options(request)):
            return min(len(request), 3), 0
        # Edits would be wasted on the padding after the last option.
        return 3, max(0, len(request) - max(end for _, _, end in options))

    def accepts(self, state: State) -> bool:
        return state in ("OFFER", "ACK", _BOOTP) or state.startswith("LEASE")

    def recognises_request(self, request: bytes) -> bool:
        return request.startswith(b"\1") and request.startswith(_COOKIE, _COOKIE_START)


PROTOCOL = Dhcp()
