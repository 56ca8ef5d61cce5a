"""Writing a report where the user wants it, unless that would overwrite a campaign's files."""

import os
from pathlib import Path

from backtalk._model.errors import SetupError
from backtalk._store.files import write_file
from backtalk._store.schema import DATABASE, LOCK, RESERVE, is_campaign

_OWN_NAMES = LOCK, RESERVE, "findings"


def save(content: bytes, path: Path, campaign: Path) -> None:
    """Links are followed only outside `campaign`, where they are the user's own."""
    inside = _within(campaign, path)
    _require_harmless(path, campaign)
    try:
        if inside:
            write_file(campaign, inside, content)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    except OSError as error:
        raise SetupError(
            f"Cannot write {path}: {error.strerror}.",
            "Give -o a file in a folder that you may write to.",
        ) from None


def require_unused_folder(path: Path, campaign: Path) -> None:
    inside = _within(campaign, path)
    _require_harmless(path, campaign)
    if inside and any((campaign / each).is_symlink() for each in (inside, *inside.parents[:-1])):
        raise SetupError(f"{path} leads through a symbolic link.", "Give -o another name.")
    if os.path.lexists(path) and (not path.is_dir() or any(path.iterdir())):
        raise SetupError(f"{path} is not an empty folder.", "Give -o a new or empty folder.")


def _within(folder: Path, path: Path) -> Path | None:
    """The rest of the path from where it enters the folder, however either is spelt."""
    path, real = Path(os.path.abspath(path)), os.path.realpath(folder)
    entries = (each for each in reversed(path.parents) if os.path.realpath(each) == real)
    return next(map(path.relative_to, entries), None)


def _require_harmless(path: Path, campaign: Path) -> None:
    real = Path(os.path.realpath(path))
    is_hard_link = (
        is_campaign(campaign) and os.path.exists(real) and real.samefile(campaign / DATABASE)
    )
    if is_hard_link or any(map(_belongs_to_campaign, (real, *real.parents))):
        raise SetupError(f"{path} belongs to a campaign's own files.", "Give -o another name.")


def _belongs_to_campaign(path: Path) -> bool:
    # SQLite's journals are named after the database.
    return (path.name.startswith(DATABASE) or path.name in _OWN_NAMES) and is_campaign(path.parent)
