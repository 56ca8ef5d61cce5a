"""The commands of RFC 959, 775, 1639, 2228, 2389, 2428, 2640, 3659 and 7151, and of some drafts."""

from backtalk._protocols.describe.description import Description
from backtalk._protocols.wire.templates import commands, graph

_FILE, _TIME = "{file.txt}", "{20200102030405}"
_HOST = "{127:0-255},{0:0-255},{0:0-255},{1:0-255}"

# fmt: off
_REQUESTS = commands(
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
# The way to a request is the shortest, so EPSV comes only after STOR: RETR then finds its file.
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
# fmt: on

DESCRIPTION = Description(_REQUESTS, graph(_REQUESTS, _MAY_FOLLOW, rest_after="PASS"))
