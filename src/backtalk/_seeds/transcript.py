"""Transcripts, backtalk's own seed format. They are written readable by their owner only."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from itertools import count, groupby
from pathlib import Path
from typing import Any, cast

from backtalk._model.case import MAX_CONNECTIONS, Case, Message, Segment, Send, Step, Transfer
from backtalk._model.errors import SetupError
from backtalk._model.events import Notice
from backtalk._model.recording import Boundaries, Event, Exact, Origin, Recording, Turn
from backtalk._model.settings.target import Transport
from backtalk._model.text import printable
from backtalk._seeds import marks
from backtalk._seeds.connections import event_of, step_of
from backtalk._seeds.files import ESCAPES, MAX_FILE_BYTES, MAX_MESSAGES, UNMARKED_UTF16, unescaped

SUFFIX = ".transcript"
_TITLE = "# backtalk transcript"
_LEGEND = "# > client   < server   | the same message goes on   x in hex"
_EXACT_LEGEND = "# > client   | the same message goes on   x in hex   @ computed when it is sent"
_CLIENT, _SERVER, _MORE, _MARK = "><|@"
_HEX_ROW_BYTES = 16
_TEXT_ROW_BYTES = 200

_TITLE_LINE = re.compile(r"#\s*backtalk\s+transcript", re.I)
_LINE = re.compile(r"[^\n]+")
_MESSAGE_LINE = re.compile(r"(?:([0-9]+)[ \t\xa0]*)?([<>|])([xX@]?)(?:[ \t\xa0](.*))?", re.S)
_EVENT_LINE = re.compile(rf"(?:([0-9]+)\s*)?({'|'.join(Event)})\s*(?:#.*)?", re.S | re.I | re.A)
_SETTING_LINE = re.compile(r"([A-Za-z-]+)\s*[:=]\s*([^#]*)(?:#.*)?", re.S)
_SPELLING = {byte: f"\\x{byte:02x}" for byte in range(256) if not 32 <= byte < 127} | {
    ord(byte): "\\" + letter.decode() for letter, byte in ESCAPES.items()
}
_UNREADABLE = re.compile(rb"[^\t\r\n -~]")
_TEXT_ROW = re.compile(rb"[^\n]{0,%d}\n|[^\n]{1,%d}" % (_TEXT_ROW_BYTES, _TEXT_ROW_BYTES))
_AS_DOTS = bytes(byte if 32 < byte < 127 and byte != ord("[") else ord(".") for byte in range(256))
_EXACT = "exact"
_CHOICES: dict[str, dict[str, object]] = {
    "transport": {each.value: each for each in Transport},
    "boundaries": {"requests": Boundaries.REQUESTS, "stream": Boundaries.STREAM, _EXACT: _EXACT},
    "origin": {each.value: each for each in Origin},
    "tls": {"yes": True, "no": False},
}
_EXACT_SETTINGS = ("origin", "tls", "accepted", "rules", "login")
_SETTINGS = ("protocol", "transport", "port", "boundaries", *_EXACT_SETTINGS)

_SAY_EXACT = "Put the line `boundaries: exact` above the first message."

_SHORTENED_REPLY_BYTES = 1 << 14
_ROOM_BYTES = MAX_FILE_BYTES - 1024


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
            "boundaries": _EXACT,
            "origin": exact.origin,
            "accepted": exact.accepted,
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
        rows = [f"{_MARK} {marks.UPLOAD}"] if type(step) is Transfer else []
        for each in step.message.segments or [b""]:
            rows += _rows(each) if isinstance(each, bytes) else [f"{_MARK} {marks.row_of(each)}"]
        yield from _lines(Turn(True, b"", step.connection, event_of(step)), rows, is_numbered)


def fits_a_file(case: Case) -> bool:
    size = sum(len(line) + 1 for line in case_lines(case))
    return size < MAX_FILE_BYTES // 2 and len(case) <= MAX_MESSAGES


def _lines(turn: Turn, rows: Iterable[str], is_numbered: bool) -> Iterator[str]:
    number = str(turn.connection + 1) if is_numbered else ""
    if turn.event:
        yield turn.event if turn.event is Event.RECONNECT else f"{number} {turn.event}".lstrip()
        return
    mark = number + (_CLIENT if turn.from_client else _SERVER)
    for row in rows:
        yield mark + row
        mark = " " * len(number) + _MORE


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


def has_title(text: str) -> bool:
    """Whether the comments at the top say that this is a transcript."""
    for line in _LINE.finditer(text):
        if _TITLE_LINE.match(stripped := line[0].strip()):
            return True
        if stripped and not stripped.startswith("#"):
            break
    return False


def lacks_only_title(text: str) -> bool:
    lines = [stripped for line in text.split("\n") if (stripped := line.strip())]
    return any(re.match("[0-9]*> ", line) for line in lines) and all(
        line.startswith(("#", *_SETTINGS))
        or _MESSAGE_LINE.fullmatch(line)
        or _EVENT_LINE.fullmatch(line)
        for line in lines
    )


class _Mistake(Exception):
    """What is wrong with a line, and how to put it right."""


class _Messages:
    """The turns of one conversation, as its lines are read."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._turns: list[tuple[Turn, list[Segment]]] = []
        self._uploads: set[int] = set()
        self._opened = {0}

    @property
    def is_exact(self) -> bool:
        return bool(self._settings.get("boundaries") == _EXACT)

    def __len__(self) -> int:
        return len(self._turns)

    def turns(self) -> tuple[Turn, ...]:
        return tuple(
            turn._replace(data=_message_of(segments).with_defaults())
            for index, (turn, segments) in enumerate(self._turns)
            if index not in self._uploads
        )

    def steps(self) -> Iterator[Step]:
        for index, (turn, segments) in enumerate(self._turns):
            if turn.event:
                yield step_of(turn.event, turn.connection)
            elif turn.from_client:
                kind = Transfer if index in self._uploads else Send
                yield kind(_message_of(segments), turn.connection)

    def add_row(self, number: str, mark: str, form: str, row: str) -> None:
        if mark != _MORE:
            self._add(Turn(mark == _CLIENT, b"", _connection(number)))
        elif not self._turns or self._turns[-1][0].event:
            raise _Mistake(
                "continues a message with `|`, but no message has begun",
                "Begin a message with `>` or `<`.",
            )
        elif number and _connection(number) != self._turns[-1][0].connection:
            raise _Mistake(
                "continues a message of another connection",
                "Leave the number out, or begin a new message with `>` or `<`.",
            )
        if form == _MARK:
            self._add_mark(row)
        else:
            self._turns[-1][1].append(_from_hex(row) if form else _from_text(row))

    def _add_mark(self, row: str) -> None:
        if not self.is_exact:
            raise _Mistake("has an `@`, which only an exact transcript may", _SAY_EXACT)
        if row.partition("#")[0].strip() == marks.UPLOAD:
            self._uploads.add(len(self._turns) - 1)
            return
        try:
            self._turns[-1][1].append(marks.mark_in(row))
        except (ValueError, KeyError):
            raise _Mistake("is not a valid `@` row", f"Write {marks.FORMS}.") from None

    def add_event(self, number: str, event: Event) -> None:
        connection = _connection(number)
        if event is Event.RECONNECT:
            if number:
                raise _Mistake(
                    "gives `reconnect` a number, but that closes every connection",
                    f"Leave the number out, or write `{number} open` to open that one anew.",
                )
            self._opened = {0}
        elif event is Event.OPEN:
            if not (self._turns or connection or self.is_exact):
                return  # it is open already
            self._opened.add(connection)
        self._add(Turn.of_event(event, connection))

    def _add(self, turn: Turn) -> None:
        if len(self._turns) == MAX_MESSAGES:
            raise _Mistake(f"is past {MAX_MESSAGES:,} messages", "Split it into several seeds.")
        # A mutant may have such a step, which is skipped when it is played.
        if turn.connection not in self._opened and not self.is_exact:
            number = turn.connection + 1
            raise _Mistake(
                f"uses connection {number}, which has not been opened",
                f"Put the line `{number} open` above it.",
            )
        self._turns.append((turn, []))


