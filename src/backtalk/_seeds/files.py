"""Reading input files as people save them."""

import codecs
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from backtalk._model.errors import SetupError
from backtalk._protocols.registry import ALIASES
from backtalk._protocols.wire.lines import is_text

MAX_FILE_BYTES = 16 << 20
MAX_FILES = 100_000
MAX_MESSAGES = 100_000
MAX_CAPTURE_BYTES = 8 << 30
GZIP_MAGIC = b"\x1f\x8b"
PCAPNG_MAGIC = b"\x0a\x0d\x0d\x0a"

_WIDE_ENCODINGS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_DOS_END_MARK = b"\x1a"
_LITTER = frozenset({"Thumbs.db", "desktop.ini", "__MACOSX"})


def files_in(path: Path, flag: str) -> list[Path]:
    """The file itself, or those below a folder, without what editors and desktops leave there."""

    def refuse(error: OSError) -> None:
        raise _unreadable(Path(error.filename), flag, error)

    if not os.path.isdir(path):
        return [path]
    files: list[Path] = []
    for folder, subfolders, names in os.walk(path, onerror=refuse):
        subfolders[:] = sorted(filter(_is_wanted, subfolders))
        files += [Path(folder, name) for name in sorted(filter(_is_wanted, names))]
        if len(files) > MAX_FILES:
            raise SetupError(
                f"{path} holds more than {MAX_FILES:,} files.",
                f"Give {flag} a folder with only the files meant for it.",
            )
    if special := next((each for each in files if each.exists() and not each.is_file()), None):
        raise SetupError(f"{special} is not a regular file.", f"Move it out of {path}.")
    return files


def _is_wanted(name: str) -> bool:
    return not (name.startswith(".") or name.endswith("~") or name in _LITTER)


@contextmanager
def opened(path: Path, flag: str) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise _unreadable(path, flag, error) from None


def read_file(path: Path, flag: str) -> bytes:
    with opened(path, flag) as file:
        return within_limit(file.read(MAX_FILE_BYTES + 1), path, flag)


def within_limit(data: bytes, path: Path, flag: str) -> bytes:
    if len(data) > MAX_FILE_BYTES:
        raise SetupError(
            f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB.",
            f"Cut it down, or leave it out of {flag}.",
        )
    return data


def read_text(path: Path, flag: str) -> str:
    return decoded(read_file(path, flag))


def decoded(data: bytes) -> str:
    """With LF line ends. What is not UTF-8 is taken for Windows' western encoding."""
    data = re.sub(rb"\r\n?", b"\n", as_plain_text(_as_utf8(data)))
    try:
        return data.decode()
    except UnicodeError:
        return data.decode("cp1252", errors="replace")


def as_plain_text(data: bytes) -> bytes:
    """Text as UTF-8, without what editors and transfers add to it. Anything else, as it is."""
    text = _as_utf8(data).removesuffix(_DOS_END_MARK)
    # A CRLF that was converted to CRLF once more.
    return text.replace(b"\r\r\n", b"\r\n") if is_text(text) else data


def _as_utf8(data: bytes) -> bytes:
    for mark, encoding in _WIDE_ENCODINGS:
        if data.startswith(mark):
            with suppress(UnicodeError):
                # Most bytes read as UTF-16, and a binary protocol's magic may look like the mark.
                if (text := data.decode(encoding))[:1].isascii():
                    return text.encode()
            break
    return data.removeprefix(codecs.BOM_UTF8)


def _unreadable(path: Path, flag: str, error: OSError) -> SetupError:
    return SetupError(
        f"Cannot read {path}: {error.strerror}.",
        f"Give {flag} a file or folder that exists, and that your user may read.",
    )


def name_and_source(given: str) -> tuple[str, str]:
    """For a target, from a protocol's name or the path of a Python file."""
    if given.endswith(".py"):
        return Path(given).name, read_text(Path(given), "-p")
    return ALIASES.get(given.lower(), given.lower()), ""
