"""Header compression (RFC 7541), to and from plain literals.

A table is an immutable value, so dialogues share it, and the slow work on it can be cached.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import hpack
from hpack.table import HeaderTable

from backtalk._model.case import Form, Length
from backtalk._model.credentials import Span
from backtalk._protocols.builtin.http2 import frames
from backtalk._protocols.builtin.http2.frames import END_HEADERS, Frame
from backtalk._protocols.wire.binary import Cursor
from backtalk._protocols.wire.packets import Stateful

Header = tuple[bytes, bytes]

USUAL_TABLE_BYTES = 4096
_LITERAL, _NEVER_INDEXED = 0x00, 0x10
_LENGTH = Length("", Form.HPACK, 1)
_CACHED_BLOCKS = 256
_MAX_ENTRIES = 512
_MAX_BLOCK_BYTES = 1 << 16
_MAX_FRAME_BYTES = 1 << 14
# The time that `hpack` takes for a Huffman code grows with the square of the length.
_MAX_HUFFMAN_BYTES = 1024


class Table(NamedTuple):
    entries: tuple[Header, ...] = ()
    """The newest first."""
    size: int = USUAL_TABLE_BYTES

    @classmethod
    def of(cls, table: HeaderTable) -> "Table":
        return cls(tuple(table.dynamic_entries)[:_MAX_ENTRIES], table.maxsize)

    def fill(self, table: HeaderTable) -> None:
        table.maxsize, table.resized = self.size, False
        for name, value in reversed(self.entries):
            table.add(name, value)


class Literal(NamedTuple):
    """Where a plain header lies in its block. Each string comes directly after its length."""

    start: int
    name: Span
    value: Span


def sized(text: bytes) -> bytes:
    return _LENGTH.encode(len(text)) + text


def literal(name: bytes, value: bytes, is_sensitive: bool = False) -> bytes:
    return bytes([_NEVER_INDEXED if is_sensitive else _LITERAL]) + sized(name) + sized(value)


def literals(block: bytes) -> Iterator[Literal]:
    """The plain headers that a block begins with."""
    cursor = Cursor(block)
    while cursor:
        start = cursor.position
        if cursor.number(1) not in (_LITERAL, _NEVER_INDEXED):
            return
        found = Literal(start, _string(cursor), _string(cursor))
        if not cursor.is_sound:
            return
        yield found


def _string(cursor: Cursor) -> Span:
    size = cursor.number(1)
    if size > 0x7F:
        cursor.refuse()
    return cursor.field(size + cursor.number(3, Form.VARINT) if size == 0x7F else size).span


def _plain_headers(block: bytes) -> list[tuple[bytes, bytes, bool]] | None:
    found = list(literals(block))
    if (found[-1].value[1] if found else 0) < len(block):
        return None
    return [(block[slice(*e.name)], block[slice(*e.value)], bool(block[e.start])) for e in found]


@lru_cache(_CACHED_BLOCKS)
def compressed(table: Table, block: bytes, table_size: int) -> tuple[Table, bytes] | None:
    """The next table and the block to send. None unless the block is all plain literals."""
    if (headers := _plain_headers(block)) is None:
        return None
    encoder = hpack.Encoder()
    table.fill(encoder.header_table)
    encoder.header_table_size = table_size
    wire = encoder.encode(headers, huffman=len(block) <= _MAX_HUFFMAN_BYTES)
    return Table.of(encoder.header_table), wire


@lru_cache(_CACHED_BLOCKS)
def _decompressed(table: Table, block: bytes) -> tuple[Table, tuple[Header, ...], bytes] | None:
    decoder = hpack.Decoder(_MAX_BLOCK_BYTES)
    decoder.max_allowed_table_size = 1 << 32  # a mutated SETTINGS frame may have allowed any
    table.fill(decoder.header_table)
    try:
        decoded = decoder.decode(block, raw=True)
    except hpack.HPACKError:
        return None
    headers = tuple((name, value) for name, value in decoded)
    plain = b"".join(literal(*each, not each.indexable) for each in decoded)
    return Table.of(decoder.header_table), headers, plain


class Decompressed(NamedTuple):
    frame: Frame
    """Of headers that came in several frames, the first."""
    headers: tuple[Header, ...] | None
    """None if the frame has none, or none that can be read."""
    plain: bytes
    """The frame or frames, with plain literals."""


class Decompressor(Stateful):
    """Follows the frames of one direction."""

    def __init__(self) -> None:
        self._table = Table()
        self._first: Frame | None = None
        """Of a block that waits for its CONTINUATION."""
        self._packets = self._block = b""

    def read(self, packets: Iterable[bytes]) -> Iterator[Decompressed]:
        for packet in packets:
            frame = Frame.parse(packet)
            if not (self._first and frame.kind == frames.CONTINUATION):
                yield from self.flush()
                if frame.kind not in (frames.HEADERS, frames.PUSH_PROMISE):
                    yield Decompressed(frame, None, packet)
                    continue
            first = self._first = self._first or frame
            self._packets += packet
            self._block += frame.content
            if len(self._packets) > _MAX_BLOCK_BYTES:
                yield from self.flush()
            elif frame.flags & END_HEADERS:
                yield self._finished(first)

    def flush(self) -> Iterator[Decompressed]:
        """Give up on a block that has not ended."""
        if self._first:
            yield Decompressed(self._first, None, self._take()[0])

    def _take(self) -> tuple[bytes, bytes]:
        taken = self._packets, self._block
        self._first, self._packets, self._block = None, b"", b""
        return taken

    def _finished(self, first: Frame) -> Decompressed:
        packets, block = self._take()
        if not (result := _decompressed(self._table, block)):
            return Decompressed(first, None, packets)
        self._table, headers, plain = result
        return Decompressed(first, headers, packets if plain == block else _framed(first, plain))


def _framed(first: Frame, block: bytes) -> bytes:
    """A block in as few frames as every server takes, and without padding."""
    payload = first.payload[bool(first.flags & frames.PADDED) : first.content_span[0]] + block
    kind, flags, packets = first.kind, first.flags & ~(frames.PADDED | END_HEADERS), []
    for start in range(0, len(payload) or 1, _MAX_FRAME_BYTES):
        end = start + _MAX_FRAME_BYTES
        flags |= END_HEADERS * (end >= len(payload))
        packets.append(Frame(kind, flags, first.stream, payload[start:end]).encode())
        kind, flags = frames.CONTINUATION, 0
    return b"".join(packets)