def _message_of(segments: Sequence[Segment]) -> Message:
    """Rows are joined run by run, as `Message.of` would take quadratic time over them."""
    joined: list[Segment] = []
    for is_literal, run in groupby(segments, lambda each: isinstance(each, bytes)):
        parts = list(run)
        joined += [b"".join(cast(list[bytes], parts))] if is_literal else parts
    return Message.of(*joined)


def _connection(number: str) -> int:
    """People count from 1, and a case from 0."""
    if len(number) > 2 or not 0 < int(number or 1) <= MAX_CONNECTIONS:
        raise _Mistake("names no connection", f"Write a number from 1 to {MAX_CONNECTIONS}.")
    return int(number or 1) - 1


def parse_transcripts(text: str, name: str) -> list[Recording]:
    """`text` has LF line ends. A further title begins another conversation."""
    found: list[Recording] = []
    settings: dict[str, Any] = {}
    messages = _Messages(settings)
    for number, written in enumerate(text.split("\n"), 1):
        line = written.strip(" \t\xa0\ufeff")
        if (messages or messages.is_exact) and _TITLE_LINE.match(line):
            found.append(_recording(name, len(found), settings, messages))
            messages = _Messages(settings := {})
        if not line or line.startswith("#"):
            continue
        try:
            if message := _MESSAGE_LINE.fullmatch(line):
                messages.add_row(*message.groups(""))
            elif event := _EVENT_LINE.fullmatch(line):
                messages.add_event(event[1] or "", Event(event[2].casefold()))
            elif not messages and (setting := _SETTING_LINE.fullmatch(line)):
                _add_setting(settings, setting[1].lower(), setting[2].strip().strip("\"'"))
            else:
                raise _Mistake(
                    "is not part of a message",
                    "Begin it with `> ` for the client, `< ` for the server, `| ` to go on with"
                    " a message, or `#` for a comment. Settings stand above the first message."
                    " A connection is opened and ended by `2 open`, `2 close`, `2 half-close` and"
                    " `2 reset`.",
                )
        except _Mistake as mistake:
            problem, fix = mistake.args
            fix = UNMARKED_UTF16 if "\0" in line else fix
            raise SetupError(f"{name}, line {number}, {problem}: {line[:80]}", fix) from None
    return [*found, _recording(name, len(found), settings, messages)]


