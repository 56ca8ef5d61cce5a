"""Modbus TCP (Modbus Application Protocol 1.1b3)."""

import re
from collections.abc import Iterable
from functools import cache

from backtalk._model.case import Message
from backtalk._model.credentials import Span
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue
from backtalk._protocols.describe.builders import block, command, integer, string
from backtalk._protocols.describe.derived import length
from backtalk._protocols.describe.description import Description
from backtalk._protocols.describe.fields import Block, Field, Node
from backtalk._protocols.describe.request import Request
from backtalk._protocols.wire.binary import Cursor, marked, number_at, vector
from backtalk._protocols.wire.described import DescribedProtocol
from backtalk._protocols.wire.lines import OTHER_LABEL
from backtalk._protocols.wire.packets import (
    MALFORMED,
    NOT_A_HEADER,
    Reader,
    StreamDialogue,
    frame_by,
)
from backtalk._protocols.wire.templates import graph

# fmt: off
_FUNCTIONS = {
    1: "READ_COILS", 2: "READ_DISCRETE_INPUTS", 3: "READ_HOLDING_REGISTERS",
    4: "READ_INPUT_REGISTERS", 5: "WRITE_SINGLE_COIL", 6: "WRITE_SINGLE_REGISTER",
    7: "READ_EXCEPTION_STATUS", 8: "DIAGNOSTICS", 11: "GET_COMM_EVENT_COUNTER",
    12: "GET_COMM_EVENT_LOG", 15: "WRITE_MULTIPLE_COILS", 16: "WRITE_MULTIPLE_REGISTERS",
    17: "REPORT_SERVER_ID", 20: "READ_FILE_RECORD", 21: "WRITE_FILE_RECORD",
    22: "MASK_WRITE_REGISTER", 23: "READ_WRITE_MULTIPLE_REGISTERS", 24: "READ_FIFO_QUEUE",
    43: "ENCAPSULATED_INTERFACE",
}
_EXCEPTIONS = {
    1: "illegal function", 2: "illegal data address", 3: "illegal data value",
    4: "server device failure", 5: "acknowledge", 6: "server device busy",
    7: "negative acknowledge", 8: "memory parity error", 10: "gateway path unavailable",
    11: "gateway target silent",
}
# The edges of the address space, the largest quantities, and a coil's two values.
_TOKENS = (
    b"\0\0", b"\0\1", b"\xff\xff", b"\xff\0", b"\x07\xd0", b"\x07\xd1", b"\x07\xb0", b"\x07\xb1",
    b"\0\x79", b"\0\x7a", b"\0\x7b", b"\0\x7c", b"\0\x7d", b"\0\x7e", b"\x27\x0f", b"\x27\x10",
)
# fmt: on
_CODES = {name: code for code, name in _FUNCTIONS.items()}
_BYTES_BEFORE_COUNT = {15: 4, 16: 4, 20: 0, 21: 0, 23: 8}
"""For each function whose data ends in a byte count and that many bytes."""
_READ_BY = {5: 1, 15: 1, 6: 3, 16: 3, 22: 3, 23: 3}
"""For each function that writes, the one that reads the same table."""
_LENGTH_END, _FUNCTION_AT = 6, 7
_IS_EXCEPTION = 0x80
_LISTEN_ONLY = b"\x08\0\4"
_REQUEST = re.compile(rb"..\0\0\0[\2-\xfe]..", re.S)

_MAY_FOLLOW = {
    "WRITE_SINGLE_COIL WRITE_MULTIPLE_COILS": "READ_COILS",
    "WRITE_SINGLE_REGISTER WRITE_MULTIPLE_REGISTERS MASK_WRITE_REGISTER": "READ_HOLDING_REGISTERS",
    "WRITE_FILE_RECORD": "READ_FILE_RECORD",
}
_SEEDS = (
    "WRITE_MULTIPLE_REGISTERS WRITE_SINGLE_REGISTER READ_HOLDING_REGISTERS READ_INPUT_REGISTERS",
    "WRITE_MULTIPLE_COILS WRITE_SINGLE_COIL READ_COILS READ_DISCRETE_INPUTS",
    "REPORT_SERVER_ID MASK_WRITE_REGISTER READ_WRITE_MULTIPLE_REGISTERS",
)


