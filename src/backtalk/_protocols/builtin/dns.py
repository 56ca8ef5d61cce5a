"""DNS (RFC 1035) over UDP and TCP, with EDNS (RFC 6891), NOTIFY, UPDATE and zone transfers."""

from collections.abc import Iterator, Sequence
from struct import pack
from typing import NamedTuple, Self

from backtalk._model.case import Form, Message
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue
from backtalk._model.settings.target import Transport
from backtalk._protocols.wire.binary import DatagramProtocol, number_at, numbered
from backtalk._protocols.wire.lines import OTHER_LABEL
from backtalk._protocols.wire.marks import Marks
from backtalk._protocols.wire.packets import MALFORMED, Reader, StreamDialogue

_HEADER_BYTES = 12
# fmt: off
_TYPES = {
    "A": 1, "NS": 2, "CNAME": 5, "SOA": 6, "PTR": 12, "HINFO": 13, "MX": 15, "TXT": 16, "AAAA": 28,
    "LOC": 29, "SRV": 33, "NAPTR": 35, "DNAME": 39, "OPT": 41, "DS": 43, "RRSIG": 46, "NSEC": 47,
    "DNSKEY": 48, "HTTPS": 65, "TKEY": 249, "TSIG": 250, "IXFR": 251, "AXFR": 252, "ANY": 255,
    "CAA": 257,
}
# For each type, how many bytes precede the names in its data, and how many names there are.
_NAMES_IN_DATA = {
    "NS": (0, 1), "CNAME": (0, 1), "SOA": (0, 2), "PTR": (0, 1), "MX": (2, 1), "SRV": (6, 1),
    "DNAME": (0, 1), "TKEY": (0, 1), "TSIG": (0, 1),
}
# fmt: on
_TYPE_NAMES = {code: name for name, code in _TYPES.items()}
_MAX_LABEL_BYTES, _POINTER = 63, 0xC0


class _ResourceRecord(NamedTuple):
    """A question or a resource record, by its offsets."""

    type: int
    start: int
    name_end: int
    end: int

    @property
    def is_question(self) -> bool:
        return self.end == self.name_end + 4


class _Layout(NamedTuple):
    records: list[_ResourceRecord]
    """The records that are complete."""
    end: int | None
    """Where the message ends. None if it has fewer records than its header counts."""


def _read_layout(data: bytes, start: int = 0) -> _Layout:
    records: list[_ResourceRecord] = []
    position = start + _HEADER_BYTES
    if position > len(data):
        return _Layout(records, None)
    questions, *others = (number_at(data, start + offset) for offset in (4, 6, 8, 10))
    for index in range(questions + sum(others)):
        name_end = _name_end(data, position)
        end = name_end + (4 if index < questions else 10 + number_at(data, name_end + 8))
        if end > len(data):
            return _Layout(records, None)
        records.append(_ResourceRecord(number_at(data, name_end), position, name_end, end))
        position = end
    return _Layout(records, position)


def _name_end(data: bytes, position: int) -> int:
    """Where the name at `position` ends. A malformed name ends with the data."""
    while position < len(data):
        size = data[position]
        if size == 0 or size >= _POINTER:
            return position + (2 if size else 1)
        if size > _MAX_LABEL_BYTES:
            break
        position += 1 + size
    return len(data)


def _mark_lengths(marks: Marks, data: bytes, start: int) -> None:
    for record in _read_layout(data, start).records:
        _mark_name(marks, data, record.start, record.name_end)
        if record.is_question:
            continue
        position = record.name_end + 10
        marks.length(position - 2, position, Form.BIG, (position, record.end))
        kind = _TYPE_NAMES.get(record.type, "")
        if kind == "OPT":
            for first, last in _items(data, position, record.end, skipped=2, width=2):
                marks.length(first - 2, first, Form.BIG, (first, last))
        elif kind in ("TXT", "HINFO"):
            for first, last in _items(data, position, record.end, skipped=0, width=1):
                marks.length(first - 1, first, Form.BIG, (first, last))
        elif kind in _NAMES_IN_DATA:
            offset, count = _NAMES_IN_DATA[kind]
            position += offset
            for _ in range(count):
                position = _mark_name(marks, data, position, record.end)


def _mark_name(marks: Marks, data: bytes, position: int, limit: int) -> int:
    for first, last in _items(data, position, limit, skipped=0, width=1):
        if not 0 < last - first <= _MAX_LABEL_BYTES:
            break
        marks.length(first - 1, first, Form.BIG, (first, last))
        position = last
    return position + (2 if number_at(data, position, 1) else 1)


def _items(
    data: bytes, position: int, limit: int, skipped: int, width: int
) -> Iterator[tuple[int, int]]:
    """The span of each item's contents. An item is `skipped` bytes, a length, and the contents."""
    while (first := position + skipped + width) <= limit:
        position = first + number_at(data, first - width, width)
        if position <= limit:
            yield first, position


