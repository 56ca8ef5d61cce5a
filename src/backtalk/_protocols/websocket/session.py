"""The client's side of a connection that has been upgraded."""

from backtalk._model.case import Message
from backtalk._model.outcome import State
from backtalk._protocols.websocket import frames
from backtalk._protocols.websocket.frames import NAMES, Frame, Inflater
from backtalk._protocols.wire.lines import OTHER_LABEL
from backtalk._protocols.wire.packets import MALFORMED, Reader, Stateful
from backtalk._protocols.wire.splitting import Splitter

# Fixed, so that a case sends the same bytes each time. It is the key of RFC 6455's examples.
_KEY = b"\x37\xfa\x21\x3d"
_KEPT_BYTES = 1 << 16
_REGISTERED_CODES = range(1000, 1016)
_ACCEPTING = frozenset({*NAMES.values(), "CLOSE 1000", "CLOSE 1001"})


def label_of(request: bytes) -> str:
    is_frame = frames.CLIENT_FRAME.match(request)
    return NAMES.get(request[0] & frames.OPCODE, OTHER_LABEL) if is_frame else OTHER_LABEL


def accepts(state: State) -> bool:
    return state in _ACCEPTING


def _close_state(payload: bytes) -> State:
    """Servers repeat the client's code, so only the registered ones are told apart."""
    code = int.from_bytes(payload[:2])
    if len(payload) < 2:
        return "CLOSE"
    if code in _REGISTERED_CODES:
        return f"CLOSE {code}"
    return f"CLOSE {code // 1000}xxx" if 3000 <= code < 5000 else "CLOSE other"


class Session(Stateful):
    def __init__(self) -> None:
        self.awaits_reply = False
        self.plain = b""
        """What was last sent or received, unmasked and uncompressed."""
        self._requests = Splitter(frames.size_of)
        self._replies = Reader(frames.size_of, _KEPT_BYTES)
        self._inflater = Inflater(_KEPT_BYTES)
        self._pinged: bytes | None = None
        self._message_kind = MALFORMED
        self._is_unanswered = False

    def send(self, message: Message) -> tuple[str, bytes]:
        self.plain, self.awaits_reply = message.render({frames.PINGED: self._pinged}), False
        pieces = self._requests.split(self.plain)
        wire = b"".join(self._outgoing(piece) if is_whole else piece for piece, is_whole in pieces)
        return label_of(self.plain), wire

    def _outgoing(self, packet: bytes) -> bytes:
        opcode, start = packet[0] & frames.OPCODE, frames.payload_start(packet)
        if opcode in (frames.PING, frames.CLOSE):
            self.awaits_reply = True
        elif opcode <= frames.BINARY and packet[0] & frames.FINAL:
            # No message is owed an answer, but most get one, unless the last one got none.
            self.awaits_reply |= not self._is_unanswered
            self._is_unanswered = True
        if not (packet[1] & frames.MASKED and packet.startswith(frames.NO_KEY, start - 4)):
            return packet
        return packet[: start - 4] + _KEY + frames.masked(packet[start:], _KEY)

    def receive(self, data: bytes) -> list[State]:
        inflated = (self._inflater.inflated(Frame.parse(e)) for e in self._replies.read(data))
        received = [frame for frame in inflated if frame]
        self.plain = b"".join(frame.plain() for frame in received)
        return [state for frame in received if (state := self._state_of(frame))]

    def _state_of(self, frame: Frame) -> State | None:
        """A message has one state, however many fragments it comes in."""
        name = NAMES.get(frame.opcode, MALFORMED)
        if frame.opcode == frames.PING:
            self._pinged = frame.payload
            return name
        if frame.opcode in (frames.TEXT, frames.BINARY):
            self._message_kind = name
        if frame.opcode <= frames.BINARY:
            if not frame.first & frames.FINAL:
                return None
            name, self._message_kind, self._is_unanswered = self._message_kind, MALFORMED, False
        self.awaits_reply = False
        return _close_state(frame.payload) if frame.opcode == frames.CLOSE else name
