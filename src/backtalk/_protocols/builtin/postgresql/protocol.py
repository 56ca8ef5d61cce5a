"""PostgreSQL's frontend/backend protocol, version 3."""

import re
from collections.abc import Iterable

from backtalk._model.case import Message
from backtalk._model.credentials import Span, matches
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue
from backtalk._protocols.builtin.postgresql import login, states, wire
from backtalk._protocols.builtin.postgresql.dialogue import PostgresDialogue
from backtalk._protocols.builtin.postgresql.messages import SEEDS, TOKENS, description
from backtalk._protocols.describe.description import Description
from backtalk._protocols.wire.described import DescribedProtocol
from backtalk._protocols.wire.packets import MALFORMED, frame_by

_OPENING = re.compile(rb"\0\0..\0\x03\0[\0-\2][a-z_.]+\0|\0\0\0\x08\x04\xd2\x16[\x2f\x30]", re.S)
# Wherever it stands, as a mutation may have changed the bytes around it.
_PROOF = re.compile(rb"(?:[\w+/]{43}=|md5[0-9a-f]{32})")
_BEARER = re.compile(rb"auth=Bearer ([^\1]+)")
# In SQL, or in a connection string within it.
_SQL_PASSWORD = re.compile(
    rb"\bpassword\s*(?:=\s*)?E?'((?:[^'\0]|'')+)|\bpassword=([^\s'\0]+)", re.I
)
_SERVER_SIGNATURE = re.compile(rb"\0\0\0\x0cv=([\w+/]+=*)")


class Postgresql(DescribedProtocol):
    name = "postgresql"
    usual_ports = (5432,)
    unavailable_states = (
        r"PANIC .*|\w+ (?:insufficient resources|operator .*|system error|internal error)"
    )
    closes_on_bad_request = uses_login = True
    login_labels = frozenset({wire.STARTUP, wire.PASSWORD, wire.SASL_FIRST, wire.SASL_NEXT})
    login_module = login.__name__
    tls_upgrades = frozenset({(wire.SSL_REQUEST, states.ENCRYPTION_ACCEPTED)})
    alpn = b"postgresql"
    tokens = TOKENS
    seed_names = SEEDS

    def _own_description(self) -> Description:
        return description()

    def new_dialogue(self) -> Dialogue:
        return PostgresDialogue(self.login)

    def frame(self, stream: bytes) -> list[bytes]:
        return frame_by(wire.size_of_request, stream)

    def mark(self, request: bytes) -> Message:
        return wire.mark(request)

    def margins(self, request: bytes) -> tuple[int, int]:
        """A query's final zero counts as its end, and that has it mutated as text."""
        head = wire.UNTYPED_HEADER_BYTES if request.startswith(b"\0") else wire.HEADER_BYTES
        is_text = request.startswith((b"Q", b"\0")) and request[head:].endswith(b"\0")
        return min(head, len(request)), int(is_text)

    def credentials(self, request: bytes) -> Iterable[Span]:
        start = 0
        for each in self.frame(request):
            end = start + len(each)
            if wire.name_of(each) == wire.PASSWORD:
                yield min(end, start + wire.HEADER_BYTES), end - each.endswith(b"\0")
            if each.startswith(b"p"):
                for pattern in (_PROOF, _BEARER):
                    yield from matches(pattern, request, (start, end))
            start = end
        yield from (span for span in matches(_SQL_PASSWORD, request) if span[0] >= 0)

    def issued_credentials(self, reply: bytes) -> Iterable[Span]:
        """With the server's signature, as with the client's proof, a password can be guessed."""
        return matches(_SERVER_SIGNATURE, reply)

    def accepts(self, state: State) -> bool:
        return not state.startswith((*states.ERRORS, MALFORMED))

    def recognises_request(self, request: bytes) -> bool:
        return _OPENING.match(request) is not None


PROTOCOL = Postgresql()