_OPCODES = {0: "QUERY", 1: "IQUERY", 2: "STATUS", 4: "NOTIFY", 5: "UPDATE", 6: "DSO"}
_RCODES = numbered(
    "NOERROR, FORMERR, SERVFAIL, NXDOMAIN, NOTIMP, REFUSED, YXDOMAIN, YXRRSET, NXRRSET, NOTAUTH, "
    "NOTZONE, DSOTYPENI"
) | {16: "BADVERS", 23: "BADCOOKIE"}
_IS_REPLY, _TRUNCATED, _WANTS_RECURSION = 0x8000, 0x0200, 0x0100
_INTERNET, _CHAOS, _NO_CLASS, _ANY_CLASS = 1, 3, 254, 255
_ZONE, _HOST = "example.org", "www.example.org"


def _name(text: str) -> bytes:
    return b"".join(bytes([len(each)]) + each.encode() for each in text.split(".") if each) + b"\0"


def _record(name: str, kind: str, data: bytes, group: int = _INTERNET, ttl: int = 60) -> bytes:
    return _name(name) + pack("!HHIH", _TYPES[kind], group, ttl, len(data)) + data


def _edns(*options: tuple[int, bytes], flags: int = 0) -> bytes:
    data = b"".join(pack("!HH", code, len(value)) + value for code, value in options)
    return _record(".", "OPT", data, group=1232, ttl=flags)


def _request(
    name: str,
    kind: str,
    *extra: bytes,
    group: int = _INTERNET,
    opcode: int = 0,
    authority: Sequence[bytes] = (),
) -> bytes:
    flags = opcode << 11 or _WANTS_RECURSION
    header = pack("!6H", 0x1234, flags, 1, 0, len(authority), len(extra))
    return b"".join([header, _name(name), pack("!HH", _TYPES[kind], group), *authority, *extra])


_SOA_DATA = _name(f"ns.{_ZONE}") + _name(f"admin.{_ZONE}") + pack("!5I", 1, 3600, 600, 86400, 60)
_SIGNATURE = _name("hmac-sha256") + pack("!6xHH32xHHH", 300, 32, 0x1234, 0, 0)
_CHANGES = (
    _record(_HOST, "A", bytes([127, 0, 0, 2])),
    _record(_HOST, "TXT", b"\5hello"),
    _record(_ZONE, "MX", pack("!H", 10) + _name(_HOST)),
    _record(_HOST, "AAAA", bytes(16), group=_NO_CLASS, ttl=0),
)
_COOKIE, _SUBNET, _SERVER_ID = (10, b"backtalk"), (8, b"\0\1\x18\0\x7f\0\0"), (3, b"")
_KEEP_ALIVE, _PADDING, _DNSSEC_OK = (11, b""), (12, bytes(8)), 0x8000
_SEEDS = (
    (_request(_HOST, "A"), _request(_HOST, "AAAA"), _request("1.0.0.127.in-addr.arpa", "PTR")),
    (
        _request(_ZONE, "MX", _edns(_COOKIE)),
        _request(_ZONE, "TXT", _edns(_SERVER_ID, _SUBNET, flags=_DNSSEC_OK)),
        _request(f"_ldap._tcp.{_ZONE}", "SRV", _edns()),
    ),
    (_request("version.bind", "TXT", group=_CHAOS), _request("localhost", "ANY")),
)
_SAMPLES = (
    *(request for seed in _SEEDS for request in seed),
    *(_request(_ZONE, kind) for kind in ("NS", "SOA", "CNAME", "NAPTR", "HTTPS", "CAA", "AXFR")),
    *(_request(_ZONE, kind, _edns(flags=_DNSSEC_OK)) for kind in ("DS", "DNSKEY", "RRSIG", "NSEC")),
    _request(".", "NS", _edns(_KEEP_ALIVE, _PADDING)),
    _request("1." + "0." * 31 + "ip6.arpa", "PTR"),
    _request(_ZONE, "IXFR", authority=[_record(_ZONE, "SOA", _SOA_DATA)]),
    _request(_HOST, "A", _record("key", "TSIG", _SIGNATURE, group=_ANY_CLASS, ttl=0)),
    *(_request(_ZONE, "SOA", opcode=opcode) for opcode in (1, 2, 4)),
    _request(_ZONE, "SOA", opcode=5, authority=_CHANGES),
)
# fmt: off
_TOKENS = (
    b"\xc0\x0c", b"\xc0\x00", b"\xff\xff", b"\x01*", b"\x3f" + b"a" * 63, b"xn--", b"\\.",
    b"localhost", b"local", b"arpa", b"in-addr", b"ip6", b"bind", b"hostname", b"server", _edns(),
    *(pack("!HH", code, _INTERNET) for code in _TYPES.values()),
)
# fmt: on


