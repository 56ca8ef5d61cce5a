"""FTP (RFC 959), with the data connections of RFC 2428."""

import re
from collections.abc import Iterable, Sequence
from functools import cache, cached_property

from backtalk._model.case import Case, Message, Send, Step, Transfer
from backtalk._model.credentials import PASSWORD_COMMAND, Span, matches
from backtalk._model.protocol import Dial, Dialogue, Listen
from backtalk._model.settings.target import Transport
from backtalk._protocols.builtin.lines import Lines, LinesDialogue
from backtalk._protocols.describe.description import Description
from backtalk._protocols.wire.lines import CRLF, OTHER_LABEL, is_text, terminated
from backtalk._protocols.wire.templates import commands, graph

_HOST_AND_PORT = rb"(\d{1,3}),(\d{1,3}),(\d{1,3}),(\d{1,3}),(\d{1,3}),(\d{1,3})"
_PORT = re.compile(rb"^PORT +" + _HOST_AND_PORT, re.I | re.M)
_EPRT = re.compile(rb"^EPRT +([!-~])[12]\1([0-9a-f.:]{2,45})\1(\d{1,5})\1", re.I | re.M)
_PASSIVE = re.compile(_HOST_AND_PORT)
_EXTENDED_PASSIVE = re.compile(rb"\(([!-~])\1\1(\d{1,5})\1\)")
_UPLOAD = re.compile(rb"^(?:STOR|STOU|APPE)", re.I | re.M)
_ABOUT_DATA = re.compile(rb"(?:\A|\n)(?:PORT|EPRT|STO|APPE)", re.I)
_OPENING = re.compile(rb"(?:USER|HOST|OPTS|CLNT) |AUTH (?:TLS|SSL)|(?:FEAT|SYST)\s", re.I)
_UPLOADED_FILE = b"first line\r\nsecond line\n"
_FIRST_FREE_PORT, _PORT_SHIFT = 1024, 20000

