"""SNMP v1 (RFC 1157), v2c (RFC 3416), and v3 (RFC 3412 and RFC 3414) without keys."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from backtalk._model.case import Message
from backtalk._model.credentials import Span
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue
from backtalk._protocols.wire import ber
from backtalk._protocols.wire.ber import OCTETS, SEQUENCE, Element, encode, integer, oid
from backtalk._protocols.wire.binary import DatagramProtocol, numbered
from backtalk._protocols.wire.lines import OTHER_LABEL
from backtalk._protocols.wire.marks import Marks
from backtalk._protocols.wire.packets import ENCRYPTED, MALFORMED

_KINDS = numbered("Get, GetNext, Response, Set, Trap, GetBulk, Inform, TrapV2, Report", first=0xA0)
_TAGS = {kind: tag for tag, kind in _KINDS.items()}
_ANSWERED = frozenset({"Get", "GetNext", "Set", "GetBulk", "Inform"})
_ERRORS = numbered(
    "noError, tooBig, noSuchName, badValue, readOnly, genErr, noAccess, wrongType, wrongLength, "
    "wrongEncoding, wrongValue, noCreation, inconsistentValue, resourceUnavailable, commitFailed, "
    "undoFailed, authorizationError, notWritable, inconsistentName"
)
_EXCEPTIONS = numbered("noSuchObject, noSuchInstance, endOfMibView", first=0x80)
_REPORTS = {
    oid(f"1.3.6.1.6.3.{group}.{number}.0")[2:]: name
    for group, names in {
        "15.1.1": "unsupportedSecLevel, notInTimeWindow, unknownUserName, unknownEngineID, "
        "wrongDigest, decryptionError",
        "11.2.1": "unknownSecurityModel, invalidMsg, unknownPDUHandler",
    }.items()
    for number, name in numbered(names, first=1).items()
}
# The last is how an agent answers discovery.
_ACCEPTING = ("Response noError", "Response endOfMibView", ENCRYPTED, "Report unknownEngineID")
_V1, _V2C, _V3 = 0, 1, 3
_AUTHENTICATED, _PRIVATE, _REPORTABLE = 1, 2, 4
_ENGINE_FIELDS = ("engine id", "engine boots", "engine time")
_MAX_ENGINE_ID_BYTES = 32
_IP_ADDRESS, _COUNTER, _GAUGE, _TIME_TICKS, _OPAQUE, _COUNTER64 = 0x40, 0x41, 0x42, 0x43, 0x44, 0x46


def _binding(name: str, value: bytes = encode(ber.NULL)) -> bytes:
    return encode(SEQUENCE, oid(name), value)


def _pdu(kind: str, *bindings: bytes, repetitions: int = 0) -> bytes:
    numbers = integer(0x1234), integer(0), integer(repetitions)
    return encode(_TAGS[kind], *numbers, encode(SEQUENCE, *bindings))


def _with_community(version: int, pdu: bytes, community: bytes = b"public") -> bytes:
    return encode(SEQUENCE, integer(version), encode(OCTETS, community), pdu)


def _with_user(pdu: bytes, user: bytes = b"initial", flags: int = 0) -> bytes:
    """With no user, this asks for the agent's engine id."""
    engine = encode(OCTETS, b"\x80\0\0\0\4engine" if user else b"")
    digest, salt = bytes(12 * bool(flags & _AUTHENTICATED)), bytes(8 * bool(flags & _PRIVATE))
    texts = (encode(OCTETS, text) for text in (user, digest, salt))
    security = encode(SEQUENCE, engine, integer(0), integer(0), *texts)
    flag_byte, user_based = encode(OCTETS, bytes([flags | _REPORTABLE])), integer(3)
    header = encode(SEQUENCE, integer(0x5678), integer(65507), flag_byte, user_based)
    scoped = encode(OCTETS if flags & _PRIVATE else SEQUENCE, engine, encode(OCTETS), pdu)
    return encode(SEQUENCE, integer(_V3), header, encode(OCTETS, security), scoped)


