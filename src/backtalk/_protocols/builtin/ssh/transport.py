"""SSH's transport layer (RFC 4253). It follows whatever was really sent, in whatever order."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from backtalk._protocols.builtin.ssh import names
from backtalk._protocols.builtin.ssh.packets import (
    is_well_padded,
    name_of,
    packet_of,
    payload_of,
    size_of,
)
from backtalk._protocols.wire.binary import Cursor
from backtalk._protocols.wire.packets import ENCRYPTED, MALFORMED, NOT_A_HEADER, Reader, Stateful

if TYPE_CHECKING:
    from backtalk._protocols.builtin.ssh.ciphers import Cipher

BANNER_START = b"SSH-"
_KEPT_LINE_BYTES = 8192
_KEPT_PACKET_BYTES = 1 << 16


class Unit(NamedTuple):
    """A line or a packet."""

    name: str
    payload: bytes = b""


class _Direction(Stateful):
    """What one side says: lines up to its banner, then packets."""

    def __init__(self) -> None:
        self.banner = self.kexinit = b""
        self.cipher: Cipher | None = None
        self.next_cipher: Cipher | None = None
        self.is_exchanged = False
        """The server has answered a key exchange, and this side is yet to send NEWKEYS."""
        self.is_opaque = False
        """It is encrypted, and the client lacks the keys."""
        self.number = 0
        self.plain = b""
        """What the last `read` took in, with packets decrypted."""
        self._partial = b""
        self._packets = Reader(size_of, _KEPT_PACKET_BYTES)

    def read(self, data: bytes) -> Iterator[Unit]:
        """The keys may be changed after each unit."""
        position, self.plain = 0, b""
        while position < len(data):
            start = position
            if self.is_opaque:
                unit, position = Unit(ENCRYPTED), len(data)
            elif self.cipher:
                found, position = self._read_sealed(self.cipher, data, position)
                yield from found
                continue
            elif self.banner:
                packet, position = self._packets.read_one(data, position)
                unit = Unit("") if packet is None else self.count(packet)
            else:
                unit, position = self._read_line(data, position)
            self.plain += data[start:position]
            if unit.name:
                yield unit

    def count(self, packet: bytes) -> Unit:
        self.number += 1
        return Unit(name_of(packet, names.UNKNOWN if packet else MALFORMED), payload_of(packet))

    def change_keys(self, is_strict: bool) -> None:
        """A server refuses a stray NEWKEYS, so keys that are in use stay."""
        if self.is_exchanged or not self.cipher:
            self.cipher, self.next_cipher, self.is_exchanged = self.next_cipher, None, False
            self.is_opaque, self.kexinit = self.cipher is None, b""
            self.number = 0 if is_strict else self.number

    def _read_line(self, data: bytes, position: int) -> tuple[Unit, int]:
        end = data.find(b"\n", position) + 1
        line = self._partial = (self._partial + data[position : end or None])[:_KEPT_LINE_BYTES]
        if not end:
            return Unit(""), len(data)
        self._partial = b""
        if line.startswith(BANNER_START):
            self.banner = line.rstrip(b"\r\n")
        return Unit(names.BANNER if self.banner else names.TEXT), end

    def _read_sealed(self, cipher: "Cipher", data: bytes, position: int) -> tuple[list[Unit], int]:
        start = (self._partial[:4] + data[position : position + 4])[:4]
        size = size_of(cipher.length(self.number, start))
        if size != NOT_A_HEADER:
            end = position + (size or 4) + cipher.tag_bytes - len(self._partial)
            self._partial += data[position:end]
            if end > len(data):
                return [], len(data)
            sealed, self._partial = self._partial, b""
            if packet := cipher.open(self.number, sealed):
                self.plain += packet
                return [self.count(packet)], end
        self.is_opaque = True
        return [], position


class Transport(Stateful):
    """It has keys only where the client's own public value was sent, which no recording has."""

    def __init__(self) -> None:
        self.client, self.server = _Direction(), _Direction()
        self.session_id = self.host_key = b""
        self._sent_value = b""
        self._is_strict: bool | None = None

    def public_value(self) -> bytes | None:
        """The client's, for the method that was agreed."""
        from backtalk._protocols.builtin.ssh import keys  # cryptography loads slowly

        method = keys.agreed(self.client.kexinit, self.server.kexinit).method
        return keys.public_value(method) or None

    def write(self, plain: bytes) -> tuple[list[Unit], bytes]:
        """What these bytes complete, and what to send. Under a cipher they are one packet."""
        client = self.client
        if client.is_opaque:
            return [], plain
        if not (cipher := client.cipher):
            units = []
            for unit in client.read(plain):
                units.append(self._follow(client, unit))
                if unit.name == "NEWKEYS":
                    break
            return units, plain
        if not plain:
            return [], plain
        # Lengths or padding that a mutation has made wrong stay as they are.
        payload = payload_of(packet := plain)
        if payload and is_well_padded(plain):
            packet = packet_of(payload, cipher.block_bytes, cipher.counts_length)
        sealed, unit = cipher.seal(client.number, packet), client.count(packet)
        return [self._follow(client, unit)] if payload else [], sealed

    def read(self, data: bytes) -> Iterator[Unit]:
        for unit in self.server.read(data):
            yield self._follow(self.server, unit)

    def _follow(self, side: _Direction, unit: Unit) -> Unit:
        if unit.name == "KEXINIT":
            side.kexinit = side.kexinit or unit.payload
        elif unit.name == "NEWKEYS":
            side.change_keys(bool(self._is_strict))
        elif unit.name == "KEXDH_INIT" and side is self.client:
            self._sent_value = Cursor(unit.payload[1:]).vector(4).rest()
        elif unit.name in ("KEXDH_REPLY", "KEX_DH_GEX_REPLY") and side is self.server:
            self._finish_exchange(unit.payload)
        return unit

    def _finish_exchange(self, reply: bytes) -> None:
        client, server = self.client, self.server
        client.is_exchanged = server.is_exchanged = True
        sent_value, self._sent_value = self._sent_value, b""
        if not sent_value or sent_value != self.public_value():
            return
        from backtalk._protocols.builtin.ssh import keys

        kexinits = client.kexinit, server.kexinit
        if self._is_strict is None:  # only the first exchange says
            self._is_strict = keys.agreed(*kexinits).is_strict
        if new := keys.exchanged((client.banner, server.banner), kexinits, reply, self.session_id):
            self.session_id, self.host_key, client.next_cipher, server.next_cipher = new
