"""CoAP over UDP (RFC 7252), with Observe (RFC 7641) and block-wise transfers (RFC 7959)."""

from collections.abc import Iterable

from backtalk._model.case import Close, Form, Length, Message, Open, Reference, Segment
from backtalk._model.credentials import Span, in_head
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue
from backtalk._protocols.builtin.coap import wire
from backtalk._protocols.builtin.coap.messages import SEEDS, TOKENS, description
from backtalk._protocols.builtin.coap.wire import ACK, CON, HEADER_BYTES, NON, OPTIONS, RST, parse
from backtalk._protocols.describe.description import Description
from backtalk._protocols.wire.binary import DatagramProtocol, number_at
from backtalk._protocols.wire.described import DescribedProtocol
from backtalk._protocols.wire.lines import OTHER_LABEL, remember
from backtalk._protocols.wire.packets import MALFORMED

_EMPTY = {CON: "PING", NON: OTHER_LABEL, ACK: "ACK", RST: "RST"}
_ISSUED = {OPTIONS["ETag"]: wire.ETAG, OPTIONS["Echo"]: wire.ECHO}
_SENT_BACK = _ISSUED | {OPTIONS["If-Match"]: wire.ETAG}
_MORE_BLOCKS = 0x08
_MAX_MARKED_OPTIONS = 100


class CoapDialogue(Dialogue):
    def __init__(self) -> None:
        super().__init__()
        self._values: dict[str, bytes | None] = {}
        self._used_ids: dict[bytes, None] = {}
        self._heard: dict[bytes, None] = {}
        """The headers of the server's confirmable messages, which it repeats until an ACK."""

    def send(self, message: Message) -> tuple[str, bytes]:
        data = message.render(self._values)
        # A server takes a request with an id that it has seen for a retransmission.
        if (fresh := data[2:HEADER_BYTES]) in self._used_ids:
            while fresh in self._used_ids:
                fresh = ((number_at(fresh, 0) + 1) & 0xFFFF).to_bytes(2)
            data = message.render(self._values | {wire.FRESH_ID: fresh})
        parsed = parse(data)
        if parsed.kind in (CON, NON):
            remember(self._used_ids, data[2:HEADER_BYTES], None)
        self.awaits_reply = parsed.is_sound and parsed.kind == CON
        if len(data) >= HEADER_BYTES and not parsed.code:
            return _EMPTY[parsed.kind], data
        return wire.METHODS.get(parsed.code, OTHER_LABEL), data

    def receive(self, data: bytes) -> list[State]:
        parsed = parse(data)
        if parsed.is_sound and parsed.kind == CON:
            if data[:HEADER_BYTES] in self._heard:
                return []
            remember(self._heard, data[:HEADER_BYTES], None)
        self.awaits_reply = False
        if not parsed.is_sound:
            return [MALFORMED]
        if parsed.kind in (CON, NON):
            self._values[wire.SERVERS_ID] = data[2:HEADER_BYTES]
        if not parsed.code:
            return [_EMPTY[parsed.kind]]
        values = {each.number: data[slice(*each.value)] for each in parsed.options}
        self._values |= {name: values[n] for n, name in _ISSUED.items() if n in values}
        code = f"{parsed.code >> 5}.{parsed.code & 31:02}"
        name = wire.RESPONSES.get(code)
        state = f"{code} {name}" if name else f"{code[0]}.xx"
        if int.from_bytes(values.get(OPTIONS["Block2"], b"")[-1:]) & _MORE_BLOCKS:
            return [f"{state} more"]
        return [f"{state} observed" if OPTIONS["Observe"] in values else state]


class Coap(DatagramProtocol, DescribedProtocol):
    name = "coap"
    usual_ports = (5683,)
    unavailable_states = r"5\.0[0234].*"
    tokens = TOKENS
    seed_names = SEEDS

    def _own_description(self) -> Description:
        return description()

    def new_dialogue(self) -> Dialogue:
        return CoapDialogue()

    def _end_of_request(self, stream: bytes, start: int) -> int | None:
        """Only an empty message shows where it ends."""
        return None if number_at(stream, start + 1, 1) else start + HEADER_BYTES

    def mark(self, request: bytes) -> Message:
        parsed = parse(request)
        token_start, position = parsed.token
        if len(request) < HEADER_BYTES + (request[0] & 15 if request else 0):
            return Message.of(request)
        id_name = wire.FRESH_ID if parsed.kind in (CON, NON) else wire.SERVERS_ID
        segments: list[Segment] = [
            *(Length("token", Form.BIG, 1, request[0] & 0xF0), request[1:2]),
            Reference(id_name, request[2:HEADER_BYTES]),
            *(Open("token"), request[token_start:position], Close("token")),
        ]
        for index, option in enumerate(parsed.options[:_MAX_MARKED_OPTIONS]):
            field, value = str(index), request[slice(*option.value)]
            name = _SENT_BACK.get(option.number) if value else None
            segments += [Length(field, Form.COAP, option.delta), Open(field)]
            segments += [Reference(name, value) if name else value, Close(field)]
            position = option.value[1]
        if request.startswith(wire.PAYLOAD_MARKER, position):
            segments += [wire.PAYLOAD_MARKER, Open("payload"), request[position + 1 :]]
            return Message.of(*segments, Close("payload"))
        return Message.of(*segments, request[position:])

    def margins(self, request: bytes) -> tuple[int, int]:
        """A server only sends the token back."""
        return parse(request).token[1], 0

    def credentials(self, request: bytes) -> Iterable[Span]:
        parsed = parse(request)
        # What follows a malformed option is searched as a payload is.
        end = parsed.options[-1].value[1] if parsed.options else parsed.token[1]
        for first, last in (*(each.value for each in parsed.options), (end, len(request))):
            yield from ((first + low, first + high) for low, high in in_head(request[first:last]))

    def accepts(self, state: State) -> bool:
        return state.startswith(("2.", "ACK"))

    def recognises_request(self, request: bytes) -> bool:
        parsed = parse(request)
        numbers = {each.number for each in parsed.options}
        return (
            parsed.is_sound
            and parsed.kind in (CON, NON)
            and parsed.code in wire.METHODS
            and all(number in OPTIONS.values() for number in numbers if number & 1)  # critical
            and (parsed.payload[0] == len(request) or not numbers.isdisjoint(OPTIONS.values()))
        )


PROTOCOL = Coap()