_FILE, _TIME = "{file.txt}", "{20200102030405}"
_HOST = "{127:0-255},{0:0-255},{0:0-255},{1:0-255}"
# fmt: off
# RFC 959, 775, 1639, 2228, 2389, 2428, 2640, 3659 and 7151, and some drafts.
# wire/templates.py explains the braces, and the names such as LIST2 in _MAY_FOLLOW.
_COMMANDS = (
    # Access and security
    "USER {anonymous}", "PASS {guest@example.org}", "ACCT {none}", "HOST {localhost}", "REIN",
    "QUIT", "AUTH {TLS|SSL|TLS-C|TLS-P|GSSAPI}", "PBSZ {0:length}", "PROT {C|S|E|P}", "CCC",
    "ADAT {AAAA}", "MIC {AAAA}", "CONF {AAAA}", "ENC {AAAA}",
    # Questions and options
    "SYST", "FEAT", "HELP", "HELP {SITE}", "NOOP", "CLNT {backtalk}", "LANG {en}", "ABOR", "STAT",
    "STAT {.}", f"STAT {_FILE}", "OPTS UTF8 {ON|OFF}", "OPTS MLST {type;size;modify;}",
    "OPTS {HASH|MODE|RETR} {MD5}", "AVBL {/}",
    # The next transfer
    "TYPE {A|I|E}", "TYPE {I|A}", "TYPE {A|E} {N|T|C}", "TYPE L {8:1-255}", "MODE {S|B|C|Z}",
    "STRU {F|R|P}", "ALLO {100:length}", "ALLO {100:length} R {10:length}", "REST {5:length}",
    "RANG {1:length} {9:length}", "PASV", "LPSV", "EPSV", "EPSV {1|2|ALL}",
    f"PORT {_HOST},{{78:0-255}},{{32:0-255}}", "EPRT |{1:1-2}|{127.0.0.1}|{20001:1024-65535}|",
    f"LPRT {{4:4-6}},{{4:length}},{_HOST},{{2:length}},{{78:0-255}},{{34:0-255}}",
    # Folders
    "PWD", "XPWD", "CWD {/}", "CWD {folder}", "XCWD {..}", "CDUP", "XCUP", "SMNT {/}",
    "MKD {folder}", "XMKD {folder/inner}", "RMD {folder}", "XRMD {folder/inner}",
    "LIST", "LIST -{laR}", "LIST {*.txt}", "NLST", "NLST -{a} {folder}", "MLSD", "MLSD {folder}",
    # Files
    f"STOR {_FILE}", f"APPE {_FILE}", "STOU", f"RETR {_FILE}", f"DELE {_FILE}", f"MLST {_FILE}",
    f"RNFR {_FILE}", "RNTO {moved.txt}", f"SIZE {_FILE}", f"MDTM {_FILE}", f"HASH {_FILE}",
    f"MFMT {_TIME} {_FILE}", f"MFCT {_TIME} {_FILE}",
    f"MFF {{modify|create|UNIX.mode|UNIX.group}}={_TIME}; {_FILE}",
    "SITE HELP", f"SITE CHMOD {{644:0-777}} {_FILE}", f"SITE CHGRP {{nogroup}} {_FILE}",
    "SITE {UMASK|IDLE} {22}", f"SITE UTIME {_TIME} {_FILE}", "SITE {CPFR|CPTO|MKDIR|RMDIR} {copy}",
)
# A request is reached by its shortest path. EPSV follows only STOR, so that RETR finds a file.
_MAY_FOLLOW = {
    "": "USER HOST AUTH FEAT",
    "HOST": "USER",
    "AUTH": "ADAT PBSZ MIC CONF ENC CCC",
    "PBSZ": "PROT",
    "USER": "PASS",
    "PASS": "FEAT",
    "PASV": "STOR APPE STOU LIST LIST2 LIST3 NLST MLSD",
    "PORT": "LIST APPE",
    "EPRT": "NLST STOU",
    "STOR": "EPSV TYPE2 STAT3 DELE MLST RNFR MDTM HASH MFMT MFCT MFF SITE_CHMOD SITE_CHGRP "
            "SITE_UTIME",
    "TYPE2": "SIZE REST RANG",
    "EPSV": "RETR APPE",
    "RNFR": "RNTO",
    "MKD": "CWD2 XMKD RMD EPSV2",
    "EPSV2": "NLST2 MLSD2",
    "CWD2": "CDUP XCUP XCWD",
    "XMKD": "XRMD",
}
_LOGIN = ("USER anonymous", "PASS guest@example.org")
_SEEDS = (
    terminated(*_LOGIN, "SYST", "FEAT", "PWD", "PASV", "LIST", "QUIT"),
    terminated(*_LOGIN, "TYPE I", "EPSV", "STOR file.txt", "SIZE file.txt",
               "PORT 127,0,0,1,78,32", "RETR file.txt", "DELE file.txt", "QUIT"),
    terminated(*_LOGIN, "MKD folder", "CWD folder", "EPRT |1|127.0.0.1|20001|", "NLST", "CDUP",
               "RNFR folder", "RNTO moved", "RMD moved", "QUIT"),
)
_TOKENS = (
    b"/", b"..", b"../", b"./", b"~", b"*", b"?", b"[a-z]", b"{a,b}", b"\\", b"\"", b"-", b"|",
    b",", b";", b"\xff\xf4\xff\xf2", b"\xff\xff", b"\xff\xfd\x01",
)
# fmt: on
_VERBS = frozenset(template.split()[0] for template in _COMMANDS)


