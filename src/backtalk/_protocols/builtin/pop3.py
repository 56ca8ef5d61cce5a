"""POP3 (RFC 1939), with CAPA (RFC 2449) and AUTH (RFC 5034)."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

from backtalk._model.case import Message
from backtalk._model.credentials import PASSWORD_COMMAND, Login, Span, in_sasl, matches
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue
from backtalk._protocols.wire import cram
from backtalk._protocols.wire.lines import (
    OTHER_LABEL,
    CutProtocol,
    LineReader,
    known_verb,
    line_end_length,
    terminated,
    verb_length,
    verb_of,
)
from backtalk._protocols.wire.marks import Marks

_KEPT_LINE_BYTES = 128
_MAX_PIPELINED = 256
_ASKS_FOR_LINES = re.compile(rb"(?:CAPA|RETR|TOP)\b|(?:LIST|UIDL|AUTH|LANG)\s*\Z", re.I)
_REFUSAL = re.compile(rb"-ERR(?: \[(?:AUTH|IN-USE|LOGIN-DELAY|SYS/TEMP|SYS/PERM|UTF8)\])?")

# fmt: off
_LOGIN, _PLAIN = ("USER tester", "PASS secret"), "AUTH PLAIN AHRlc3RlcgBzZWNyZXQ="
_SAMPLES = terminated(
    *_LOGIN, _PLAIN, "AUTH", "AUTH LOGIN", "AUTH CRAM-MD5", f"APOP tester {'0' * 32}", "CAPA",
    "STLS", "UTF8", "LANG", "LANG en", "STAT", "LIST", "LIST 1", "UIDL", "UIDL 1", "RETR 1",
    "TOP 1 2", "DELE 1", "LAST", "NOOP", "RSET", "QUIT",
)
_SEEDS = (
    terminated("CAPA", *_LOGIN, "STAT", "LIST", "UIDL", "RETR 1", "QUIT"),
    terminated(*_LOGIN, "LIST 1", "TOP 1 2", "DELE 1", "RSET", "NOOP", "DELE 1", "QUIT"),
    terminated(_PLAIN, "UIDL 1", "QUIT"),
)
# fmt: on
_CRAM_SEED = terminated("AUTH CRAM-MD5", cram.SAMPLE_ANSWER, "LIST", "RETR 1", "QUIT")
_VERBS = frozenset(verb_of(sample) for sample in _SAMPLES)


class Pop3Dialogue(Dialogue):
    """A reply's state names its command, because +OK alone does not tell the server's state."""

    def __init__(self, login: Login | None) -> None:
        super().__init__()
        self._login = login
        self._values: Mapping[str, bytes] = {}
        self._apop: Mapping[str, bytes] = {}
        self.awaits_reply = True
        self._partial_request = self._partial_reply = b""
        self._unanswered: list[bytes] = []
        self._open_reply: list[State] = []
        """The state of a multi-line reply whose last line is yet to come."""
        self._is_challenged = False

    def send(self, message: Message) -> tuple[str, bytes]:
        data, self._values = cram.rendered(message, self._values), self._apop
        *lines, rest = (self._partial_request + data).split(b"\n")
        self._partial_request = rest[:_KEPT_LINE_BYTES]
        label = "AUTH" if self._is_challenged else known_verb(data, _VERBS)
        if lines and self._is_challenged:
            lines[0], self._is_challenged = b"AUTH answer", False
        self._unanswered += [line[:_KEPT_LINE_BYTES] for line in lines[:_MAX_PIPELINED]]
        del self._unanswered[_MAX_PIPELINED:]
        self.awaits_reply = bool(lines)
        return label, data

    def receive(self, data: bytes) -> list[State]:
        *lines, rest = (self._partial_reply + data).split(b"\n")
        self._partial_reply = rest[:_KEPT_LINE_BYTES]
        states = [state for line in lines for state in self._on_line(line)]
        if states:
            self.awaits_reply = bool(self._unanswered or self._open_reply)
        return states

    def _on_line(self, line: bytes) -> list[State]:
        if self._open_reply:
            return self._end_reply() if line in (b".", b".\r") else []
        if not line.startswith((b"+", b"-ERR")):
            return []
        command = self._unanswered.pop(0) if self._unanswered else b""
        if refusal := _REFUSAL.match(line):
            return [refusal[0].decode()]
        self._is_challenged = not line.startswith(b"+OK")
        if self._login and self._is_challenged:
            self._values = cram.answer_to(line[1:], self._login)
        elif self._login and not command:
            self._values = self._apop = cram.apop_for(line, self._login)
        if self._is_challenged:
            return ["+"]
        verb = known_verb(command, _VERBS)
        self._open_reply = ["+OK" if verb == OTHER_LABEL else f"+OK {verb}"]
        return [] if _ASKS_FOR_LINES.match(command) else self._end_reply()

    def _end_reply(self) -> list[State]:
        states, self._open_reply = self._open_reply, []
        return states

    def pause(self, closed: bool) -> list[State]:
        # The server may split a damaged command differently. Later replies must still match up.
        self._unanswered.clear()
        return self._end_reply()


class Pop3(CutProtocol):
    name = "pop3"
    usual_ports = (110,)
    unavailable_states = r"-ERR \[SYS/.*"
    login_labels = frozenset({"USER", "PASS", "APOP", "AUTH"})
    uses_login = True
    tls_upgrades = frozenset({("STLS", "+OK STLS")})
    seeds: Sequence[Sequence[bytes]] = _SEEDS
    sample_requests = _SAMPLES
    tokens = (b"*", b"=", b"@", b" 0", b" 2", b" 4294967296", b"PLAIN", b"EXTERNAL", b"dGVzdGVy")

    def with_login(self, login: Login) -> Self:
        clone = super().with_login(login)
        clone.seeds = *self.seeds, _CRAM_SEED
        return clone

    def new_dialogue(self) -> Dialogue:
        return Pop3Dialogue(self.login)

    def next_request(self, cursor: LineReader) -> bytes:
        return cursor.line()

    def mark(self, request: bytes) -> Message:
        marks = Marks(request)
        if self.login:
            cram.mark_answer(marks, request)
        return marks.message()

    def margins(self, request: bytes) -> tuple[int, int]:
        return verb_length(request), line_end_length(request)

    def credentials(self, request: bytes) -> Iterable[Span]:
        return *matches(PASSWORD_COMMAND, request), *in_sasl(request)

    def accepts(self, state: State) -> bool:
        return state.startswith("+")

    def recognises_request(self, request: bytes) -> bool:
        # FTP clients begin with USER too, so the greeting or the port must settle it.
        opening = rb"(?i)(?:CAPA|STLS)\s*\n|(?:USER|APOP) |AUTH (?:PLAIN|LOGIN|CRAM-MD5)"
        return re.match(opening, request) is not None

    def recognises_greeting(self, greeting: bytes) -> bool:
        return greeting.startswith(b"+OK")


PROTOCOL = Pop3()