def _size_of(header: bytes) -> int | None:
    if len(header) < _LENGTH_END:
        return None
    size = number_at(header, 4)
    return _LENGTH_END + size if size >= 2 else NOT_A_HEADER


def _function_of(packet: bytes) -> str:
    return _FUNCTIONS.get(number_at(packet, _FUNCTION_AT, 1), OTHER_LABEL)


class ModbusDialogue(StreamDialogue):
    def __init__(self) -> None:
        super().__init__()
        self._requests = Reader(_size_of, keep=10)
        self._replies = Reader(_size_of, keep=9)

    def send(self, message: Message) -> tuple[str, bytes]:
        data = message.with_defaults()
        self.awaits_reply = False
        for packet in self._requests.read(data):
            # A server discards what is marked as another protocol's.
            is_modbus = _REQUEST.match(packet) is not None
            self.awaits_reply |= is_modbus and packet[_FUNCTION_AT:] != _LISTEN_ONLY
        return _function_of(data), data

    def receive(self, data: bytes) -> list[State]:
        states = list(map(_state_of, self._replies.read(data)))
        self.awaits_reply &= not states
        return states


def _state_of(packet: bytes) -> State:
    if not packet or number_at(packet, 2):
        return MALFORMED
    # Some servers add the bit to a function that has it already. The size still tells.
    is_short = number_at(packet, 4) == 3 and _function_of(packet) != "READ_EXCEPTION_STATUS"
    if is_short or packet[_FUNCTION_AT] & _IS_EXCEPTION:
        return f"exception {_EXCEPTIONS.get(number_at(packet, _FUNCTION_AT + 1, 1), 'other')}"
    return _FUNCTIONS.get(packet[_FUNCTION_AT], "other function")


class Modbus(DescribedProtocol):
    name = "modbus"
    usual_ports = (502,)
    unavailable_states = "exception (?:server|gateway) .*"
    closes_on_bad_request = True
    tokens = _TOKENS
    seed_names = _SEEDS

    def _own_description(self) -> Description:
        return description()

    def new_dialogue(self) -> Dialogue:
        return ModbusDialogue()

    def frame(self, stream: bytes) -> list[bytes]:
        return frame_by(_size_of, stream)

    def mark(self, request: bytes) -> Message:
        return marked(request, _mark_packets)

    def margins(self, request: bytes) -> tuple[int, int]:
        return min(_FUNCTION_AT + 1, len(request)), 0

    def read_back(self, request: bytes) -> bytes:
        """For the same unit, and from the first address that was written."""
        function, at = number_at(request, _FUNCTION_AT, 1), _FUNCTION_AT + 1
        at += 4 * (function == _CODES["READ_WRITE_MULTIPLE_REGISTERS"])
        if function not in _READ_BY or len(request) < at + 2:
            return b""
        unit_and_function = bytes([request[_LENGTH_END], _READ_BY[function]])
        return request[:4] + vector(2, unit_and_function, request[at : at + 2], b"\0\1")

    def credentials(self, request: bytes) -> Iterable[Span]:
        return ()

    def accepts(self, state: State) -> bool:
        return not state.startswith(("exception", MALFORMED))

    def recognises_request(self, request: bytes) -> bool:
        return (
            _REQUEST.match(request) is not None
            and _function_of(request) != OTHER_LABEL
            and all(_size_of(each) == len(each) for each in self.frame(request))
        )


def _mark_packets(stream: Cursor) -> None:
    while stream:
        stream.skip(4)
        body = stream.vector(2)
        function = body.number(2) & 0xFF
        if function in _BYTES_BEFORE_COUNT:
            body.skip(_BYTES_BEFORE_COUNT[function])
            body.vector(1)


