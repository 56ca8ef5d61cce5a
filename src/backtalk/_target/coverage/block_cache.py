"""Keeping the blocks of large modules between runs.

A sandboxed worker can read the cache, but not write to it. So it sends what it has found to the
user's process, ahead of its next message.
"""

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_VERSION = b"1"  # raise it when basic_blocks.py would find other blocks
_MAX_FILES, _MAX_FILE_BYTES = 100, 64 << 20
_KEY = re.compile(r"[0-9a-f]{64}")
_DIGEST_BYTES = 32


@dataclass(frozen=True)
class CacheEntry:
    key: str
    data: bytes


unsent: list[CacheEntry] = []


def key_of(image: bytes) -> str:
    return hashlib.sha256(_VERSION + image).hexdigest()


def load(key: str) -> bytes | None:
    """None if it is missing or damaged."""
    with suppress(OSError):
        stored = (_folder() / key).read_bytes()
        if stored == _sealed(CacheEntry(key, data := stored[_DIGEST_BYTES:])):
            return data
    return None


def store(entry: CacheEntry) -> None:
    """In the user's process, which does not trust the worker to name a file."""
    if not _KEY.fullmatch(entry.key) or len(entry.data) > _MAX_FILE_BYTES:
        return
    with suppress(OSError):
        (folder := _folder()).mkdir(parents=True, exist_ok=True)
        (folder / entry.key).write_bytes(_sealed(entry))
        files = [each for each in folder.iterdir() if _KEY.fullmatch(each.name)]
        for old in sorted(files, key=os.path.getmtime)[:-_MAX_FILES]:
            old.unlink()


def _sealed(entry: CacheEntry) -> bytes:
    return hashlib.sha256(entry.key.encode() + entry.data).digest() + entry.data


def _folder() -> Path:
    return Path(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "backtalk/blocks"
    )
