"""Writing a campaign: findings at once, and all else within a second."""

import json
import os
import sqlite3
from contextlib import closing, suppress
from dataclasses import asdict, replace
from pathlib import Path
from time import monotonic, time
from typing import Self

from backtalk._model.errors import SetupError
from backtalk._model.events import Entry, Event, Finding, Notice, Progress, Status
from backtalk._store.codec import Messages, Settings, encode_case, encode_finding, encode_settings
from backtalk._store.files import take_lock
from backtalk._store.reader import CampaignReader
from backtalk._store.schema import (
    DATABASE,
    FORMAT_VERSION,
    LOCK,
    RESERVE,
    is_campaign,
    schema,
    upgrade,
)

_COMMIT_EVERY_S = 1.0
_MAX_LOG_LINES = 200
# Points are a second apart at first, and then a share of the time so far: 2,600 in a year.
_TIMELINE_GAP_S, _TIMELINE_GAP_SHARE = 1.0, 0.005
# Given up when the disk fills, so that what is in hand can still be saved.
_RESERVE_BYTES = 1 << 20
_UNFINISHED = f"{DATABASE}.new"
_SCAFFOLDING = {LOCK, RESERVE, _UNFINISHED, f"{_UNFINISHED}-journal"}


class CampaignWriter(CampaignReader):
    _writes = True

    def __init__(self, folder: Path, lock: int | None = None) -> None:
        super().__init__(folder)
        self._pending: list[Event] = []
        self._next_commit = 0.0
        self._stored_findings: dict[int, Finding] = {}
        self._made_folder = False
        self.has_begun = False
        try:
            self._lock = take_lock(folder) if lock is None else lock
            (folder / RESERVE).unlink(missing_ok=True)  # it may be a link
            with open(folder / RESERVE, "xb") as reserve:
                os.posix_fallocate(reserve.fileno(), 0, _RESERVE_BYTES)
            if self._version < FORMAT_VERSION:
                _make_private(folder)
                self._database.executescript(f"BEGIN; {upgrade(self._version)} COMMIT;")
        except (OSError, sqlite3.Error) as error:
            with suppress(OSError):
                (folder / RESERVE).unlink()
            raise _unwritable(folder, error) from None

    @classmethod
    def create(cls, folder: Path, settings: Settings, seeds: list[Entry]) -> Self:
        try:
            made_folder = not folder.exists()
            folder.mkdir(0o700, parents=True, exist_ok=True)
            _require_unused(folder)
            lock = take_lock(folder)
            _require_unused(folder)
            _make_private(folder)
        except OSError as error:
            raise _unwritable(folder, error) from None
        try:
            _create_database(folder, settings, seeds)
            writer = cls(folder, lock)
        except (OSError, sqlite3.Error, SetupError) as error:
            _remove(folder, made_folder)
            os.close(lock)
            raise error if isinstance(error, SetupError) else _unwritable(folder, error) from None
        writer._made_folder = made_folder
        return writer

    def __exit__(self, *_: object) -> None:
        try:
            self.commit()
        finally:
            self._database.close()
            (self.folder / RESERVE).unlink(missing_ok=True)
            os.close(self._lock)

    def discard(self) -> None:
        """Remove a campaign that never began, so that the corrected command can be run as it is."""
        self._pending.clear()
        _remove(self.folder, self._made_folder)

    def change_settings(self, settings: Settings) -> None:
        self._set("settings", encode_settings(settings))

    def begin_run(self) -> None:
        """From now until a mutant has run, the campaign `is_untested`."""
        self._set("mutants before", str(self.status().mutants))

    def _set(self, name: str, text: str) -> None:
        try:
            with self._database:
                _put(self._database, "settings", name, text)
        except sqlite3.Error as error:
            raise _unwritable(self.folder, error, started=True) from None

    def is_news(self, finding: Finding) -> bool:
        """Whether more than its count of hits has changed since it was recorded."""
        return self._stored_findings.get(finding.id) != replace(finding, hits=0)

    def record(self, event: Event) -> None:
        self._pending.append(event)
        self.has_begun |= isinstance(event, Progress)
        urgent = False
        if isinstance(event, Finding):
            urgent = self.is_news(event)
            self._stored_findings[event.id] = replace(event, hits=0)
        if urgent or monotonic() >= self._next_commit:
            self.commit()

    def commit(self) -> None:
        events, self._pending = self._pending, []
        self._next_commit = monotonic() + _COMMIT_EVERY_S
        try:
            _write(self._database, events)
        except sqlite3.Error as error:
            with suppress(OSError, sqlite3.Error):
                (self.folder / RESERVE).unlink()
                _write(self._database, events)
            raise _unwritable(self.folder, error, started=True) from None


