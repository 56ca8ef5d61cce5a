"""SSH's transport layer (RFC 4253), which can be read until NEWKEYS."""

import re
from collections.abc import Iterable

from backtalk._model.case import Message, Reference
from backtalk._model.credentials import Span
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue, Protocol
from backtalk._protocols.tls_client.samples import P256_POINT, X25519_POINT
from backtalk._protocols.wire.binary import Cursor, marked, numbered, vector
from backtalk._protocols.wire.lines import OTHER_LABEL, is_text, line_end_length
from backtalk._protocols.wire.packets import (
    ENCRYPTED,
    MALFORMED,
    NOT_A_HEADER,
    Reader,
    Stateful,
    StreamDialogue,
    frame_by,
)

_BLOCK_BYTES, _MIN_PADDING = 8, 4

# Each message's name and fields: s for a string, 1 or 4 for that many bytes, and c for a cookie.
# Numbers 30 to 49 depend on the method of key exchange, so their names here are general.
# fmt: off
_MESSAGES = {
    1: ("DISCONNECT", "4ss"), 2: ("IGNORE", "s"), 3: ("UNIMPLEMENTED", ""), 4: ("DEBUG", "1ss"),
    5: ("SERVICE_REQUEST", "s"), 6: ("SERVICE_ACCEPT", "s"), 7: ("EXT_INFO", "4ssssssss"),
    20: ("KEXINIT", "cssssssssss"), 21: ("NEWKEYS", ""), 30: ("KEXDH_INIT", "s"),
    31: ("KEXDH_REPLY", "sss"), 32: ("KEX_DH_GEX_INIT", "s"), 33: ("KEX_DH_GEX_REPLY", "sss"),
    34: ("KEX_DH_GEX_REQUEST", ""), 50: ("USERAUTH_REQUEST", "sss1sss"),
    51: ("USERAUTH_FAILURE", "s"), 52: ("USERAUTH_SUCCESS", ""), 53: ("USERAUTH_BANNER", "ss"),
    80: ("GLOBAL_REQUEST", "s1s"), 81: ("REQUEST_SUCCESS", ""), 82: ("REQUEST_FAILURE", ""),
    90: ("CHANNEL_OPEN", "s444s4s"), 91: ("CHANNEL_OPEN_CONFIRMATION", ""),
    92: ("CHANNEL_OPEN_FAILURE", "44ss"), 93: ("CHANNEL_WINDOW_ADJUST", ""),
    94: ("CHANNEL_DATA", "4s"), 95: ("CHANNEL_EXTENDED_DATA", "44s"), 96: ("CHANNEL_EOF", ""),
    97: ("CHANNEL_CLOSE", ""), 98: ("CHANNEL_REQUEST", "4s1ss"), 99: ("CHANNEL_SUCCESS", ""),
    100: ("CHANNEL_FAILURE", ""),
}
# fmt: on
_FIELD_BYTES = {"1": 1, "4": 4, "c": 16}
_DISCONNECT_REASONS = numbered(
    "host_not_allowed_to_connect, protocol_error, key_exchange_failed, reserved, mac_error, "
    "compression_error, service_not_available, protocol_version_not_supported, "
    "host_key_not_verifiable, connection_lost, by_application, too_many_connections, "
    "auth_cancelled_by_user, no_more_auth_methods_available, illegal_user_name",
    first=1,
)
_BANNER, _TEXT, _UNKNOWN = "banner", "text", "unknown message"
_ANSWERED = frozenset({"KEXDH_INIT", "KEX_DH_GEX_INIT", "KEX_DH_GEX_REQUEST"})
_REFUSALS = ("DISCONNECT", "UNIMPLEMENTED", _TEXT, _UNKNOWN, MALFORMED)

_PADDING = "padding"
_HEADER_BYTES = 6
_MAX_PACKET_BYTES = 1 << 18
_MAC_SIZES = (0, 8, 12, 16, 20, 32, 64)
_PREFIX = b"SSH-"
_VERSION = re.compile(rb"SSH-\d\.\d+-")
_BANNER_LINE = re.compile(rb"^SSH-.*\n?", re.M)


def _padding_size(unpadded: int) -> int:
    return _MIN_PADDING + -(unpadded + _MIN_PADDING) % _BLOCK_BYTES


def _packet(kind: int, *fields: bytes | bool | int) -> bytes:
    return _with_padding(bytes([kind]) + b"".join(map(_encode, fields)))


def _encode(field: bytes | bool | int) -> bytes:
    if isinstance(field, bytes):
        return vector(4, field)
    return field.to_bytes(1 if isinstance(field, bool) else 4)


def _with_padding(payload: bytes) -> bytes:
    size = _padding_size(5 + len(payload))
    return vector(4, bytes([size]), payload, bytes(size))


_HOST_KEYS = b"ssh-ed25519,ecdsa-sha2-nistp256,rsa-sha2-512,rsa-sha2-256,ssh-rsa"
_CIPHERS = b"aes128-ctr,aes256-ctr,aes128-gcm@openssh.com,chacha20-poly1305@openssh.com"
_MACS = b"hmac-sha2-256,hmac-sha2-256-etm@openssh.com,hmac-sha1"
_COMPRESSION = b"none,zlib@openssh.com"


