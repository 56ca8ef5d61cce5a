"""The commands in a client's packets. A mutated one may do anything that the account may."""

import re

from backtalk._protocols.builtin.ssh.names import NUMBERS
from backtalk._protocols.builtin.ssh.packets import packet_of, payload_of
from backtalk._protocols.wire.binary import Cursor, vector
from backtalk._protocols.wire.packets import Stateful

HARMLESS_COMMANDS = (b"cat", b"echo hello", b"echo hello >&2", b"exit 3")
HARMLESS_LINES = (b"echo hello\n", b"exit\n")

SHELL_SIGN = b"backtalk42"
_STAND_IN = b"echo backtalk$((6*7)); exec cat\n"
"""A shell prints the sign for this, and runs nothing that follows. Other programs print no sign."""

_REQUEST = NUMBERS["CHANNEL_REQUEST"]
_DATA_START = {NUMBERS["CHANNEL_DATA"]: 5, NUMBERS["CHANNEL_EXTENDED_DATA"]: 9}
_NAMES_A_PROGRAM = re.compile(rb"exec|shell|subsystem", re.I)


class Guard(Stateful):
    """Follows one connection. Channels are not told apart, as servers may read numbers loosely."""

    def __init__(self) -> None:
        self._has_sftp = self._has_program = self._has_data = False

    def admits(self, packet: bytes) -> bool:
        """Whether it is known to run nothing harmful. If so, it is taken to have been sent."""
        if not (payload := payload_of(packet)):
            # These bytes may hold several packets, or a part of one.
            return not (self._has_program or _NAMES_A_PROGRAM.search(packet))
        if start := _DATA_START.get(payload[0]):
            if payload[start:] in (vector(4, each) for each in HARMLESS_LINES):
                return True
            is_for_sftp = self._has_sftp and not self._has_program
            self._has_data |= is_for_sftp
            return is_for_sftp
        if payload[0] != _REQUEST or not _NAMES_A_PROGRAM.search(payload):
            return True
        kind, _, argument = _request(payload)
        if (kind, argument) == (b"subsystem", b"sftp"):
            self._has_sftp = True
            return True
        is_harmless = kind == b"shell" or (kind == b"exec" and argument in HARMLESS_COMMANDS)
        # A server keeps early data, and hands it to the program once there is one.
        if is_harmless and not self._has_data:
            self._has_program = True
            return True
        return False


def _request(payload: bytes) -> tuple[bytes, bytes, bytes]:
    """Its type, whether it wants a reply, and its first string."""
    fields = Cursor(payload[5:])
    return fields.vector(4).rest(), fields.take(1), fields.vector(4).rest()


def with_stand_in(packet: bytes) -> bytes:
    """The server still gets every byte of the command, or of the shell's input."""
    payload = payload_of(packet)
    if payload and (start := _DATA_START.get(payload[0])):
        data = Cursor(payload[start:]).vector(4).rest()
        return packet_of(payload[:start] + vector(4, _STAND_IN, data))
    kind, wants_reply, command = _request(payload)
    if payload and payload[0] == _REQUEST and kind.startswith(b"exec"):
        head = payload[:5] + vector(4, kind) + wants_reply
        return packet_of(head + vector(4, _STAND_IN, command))
    return packet
