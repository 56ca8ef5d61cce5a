"""Following SSH's channels (RFC 4254), and the SFTP session in one of them."""

from backtalk._model.outcome import State
from backtalk._protocols.builtin.ssh import names
from backtalk._protocols.builtin.ssh.transport import Unit
from backtalk._protocols.wire.binary import Cursor
from backtalk._protocols.wire.packets import MALFORMED, NOT_A_HEADER, Reader, Stateful

_MAX_SFTP_BYTES = 1 << 20
_KEPT_SFTP_BYTES = 13 + 256
"""Up to the end of the longest handle."""
_ENDINGS = (
    "CHANNEL_EXTENDED_DATA",
    "CHANNEL_EOF",
    "CHANNEL_REQUEST exit-status",
    "CHANNEL_REQUEST exit-signal",
)
"""A program's two outputs and its exit race each other. These states are given in this order."""


def _sftp_size(header: bytes) -> int | None:
    if len(header) < 4:
        return None
    length = int.from_bytes(header[:4])
    return 4 + length if 0 < length <= _MAX_SFTP_BYTES else NOT_A_HEADER


def _sftp_name(packet: bytes, otherwise: str) -> str:
    name = names.SFTP_PACKETS.get(packet[4]) if packet else None
    return f"FXP_{name}" if name else otherwise


def _request_name(kind: bytes) -> str:
    return f"CHANNEL_REQUEST {kind.decode() if kind in names.CHANNEL_REQUESTS else 'other'}"


def label_of(name: str, payload: bytes) -> str:
    """A message's name, with the request or the SFTP packet that it carries."""
    if name not in ("CHANNEL_REQUEST", "CHANNEL_DATA") or not payload:
        return name
    first = Cursor(payload[5:]).vector(4).rest()
    if name == "CHANNEL_REQUEST":
        return _request_name(first)
    return _sftp_name(first, name) if 4 < len(first) == _sftp_size(first) else name


class Channels(Stateful):
    """Each side has its own number for a channel, and a message carries its recipient's."""

    def __init__(self) -> None:
        self.latest: bytes | None = None
        """The server's number for the channel that was opened last."""
        self.offered: bytes | None = None
        """And for the last that the server has asked to open."""
        self.handle: bytes | None = None
        self._opened = 0
        self._own_latest = b""
        self._sftp = self._own_sftp = b""
        self._own_terminals = frozenset[bytes]()
        self._endings = frozenset[State]()
        self._requests = self._replies = Reader(_sftp_size, _KEPT_SFTP_BYTES)

    @property
    def unused(self) -> bytes:
        """The client's number for its next channel."""
        return self._opened.to_bytes(4)

    def sent(self, unit: Unit) -> bool:
        """Whether a reply is due."""
        name, fields = unit.name, Cursor(unit.payload[1:])
        self._opened += name in ("CHANNEL_OPEN", "CHANNEL_OPEN_CONFIRMATION")
        channel = fields.take(4)
        if name == "CHANNEL_REQUEST":
            kind, wants_reply = fields.vector(4).rest(), fields.number(1)
            if (kind, fields.vector(4).rest(), channel) == (b"subsystem", b"sftp", self.latest):
                self._sftp, self._own_sftp = channel, self._own_latest
                self._requests, self._replies = (Reader(_sftp_size, _KEPT_SFTP_BYTES) for _ in "ab")
            if (kind, channel) == (b"pty-req", self.latest):
                self._own_terminals |= {self._own_latest}
            return bool(wants_reply)
        if name == "CHANNEL_DATA" and self._sftp and channel == self._sftp:
            return any(list(self._requests.read(fields.vector(4).rest())))
        return name == "CHANNEL_OPEN"

    def received(self, unit: Unit) -> list[State]:
        states = self._states_of(unit)
        # The kernel serves a terminal in its own time, often after the server is idle.
        if unit.payload[1:5] in self._own_terminals and {*states} <= {"CHANNEL_DATA", *_ENDINGS}:
            return []
        if states and states[0] in _ENDINGS:
            self._endings |= {states[0]}
            return []
        return self.take_endings() + states if unit.name == "CHANNEL_CLOSE" else states

    def take_endings(self) -> list[State]:
        endings, self._endings = self._endings, frozenset()
        return [each for each in _ENDINGS if each in endings] if endings else []

    def _states_of(self, unit: Unit) -> list[State]:
        name, fields = unit.name, Cursor(unit.payload[1:])
        if name == "CHANNEL_OPEN":
            fields.vector(4)
            self.offered = fields.take(4)
            return [name]
        channel = fields.take(4)
        if name == "CHANNEL_OPEN_CONFIRMATION":
            self.latest, self._own_latest = fields.take(4), channel
        elif name == "CHANNEL_OPEN_FAILURE":
            return [f"{name} {names.OPEN_FAILURES.get(fields.number(4), 'other')}"]
        elif name == "CHANNEL_REQUEST":
            return [_request_name(fields.vector(4).rest())]
        elif self._sftp and channel == self._own_sftp:
            if name == "CHANNEL_DATA":
                return list(map(self._sftp_state, self._replies.read(fields.vector(4).rest())))
            if name == "CHANNEL_CLOSE":
                self._sftp = b""
        return [name]

    def _sftp_state(self, packet: bytes) -> State:
        name = _sftp_name(packet, names.UNKNOWN if packet else MALFORMED)
        fields = Cursor(packet[9:])
        if name == "FXP_HANDLE":
            self.handle = fields.vector(4).rest()
        if name == "FXP_STATUS":
            return f"{name} {names.SFTP_STATUSES.get(fields.number(4), 'other')}"
        return name
