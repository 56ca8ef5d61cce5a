"""SMTP (RFC 5321), with AUTH (RFC 4954) and BDAT (RFC 3030)."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import Self

from backtalk._model.case import Form, Message
from backtalk._model.credentials import Login, Span, in_sasl
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue
from backtalk._protocols.builtin.lines import LinesDialogue
from backtalk._protocols.describe.builders import block, command, group
from backtalk._protocols.describe.derived import length
from backtalk._protocols.describe.description import Description
from backtalk._protocols.describe.request import Request
from backtalk._protocols.wire import cram
from backtalk._protocols.wire.lines import (
    CRLF,
    CutProtocol,
    LineReader,
    known_verb,
    line_end_length,
    terminated,
    verb_length,
)
from backtalk._protocols.wire.marks import Marks
from backtalk._protocols.wire.templates import commands, fields, graph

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

_SENDER = "FROM:<{sender}@{localhost}>"
_MAIL_HEADERS = (
    "From: {Sender} <{sender@localhost}>\r\nTo: {postmaster@localhost}\r\n"
    "Subject: =?{utf-8}?{q|b}?{a_test}?=\r\nDate: {Thu, 02 Jan 2020 03:04:05 +0000}\r\n"
    "Message-ID: <{1@localhost}>\r\n"
)
_TEXT = "\r\n{First line\r\n..a line that begins with a dot}\r\n.\r\n"
_PARTS = (
    'MIME-Version: {1:1-1}.0\r\nContent-Type: {multipart/mixed}; boundary="{part}"\r\n\r\n'
    "--{part}\r\nContent-Type: {text/plain; charset=utf-8}\r\n"
    "Content-Transfer-Encoding: {base64|quoted-printable|7bit|8bit|binary}\r\n\r\n"
    "{dGV4dA==}\r\n--{part}--\r\n.\r\n"
)
_MAY_FOLLOW = {
    "": "EHLO EHLO2 HELO LHLO",
    "EHLO HELO AUTH_PLAIN": "MAIL",
    "AUTH_PLAIN": "MAIL4",
    "MAIL": "RCPT RCPT2 RSET",
    "MAIL2 MAIL3 MAIL4": "RCPT",
    "RCPT": "RCPT2 RCPT3 RSET",
    # A server that refuses localhost must still take mail for its postmaster.
    "RCPT3": "DATA BDAT BDAT_LAST BURL",
    "BDAT": "BDAT_LAST",
    "DATA": "TEXT_MAIL MIME_MAIL",
    "TEXT_MAIL": "MAIL",
}
_SEEDS = (
    "EHLO MAIL RCPT DATA TEXT_MAIL QUIT",
    "EHLO MAIL RCPT BDAT BDAT_LAST QUIT",
    "HELO NOOP MAIL RSET MAIL RCPT DATA MIME_MAIL HELP QUIT",
)
_CRAM_SEED = terminated(
    *("EHLO localhost", "AUTH CRAM-MD5", cram.SAMPLE_ANSWER),
    *("MAIL FROM:<sender@localhost>", "RCPT TO:<postmaster@localhost>", "QUIT"),
)
# fmt: off
# RFC 821, 5321, 1985, 2033, 2645, 3030, 3207, 4468 and 4954.
# wire/templates.py explains the braces, and the names such as RCPT2 in _MAY_FOLLOW.
_COMMANDS = (
    "EHLO {localhost}", "HELO {localhost}", "LHLO {localhost}", "EHLO [{127.0.0.1}]",
    f"MAIL {_SENDER}", "MAIL FROM:<>",
    f"MAIL {_SENDER} SIZE={{100:length}} BODY={{8BITMIME|7BIT|BINARYMIME}} RET={{HDRS|FULL}} "
    "ENVID={a+2B}",
    f"MAIL {_SENDER} AUTH={{<>}}{{ SMTPUTF8| REQUIRETLS| PRDR| MT-PRIORITY=3| BY=120;R}}",
    "RCPT TO:<{postmaster}@{localhost}>",
    "RCPT TO:<@{localhost}:{root@localhost}> NOTIFY={FAILURE,DELAY|SUCCESS|NEVER} "
    "ORCPT={rfc822};{root@localhost}",
    "RCPT TO:<{postmaster}>",
    "DATA", "RSET", "NOOP", "HELP", "HELP {MAIL}", "VRFY {postmaster}", "EXPN {postmaster}",
    "QUIT", "STARTTLS", "AUTH PLAIN {AHRlc3RlcgBzZWNyZXQ=}", "AUTH LOGIN {dGVzdGVy}",
    "AUTH {LOGIN|PLAIN|CRAM-MD5|DIGEST-MD5|SCRAM-SHA-256|EXTERNAL|NTLM|XOAUTH2}",
    "ETRN {localhost}", "ATRN {localhost}", "TURN", f"SEND {_SENDER}", f"SOML {_SENDER}",
    f"SAML {_SENDER}", "XCLIENT {ADDR|NAME|PORT|PROTO|HELO|LOGIN}={127.0.0.1}",
    "BURL {imap://localhost/INBOX/;UID=1}{ LAST|}",
)
_TOKENS = (
    b"<", b">", b"<>", b"@", b":", b",", b";", b"\"", b"\\", b"(", b")", b"%", b"!", b"+", b"=",
    b"*", b"[127.0.0.1]", b"[IPv6:::1]", b"xn--", b" SMTPUTF8", b" BODY=BINARYMIME", b" AUTH=<>",
    b" SIZE=", b" LAST", b" PRDR", b"\r\n.", b"\n.\n", b"\r\n\t", b"=?utf-8?b?YQ==?=",
    b"\r\nReceived: from a by b;", b"\r\nBcc: group: a@localhost;", b"dGVzdGVy",
)
# fmt: on
_VERBS = frozenset({"BDAT", *(template.split()[0] for template in _COMMANDS)})


class SmtpDialogue(LinesDialogue):
    def __init__(self, login: Login | None) -> None:
        super().__init__()
        self._login = login
        self._values: Mapping[str, bytes] = {}
        self._mail_tail: bytes | None = None
        """The last bytes sent, while the server is reading a mail."""
        self._chunk_bytes_left = 0

    def send(self, message: Message) -> tuple[str, bytes]:
        rendered = Message.of(cram.rendered(message, self._values)) if self._values else message
        data, self._values = super().send(rendered)[1], {}
        if self._mail_tail is not None:
            mail = self._mail_tail + data
            self.awaits_reply = _END_OF_MAIL in mail
            self._mail_tail = mail[1 - len(_END_OF_MAIL) :]
            return _MAIL_LABEL, data
        if self._chunk_bytes_left:
            self._send_chunk(self._chunk_bytes_left - len(data))
            return _MAIL_LABEL, data
        if self._login and cram.is_answer(message):
            return "AUTH", data
        if chunk := _BDAT.match(data):
            self._send_chunk(chunk.end() + int(chunk[1]) - len(data))
        return _MAIL_LABEL if _is_mail(data) else known_verb(data, _VERBS), data

    def _send_chunk(self, missing_bytes: int) -> None:
        self._chunk_bytes_left = max(0, missing_bytes)
        self.awaits_reply = not self._chunk_bytes_left

    def _on_reply(self, code: bytes, last_line: bytes) -> None:
        self.awaits_reply, self._chunk_bytes_left = False, 0
        self._mail_tail = CRLF if code == b"354" else None
        if code == b"334" and self._login:
            self._values = cram.answer_to(last_line[4:], self._login)


def _is_mail(request: bytes) -> bool:
    return request.endswith(_END_OF_MAIL) and not _BDAT.match(request)


class Smtp(CutProtocol):
    name = "smtp"
    usual_ports = (25, 587, 2525)
    unavailable_states = "421|451|452"
    login_labels = frozenset({"AUTH"})
    uses_login = True
    tls_upgrades = frozenset({("STARTTLS", "220")})
    tokens = _TOKENS

    @cached_property
    def seeds(self) -> Sequence[Sequence[bytes]]:  # type: ignore[override]
        return [[description().render(name) for name in names.split()] for names in _SEEDS]

    @cached_property
    def sample_requests(self) -> Sequence[bytes]:  # type: ignore[override]
        return description().samples

    def with_login(self, login: Login) -> Self:
        clone = super().with_login(login)
        clone.seeds = *self.seeds, _CRAM_SEED
        return clone

    def new_dialogue(self) -> Dialogue:
        return SmtpDialogue(self.login)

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
        if self.login:
            cram.mark_answer(marks, request)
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
        # POP3 clients begin with AUTH too, so the rest of the conversation must settle it.
        opening = rb"(?i)(?:EH|HE|LH)LO[ \r\n]|MAIL FROM:|AUTH (?:PLAIN|LOGIN|CRAM-MD5)"
        return re.match(opening, request) is not None

    def recognises_greeting(self, greeting: bytes) -> bool:
        return re.match(rb"(?i)220[ -].*[SL]MTP", greeting) is not None


def _mail_is_next(cursor: LineReader) -> bool:
    if cursor.previous:
        return _DATA_LINE.fullmatch(cursor.previous) is not None and not cursor.sees(_RETREAT)
    # These bytes may begin with the mail, because a client waits for the reply to DATA.
    return cursor.sees(_HEADER)


def _chunk(name: str, template: str, is_last: bool = False) -> Request:
    size = length("chunk", name="size", form="decimal")
    mark = [group([" LAST", ""])] if is_last else []
    content = block(*fields(template), name="chunk")
    return Request(name, command("BDAT", name="verb"), " ", size, *mark, "\r\n", content)


@cache
def description() -> Description:
    requests = (
        *commands(*_COMMANDS),
        _chunk("BDAT", _MAIL_HEADERS),
        _chunk("BDAT_LAST", "{\r\ntext\r\n}", is_last=True),
        Request("TEXT_MAIL", *fields(_MAIL_HEADERS + _TEXT)),
        Request("MIME_MAIL", *fields(_MAIL_HEADERS + _PARTS)),
    )
    return Description(requests, graph(requests, _MAY_FOLLOW, rest_after="EHLO"))


PROTOCOL = Smtp()
