"""A recording or a case as the text of a transcript."""

import re
from collections.abc import Iterable, Iterator, Sequence

from backtalk._model.case import Case, Transfer
from backtalk._model.recording import Boundaries, Event, Recording, Turn
from backtalk._model.text import printable
from backtalk._seeds.connections import event_of
from backtalk._seeds.files import ESCAPES, MAX_FILE_BYTES, MAX_MESSAGES
from backtalk._seeds.transcript import CLIENT, EXACT, MARK, MORE, SERVER, marks

_TITLE = "# backtalk transcript"
_LEGEND = "# > client   < server   | the same message goes on   x in hex"
_EXACT_LEGEND = "# > client   | the same message goes on   x in hex   @ computed when it is sent"
_HEX_ROW_BYTES = 16
_TEXT_ROW_BYTES = 200

_SPELLING = {byte: f"\\x{byte:02x}" for byte in range(256) if not 32 <= byte < 127} | {
    ord(byte): "\\" + letter.decode() for letter, byte in ESCAPES.items()
}
_UNREADABLE = re.compile(rb"[^\t\r\n -~]")
_TEXT_ROW = re.compile(rb"[^\n]{0,%d}\n|[^\n]{1,%d}" % (_TEXT_ROW_BYTES, _TEXT_ROW_BYTES))
_AS_DOTS = bytes(byte if 32 < byte < 127 and byte != ord("[") else ord(".") for byte in range(256))


def transcript_of(recording: Recording) -> str:
    """Plain ASCII, with nothing at a line's end that an editor would strip."""
    settings: dict[str, object] = {
        "protocol": recording.protocol,
        "transport": recording.transport,
        "port": recording.port,
        "boundaries": "stream" if recording.boundaries is Boundaries.STREAM else None,
    }
    comments, lines = [_TITLE, _LEGEND], transcript_lines(recording.turns)
    if exact := recording.exact:
        comments, lines = [_TITLE, _EXACT_LEGEND], case_lines(exact.case)
        if exact.remark:
            comments.append(f"# Finding: {printable(exact.remark.encode('ascii', 'replace'))}")
        settings |= {
            "tls": exact.tls and "yes",
            "boundaries": EXACT,
            "origin": exact.origin,
            "accepted": exact.accepted,
            "needs": " ".join(exact.needs),
            "stream": exact.stream,
            # JSON has a `#` only in a string, where this escape means the same.
            "rules": exact.rules.replace("#", r"\u0023"),
            "login": exact.login and marks.word_of(exact.login),
        }
    head = [*comments, *(f"{key}: {value}" for key, value in settings.items() if value), ""]
    return "".join(f"{line}\n" for line in (*head, *lines))


def transcript_lines(turns: Sequence[Turn], is_numbered: bool = False) -> Iterator[str]:
    """Lines name their connections if asked to, or if any turn is not on the first."""
    is_numbered = is_numbered or any(turn.connection for turn in turns)
    for turn in turns:
        yield from _lines(turn, _rows(turn.data), is_numbered)


def case_lines(case: Case) -> Iterator[str]:
    """The lines of an exact transcript."""
    is_numbered = any(step.connection for step in case)
    for step in case:
        rows = [f"{MARK} {marks.UPLOAD}"] if type(step) is Transfer else []
        for each in step.message.segments or [b""]:
            rows += _rows(each) if isinstance(each, bytes) else [f"{MARK} {marks.row_of(each)}"]
        yield from _lines(Turn(True, b"", step.connection, event_of(step)), rows, is_numbered)


def fits_a_file(case: Case) -> bool:
    size = sum(len(line) + 1 for line in case_lines(case))
    return size < MAX_FILE_BYTES // 2 and len(case) <= MAX_MESSAGES


def _lines(turn: Turn, rows: Iterable[str], is_numbered: bool) -> Iterator[str]:
    number = str(turn.connection + 1) if is_numbered else ""
    if turn.event:
        yield turn.event if turn.event is Event.RECONNECT else f"{number} {turn.event}".lstrip()
        return
    mark = number + (CLIENT if turn.from_client else SERVER)
    for row in rows:
        yield mark + row
        mark = " " * len(number) + MORE


def _rows(data: bytes) -> Iterator[str]:
    return _text_rows(data) if _reads_as_text(data) else _hex_rows(data)


def _reads_as_text(data: bytes) -> bool:
    """True if the first line is readable, as before a binary body, or if most bytes are."""
    odd = _UNREADABLE.search(data)
    if not odd or data.find(b"\r\n", 4, odd.start()) >= 0:
        return True
    return b"\0" not in data and len(_UNREADABLE.sub(b"", data)) >= len(data) * 0.75


def _text_rows(data: bytes) -> Iterator[str]:
    if not data:
        yield ""
    for row in _TEXT_ROW.finditer(data):
        if not _reads_as_text(row[0]):
            yield from _hex_rows(data[row.start() :])
            return
        text = row[0].decode("latin-1").translate(_SPELLING)
        # CI runners take `##name[` for a command.
        text = re.sub(r"##(?=\w*\[)", r"#\\x23", text)
        yield f" {text[:-1]}\\x20" if text.endswith(" ") else f" {text}"


def _hex_rows(data: bytes) -> Iterator[str]:
    for start in range(0, len(data), _HEX_ROW_BYTES):
        row = data[start : start + _HEX_ROW_BYTES]
        yield f"x {row.hex(' '):{_HEX_ROW_BYTES * 3}} # {row.translate(_AS_DOTS).decode()}"