def _prefixed(requests: Sequence[bytes]) -> tuple[bytes, ...]:
    return tuple(pack("!H", len(request)) + request for request in requests)


def _opcode(message: bytes) -> str:
    return _OPCODES.get(number_at(message, 2) >> 11 & 15, OTHER_LABEL)


def _label(request: bytes) -> str:
    if len(request) < _HEADER_BYTES or number_at(request, 2) & _IS_REPLY:
        return OTHER_LABEL
    opcode = _opcode(request)
    if opcode == "QUERY" and (records := _read_layout(request).records):
        return f"QUERY {_TYPE_NAMES.get(records[0].type, OTHER_LABEL)}"
    return opcode


def _is_owed_a_reply(request: bytes) -> bool:
    return not number_at(request, 2) & _IS_REPLY and _read_layout(request).end is not None


def _state(reply: bytes) -> State:
    flags = number_at(reply, 2)
    if len(reply) < _HEADER_BYTES or not flags & _IS_REPLY:
        return MALFORMED
    code = flags & 15
    for record in _read_layout(reply).records if number_at(reply, 10) else ():
        if record.type == _TYPES["OPT"] and not record.is_question:
            code |= reply[record.name_end + 4] << 4
    state = f"{_opcode(reply)} {_RCODES.get(code, OTHER_LABEL)}"
    if flags & _TRUNCATED:
        return f"{state} truncated"
    return f"{state} empty" if state == "QUERY NOERROR" and not number_at(reply, 6) else state


class DnsDialogue(Dialogue):
    def send(self, message: Message) -> tuple[str, bytes]:
        data = message.with_defaults()
        self.awaits_reply = _is_owed_a_reply(data)
        return _label(data), data

    def receive(self, data: bytes) -> list[State]:
        self.awaits_reply = False
        return [_state(data)]


class DnsStreamDialogue(StreamDialogue):
    def __init__(self) -> None:
        super().__init__()
        self._sent, self._received = (Reader(_prefixed_size, keep=2 + 0xFFFF) for _ in range(2))

    def send(self, message: Message) -> tuple[str, bytes]:
        data = message.with_defaults()
        # After a wrong length prefix, the server splits the stream elsewhere than the case does.
        requests = list(self._sent.read(data))
        self.awaits_reply = any(_is_owed_a_reply(request[2:]) for request in requests)
        return _label(data[2:]), data

    def receive(self, data: bytes) -> list[State]:
        states = [_state(reply[2:]) for reply in self._received.read(data)]
        self.awaits_reply &= not states
        return states


def _prefixed_size(header: bytes) -> int | None:
    return 2 + number_at(header, 0) if len(header) >= 2 else None


class Dns(DatagramProtocol):
    name = "dns"
    transports = (Transport.UDP, Transport.TCP)
    usual_ports = (53, 5353)
    unavailable_states = r"\S+ SERVFAIL.*"
    seeds: Sequence[Sequence[bytes]] = _SEEDS
    sample_requests: Sequence[bytes] = _SAMPLES
    tokens = _TOKENS

    @property
    def _prefix_bytes(self) -> int:
        return 2 if self.transport is Transport.TCP else 0

    def over(self, transport: Transport) -> Self:
        clone = super().over(transport)
        spell = _prefixed if clone._prefix_bytes else tuple[bytes, ...]
        clone.seeds, clone.sample_requests = tuple(map(spell, _SEEDS)), spell(_SAMPLES)
        return clone

    def new_dialogue(self) -> Dialogue:
        return DnsStreamDialogue() if self._prefix_bytes else DnsDialogue()

    def _end_of_request(self, stream: bytes, start: int) -> int | None:
        if self._prefix_bytes:
            return start + 2 + number_at(stream, start)
        return _read_layout(stream, start).end

    def mark(self, request: bytes) -> Message:
        marks = Marks(request)
        if self._prefix_bytes:
            marks.length(0, 2, Form.BIG, (2, len(request)))
        _mark_lengths(marks, request, self._prefix_bytes)
        return marks.message()

    def margins(self, request: bytes) -> tuple[int, int]:
        return min(len(request), self._prefix_bytes + 3), 0

    def accepts(self, state: State) -> bool:
        # That a name does not exist is a full answer to a sound question.
        return " NOERROR" in state or state.startswith("QUERY NXDOMAIN")

    def recognises_request(self, request: bytes) -> bool:
        start = self._prefix_bytes
        records, end = _read_layout(request, start)
        if end is None or (start and end != start + number_at(request, 0)):
            return False
        flags, questions = number_at(request, start + 2), number_at(request, start + 4)
        is_request = not flags & (_IS_REPLY | 15) and flags >> 11 in _OPCODES
        if not is_request or questions != 1:
            return False
        group = number_at(request, records[0].end - 2)
        return group & 0x7FFF in (_INTERNET, _CHAOS, _ANY_CLASS)


PROTOCOL = Dns()
