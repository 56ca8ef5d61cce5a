"""SMTP (RFC 5321), with AUTH (RFC 4954) and BDAT (RFC 3030)."""

import re
from collections.abc import Iterable

from backtalk._model.case import Form, Message
from backtalk._model.credentials import Span, in_sasl
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue
from backtalk._protocols.builtin.lines import LinesDialogue
from backtalk._protocols.descriptions.smtp import COMMANDS, DESCRIPTION
from backtalk._protocols.wire.lines import (
    CRLF,
    CutProtocol,
    LineReader,
    known_verb,
    line_end_length,
    verb_length,
    verb_of,
)
from backtalk._protocols.wire.marks import Marks

_MAIL_LABEL = "(mail)"
_END_OF_MAIL = b"\r\n.\r\n"
_DOT_LINE = re.compile(rb"\.\r?\n")
_DATA_LINE = re.compile(rb"DATA[ \t]*\r?\n", re.I)
_HEADER = re.compile(rb"[\w-]+:")
_BDAT = re.compile(rb"BDAT +(\d{1,18})(?!\d)[^\n]*\n", re.I)
_NEXT_COMMAND = re.compile(rb"\s{0,64}(?:\Z|[A-Za-z]{4}\s)")
# What a client sends in place of the mail, when its DATA was refused.
_RETREAT = re.compile(
    rb"(?:RSET|QUIT|DATA|(?:EH|HE)LO \S+)[ \t]*\r?$|MAIL FROM:|RCPT TO:", re.I | re.M
)

_SEEDS = tuple(
    tuple(map(DESCRIPTION.render, names.split()))
    for names in (
        "EHLO MAIL RCPT DATA TEXT_MAIL QUIT",
        "EHLO MAIL RCPT BDAT BDAT_LAST QUIT",
        "HELO NOOP MAIL RSET MAIL RCPT DATA MIME_MAIL HELP QUIT",
    )
)
# fmt: off
_TOKENS = (
    b"<", b">", b"<>", b"@", b":", b",", b";", b"\"", b"\\", b"(", b")", b"%", b"!", b"+", b"=",
    b"*", b"[127.0.0.1]", b"[IPv6:::1]", b"xn--", b" SMTPUTF8", b" BODY=BINARYMIME", b" AUTH=<>",
    b" SIZE=", b" LAST", b" PRDR", b"\r\n.", b"\n.\n", b"\r\n\t", b"=?utf-8?b?YQ==?=",
    b"\r\nReceived: from a by b;", b"\r\nBcc: group: a@localhost;", b"dGVzdGVy",
)
# fmt: on
_VERBS = frozenset(verb_of(DESCRIPTION.render(command.name)) for command in COMMANDS)


class SmtpDialogue(LinesDialogue):
    def __init__(self) -> None:
        super().__init__()
        self._mail_tail: bytes | None = None
        """The last bytes sent, while the server is reading a mail."""
        self._chunk_bytes_left = 0

    def send(self, message: Message) -> tuple[str, bytes]:
        data = super().send(message)[1]
        if self._mail_tail is not None:
            mail = self._mail_tail + data
            self.awaits_reply = _END_OF_MAIL in mail
            self._mail_tail = mail[1 - len(_END_OF_MAIL) :]
            return _MAIL_LABEL, data
        if self._chunk_bytes_left:
            self._send_chunk(self._chunk_bytes_left - len(data))
            return _MAIL_LABEL, data
        if chunk := _BDAT.match(data):
            self._send_chunk(chunk.end() + int(chunk[1]) - len(data))
        return _MAIL_LABEL if _is_mail(data) else known_verb(data, _VERBS), data

    def _send_chunk(self, missing_bytes: int) -> None:
        self._chunk_bytes_left = max(0, missing_bytes)
        self.awaits_reply = not self._chunk_bytes_left

    def _on_reply(self, code: bytes, last_line: bytes) -> None:
        self.awaits_reply, self._chunk_bytes_left = False, 0
        self._mail_tail = CRLF if code == b"354" else None


def _is_mail(request: bytes) -> bool:
    return request.endswith(_END_OF_MAIL) and not _BDAT.match(request)


class Smtp(CutProtocol):
    name = "smtp"
    usual_ports = (25, 587, 2525)
    login_labels = frozenset({"AUTH"})
    tls_upgrades = frozenset({("STARTTLS", "220")})
    seeds = _SEEDS
    sample_requests = tuple(map(DESCRIPTION.render, DESCRIPTION.requests))
    tokens = _TOKENS

    def start(self) -> Dialogue:
        return SmtpDialogue()

    def next_request(self, cursor: LineReader) -> bytes:
        if _mail_is_next(cursor):
            lines = [cursor.line(is_content=True)]
            while not (cursor.at_end or _DOT_LINE.match(lines[-1])):
                lines.append(cursor.line(is_content=True))
            return b"".join(lines)
        line = cursor.line()
        chunk = _BDAT.match(line)
        return line + cursor.counted(int(chunk[1]), then=_NEXT_COMMAND) if chunk else line

    def mark(self, request: bytes) -> Message:
        marks = Marks(request)
        if chunk := _BDAT.match(request):
            marks.length(*chunk.span(1), Form.DECIMAL, covers=(chunk.end(), len(request)))
        return marks.message()

    def margins(self, request: bytes) -> tuple[int, int]:
        if _is_mail(request):
            return 0, len(_END_OF_MAIL)
        return verb_length(request), line_end_length(request)

    def credentials(self, request: bytes) -> Iterable[Span]:
        return in_sasl(request)

    def accepts(self, state: State) -> bool:
        return state < "400"

    def recognises_request(self, request: bytes) -> bool:
        return re.match(rb"(?i)(?:EH|HE|LH)LO[ \r\n]|MAIL FROM:", request) is not None

    def recognises_greeting(self, greeting: bytes) -> bool:
        return re.match(rb"(?i)220[ -].*[SL]MTP", greeting) is not None


def _mail_is_next(cursor: LineReader) -> bool:
    if cursor.previous:
        return _DATA_LINE.fullmatch(cursor.previous) is not None and not cursor.sees(_RETREAT)
    # A client's turn begins with the mail, as it has waited for the reply to DATA.
    return cursor.sees(_HEADER)


PROTOCOL = Smtp()
