"""Reading input files as people save them."""

import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import decode_source
from pathlib import Path
from typing import IO, Any

import webencodings

from backtalk._model.errors import SetupError
from backtalk._protocols.describe.load import is_program
from backtalk._protocols.describe.neighbours import find_neighbours, stored_name
from backtalk._protocols.registry import ALIASES

MAX_FILE_BYTES = 16 << 20
MAX_FILES = 100_000
MAX_MESSAGES = 100_000
MAX_CAPTURE_BYTES = 8 << 30
DOS_END_MARK = "\x1a"
UNMARKED_UTF16 = "It has zero bytes, like UTF-16 without a byte-order mark. Save the file as UTF-8."
GZIP_MAGIC = b"\x1f\x8b"
PCAPNG_MAGIC = b"\x0a\x0d\x0d\x0a"

_LINE_END = re.compile(r"\r{0,2}\n|\r")
"""This also matches a CRLF that a file transfer has converted a second time."""
_ESCAPE = re.compile(rb"\\(x[0-9a-fA-F]{2}|.?)", re.S)
ESCAPES = {b"\\": b"\\", b"r": b"\r", b"n": b"\n", b"t": b"\t"}
_LITTER = frozenset({"Thumbs.db", "desktop.ini", "__MACOSX"})

# A web page or a word processor leaves spaces that look ordinary, and that TOML refuses.
_OUTSIDE_STRINGS = re.compile(
    r"""(#[^\n]*|"{3}.*?"{3}|'{3}.*?'{3}|"(?:\\.|[^"\\\n])*"|'[^'\n]*')|[\xa0\u202f\u200b\u3000]""",
    re.S,
)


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
    """Read a text file, with LF line ends. A Python file is decoded as Python itself would."""
    data = read_file(path, flag)
    if path.suffix.lower() != ".py":
        return decoded(data, str(path))
    try:
        return decode_source(data)
    except UnicodeDecodeError as error:
        raise _undecodable(str(path), error) from None
    except (SyntaxError, LookupError, UnicodeError) as error:
        raise SetupError(
            f"{path}, line 1 or 2, cannot be decoded as Python: {error}.",
            "Save the file as UTF-8, and remove its `coding:` comment if it has one.",
        ) from None


def decoded(data: bytes, name: str, errors: str = "strict") -> str:
    """Decode as UTF-8, or as a byte-order mark says, and turn line ends into LF."""
    try:
        text: str = webencodings.decode(data, "utf-8", errors)[0]
    except UnicodeDecodeError as error:
        raise _undecodable(name, error) from None
    return _LINE_END.sub("\n", text).removesuffix(DOS_END_MARK)


def unescaped(text: bytes, escapes: dict[bytes, bytes] = ESCAPES) -> bytes:
    r"""Replace each \xNN and each of `escapes` by its byte. Raises KeyError for any other."""
    return _ESCAPE.sub(
        lambda m: bytes.fromhex(m[1][1:].decode()) if len(m[1]) == 3 else escapes[m[1]], text
    )


def _undecodable(name: str, error: UnicodeDecodeError) -> SetupError:
    before = error.object[: error.start].decode(error.encoding, "replace")
    line, byte = len(_LINE_END.findall(before)) + 1, error.object[error.start]
    return SetupError(
        f"{name}, line {line}, is not valid {error.encoding.upper()}: it has the byte {byte:#04x}.",
        f"Save the file as UTF-8. In a request or a token, write such a byte as \\x{byte:02x}.",
    )


def _unreadable(path: Path, flag: str, error: OSError) -> SetupError:
    return SetupError(
        f"Cannot read {path}: {error.strerror}.",
        f"Give {flag} a file or folder that exists, and that your user may read.",
    )


def name_and_source(given: str) -> tuple[str, str]:
    """The protocol's name and source for a `Target`, from a name or the path of a Python file."""
    if given.lower().endswith(".py"):
        return f"{Path(given).stem}.py", read_text(Path(given), "-p")
    return ALIASES.get(given.lower(), given.lower()), ""


def read_spec(path: Path) -> list[tuple[str, str]]:
    """The name and text of a description's file, and of each module beside it that it imports."""

    def read(relative: str) -> str | None:
        file = folder / relative
        # A script may well be named after a library that it imports.
        is_other = os.path.isfile(file) and not file.samefile(path)
        return read_text(file, "--spec") if is_other else None

    name, text, folder = str(path), read_text(path, "--spec"), path.resolve().parent
    modules = find_neighbours(text, read) if is_program(name, text) else {}
    return [(name, text), *((stored_name(name, each), modules[each]) for each in modules)]


def read_toml(file: Path) -> dict[str, Any]:
    text = _OUTSIDE_STRINGS.sub(lambda found: found[1] or " ", read_text(file, "--config"))
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        number = re.search(r"at line (\d+)", str(error))
        lines = text.rstrip().split("\n")
        line = lines[min(int(number[1]), len(lines)) - 1 if number else -1]
        fix = (
            'Write name = "value" on each line. Text needs straight quotes, and single ones if it'
            " holds backslashes."
        )
        problem = f"{file} is not valid TOML: {error}: {line.strip()[:80]}"
        raise SetupError(problem, UNMARKED_UTF16 if "\0" in text else fix) from None
