"""The frames of a pcap or pcapng file, one at a time.

dpkt's own readers believe any declared length, drop a frame's length on the wire, and know one
interface a file, so only its record layouts are used.
"""

import gzip
import os
import struct
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import dpkt
from dpkt import pcap, pcapng

from backtalk._model.errors import SetupError
from backtalk._seeds.files import GZIP_MAGIC, MAX_CAPTURE_BYTES, PCAPNG_MAGIC

_MAX_RECORD_BYTES = 16 << 20
_MAX_INTERFACES = 4096
# Timestamps alone keep real captures far from these.
_BOMB_BYTES, _BOMB_RATIO = 512 << 20, 500
_BOMB_RECORDS = 50_000

_NANOSECOND_MAGIC = pcap.TCPDUMP_MAGIC_NANO, pcap.PMUDPCT_MAGIC_NANO
_SMALLEST_BLOCK_BYTES = 12
_SUFFIX_OF_ORDER = {b"\x1a\x2b\x3c\x4d": "", b"\x4d\x3c\x2b\x1a": "LE"}
_PACKET_BLOCKS = {pcapng.PCAPNG_BT_EPB: "8x5I", pcapng.PCAPNG_BT_PB: "8xHxx4I"}
"""The layouts of the interface, the time's two halves, and the lengths as kept and as sent."""
_PACKET_START = 28


class CapturedFrame(NamedTuple):
    time_s: float
    interface: int
    link_type: int
    data: bytes
    wire_length: int


class _Interface(NamedTuple):
    link_type: int
    snap_length: int
    tick_s: float
    offset_s: int


class _Damage(Exception):
    """Nothing after this point can be read."""


def _header_of(layout: type[dpkt.Packet], data: bytes) -> Any:  # noqa: ANN401
    """The fixed fields, and the rest as `.data`. Raises `struct.error` if they are not all there.

    dpkt's constructors would go on to decode whatever is nested inside, to any depth.
    """
    header = object.__new__(layout)
    dpkt.Packet.unpack(header, data)
    return header


