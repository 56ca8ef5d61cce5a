"""A folder of exact transcripts, each named after its case, so that it suits version control."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from backtalk._model.case import Case
from backtalk._model.errors import SetupError
from backtalk._model.recording import Exact, Recording
from backtalk._seeds.files import read_text
from backtalk._seeds.transcript import SUFFIX
from backtalk._seeds.transcript.folder import create, make_folder
from backtalk._seeds.transcript.parse import parse_transcripts
from backtalk._seeds.transcript.write import case_lines, transcript_of

_DIGITS = 12
_NAME = re.compile(rf"[a-z]+-[0-9a-f]{{{_DIGITS}}}{re.escape(SUFFIX)}")


class Stored(NamedTuple):
    path: Path
    recording: Recording
    exact: Exact


def _digest(case: Case) -> str:
    return hashlib.sha256("\n".join(case_lines(case)).encode()).hexdigest()[:_DIGITS]


def file_name(exact: Exact) -> str:
    return f"{exact.origin}-{_digest(exact.case)}{SUFFIX}"


def stored_in(folder: Path) -> Iterator[Stored]:
    """The files that `corpus` wrote. One whose case a user has edited is the user's own."""
    for path in sorted(folder.glob(f"*{SUFFIX}")):
        if _NAME.fullmatch(path.name):
            first, *more = parse_transcripts(read_text(path, "-o"), str(path))
            if first.exact and not more and path.name == file_name(first.exact):
                yield Stored(path, first, first.exact)


def add_files(folder: Path, recordings: Sequence[Recording], stored: Sequence[Stored]) -> int:
    """Returns how many are new. A stored file stays as it is, unless its settings are outdated."""
    make_folder(folder)
    by_name, added = {each.path.name: each for each in stored}, 0
    for recording in recordings:
        assert recording.exact
        path, text = folder / file_name(recording.exact), transcript_of(recording)
        if not (old := by_name.get(path.name)):
            if not create(path, text):
                raise SetupError(
                    f"{path} has been edited, and its name is that of the case as it was.",
                    "Give the edited file a name of your own.",
                )
            added += 1
        elif replace(old.exact, remark=recording.exact.remark) != recording.exact:
            draft = path.with_name(f".{path.name}")
            draft.unlink(missing_ok=True)
            create(draft, text)
            draft.replace(path)
    return added