def _recording(name: str, index: int, settings: dict[str, Any], messages: _Messages) -> Recording:
    if index:
        name += f" (conversation {index + 1})"
    turns, details = (
        messages.turns(),
        {k: settings.pop(k) for k in _EXACT_SETTINGS if k in settings},
    )
    if messages.is_exact:
        settings |= {"boundaries": Boundaries.REQUESTS}
        settings["exact"] = Exact(tuple(messages.steps()), **details)
    elif details:
        problem = f"{name} sets {next(iter(details))}, which only an exact transcript may."
        raise SetupError(problem, f"Remove that line. Or: {_SAY_EXACT}")
    return Recording(name, turns, settings.pop("boundaries", Boundaries.REQUESTS), **settings)


def _from_hex(row: str) -> bytes:
    try:
        return bytes.fromhex(re.sub(r"\b0[xX]|[:,\xa0]", " ", row.partition("#")[0]))
    except ValueError:
        raise _Mistake(
            "is not bytes in hex", "Write two digits a byte, as `00 1f`, and `#` before a comment."
        ) from None


def _from_text(row: str) -> bytes:
    try:
        return unescaped(row.encode())
    except KeyError:
        fix = r"Write \\ for a backslash. The others are \r \n \t and \xNN."
        raise _Mistake("has an unknown escape", fix) from None


