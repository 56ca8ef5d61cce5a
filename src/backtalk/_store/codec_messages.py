"""The table that holds each distinct message once, as bytes. JSON refers to one by its number."""

import hashlib
import sqlite3


class Messages:
    """For one transaction, or one reading."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._read: dict[int, bytes] = {}

    def put(self, data: bytes) -> int:
        digest = hashlib.sha256(data).digest()
        self._database.execute("INSERT OR IGNORE INTO messages VALUES (NULL, ?, ?)", [digest, data])
        row = self._database.execute("SELECT id FROM messages WHERE digest = ?", [digest])
        return int(row.fetchone()[0])

    def get(self, stored: int | str) -> bytes:
        """What format 3 wrote has the bytes in hex, in place of a number."""
        if isinstance(stored, str):
            return bytes.fromhex(stored)
        if stored not in self._read:
            rows = self._database.execute("SELECT data FROM messages WHERE id = ?", [stored])
            match rows.fetchone():
                case (bytes(data),):
                    self._read[stored] = data
                case _:
                    raise ValueError(f"message {stored} is missing")
        return self._read[stored]
