"""Opening a database that may come from someone else, and checking what is read from it."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import is_dataclass
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from backtalk._model.case import Case
from backtalk._model.errors import SetupError
from backtalk._store.files import require_plain_file
from backtalk._store.schema import APPLICATION_ID, DATABASE, FORMAT_VERSION, OLDEST_FORMAT, schema

Value = TypeVar("Value")

_BUSY_TIMEOUT_S = 30
# How a journal ends if it names a "super-journal": any path, which SQLite deletes on a rollback.
_NAMES_ANOTHER_FILE = bytes.fromhex("d9d505f920a163d7")
_LARGEST_NUMBER = 2.0**63


def open_database(folder: Path, for_writing: bool) -> tuple[sqlite3.Connection, int]:
    """The connection and the format. Raises ValueError for what backtalk cannot have written."""
    path = folder / DATABASE
    require_plain_file(path, for_writing=for_writing)
    for suffix in ("-journal", "-wal", "-shm"):
        require_plain_file(folder / f"{DATABASE}{suffix}", for_writing=True)
    with suppress(FileNotFoundError), open(folder / f"{DATABASE}-journal", "rb") as journal:
        if os.pread(journal.fileno(), 8, max(0, journal.seek(0, 2) - 8)) == _NAMES_ANOTHER_FILE:
            raise ValueError("its journal names another file")
    # Writable if that is safe: after a killed writer, the first reader rolls its journal back.
    uri = f"{path.absolute().as_uri()}?mode={'rw' if path.stat().st_nlink == 1 else 'ro'}"
    database = sqlite3.connect(uri, uri=True, timeout=_BUSY_TIMEOUT_S)
    try:
        database.executescript("PRAGMA trusted_schema = OFF; PRAGMA cell_size_check = ON; BEGIN")
        version = _checked_format(database, folder)
        database.rollback()
    except BaseException:
        database.close()
        raise
    return database, version


def _checked_format(database: sqlite3.Connection, folder: Path) -> int:
    if database.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise ValueError("not backtalk's database")
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    has_format = f"The campaign in {folder} has format {version}"
    if version > FORMAT_VERSION:
        raise SetupError(
            f"{has_format}, and this backtalk reads up to {FORMAT_VERSION}.", "Upgrade backtalk."
        )
    if version < OLDEST_FORMAT:
        raise SetupError(
            f"{has_format}, which no release of backtalk has written.",
            "Start a new campaign from the same seeds.",
        )
    # Triggers, views, indexes and constraints are code, which would run as we read and write.
    found, expected = _definitions(database), _expected_definitions(version)
    for kind, name, _ in sorted(found ^ expected):
        if kind != "table" or any(name == each[1] for each in expected):
            raise ValueError(f"the {kind} {name} is not as backtalk makes it")
    return version


def _definitions(database: sqlite3.Connection) -> set[tuple[str, str, str]]:
    rows = database.execute("SELECT type, name, sql FROM sqlite_master WHERE sql IS NOT NULL")
    return {(str(kind), str(name), "".join(sql.split())) for kind, name, sql in rows}


@cache
def _expected_definitions(version: int) -> set[tuple[str, str, str]]:
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(schema(version))
        return _definitions(database)


def well_typed(record: Value) -> Value:
    """Raises ValueError unless each field of a dataclass or named tuple is as it is annotated."""
    for name, hint in _hints(type(record)).items():
        if not _is_a(getattr(record, name), hint):
            raise ValueError(f"a stored {type(record).__name__.lower()} has an invalid {name}")
    return record


_hints: Callable[[type], dict[str, Any]] = cache(get_type_hints)


def _is_a(value: Any, hint: Any) -> bool:  # noqa: ANN401
    if hint == Case:  # checked as it is decoded
        return isinstance(value, tuple)
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is UnionType:
        return any(_is_a(value, each) for each in arguments)
    if origin:
        if not isinstance(value, origin):
            return False
        hints = arguments if len(arguments) > 1 and ... not in arguments else None
        hints = hints or arguments[:1] * len(value)
        return len(value) == len(hints) and all(map(_is_a, value, hints))
    if hint in (int, float):
        return isinstance(value, int | hint) and abs(value) <= _LARGEST_NUMBER
    if isinstance(value, hint) and (is_dataclass(hint) or hasattr(hint, "_fields")):
        well_typed(value)
    return isinstance(value, hint)