class Container:
    """Each iteration reads the file from its start, as far as it is sound."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self._name = file, name
        self._stream: IO[bytes] | gzip.GzipFile = file
        self._bytes_read = self._records = self._frames = 0
        self._size = file.seek(0, os.SEEK_END)
        self._is_at_end = False
        self.damage = ""
        """Why the last iteration ended early."""

    def __iter__(self) -> Iterator[CapturedFrame]:
        if self._size > MAX_CAPTURE_BYTES:
            raise self._too_large()
        self._file.seek(0)
        compressed = self._file.read(2) == GZIP_MAGIC
        self._file.seek(0)
        self._stream = gzip.GzipFile(fileobj=self._file, mode="rb") if compressed else self._file
        self._bytes_read = self._records = self._frames = 0
        self._is_at_end, self.damage = False, ""
        try:
            magic = self._read_all(4)
            for frame in self._pcapng() if magic == PCAPNG_MAGIC else self._pcap(magic):
                yield frame
                self._frames += not self._is_at_end
            if self._is_at_end:
                raise _Damage("is cut short")
        except _Damage as damage:
            self.damage = f"{damage} after packet {self._frames:,}"
        except (struct.error, zlib.error, gzip.BadGzipFile):
            self.damage = f"is damaged after packet {self._frames:,}"

    @property
    def frames_read(self) -> int:
        return self._frames

    @property
    def share_read(self) -> float:
        """How much of the file the last iteration has gone through."""
        return self._file.tell() / self._size

    def _pcap(self, magic: bytes) -> Iterator[CapturedFrame]:
        number = int.from_bytes(magic)
        record_layout = pcap.MAGIC_TO_PKT_HDR[number]
        layout = pcap.FileHdr if magic[0] == 0xA1 else pcap.LEFileHdr
        # The upper bits say whether frames end in a checksum.
        link_type = layout(magic + self._read_all(layout.__hdr_len__ - 4)).linktype & 0xFFFF
        tick_s = 1e-9 if number in _NANOSECOND_MAGIC else 1e-6
        fields = struct.Struct(">4I" if magic[0] == 0xA1 else "<4I").unpack_from
        while head := self._next_record(record_layout.__hdr_len__):
            seconds, ticks, kept, length = fields(head)
            if not kept and not length:
                raise _Damage("holds an empty record")
            data = self._read(self._checked(kept))
            yield CapturedFrame(seconds + ticks * tick_s, 0, link_type, data, max(length, kept))

    def _pcapng(self) -> Iterator[CapturedFrame]:
        interfaces: list[_Interface] = []
        time_s = 0.0
        for kind, block, suffix in self._blocks():
            order = "<" if suffix else ">"
            if kind == pcapng.PCAPNG_BT_SHB:
                interfaces.clear()
            elif kind == pcapng.PCAPNG_BT_IDB:
                if len(interfaces) == _MAX_INTERFACES:
                    raise _Damage(f"declares more than {_MAX_INTERFACES:,} interfaces")
                interfaces.append(_interface(block, suffix, order))
            elif kind in _PACKET_BLOCKS:
                layout = order + _PACKET_BLOCKS[kind]
                number, high, low, kept, length = struct.unpack_from(layout, block)
                interface = _declared(interfaces, number)
                time_s = interface.offset_s + (high << 32 | low) * interface.tick_s
                if not self._is_at_end and _PACKET_START + kept > len(block) - 4:
                    raise _Damage("is damaged")
                data = block[_PACKET_START : _PACKET_START + kept]
                yield CapturedFrame(time_s, number, interface.link_type, data, max(length, kept))
            elif kind == pcapng.PCAPNG_BT_SPB:
                interface = _declared(interfaces, 0)
                (length,) = struct.unpack_from(order + "I", block, 8)
                data = block[12:-4][: min(length, interface.snap_length or length)]
                yield CapturedFrame(time_s, 0, interface.link_type, data, length)

    def _blocks(self) -> Iterator[tuple[int, bytes, str]]:
        """Each block's type and bytes, and what ends the names of dpkt's layouts for it."""
        head, suffix = PCAPNG_MAGIC + self._read_all(_SMALLEST_BLOCK_BYTES - 4), ""
        while head:
            if head.startswith(PCAPNG_MAGIC):
                if head[8:] not in _SUFFIX_OF_ORDER:
                    raise _Damage("is damaged")
                suffix = _SUFFIX_OF_ORDER[head[8:]]
            kind, length = struct.unpack_from("<II" if suffix else ">II", head)
            if self._checked(length) < len(head):
                raise _Damage("is damaged")
            block = head + self._read(length - len(head))
            if self._is_at_end and (kind not in _PACKET_BLOCKS or len(block) < 32):
                return
            if not self._is_at_end and block[-4:] != head[4:8]:
                raise _Damage("is damaged")
            yield kind, block, suffix
            head = self._next_record(_SMALLEST_BLOCK_BYTES)

    def _next_record(self, head_length: int) -> bytes:
        """The next record's header. Empty at the end of the file."""
        self._records += 1
        if self._stream is not self._file:
            self._refuse_bomb()
        head = b"" if self._is_at_end else self._read(head_length, may_end=True)
        if 0 < len(head) < head_length:
            raise _Damage("is cut short")
        return head

    def _read(self, length: int, may_end: bool = False) -> bytes:
        try:
            data = self._stream.read(length)
        except EOFError:
            data, may_end = b"", False
        self._bytes_read += len(data)
        self._is_at_end |= len(data) < length and not may_end
        return data

    def _read_all(self, length: int) -> bytes:
        if len(data := self._read(length)) < length:
            raise _Damage("is cut short")
        return data

    def _checked(self, length: int) -> int:
        if length > _MAX_RECORD_BYTES:
            limit = f"{_MAX_RECORD_BYTES >> 20} MiB"
            raise _Damage(f"declares a record of {length:,} bytes, over the limit of {limit},")
        return length

    def _refuse_bomb(self) -> None:
        if self._bytes_read > MAX_CAPTURE_BYTES:
            raise self._too_large()
        if self._records > _BOMB_RECORDS or self._bytes_read > _BOMB_BYTES:
            packed = self._file.tell()
            if self._records > packed or self._bytes_read > max(packed * _BOMB_RATIO, _BOMB_BYTES):
                raise SetupError(
                    f"{self._name} expands too much: {packed:,} bytes became {self._bytes_read:,}.",
                    "If it is a real capture, unpack it with gunzip first.",
                )

    def _too_large(self) -> SetupError:
        return SetupError(
            f"{self._name} is larger than {MAX_CAPTURE_BYTES >> 30} GiB.",
            "Keep only the server's traffic: tcpdump -r FILE -w SMALLER port N",
        )


def _declared(interfaces: list[_Interface], number: int) -> _Interface:
    if number >= len(interfaces):
        raise _Damage("names an interface that it did not declare")
    return interfaces[number]


def _interface(block: bytes, suffix: str, order: str) -> _Interface:
    layout = getattr(pcapng, "InterfaceDescriptionBlock" + suffix)
    header, position = _header_of(layout, block), layout.__hdr_len__ - 4
    tick_s, offset_s = 1e-6, 0
    while position + 8 <= len(block):
        code, length = struct.unpack_from(order + "HH", block, position)
        if code == pcapng.PCAPNG_OPT_ENDOFOPT:
            break
        if code == pcapng.PCAPNG_OPT_IF_TSRESOL:
            exponent = block[position + 4]
            tick_s = (2.0 if exponent & 0x80 else 10.0) ** -(exponent & 0x7F)
        elif code == pcapng.PCAPNG_OPT_IF_TSOFFSET:
            (offset_s,) = struct.unpack_from(order + "q", block, position + 4)
        position += 4 + length + -length % 4
    return _Interface(header.linktype, header.snaplen, tick_s, offset_s)
