"""The files in a campaign folder, and the tables in its database."""

import os
from pathlib import Path

DATABASE = "campaign.sqlite"
LOCK = "writer.lock"
RESERVE = "reserve"

APPLICATION_ID = int.from_bytes(b"bktk")
OLDEST_FORMAT, FORMAT_VERSION = 3, 4

# A folder is checked against these very definitions, so a change of them is a new format.
_OLDEST_TABLES = """
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE corpus (
    id INTEGER PRIMARY KEY, steps TEXT NOT NULL, parent INTEGER, name TEXT NOT NULL,
    found_s REAL NOT NULL, worker INTEGER NOT NULL
);
CREATE TABLE findings (
    id INTEGER PRIMARY KEY, kind TEXT NOT NULL, title TEXT NOT NULL, steps TEXT NOT NULL,
    exchanges TEXT NOT NULL, stack TEXT NOT NULL, output BLOB NOT NULL, found_s REAL NOT NULL,
    reproduced INTEGER NOT NULL, attempts INTEGER NOT NULL, hits INTEGER NOT NULL,
    needs TEXT NOT NULL, probe TEXT, triage TEXT NOT NULL
);
CREATE TABLE transitions (
    source TEXT NOT NULL, target TEXT NOT NULL, labels TEXT NOT NULL, PRIMARY KEY (source, target)
);
CREATE TABLE log (id INTEGER PRIMARY KEY, text TEXT NOT NULL UNIQUE, warning INTEGER NOT NULL);
CREATE TABLE replies (id INTEGER PRIMARY KEY, states TEXT NOT NULL, is_final INTEGER NOT NULL);
CREATE TABLE sent (id INTEGER PRIMARY KEY, requests TEXT NOT NULL);
CREATE TABLE counters (
    topic TEXT NOT NULL, subject TEXT NOT NULL, figure TEXT NOT NULL, value INTEGER NOT NULL,
    PRIMARY KEY (topic, subject, figure)
);
CREATE TABLE timeline (elapsed_s REAL PRIMARY KEY, unix_time REAL NOT NULL, status TEXT NOT NULL);
CREATE TABLE parts (name TEXT PRIMARY KEY, state BLOB NOT NULL);
"""

_UPGRADES = {
    3: """
    CREATE TABLE messages (id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, data BLOB NOT NULL);
    ALTER TABLE corpus ADD COLUMN random_key INTEGER NOT NULL DEFAULT 0;
    """,
}
"""From each earlier format to the next. Only a writer applies them."""


def upgrade(old: int, new: int = FORMAT_VERSION) -> str:
    steps = "".join(_UPGRADES[version] for version in range(old, new))
    return f"{steps} PRAGMA user_version = {new};"


def schema(version: int = FORMAT_VERSION) -> str:
    tables = _OLDEST_TABLES + upgrade(OLDEST_FORMAT, version)
    return f"PRAGMA application_id = {APPLICATION_ID}; {tables}"


def is_campaign(folder: Path) -> bool:
    return os.path.lexists(folder / DATABASE)