def _add_setting(settings: dict[str, Any], key: str, text: str) -> None:
    if key not in _SETTINGS:
        near = get_close_matches(key, _SETTINGS, 1)
        raise _Mistake(
            "is not a known setting",
            f"Write {near[0]}." if near else f"Use {', '.join(_SETTINGS)}, or `> ` for a request.",
        )
    value = _setting(key, text)
    if settings.setdefault(key, value) != value:
        raise _Mistake(f"sets {key} a second time", "Remove one of the two lines.")


def _setting(key: str, text: str) -> object:
    if key == "protocol":
        if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}", text):
            raise _Mistake("is not a protocol's name", "Write one such as ftp, or remove the line.")
        return text.lower()
    if key == "port":
        if not re.fullmatch(r"[0-9]{1,5}", text) or not 0 < int(text) < 1 << 16:
            raise _Mistake("is not a port", "Write a number from 1 to 65535.")
        return int(text)
    if key == "accepted":
        if not re.fullmatch(r"[0-9]{1,6}", text):
            raise _Mistake(
                "is not a number of requests", "Write one such as 3, or remove the line."
            )
        return int(text)
    if key == "rules":
        with suppress(ValueError, RecursionError):
            if isinstance(table := json.loads(text), dict):
                return json.dumps(table)
        raise _Mistake("is not a JSON object", "Remove the line: backtalk then learns the rules.")
    if key == "login":
        return _from_text(text).decode(errors="surrogateescape")
    choices = _CHOICES[key]
    if text.lower() not in choices:
        raise _Mistake("has an unknown value", f"Write {' or '.join(choices)}.")
    return choices[text.lower()]


class TranscriptFolder:
    def __init__(self, path: Path, notify: Callable[[Notice], None]) -> None:
        self._path, self._notify, self._numbers = path, notify, count(1)
        make_folder(path)

    def save(self, recording: Recording) -> Path:
        """Save the recording under the first number that is free."""
        text = readable_transcript(recording, self._notify)
        while True:
            name = f"{recording.protocol or 'seed'}-{next(self._numbers):03}{SUFFIX}"
            if create(self._path / name, text):
                return self._path / name


def make_folder(path: Path) -> None:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise _unwritable(path, error.strerror) from None
    if not os.access(path, os.W_OK | os.X_OK):
        raise _unwritable(path, "Permission denied")


def create(file: Path, text: str) -> bool:
    """Write a new file that only its owner may read. Returns False if it exists already."""
    try:
        descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        return False
    except OSError as error:
        raise _unwritable(file, error.strerror) from None
    try:
        with open(descriptor, "w", encoding="utf-8") as stream:
            stream.write(text)
    except OSError as error:
        # Half a transcript would read as a whole one.
        with suppress(OSError):
            file.unlink()
        raise _unwritable(file, error.strerror) from None
    return True


def readable_transcript(recording: Recording, notify: Callable[[Notice], None]) -> str:
    """The transcript, shortened with a warning if it would be too large to load again."""
    is_small = sum(len(turn.data) for turn in recording.turns) < MAX_FILE_BYTES
    is_small &= len(recording.turns) <= MAX_MESSAGES
    if is_small and len(text := transcript_of(recording)) <= MAX_FILE_BYTES:
        return text
    kept, room = [], _ROOM_BYTES
    is_numbered = any(turn.connection for turn in recording.turns)
    for whole in recording.turns[:MAX_MESSAGES]:
        size = room + 1 if whole.from_client else _SHORTENED_REPLY_BYTES
        turn = whole._replace(data=whole.data[:size])
        room -= sum(len(line) + 1 for line in transcript_lines([turn], is_numbered))
        if room < 0:
            break
        kept.append(turn)
    text = (
        f"{recording.name} is too long for a transcript. Kept {len(kept):,} of its"
        f" {len(recording.turns):,} messages, and the first {_SHORTENED_REPLY_BYTES >> 10} KiB of"
        " each reply."
    )
    notify(Notice(text, warning=True))
    return transcript_of(replace(recording, turns=tuple(kept)))


def _unwritable(path: Path, reason: str | None) -> SetupError:
    return SetupError(
        f"Cannot write to {path}: {reason}.", "Give -o a folder that you may write to."
    )
