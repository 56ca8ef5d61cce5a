"""IMAP (RFC 3501 and RFC 9051), with IDLE and both kinds of literal."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Self

from backtalk._model.case import Form, Message
from backtalk._model.credentials import Login, Span, in_imap_login, in_sasl
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue
from backtalk._protocols.wire import cram
from backtalk._protocols.wire.lines import (
    CRLF,
    OTHER_LABEL,
    CutProtocol,
    LineReader,
    line_end_length,
    remember,
    terminated,
)
from backtalk._protocols.wire.marks import Marks
from backtalk._protocols.wire.packets import Stateful, StreamDialogue

_MAIL = "From: sender@localhost\r\nTo: tester@localhost\r\nSubject: test\r\n\r\nSome text\r\n"
_LOGIN = "LOGIN tester secret"
_APPEND = f'APPEND INBOX (\\Seen) "02-Jan-2020 03:04:05 +0000" {{{len(_MAIL)}}}\r\n{_MAIL}'
_DONE = "DONE"


def _tagged(*commands: str) -> tuple[bytes, ...]:
    return terminated(*(each if each == _DONE else f"a {each}" for each in commands))


_CRAM_SEED = (
    *terminated("a AUTHENTICATE CRAM-MD5", cram.SAMPLE_ANSWER),
    *_tagged(_APPEND, "SELECT INBOX", "FETCH 1 FULL", "LOGOUT"),
)
# fmt: off
_SEEDS = (
    _tagged("CAPABILITY", _LOGIN, _APPEND, "SELECT INBOX", "SEARCH SUBJECT test",
            "FETCH 1 (FLAGS ENVELOPE BODY[])", "STORE 1 +FLAGS (\\Deleted)", "EXPUNGE", "LOGOUT"),
    _tagged(_LOGIN, "CREATE folder", 'LIST "" *', "STATUS folder (MESSAGES)", "RENAME folder moved",
            "DELETE moved", "EXAMINE INBOX", "IDLE", _DONE, "CLOSE", "LOGOUT"),
)
_SAMPLES = tuple(dict.fromkeys((*_SEEDS[0], *_SEEDS[1], *_tagged(
    "NOOP", "STARTTLS", 'ID ("name" "backtalk")', "LOGIN {6}\r\ntester {6+}\r\nsecret",
    "AUTHENTICATE PLAIN AHRlc3RlcgBzZWNyZXQ=", "AUTHENTICATE LOGIN", "UNAUTHENTICATE",
    "ENABLE CONDSTORE QRESYNC", "COMPRESS DEFLATE", "NAMESPACE", "SUBSCRIBE folder",
    "UNSUBSCRIBE folder", 'LSUB "" %', 'LIST (SUBSCRIBED) "" % RETURN (CHILDREN)', "CHECK",
    "UNSELECT", "COPY 1:* folder", "MOVE 1 folder", "SORT (REVERSE DATE) UTF-8 ALL",
    "THREAD REFERENCES UTF-8 ALL", "SEARCH RETURN (MIN COUNT) OR UNSEEN NOT SINCE 2-Jan-2020",
    "FETCH 1:* (BODYSTRUCTURE BODY.PEEK[HEADER.FIELDS (From)]<0.9>)", "UID FETCH 1:* FULL",
    "UID SEARCH TEXT {4}\r\ntext", "UID STORE 1 FLAGS.SILENT (\\Flagged word)", "UID COPY 1 folder",
    "UID MOVE 1 folder", "UID EXPUNGE 1", "UID SORT (SIZE) UTF-8 ALL",
    "UID THREAD ORDEREDSUBJECT UTF-8 ALL", "GETQUOTAROOT INBOX", 'GETQUOTA ""',
    'SETQUOTA "" (STORAGE 9)', "GETACL INBOX", "SETACL INBOX anyone lr", "DELETEACL INBOX anyone",
    "LISTRIGHTS INBOX anyone", "MYRIGHTS INBOX", "GETMETADATA INBOX /private/comment",
    'SETMETADATA INBOX (/private/comment "text")',
    "NOTIFY SET (selected (MessageNew MessageExpunge))",
))))
_TOKENS = (
    b"(", b")", b"()", b"[", b"]", b'"', b'""', b"\\", b"*", b"%", b"$", b":", b",", b"/", b"~",
    b"&AOk-", b"NIL", b"INBOX", b"1:*", b"4294967295", b"<0.1>", b"{0}" + CRLF, b"{1+}\r\na",
    b"~{1}\r\n\0", b"\\Answered", b"\\Draft", b"\\Recent", b" UID", b" RFC822.SIZE", b" BINARY[1]",
    b" BODY[1.MIME]", b" INTERNALDATE", b" MODSEQ", b" (CHANGEDSINCE 1)", b" (UNCHANGEDSINCE 1)",
    b" (QRESYNC (1 1))", b" CHARSET UTF-8", b" NOT", b" OR", b" LARGER 1", b" HEADER To a",
    b"\r\nContent-Type: multipart/mixed; boundary=a", b"\r\nContent-Type: message/rfc822",
    b"\r\n--a",
)
# fmt: on


_KEPT_START_BYTES, _KEPT_END_BYTES = 128, 32
_MAX_MARKED_LITERALS = 100
_LITERAL = re.compile(rb"\{(\d{1,18})(\+?)\}\r?\n")
_AFTER_LITERAL = re.compile(rb"[ )\t\r\n]|\Z")
_COMMAND = re.compile(rb"(\S{1,64}) ((?:UID )?[A-Z]{1,24})(?: |(?=[\r\n]))", re.I)
_OPENING = re.compile(rb"\S+ (?:CAPABILITY\s|STARTTLS\s|LOGIN |AUTHENTICATE |ID [(N])", re.I)
_STATUS = re.compile(rb"(\S{1,64}) (OK|NO|BAD|BYE|PREAUTH)\b(?: \[([A-Z-]+))?", re.I)
# fmt: off
_REASONS = frozenset({
    "ALREADYEXISTS", "AUTHENTICATIONFAILED", "AUTHORIZATIONFAILED", "BADCHARSET", "CANNOT",
    "CLIENTBUG", "CORRUPTION", "EXPUNGEISSUED", "INUSE", "LIMIT", "NONEXISTENT", "NOPERM",
    "OVERQUOTA", "PARSE", "PRIVACYREQUIRED", "SERVERBUG", "TOOBIG", "TRYCREATE", "UNAVAILABLE",
    "UNKNOWN-CTE",
})
# fmt: on
_NAMES = {command[2]: command[2].decode() for command in map(_COMMAND.match, _SAMPLES) if command}


def _label(request: bytes) -> str:
    if command := _COMMAND.match(request):
        return _NAMES.get(command[2].upper(), OTHER_LABEL)
    return "DONE" if request[:6].rstrip().upper() == b"DONE" else OTHER_LABEL


class _Direction(Stateful):
    """Follows one direction, passing over literals."""

    def __init__(self) -> None:
        self._partial = b""
        self._literal_bytes_left = 0
        self._follows_literal = False

    def feed(self, data: bytes) -> Iterator[tuple[bytes, bool, re.Match[bytes] | None]]:
        """Yield each line (cut if long), whether it begins a message, and its literal's match."""
        position = 0
        while position < len(data):
            skipped = min(self._literal_bytes_left, len(data) - position)
            self._literal_bytes_left -= skipped
            position += skipped
            end = data.find(b"\n", position) + 1 or len(data)
            line, position = self._partial + data[position:end], end
            if len(line) > _KEPT_START_BYTES + _KEPT_END_BYTES:
                line = line[:_KEPT_START_BYTES] + line[-_KEPT_END_BYTES:]
            if not line.endswith(b"\n"):
                self._partial = line
                return
            is_first, literal = not self._follows_literal, _LITERAL.search(line)
            self._partial, self._follows_literal = b"", literal is not None
            self._literal_bytes_left = int(literal[1]) if literal else 0
            yield line, is_first, literal

    def forget_literal(self) -> None:
        self._literal_bytes_left, self._follows_literal = 0, False