def _request(name: str, *data: Node, function: str = "") -> Request:
    """Unit 255 is the server itself, where it is not a gateway."""
    code = command(bytes([_CODES[function or name]]), name="function")
    return Request(
        name,
        integer(1, name="transaction", bits=16, fuzzable=False),
        integer(0, name="protocol", bits=16, head="marker"),
        length("body", name="length", bits=16),
        block(integer(255, name="unit", bits=8, bounds=(0, 255)), code, *data, name="body"),
    )


def _word(name: str, value: int, bounds: tuple[int, int] | None = None) -> Field:
    return integer(value, name=name, bits=16, bounds=bounds)


def _range(count: int, most: int, name: str = "") -> Block:
    return block(_word(f"{name}address", 0), _word(f"{name}quantity", count, (1, most)))


def _counted(*parts: Node) -> Block:
    return block(length("data", name="byte count", bits=8), block(*parts, name="data"))


def _registers(count: int) -> Block:
    """Each has a value of its own, so that a comparison shows which register was read."""
    return block(*(_word(f"register {n}", 0x1121 + 0x0203 * n) for n in range(count)))


def _diagnostics(name: str, code: int, data: int) -> Request:
    fields = _word("sub-function", code, (0, 21)), _word("data", data)
    return _request(f"DIAGNOSTICS_{name}", *fields, function="DIAGNOSTICS")


@cache
def description() -> Description:
    """Every public function."""
    address = _word("address", 1)
    record = block(
        integer(6, name="reference type", bits=8, head="marker"),
        *(_word("file", 1), _word("record", 0, (0, 9999)), _word("quantity", 2, (1, 122))),
    )
    identification = (
        integer(14, name="interface", bits=8, bounds=(13, 14)),
        integer(1, name="category", bits=8, bounds=(1, 4)),
        integer(0, name="object", bits=8),
    )
    read_and_written = _range(4, 125, "read "), _range(2, 121), _counted(_registers(2))
    highest = address, _word("quantity", 15, (1, 123)), _counted(string(b"\xff\xff" * 15))
    requests = (
        _request("READ_COILS", _range(10, 2000)),
        _request("READ_DISCRETE_INPUTS", _range(10, 2000)),
        _request("READ_HOLDING_REGISTERS", _range(8, 125)),
        _request("READ_INPUT_REGISTERS", _range(8, 125)),
        _request("WRITE_SINGLE_COIL", address, integer(0xFF00, bits=16, choices=(0, 0xFF00))),
        _request("WRITE_SINGLE_REGISTER", address, _word("value", 0x0457)),
        _request("WRITE_MULTIPLE_COILS", _range(10, 1968), _counted(string(b"\xcd\1"))),
        _request("WRITE_MULTIPLE_REGISTERS", _range(10, 123), _counted(_registers(10))),
        _request("WRITE_MULTIPLE_REGISTERS_HIGHEST", *highest, function="WRITE_MULTIPLE_REGISTERS"),
        _request("MASK_WRITE_REGISTER", address, _word("and", 0x00F2), _word("or", 0x0025)),
        _request("READ_WRITE_MULTIPLE_REGISTERS", *read_and_written),
        _request("READ_FIFO_QUEUE", address),
        _request("READ_FILE_RECORD", _counted(record)),
        _request("WRITE_FILE_RECORD", _counted(record, _registers(2))),
        _request("READ_EXCEPTION_STATUS"),
        _request("GET_COMM_EVENT_COUNTER"),
        _request("GET_COMM_EVENT_LOG"),
        _request("REPORT_SERVER_ID"),
        _request("ENCAPSULATED_INTERFACE", *identification),
        _diagnostics("ECHO", 0, 0xA537),
        _diagnostics("COUNT", 11, 0),
    )
    return Description(requests, graph(requests, _MAY_FOLLOW, rest_after=""))


PROTOCOL = Modbus()
