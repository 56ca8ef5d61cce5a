"""AFL's dictionaries: `[name[@level]=]"value"` a line, or a folder of one token a file."""

import re
from pathlib import Path

from backtalk._model.errors import SetupError
from backtalk._seeds.files import decoded, files_in, read_file

_NAME = rb"(?:[\w.-]+(?:@\d+)?\s*=?\s*)?"
_ENTRY = re.compile(_NAME + rb'"((?:[^"\\]|\\.)*)"\s*(?:#.*)?', re.S)
# AFL itself takes all between the first quote and the last.
_ENTRY_WITH_BARE_QUOTES = re.compile(_NAME + rb'"(.*)"', re.S)
_ESCAPE = re.compile(rb"\\(x[0-9a-fA-F]{2}|.?)", re.S)
_ESCAPED = {b"\\": b"\\", b'"': b'"', b"r": b"\r", b"n": b"\n", b"t": b"\t"}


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
    """Tokens of every level."""
    tokens = []
    for number, line in enumerate(decoded(data, name).encode().splitlines(), 1):
        if not (line := line.strip()) or line.startswith(b"#"):
            continue
        try:
            entry = _ENTRY.fullmatch(line) or _ENTRY_WITH_BARE_QUOTES.fullmatch(line)
            if entry is None:
                raise ValueError("is not a value in double quotes")
            tokens.append(_ESCAPE.sub(_unescape, entry[1]))
        except ValueError as error:
            raise SetupError(
                f"{name}, line {number}, {error}: {line[:80].decode(errors='replace')}",
                'Write each token as "value" or name="value", with \\\\ for a backslash, \\" for a'
                " quote and \\xNN for any byte.",
            ) from None
    return tokens


def _unescape(match: re.Match[bytes]) -> bytes:
    if len(match[1]) == 3:
        return bytes([int(match[1][1:], 16)])
    if match[1] not in _ESCAPED:
        raise ValueError("has an unknown escape")
    return _ESCAPED[match[1]]