class ImapDialogue(StreamDialogue):
    """A reply's state names its command, because OK alone does not tell the server's state."""

    def __init__(self, login: Login | None) -> None:
        super().__init__()
        self._login = login
        self._values: Mapping[str, bytes] = {}
        self.awaits_reply = True
        self._requests, self._replies = _Direction(), _Direction()
        self._labels: dict[bytes, str] = {}
        """The labels of recent commands, by tag."""
        self._replies_owed = 0
        self._is_greeted = False

    def send(self, message: Message) -> tuple[str, bytes]:
        data, self._values = cram.rendered(message, self._values), {}
        self._replies_owed = 0
        for line, is_first, literal in self._requests.feed(data):
            self._replies_owed += not (literal and literal[2])
            if is_first and (command := _COMMAND.match(line)):
                remember(self._labels, command[1], _label(line))
        self.awaits_reply = self._replies_owed > 0
        return "AUTHENTICATE" if self._login and cram.is_answer(message) else _label(data), data

    def receive(self, data: bytes) -> list[State]:
        states = []
        for line, is_first, _ in self._replies.feed(data):
            if is_first and (state := self._state_of(line)):
                states.append(state)
                self._replies_owed -= state != "* BYE"
                self.awaits_reply = self._replies_owed > 0
        return states

    def _state_of(self, line: bytes) -> State | None:
        status = _STATUS.match(line)
        if not (status or line.startswith(b"+")):
            return None
        # These lines end in free text, which may quote a request's "{5}".
        self._replies.forget_literal()
        if not status or line.startswith(b"+"):
            if self._login:
                self._values = cram.answer_to(line[1:], self._login)
            return "+"
        tag, word, reason = status[1], status[2].decode().upper(), (status[3] or b"").decode()
        if tag == b"*":
            is_greeting, self._is_greeted = not self._is_greeted, True
            return f"* {word}" if is_greeting or word in ("BAD", "BYE") else None
        if word == "OK":
            label = self._labels.get(tag, OTHER_LABEL)
            return word if label == OTHER_LABEL else f"OK {label}"
        # The server has given the command up, with any literal that it was still to get.
        self._requests.forget_literal()
        self._replies_owed = 0
        return f"{word} [{reason}]" if reason in _REASONS else word