def _key_exchange(methods: bytes) -> bytes:
    both_ways = (_CIPHERS, _CIPHERS, _MACS, _MACS, _COMPRESSION, _COMPRESSION, b"", b"")
    names = b"".join(map(_encode, (methods, _HOST_KEYS, *both_ways)))
    return _with_padding(b"\x14" + bytes(range(16)) + names + bytes(5))


_OWN_BANNER = b"SSH-2.0-backtalk\r\n"
_NEWKEYS = _packet(21)
_IGNORE, _DEBUG = _packet(2, b"ignored"), _packet(4, True, b"a remark", b"en")
# Any large number below the modulus is a public value, for a client that never needs the secret.
_DH_VALUE = bytes(range(1, 256))
_LOGIN = (b"user", b"ssh-connection")

_CURVE25519 = _key_exchange(
    b"curve25519-sha256,curve25519-sha256@libssh.org,ext-info-c,kex-strict-c-v00@openssh.com"
)
_P256, _DH = _key_exchange(b"ecdh-sha2-nistp256"), _key_exchange(b"diffie-hellman-group14-sha256")
_SEEDS = (
    (_OWN_BANNER, _CURVE25519, _packet(30, X25519_POINT), _NEWKEYS),
    (_OWN_BANNER, _IGNORE, _P256, _DEBUG, _packet(30, P256_POINT), _NEWKEYS),
    (_OWN_BANNER, _DH, _packet(30, _DH_VALUE), _NEWKEYS),
)
_SAMPLES = (
    *dict.fromkeys(request for seed in _SEEDS for request in seed),
    _key_exchange(b"diffie-hellman-group-exchange-sha256"),
    *(_packet(34, 2048, 2048, 8192), _packet(32, _DH_VALUE)),
    _packet(1, 11, b"goodbye", b"en"),
    _packet(3, 0),
    _packet(5, b"ssh-userauth"),
    _packet(7, 1, b"no-flow-control", b"p"),
    _packet(50, *_LOGIN, b"none"),
    _packet(50, *_LOGIN, b"password", False, b"secret"),
    _packet(80, b"keepalive@openssh.com", True),
    _packet(90, b"session", 0, 1 << 20, 1 << 15),
    _packet(94, 0, b"data"),
    *(_packet(96, 0), _packet(97, 0)),
    _packet(98, 0, b"env", True, b"LANG", b"C"),
)
# fmt: off
_TOKENS = (
    b"SSH-2.0-", b"SSH-1.99-", b"SSH-1.5-", b"OpenSSH_7.4", b",", b"none", b"zlib",
    b"ext-info-c", b"kex-strict-c-v00@openssh.com", b"sntrup761x25519-sha512@openssh.com",
    b"mlkem768x25519-sha256", b"ecdh-sha2-nistp384", b"ecdh-sha2-nistp521",
    b"diffie-hellman-group1-sha1", b"diffie-hellman-group16-sha512",
    b"diffie-hellman-group-exchange-sha256", b"ssh-dss", b"-cert-v01@openssh.com", b"aes128-cbc",
    b"3des-cbc", b"umac-64@openssh.com", b"ssh-userauth", b"ssh-connection", b"publickey",
    b"keyboard-interactive",
)
# fmt: on


def _size_of(header: bytes) -> int | None:
    if len(header) < 4:
        return None
    length = int.from_bytes(header[:4])
    return 4 + length if 2 <= length <= _MAX_PACKET_BYTES else NOT_A_HEADER


def _name_of(packet: bytes, otherwise: str) -> str:
    number = packet[5] if len(packet) >= _HEADER_BYTES and _size_of(packet) != NOT_A_HEADER else 0
    return _MESSAGES[number][0] if number in _MESSAGES else otherwise


class _Direction(Stateful):
    """What one side says: lines up to its banner, then packets, then ciphertext."""

    def __init__(self) -> None:
        self._line = b""
        self._packets = Reader(_size_of, keep=16)
        self.has_banner = self.is_encrypted = self.has_ciphertext = False

    def read(self, data: bytes) -> list[State]:
        states: list[State] = []
        position = 0
        while position < len(data):
            if self.is_encrypted:
                self.has_ciphertext = True
                break
            read_one = self._read_packet if self.has_banner else self._read_line
            state, position = read_one(data, position)
            if state:
                states.append(state)
        return states

    def _read_line(self, data: bytes, position: int) -> tuple[State | None, int]:
        end = data.find(b"\n", position) + 1
        self._line = (self._line + data[position : position + len(_PREFIX)])[: len(_PREFIX)]
        if not end:
            return None, len(data)
        self.has_banner, self._line = self._line == _PREFIX, b""
        return _BANNER if self.has_banner else _TEXT, end

    def _read_packet(self, data: bytes, position: int) -> tuple[State | None, int]:
        packet, position = self._packets.read_one(data, position)
        if packet is None:
            return None, position
        name = _name_of(packet, _UNKNOWN if packet else MALFORMED)
        self.is_encrypted = name == "NEWKEYS"
        if name == "DISCONNECT":
            name += " " + _DISCONNECT_REASONS.get(int.from_bytes(packet[6:10]), "other")
        return name, position


