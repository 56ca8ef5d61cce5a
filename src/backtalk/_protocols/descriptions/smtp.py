"""The commands of RFC 821, 5321, 1985, 2033, 2645, 3030, 3207, 4468 and 4954, and two mails."""

from backtalk._protocols.describe.builders import block, command, group
from backtalk._protocols.describe.derived import length
from backtalk._protocols.describe.description import Description
from backtalk._protocols.describe.request import Request
from backtalk._protocols.wire.templates import commands, fields, graph

_SENDER = "FROM:<{sender}@{localhost}>"
_HEADERS = (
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


def _chunk(name: str, template: str, is_last: bool = False) -> Request:
    size = length("chunk", name="size", form="decimal")
    mark = [group([" LAST", ""])] * is_last
    content = block(*fields(template), name="chunk")
    return Request(name, command("BDAT", name="verb"), " ", size, *mark, "\r\n", content)


# fmt: off
COMMANDS = (
    *commands(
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
    ),
    _chunk("BDAT", _HEADERS),
    _chunk("BDAT_LAST", "{\r\ntext\r\n}", is_last=True),
)
# fmt: on
_REQUESTS = (
    *COMMANDS,
    Request("TEXT_MAIL", *fields(_HEADERS + _TEXT)),
    Request("MIME_MAIL", *fields(_HEADERS + _PARTS)),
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

DESCRIPTION = Description(_REQUESTS, graph(_REQUESTS, _MAY_FOLLOW, rest_after="EHLO"))
