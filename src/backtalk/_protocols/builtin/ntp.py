"""NTP (RFC 5905), with extension fields (RFC 7822) and control messages (RFC 9327)."""

import re
from collections.abc import Iterator, Sequence
from struct import pack

from backtalk._model.case import Form, Message
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue
from backtalk._protocols.wire.binary import DatagramProtocol, number_at, numbered
from backtalk._protocols.wire.lines import OTHER_LABEL
from backtalk._protocols.wire.marks import Marks
from backtalk._protocols.wire.packets import MALFORMED

ACTIVE, PASSIVE, CLIENT, SERVER, BROADCAST, _CONTROL, _PRIVATE = range(1, 8)
_MODES = numbered("active, passive, client, server, broadcast, control, private", first=1)
_OPERATIONS = numbered(
    "READSTAT, READVAR, WRITEVAR, READCLOCK, WRITECLOCK, SETTRAP, ASYNCMSG, CONFIGURE, "
    "SAVECONFIG, READ_MRU, READ_ORDLIST, REQ_NONCE",
    first=1,
) | {31: "UNSETTRAP"}
_OPCODES = {name: code for code, name in _OPERATIONS.items()}
_CONTROL_ERRORS = numbered(
    "unspecified, authentication, format, opcode, association, variable, value, prohibited"
)
# fmt: off
_KISS_CODES = (
    b"ACST", b"AUTH", b"AUTO", b"BCST", b"CRYP", b"DENY", b"DROP", b"RSTR", b"INIT", b"MCST",
    b"NKEY", b"NTSN", b"RATE", b"RMOT", b"STEP",
)
# fmt: on
_HEADER_BYTES, _CONTROL_HEADER_BYTES, _PRIVATE_HEADER_BYTES = 48, 12, 8
_LEAST_EXTENSION_BYTES, _KEY_ID_BYTES = 16, 4
# A key id with a digest, a key id alone, or nothing.
_AUTHENTICATOR_SIZES = (0, 20, 24, _KEY_ID_BYTES)
_IS_ERROR = 0x40
_NONCE = "nonce"
_NONCE_VALUE = re.compile(rb"nonce=([0-9a-fA-F]{1,64})")


def time_request(mode: int = CLIENT, version: int = 4, *, is_simple: bool = False) -> bytes:
    """With `is_simple`, SNTP's request, which sets only the first byte and the time of sending."""
    sent = pack("!II", 3_900_000_000, 0x12345678)
    if is_simple:
        return pack("!B39x8s", version << 3 | mode, sent)
    stratum, poll, precision, delay, dispersion = 2, 6, -20, 0x100, 0x100
    head = pack("!BBbbII", version << 3 | mode, stratum, poll, precision, delay, dispersion)
    return head + bytes([127, 0, 0, 1]) + pack("!I20x8s", 3_899_999_000, sent)


def is_simple_request(request: bytes) -> bool:
    is_plain = len(request) >= _HEADER_BYTES and not any(request[1:40])
    return is_plain and _mode(request) == CLIENT and _begins_packet(request, 0)


def _extension(kind: int, value: bytes) -> bytes:
    return pack("!HH", kind, 4 + len(value)) + value


def _control(operation: str, data: bytes = b"", association: int = 0) -> bytes:
    head = pack("!BB5H", 2 << 3 | _CONTROL, _OPCODES[operation], 1, 0, association, 0, len(data))
    return head + data + bytes(-len(data) % 4)


AUTHENTICATOR = pack("!I16x", 1)
_UNIQUE_ID, _CHECKSUM = _extension(0x0104, bytes(range(32))), _extension(0x2005, bytes(24))
_NTS = _extension(0x0204, bytes(100)) + _extension(0x0404, pack("!HH32x", 16, 16))
_SEEDS = (
    (time_request(), time_request(version=3)),
    (
        time_request(),
        *(_control("READSTAT"), _control("READVAR", b"stratum,offset"), _control("REQ_NONCE")),
        _control("READ_MRU", b"nonce=" + b"0" * 24 + b", frags=2"),
    ),
)
_SAMPLES = (
    *(request for seed in _SEEDS for request in seed),
    *(time_request(mode) for mode in (ACTIVE, PASSIVE, SERVER, BROADCAST)),
    *(time_request() + tail for tail in (AUTHENTICATOR, _CHECKSUM, _UNIQUE_ID + _NTS)),
    *map(_control, ("READVAR", "READCLOCK", "SETTRAP", "UNSETTRAP")),
    _control("READVAR", b"srcadr,reach", association=1),
    *(_control("WRITEVAR", b"leap=0"), _control("WRITECLOCK", b"flags=0", association=1)),
    *(_control("CONFIGURE", b"tos minsane 1"), _control("SAVECONFIG", b"saved.conf")),
    _control("READ_ORDLIST", b"ifstats"),
    pack("!4B44x", 2 << 3 | _PRIVATE, 0, 3, 0),
)
# fmt: off
_TOKENS = (
    AUTHENTICATOR, _extension(0x0002, bytes(12)), _extension(0x0304, bytes(12)), b"RATE", b"LOCL",
    b",", b"=", b'"', b"\r\n", b"version", b"clock", b"peer", b"refid", b"limit=1", b"mincount=1",
    b"laddr=127.0.0.1", b"addr.0=127.0.0.1:123", b"last.0=0x00000000.00000000", b"resall=0x1",
    b"addr_restrictions",
)
# fmt: on


def _mode(data: bytes, start: int = 0) -> int:
    return number_at(data, start, 1) & 7


def _begins_packet(data: bytes, start: int) -> bool:
    return 1 <= number_at(data, start, 1) >> 3 & 7 <= 4 and _mode(data, start) != 0


