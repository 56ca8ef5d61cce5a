"""An SSH conversation. A case has packets in the plain, and each is protected as it is sent."""

from backtalk._model.case import Message, Reference
from backtalk._model.credentials import Login
from backtalk._model.outcome import State
from backtalk._model.protocol import NEEDLESS_LABEL, WITHHELD_LABEL
from backtalk._protocols.builtin.ssh import names
from backtalk._protocols.builtin.ssh.channels import Channels, label_of
from backtalk._protocols.builtin.ssh.commands import Guard, with_stand_in
from backtalk._protocols.builtin.ssh.packets import BLOCK_BYTES, name_of, padding_size, payload_of
from backtalk._protocols.builtin.ssh.transport import BANNER_START, Transport, Unit
from backtalk._protocols.wire.binary import Cursor, vector
from backtalk._protocols.wire.lines import OTHER_LABEL
from backtalk._protocols.wire.packets import ENCRYPTED, StreamDialogue

_ANSWERED = frozenset({"KEXDH_INIT", "KEX_DH_GEX_INIT", "KEX_DH_GEX_REQUEST", "SERVICE_REQUEST"})
_LOGINS = frozenset({"USERAUTH_REQUEST", "USERAUTH_INFO_RESPONSE"})
_ASIDES = frozenset(
    {"IGNORE", "DEBUG", "EXT_INFO", "USERAUTH_BANNER", "GLOBAL_REQUEST", "CHANNEL_WINDOW_ADJUST"}
)
"""These may come at any time, and answer nothing."""
_PIECES = frozenset({names.TEXT, "CHANNEL_DATA"})
"""A run of one of these is one state, as chance decides how many there are."""
_UNSIGNED = b"backtalk signs here"


class SshDialogue(StreamDialogue):
    def __init__(self, login: Login | None, is_sandboxed: bool) -> None:
        super().__init__()
        self.awaits_reply = True
        self._login = login
        self._guard, self._is_sandboxed = Guard(), is_sandboxed
        self._transport, self._channels = Transport(), Channels()
        self._plain = self._login_method = b""
        self._last_state = ""
        self._is_logged_in = self._has_ciphertext = False

    def send(self, message: Message) -> tuple[str, bytes]:
        references = {each.name for each in message.segments if type(each) is Reference}
        self.awaits_reply, self._last_state = False, ""
        self._plain = b""
        if self._is_logged_in and names.UNLESS_LOGGED_IN in references:
            return NEEDLESS_LABEL, b""
        plain = self._rendered(message, references)
        is_guarded = not self._is_sandboxed or names.STAND_IN in references
        if is_guarded and not self._guard.admits(plain):
            if not self._is_sandboxed:
                return WITHHELD_LABEL, b""
            plain = with_stand_in(plain)
        self._plain = plain
        if self._transport.client.is_opaque:
            return ENCRYPTED, plain
        units, data = self._transport.write(plain)
        for unit in units:
            self._note_sent(unit)
        if plain.startswith(BANNER_START):
            return names.BANNER, data
        return label_of(name_of(plain, OTHER_LABEL), payload_of(plain)), data

    def _rendered(self, message: Message, references: set[str]) -> bytes:
        values = {name: self._value(name) for name in references}
        if names.SIGNATURE in references and (session_id := self._transport.session_id):
            from backtalk._protocols.builtin.ssh.keys import signature

            # All of the payload before the signature's length is signed, however it was mutated.
            before = message.render(values | {names.SIGNATURE: _UNSIGNED}).rpartition(_UNSIGNED)[0]
            values[names.SIGNATURE] = signature(vector(4, session_id) + before[5:-4])
        data = message.render(values)
        if len(data) % BLOCK_BYTES and names.PADDING in references:
            unpadded = len(message.render(values | {names.PADDING: b""}))
            return message.render(values | {names.PADDING: bytes(padding_size(unpadded))})
        return data

    def _value(self, name: str) -> bytes | None:
        match name:
            case names.CHANNEL:
                return self._channels.latest
            case names.OFFERED_CHANNEL:
                return self._channels.offered
            case names.NEW_CHANNEL:
                return self._channels.unused
            case names.HANDLE:
                return self._channels.handle
            case names.PUBLIC_VALUE:
                return self._transport.public_value()
            case names.HOST_KEY:
                return self._transport.host_key or None
            case names.USER if self._login:
                return self._login.user
            case names.PASSWORD if self._login:
                return self._login.password
        return None

    def _note_sent(self, unit: Unit) -> None:
        label, fields = unit.name, Cursor(unit.payload[1:])
        if label.startswith("CHANNEL"):
            is_due = self._channels.sent(unit)
        elif label == "GLOBAL_REQUEST":
            fields.vector(4)
            is_due = bool(fields.number(1))
        elif label == "KEXINIT":
            is_due = not self._transport.server.kexinit
        else:
            is_due = label in _ANSWERED or (label in _LOGINS and not self._is_logged_in)
        if label == "USERAUTH_REQUEST":
            _, _, self._login_method = (fields.vector(4).rest() for _ in range(3))
        self.awaits_reply |= is_due

    def receive(self, data: bytes) -> list[State]:
        states = []
        for unit in self._transport.read(data):
            if unit.name == ENCRYPTED:
                self._has_ciphertext = True
                continue
            for state in self._states_of(unit):
                if state != self._last_state or state not in _PIECES:
                    states.append(state)
                self._last_state = state
                self.awaits_reply &= state in _ASIDES
        self._plain = self._transport.server.plain
        return states

    def _states_of(self, unit: Unit) -> list[State]:
        name = unit.name
        self._is_logged_in |= name == "USERAUTH_SUCCESS"
        if name.startswith("CHANNEL"):
            return self._channels.received(unit)
        if name == "DISCONNECT":
            reason = names.DISCONNECT_REASONS.get(int.from_bytes(unit.payload[1:5]), "other")
            return [f"{name} {reason}"]
        if name == "USERAUTH_PK_OK":
            return [names.NAMES_OF_60.get(self._login_method, name)]
        return [name]

    def readable(self, data: bytes) -> bytes:
        return self._plain

    def pause(self, closed: bool) -> list[State]:
        has_ciphertext, self._has_ciphertext = self._has_ciphertext, False
        return self._channels.take_endings() + [ENCRYPTED] * has_ciphertext
