"""IMAP's seeds, a sample of each command, and tokens."""

from backtalk._protocols.wire.lines import CRLF, terminated

_MAIL = "From: sender@localhost\r\nTo: tester@localhost\r\nSubject: test\r\n\r\nSome text\r\n"
_LOGIN = "LOGIN tester secret"
_APPEND = f'APPEND INBOX (\\Seen) "02-Jan-2020 03:04:05 +0000" {{{len(_MAIL)}}}\r\n{_MAIL}'
_DONE = "DONE"


def _tagged(*commands: str) -> tuple[bytes, ...]:
    return terminated(*(each if each == _DONE else f"a {each}" for each in commands))


# fmt: off
SEEDS = (
    _tagged("CAPABILITY", _LOGIN, _APPEND, "SELECT INBOX", "SEARCH SUBJECT test",
            "FETCH 1 (FLAGS ENVELOPE BODY[])", "STORE 1 +FLAGS (\\Deleted)", "EXPUNGE", "LOGOUT"),
    _tagged(_LOGIN, "CREATE folder", 'LIST "" *', "STATUS folder (MESSAGES)", "RENAME folder moved",
            "DELETE moved", "EXAMINE INBOX", "IDLE", _DONE, "CLOSE", "LOGOUT"),
)
SAMPLES = tuple(dict.fromkeys((*SEEDS[0], *SEEDS[1], *_tagged(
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
TOKENS = (
    b"(", b")", b"()", b"[", b"]", b'"', b'""', b"\\", b"*", b"%", b"$", b":", b",", b"/", b"~",
    b"&AOk-", b"NIL", b"INBOX", b"1:*", b"4294967295", b"<0.1>", b"{0}" + CRLF, b"{1+}\r\na",
    b"~{1}\r\n\0", b"\\Answered", b"\\Draft", b"\\Recent", b" UID", b" RFC822.SIZE", b" BINARY[1]",
    b" BODY[1.MIME]", b" INTERNALDATE", b" MODSEQ", b" (CHANGEDSINCE 1)", b" (UNCHANGEDSINCE 1)",
    b" (QRESYNC (1 1))", b" CHARSET UTF-8", b" NOT", b" OR", b" LARGER 1", b" HEADER To a",
    b"\r\nContent-Type: multipart/mixed; boundary=a", b"\r\nContent-Type: message/rfc822",
    b"\r\n--a",
)
# fmt: on
