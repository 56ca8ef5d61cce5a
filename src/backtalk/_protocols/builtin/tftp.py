"""TFTP (RFC 1350), with the options of RFC 2347 to 2349 and RFC 7440."""

import re
from struct import pack

from backtalk._model.case import Message
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue, Protocol
from backtalk._model.settings.target import Transport
from backtalk._protocols.wire.binary import number_at, numbered
from backtalk._protocols.wire.lines import OTHER_LABEL
from backtalk._protocols.wire.packets import MALFORMED

_RRQ, _WRQ, _DATA, _ACK, _ERROR, _OACK = range(1, 7)
_OPCODES = numbered("RRQ, WRQ, DATA, ACK, ERROR, OACK", first=1)
_ERRORS = numbered(
    "not defined, file not found, access violation, disk full, illegal operation, "
    "unknown transfer id, file exists, no such user, options refused"
)
_HEADER_BYTES, _USUAL_BLOCK_BYTES, _MAX_OPENING_BYTES = 4, 512, 512

# Every opcode begins with a zero and no option's name does, so the options end at the next packet.
_OPTIONS = rb"(?:[^\0]++\0[^\0]*+\0)*+"
_SELF_DELIMITED = re.compile(
    rb"\0[\1\2][^\0]*+\0[^\0]*+\0%s|\0\x06%s|\0\x04..|\0\x05..[^\0]*+\0" % (_OPTIONS, _OPTIONS),
    re.S,
)
_OPENING = re.compile(rb"\0[\1\2][^\0]{1,255}+\0(?:netascii|octet|mail)\0", re.I)
_AFTER_LAST_BLOCK = re.compile(_OPENING.pattern + rb"|\0\x05\0[\0-\x08][ -~]{0,255}+\0", re.I)
_NUMERIC_OPTION = re.compile(rb"\0(blksize|windowsize)\0(\d{1,5})(?=\0)", re.I)


def _opening(opcode: int, file: str, mode: str = "octet", **options: int) -> bytes:
    words = [file, mode, *(str(word) for option in options.items() for word in option)]
    return pack("!H", opcode) + "\0".join([*words, ""]).encode()


def _ack(block: int) -> bytes:
    return pack("!HH", _ACK, block)


def _data(block: int, size: int) -> bytes:
    return pack("!HH", _DATA, block) + (b"line of a file\r\n" * 32)[:size]


_GIVE_UP = pack("!HH", _ERROR, 0) + b"cancelled\0"
_SEEDS = (
    (_opening(_RRQ, "file.txt"), _ack(1), _ack(2), _ack(3)),
    (_opening(_RRQ, "file.txt", "netascii", blksize=64, tsize=0), _ack(0), _ack(1), _GIVE_UP),
    (_opening(_WRQ, "new.txt"), _data(1, 512), _data(2, 32)),
)
_SAMPLES = (
    *(request for seed in _SEEDS for request in seed),
    _opening(_RRQ, "file.txt", timeout=1, windowsize=4),
    _opening(_WRQ, "new.txt", "netascii", blksize=16, tsize=16),
    _opening(_WRQ, "user", "mail"),
    *(_data(1, 16), _data(2, 0), _ack(0xFFFF)),
    pack("!H", _OACK) + b"blksize\x00512\0",
)
# fmt: off
_TOKENS = (
    b"\0", b"/", b"../", b"\\", b"\r\0", b"\r\n", b"octet", b"netascii", b"blksize\x0065464\0",
    b"blksize\x008\0", b"blksize2\x001024\0", b"tsize\x000\0", b"timeout\x00255\0",
    b"utimeout\x0010000\0", b"windowsize\x0065535\0", b"rollover\x001\0", b"multicast\0\0",
)
# fmt: on


def _sizes(packet: bytes) -> tuple[int, int]:
    """The bytes in a block and the blocks in a window, as a packet's options give them."""
    options = {name.lower(): int(value) for name, value in _NUMERIC_OPTION.findall(packet)}
    return options.get(b"blksize") or _USUAL_BLOCK_BYTES, options.get(b"windowsize") or 1


