"""Reading the text of a transcript."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from itertools import groupby
from typing import Any, cast

from backtalk._model.case import MAX_CONNECTIONS, Message, Segment, Send, Step, Transfer
from backtalk._model.errors import SetupError
from backtalk._model.recording import Boundaries, Event, Exact, Need, Origin, Recording, Turn
from backtalk._model.settings.target import Transport
from backtalk._seeds.connections import step_of
from backtalk._seeds.files import MAX_MESSAGES, UNMARKED_UTF16, unescaped
from backtalk._seeds.transcript import CLIENT, EXACT, MARK, MORE, marks

_TITLE_LINE = re.compile(r"#\s*backtalk\s+transcript", re.I)
_LINE = re.compile(r"[^\n]+")
_MESSAGE_LINE = re.compile(r"(?:([0-9]+)[ \t\xa0]*)?([<>|])([xX@]?)(?:[ \t\xa0](.*))?", re.S)
_EVENT_LINE = re.compile(rf"(?:([0-9]+)\s*)?({'|'.join(Event)})\s*(?:#.*)?", re.S | re.I | re.A)
_SETTING_LINE = re.compile(r"([A-Za-z-]+)\s*[:=]\s*([^#]*)(?:#.*)?", re.S)
_CHOICES: dict[str, dict[str, object]] = {
    "transport": {each.value: each for each in Transport},
    "boundaries": {"requests": Boundaries.REQUESTS, "stream": Boundaries.STREAM, EXACT: EXACT},
    "origin": {each.value: each for each in Origin},
    "needs": {each.lower(): each for each in Need},
    "tls": {"yes": True, "no": False},
}
_EXACT_SETTINGS = ("origin", "tls", "accepted", "needs", "stream", "rules", "login")
_SETTINGS = ("protocol", "transport", "port", "boundaries", *_EXACT_SETTINGS)

_SAY_EXACT = "Put the line `boundaries: exact` above the first message."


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
        return bool(self._settings.get("boundaries") == EXACT)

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
        if mark != MORE:
            self._add(Turn(mark == CLIENT, b"", _connection(number)))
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
        if form == MARK:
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
    if key == "stream":
        if not re.fullmatch(r"[0-9]{1,19}", text):
            raise _Mistake(
                "is not the key of a random stream",
                "Put back the number that `corpus` wrote, or remove the line.",
            )
        return int(text)
    if key == "rules":
        with suppress(ValueError, RecursionError):
            if isinstance(table := json.loads(text), dict):
                return json.dumps(table)
        raise _Mistake("is not a JSON object", "Remove the line: backtalk then learns the rules.")
    if key == "login":
        return _from_text(text).decode(errors="surrogateescape")
    if key == "needs":
        return tuple(_choice(key, word) for word in text.replace(",", " ").split())
    return _choice(key, text)


def _choice(key: str, text: str) -> object:
    choices = _CHOICES[key]
    if text.lower() not in choices:
        raise _Mistake("has an unknown value", f"Write {' or '.join(choices)}.")
    return choices[text.lower()]
