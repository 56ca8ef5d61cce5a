"""SSH (RFC 4251 to RFC 4254) and SFTP. A request is the banner, or a packet in the plain."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from itertools import pairwise

from backtalk._model.case import Case, Message, Reference, Send
from backtalk._model.credentials import Span
from backtalk._model.outcome import RECONNECT_LABEL, Exchange, State
from backtalk._model.protocol import Dialogue, Protocol
from backtalk._protocols.builtin.ssh import names
from backtalk._protocols.builtin.ssh.commands import SHELL_SIGN, Guard
from backtalk._protocols.builtin.ssh.dialogue import SshDialogue
from backtalk._protocols.builtin.ssh.packets import BLOCK_BYTES, HEADER_BYTES, name_of, size_of
from backtalk._protocols.describe.description import Description
from backtalk._protocols.wire.binary import Cursor, marked, vector
from backtalk._protocols.wire.lines import is_text, line_end_length
from backtalk._protocols.wire.packets import ENCRYPTED, NOT_A_HEADER, frame_by

_FIELD_BYTES = {"1": 1, "4": 4, "c": 16}
_MAC_SIZES = (0, 8, 12, 16, 20, 32, 64)
_VERSION = re.compile(rb"SSH-\d\.\d+-")
_BANNER_LINE = re.compile(rb"^SSH-.*\n?", re.M)
_CLEAR = ENCRYPTED, names.BANNER
_SIGNATURE_START = vector(4, b"ssh-ed25519") + (64).to_bytes(4)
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


class Ssh(Protocol):
    name = "ssh"
    usual_ports = (22, 2222)
    unavailable_states = "DISCONNECT (?!no_more_auth|illegal_user).*"
    encrypts = uses_login = closes_on_bad_request = True
    login_labels = frozenset({"USERAUTH_REQUEST", "USERAUTH_INFO_RESPONSE"})
    shell_sign = SHELL_SIGN
    tokens = _TOKENS

    @cached_property
    def seeds(self) -> Sequence[Sequence[bytes]]:  # type: ignore[override]
        from backtalk._protocols.builtin.ssh.messages import CONVERSATIONS, DESCRIPTION

        return [[DESCRIPTION.render(request.name) for request in each] for each in CONVERSATIONS]

    @cached_property
    def sample_requests(self) -> Sequence[bytes]:  # type: ignore[override]
        return description().samples

    def new_dialogue(self) -> Dialogue:
        return SshDialogue(self.login, self.is_sandboxed)

    def frame(self, stream: bytes) -> list[bytes]:
        """`stream` may also be a later part of a conversation, with no banner."""
        banner = None if stream.startswith(b"\0") else _BANNER_LINE.search(stream)
        start = banner.end() if banner else 0
        requests = [stream[:start]] if start else []
        for packet in frame_by(size_of, stream[start:]):
            requests.append(packet)
            start += len(packet)
            if name_of(packet, "") == "NEWKEYS":
                return requests + _frame_ciphertext(stream[start:])
        return requests

    def mark(self, request: bytes) -> Message:
        is_packet = size_of(request) == len(request) and name_of(request, "")
        return marked(request, _mark_packet) if is_packet else Message.of(request)

    def case_of(self, requests: Sequence[bytes]) -> Case:
        return tuple(Send(_described().get(each) or self.mark(each)) for each in requests)

    def stops_at_encryption(self, case: Case) -> bool:
        from backtalk._protocols.builtin.ssh import keys

        sent = b"".join(step.message.with_defaults() for step in case)
        return not any(keys.public_value(each) in sent for each in keys.METHODS)

    def has_commands(self, exchanges: Sequence[Exchange]) -> bool:
        guards = defaultdict[int, Guard](Guard)
        for each in exchanges:
            if each.label == RECONNECT_LABEL:
                guards.clear()
            elif each.sent and not guards[each.connection].admits(each.sent):
                return True
        return False

    def without_commands(self, case: Case) -> Case:
        mark = Reference(names.STAND_IN, b"")
        return tuple(step.with_message(Message.of(*step.message.segments, mark)) for step in case)

    def replay_obstacle(self, exchanges: Sequence[Exchange]) -> str:
        labels = [each.label for each in exchanges if each.sent]
        # Without its keys, the client has sent just what the exchanges show.
        if any(pair[0] == "NEWKEYS" and pair[1] not in _CLEAR for pair in pairwise(labels)):
            return "The conversation is encrypted, with keys that are new for each connection."
        if self.has_commands(exchanges):
            return "It holds a mutated command, which is sent only within the sandbox."
        return ""

    def margins(self, request: bytes) -> tuple[int, int]:
        if version := _VERSION.match(request):
            return version.end(), line_end_length(request)
        return min(HEADER_BYTES, len(request)), 0

    def credentials(self, request: bytes) -> Iterable[Span]:
        for method in re.finditer(rb"\0\0\0\x08password[\0\x01]", request):
            rest = Cursor(request)
            rest.skip(method.end())
            # The flag says that a new password follows the old one.
            yield from (rest.vector(4).span for _ in range(1 + method[0][-1]))
        if name_of(request, "") == "USERAUTH_INFO_RESPONSE":
            answers = Cursor(request)
            answers.skip(HEADER_BYTES + 4)
            while answers:
                yield answers.vector(4).span

    def accepts(self, state: State) -> bool:
        return names.accepts(state)

    def recognises_request(self, request: bytes) -> bool:
        return _VERSION.match(request) is not None

    def recognises_greeting(self, greeting: bytes) -> bool:
        banner = _BANNER_LINE.search(greeting)
        return bool(banner and _VERSION.match(banner[0]) and is_text(greeting[: banner.start()]))


def description() -> Description:
    """Imported when asked for, because the messages need keys, and cryptography loads slowly."""
    from backtalk._protocols.builtin.ssh.messages import DESCRIPTION

    return DESCRIPTION


@cache
def _described() -> dict[bytes, Message]:
    described = description()
    return {described.render(name): described.message(name) for name in described.requests}


def _frame_ciphertext(stream: bytes) -> list[bytes]:
    """Some ciphers leave lengths readable. Split by them, if they add up with some size of MAC."""
    for mac_size in _MAC_SIZES:
        packets, position = [], 0
        while (size := size_of(stream[position : position + 4])) and size != NOT_A_HEADER:
            packets.append(stream[position : position + size + mac_size])
            position += size + mac_size
        if position == len(stream):
            return packets
    return [stream]


def _mark_packet(request: Cursor) -> None:
    is_aligned = len(request) % BLOCK_BYTES == 0
    packet = request.vector(4)
    padding_bytes = packet.number(1)
    if padding_bytes >= len(packet):
        return
    payload = packet.field(len(packet) - padding_bytes)
    packet.length_of(packet, 4, 5)
    if is_aligned:
        packet.refer(names.PADDING)
    name, fields = names.MESSAGES[payload.number(1)]
    for field in fields:
        if field != "s":
            payload.skip(_FIELD_BYTES[field])
            continue
        string = payload.vector(4)
        if name == "USERAUTH_REQUEST" and string.peek(len(_SIGNATURE_START)) == _SIGNATURE_START:
            string.refer(names.SIGNATURE)
        elif name == "CHANNEL_DATA" and string.fits(lambda sftp: sftp.vector(4)):
            string.vector(4)


PROTOCOL = Ssh()