_v1, _v2c = partial(_with_community, _V1), partial(_with_community, _V2C)
_SYSTEM, _LOOPBACK = "1.3.6.1.2.1.1", encode(_IP_ADDRESS, bytes([127, 0, 0, 1]))
_GET = _pdu("Get", _binding(f"{_SYSTEM}.1.0"), _binding(f"{_SYSTEM}.5.0"))
_NEXT = _pdu("GetNext", _binding(_SYSTEM))
_BULK = _pdu("GetBulk", _binding(f"{_SYSTEM}.4"), repetitions=3)
_SET = _pdu("Set", _binding(f"{_SYSTEM}.6.0", encode(OCTETS, b"here")))
_EVENT = (
    _binding(f"{_SYSTEM}.3.0", integer(100, _TIME_TICKS)),
    _binding("1.3.6.1.6.3.1.1.4.1.0", oid("1.3.6.1.6.3.1.1.5.1")),
)
_TRAP_FIELDS = (oid("1.3.6.1.4.1"), _LOOPBACK, integer(0), integer(0), integer(100, _TIME_TICKS))
_VALUES = (
    *(integer(1, tag) for tag in (ber.INTEGER, _COUNTER, _GAUGE, _COUNTER64)),
    *(_LOOPBACK, oid(_SYSTEM), encode(_OPAQUE, b"\x9f\x78\4\x3f\x80\0\0")),
)
_SEEDS = (
    (_v1(_GET), _v1(_NEXT)),
    (_v2c(_GET), _v2c(_BULK), _v2c(_SET, b"private")),
    (_with_user(_pdu("Get"), user=b""), _with_user(_GET), _with_user(_BULK)),
)
_SAMPLES = (
    *(request for seed in _SEEDS for request in seed),
    _v1(_SET, b"private"),
    _v1(encode(_TAGS["Trap"], *_TRAP_FIELDS, encode(SEQUENCE))),
    *(_v2c(_pdu(kind, *_EVENT)) for kind in ("Inform", "TrapV2", "Response", "Report")),
    *(_v2c(_pdu("Set", _binding("1.3.6.1.2.1.11.30.0", value)), b"private") for value in _VALUES),
    *(_with_user(_NEXT), _with_user(_SET)),
    *(_with_user(_GET, flags=flags) for flags in (_AUTHENTICATED, _AUTHENTICATED | _PRIVATE)),
)
_TOKENS = (
    *(b"public", b"private", b"\x8f\xff\xff\xff\x7f", b"\x30\x80", b"\x84\xff\xff\xff\xff"),
    *(oid(f"1.3.6.1.{branch}")[2:] for branch in ("2.1.2.2.1", "2.1.4", "4.1", "6.3.15", "6.3.16")),
    *(_binding(_SYSTEM), *_VALUES),
)


class _Parts(NamedTuple):
    pdu: Element
    security: Element | None = None
    """This field and the later ones exist only in version 3."""
    context_engine: Element | None = None
    flags: int = 0

    @property
    def kind(self) -> str:
        return ENCRYPTED if self.flags & _PRIVATE else _KINDS.get(self.pdu.tag, OTHER_LABEL)

    @property
    def engine(self) -> dict[str, Element]:
        """Empty in discovery, where the sender does not know the engine yet."""
        fields = self.security.first(len(_ENGINE_FIELDS)) if self.security else []
        is_known = fields and fields[0].contents
        return dict(zip(_ENGINE_FIELDS, fields, strict=True)) if is_known else {}


def _read(data: bytes) -> _Parts | None:
    whole = ber.read_element(data, 0, len(data))
    if not whole or whole.tag != SEQUENCE or not (fields := whole.first(3)):
        return None
    if fields[0].tag != ber.INTEGER or (version := fields[0].number) not in (_V1, _V2C, _V3):
        return None
    if version != _V3:
        return _Parts(fields[2]) if fields[1].tag == OCTETS else None
    if not (fields := whole.first(4)) or not (header := fields[1].first(3)):
        return None
    security, flags = next(fields[2].children(), None), header[2].number
    if flags & _PRIVATE or not (scoped := fields[3].first(3)):
        return _Parts(fields[3], security, None, flags)
    return _Parts(scoped[2], security, scoped[0], flags)


