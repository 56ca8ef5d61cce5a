"""SSH's binary packets (RFC 4253, section 6), without encryption."""

from backtalk._protocols.builtin.ssh.names import MESSAGES
from backtalk._protocols.wire.binary import vector
from backtalk._protocols.wire.packets import NOT_A_HEADER

HEADER_BYTES = 6
"""The two lengths, and the message's number."""
BLOCK_BYTES = 8
_MIN_PADDING = 4
_MAX_PACKET_BYTES = 1 << 18


def padding_size(unpadded: int, block: int = BLOCK_BYTES) -> int:
    return _MIN_PADDING + -(unpadded + _MIN_PADDING) % block


def packet_of(payload: bytes, block: int = BLOCK_BYTES, counts_length: bool = True) -> bytes:
    size = padding_size(1 + len(payload) + 4 * counts_length, block)
    return vector(4, bytes([size]), payload, bytes(size))


def size_of(header: bytes) -> int | None:
    if len(header) < 4:
        return None
    length = int.from_bytes(header[:4])
    return 4 + length if 2 <= length <= _MAX_PACKET_BYTES else NOT_A_HEADER


def payload_of(packet: bytes) -> bytes:
    """Empty unless both of the packet's lengths are right."""
    if len(packet) < HEADER_BYTES or int.from_bytes(packet[:4]) != len(packet) - 4:
        return b""
    return packet[5 : max(0, len(packet) - packet[4])]


def is_well_padded(packet: bytes) -> bool:
    return len(packet) % BLOCK_BYTES == 0 and packet[4] >= _MIN_PADDING


def name_of(packet: bytes, otherwise: str) -> str:
    number = packet[5] if len(packet) >= HEADER_BYTES and size_of(packet) != NOT_A_HEADER else 0
    return MESSAGES[number][0] if number in MESSAGES else otherwise