def _require_unused(folder: Path) -> None:
    if is_campaign(folder):
        raise SetupError(
            f"{folder} already holds a campaign.",
            f"Go on with it (`backtalk fuzz --resume {folder}`), or give -o another folder.",
        )
    if set(os.listdir(folder)) - _SCAFFOLDING - {"lost+found"}:
        raise SetupError(f"{folder} already holds other files.", "Give -o a new or empty folder.")


def _make_private(folder: Path) -> None:
    """Seeds hold passwords. In a folder of someone else's, the database's own mode guards them."""
    with suppress(PermissionError):
        folder.chmod(0o700)


def _create_database(folder: Path, settings: Settings, seeds: list[Entry]) -> None:
    """Under another name first, so that a campaign is either whole or absent."""
    for name in _SCAFFOLDING - {LOCK}:
        (folder / name).unlink(missing_ok=True)
    (folder / _UNFINISHED).touch(0o600, exist_ok=False)
    with closing(sqlite3.connect(folder / _UNFINISHED)) as database:
        database.executescript(f"BEGIN; {schema()}")
        _put(database, "settings", "settings", encode_settings(settings))
        _write(database, [*seeds, Progress(Status())])
    (folder / _UNFINISHED).rename(folder / DATABASE)


def _remove(folder: Path, with_folder: bool) -> None:
    with suppress(OSError):
        for name in (DATABASE, *_SCAFFOLDING):
            (folder / name).unlink(missing_ok=True)
        if with_folder:
            folder.rmdir()


def _unwritable(folder: Path, error: Exception, started: bool = False) -> SetupError:
    cause = error.strerror if isinstance(error, OSError) else error
    return SetupError(
        f"Cannot write the campaign to {folder}: {cause}.",
        f"Free some space, then go on with `backtalk fuzz --resume {folder}`."
        if started
        else "Use a folder that you may write to, on a disk with free space.",
    )


def _put(database: sqlite3.Connection, table: str, *values: object) -> None:
    places = ", ".join("?" * len(values))
    database.execute(f"INSERT OR REPLACE INTO {table} VALUES ({places})", values)


def _write(database: sqlite3.Connection, events: list[Event]) -> None:
    messages = Messages(database)
    with database:
        for event in events:
            match event:
                case Entry():
                    rest = event.parent, event.name, event.found_s, event.worker, event.random_key
                    _put(database, "corpus", event.id, encode_case(event.case, messages.put), *rest)
                case Finding():
                    _put(database, "findings", *encode_finding(event, messages).values())
                case Notice():
                    _put(database, "log", None, event.text, event.warning)
                    database.execute(
                        "DELETE FROM log WHERE id <= (SELECT max(id) FROM log) - ?",
                        [_MAX_LOG_LINES],
                    )
                case Progress():
                    _write_progress(database, event, messages)


def _write_progress(database: sqlite3.Connection, progress: Progress, messages: Messages) -> None:
    status = json.dumps(asdict(progress.status))
    _put(database, "settings", "status", status)
    if progress.status.phase == "fuzzing":
        _extend_timeline(database, progress.status.elapsed_s, status)
    for source, target, labels in progress.transitions:
        _put(database, "transitions", source, target, json.dumps(labels))
    for id, (states, is_final, requests) in progress.replies.items():
        _put(database, "replies", id, json.dumps(states), is_final)
        _put(database, "sent", id, json.dumps(list(map(messages.put, requests))))
    for name, state in progress.saved.items():
        _put(database, "parts", name, state)
    database.executemany(
        "INSERT INTO counters VALUES (?, ?, ?, ?) ON CONFLICT (topic, subject, figure)"
        " DO UPDATE SET value = value + excluded.value",
        [(c.topic, json.dumps(c.subject), c.figure, n) for c, n in progress.counts.items()],
    )


def _extend_timeline(database: sqlite3.Connection, elapsed_s: float, status: str) -> None:
    """The newest point is replaced until it is far enough from the one before it."""
    query = "SELECT elapsed_s FROM timeline ORDER BY 1 DESC LIMIT 2"
    match database.execute(query).fetchall():
        case [(newest,), (before,)]:
            if newest - before < max(_TIMELINE_GAP_S, _TIMELINE_GAP_SHARE * before):
                database.execute("DELETE FROM timeline WHERE elapsed_s = ?", [newest])
    _put(database, "timeline", elapsed_s, time(), status)
