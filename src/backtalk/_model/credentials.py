"""The user's account, and where text protocols put their credentials.

Each pattern's groups are the secret bytes.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

Span = tuple[int, int]


@dataclass(frozen=True)
class Login:
    """The account that `--login` names."""

    user: bytes
    password: bytes = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        user, _, password = text.encode(errors="surrogateescape").partition(b":")
        return cls(user, password)


# RFC 4422's exchanges end when the client goes on with a command, and these read as base64.
_COMMANDS = rb"(?:CAPA|DATA|DONE|HELP|LAST|LIST|NOOP|QUIT|RSET|STARTTLS|STAT|STLS|UIDL)\b"
_SASL = re.compile(
    rb"^(?:AUTH|\S+ AUTHENTICATE) +(?!TLS|SSL)([\w-]+)((?: +[^\r\n]*)?"
    rb"(?:\r?\n(?!%b)[a-z0-9+/]+=*(?=\r?$))*)" % _COMMANDS,
    re.I | re.M,
)
_LOGIN = re.compile(rb"^\S+ LOGIN ", re.I | re.M)
_IMAP_STRING = re.compile(rb' *(?:\{(\d{1,9})\+?\}\r?\n|"((?:[^"\\\r\n]|\\.)*)"|([^ \r\n]+))')
_AUTHORIZATION = re.compile(rb"^(?:Proxy-)?Authorization[ \t]*:\s*(?:([\w-]+) +)?(.*)", re.I | re.M)
_DIGEST = re.compile(rb'\b(?:response|cnonce) *= *"?([^",\s]+)', re.I)
_COOKIES = re.compile(rb"^Cookie2?[ \t]*:(.*)", re.I | re.M)
_COOKIE = re.compile(rb'(?:[^=;]*=)?[ "]*([^;"\r]+)')
_SECRET_NAME = rb"(?:pass(?:word|wd|phrase)?|pwd|secret|token|api[_-]?key)"

PASSWORD_COMMAND = re.compile(
    rb"^[ \t]*(?:PASS(?:WORD|WD)?|ACCT|APOP +\S+) ([^\r\n]+)", re.I | re.M
)
SET_COOKIE = re.compile(rb'^Set-Cookie2?[ \t]*:[^=\n]*= *"?([^;"\r\n]+)', re.I | re.M)
SERVERS_DIGEST = re.compile(rb'\brspauth *= *"?(\w+)', re.I)
# As in PEM. A reply may end before the key does.
PRIVATE_KEY = re.compile(rb"BEGIN [A-Z ]{0,20}PRIVATE KEY-----\s*(.*?)(?:\s?-----END|\Z)", re.S)
URL_PASSWORD = re.compile(rb"(?:://|\bsips?:)[^\s:/@]{0,256}:([^\s/]{1,1024})@", re.I)
_NAMED_VALUES = (
    re.compile(rb"%b=([^&\s;\"]+)" % _SECRET_NAME, re.I),
    re.compile(rb'%b" *: *"((?:[^"\\]|\\.)+)"' % _SECRET_NAME, re.I),
    re.compile(rb"^[\w-]{0,40}%b[ \t]*:[ \t]*([^\r\n]+)" % _SECRET_NAME, re.I | re.M),
)
_OWN_LOGIN = re.compile(
    rb"^(?:LOG[IO]N +\S+|AUTH(?: +\S+)??) +(?!(?:TLS|SSL|LOGIN|PLAIN)\s)(\S+)[ \r]*$", re.I | re.M
)


def matches(pattern: re.Pattern[bytes], data: bytes, within: Span | None = None) -> Iterator[Span]:
    """Of the pattern's groups, or of the whole match if it has none."""
    for match in pattern.finditer(data, *within or ()):
        yield from map(match.span, range(1, pattern.groups + 1) or [0])


def in_sasl(data: bytes) -> Iterator[Span]:
    for exchange in _SASL.finditer(data):
        payloads = list(matches(re.compile(rb"\S+"), data, exchange.span(2)))
        # LOGIN's first answer is the user's name.
        yield from payloads[exchange[1].upper() == b"LOGIN" and len(payloads) > 1 :]


def in_imap_login(data: bytes) -> Iterator[Span]:
    for login in _LOGIN.finditer(data):
        position = login.end()
        for is_password in (False, True):
            if not (string := _IMAP_STRING.match(data, position)):
                break
            position = min(len(data), string.end() + int(string[1] or 0))
            if is_password:
                yield (string.end(), position) if string[1] else string.span(string.lastindex or 0)


def in_head(data: bytes) -> Iterator[Span]:
    """In a message of HTTP or its relatives: headers, URLs, forms and JSON."""
    for header in _AUTHORIZATION.finditer(data):
        if (header[1] or b"").lower() == b"digest":
            # Its other parameters repeat the URL and the challenge, and may be on later lines.
            yield from matches(_DIGEST, data, (header.start(2), len(data)))
        else:
            yield header.start(2), header.start(2) + len(header[2].rstrip())
    for header in _COOKIES.finditer(data):
        yield from matches(_COOKIE, data, header.span(1))
    for pattern in (URL_PASSWORD, *_NAMED_VALUES):
        yield from matches(pattern, data)


def in_any_text(data: bytes) -> Iterator[Span]:
    """For a protocol of which nothing more is known."""
    for find in (in_sasl, in_imap_login, in_head):
        yield from find(data)
    for pattern in (PASSWORD_COMMAND, _OWN_LOGIN):
        yield from matches(pattern, data)