class Imap(CutProtocol):
    name = "imap"
    usual_ports = (143,)
    unavailable_states = ".*(?:UNAVAILABLE|SERVERBUG|CORRUPTION).*"
    login_labels = frozenset({"LOGIN", "AUTHENTICATE"})
    uses_login = True
    tls_upgrades = frozenset({("STARTTLS", "OK STARTTLS")})
    seeds: Sequence[Sequence[bytes]] = _SEEDS
    sample_requests = _SAMPLES
    tokens = _TOKENS

    def with_login(self, login: Login) -> Self:
        clone = super().with_login(login)
        clone.seeds = *self.seeds, _CRAM_SEED
        return clone

    def new_dialogue(self) -> Dialogue:
        return ImapDialogue(self.login)

    def next_request(self, cursor: LineReader) -> bytes:
        parts = [cursor.line()]
        while literal := _LITERAL.search(parts[-1]):
            parts += cursor.counted(int(literal[1]), then=_AFTER_LITERAL), cursor.line()
        return b"".join(parts)

    def mark(self, request: bytes) -> Message:
        marks, position = Marks(request), 0
        for _ in range(_MAX_MARKED_LITERALS):
            if not (literal := _LITERAL.search(request, position)):
                break
            position = min(literal.end() + int(literal[1]), len(request))
            marks.length(*literal.span(1), Form.DECIMAL, covers=(literal.end(), position))
        if self.login:
            cram.mark_answer(marks, request)
        return marks.message()

    def margins(self, request: bytes) -> tuple[int, int]:
        command = _COMMAND.match(request)
        return command.end() if command else 0, line_end_length(request)

    def credentials(self, request: bytes) -> Iterable[Span]:
        return *in_imap_login(request), *in_sasl(request)

    def accepts(self, state: State) -> bool:
        return state.startswith(("OK", "+", "* OK", "* PREAUTH"))

    def recognises_request(self, request: bytes) -> bool:
        return _OPENING.match(request) is not None and not request.upper().startswith(b"AUTH ")

    def recognises_greeting(self, greeting: bytes) -> bool:
        return greeting.startswith((b"* OK", b"* PREAUTH"))


PROTOCOL = Imap()
