"""Saving transcripts as files, which only their owner may read."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from backtalk._model.errors import SetupError
from backtalk._model.events import Notice
from backtalk._model.recording import Recording
from backtalk._seeds.files import MAX_FILE_BYTES, MAX_MESSAGES
from backtalk._seeds.transcript import SUFFIX
from backtalk._seeds.transcript.write import transcript_lines, transcript_of

_SHORTENED_REPLY_BYTES = 1 << 14
_ROOM_BYTES = MAX_FILE_BYTES - 1024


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