class FtpDialogue(LinesDialogue):
    # Stricter than in `lines`, because an echoed file name may hold a line end and digits.
    _reply_start = re.compile(rb"[1-6][0-5]\d(?:[ -]|\r?\Z)")

    def __init__(self) -> None:
        super().__init__()
        self._asked_to_upload = False
        self._asked_to_protect: bool | None = None

    def send(self, message: Message) -> tuple[str, bytes]:
        verb, data = super().send(message)
        # An upload stays due until it is answered: ABOR, STAT and QUIT may come during a transfer.
        self._asked_to_upload = False
        self._asked_to_protect = data[5:6] in (b"P", b"p") if verb == "PROT" else None
        if _ABOUT_DATA.search(data):
            self._prepare_transfer(data)
        return verb if verb in _VERBS else OTHER_LABEL, data

    def _prepare_transfer(self, data: bytes) -> None:
        self._asked_to_upload = _UPLOAD.search(data) is not None
        if port := _PORT.search(data):
            numbers = [int(number) for number in port.groups()]
            host = ".".join(map(str, numbers[:4]))
            self.side_requests.append(Listen(host, numbers[4] * 256 + numbers[5]))
        if extended := _EPRT.search(data):
            self.side_requests.append(Listen(extended[2].decode(), int(extended[3])))

    def _on_reply(self, code: bytes, last_line: bytes) -> None:
        preliminary = code.startswith(b"1")
        self.awaits_reply = preliminary
        self.awaits_upload = preliminary and self._asked_to_upload
        if code == b"200" and self._asked_to_protect is not None:
            self.protects_side_channels = self._asked_to_protect
        # The announced host is ignored: a side channel only ever leads to the server itself.
        if code == b"227" and (passive := _PASSIVE.search(last_line, 3)):
            self.side_requests.append(Dial(int(passive[5]) * 256 + int(passive[6])))
        elif code == b"229" and (extended := _EXTENDED_PASSIVE.search(last_line)):
            self.side_requests.append(Dial(int(extended[2])))


class Ftp(Lines):
    name = "ftp"
    transports = (Transport.TCP,)
    usual_ports = (21, 2121)
    login_labels = frozenset({"USER", "PASS"})
    tls_upgrades = frozenset({("AUTH", "234")})
    seeds = _SEEDS
    tokens = _TOKENS

    @cached_property
    def sample_requests(self) -> Sequence[bytes]:  # type: ignore[override]
        return description().samples

    def new_dialogue(self) -> Dialogue:
        return FtpDialogue()

    def frame_typed(self, raw: bytes) -> list[bytes]:
        requests = [request for request in super().frame_typed(raw) if request.strip()]
        if not is_text(raw):
            return requests
        # Trailing spaces come from an editor and are dropped, except for an empty password.
        return [each if each.upper() == b"PASS \r\n" else each.rstrip() + CRLF for each in requests]

    def case_of(self, requests: Sequence[bytes]) -> Case:
        steps: list[Step] = []
        for request in requests:
            steps.append(Send(Message.of(_on_loopback(request))))
            if _UPLOAD.match(request):
                steps.append(Transfer(Message.of(_UPLOADED_FILE)))
        return tuple(steps)

    def credentials(self, request: bytes) -> Iterable[Span]:
        return matches(PASSWORD_COMMAND, request)

    def respell(self, case: Case) -> Case:
        return case

    def recognises_request(self, request: bytes) -> bool:
        # POP3 clients begin with USER too, so the greeting or the port must settle it.
        return _OPENING.match(request) is not None

    def recognises_greeting(self, greeting: bytes) -> bool:
        return greeting.startswith((b"220", b"120")) and b"SMTP" not in greeting.upper()


def _on_loopback(request: bytes) -> bytes:
    """Point a recorded PORT or EPRT at loopback, since nobody listens at its old address."""
    if active := _PORT.match(request):
        high, low = divmod(_unprivileged(int(active[5]) * 256 + int(active[6])), 256)
        before, after = request[: active.start(1)], request[active.end() :]
        return b"%b127,0,0,1,%d,%d%b" % (before, high, low, after)
    if extended := _EPRT.match(request):
        address = (b"2", b"::1") if extended[2] == b"::1" else (b"1", b"127.0.0.1")
        fields = (request[: extended.start(1)], *address, b"%d" % _unprivileged(int(extended[3])))
        return extended[1].join((*fields, request[extended.end() :]))
    return request


def _unprivileged(port: int) -> int:
    return port + _PORT_SHIFT if port < _FIRST_FREE_PORT else port


@cache
def description() -> Description:
    requests = commands(*_COMMANDS)
    return Description(requests, graph(requests, _MAY_FOLLOW, rest_after="PASS"))


PROTOCOL = Ftp()
