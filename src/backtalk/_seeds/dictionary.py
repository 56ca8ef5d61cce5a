"""AFL's dictionaries: `[name[@level]=]"value"` a line, or a folder of one token a file."""

import re
from pathlib import Path

from backtalk._model.errors import SetupError
from backtalk._seeds.files import ESCAPES, UNMARKED_UTF16, decoded, files_in, read_file, unescaped

_NAME = rb"(?:[\w.-]+(?:@\d+)?\s*=?\s*)?"
_ENTRY = re.compile(_NAME + rb'"((?:[^"\\]|\\.)*)"\s*(?:#.*)?', re.S)
# AFL itself takes all between the first quote and the last.
_ENTRY_WITH_BARE_QUOTES = re.compile(_NAME + rb'"(.*)"', re.S)
_HOW_TO_WRITE = (
    r'Write each token as "value" or name="value", with \\ for a backslash, \" for a quote and'
    r" \xNN for any byte."
)
_ESCAPES = ESCAPES | {b'"': b'"'}


def load_dictionary(path: Path) -> list[bytes]:
    if path.is_dir():
        tokens = [read_file(file, "-x") for file in files_in(path, "-x")]
    else:
        tokens = parse_dictionary(read_file(path, "-x"), str(path))
    if not any(tokens):
        raise SetupError(
            f"There are no tokens in {path}.", 'Write one a line, as "value", or leave -x out.'
        )
    return [token for token in tokens if token]


def parse_dictionary(data: bytes, name: str) -> list[bytes]:
    """The tokens, whatever their @level."""
    tokens = []
    for number, line in enumerate(decoded(data, name).encode().splitlines(), 1):
        if not (line := line.strip()) or line.startswith(b"#"):
            continue
        entry = _ENTRY.fullmatch(line) or _ENTRY_WITH_BARE_QUOTES.fullmatch(line)
        if entry is None:
            raise _mistake(name, number, "is not a value in double quotes", line)
        try:
            tokens.append(unescaped(entry[1], _ESCAPES))
        except KeyError:
            raise _mistake(name, number, "has an unknown escape", line) from None
    return tokens


def _mistake(name: str, number: int, problem: str, line: bytes) -> SetupError:
    return SetupError(
        f"{name}, line {number}, {problem}: {line[:80].decode(errors='replace')}",
        UNMARKED_UTF16 if b"\0" in line else _HOW_TO_WRITE,
    )
