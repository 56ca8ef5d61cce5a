"""Transcripts, backtalk's own seed format. They are written readable by their owner only."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from itertools import count
from pathlib import Path
from typing import Any

from backtalk._model.case import MAX_CONNECTIONS
from backtalk._model.errors import SetupError
from backtalk._model.events import Notice
from backtalk._model.recording import Boundaries, Event, Recording, Turn
from backtalk._model.settings.target import Transport
from backtalk._seeds.files import ESCAPES, MAX_FILE_BYTES, MAX_MESSAGES, UNMARKED_UTF16, unescaped

SUFFIX = ".transcript"
_TITLE = "# backtalk transcript"
_LEGEND = "# > client   < server   | the same message goes on   x in hex"
_CLIENT, _SERVER, _MORE = "><|"
_HEX_ROW_BYTES = 16
_TEXT_ROW_BYTES = 200

_TITLE_LINE = re.compile(r"#\s*backtalk\s+transcript", re.I)
_LINE = re.compile(r"[^\n]+")
_MESSAGE_LINE = re.compile(r"(?:([0-9]+)[ \t\xa0]*)?([<>|])([xX]?)(?:[ \t\xa0](.*))?", re.S)
_EVENT_LINE = re.compile(rf"(?:([0-9]+)\s*)?({'|'.join(Event)})\s*(?:#.*)?", re.S | re.I | re.A)
_SETTING_LINE = re.compile(r"([A-Za-z-]+)\s*[:=]\s*([^#]*)(?:#.*)?", re.S)
_SPELLING = {byte: f"\\x{byte:02x}" for byte in range(256) if not 32 <= byte < 127} | {
    ord(byte): "\\" + letter.decode() for letter, byte in ESCAPES.items()
}
_UNREADABLE = re.compile(rb"[^\t\r\n -~]")
_TEXT_ROW = re.compile(rb"[^\n]{0,%d}\n|[^\n]{1,%d}" % (_TEXT_ROW_BYTES, _TEXT_ROW_BYTES))
_AS_DOTS = bytes(byte if 32 < byte < 127 and byte != ord("[") else ord(".") for byte in range(256))
_BOUNDARIES = {"requests": Boundaries.REQUESTS, "stream": Boundaries.STREAM}
_SETTINGS = ("protocol", "transport", "port", "boundaries")

_SHORTENED_REPLY_BYTES = 1 << 14
_ROOM_BYTES = MAX_FILE_BYTES - 1024


def transcript_of(recording: Recording) -> str:
    """Plain ASCII, with nothing at a line's end that an editor would strip."""
    settings = {
        "protocol": recording.protocol,
        "transport": recording.transport,
        "port": recording.port,
        "boundaries": "stream" if recording.boundaries is Boundaries.STREAM else None,
    }
    head = [_TITLE, _LEGEND, *(f"{key}: {value}" for key, value in settings.items() if value), ""]
    return "".join(f"{line}\n" for line in (*head, *transcript_lines(recording.turns)))


def transcript_lines(turns: Sequence[Turn], is_numbered: bool = False) -> Iterator[str]:
    """Lines name their connections if asked to, or if any turn is not on the first."""
    is_numbered = is_numbered or any(turn.connection for turn in turns)
    for turn in turns:
        number, data = str(turn.connection + 1) if is_numbered else "", turn.data
        if turn.event:
            yield turn.event if turn.event is Event.RECONNECT else f"{number} {turn.event}".lstrip()
            continue
        mark = number + (_CLIENT if turn.from_client else _SERVER)
        for row in _text_rows(data) if _reads_as_text(data) else _hex_rows(data):
            yield mark + row
            mark = " " * len(number) + _MORE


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

    def __init__(self) -> None:
        self._turns: list[tuple[Turn, bytearray]] = []
        self._opened = {0}

    def __len__(self) -> int:
        return len(self._turns)

    def turns(self) -> tuple[Turn, ...]:
        return tuple(turn._replace(data=bytes(data)) for turn, data in self._turns)

    def add_row(self, number: str, mark: str, in_hex: str, row: str) -> None:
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
        self._turns[-1][1].extend(_from_hex(row) if in_hex else _from_text(row))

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
            if not (self._turns or connection):
                return  # it is open already
            self._opened.add(connection)
        self._add(Turn.of_event(event, connection))

    def _add(self, turn: Turn) -> None:
        if len(self._turns) == MAX_MESSAGES:
            raise _Mistake(f"is past {MAX_MESSAGES:,} messages", "Split it into several seeds.")
        if turn.connection not in self._opened:
            number = turn.connection + 1
            raise _Mistake(
                f"uses connection {number}, which has not been opened",
                f"Put the line `{number} open` above it.",
            )
        self._turns.append((turn, bytearray()))


def _connection(number: str) -> int:
    """People count from 1, and a case from 0."""
    if len(number) > 2 or not 0 < int(number or 1) <= MAX_CONNECTIONS:
        raise _Mistake("names no connection", f"Write a number from 1 to {MAX_CONNECTIONS}.")
    return int(number or 1) - 1


def parse_transcripts(text: str, name: str) -> list[Recording]:
    """`text` has LF line ends. A further title begins another conversation."""
    found: list[Recording] = []
    settings: dict[str, Any] = {}
    messages = _Messages()
    for number, written in enumerate(text.split("\n"), 1):
        line = written.strip(" \t\xa0\ufeff")
        if messages and _TITLE_LINE.match(line):
            found.append(_recording(name, len(found), settings, messages))
            settings, messages = {}, _Messages()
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
    turns = messages.turns()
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
    choices = _BOUNDARIES if key == "boundaries" else {each.value: each for each in Transport}
    if text.lower() not in choices:
        raise _Mistake("has an unknown value", f"Write {' or '.join(choices)}.")
    return choices[text.lower()]


class TranscriptFolder:
    def __init__(self, path: Path, notify: Callable[[Notice], None]) -> None:
        self._path, self._notify, self._numbers = path, notify, count(1)
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise _unwritable(path, error.strerror) from None
        if not os.access(path, os.W_OK | os.X_OK):
            raise _unwritable(path, "Permission denied")

    def save(self, recording: Recording) -> Path:
        """Save the recording under the first number that is free."""
        text = readable_transcript(recording, self._notify)
        while True:
            name = f"{recording.protocol or 'seed'}-{next(self._numbers):03}{SUFFIX}"
            if create(self._path / name, text):
                return self._path / name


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