def _extensions(data: bytes, position: int) -> Iterator[tuple[int, int]]:
    while number_at(data, position) and not _begins_packet(data, position):
        size = number_at(data, position + 2)
        if size < _LEAST_EXTENSION_BYTES or size % 4 or position + size > len(data):
            return
        yield position, position + size
        position += size


def _end_of_body(data: bytes, start: int) -> int:
    """Where a packet would end without padding or an authenticator."""
    if _mode(data, start) == _CONTROL:
        return start + _CONTROL_HEADER_BYTES + number_at(data, start + 10)
    if _mode(data, start) == _PRIVATE:
        count, size = (number_at(data, start + offset) & 0xFFF for offset in (4, 6))
        return start + _PRIVATE_HEADER_BYTES + count * size
    end = start + _HEADER_BYTES
    return max((last for _, last in _extensions(data, end)), default=end)


def _kind(packet: bytes) -> str:
    if _mode(packet) == _CONTROL:
        return f"control {_OPERATIONS.get(number_at(packet, 1, 1) & 31, OTHER_LABEL)}"
    return _MODES.get(_mode(packet), OTHER_LABEL)


def _state(reply: bytes) -> State:
    mode = _mode(reply)
    if not mode or _end_of_body(reply, 0) > len(reply):
        return MALFORMED
    if mode == _CONTROL and reply[1] & _IS_ERROR:
        return f"control error {_CONTROL_ERRORS.get(reply[4], OTHER_LABEL)}"
    kind = _kind(reply)
    if mode == _CONTROL:
        return kind
    if mode == _PRIVATE:
        return f"{kind} error" if reply[4] >> 4 else kind
    if len(reply) == _HEADER_BYTES + _KEY_ID_BYTES:
        return f"{kind} crypto-NAK"
    leap, stratum, reference = reply[0] >> 6, reply[1], reply[12:16]
    if stratum == 0 and reference.isalpha():
        return f"{kind} {reference.decode() if reference in _KISS_CODES else OTHER_LABEL}"
    return f"{kind} unsynchronised" if leap == 3 or not 0 < stratum < 16 else kind


class NtpDialogue(Dialogue):
    def __init__(self) -> None:
        super().__init__()
        self._nonce: bytes | None = None

    def send(self, message: Message) -> tuple[str, bytes]:
        data = message.render({_NONCE: self._nonce})
        # Servers are free to ignore peers that they do not know, and control messages.
        self.awaits_reply = (
            _mode(data) == CLIENT and _begins_packet(data, 0) and _end_of_body(data, 0) == len(data)
        )
        return _kind(data), data

    def receive(self, data: bytes) -> list[State]:
        self.awaits_reply = False
        if _mode(data) == _CONTROL and (nonce := _NONCE_VALUE.search(data, _CONTROL_HEADER_BYTES)):
            self._nonce = nonce[1]
        return [_state(data)]


class Ntp(DatagramProtocol):
    name = "ntp"
    usual_ports = (123,)
    seeds: Sequence[Sequence[bytes]] = _SEEDS
    sample_requests: Sequence[bytes] = _SAMPLES
    tokens: Sequence[bytes] = _TOKENS

    def new_dialogue(self) -> Dialogue:
        return NtpDialogue()

    def _end_of_request(self, stream: bytes, start: int) -> int | None:
        end = _end_of_body(stream, start)
        ends = [end + size for size in _AUTHENTICATOR_SIZES]
        if _mode(stream, start) == _CONTROL:
            by_four, by_eight = (end + (start - end) % unit for unit in (4, 8))
            ends = [end, by_four, *(at + size for at in (by_four, by_eight) for size in (20, 24))]
        elif _mode(stream, start) == _PRIVATE:
            ends += [start + size for size in (48, 192) if start + size > end]  # as ntpdc pads it
        # No field says whether an authenticator follows, so see where a packet could begin.
        return next((at for at in ends if at == len(stream) or _begins_packet(stream, at)), end)

    def mark(self, request: bytes) -> Message:
        marks = Marks(request)
        if _mode(request) == _CONTROL:
            start, end = _CONTROL_HEADER_BYTES, _end_of_body(request, 0)
            marks.length(start - 2, start, Form.BIG, (start, end))
            if nonce := _NONCE_VALUE.search(request, start, end):
                marks.reference(_NONCE, *nonce.span(1))
        elif _mode(request) != _PRIVATE:
            for start, end in _extensions(request, _HEADER_BYTES):
                marks.length(start + 2, start + 4, Form.BIG, (start + 4, end), plus=4)
        return marks.message()

    def margins(self, request: bytes) -> tuple[int, int]:
        return min(len(request), 2 if _mode(request) == _CONTROL else 1), 0

    def accepts(self, state: State) -> bool:
        kind, _, detail = state.partition(" ")
        # A server that has no time to give has still served the request.
        is_served = detail in ("", "unsynchronised", "INIT", "STEP") or detail in _OPCODES
        return kind != MALFORMED and is_served

    def recognises_request(self, request: bytes) -> bool:
        end = _end_of_body(request, 0)
        if not _begins_packet(request, 0) or end > len(request) or is_simple_request(request):
            return False
        if _mode(request) == _CONTROL:
            return request[1] in _OPERATIONS and not any(request[4:6] + request[8:10])
        stratum, poll, has_time = request[1], request[2], any(request[40:48])
        is_whole = len(request) - end in _AUTHENTICATOR_SIZES or _begins_packet(request, end)
        is_plausible = stratum <= 16 and not 17 < poll < 249 and has_time
        return _mode(request) in (ACTIVE, CLIENT) and is_whole and is_plausible


PROTOCOL = Ntp()