def _state(reply: _Parts) -> State:
    if reply.kind not in ("Response", "Report"):
        return reply.kind
    if not (fields := reply.pdu.first(4)):
        return MALFORMED
    status, bindings = fields[1].number, fields[3].first(1)
    binding = bindings[0].first(2) if bindings else []
    if reply.kind == "Report":
        return f"Report {_REPORTS.get(binding[0].contents if binding else b'', OTHER_LABEL)}"
    if not status and binding and binding[1].tag in _EXCEPTIONS:
        return f"Response {_EXCEPTIONS[binding[1].tag]}"
    return f"Response {_ERRORS.get(status, OTHER_LABEL)}"


class SnmpDialogue(Dialogue):
    def __init__(self) -> None:
        super().__init__()
        self._engine: dict[str, bytes] = {}

    def send(self, message: Message) -> tuple[str, bytes]:
        data = message.render(self._engine)
        if not (request := _read(data)):
            self.awaits_reply = False
            return OTHER_LABEL, data
        is_confirmed = request.kind in _ANSWERED and bool(request.pdu.first(4))
        self.awaits_reply = is_confirmed or bool(request.flags & _REPORTABLE)
        return request.kind, data

    def receive(self, data: bytes) -> list[State]:
        self.awaits_reply = False
        if not (reply := _read(data)):
            return [MALFORMED]
        for name, field in reply.engine.items():
            self._engine[name] = field.contents[:_MAX_ENGINE_ID_BYTES]
        return [_state(reply)]


class Snmp(DatagramProtocol):
    name = "snmp"
    usual_ports = (161, 162)
    unavailable_states = "Response (?:genErr|resourceUnavailable)"
    seeds = _SEEDS
    sample_requests = _SAMPLES
    tokens = _TOKENS

    def new_dialogue(self) -> Dialogue:
        return SnmpDialogue()

    def _end_of_request(self, stream: bytes, start: int) -> int | None:
        whole = ber.read_element(stream, start, len(stream))
        return whole.end if whole and whole.tag == SEQUENCE else None

    def mark(self, request: bytes) -> Message:
        marks = Marks(request)
        if (parts := _read(request)) and parts.security:
            ber.mark_lengths(marks, parts.security)
            # A recorded digest fits only the recorded values.
            if not parts.flags & _AUTHENTICATED:
                _mark_engine(marks, parts)
        if whole := ber.read_element(request, 0, len(request)):
            ber.mark_lengths(marks, whole)
        return marks.message()

    def margins(self, request: bytes) -> tuple[int, int]:
        whole = ber.read_element(request, 0, len(request))
        version = next(whole.children(), None) if whole else None
        return version.end if version else 0, 0

    def credentials(self, request: bytes) -> Iterable[Span]:
        whole = ber.read_element(request, 0, len(request))
        if whole and (fields := whole.first(2)) and fields[1].tag == OCTETS:
            yield fields[1].start, fields[1].end
        # Version 3 has no community. A password can be guessed from its digest.
        elif (parts := _read(request)) and parts.security and (fields := parts.security.first(5)):
            yield fields[4].start, fields[4].end

    def issued_credentials(self, reply: bytes) -> Iterable[Span]:
        return self.credentials(reply)

    def accepts(self, state: State) -> bool:
        return state in _ACCEPTING

    def recognises_request(self, request: bytes) -> bool:
        parts = _read(request)
        return parts is not None and parts.kind != OTHER_LABEL


def _mark_engine(marks: Marks, request: _Parts) -> None:
    for name, field in request.engine.items():
        marks.reference(name, field.start, field.end)
    engine_id, context = request.engine.get(_ENGINE_FIELDS[0]), request.context_engine
    if engine_id and context and context.contents == engine_id.contents:
        marks.reference(_ENGINE_FIELDS[0], context.start, context.end)


PROTOCOL = Snmp()
