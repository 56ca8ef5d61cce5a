"""The functions of boofuzz's `helpers` with which scripts make values."""

import ipaddress
import os
import uuid as uuids
import zlib

from backtalk._protocols.describe.derived import digest_named, reflected_crc


def ip_str_to_bytes(ip: str) -> bytes:
    return ipaddress.IPv4Address(ip).packed


def str_to_bytes(value: str | bytes, encoding: str = "utf-8", errors: str = "replace") -> bytes:
    return value.encode(encoding, errors) if isinstance(value, str) else value


def calculate_four_byte_padding(string: str | bytes, character: str | bytes = "\0") -> str | bytes:
    return character * (-len(string) % 4)


def crc16(string: str | bytes, value: int = 0) -> int:
    return reflected_crc(0xA001, value, str_to_bytes(string, "latin-1"))


def crc32(string: bytes) -> int:
    return zlib.crc32(string)


def ipv4_checksum(msg: bytes) -> int:
    return int.from_bytes(digest_named("ipv4")(msg))


def udp_checksum(msg: bytes, src_addr: bytes, dst_addr: bytes) -> int:
    msg = msg[:0xFFFF]
    return ipv4_checksum(src_addr + dst_addr + b"\0\x11" + len(msg).to_bytes(2) + msg)


def uuid_str_to_bin(uuid: str) -> bytes:
    return uuids.UUID(uuid).bytes_le


def uuid_bin_to_str(uuid: bytes) -> str:
    return str(uuids.UUID(bytes_le=uuid[:16]))


def hex_str(s: bytes) -> str:
    return bytes(s).hex(" ")


def hex_to_hexstr(input_bytes: bytes) -> str:
    return f"{hex_str(input_bytes)} {input_bytes!r}"


def path_exists(path: str) -> bool:
    return os.path.exists(path)


def mkdir_safe(directory_name: str, file_included: bool = False) -> None:
    """Scripts make folders for boofuzz's logs, of which there are none."""


def pause_for_signal() -> None:
    """Scripts wait to keep boofuzz's web page up, of which there is none."""