class SshDialogue(StreamDialogue):
    def __init__(self) -> None:
        super().__init__()
        self._client, self._server = _Direction(), _Direction()
        self._has_kexinit = self._has_text = False
        self.awaits_reply = True

    def send(self, message: Message) -> tuple[str, bytes]:
        data = _padded(message)
        if self._client.is_encrypted:
            label = ENCRYPTED
        else:
            label = _BANNER if data.startswith(_PREFIX) else _name_of(data, OTHER_LABEL)
        sent = self._client.read(data)
        self.awaits_reply = not _ANSWERED.isdisjoint(sent) or (
            "KEXINIT" in sent and not self._has_kexinit
        )
        return label, data

    def receive(self, data: bytes) -> list[State]:
        states = []
        for state in self._server.read(data):
            # However many lines come before the banner, they are one state.
            if state != _TEXT or not self._has_text:
                states.append(state)
            self._has_text |= state == _TEXT
            self._has_kexinit |= state == "KEXINIT"
            self.awaits_reply &= state in ("IGNORE", "DEBUG")
        return states

    def pause(self, closed: bool) -> list[State]:
        has_ciphertext, self._server.has_ciphertext = self._server.has_ciphertext, False
        return [ENCRYPTED] if has_ciphertext else []


def _padded(message: Message) -> bytes:
    """A packet's bytes, with new padding if it no longer fills whole blocks."""
    data = message.with_defaults()
    if len(data) % _BLOCK_BYTES and Reference in map(type, message.segments):
        unpadded = len(message.render({_PADDING: b""}))
        return message.render({_PADDING: bytes(_padding_size(unpadded))})
    return data


class Ssh(Protocol):
    name = "ssh"
    usual_ports = (22, 2222)
    seeds = _SEEDS
    sample_requests = _SAMPLES
    tokens = _TOKENS

    def new_dialogue(self) -> Dialogue:
        return SshDialogue()

    def frame(self, stream: bytes) -> list[bytes]:
        """`stream` may also be a later part of a conversation, with no banner."""
        banner = None if stream.startswith(b"\0") else _BANNER_LINE.search(stream)
        start = banner.end() if banner else 0
        requests = [stream[:start]] if start else []
        for packet in frame_by(_size_of, stream[start:]):
            requests.append(packet)
            start += len(packet)
            if _name_of(packet, "") == "NEWKEYS":
                return requests + _frame_ciphertext(stream[start:])
        return requests

    def mark(self, request: bytes) -> Message:
        is_packet = _size_of(request) == len(request) and _name_of(request, "")
        return marked(request, _mark_packet) if is_packet else Message.of(request)

    def margins(self, request: bytes) -> tuple[int, int]:
        if version := _VERSION.match(request):
            return version.end(), line_end_length(request)
        return min(_HEADER_BYTES, len(request)), 0

    def credentials(self, request: bytes) -> Iterable[Span]:
        for method in re.finditer(rb"\0\0\0\x08password[\0\x01]", request):
            rest = Cursor(request)
            rest.skip(method.end())
            # The flag says that a new password follows the old one.
            yield from (rest.vector(4).span for _ in range(1 + method[0][-1]))

    def accepts(self, state: State) -> bool:
        return not state.startswith(_REFUSALS) and not state.endswith("FAILURE")

    def recognises_request(self, request: bytes) -> bool:
        return _VERSION.match(request) is not None

    def recognises_greeting(self, greeting: bytes) -> bool:
        banner = _BANNER_LINE.search(greeting)
        return bool(banner and _VERSION.match(banner[0]) and is_text(greeting[: banner.start()]))


def _frame_ciphertext(stream: bytes) -> list[bytes]:
    """Some ciphers leave lengths readable. Split by them, if they add up with some size of MAC."""
    for mac_size in _MAC_SIZES:
        packets, position = [], 0
        while (size := _size_of(stream[position : position + 4])) and size != NOT_A_HEADER:
            packets.append(stream[position : position + size + mac_size])
            position += size + mac_size
        if position == len(stream):
            return packets
    return [stream]


def _mark_packet(request: Cursor) -> None:
    is_aligned = len(request) % _BLOCK_BYTES == 0
    packet = request.vector(4)
    padding_bytes = packet.number(1)
    if padding_bytes >= len(packet):
        return
    payload = packet.field(len(packet) - padding_bytes)
    packet.length_of(packet, 4, 5)
    if is_aligned:
        packet.refer(_PADDING)
    for field in _MESSAGES[payload.number(1)][1]:
        if field == "s":
            payload.vector(4)
        else:
            payload.skip(_FIELD_BYTES[field])


PROTOCOL = Ssh()