class TftpDialogue(Dialogue):
    def __init__(self) -> None:
        super().__init__()
        self._has_heard = self._is_writing = False
        self._block_bytes, self._window = _sizes(b"")
        self._awaited: bytes | None = None
        """The header of the packet that would make the server go on with its transfer."""

    def send(self, message: Message) -> tuple[str, bytes]:
        data = message.with_defaults()
        opcode = number_at(data, 0)
        opens = opcode in (_RRQ, _WRQ)
        self.answers_last_sender = self._has_heard and not opens
        if opens:
            self._is_writing, self._awaited = opcode == _WRQ, None
            self._block_bytes, self._window = _sizes(b"")
            self.awaits_reply = _OPENING.match(data) is not None
        else:
            is_within_window = self._window > 1 and self._is_full(data)
            self.awaits_reply = data[:_HEADER_BYTES] == self._awaited and not is_within_window
            if opcode == _ERROR or (opcode == _DATA and not self._is_full(data)):
                self._is_writing, self._awaited = False, None
        return _OPCODES.get(opcode, OTHER_LABEL), data

    def receive(self, data: bytes) -> list[State]:
        self._has_heard, self.awaits_reply, self._awaited = True, False, None
        opcode, number = number_at(data, 0), number_at(data, 2)
        if opcode == _OACK:
            self._block_bytes, self._window = _sizes(b"\0" + data[2:])
            self._awaited = pack("!HH", _DATA, 1) if self._is_writing else _ack(0)
        elif len(data) < _HEADER_BYTES or opcode not in (_DATA, _ACK, _ERROR):
            return [MALFORMED]
        elif opcode == _ERROR:
            return [f"ERROR {_ERRORS.get(number, OTHER_LABEL)}"]
        elif opcode == _DATA:
            if not self._is_full(data):
                return ["DATA last"]
            self._awaited = _ack(number)
        elif self._is_writing:
            self._awaited = pack("!HH", _DATA, (number + 1) & 0xFFFF)
        return [_OPCODES[opcode]]

    def _is_full(self, packet: bytes) -> bool:
        return len(packet) >= _HEADER_BYTES + self._block_bytes


class Tftp(Protocol):
    name = "tftp"
    transports = (Transport.UDP,)
    usual_ports = (69,)
    seeds = _SEEDS
    sample_requests = _SAMPLES
    tokens = _TOKENS

    def new_dialogue(self) -> Dialogue:
        return TftpDialogue()

    def frame(self, stream: bytes) -> list[bytes]:
        requests, start, block_bytes = [], 0, _USUAL_BLOCK_BYTES
        while start < len(stream):
            end = len(stream)
            if packet := _SELF_DELIMITED.match(stream, start):
                end = packet.end()
                if number_at(stream, start) == _WRQ:
                    block_bytes, _ = _sizes(packet[0])
            elif number_at(stream, start) == _DATA:
                end = _end_of_block(stream, start, block_bytes)
            requests.append(stream[start:end])
            start = end
        return requests

    def margins(self, request: bytes) -> tuple[int, int]:
        is_terminated = len(request) > 2 and number_at(request, 0) in (_RRQ, _WRQ, _ERROR, _OACK)
        return min(len(request), 2), int(is_terminated and request.endswith(b"\0"))

    def accepts(self, state: State) -> bool:
        return state.startswith(("DATA", "ACK", "OACK"))

    def recognises_request(self, request: bytes) -> bool:
        return _OPENING.match(request) is not None


def _end_of_block(stream: bytes, start: int, block_bytes: int) -> int:
    """A block does not say its size. It is full, unless a new transfer or an error comes first."""
    full_end = start + _HEADER_BYTES + block_bytes
    next_block = (number_at(stream, start + 2) + 1) & 0xFFFF
    if stream.startswith(pack("!HH", _DATA, next_block), full_end):
        return full_end
    after = _AFTER_LAST_BLOCK.search(stream, start + _HEADER_BYTES, full_end + _MAX_OPENING_BYTES)
    return min(after.start(), full_end) if after else full_end


PROTOCOL = Tftp()
